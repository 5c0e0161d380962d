"""One campaign's arms over time, and what a policy made of them: the paper's Figure 7."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from smcbandit.evaluation.plots import panels
from smcbandit.evaluation.replay.estimates import BLOCKS
from smcbandit.evaluation.replay.evaluate import CampaignResult

_ARMS_PLOTTED = 6
_CLICKS_A_POINT = 100  # of one arm, on average: its rate is then known to about a tenth


def plot_campaign(campaign: CampaignResult, policy: str, measure: str) -> Figure:
    shown, earned, chosen, _ = campaign.walks[policy].course
    top, rest = np.split(np.argsort(-chosen.sum(axis=0), kind="stable"), [_ARMS_PLOTTED])
    labels = [_label(campaign.arm_names[arm]) for arm in top]
    labels += [f"{len(rest)} others"] * bool(len(rest))
    colours = [*(f"C{index}" for index in range(len(top))), "lightgrey"]
    affordable = campaign.clicks / len(campaign.arm_names) / _CLICKS_A_POINT
    bins = max(n for n in range(1, BLOCKS + 1) if BLOCKS % n == 0 and n <= max(affordable, 1))
    seen, got = (each.reshape(bins, -1, each.shape[1]).sum(axis=1) for each in (shown, earned))
    # An arm that a bin hardly showed would only add noise.
    is_enough = seen >= 0.05 * seen.mean(axis=1, keepdims=True).clip(min=1)
    rates = got / np.where(is_enough, seen, np.nan)

    title = "Each arm in the log, and what the policy made of them"
    with panels(f"{_label(campaign.name)}: " * bool(campaign.name) + title, rows=3) as (
        figure,
        axes,
    ):
        for arm, colour in zip(top, colours, strict=False):
            edges = np.linspace(0, campaign.impressions, bins + 1)
            axes[0].stairs(rates[:, arm], edges, color=colour, baseline=None, linewidth=2)
        width = f"{campaign.impressions // bins:,}"
        axes[0].set(
            title=f"{measure[0].upper()}{measure[1:]}, in bins of {width} rows", ylim=(0, None)
        )
        used = np.flatnonzero(shown.any(axis=1))
        edges = np.append(used, BLOCKS) * campaign.impressions / BLOCKS
        for own, counts, whose in zip(axes[1:], (shown, chosen), ("the log", policy), strict=True):
            shares = (counts[used] / counts[used].sum(axis=1, keepdims=True))[
                [*range(len(used)), -1]
            ]
            layers = [*shares.T[top], shares.T[rest].sum(axis=0)][: len(labels)]
            areas = own.stackplot(edges, layers, colors=colours, step="post")
            own.set(title=f"Allocation by {whose}", ylim=(0, 1))
        for own in axes if measure == "CTR" else axes[1:]:
            own.yaxis.set_major_formatter(PercentFormatter(1))
        axes[-1].set(xlabel="rows of the log", xlim=(0, campaign.impressions))
        axes[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(areas[::-1], labels[::-1], title="arm", loc="outside right center")
    return figure


def _label(name: str) -> str:
    printable = "".join(each if each.isprintable() else "?" for each in name)
    return printable if len(printable) <= 28 else printable[:27] + "…"
