"""Ridge regression within campaigns, trusted as far as it foretold later ones."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.linalg import LinearOperator, cg

from smcbandit.arrays import Floats, Ints
from smcbandit.priors.history import History

_VARIANCES = 0.0, 0.005, 0.03, 0.2, 1.0  # of the logit that a group of features may explain
_USUAL_VARIANCE = 0.03
_FOLDS = 0.25, 0.5, 0.75, 1.0  # each part of the history is foretold from all before it
_FEWEST_CAMPAIGNS = 8
_NOISE_SDS, _MOST_TRUST = 2.0, 2.0


class Fit(NamedTuple):
    weights: list[Floats]  # for each group of features
    trust: float  # from 0; the weights have been multiplied by it


class _Forecast(NamedTuple):
    slope: float  # of the later logits, on their forecasts
    sds: float  # how far that is beyond chance
    explained: float


def fit(history: History, groups: Sequence[csr_array]) -> Fit:
    """Each group is (arms, features). Its variance is chosen by the forecasts too."""
    used = [np.unique(own.indices) for own in groups]
    features = hstack([own[:, columns] for own, columns in zip(groups, used, strict=True)], "csr")

    def spread_out(variances: tuple[float, ...]) -> Floats:
        return np.repeat(variances, list(map(len, used)))

    @cache
    def forecast(variances: tuple[float, ...]) -> _Forecast:
        return _validate(history, features, spread_out(variances))

    weights = [np.zeros(own.shape[1]) for own in groups]
    if history.campaigns[-1] + 1 < _FEWEST_CAMPAIGNS:
        return Fit(weights, 0.0)
    best = (_USUAL_VARIANCE,) * len(groups)
    for group in (number for number, columns in enumerate(used) if len(columns)):
        options = [(*best[:group], own, *best[group + 1 :]) for own in _VARIANCES]
        best = max(options, key=lambda each: forecast(each).explained)
    slope, sds, _ = forecast(best)
    if sds <= _NOISE_SDS:
        return Fit(weights, 0.0)
    trust = min(slope, _MOST_TRUST) * (1 - (_NOISE_SDS / sds) ** 2)
    found = trust * _ridge(history, features, spread_out(best))
    parts = np.split(found, np.cumsum(list(map(len, used)))[:-1])
    for whole, columns, part in zip(weights, used, parts, strict=True):
        whole[columns] = part
    return Fit(weights, trust)


def _validate(history: History, features: csr_array, variances: Floats) -> _Forecast:
    campaigns, weights = history.campaigns, history.weights
    cuts = campaigns.searchsorted(np.multiply(_FOLDS, campaigns[-1] + 1)).tolist()
    forecasts = np.zeros(len(campaigns))
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        earlier = History(*(own[:start] for own in history))  # type: ignore[arg-type]
        forecasts[start:stop] = features[start:stop] @ _ridge(earlier, features[:start], variances)
    forecasts = _centred(forecasts, campaigns, weights)
    # By campaign, since one's arms share its luck.
    agreements = np.bincount(campaigns, weights * forecasts * history.logits)
    size, agreement = float(weights @ forecasts**2), float(agreements.sum())
    if agreement <= 0 or size < 1e-12:
        return _Forecast(0.0, 0.0, 0.0)
    slope = agreement / size
    return _Forecast(slope, agreement / float(np.linalg.norm(agreements)), slope * agreement)


def _ridge(history: History, features: csr_array, variances: Floats) -> Floats:
    """The posterior mean of the weights, with a free level for each campaign."""
    _, campaigns, logits, weights = history
    scales, transposed = np.sqrt(variances), features.T

    def pull(values: Floats) -> Floats:
        total: Floats = transposed @ (weights * _centred(values, campaigns, weights)).astype("f4")
        return scales * total

    def product(scaled: Floats) -> Floats:
        return scaled + pull(features @ (scales * scaled).astype("f4"))

    normal = LinearOperator((len(scales), len(scales)), product, dtype=np.float64)
    solution: Floats = cg(normal, pull(logits), rtol=0.01, maxiter=200)[0]
    return scales * solution


def _centred(values: Floats, campaigns: Ints, weights: Floats) -> Floats:
    means = np.bincount(campaigns, weights * values) / np.bincount(campaigns, weights)
    centred: Floats = values - means[campaigns]
    return centred
