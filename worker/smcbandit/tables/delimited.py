"""CSV, whatever is between its fields."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from smcbandit.tables.headers import Header
from smcbandit.tables.workspace import Workspace

LAST_ROW = "\x1f"  # added to the file: a quote that is never closed would swallow it
_SPARE_FIELDS = 16  # after the header's, which must be empty


@dataclass
class Delimited:
    space: Workspace
    body: Path
    header: Header

    @property
    def names(self) -> list[str]:
        return self.header.names

    def load(self, positions: Sequence[int]) -> str:
        names, space = self.header.names, self.space
        fields = [f"f{number}" for number in range(len(names) + _SPARE_FIELDS)]
        cells = (f"tidy(coalesce(f{place}, '')) AS c{n}" for n, place in enumerate(positions))
        table = space.create(
            f"""SELECT {", ".join(cells)},
                f{max(positions)} IS NULL OR trim(concat({", ".join(fields[len(names) :])})) != ''
                    AS is_ragged,
                CASE WHEN f0 = '{LAST_ROW}' THEN 'last'
                    WHEN tidy(f0) = '' AND tidy(concat({", ".join(fields)})) = '' THEN 'blank'
                    WHEN tidy(f0) = ? AND tidy(f{max(positions)}) = ? THEN 'header' END AS filler
            FROM read_csv(?, columns = ?, delim = ?, quote = '"', escape = '"', header = false,
                auto_detect = false, null_padding = true, nullstr = chr(0), parallel = false,
                compression = 'none')""",
            names[0],
            names[max(positions)],
            str(self.body),
            dict.fromkeys(fields, "VARCHAR"),
            self.header.delimiter,
        )
        last, is_whole = space.one(f"SELECT max(rowid), bool_or(filler = 'last') FROM {table}")
        if not is_whole:
            line = self.line_of(last or 0)
            raise ValueError(f"line {line} has a quote that is never closed")
        space.run(f"DELETE FROM {table} WHERE filler IS NOT NULL")
        return table

    def line_of(self, row: int) -> int:
        return next(islice(self._first_lines(), row, None), 0)

    def _first_lines(self) -> Iterator[int]:
        """DuckDB does not say where a row began."""
        with self.body.open(encoding="utf-8", newline="") as file:
            reader, line = csv.reader(file, delimiter=self.header.delimiter), 1
            try:
                for fields in reader:
                    yield from [line] * bool(fields)
                    line = reader.line_num + 1
            except csv.Error:  # a field too long for it
                yield line
