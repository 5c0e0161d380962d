"""What an ad server needs to work out the shares in any context: docs/serving.md."""

from typing import NamedTuple

import numpy as np

from smcbandit.bandit.state import BanditState
from smcbandit.bandit.view import PosteriorView
from smcbandit.serving.draws import Levels, pack
from smcbandit.serving.features import Encoder
from smcbandit.smc.resampling import spread_evenly
from smcbandit.wire.decisions import Draws, Encoding, LevelEffects, SegmentAllocation

_MAX_SEGMENTS = 16


class Scoring(NamedTuple):
    features: list[Encoding] = []  # noqa: RUF012
    segments: list[SegmentAllocation] = []  # noqa: RUF012
    draws: Draws | None = None
    effects: list[LevelEffects] = []  # noqa: RUF012

    @classmethod
    def of(cls, bandit: BanditState, view: PosteriorView) -> "Scoring":
        drawn = bandit.encoder.restricted(view.drawn_columns)
        features, segments = drawn.encodings(), _busiest_segments(bandit, view, drawn)
        if len(view.served) < 2:
            return cls(features, segments)
        others = _other_levels(bandit, view, drawn)
        # The same few draws each time would always pass over the same long shots.
        turn = spread_evenly(bandit.traffic.as_of_ms)
        return cls(features, segments, *pack(view.served, view.merits[:, 1:], others, turn))


def _busiest_segments(
    bandit: BanditState, view: PosteriorView, drawn: Encoder
) -> list[SegmentAllocation]:
    """Only by levels that have a column, since a segment stands for every context with its row."""
    if drawn.num_columns == 1:
        return []
    busiest = {
        tuple((k, v) for k, v in segment if k not in drawn.levels or v in drawn.levels[k]): None
        for segment in bandit.traffic.busiest(_MAX_SEGMENTS)
    }
    shares = map(view.by_arm, view.allocate(bandit.rows(list(busiest))))
    return list(map(SegmentAllocation, map(dict, busiest), shares))


def _other_levels(bandit: BanditState, view: PosteriorView, drawn: Encoder) -> list[Levels]:
    if drawn.num_columns == bandit.encoder.num_columns:
        return []
    impressions, others = bandit.column_traffic.of_columns(len(view.means)), []
    for feature, levels in bandit.encoder.levels.items():
        own = levels.copy()
        for level in drawn.levels[feature]:
            del own[level]
        columns = np.fromiter(own.values(), np.int64, len(own))
        others.append(Levels(feature, list(own), impressions[columns], view.merit_means[columns]))
    return others
