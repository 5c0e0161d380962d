"""`smcbandit campaign fit-priors`."""

from pathlib import Path

import click

from smcbandit.cli.columns import column_options
from smcbandit.cli.options import FILE
from smcbandit.cli.tables import plain
from smcbandit.evaluation.fit_priors import fit_mixture, read_history
from smcbandit.tables.headers import Column
from smcbandit.tables.table import Table
from smcbandit.tables.workspace import workspace
from smcbandit.wire.codec import encode


@click.command("fit-priors")
@click.argument("history", type=FILE)
@column_options("class", "impressions", "clicks", "campaign", "arm", "text")
@click.option(
    "--components",
    type=click.IntRange(1, 8),
    default=3,
    show_default=True,
    help="The most Betas in a mixture.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a spec's `classes` as JSON.")
def fit_priors(history: Path, components: int, as_json: bool, **columns: Column) -> None:
    """Fit each class's prior to past counts, and print it for the settings file.

    HISTORY is CSV, JSON Lines or Parquet, with a row for each past arm. The columns that name a
    row serve only to find rows of totals.
    """
    with workspace() as space:
        table = Table(space, history, columns)
        counts = dict(sorted(read_history(table).items()))
    for note in table.notes:
        click.echo(plain(note).plain, err=True)
    classes = {
        name: [
            {key: float(f"{value:.4g}") for key, value in part._asdict().items()}
            for part in fit_mixture(rows, components)
        ]
        for name, rows in counts.items()
    }
    if as_json:
        click.echo(encode({"classes": classes}, "json"))
        return
    click.echo("[default_spec.classes]")
    for name, parts in classes.items():
        shown, clicks = counts[name].sum(axis=0)
        source = f"from {len(counts[name]):,} arms with a CTR of {clicks / shown:.2%}"
        click.echo(f"{_toml_key(name)} = [  # {source}")
        for part in parts:
            click.echo("  {" + ", ".join(f"{key} = {value}" for key, value in part.items()) + "},")
        click.echo("]")


def _toml_key(name: str) -> str:
    safe = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in name)
    return f'"{"".join(safe)}"'
