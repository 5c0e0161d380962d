"""`make benchmark-replay`."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.replay.no_gain import FAMILY, verdicts
from smcbandit.cli.reporting import ProgressRunner
from smcbandit.tables.workspace import workspace

_LOG = """SELECT make_timestamp(1767225600000000 + 100000 * i) AS timestamp,
    'arm ' || (hash(i, 1) % 10) AS arm, 0.1 AS propensity,
    (hash(i, 2) % 1000 < 8 + hash(i, 1) % 10 // 2)::INT AS click,
    'site ' || floor(5000 ** (hash(i, 3) % 1000000 / 1e6))::INT AS site FROM range($rows) t(i)"""
_FILES = {"log.csv": "csv", "log.csv.gz": "csv", "log.jsonl": "json", "log.parquet": "parquet"}


@click.command(context_settings={"show_default": True})
@click.option("--only", type=click.Choice(["verdicts", "size"]), help="Run one part.")
@click.option("--seeds", type=click.IntRange(min=1), default=100, help="Logs of each kind.")
@click.option("--rows", type=click.IntRange(min=1000), default=20_000_000)
def main(only: str | None, seeds: int, rows: int) -> None:
    if only != "size":
        _verdicts(seeds)
    if only != "verdicts":
        _size(rows)


def _verdicts(seeds: int) -> None:
    click.echo("| The log | Any `better` | Any `worse` | Refused |\n|---|---|---|---|")
    for kind in FAMILY:
        found = list(ProgressRunner(None)([partial(verdicts, kind, n) for n in range(seeds)]))
        counts = [sum(word in each for each in found) for word in ("better", "worse")]
        shares = (f"{count / seeds:.0%}" for count in (*counts, found.count([])))
        click.echo(f"| {kind} | {' | '.join(shares)} |")


def _size(rows: int) -> None:
    click.echo("| File | Flags | Seconds | Peak memory |\n|---|---|---|---|")
    for name, layout in _FILES.items():
        with TemporaryDirectory() as folder:
            with workspace() as space:
                given = {"rows": rows, "file": str(Path(folder) / name)}
                space.run_named(f"COPY ({_LOG}) TO $file (FORMAT {layout})", given)
            for flags in ([], ["--feature", "site"])[: 1 + (name == "log.csv")]:
                seconds, megabytes = _timed(["replay", name, *flags], folder)
                click.echo(f"| {name} | {' '.join(flags)} | {seconds:.0f} | {megabytes:,.0f} MB |")


def _timed(arguments: list[str], folder: str) -> tuple[float, float]:
    started, command = time.monotonic(), [sys.executable, "-m", "smcbandit", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{' '.join(arguments)} failed")
    return time.monotonic() - started, usage.ru_maxrss / 1024


if __name__ == "__main__":
    main()
