"""Turns a context into a row of numbers. Column 0 is the intercept.

A missing value or an unknown level is all zeros, which the model reads as an average visitor.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from smcbandit.arrays import Floats
from smcbandit.serving.scale import Scale
from smcbandit.wire.spec import Feature, Range, level_name

Context = Mapping[str, object]
# A context cut down to its features' values, with numbers on their grid. It can key a dict.
Segment = tuple[tuple[str, str | float], ...]

SCALE_AFTER_IMPRESSIONS = 200
_MAX_SAMPLE = 1024
_MAX_MAGNITUDE = 1e100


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
    num_columns: int = 1

    @classmethod
    def of(cls, features: Mapping[str, Feature]) -> Self:
        encoder = cls()
        for name, feature in features.items():
            if isinstance(feature, list):
                encoder.levels[name] = {level_name(v): encoder._new_column() for v in feature}
            elif feature == "categorical":
                encoder.levels[name] = {}
                encoder.discovering.add(name)
            else:
                known = isinstance(feature, Range) and Scale.of_range(feature.min, feature.max)
                encoder.numerics[name] = Numeric(encoder._new_column(), known or None)
        return encoder

    def segment(self, context: Context) -> Segment:
        """Raises ValueError for a value of the wrong type. Changes nothing."""
        values: list[tuple[str, str | float]] = []
        for name, columns in self.levels.items():
            if (value := context.get(name)) is not None:
                level = _level(name, _native(value))
                if level in columns or name in self.discovering:
                    values.append((name, level))
        for name, numeric in self.numerics.items():
            if (value := context.get(name)) is not None:
                number = _number(name, _native(value))
                values.append((name, numeric.scale.snap(number) if numeric.scale else number))
        return tuple(values)

    def new_levels(self, segment: Segment) -> list[tuple[str, str]]:
        return [
            (name, str(value))
            for name, value in segment
            if name in self.discovering and value not in self.levels[name]
        ]

    def column_of(self, name: str | None, level: str | None) -> int:
        if name is None:
            return 0
        return self.numerics[name].column if level is None else self.levels[name][level]

    def column_features(self) -> list[str]:
        """The feature of each column after the intercept."""
        names = {column: name for name, own in self.levels.items() for column in own.values()}
        names |= {numeric.column: name for name, numeric in self.numerics.items()}
        return [names[column] for column in range(1, self.num_columns)]

    def add_level(self, name: str, level: str) -> None:
        self.levels[name][level] = self._new_column()

    def learn_scales(self, seen: Sequence[tuple[Segment, float]]) -> None:
        """Shows the unscaled numeric features some segments, each with its impressions."""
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

    def rows(self, segments: Sequence[Segment]) -> Floats:
        """(segments, columns). Values made for other features than these count as missing."""
        rows = np.zeros((len(segments), self.num_columns))
        rows[:, 0] = 1.0
        for index, segment in enumerate(segments):
            for name, value in segment:
                if isinstance(value, str):
                    if column := self.levels.get(name, {}).get(value):
                        rows[index, column] = 1.0
                elif (numeric := self.numerics.get(name)) and numeric.scale:
                    rows[index, numeric.column] = numeric.scale.position(value)
        return rows

    def _new_column(self) -> int:
        self.num_columns += 1
        return self.num_columns - 1


def _native(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _level(name: str, value: object) -> str:
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return level_name(value)
    raise ValueError(f"feature {name!r} takes a string, number or boolean, not {value!r:.60}")


def _number(name: str, value: object) -> float:
    if isinstance(value, int | float) and abs(value) < _MAX_MAGNITUDE:
        return float(value)
    raise ValueError(f"feature {name!r} takes a finite number, not {value!r:.60}")
