"""The wanted columns of one file, as text, and the checks that name the line at fault."""

from collections.abc import Collection, Mapping
from pathlib import Path

from smcbandit.tables.cells import Kind
from smcbandit.tables.headers import SHOWN, Column, lacks, locate
from smcbandit.tables.opening import open_source
from smcbandit.tables.source import naming
from smcbandit.tables.workspace import Workspace
from smcbandit.wire.strict import listing

FIRST = "first"  # the key of the file's first column, where reports label their totals


class Table:
    """Every error is a ValueError that names the file. A cell that is missing is empty."""

    def __init__(
        self,
        space: Workspace,
        path: Path,
        columns: Mapping[str, Column],
        name: str = "",
        is_whole: bool = False,
    ) -> None:
        """`name` is for messages, in place of the path. A whole table loads every column."""
        self.space, self.name, self.columns = space, name or str(path), columns
        self.notes: list[str] = []  # on how it was read
        with naming(self.name):
            self._source = open_source(space, path, columns)
            self.header = self._source.names
            if not self.header:
                raise ValueError("has no rows")
            self._positions = locate(self.header, columns) | {FIRST: 0}
            loaded = sorted(set(range(len(self.header)) if is_whole else self._positions.values()))
            with space.showing("Parsing"):
                self.rows = self._source.load(loaded)  # its name in SQL
        self._cells = {key: f"c{loaded.index(place)}" for key, place in self._positions.items()}
        if not len(self):
            raise ValueError(f"{self.name} has no rows")

    def __len__(self) -> int:
        return self.count("true")

    def __contains__(self, key: str) -> bool:
        return key in self._cells

    def __getitem__(self, key: str) -> str:
        """Its text, in SQL."""
        if key not in self._cells:
            raise ValueError(f"{self.name} {lacks(self.columns[key], self.header)}")
        return self._cells[key]

    def or_empty(self, key: str) -> str:
        return self._cells.get(key, "''")

    def name_of(self, key: str) -> str:
        return self.header[self._positions[key]]

    def describe(self, unused: Collection[str]) -> str:
        """Which columns were read, so that a user can see what a default has missed."""
        keys = [key for key in self._positions if key != FIRST and key not in unused]
        read = [f"{self.columns[key].flag} {self.name_of(key)!r}" for key in keys]
        others = [name for name in self.header if name and name not in map(self.name_of, keys)]
        return f"Read as {' '.join(read)}." + f" Not read: {listing(others, 12)}." * bool(others)

    def place(self, row: int) -> str:
        line = self._source.line_of(row)
        return f"{self.name}:{line}" if line else f"{self.name}, row {row + 1}"

    def count(self, condition: str) -> int:
        return int(self.space.one(f"SELECT count(*) FROM {self.rows} WHERE {condition}")[0])

    def first(self, condition: str, *parameters: object) -> int | None:
        sql = f"SELECT min(rowid) FROM {self.rows} WHERE {condition}"
        row: int | None = self.space.one(sql, *parameters)[0]
        return row

    def drop(self, condition: str, *parameters: object) -> int:
        """Returns how many rows went."""
        return int(self.space.one(f"DELETE FROM {self.rows} WHERE {condition}", *parameters)[0])

    def check_shape(self) -> None:
        """Once the rows of totals have gone, which may be short."""
        if (row := self.first("is_ragged")) is not None:
            raise ValueError(
                f"{self.place(row)} does not have the header's {len(self.header)} fields. Quote "
                "a field that has the delimiter in it, and remove any footer"
            )

    def read(self, key: str, kind: Kind) -> str:
        """Its values, in SQL, once every cell is known to have one."""
        cell = self[key]
        value = kind.value.format(cell)
        is_bad = f"{value} IS NULL" + f" AND NOT is_missing({cell})" * kind.may_be_missing
        if (row := self.first(is_bad)) is not None:
            causes = (why for test, why in kind.causes if self._at(row, test.format(cell)))
            raise self.fault(row, key, next(causes, kind.rule))
        return value

    def read_numbers(self, key: str, kind: Kind) -> str:
        """Beside decimal commas, 1.234 is over a thousand."""
        value, cell = self.read(key, kind), self[key]
        if self.first(rf"contains({cell}, ',') AND regexp_matches({cell}, ',\d\d?\D*$')") is None:
            return value
        if (row := self.first(rf"has_one_group({cell}, '\.')")) is not None:
            raise self.fault(row, key, "may be a decimal or thousands, beside decimal commas")
        return value

    def fault(self, row: int, key: str, why: str) -> ValueError:
        return ValueError(f"{self.place(row)}: {key} {self._at(row, self[key])[:SHOWN]!r} {why}")

    def _at(self, row: int, expression: str) -> str:
        value: str = self.space.one(f"SELECT {expression} FROM {self.rows} WHERE rowid = ?", row)[0]
        return value
