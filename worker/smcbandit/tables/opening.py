"""Tells a file's format, and finds where its rows begin."""

import re
from collections.abc import Mapping
from pathlib import Path

from smcbandit.tables.delimited import LAST_ROW, Delimited
from smcbandit.tables.files import is_parquet, open_text
from smcbandit.tables.headers import Column, Header, find_header
from smcbandit.tables.nested import JsonLines, Parquet
from smcbandit.tables.source import Source
from smcbandit.tables.workspace import Workspace

MOST_ROWS = 200_000_000
_TITLE_LINES, _HEAD_SIZE = 2000, 1_000_000  # how far down the header may be
_COPIED_AT_ONCE = 4_000_000


def open_source(space: Workspace, path: Path, columns: Mapping[str, Column]) -> Source:
    if is_parquet(path):
        _check_size(space.one("SELECT count(*) FROM read_parquet(?)", space.alias(path))[0])
        return Parquet(space, path, columns)
    body, header = _copy_body(space, path, columns)
    return Delimited(space, body, header) if header else JsonLines(space, body, columns)


def _check_size(rows: int) -> None:
    if rows > MOST_ROWS:
        raise ValueError(f"has more than {MOST_ROWS:,} rows, which is the limit")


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
        to.write("\n".join([""] * skipped + head[skipped:]))
        count = len(head)
        while text := lines.read(_COPIED_AT_ONCE):
            space.show("Reading", share_read())
            to.write(text)
            _check_size(count := count + text.count("\n"))
        to.write(f"\n{LAST_ROW}\n" * bool(header))
    return body, header
