"""Many contexts at once, feature by feature. Each distinct value is worked on only once."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, repeat
from typing import Any, NamedTuple, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.serving.features import Context, Encoder, Segment, Value
from smcbandit.serving.rows import Rows


class _Feature(NamedTuple):
    name: str
    values: list[Value | None]  # by code
    codes: Ints  # of each context


class ContextTable:
    def __init__(self, size: int, features: list[_Feature]) -> None:
        self._size = size
        self._features = [each for each in features if each.values != [None]]

    @classmethod
    def of_contexts(cls, contexts: Sequence[Context | None], encoder: Encoder, ts_ms: int) -> Self:
        """Raises ValueError for a value of the wrong type."""
        times, given = encoder.times_at(ts_ms), [context or {} for context in contexts]
        features = [
            _feature(name, [own.get(name) for own in given], encoder.value_of)
            for name in ([*encoder.levels, *encoder.numerics] if any(given) else ())
        ]
        same = np.zeros(len(contexts), np.int64)
        return cls(len(contexts), features + [_Feature(k, [v], same) for k, v in times.items()])

    @classmethod
    def of_segments(cls, segments: Sequence[Segment], encoder: Encoder) -> Self:
        if not any(segments):
            return cls(len(segments), [])
        given = list(map(dict, segments))
        features = [
            _Feature(name, *_coded(list(map(dict.get, given, repeat(name)))))
            for name in encoder.names
        ]
        return cls(len(segments), features)

    def values(self, impressions: Floats) -> Iterator[tuple[str, list[Value | None], Floats]]:
        """Each feature, with its distinct values and their impressions."""
        for name, values, codes in self._features:
            yield name, values, np.bincount(codes, impressions, len(values)).astype(np.float64)

    def rows(self, encoder: Encoder) -> Rows:
        parts = [
            Rows.of_entries([encoder.entries(name, value) for value in values])[codes]
            for name, values, codes in self._features
        ]
        return Rows.side_by_side(parts) if parts else Rows.blank(self._size)

    def segments(self, positions: Ints) -> list[Segment]:
        columns = [
            [(name, values[code]) for code in codes[positions].tolist()]
            for name, values, codes in self._features
        ]
        rows = zip(*columns, strict=True) if columns else repeat((), len(positions))
        return [tuple([(k, v) for k, v in row if v is not None]) for row in rows]


def _feature(name: str, given: list[Any], value_of: Callable[[str, Any], Value | None]) -> _Feature:
    kinds = set(map(type, given))
    # True and 1 are equal, but are two levels. A list cannot key a dict, and is to be refused.
    if not (kinds <= {str, int, float, type(None)} or kinds <= {str, bool, type(None)}):
        return _Feature(name, *_coded([value_of(name, each) for each in given]))
    distinct, codes = _coded(given)
    return _Feature(name, [value_of(name, each) for each in distinct], codes)


def _coded(values: list[Any]) -> tuple[list[Any], Ints]:
    numbers = dict(zip(dict.fromkeys(values), count()))
    return list(numbers), np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
