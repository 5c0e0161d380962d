"""Each format of file as a query whose cells are all text."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from smcbandit.tables.files import is_parquet, open_text
from smcbandit.tables.headers import Column, Header, find_header, plain
from smcbandit.tables.workspace import Workspace

MOST_ROWS = 200_000_000
_TITLE_LINES, _HEAD_SIZE = 2000, 1_000_000  # how far down the header may be
_COPIED_AT_ONCE = 4_000_000
_SPARE_FIELDS = 16  # after the header's, which must be empty
_LAST_ROW = "\x1f"  # added to a CSV file: a quote that is never closed would swallow it


@dataclass
class Source:
    header: list[str]
    # Loads those columns as c0, c1 and so on. Returns the table's name.
    load: Callable[[Sequence[int]], str]
    line_of: Callable[[int], int] | None = None  # from a `rowid`, in a file that has lines


def open_source(space: Workspace, path: Path, columns: Mapping[str, Column]) -> Source:
    if is_parquet(path):
        return _nested(space, "to_json(file)", "read_parquet(?) file", space.alias(path), columns)
    body, header = _copy_body(space, path, columns)
    if header:
        return _Delimited(space, body, header).source()
    rows = "read_ndjson_objects(?, compression = 'none')"
    source = _nested(space, "json", rows, str(body), columns)
    source.line_of = lambda row: _line_of_record(body, row)
    return source


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Any fault of a file within it becomes a ValueError that begins with the file's name."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
        raise ValueError(f"{name} cannot be read: {_cause_of(error)}") from None
    except ValueError as error:
        raise ValueError(f"{name} " * (not str(error).startswith(name)) + str(error)) from None


def _cause_of(error: duckdb.Error) -> str:
    """DuckDB's message, without its advice on options that our users do not have."""
    text = re.split(r"\n\s*\n|\nPossible|\nLINE| Try auto", str(error))[0].partition("Error: ")[2]
    text = re.sub(
        r"""Original Line: .*?\n(?=[^\n]*$)| in file ["'].*?["'],?""", "", text, flags=re.S
    )
    text = re.sub(r"^CSV Error on Line: (\d+)\n", r"line \1: ", text.strip())
    return re.sub(r"""file ["'].*?["']""", "it", " ".join(text.split()))[:300]


def _copy_body(
    space: Workspace, path: Path, columns: Mapping[str, Column]
) -> tuple[Path, Header | None]:
    """With one kind of line ending, and blank lines down to the header, which JSON has not."""
    body = space.new_file()
    with open_text(path) as (lines, share_read), body.open("w", encoding="utf-8", newline="") as to:
        head = (lines.read(_HEAD_SIZE) + lines.readline(_HEAD_SIZE)).split("\n")
        if not (start := "".join(head[:_TITLE_LINES]).lstrip()):
            raise ValueError(f"{path} has no rows")
        if re.match(r"\[\s*\{", start):
            raise ValueError(f"{path} is one JSON array; save it with one object on each line")
        header = None if start.startswith("{") else find_header(head[:_TITLE_LINES], columns)
        skipped = header.line + 1 if header else 0
        count = to.write("\n".join([""] * skipped + head[skipped:])) and len(head)
        while text := lines.read(_COPIED_AT_ONCE):
            space.show("Reading", share_read())
            to.write(text)
            if (count := count + text.count("\n")) > MOST_ROWS:
                raise ValueError(f"{path} has more than {MOST_ROWS:,} rows, which is the limit")
        to.write(f"\n{_LAST_ROW}\n" * bool(header))
    return body, header


@dataclass
class _Delimited:
    space: Workspace
    body: Path
    header: Header

    def source(self) -> Source:
        return Source(self.header.names, self._load, self._line_of)

    def _load(self, positions: Sequence[int]) -> str:
        names, space = self.header.names, self.space
        fields = [f"f{number}" for number in range(len(names) + _SPARE_FIELDS)]
        cells = (f"tidy(coalesce(f{place}, '')) AS c{n}" for n, place in enumerate(positions))
        table = space.create(
            f"""SELECT {", ".join(cells)},
                f{max(positions)} IS NULL OR trim(concat({", ".join(fields[len(names) :])})) != ''
                    AS is_ragged,
                CASE WHEN f0 = '{_LAST_ROW}' THEN 'last'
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
            line = self._line_of(last or 0)
            raise ValueError(f"line {line} has a quote that is never closed")
        space.run(f"DELETE FROM {table} WHERE filler IS NOT NULL")
        return table

    def _line_of(self, row: int) -> int:
        return next(islice(self._first_lines(), row, None), 0)

    def _first_lines(self) -> Iterator[int]:
        """Only for a message. DuckDB does not say where a row began."""
        with self.body.open(encoding="utf-8", newline="") as file:
            reader, line = csv.reader(file, delimiter=self.header.delimiter), 1
            try:
                for fields in reader:
                    yield from [line] * bool(fields)
                    line = reader.line_num + 1
            except csv.Error:  # a field too long for it
                yield line


def _line_of_record(body: Path, row: int) -> int:
    with body.open(encoding="utf-8") as file:
        return next(islice((n for n, text in enumerate(file, 1) if text.strip()), row, None))


def _nested(
    space: Workspace, record: str, rows: str, file: str, columns: Mapping[str, Column]
) -> Source:
    """A record leaves out what it lacks, so the names come from all of them."""
    [shape] = space.one(f"SELECT json_group_structure({record}) FROM {rows}", file)
    paths = dict(_fields(json.loads(shape or "{}"), ()))
    # No shape shows a list's positions, or the fields of what is only sometimes a map.
    for name in (name for column in columns.values() if column.is_named for name in column.names):
        if "." in name and plain(name) not in map(plain, paths):
            found = f"SELECT 1 FROM {rows} WHERE json_exists({record}, ?) LIMIT 1"
            if space.one(found, file, pointer := _pointer(name.split("."))):
                paths[name] = pointer
    pointers = list(paths.values())

    def load(positions: Sequence[int]) -> str:
        cells = (f"tidy(coalesce(found[{n + 1}], '')) AS c{n}" for n in range(len(positions)))
        return space.create(
            f"""SELECT {", ".join(cells)}, false AS is_ragged
            FROM (SELECT json_extract_string({record}, ?) AS found FROM {rows})""",
            [pointers[place] for place in positions],
            file,
        )

    return Source(list(paths), load)


def _fields(shape: Any, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if path:
        yield ".".join(path), _pointer(path)
    for name, own in shape.items() if isinstance(shape, dict) else ():
        yield from _fields(own, (*path, name))


def _pointer(path: Sequence[str]) -> str:
    return "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in path)
