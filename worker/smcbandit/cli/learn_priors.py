"""`smcbandit campaign learn-priors`."""

from collections.abc import Sequence
from pathlib import Path

import click

from smcbandit.cli.columns import (
    attribute_columns,
    column_options,
    dispersion_option,
    reading_options,
)
from smcbandit.cli.options import FILE, check_writable
from smcbandit.cli.progress import progress_bar
from smcbandit.cli.reporting import PoolRunner, print_table
from smcbandit.cli.tables import plain
from smcbandit.evaluation.past_tests import PastTest, read_tests
from smcbandit.evaluation.priors_gain import (
    FEWEST_TESTS,
    PriorsGain,
    comparable,
    fit_on,
    judge_priors,
)
from smcbandit.evaluation.replay.totals import measure_dispersion
from smcbandit.evaluation.replay.units import gain_cells
from smcbandit.priors import PriorModel
from smcbandit.tables.headers import Column
from smcbandit.tables.names import Case
from smcbandit.tables.table import Table
from smcbandit.tables.times import Clock
from smcbandit.tables.workspace import workspace
from smcbandit.wire.strict import listing


@click.command("learn-priors")
@click.argument("history", type=FILE)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="priors.json",
    show_default=True,
    help="For the model, which `campaign apply --priors` takes.",
)
@column_options("campaign", "arm", "text", "impressions", "clicks", "time")
@reading_options
@dispersion_option
@click.option("--seed", type=click.IntRange(min=0), default=1, show_default=True)
@click.option("--jobs", type=click.IntRange(min=1), help="Processes.  [default: one a core]")
def learn_priors(
    history: Path,
    output: Path,
    attributes: tuple[str, ...],
    time_unit: str | None,
    time_format: str | None,
    case: Case,
    dispersion: float | None,
    seed: int,
    jobs: int | None,
    **columns: Column,
) -> None:
    """Learn from past tests what an arm's text and attributes say of its CTR.

    HISTORY is CSV, JSON Lines or Parquet, with a row for each past arm. It reports the gain on
    the latest tests, held out, and then saves a model of them all.
    """
    _check_output(output)
    names, described = attribute_columns(attributes)
    columns["campaign"] = columns["campaign"]._replace(required=True)
    with progress_bar() as show:
        with workspace(show) as space:
            table = Table(space, history, {**columns, **described})
            tests = read_tests(table, "clicks", names, Clock(time_unit, time_format), case)
        sources = _sources(table, tests := comparable(tests))
        dispersion = dispersion or measure_dispersion(tests).estimate
        gain = judge_priors(tests, dispersion, seed, PoolRunner(jobs), show)
        show("Fitting", 0.0)
        model = fit_on(tests)
    model.save(output)
    order = f"by {table.name_of('time')!r}" if "time" in table else "in the file's order"
    _report(gain, f"{len(tests):,} tests, {order}, with {sources}.", dispersion)
    for line in (*table.notes, _trust_in(model), f"Wrote {output}."):
        click.echo(plain(line).plain)


def _check_output(output: Path) -> None:
    """Before the work, so that none is lost."""
    check_writable(output, "--output")
    try:
        if output.exists():
            PriorModel.load(output)
    except ValueError:
        raise ValueError(f"{output} exists, and is not a model; choose another --output") from None


def _sources(table: Table, tests: Sequence[PastTest]) -> str:
    if len(tests) < FEWEST_TESTS:
        raise ValueError(
            f"{table.name} has {len(tests)} tests with a click and two arms or more, and learning "
            f"needs {FEWEST_TESTS}"
        )
    arms = [arm for test in tests for arm in test.arms]
    found = [f"text from {table.name_of('text')!r}"] if any(arm.text for arm in arms) else []
    if attributes := sorted({name for arm in arms for name in arm.attributes}):
        found.append(f"the attribute{'s' * (len(attributes) > 1)} {listing(attributes)}")
    if not found:
        raise ValueError(
            f"{table.name} has no text or attribute for any arm; name a column with --text or "
            f"--attribute. It has {listing(table.header)}"
        )
    return " and ".join(found)


def _report(gain: PriorsGain, history: str, dispersion: float) -> None:
    clumps = f", allowing for a dispersion of {dispersion:.2g}" * (dispersion > 1)
    method = (
        f"Fitted to the first {gain.fitted:,}, and replayed on the last {gain.judged:,}{clumps}:"
    )
    click.echo(plain(f"{history} {method}").plain + "\n")
    print_table(
        [
            ["", "gain over an even split", "95% interval"],
            ["without priors", *gain_cells(gain.without)],
            ["with priors", *gain_cells(gain.with_priors)],
            ["difference", *gain_cells(gain.difference)],
        ]
    )


def _trust_in(model: PriorModel) -> str:
    if not model.trust:
        return (
            "Earlier tests did not foretell later ones, so this model gives every arm a lift of 0."
        )
    return f"The model has learned from {model.campaigns:,} tests. Its trust is {model.trust:.2f}."
