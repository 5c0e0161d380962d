"""`make benchmark-quality`."""

from functools import partial
from pathlib import Path

import click
import numpy as np

from benchmarks.quality import tables, upworthy, wide
from benchmarks.quality.entrants import (
    ABLATION,
    COUNTING_PEERS,
    DEFAULT,
    HEADLINE_UCB,
    PEERS,
    PLAIN_BETA,
    TOLD_END,
    Contestant,
)
from benchmarks.quality.runs import Runs, Trial
from benchmarks.quality.tournament import Tournament
from benchmarks.quality.worlds import CLEAN, RECIPES, ROUGH
from smcbandit.arrays import Floats
from smcbandit.cli.reporting import ProgressRunner
from smcbandit.evaluation.jobs import Runner

_UPWORTHY_PASSES = 4
_PARTS = ["worlds", "rough", "wide", "upworthy"]

PATH = click.Path(path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option("--only", type=click.Choice([*_PARTS, "ours"]), help="Run one part.")
@click.option("--seeds", type=click.IntRange(3, 10_000), default=100, help="Test seeds a world.")
@click.option("--jobs", type=click.IntRange(min=1), help="Processes.  [default: one a core]")
@click.option("--output", type=PATH, default="benchmark-runs", help="For the runs and the plot.")
@click.option("--redo", multiple=True, metavar="POLICY", help="Forget a policy's saved runs.")
@click.option("--data", type=PATH, default="../shared/data", envvar="SMCBANDIT_DATA")
def main(
    only: str | None, seeds: int, jobs: int | None, output: Path, redo: tuple[str, ...], data: Path
) -> None:
    """Compare the clicks that the default model earns with those of tuned peers."""
    runner, parts = ProgressRunner(jobs), [only] if only else _PARTS
    runs = Runs(output / "quality.jsonl", runner, redo)
    if "ours" in parts:
        runs.complete(Trial(DEFAULT, world, range(seeds)) for world in RECIPES)
        for worlds in (CLEAN, ROUGH):
            click.echo(tables.worlds_table(tables.by_world(runs, worlds, range(seeds))))
    if "worlds" in parts:
        _worlds(runs, range(seeds), output / "quality.png")
    if "rough" in parts:
        _rough(runs, range(seeds))
    if "wide" in parts:
        click.echo(wide.table(runner))
    if "upworthy" not in parts:
        return
    if (tests := data / "upworthy" / "tests.csv").exists():
        click.echo(tables.upworthy_table(_upworthy(tests, runner)))
    else:
        click.echo(f"Skipped the headline tests: {tests} is missing. See docs/quality.md.")


def _worlds(runs: Runs, seeds: range, plot: Path) -> None:
    peers = Tournament(runs, PEERS.values(), CLEAN).rank(seeds)
    third = seeds[: len(seeds) // 3]
    own = {DEFAULT: seeds, TOLD_END: third, ABLATION: seeds}
    runs.complete(Trial(entry, world, own[entry]) for entry in own for world in CLEAN)
    columns = tables.by_world(runs, CLEAN, seeds, peers.singles[0].entry, peers.hindsight)
    click.echo(tables.worlds_table(columns, peers.hindsight))
    click.echo(tables.policies_table(runs, peers, seeds, third))
    tables.save_plot(columns, plot)


def _rough(runs: Runs, seeds: range) -> None:
    tuned = Tournament(runs, COUNTING_PEERS.values(), ROUGH).rank(seeds).hindsight
    runs.complete(Trial(entry, world, seeds) for entry in (DEFAULT, PLAIN_BETA) for world in ROUGH)
    hindsight = {
        world: min((Trial(each, world, seeds) for each in (own, PLAIN_BETA)), key=runs.share).entry
        for world, own in tuned.items()
    }
    columns = tables.by_world(runs, ROUGH, seeds, PLAIN_BETA, hindsight)
    click.echo(tables.worlds_table(columns, hindsight))


def _upworthy(path: Path, runner: Runner) -> dict[Contestant, Floats]:
    tests = upworthy.read_tests(path)
    informed_beta = PLAIN_BETA._replace(options=ABLATION.options)
    entries = [DEFAULT, TOLD_END, ABLATION, *HEADLINE_UCB, informed_beta, PLAIN_BETA]
    seeds = range(_UPWORTHY_PASSES)
    jobs = [partial(upworthy.replay_all, e.entrant, tests, seed) for e in entries for seed in seeds]
    clicks = np.reshape(list(runner(jobs)), (len(entries), len(seeds), -1, 2)).mean(axis=1)
    return dict(zip(entries, clicks, strict=True))


if __name__ == "__main__":
    main()
