"""The results as Markdown, and one plot."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from benchmarks.quality.entrants import ABLATION, DEFAULT, PLAIN_BETA, TOLD_END, Contestant
from benchmarks.quality.runs import Runs, Trial
from benchmarks.quality.summary import Figure, geometric_mean, loss_share, ratio_of_sums
from benchmarks.quality.tournament import Peers, Standing
from benchmarks.quality.worlds import CLEAN
from smcbandit.arrays import Floats
from smcbandit.evaluation.plots import panels

Column = dict[str, Figure]  # by world, and then the mean

_MEAN, _HINDSIGHT = "**Geometric mean**", "Best in hindsight"


def by_world(
    runs: Runs,
    worlds: Collection[str],
    seeds: range,
    single: Contestant | None = None,
    hindsight: Mapping[str, Contestant] | None = None,
) -> dict[str, Column]:
    entries: dict[str, Mapping[str, Contestant]] = {"smcbandit": dict.fromkeys(worlds, DEFAULT)}
    if single and hindsight:
        entries |= {str(single): dict.fromkeys(worlds, single), _HINDSIGHT: hindsight}
    return {name: _column(runs, own, seeds) for name, own in entries.items()}


def worlds_table(
    columns: Mapping[str, Column], hindsight: Mapping[str, Contestant] | None = None
) -> str:
    rows = []
    for world, ours in columns["smcbandit"].items():
        rows.append([world, *(column[world].with_error() for column in columns.values())])
        if hindsight:
            ratio = ours / columns[_HINDSIGHT][world]
            rows[-1] += [ratio.with_interval(), str(hindsight.get(world, ""))]
    return markdown(["World", *columns, *(["Ratio to that", "Which was"] * bool(hindsight))], rows)


def policies_table(runs: Runs, peers: Peers, seeds: range, told_end_seeds: range) -> str:
    standings = [Standing(DEFAULT, seeds), Standing(TOLD_END, told_end_seeds)]
    rows = []
    for entry, own_seeds in [*standings, Standing(ABLATION, seeds), *peers.singles]:
        ours, theirs = (
            _column(runs, dict.fromkeys(CLEAN, each), own_seeds)[_MEAN] for each in (DEFAULT, entry)
        )
        ratio = "" if entry == DEFAULT else (ours / theirs).with_interval()
        rows.append([str(entry), str(len(own_seeds)), theirs.with_error(), ratio])
    return markdown(["Policy", "Seeds", "Loss", "smcbandit's ratio to it"], rows)


def upworthy_table(clicks: Mapping[Contestant, Floats]) -> str:
    """Each entry's clicks are (tests, 2): its own, and an even split's."""

    def gain(entry: Contestant, tests: slice) -> Figure:
        earned, even = clicks[entry][tests].T
        return ratio_of_sums(np.column_stack([100 * (earned - even), even]), "upworthy")

    everything, unseen = slice(None), slice(1, None, 2)
    rows = [
        [
            str(entry),
            gain(entry, everything).with_interval(),
            *(
                (gain(entry, tests) / gain(PLAIN_BETA, tests)).with_interval()
                for tests in (everything, unseen)
            ),
        ]
        for entry in clicks
    ]
    return markdown(["Policy", "Gain, %", "Ratio to plain Beta", "On the unseen half"], rows)


def save_plot(columns: Mapping[str, Column], path: Path) -> None:
    with panels("Clicks lost, as a share of an even split's loss, with 95% intervals") as plot:
        figure, [axes] = plot
        figure.set_figheight(6.5)
        for index, (name, column) in enumerate(columns.items()):
            values = np.array([each.value for each in column.values()])
            reach = np.abs(np.array([each.interval for each in column.values()]).T - values)
            heights = np.arange(len(column)) + 0.22 * (index - 1)
            axes.errorbar(values, heights, xerr=reach, fmt="osD"[index], markersize=4, label=name)
        axes.set_yticks(range(len(CLEAN) + 1), [*CLEAN, "geometric mean"])
        axes.set_xlim(left=0)
        axes.invert_yaxis()
        axes.grid(axis="x", alpha=0.3)
        axes.legend(loc="center right")
        figure.savefig(path, dpi=100)


def _column(runs: Runs, entries: Mapping[str, Contestant], seeds: range) -> Column:
    column = {world: loss_share(runs, Trial(entries[world], world, seeds)) for world in entries}
    return column | {_MEAN: geometric_mean(list(column.values()))}


def markdown(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:], ""])
