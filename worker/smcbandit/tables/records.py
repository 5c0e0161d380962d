"""A table of events, with each row as a line of JSON."""

from pathlib import Path

from smcbandit.tables.files import is_parquet
from smcbandit.tables.headers import Column
from smcbandit.tables.source import naming
from smcbandit.tables.table import Table
from smcbandit.tables.workspace import Workspace

_ID = {"id": Column("", ["impression_id"], required=False)}  # it helps to find the header


def is_delimited(path: Path) -> bool:
    return path.name.casefold().removesuffix(".gz").endswith((".csv", ".tsv"))


def is_table(path: Path) -> bool:
    return is_parquet(path) or is_delimited(path)


def as_json_lines(space: Workspace, path: Path) -> Path:
    """Any other file is left as it is. A CSV's fields stay strings, and empty ones are null."""
    if is_parquet(path):
        rows, parameters = "SELECT * FROM read_parquet($file)", {"file": space.alias(path)}
        record = "to_json(found)"
    elif is_delimited(path):
        table = Table(space, path, _ID, is_whole=True)
        table.check_shape()
        rows = f"SELECT * FROM {table.rows}"
        parameters = {f"name{n}": name for n, name in enumerate(table.header)}
        pairs = (f"$name{n}, nullif(c{n}, '')" for n in range(len(table.header)))
        record = f"json_object({', '.join(pairs)})"
    else:
        return path
    lines = space.new_file()
    with naming(str(path)):
        space.run_named(
            f"COPY (SELECT {record} FROM ({rows}) found) TO $lines "
            "(HEADER false, QUOTE '', FORMAT csv)",
            parameters | {"lines": str(lines)},
        )
    return lines
