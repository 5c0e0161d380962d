"""What each format of file gives a table, and how its faults are worded."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import duckdb


class Source(Protocol):
    @property
    def names(self) -> list[str]: ...

    def load(self, positions: Sequence[int]) -> str:
        """Makes a table of those columns' text, as c0, c1 and so on, and of `is_ragged`."""

    def line_of(self, row: int) -> int | None:
        """From a `rowid`, in a file that has lines. It is slow, and only for messages."""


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
