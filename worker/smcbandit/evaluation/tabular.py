"""Reads named columns from a CSV or JSON Lines file, as people really save them."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TypeVar
from unicodedata import normalize

import msgspec

from smcbandit.wire.spec import level_name

T = TypeVar("T")

MAX_ROWS = 2_000_000
_TITLE_LINES = 30  # how far down the header may be
_DELIMITERS = ",;\t|"
_SHOWN = 60


class Column(NamedTuple):
    flag: str  # the option that names it
    names: Sequence[str]  # what it may be called, best first
    required: bool = True


class Row(NamedTuple):
    place: str
    cells: dict[str, str]  # by the keys that the columns were asked for by

    def read(self, key: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(self.cells[key])
        except ValueError as error:
            raise ValueError(f"{self.place}: {key} {self.cells[key][:_SHOWN]!r} {error}") from None


def read_rows(path: Path, columns: Mapping[str, Column]) -> Iterator[Row]:
    """Raises a ValueError that names the line at fault. An optional column may have no cell."""
    count = 0
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = list(islice(file, _TITLE_LINES))
            if "\0" in "".join(head):
                raise UnicodeError
            is_json = "".join(head).lstrip().startswith(("{", "["))
            read = _json_rows if is_json else _csv_rows
            for count, (line, cells) in enumerate(read(head, file, columns), start=1):
                if count > MAX_ROWS:
                    raise ValueError(f"has more than {MAX_ROWS:,} rows, which is the limit")
                yield Row(f"{path}:{line}", {k: normalize("NFC", v) for k, v in cells.items()})
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8 CSV or JSON Lines") from None
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    if not count:
        raise ValueError(f"{path} has no rows")


def _csv_rows(
    head: list[str], rest: Iterator[str], columns: Mapping[str, Column]
) -> Iterator[tuple[int, dict[str, str]]]:
    # The header is the line, and the delimiter the one, that shows the most of the wanted columns.
    candidates = [
        (header, index, delimiter)
        for index, line in enumerate(head)
        for delimiter in _DELIMITERS
        for header in csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
    ]
    if not candidates:
        return
    header, start, delimiter = max(candidates, key=lambda c: (_matches(c[0], columns), len(c[0])))
    positions = _locate(header, columns)
    lines = chain(head[start + 1 :], rest)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for fields in reader:
            line, fields = start + 1 + reader.line_num, [field.strip() for field in fields]
            if not any(fields) or [field.lstrip("\ufeff") for field in fields] == header:
                continue  # a blank row, or the header again where exports were joined
            if any(fields[len(header) :]) or len(fields) <= max(positions.values()):
                raise ValueError(
                    f"line {line} has {len(fields)} fields; the header has {len(header)}"
                )
            yield line, {key: fields[position] for key, position in positions.items()}
    except csv.Error as error:
        raise ValueError(f"line {start + 1 + reader.line_num}: {error}") from None


def _json_rows(
    head: list[str], rest: Iterator[str], columns: Mapping[str, Column]
) -> Iterator[tuple[int, dict[str, str]]]:
    records = (
        (line, _flatten(_decode(line, text)))
        for line, text in enumerate(chain(head, rest), start=1)
        if text.strip()
    )
    first = list(islice(records, 1000))  # JSON leaves out what is missing, so look at many
    header = list(dict.fromkeys(name for _, record in first for name in record))
    positions = _locate(header, columns)
    for line, record in chain(first, records):
        yield line, {key: record.get(header[position], "") for key, position in positions.items()}


def _decode(line: int, text: str) -> dict[str, object]:
    try:
        return msgspec.json.decode(text, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"line {line} is not one whole JSON object: {error}") from None


def _flatten(record: Mapping[str, object], path: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{path}{name}.")
        elif isinstance(value, str | int | float):
            flat[path + name] = level_name(value).strip()
        elif value is not None:
            flat[path + name] = str(value)
    return flat


def _plain(name: str) -> str:
    """So that "Arm ID", "arm_id" and "armId" are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


def _matches(header: list[str], columns: Mapping[str, Column]) -> int:
    names = set(map(_plain, header))
    return sum(not names.isdisjoint(map(_plain, column.names)) for column in columns.values())


def _locate(header: list[str], columns: Mapping[str, Column]) -> dict[str, int]:
    names, positions = list(map(_plain, header)), {}
    for key, column in columns.items():
        found = next((name for name in column.names if _plain(name) in names), None)
        if found is None and column.required:
            listing = ", ".join(repr(name[:_SHOWN]) for name in header[:30])
            wanted = " or ".join(map(repr, column.names))
            raise ValueError(
                f"has no column {wanted}; name one with {column.flag}. It has {listing}"
            )
        if found is not None and names.count(_plain(found)) > 1:
            raise ValueError(f"has more than one column called {found!r}")
        if found is not None:
            positions[key] = names.index(_plain(found))
    return positions
