"""`smcbandit replay`."""

import math
from pathlib import Path

import click
import numpy as np

from smcbandit.cli.columns import column_option
from smcbandit.cli.options import FILE
from smcbandit.cli.reporting import ProgressRunner, deliver, report_options, report_path
from smcbandit.evaluation.replay.evaluate import POLICIES, choose_method, evaluate
from smcbandit.evaluation.replay.log import read_log
from smcbandit.evaluation.replay.present import present
from smcbandit.evaluation.replay.walk import Method
from smcbandit.evaluation.tabular import Column

_UPDATES = 500


@click.command()
@click.argument("file", metavar="LOG", type=FILE)
@column_option("arm", "arm_id", "arm", "item_id")
@column_option("click", "click", "clicked", "reward")
@column_option("time", "ts_ms", "timestamp", "time", required=False)
@column_option("propensity", "propensity", "propensity_score", required=False)
@click.option(
    "--feature",
    "categorical",
    metavar="COLUMN",
    multiple=True,
    help="A categorical feature; may be repeated.",
)
@click.option("--numeric", metavar="COLUMN", multiple=True, help="A numeric one; may be repeated.")
@click.option(
    "--policy",
    "names",
    type=click.Choice(list(POLICIES)),
    multiple=True,
    help="May be repeated.  [default: all]",
)
@click.option(
    "--method", type=click.Choice(["uniform", "ips"]), help="[default: as the log allows]"
)
@click.option("--runs", type=click.IntRange(2, 10_000), default=10, show_default=True)
@click.option(
    "--batch",
    type=click.IntRange(min=1),
    help=f"Rows between a policy's updates.  [default: the log over {_UPDATES}]",
)
@report_options
def replay(
    file: Path,
    categorical: tuple[str, ...],
    numeric: tuple[str, ...],
    names: tuple[str, ...],
    method: Method | None,
    runs: int,
    batch: int | None,
    seed: int,
    output: Path | None,
    figures: Path | None,
    jobs: int | None,
    **columns: Column,
) -> None:
    """Estimate what each policy would have earned on your log.

    LOG is CSV or JSON Lines, with a row for each impression of one campaign.
    """
    features = [*categorical, *numeric]
    if len(set(features)) < len(features):
        raise ValueError("a column is named as a feature more than once")
    page = report_path(output, file.stem, reading=file)
    wanted = {key.removesuffix("_column"): column for key, column in columns.items()}
    log = read_log(file, wanted, categorical, numeric)
    method, batch = choose_method(log, method), batch or math.ceil(len(log.arms) / _UPDATES)
    policies = {name: POLICIES[name] for name in ("random", *(names or POLICIES))}
    seeds = np.random.default_rng(seed).integers(2**62, size=runs).tolist()
    results = evaluate(log, policies, method, batch, seeds, ProgressRunner(jobs))
    deliver(present(file.name, log, results, method, batch), page, figures)
