"""A log's features as the rows of numbers that a policy takes."""

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation.policies import Problem
from smcbandit.evaluation.replay.log import NO_LEVEL, Log, Records
from smcbandit.serving.features import Encoder
from smcbandit.serving.rows import Rows
from smcbandit.serving.scale import Scale
from smcbandit.wire.spec import Feature

_MOST_POINTS = 512


class NumberGrid:
    """A number counts as the nearest of some that stand for a sample."""

    def __init__(self, sample: Floats) -> None:
        distinct = np.unique(sample[~np.isnan(sample)])
        points = distinct[:: len(distinct) // _MOST_POINTS + 1]
        scale = Scale.of_sample(points.tolist()) if len(points) > 1 else None
        self.positions = [scale.position(point) for point in points.tolist()] if scale else []
        self._borders = (points[1:] + points[:-1]) / 2

    def codes(self, numbers: Floats) -> Ints:
        is_known = ~np.isnan(numbers) & bool(self.positions)
        return np.where(is_known, self._borders.searchsorted(numbers), NO_LEVEL)


class Contexts:
    """Of each feature it keeps the busiest levels, as a worker does, and the rest are missing."""

    def __init__(self, log: Log, most_levels: int) -> None:
        counts = {name: min(count, most_levels) for name, count in log.levels.items()}
        features: dict[str, Feature] = {k: list(range(n)) for k, n in counts.items() if n}
        features |= dict.fromkeys(log.numerics, "numeric")
        encoder = Encoder.of(features)
        self.problem = Problem(log.arm_names, features, encoder.num_columns, log.has_values)
        self._counts = np.array(list(counts.values()), np.int64)
        self._grids = [NumberGrid(own) for own in log.sample()["numbers"].T]
        entries = [[(own, 1.0) for own in encoder.levels.get(k, {}).values()] for k in counts]
        for name, grid in zip(log.numerics, self._grids, strict=True):
            entries.append([(encoder.numerics[name].column, own) for own in grid.positions])
        # By feature, then by code. The last is for NO_LEVEL.
        self._rows = [Rows.of_entries([*([each] for each in own), []]) for own in entries]

    def codes(self, records: Records) -> Ints:
        """(rows, features)."""
        levels = np.where(records["levels"] < self._counts, records["levels"], NO_LEVEL)
        numbers = map(NumberGrid.codes, self._grids, records["numbers"].T)
        return np.column_stack([levels.astype(np.int64), *numbers])

    def rows(self, codes: Ints) -> Rows:
        parts = [own[column] for own, column in zip(self._rows, codes.T, strict=True)]
        return Rows.side_by_side(parts) if parts else Rows.blank(len(codes))
