"""What `simulate` and `replay` share: running jobs under a progress bar, and giving the report."""

import multiprocessing
import operator
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click
from rich.console import Console
from rich.progress import track

from smcbandit.cli.options import Command
from smcbandit.cli.tables import console, new_table, plain

if TYPE_CHECKING:
    from smcbandit.evaluation.report import Report

T = TypeVar("T")


def report_options(command: Command) -> Command:
    for option in (
        click.option(
            "--jobs", type=click.IntRange(min=1), help="Processes.  [default: one a core]"
        ),
        click.option(
            "--figures",
            type=click.Path(file_okay=False, path_type=Path),
            help="A folder to save each plot in too, as PNG.",
        ),
        click.option(
            "--output",
            type=click.Path(dir_okay=False, path_type=Path),
            help="The HTML report; its JSON goes beside it.  [default: NAME-report.html]",
        ),
        click.option("--seed", type=click.IntRange(min=0), default=1, show_default=True),
    ):
        command = option(command)
    return command


@dataclass
class ProgressRunner:
    processes: int | None

    def __call__(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        errors = Console(stderr=True)
        hidden = not errors.is_terminal
        return iter(
            track(
                self._results(jobs),
                "Running",
                len(jobs),
                console=errors,
                transient=True,
                disable=hidden,
            )
        )

    def _results(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        processes = min(self.processes or os.cpu_count() or 1, len(jobs))
        if processes == 1:
            yield from (job() for job in jobs)
            return
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores
        context = multiprocessing.get_context("spawn")
        with context.Pool(processes, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
            yield from pool.imap(operator.call, jobs)


def report_path(output: Path | None, name: str, reading: Path | None = None) -> Path:
    """Checked before the work, so that none is lost."""
    page = output or Path(f"{name}-report.html")
    if page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--output must end in .html, not {page.name!r}")
    if reading and reading.resolve() in (page.resolve(), page.with_suffix(".json").resolve()):
        raise ValueError(f"the report would overwrite {reading}; choose another --output")
    page.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(page.parent, os.W_OK):
        raise ValueError(f"cannot write in {page.parent}; choose another --output")
    return page


def deliver(report: "Report", page: Path, figures: Path | None) -> None:
    data = report.write(page)
    if figures:
        report.write_figures(figures)
    headings, *rows = report.table
    table = new_table(*headings, text_columns=1)
    for row in rows:
        table.add_row(*map(plain, row))
    terminal = console()
    for part in (plain(report.method), "", table, "", *map(plain, report.notes)):
        terminal.print(part)
    terminal.print(plain(f"Wrote {page} and {data}."))
