"""A scratch database, which spills to disk so that a table of any size takes bounded memory."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from numpy.typing import NDArray

from smcbandit.tables.cells import MACROS

Progress = Callable[[str, float], None]  # a stage, and the share of it that is done

_MEMORY, _THREADS = "400MB", 2  # each thread needs its own part of that memory


def unseen(stage: str, done: float) -> None:
    """Progress that nobody is watching."""


class Workspace:
    """Users' text reaches SQL only as parameters and arrays."""

    def __init__(self, folder: Path, database: duckdb.DuckDBPyConnection, show: Progress) -> None:
        self.show = show
        self._folder, self._database, self._numbers = folder, database, count()

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def new_file(self) -> Path:
        return self._folder / self.new_name()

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
        self.run(f"CREATE TABLE {(name := self.new_name())} AS {sql}", *parameters)
        return name

    def create_from(self, **columns: NDArray[Any]) -> str:
        return self.create(self._query_of(columns))

    def append(self, table: str, **columns: NDArray[Any]) -> None:
        self.run(f"INSERT INTO {table} {self._query_of(columns)}")

    def _query_of(self, columns: Mapping[str, NDArray[Any]]) -> str:
        """An array of objects is one of strings."""
        self._database.register("given", columns)
        kinds = (f"{k}::VARCHAR AS {k}" if v.dtype == object else k for k, v in columns.items())
        return f"SELECT {', '.join(kinds)} FROM given"


@contextmanager
def workspace(show: Progress = unseen) -> Iterator[Workspace]:
    settings: dict[str, Any] = {
        "memory_limit": _MEMORY,
        "threads": _THREADS,
        "autoinstall_known_extensions": False,
    }
    with (
        TemporaryDirectory(prefix="smcbandit-") as folder,
        closing(duckdb.connect(Path(folder) / "tables.db", config=settings)) as database,
    ):
        database.execute(f"SET TimeZone = 'UTC'; SET enable_progress_bar = false; {MACROS}")
        try:
            yield Workspace(Path(folder), database, show)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise OSError(f"{str(error).splitlines()[0]}; TMPDIR moves the scratch files") from None
