"""A replay's results as a report: the paper's Table 1 and Figure 7."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from smcbandit.evaluation.plots import panels
from smcbandit.evaluation.replay.estimates import Interval
from smcbandit.evaluation.replay.evaluate import LEAST_CLICKS, Result
from smcbandit.evaluation.replay.log import Log
from smcbandit.evaluation.replay.walk import Method, bins_of
from smcbandit.evaluation.report import Report

_ARMS_PLOTTED = 6
_METHODS = {
    "uniform": "The log was served uniformly, so this is Algorithm 3: a policy keeps, and learns "
    "from, only the rows where it picks the logged arm.",
    "ips": "Rows are weighted by their propensities, and CTR is the self-normalised estimate. A "
    "policy learns from every earlier row, so this measures how it uses this log's exploration.",
}


def present(name: str, log: Log, results: dict[str, Result], method: Method, batch: int) -> Report:
    runs, clicks = len(results["random"].ctr_by_run), int(log.clicks.sum())
    plotted = "dynamic" if "dynamic" in results else list(results)[-1]
    return Report(
        f"Replay of {name}",
        f"{len(log.arms):,} rows, {clicks:,} clicks and {len(log.arm_names)} arms. "
        f"{_METHODS[method]} Each policy ran {runs} times, learning after every {batch:,} rows.",
        _table(results, method),
        {
            "rows": len(log.arms),
            "clicks": clicks,
            "arms": log.arm_names,
            "estimator": method,
            "policies": {key: _plain(result) for key, result in results.items()},
        },
        {"replay": _figure(log, plotted, results[plotted])},
        _notes(log, results, method),
    )


def _plain(result: Result) -> dict[str, object]:
    return {k: v._asdict() if isinstance(v, Interval) else v for k, v in vars(result).items()}


def _table(results: dict[str, Result], method: Method) -> list[list[str]]:
    last = "t-test p" if method == "uniform" else "plain IPS"
    rows = [["policy", "CTR", "95% interval", "vs random", "effective rows", last, "verdict"]]
    base = results["random"].ctr.value
    for name, result in results.items():
        value, low, high = result.ctr
        extra = "" if result.t_test_p is None else f"{result.t_test_p:.2g}"
        rows.append(
            [
                name,
                f"{value:.2%}" if result.effective_rows else "",
                f"{100 * low:.2f}-{high:.2%}",
                f"{result.gain.value / base:+.1%}" if base and name != "random" else "",
                f"{result.effective_rows:,.0f}",
                f"{result.ips.value:.2%}" if result.ips else extra,
                result.verdict,
            ]
        )
    return rows


def _notes(log: Log, results: dict[str, Result], method: Method) -> list[str]:
    verdicts, notes = {result.verdict for result in results.values()}, []
    if verdicts.isdisjoint({"better", "worse"}):
        notes.append("There are too few clicks to tell any of these policies from random.")
    notes.append(
        "The intervals are for the log's sampling error. A verdict also allows for the number of "
        f"policies tried, and needs {LEAST_CLICKS} clicks among the effective rows."
    )
    if method == "uniform":
        notes.append(
            "The t-test is the paper's. It measures only a policy's own randomness on this one "
            "log, so more runs make it smaller without adding evidence."
        )
    if not log.timed:
        notes.append("The log has no time column, so rows were taken to be a second apart.")
    return notes


def _figure(log: Log, policy: str, result: Result) -> Figure:
    bins, shares = bins_of(log), result.shares
    shown, clicks = np.zeros_like(shares), np.zeros_like(shares)
    np.add.at(shown, (bins, log.arms), 1)
    np.add.at(clicks, (bins, log.arms), log.clicks)
    rates = clicks / np.where(shown, shown, np.nan)
    top, rest = np.split(np.argsort(-shares.sum(axis=0), kind="stable"), [_ARMS_PLOTTED])
    labels = [_label(log.arm_names[arm]) for arm in top] + [f"{len(rest)} others"] * bool(len(rest))
    layers = [*shares.T[top], shares.T[rest].sum(axis=0)][: len(labels)]
    colours = [*(f"C{index}" for index in range(len(top))), "lightgrey"]
    middles = (np.arange(len(shares)) + 0.5) * len(bins) / len(shares)

    with panels("Click rates in the log, and what a policy made of them", rows=2) as (figure, both):
        above, below = both
        for arm, colour in zip(top, colours, strict=False):
            above.plot(middles, rates[:, arm], color=colour, marker=".")
        above.set(title=f"CTR, in bins of {len(bins) // len(shares):,} rows")
        areas = below.stackplot(middles, layers, colors=colours)
        below.set(title=f"Allocation by {_label(policy)}", xlabel="rows of the log", ylim=(0, 1))
        figure.legend(areas[::-1], labels[::-1], title="arm", loc="outside right center")
        for axes in both:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _label(name: str) -> str:
    printable = "".join(each if each.isprintable() else "?" for each in name)
    return printable if len(printable) <= 28 else printable[:27] + "…"
