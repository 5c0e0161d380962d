"""A progress bar, where there is a terminal to show it on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Gives a function that takes a stage, and the share of it that is done."""
    errors = Console(stderr=True)
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("Starting", total=1.0)
        # A task that reaches its total stops its clock.
        yield lambda stage, done: bar.update(task, description=stage, completed=min(done, 0.999))
