"""Finds the columns that are wanted among those that a file has."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from unicodedata import normalize

SHOWN = 60  # characters of a user's text, in a message
_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 100_000


class Column(NamedTuple):
    flag: str  # the option that names it
    names: Sequence[str]  # what it may be called, best first
    required: bool = True
    is_named: bool = False  # by the user, so that no other column's default may take it


class Header(NamedTuple):
    names: list[str]
    line: int  # from 0
    delimiter: str


def plain(name: str) -> str:
    """So that "Arm ID", "arm_id" and "armId" are one name."""
    return re.sub(r"[\W_]", "", normalize("NFKC", name).casefold()) or name


def find_header(lines: Sequence[str], columns: Mapping[str, Column]) -> Header:
    """The line, and the delimiter, that show the most of the wanted columns."""
    wanted = [set(map(plain, column.names)) for column in columns.values()]

    def fit(header: Header) -> tuple[int, int]:
        names = set(map(plain, header.names))
        return sum(not names.isdisjoint(each) for each in wanted), len(header.names)

    candidates = (
        Header([name.strip() for name in names], number, mark)
        for number, line in enumerate(lines)
        for mark in _DELIMITERS
        for names in csv.reader([line[:_LONGEST_HEADER]], delimiter=mark, skipinitialspace=True)
    )
    return max(candidates, key=fit)


def locate(header: Sequence[str], columns: Mapping[str, Column]) -> dict[str, int]:
    """An optional column that is not there is left out."""
    taken = {plain(name) for each in columns.values() if each.is_named for name in each.names}
    names, positions = list(map(plain, header)), {}
    for key, column in columns.items():
        free = [name for name in column.names if column.is_named or plain(name) not in taken]
        if found := next((name for name in free if plain(name) in names), None):
            alike = [place for place, name in enumerate(names) if name == plain(found)]
            exact = [place for place in alike if column.is_named and header[place] == found]
            if len(exact or alike) > 1:
                raise ValueError(f"has more than one column called {found!r}")
            positions[key] = (exact or alike)[0]
        elif column.required:
            raise ValueError(lacks(column, header))
    return positions


def lacks(column: Column, header: Sequence[str]) -> str:
    listing = ", ".join(repr(name[:SHOWN]) for name in header[:30])
    if not column.names:
        return f"needs a column for {column.flag}. It has {listing}"
    wanted = " or ".join(map(repr, column.names))
    return f"has no column {wanted}; name one with {column.flag}. It has {listing}"
