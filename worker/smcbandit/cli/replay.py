"""`smcbandit replay`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click

from smcbandit.cli.columns import column_options, dispersion_option, reading_options
from smcbandit.cli.options import FILE, with_settings
from smcbandit.cli.progress import progress_bar
from smcbandit.cli.replay_inputs import replay_exports, replay_table
from smcbandit.cli.reporting import PoolRunner, deliver, report_options, report_path
from smcbandit.evaluation.replay.evaluate import DEFAULT, MOST_UPDATES, POLICIES, Request
from smcbandit.evaluation.replay.reading import Reading
from smcbandit.evaluation.replay.walk import Method
from smcbandit.service.config.settings import Settings
from smcbandit.tables.names import Case
from smcbandit.tables.times import Clock
from smcbandit.tables.workspace import workspace
from smcbandit.wire.decisions import Goal
from smcbandit.wire.inputs import Input

_COLUMNS = (
    *("campaign", "arm", "click", "value", "cost", "time"),
    *("propensity", "eligible", "visitor", "impressions", "text"),
)
_PAPER_RUNS = 10


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="LOG", type=FILE)
@column_options(*_COLUMNS)
@click.option(
    "--feature",
    "categorical",
    metavar="COLUMN",
    multiple=True,
    help="A categorical feature; may be repeated.",
)
@click.option("--numeric", metavar="COLUMN", multiple=True, help="A numeric one; may be repeated.")
@reading_options
@dispersion_option
@click.option(
    "--goal", type=click.Choice(get_args(Goal)), help="For exports.  [default: the spec's]"
)
@click.option("--paper", is_flag=True, help="Run every policy, and add the paper's table.")
@click.option(
    "--policy",
    "names",
    type=click.Choice(list(POLICIES)),
    multiple=True,
    help=f"May be repeated.  [default: {DEFAULT}]",
)
@click.option("--method", type=click.Choice(get_args(Method)), help="[default: dr]")
@click.option("--runs", type=click.IntRange(1, 10_000), help="[default: fewer for larger logs]")
@click.option(
    "--batch",
    type=click.IntRange(min=1),
    help=f"Rows between a policy's updates.  [default: a campaign's over {MOST_UPDATES}]",
)
@report_options
@with_settings()
def replay(
    settings: Settings,
    files: tuple[Path, ...],
    goal: Goal | None,
    output: Path | None,
    figures: Path | None,
    **options: Any,
) -> None:
    """Estimate what smcbandit would have gained over the system that wrote your log.

    LOG has a row for each impression, or each arm's totals, as CSV, JSON Lines or Parquet, with
    gzip or without. The COLUMN `none` passes over a default one.

    In place of LOG, give the files IMPRESSIONS CLICKS [CONVERSIONS] that `dry-run` takes, with
    the same --config.
    """
    columns = {key: options.pop(key) for key in _COLUMNS}
    named = [column.flag for column in columns.values() if column.is_named]
    if len(files) > len(Input):
        raise click.UsageError(
            "give one log, or a file each of impressions, clicks and conversions"
        )
    if len(files) > 1 and named:
        raise click.UsageError(f"{named[0]} is for one log; for exports, map fields in --config")
    if len(files) == 1 and goal:
        raise click.UsageError("--goal is for exports; for one log, name a column with --value")
    reading, request = _reading(**options), _request(**options)
    page = report_path(output, Path(files[0].name.removesuffix(".gz")).stem, files)
    with progress_bar() as show, workspace(show) as space:
        if len(files) == 1:
            report = replay_table(space, files[0], columns, reading, request)
        else:
            by_input = dict(zip(Input, files, strict=False))
            report = replay_exports(space, by_input, settings, goal, reading, request)
    deliver(report, page, figures)


def _reading(
    categorical: Sequence[str],
    numeric: Sequence[str],
    attributes: Sequence[str],
    time_unit: str | None,
    time_format: str | None,
    case: Case,
    dispersion: float | None,
    **_: object,
) -> Reading:
    if len({*categorical, *numeric}) < len(categorical) + len(numeric):
        raise ValueError("a column is named as a feature more than once")
    return Reading(
        categorical, numeric, Clock(time_unit, time_format), case, attributes, dispersion
    )


def _request(
    paper: bool,
    names: Sequence[str],
    method: Method | None,
    runs: int | None,
    batch: int | None,
    seed: int,
    jobs: int | None,
    **_: object,
) -> Request:
    if paper:
        names, runs = ("random", *(names or POLICIES)), runs or _PAPER_RUNS
    else:
        names, method = names or [DEFAULT], method or "dr"
    policies = {name: own for name, own in POLICIES.items() if name in names}
    return Request(policies, PoolRunner(jobs), method, batch, runs, seed, paper)
