"""JSON Lines and Parquet, whose nested fields are named by their dotted paths."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from smcbandit.tables.headers import Column, plain
from smcbandit.tables.workspace import Workspace

_MOST_SHAPES = 20_000  # the commonest are enough, where a map's keys keep changing
_NESTED_TYPES = "STRUCT", "MAP", "JSON"


class JsonLines:
    _ROWS = "read_ndjson_objects(?, compression = 'none')"

    def __init__(self, space: Workspace, body: Path, columns: Mapping[str, Column]) -> None:
        self._space, self._body = space, body
        pointers = _pointers(space, "json", self._ROWS, str(body), _dotted(columns))
        self.names, self._pointers = list(pointers), list(pointers.values())

    def load(self, positions: Sequence[int]) -> str:
        cells = _as_cells([f"found[{n + 1}]" for n in range(len(positions))])
        return self._space.create(
            f"SELECT {cells} FROM (SELECT json_extract_string(json, ?) AS found FROM {self._ROWS})",
            [self._pointers[place] for place in positions],
            str(self._body),
        )

    def line_of(self, row: int) -> int:
        with self._body.open(encoding="utf-8") as file:
            return next(islice((n for n, text in enumerate(file, 1) if text.strip()), row, None))


class Parquet:
    _ROWS = "read_parquet(?)"

    def __init__(self, space: Workspace, path: Path, columns: Mapping[str, Column]) -> None:
        self._space, self._file = space, space.alias(path)
        self._places: dict[str, tuple[str, str | None]] = {}  # in SQL, and within that
        described = space.run(f"DESCRIBE SELECT * FROM {self._ROWS}", self._file).fetchall()
        for number, (name, kind, *_) in enumerate(described, start=1):
            is_nested = kind.startswith(_NESTED_TYPES) or kind.endswith("]")
            self._places[name] = (own := f"to_json(#{number})" if is_nested else f"#{number}"), None
            paths = (each.partition(".") for each in _dotted(columns))
            if is_nested and (
                inner := [rest for top, _, rest in paths if plain(top) == plain(name)]
            ):
                found = _pointers(space, own, self._ROWS, self._file, inner)
                self._places |= {f"{name}.{key}": (own, pointer) for key, pointer in found.items()}
        self.names = list(self._places)

    def load(self, positions: Sequence[int]) -> str:
        places = [self._places[self.names[position]] for position in positions]
        texts = [f"{own} ->> ?" if pointer else f"{own}::VARCHAR" for own, pointer in places]
        pointers = (pointer for _, pointer in places if pointer)
        sql = f"SELECT {_as_cells(texts)} FROM {self._ROWS}"
        return self._space.create(sql, *pointers, self._file)

    def line_of(self, row: int) -> None:
        return None


def _as_cells(texts: Sequence[str]) -> str:
    cells = (f"tidy(coalesce(({text}), '')) AS c{number}" for number, text in enumerate(texts))
    return f"{', '.join(cells)}, false AS is_ragged"


def _dotted(columns: Mapping[str, Column]) -> list[str]:
    return [name for own in columns.values() if own.is_named for name in own.names if "." in name]


def _pointers(
    space: Workspace, record: str, rows: str, file: str, asked: Sequence[str]
) -> dict[str, str]:
    """By name. A record leaves out what it lacks, so the names come from all of them."""
    with space.showing("Finding fields"):
        shapes = space.run(
            f"""SELECT json_structure({record}) AS shape FROM {rows}
            GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {_MOST_SHAPES}""",
            file,
        ).fetchall()
    pointers = dict(each for [own] in shapes for each in _fields(json.loads(own or "{}"), ()))
    for name in asked:  # no shape shows a list's positions
        exists, pointer = (
            f"SELECT 1 FROM {rows} WHERE json_exists({record}, ?)",
            _pointer(name.split(".")),
        )
        if plain(name) not in map(plain, pointers) and space.one(
            f"{exists} LIMIT 1", file, pointer
        ):
            pointers[name] = pointer
    return pointers


def _fields(shape: Any, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if path:
        yield ".".join(path), _pointer(path)
    for name, own in shape.items() if isinstance(shape, dict) else ():
        yield from _fields(own, (*path, name))


def _pointer(path: Sequence[str]) -> str:
    return "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in path)
