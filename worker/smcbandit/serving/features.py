"""Turns a context into a row of numbers. Column 0 is the intercept.

A missing value or an unknown level is all zeros, which the model reads as an average visitor.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.serving import calendar
from smcbandit.serving.rows import Entries
from smcbandit.serving.scale import Scale
from smcbandit.wire.decisions import Encoding
from smcbandit.wire.spec import Feature, Range, level_name

Context = Mapping[str, object]
Value = str | float
# A context cut down to its features' values, with numbers on their grid. It can key a dict.
Segment = tuple[tuple[str, Value], ...]

# A feature of every campaign, or the top slot's clicks would be credited to the arm that is in it.
# Nobody asked for it, so a value that it cannot take counts as missing, and is never refused.
SLOT = "slot"
_MOST_SLOTS, _LONGEST_SLOT = 16, 64

SCALE_AFTER_IMPRESSIONS = 200
_MAX_SAMPLE = 1024
_MAX_MAGNITUDE = 1e100
_REMEMBERED, _LONGEST_REMEMBERED = 32_768, 512  # contexts, and characters in one
_MINUTE_MS = 60_000  # every zone's hours begin on a minute

# One memo for all encoders, so that its bound does not grow with the number of campaigns.
_segments: dict[object, Segment] = {}


@dataclass
class Numeric:
    column: int
    scale: Scale | None = None  # frozen once set; until then the feature counts as missing
    sample: set[float] = field(default_factory=set)
    impressions: float = 0.0


@dataclass
class Encoder:
    levels: dict[str, dict[str, int]] = field(default_factory=dict)  # feature, level: column
    discovering: set[str] = field(default_factory=set)
    numerics: dict[str, Numeric] = field(default_factory=dict)
    times: dict[str, Encoding] = field(default_factory=dict)
    timezone: str = "UTC"
    num_columns: int = 1
    slot_is_implied: bool = False

    def __post_init__(self) -> None:
        self._changed()

    @classmethod
    def of(cls, features: Mapping[str, Feature], timezone: str = "UTC") -> Self:
        encoder = cls()
        encoder.extend(features, timezone)
        return encoder

    @classmethod
    def from_encodings(
        cls, encodings: Sequence[Encoding], timezone: str, others: Sequence[str]
    ) -> Self:
        """An encoder that gives the same rows as the one described, and learns nothing.

        Its segments also keep every level of the `others`, with a column or without.
        """
        encoder = cls({name: {} for name in others}, set(others), timezone=timezone)
        for each in encodings:
            encoder.num_columns = max(encoder.num_columns, 1 + max(each.columns, default=0))
            if each.kind == "categorical":
                encoder.levels[each.name] = dict(zip(each.levels, each.columns, strict=True))
            elif each.kind == "numeric":
                scale = Scale(each.centre, each.width)
                encoder.numerics[each.name] = Numeric(each.columns[0], scale)
            else:
                encoder.times[each.name] = each
        encoder._changed()
        return encoder

    def encodings(self) -> list[Encoding]:
        """Leaves out a feature with no levels or scale yet, whose columns are always zero."""
        described = [
            Encoding(name, "categorical", list(columns.values()), list(columns))
            for name, columns in self.levels.items()
            if columns
        ]
        described += [
            Encoding(name, "numeric", [each.column], [], each.scale.centre, each.scale.width)
            for name, each in self.numerics.items()
            if each.scale
        ]
        return [*described, *self.times.values()]

    def extend(self, features: Mapping[str, Feature], timezone: str) -> None:
        """Gives columns to the features and listed levels that are new."""
        self.timezone = timezone
        if self.slot_is_implied and not _has_levels(features.get(SLOT, "categorical")):
            del self.levels[SLOT]
        for name, feature in features.items():
            if _has_levels(feature):
                columns = self.levels.setdefault(name, {})
                for level in map(level_name, feature if isinstance(feature, list) else []):
                    columns[level] = columns.get(level) or self._new_column()
            elif name not in self.times and name not in self.numerics:
                self._add_measure(name, feature)
        self.discovering = {name for name, feature in features.items() if feature == "categorical"}
        self.slot_is_implied = SLOT not in features
        if self.slot_is_implied:
            self.levels.setdefault(SLOT, {})
            self.discovering.add(SLOT)
        self._changed()

    def segment(self, context: Context, ts_ms: int | None = None) -> Segment:
        """Raises ValueError for a value of the wrong type. Changes nothing.

        Features of time come from `ts_ms`; only without it are they read from the context.
        """
        values = [*map(context.get, self.names)]
        minute = ts_ms // _MINUTE_MS if self.times and ts_ms is not None else None
        # True and 1 are equal, but are two levels.
        key = (self._version, minute, *values, *map(type, values))
        try:
            segment = _segments.get(key)
        except TypeError:  # a list or a map
            return self._cut(context, ts_ms)
        if segment is None:
            segment = self._cut(context, ts_ms)
            if len(_segments) >= _REMEMBERED:
                _segments.clear()
            length = sum(len(each) for each in values if isinstance(each, str | bytes))
            if length <= _LONGEST_REMEMBERED:
                _segments[key] = segment
        return segment

    def known_segment(self, context: Context, ts_ms: int | None = None) -> Segment:
        """Like `segment`, but a value of the wrong type counts as missing."""
        try:
            return self.segment(context, ts_ms)
        except ValueError:
            unusable = self.unusable(context)
            return self.segment({k: v for k, v in context.items() if k not in unusable}, ts_ms)

    def unusable(self, context: Context) -> list[str]:
        """The features whose values have the wrong type."""
        names = []
        for name in self.names:
            try:
                self._cut({name: context.get(name)}, None)
            except ValueError:
                names.append(name)
        return names

    def times_at(self, ts_ms: int) -> dict[str, str]:
        return dict(self._time_levels({}, ts_ms))

    def is_new_level(self, name: str, value: Value | None) -> bool:
        if value is None or name not in self.discovering or value in self.levels[name]:
            return False
        return not (name == SLOT and self.slot_is_implied and len(self.levels[name]) >= _MOST_SLOTS)

    def column_of(self, name: str | None, level: str | None) -> int:
        if name is None:
            return 0
        return self.numerics[name].column if level is None else self.levels[name][level]

    def column_kinds(self, start: int) -> list[tuple[str, bool]]:
        """From that one on, each column's feature, and whether it is one of its levels."""
        kinds = {c: (name, True) for name, own in self.levels.items() for c in own.values()}
        kinds |= {numeric.column: (name, False) for name, numeric in self.numerics.items()}
        for name, time in self.times.items():
            kinds |= dict.fromkeys(time.columns, (name, time.kind == "day_of_week"))
        return [kinds.get(column, (SLOT, True)) for column in range(start, self.num_columns)]

    def measure_columns(self) -> list[int]:
        """Those of numbers and of time."""
        times = [column for time in self.times.values() for column in time.columns]
        return [numeric.column for numeric in self.numerics.values()] + times

    def add_level(self, name: str, level: str) -> None:
        self.levels[name][level] = self._new_column()
        if name == SLOT:  # any other feature cuts a context alike, whatever levels it knows
            self._changed()

    def remove_levels(self, levels: Iterable[tuple[str, str]]) -> Ints:
        """Returns their columns. Those after them move down."""
        removed = np.array([self.levels[name].pop(level) for name, level in levels], np.int64)
        kept = np.delete(np.arange(self.num_columns), removed)
        vars(self).update(vars(self.restricted(kept)))
        return removed

    def restricted(self, columns: Ints) -> "Encoder":
        """A copy with only those columns, in their order. They include all but some levels'."""
        places = {column: place for place, column in enumerate(columns.tolist())}
        return replace(
            self,
            levels={
                name: {level: places[column] for level, column in own.items() if column in places}
                for name, own in self.levels.items()
            },
            numerics={k: replace(v, column=places[v.column]) for k, v in self.numerics.items()},
            times={
                name: Encoding(name, time.kind, [places[column] for column in time.columns])
                for name, time in self.times.items()
            },
            num_columns=len(columns),
        )

    def learn_scales(self, seen: Sequence[tuple[Segment, float]]) -> bool:
        """Shows the unscaled numeric features some segments, each with its impressions.

        Returns whether any has now got its scale.
        """
        has_changed = False
        for name, numeric in self.numerics.items():
            if numeric.scale is not None:
                continue
            for segment, impressions in seen:
                if isinstance(value := dict(segment).get(name), float):
                    numeric.impressions += impressions
                    if len(numeric.sample) < _MAX_SAMPLE:
                        numeric.sample.add(value)
            if len(numeric.sample) > 1 and numeric.impressions >= SCALE_AFTER_IMPRESSIONS:
                numeric.scale = Scale.of_sample(numeric.sample)
                numeric.sample.clear()
                self._changed()
                has_changed = True
        return has_changed

    def value_of(self, name: str, given: object) -> Value | None:
        """What a segment holds for a level or a number. Raises ValueError for the wrong type."""
        if given is None:
            return None
        if (columns := self.levels.get(name)) is None:
            number, scale = _number(name, native(given)), self.numerics[name].scale
            return scale.snap(number) if scale else number
        if name == SLOT and self.slot_is_implied and not _is_slot(native(given), columns):
            return None
        level = given if type(given) is str else _level(name, native(given))
        return level if level in columns or name in self.discovering else None

    def entries(self, name: str, value: Value | None) -> Entries:
        """The columns that it sets. One that was made for other features than these sets none."""
        if isinstance(value, str):
            if (columns := self.levels.get(name)) and (column := columns.get(value)):
                return ((column, 1.0),)
            if (time := self.times.get(name)) and (row := calendar.ROWS[time.kind].get(value)):
                return [entry for entry in zip(time.columns, row, strict=True) if entry[1]]
        elif value is not None and (numeric := self.numerics.get(name)) and numeric.scale:
            return ((numeric.column, numeric.scale.position(value)),)
        return ()

    def entries_of(self, segment: Segment) -> Entries:
        return [entry for name, value in segment for entry in self.entries(name, value)]

    def row(self, segment: Segment) -> Floats:
        """(columns,)."""
        row = np.zeros(self.num_columns)
        row[0] = 1.0
        for column, number in self.entries_of(segment):
            row[column] = number
        return row

    def _changed(self) -> None:
        self.names = [*self.levels, *self.numerics, *self.times]
        self._version = object()

    def _cut(self, context: Context, ts_ms: int | None) -> Segment:
        values = [
            (name, value)
            for name in (*self.levels, *self.numerics)
            if (value := self.value_of(name, context.get(name))) is not None
        ]
        if self.times:
            values += self._time_levels(context, ts_ms)
        return tuple(values)

    def _add_measure(self, name: str, feature: Feature) -> None:
        if feature == "hour_of_day" or feature == "day_of_week":
            columns = [self._new_column() for _ in range(calendar.width_of(feature))]
            self.times[name] = Encoding(name, feature, columns)
        else:
            known = isinstance(feature, Range) and Scale.of_range(feature.min, feature.max)
            self.numerics[name] = Numeric(self._new_column(), known or None)

    def _time_levels(self, context: Context, ts_ms: int | None) -> Iterator[tuple[str, str]]:
        for name, time in self.times.items():
            if ts_ms is not None:
                yield name, calendar.level_at(time.kind, ts_ms, self.timezone)
            elif (value := context.get(name)) is not None:
                yield name, _level(name, native(value))

    def _new_column(self) -> int:
        self.num_columns += 1
        return self.num_columns - 1


def _has_levels(feature: Feature) -> bool:
    return isinstance(feature, list) or feature == "categorical"


def _is_slot(value: object, known: Mapping[str, int]) -> bool:
    if not isinstance(value, str | int) or len(level := level_name(value)) > _LONGEST_SLOT:
        return False
    return level in known or len(known) < _MOST_SLOTS


def native(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    return value.item() if isinstance(value, np.generic) else value


def _level(name: str, value: object) -> str:
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return level_name(value)
    raise ValueError(f"feature {name!r} takes a string, number or boolean, not {value!r:.60}")


def _number(name: str, value: object) -> float:
    if isinstance(value, int | float) and abs(value) < _MAX_MAGNITUDE:
        return float(value)
    raise ValueError(f"feature {name!r} takes a finite number, not {value!r:.60}")
