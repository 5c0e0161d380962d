"""Posterior draws, and the effects of rarer levels, as a decision carries them."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Int16s
from smcbandit.wire.decisions import Draws, LevelEffects

_MOST_DRAWS, _FEWEST_DRAWS = 256, 64
_USUAL_VALUES, _MOST_VALUES = 32_768, 131_072
_MOST_COLUMNS = 32
_EFFECTS_BYTES = 140_000
_LEAST_GAP = 0.01  # in logits; a level that moves the arms less is not worth its bytes


class Levels(NamedTuple):
    """Some of one feature's."""

    feature: str
    names: list[str]
    impressions: Floats  # (levels,)
    scores: Floats  # (levels, arms)


def most_columns(num_arms: int) -> int:
    """That leave room for enough draws."""
    return min(_USUAL_VALUES // _FEWEST_DRAWS // max(num_arms, 1), _MOST_COLUMNS)


def pack(
    arms: list[str], scores: Floats, others: Sequence[Levels] = (), uniform: float = 0.5
) -> tuple[Draws, list[LevelEffects]]:
    """From (draws, arms, columns), and the levels that have no column. `uniform` picks which of
    the draws go in."""
    size, order = scores[0].size, sorted(range(len(arms)), key=arms.__getitem__)
    count = min(max(_USUAL_VALUES // size, _FEWEST_DRAWS), _MOST_DRAWS, len(scores))
    count = max(min(count, _MOST_VALUES // size), 1)
    chosen = scores[((np.arange(count) + uniform) * len(scores) / count).astype(np.int64)][:, order]
    # Only the gaps between arms matter, and as whole numbers they compare alike in any language.
    gaps = chosen - chosen.mean(axis=1, keepdims=True)
    unit = max(float(np.abs(gaps).max()), 1e-6) / 32_767
    values = _as_text(gaps.transpose(2, 0, 1) / unit, "<i2")
    effects = [_pack_levels(own, order, unit) for own in _most_useful(others) if own.names]
    return Draws(sorted(arms), count, scores.shape[2], values), effects


def most_packed_bytes(num_arms: int, num_columns: int) -> int:
    of_draws = min(_MOST_DRAWS * num_arms * num_columns, _MOST_VALUES) * 8 // 3
    return of_draws + _EFFECTS_BYTES * (num_columns > most_columns(num_arms))


def unpack(draws: Draws) -> Int16s:
    """(columns, draws * arms)."""
    return np.frombuffer(b64decode(draws.values), "<i2").reshape(draws.columns, -1)


def unpack_levels(effects: LevelEffects, num_arms: int) -> Floats:
    """(levels, arms)."""
    whole = np.frombuffer(b64decode(effects.values), np.int8)
    return whole.reshape(-1, num_arms).astype(np.float64) * effects.scale


def _most_useful(features: Sequence[Levels]) -> list[Levels]:
    """As many levels as fit, by the clicks that leaving each out would cost."""
    if not features:
        return []
    scores = np.concatenate([own.scores for own in features])
    names = [name for own in features for name in own.names]
    impressions = np.concatenate([own.impressions for own in features])
    notable = np.flatnonzero(np.ptp(scores, axis=1) >= _LEAST_GAP)
    ranked = notable[np.argsort(-(impressions * scores.var(axis=1))[notable], kind="stable")]
    ranked = ranked[: _EFFECTS_BYTES // scores.shape[1]]
    sizes = [len(names[each].encode(errors="replace")) for each in ranked.tolist()]
    is_kept = np.zeros(len(names), bool)
    is_kept[ranked[np.cumsum(np.add(sizes, 3 + 4 / 3 * scores.shape[1])) <= _EFFECTS_BYTES]] = True
    parts = np.split(is_kept, np.cumsum([len(own.names) for own in features[:-1]]))
    return [
        Levels(feature, list(compress(levels, kept)), traffic[kept], effects[kept])
        for (feature, levels, traffic, effects), kept in zip(features, parts, strict=True)
    ]


def _pack_levels(levels: Levels, order: list[int], unit: float) -> LevelEffects:
    gaps = (levels.scores - levels.scores.mean(axis=1, keepdims=True))[:, order] / unit
    scale = int(np.abs(gaps).max() // 127) + 1
    return LevelEffects(levels.feature, levels.names, scale, _as_text(gaps / scale, "i1"))


def _as_text(numbers: Floats, dtype: str) -> str:
    return b64encode(np.rint(numbers).astype(dtype).tobytes()).decode()
