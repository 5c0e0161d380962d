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

_LOG = """SELECT i, make_timestamp(1767225600000000 + 10000 * i) AS timestamp,
    'arm ' || (hash(i, 1) % 10) AS arm, 0.1 AS propensity,
    (hash(i, 2) % 1000 < 8 + hash(i, 1) % 10 // 2)::INT AS click,
    'site ' || floor(5000 ** (hash(i, 3) % 1000000 / 1e6))::INT AS site FROM range($rows) t(i)"""
_EVENT = "'r' || i AS impression_id, 'sale' AS campaign_id, epoch_ms(timestamp) AS ts_ms"
_IMPRESSIONS = f"SELECT {_EVENT}, arm AS arm_id, propensity FROM ({_LOG})"
_CLICKS = f"SELECT {_EVENT} FROM ({_LOG}) WHERE click = 1"
_RUNS = [  # the files, with their queries, and the flags
    ({"log.csv": _LOG}, []),
    ({"log.csv": _LOG}, ["--feature", "site"]),
    ({"log.csv.gz": _LOG}, []),
    ({"log.jsonl": _LOG}, []),
    ({"log.parquet": _LOG}, []),
    ({"impressions.jsonl": _IMPRESSIONS, "clicks.jsonl": _CLICKS}, []),
]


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
    click.echo("| Arguments | Seconds | Peak memory |\n|---|---|---|")
    for files, flags in _RUNS:
        with TemporaryDirectory() as folder:
            with workspace() as space:
                for name, query in files.items():
                    layout = name.split(".")[1].removesuffix("l")
                    given = {"rows": rows, "file": str(Path(folder) / name)}
                    space.run_named(f"COPY ({query}) TO $file (FORMAT {layout})", given)
            seconds, megabytes = _timed(["replay", *files, *flags], folder)
        click.echo(f"| `{' '.join([*files, *flags])}` | {seconds:.0f} | {megabytes:,.0f} MB |")


def _timed(arguments: list[str], folder: str) -> tuple[float, float]:
    started, command = time.monotonic(), [sys.executable, "-m", "smcbandit", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{' '.join(arguments)} failed")
    return time.monotonic() - started, usage.ru_maxrss / 1024


if __name__ == "__main__":
    main()
