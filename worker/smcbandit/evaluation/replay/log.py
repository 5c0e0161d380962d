"""A user's log of impressions, in time order and encoded as the models take it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation import cells
from smcbandit.evaluation.policies import Problem
from smcbandit.evaluation.tabular import Column, read_rows
from smcbandit.serving.features import Encoder, Segment
from smcbandit.serving.scale import Scale
from smcbandit.wire.limits import Limits
from smcbandit.wire.spec import Feature

_UNTIMED_STEP_MS = 1000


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
    limits = Limits()
    wanted = dict(columns)
    for flag, names in (("--feature", categorical), ("--numeric", numeric)):
        wanted |= {f"feature {name}": Column(flag, [name, f"context.{name}"]) for name in names}
    arms: dict[str, int] = {}
    levels: dict[str, dict[str, int]] = {name: {} for name in categorical}
    segments: dict[Segment, int] = {}
    records: list[tuple[float, ...]] = []
    for row in read_rows(path, wanted):
        arm = _intern(arms, row.read("arm", cells.name), limits.arms_per_campaign, f"{path} arms")
        values: list[tuple[str, str | float]] = []
        for name in categorical:
            if level := row.cells[f"feature {name}"]:
                _intern(
                    levels[name], level, limits.levels_per_feature, f"{path} levels of {name!r}"
                )
                values.append((name, level))
        for name in numeric:
            if (value := row.read(f"feature {name}", cells.optional_number)) is not None:
                values.append((name, value))
        timed, weighted = "time" in row.cells, "propensity" in row.cells
        records.append(
            (
                row.read("time", cells.timestamp_ms) if timed else _UNTIMED_STEP_MS * len(records),
                arm,
                row.read("click", cells.truth),
                row.read("propensity", cells.probability) if weighted else 1.0,
                segments.setdefault(tuple(values), len(segments)),
            )
        )
    if len(arms) < 2:
        raise ValueError(f"{path} has only one arm, so there is no choice to evaluate")
    table = np.array(records, np.float64)
    times, arm_column, clicks, propensities, contexts = table[table[:, 0].argsort(kind="stable")].T
    names = sorted(arms)
    features: dict[str, Feature] = {name: [*sorted(levels[name])] for name in categorical}
    return Log(
        arm_names=names,
        arms=np.array([names.index(name) for name in arms])[arm_column.astype(np.int64)],
        clicks=clicks,
        times_ms=times.astype(np.int64),
        propensities=propensities if weighted else None,
        contexts=contexts.astype(np.int64),
        segments=list(segments),
        features=features | dict.fromkeys(numeric, "numeric"),
        timed=timed,
    )


def _intern(known: dict[str, int], name: str, limit: int, what: str) -> int:
    number = known.setdefault(name, len(known))
    if number >= limit:
        raise ValueError(f"{what} number more than {limit}, which is the limit")
    return number
