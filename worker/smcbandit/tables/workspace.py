"""A scratch database, which spills to disk so that a table of any size takes bounded memory."""

import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from numpy.typing import NDArray

from smcbandit.tables.cells import MACROS

Progress = Callable[[str, float], None]  # a stage, and the share of it that is done

_SETTINGS: dict[str, Any] = {
    "memory_limit": "400MB",
    "threads": 2,  # each needs its own part of that memory
    "autoinstall_known_extensions": False,
}
_SESSION = (
    "SET TimeZone = 'UTC'; SET enable_progress_bar = true; SET enable_progress_bar_print = false;"
)
_LOOK_SECONDS = 0.2


def unseen(stage: str, done: float) -> None:
    """Progress that nobody is watching."""


class Workspace:
    """It writes nothing until it is used. Users' text reaches SQL only as parameters and arrays."""

    def __init__(self, exits: ExitStack, show: Progress) -> None:
        self.show = show
        self._exits, self._numbers = exits, count()

    def new_file(self) -> Path:
        return self._folder / self._new_name()

    def alias(self, path: Path) -> str:
        """A plain name for a file, since DuckDB reads `*`, `[` and `=` in a path as patterns."""
        link = self.new_file()
        try:
            link.symlink_to(path.resolve())
        except OSError:  # Windows
            shutil.copyfile(path, link)
        return str(link)

    def run(self, sql: str, *parameters: object) -> duckdb.DuckDBPyConnection:
        return self._database.execute(sql, parameters)

    def run_named(self, sql: str, parameters: Mapping[str, object]) -> None:
        self._database.execute(sql, parameters)

    def one(self, sql: str, *parameters: object) -> Any:
        """The first row, or None."""
        return self.run(sql, *parameters).fetchone()

    def create(self, sql: str, *parameters: object) -> str:
        """A table of the query's rows, whose `rowid` keeps their order. Returns its name."""
        self.run(f"CREATE TABLE {(name := self._new_name())} AS {sql}", *parameters)
        return name

    def create_from(self, **columns: NDArray[Any]) -> str:
        return self.create(self._query_of(columns))

    def append(self, table: str, **columns: NDArray[Any]) -> None:
        self.run(f"INSERT INTO {table} {self._query_of(columns)}")

    @contextmanager
    def showing(self, stage: str) -> Iterator[None]:
        """The progress of a long query."""
        database, is_done = self._database, threading.Event()

        def watch() -> None:
            while not is_done.wait(_LOOK_SECONDS):
                self.show(stage, max(database.query_progress(), 0.0) / 100)

        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            is_done.set()
            watcher.join()

    @cached_property
    def _folder(self) -> Path:
        return Path(self._exits.enter_context(TemporaryDirectory(prefix="smcbandit-")))

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        database = duckdb.connect(self._folder / "tables.db", config=_SETTINGS)
        return self._exits.enter_context(closing(database)).execute(_SESSION + MACROS)

    def _new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def _query_of(self, columns: Mapping[str, NDArray[Any]]) -> str:
        """An array of objects is one of strings."""
        self._database.register("given", columns)
        kinds = (f"{k}::VARCHAR AS {k}" if v.dtype == object else k for k, v in columns.items())
        return f"SELECT {', '.join(kinds)} FROM given"


@contextmanager
def workspace(show: Progress = unseen) -> Iterator[Workspace]:
    with ExitStack() as exits:
        try:
            yield Workspace(exits, show)
        except duckdb.IOException as error:
            raise OSError(f"{str(error).splitlines()[0]}; TMPDIR moves the scratch files") from None
        except duckdb.OutOfMemoryException:
            raise ValueError("the table's rows are too long to be read in bounded memory") from None
        except RuntimeError as error:  # as DuckDB passes Ctrl-C on
            if str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            raise
