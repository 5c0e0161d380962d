"""A user's log of impressions, in time order and encoded as the models take it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation import cells
from smcbandit.evaluation.policies import Problem
from smcbandit.evaluation.tabular import Column, Row, read_rows
from smcbandit.serving.features import Encoder, Segment
from smcbandit.serving.scale import Scale
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Feature

_UNTIMED_STEP_MS = 1000
_LIMITS = Limits()
_MOST_LEVELS = 64  # the baselines and the paper's models take every column of every row


@dataclass
class Log:
    arm_names: list[str]
    arms: Ints
    clicks: Floats
    times_ms: Ints
    propensities: Floats | None
    contexts: Ints  # each row's place in `segments`
    segments: list[Segment]
    features: dict[str, Feature]
    timed: bool = True

    @property
    def encoder(self) -> Encoder:
        encoder = Encoder.of(self.features)
        for name, numeric in encoder.numerics.items():
            values = {float(v) for segment in self.segments for key, v in segment if key == name}
            numeric.scale = Scale.of_sample(values) if len(values) > 1 else None
        return encoder

    @property
    def problem(self) -> Problem:
        return Problem(self.arm_names, self.features, Encoder.of(self.features).num_columns)


def read_log(
    path: Path, columns: Mapping[str, Column], categorical: Sequence[str], numeric: Sequence[str]
) -> Log:
    """`columns` has the keys arm, click, time and propensity."""
    wanted = dict(columns)
    for flag, names in (("--feature", categorical), ("--numeric", numeric)):
        wanted |= {f"feature {name}": Column(flag, [name, f"context.{name}"]) for name in names}
    reader = _Reader(categorical, numeric)
    table = np.array([reader.numbers_of(row) for row in read_rows(path, wanted)])
    if len(reader.arms) < 2:
        raise ValueError(f"{path} has only one arm, so there is no choice to evaluate")
    timed = not np.isnan(table[0, 0])
    if not timed:
        table[:, 0] = _UNTIMED_STEP_MS * np.arange(len(table))
    times, arms, clicks, propensities, contexts = table[table[:, 0].argsort(kind="stable")].T
    arm_names = sorted(reader.arms)
    levels: dict[str, Feature] = {k: [*sorted(v.values())] for k, v in reader.levels.items()}
    return Log(
        arm_names=arm_names,
        arms=np.array([arm_names.index(name) for name in reader.arms])[arms.astype(np.int64)],
        clicks=clicks,
        times_ms=times.astype(np.int64),
        propensities=None if np.isnan(propensities[0]) else propensities,
        contexts=contexts.astype(np.int64),
        segments=list(reader.segments),
        features=levels | dict.fromkeys(numeric, "numeric"),
        timed=timed,
    )


class _Reader:
    """Numbers the arms and contexts as they come."""

    def __init__(self, categorical: Sequence[str], numeric: Sequence[str]) -> None:
        self.arms: dict[str, int] = {}
        self.levels: dict[str, dict[str, str]] = {name: {} for name in categorical}
        self.segments: dict[Segment, int] = {}
        self._numeric = numeric

    def numbers_of(self, row: Row) -> tuple[float, ...]:
        """Time, arm, click, propensity and context. NaN stands for a column that the log lacks."""
        arm = self.arms.setdefault(row.read("arm", cells.name), len(self.arms))
        if arm >= _LIMITS.arms_per_campaign:
            raise ValueError(f"{row.place}: more than {arm} arms, which is the limit")
        values: list[tuple[str, str | float | None]] = [
            *((name, self._level(row, name)) for name in self.levels),
            *((name, row.read(f"feature {name}", cells.optional_number)) for name in self._numeric),
        ]
        segment = tuple((name, value) for name, value in values if value is not None)
        return (
            row.read("time", cells.timestamp_ms) if "time" in row.cells else np.nan,
            arm,
            row.read("click", cells.truth),
            row.read("propensity", cells.probability) if "propensity" in row.cells else np.nan,
            self.segments.setdefault(segment, len(self.segments)),
        )

    def _level(self, row: Row, name: str) -> str | None:
        level, known = row.cells[f"feature {name}"], self.levels[name]
        if level and (first := known.setdefault(level.casefold(), level)) != level:
            raise ValueError(
                f"{row.place}: is {name} {level!r} the same as {first!r}? Spell it one way"
            )
        if len(known) > _MOST_LEVELS:
            raise ValueError(
                f"{row.place}: {name} has more than {_MOST_LEVELS} levels, which is the limit"
            )
        return level or None
