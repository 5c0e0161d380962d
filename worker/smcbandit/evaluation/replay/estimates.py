"""A policy's CTR from its rows' weights, with the error that comes from the log being a sample.

A row's weight depends only on earlier rows, so the errors form a martingale, and the usual
variance holds even though the policy learns.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from smcbandit.arrays import Floats

Z_95 = float(ndtri(0.975))


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def effective_rows(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def self_normalised(weights: Floats, clicks: Floats) -> Interval:
    """With Wilson's interval, which stays sound when clicks are few."""
    if not weights.any():
        return Interval(0.0, 0.0, 1.0)
    value, errors = _linearise(weights, clicks)
    size = effective_rows(weights)
    if variance := float(errors @ errors):
        size = min(size, value * (1 - value) / variance)
    centre = (value + Z_95**2 / (2 * size)) / (1 + Z_95**2 / size)
    reach = Z_95 * (value * (1 - value) * size + Z_95**2 / 4) ** 0.5 / (size + Z_95**2)
    return Interval(value, max(centre - reach, 0.0), min(centre + reach, 1.0))


def inverse_propensity(weights: Floats, clicks: Floats) -> Interval:
    terms = weights * clicks
    value, reach = float(terms.mean()), Z_95 * float(terms.std()) / len(terms) ** 0.5
    return Interval(value, max(value - reach, 0.0), value + reach)


def difference(weights: Floats, other: Floats, clicks: Floats, z: float = Z_95) -> Interval:
    """One policy's CTR less another's. They share the log's rows, so the errors are paired."""
    if not weights.any():
        return Interval(0.0, -1.0, 1.0)
    (value, errors), (base, base_errors) = _linearise(weights, clicks), _linearise(other, clicks)
    reach = z * float(np.linalg.norm(errors - base_errors))
    return Interval(value - base, value - base - reach, value - base + reach)


def _linearise(weights: Floats, clicks: Floats) -> tuple[float, Floats]:
    """The weighted mean, and each row's part in its error."""
    shares = weights / float(weights.sum())
    value = min(float(shares @ clicks), 1.0)
    return value, shares * (clicks - value)
