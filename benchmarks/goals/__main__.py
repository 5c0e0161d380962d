"""`make benchmark-goals`."""

from functools import partial
from itertools import product
from typing import get_args

import click
import numpy as np

from benchmarks.goals.ours import play_ours
from benchmarks.goals.peers import Family, play_peer, tunings
from benchmarks.goals.worlds import GOALS, KINDS, Kind
from benchmarks.quality.summary import Figure, geometric_mean, ratio_of_sums
from smcbandit.cli.reporting import ProgressRunner
from smcbandit.evaluation.jobs import Runner

_TUNING_SEEDS = range(10_000, 10_016)


def tuned_peer(runner: Runner, kind: Kind, goal: str, family: Family, seeds: range) -> Figure:
    """Tuned for this world alone, on other seeds."""
    options = tunings(family)
    tried = runner([partial(play_peer, kind, goal, each, _TUNING_SEEDS) for each in options])
    best = options[int(np.argmin([losses[:, 0].sum() for losses in tried]))]
    return ratio_of_sums(play_peer(kind, goal, best, seeds), kind)


@click.command(context_settings={"show_default": True})
@click.option("--seeds", type=click.IntRange(3, 10_000), default=48, help="Test seeds a world.")
@click.option("--jobs", type=click.IntRange(min=1), help="Processes.  [default: one a core]")
def main(seeds: int, jobs: int | None) -> None:
    """Compare what the worker loses with what tuned peers do, as shares of an even split's loss."""
    runner, families, ratios = ProgressRunner(jobs), get_args(Family), []
    headings = "goal", "world", "smcbandit", *families, "ratio", "covered: first 2 days", "later"
    click.echo(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for goal, kind in product(GOALS, KINDS):
        runs = np.array(list(runner([partial(play_ours, kind, goal, n) for n in range(seeds)])))
        peers = [tuned_peer(runner, kind, goal, family, range(seeds)) for family in families]
        ours = ratio_of_sums(runs[:, :2], kind)
        ratios.append(ours / min(peers, key=lambda each: each.value))
        figures = (each.with_error() for each in (ours, *peers))
        covered = (f"{share:.0%}" for share in runs[:, 2:].mean(axis=0))
        click.echo(
            f"| {' | '.join([goal, kind, *figures, ratios[-1].with_interval(), *covered])} |"
        )
    click.echo(f"\nThe ratios' geometric mean: {geometric_mean(ratios).with_interval()}")


if __name__ == "__main__":
    main()
