"""The public `PriorModel`, and its file."""

import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np

from smcbandit.arrays import Floats
from smcbandit.priors.features import BUCKETS, Description, attribute_features, text_features
from smcbandit.priors.fitting import fit
from smcbandit.priors.history import describe, read_history

_GROUPS = text_features, attribute_features
_WEIGHT = np.dtype("<f2")
_WEIGHT_BYTES = len(_GROUPS) * BUCKETS * _WEIGHT.itemsize
_FURTHEST_LOGIT = 1.5


class _Saved(msgspec.Struct):
    smcbandit_priors: Literal[1]  # the version
    campaigns: int
    trust: float
    centres: tuple[float, float]
    weights: bytes  # compressed with zlib


class PriorModel:
    """Foretells how an arm will do beside the others of its campaign. Make one with `fit`."""

    def __init__(self, saved: _Saved) -> None:
        self._saved = saved
        raw = zlib.decompressobj().decompress(saved.weights, _WEIGHT_BYTES)
        self._weights = np.frombuffer(raw, _WEIGHT).reshape(len(_GROUPS), BUCKETS).astype(float)

    @classmethod
    def fit(cls, rows: Iterable[Mapping[str, Any]]) -> Self:
        """Each row is a past arm: `campaign_id`, `impressions`, `clicks`, and perhaps `text` and
        `attributes`. Give the earliest campaigns first. A bad row raises ValueError."""
        history = read_history(rows)
        weights, trust, centres = np.zeros((len(_GROUPS), BUCKETS), _WEIGHT), 0.0, [0.0, 0.0]
        if history.arms:
            groups = [features(history.arms) for features in _GROUPS]
            weights[:], trust = fit(history, groups)
            for number, own in enumerate(groups):
                present = (own @ weights[number].astype(float))[np.diff(own.indptr) > 0]
                centres[number] = float(present.sum()) / max(len(present), 1)
        campaigns, packed = len(set(history.campaigns)), zlib.compress(weights.tobytes())
        return cls(_Saved(1, campaigns, trust, (centres[0], centres[1]), packed))

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Raises ValueError unless `save` wrote it. The file is only data, and runs no code."""
        try:
            model = cls(msgspec.json.decode(Path(path).read_bytes(), type=_Saved))
            if not np.isfinite(model._weights).all():
                raise ValueError("a weight is not finite")
        except (ValueError, msgspec.DecodeError, RecursionError, zlib.error) as error:
            raise ValueError(f"{path} is not a model from `learn-priors`: {error}") from None
        return model

    def save(self, path: str | PathLike[str]) -> None:
        Path(path).write_bytes(msgspec.json.encode(self._saved))

    @property
    def campaigns(self) -> int:
        """How many it learned from."""
        return self._saved.campaigns

    @property
    def trust(self) -> float:
        """How far its forecasts held in later campaigns: about 1 if fully. At 0 every lift is 0."""
        return self._saved.trust

    def apply(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the spec, with a relative `prior` for each arm that is a table and has none."""
        filled = deepcopy(dict(spec))
        listed = filled.get("arms")
        listed = listed if isinstance(listed, list | tuple) else []
        arms = [arm for arm in listed if isinstance(arm, dict) and arm.get("prior") is None]
        logits = self._logits(list(map(describe, arms))).tolist() if arms else []
        for arm, logit in zip(arms, logits, strict=True):
            arm["prior"] = {"lift": round(math.expm1(logit), 4) + 0.0}  # never -0.0
        return filled

    def _logits(self, arms: Sequence[Description]) -> Floats:
        """An arm that lacks text, or attributes, is taken to be average in them."""
        logits = np.zeros(len(arms))
        for features, weights, centre in zip(
            _GROUPS, self._weights, self._saved.centres, strict=True
        ):
            own = features(arms)
            logits += own @ weights - centre * (np.diff(own.indptr) > 0)
        return logits.clip(-_FURTHEST_LOGIT, _FURTHEST_LOGIT)
