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

from smcbandit.cli.options import Command, check_writable
from smcbandit.cli.progress import progress_bar
from smcbandit.cli.tables import console, new_table, plain
from smcbandit.evaluation.jobs import run_here, run_showing

if TYPE_CHECKING:
    from smcbandit.evaluation.report import Report

T = TypeVar("T")

_ROWS_PRINTED = 20  # of a table after the first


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
class PoolRunner:
    processes: int | None

    def __call__(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        processes = min(self.processes or os.cpu_count() or 1, len(jobs))
        if processes <= 1:
            yield from run_here(jobs)
            return
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # the processes already fill the cores
        context = multiprocessing.get_context("spawn")
        with context.Pool(processes, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
            yield from pool.imap(operator.call, jobs)


class ProgressRunner(PoolRunner):
    def __call__(self, jobs: Sequence[Callable[[], T]]) -> Iterator[T]:
        with progress_bar() as show:
            yield from run_showing(super().__call__, jobs, show, "Running")


def report_path(output: Path | None, name: str, reading: Sequence[Path] = ()) -> Path:
    """Checked before the work, so that none is lost."""
    page = output or Path(f"{name}-report.html")
    if page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--output must end in .html, not {page.name!r}")
    for file in reading:
        if file.resolve() in (page.resolve(), page.with_suffix(".json").resolve()):
            raise ValueError(f"the report would overwrite {file}; choose another --output")
    page.parent.mkdir(parents=True, exist_ok=True)
    check_writable(page, "--output")
    return page


def deliver(report: "Report", page: Path, figures: Path | None) -> None:
    data = report.write(page)
    if figures:
        report.write_figures(figures)
    terminal = console()
    terminal.print(plain(report.method), end="\n\n")
    print_table(report.table)
    for table in report.more_tables:
        print_table(table[: 1 + _ROWS_PRINTED])
        if more := len(table[1 + _ROWS_PRINTED :]):
            terminal.print(f"The report has {more:,} more rows.")
    for line in (*report.notes, f"Wrote {page} and {data}."):
        terminal.print(plain(line))


def print_table(cells: list[list[str]]) -> None:
    headings, *rows = cells
    table = new_table(*headings, text_columns=1)
    for row in rows:
        table.add_row(*map(plain, row))
    console().print(table, "")
