"""Fits the conversions a click in each stage of age: "Delays" in docs/goal-model.md.

The log of an arm's is the campaign's, plus the arm's own. Both are smooth in age, so early stages
speak of later ones. Every array here has the hypotheses as its first axis.
"""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from smcbandit.arrays import Floats, Ints

USUAL_RATE = 0.05  # conversions a click
_LEVEL_SD, _SHAPE_SD = 2.0, 2.5
_SMOOTH_OVER = 16.0  # in the log of age
# The hypotheses: how far an arm's curve may lie from the campaign's, and its total rate; how much
# one stage may differ from the next, beside the smooth part; and the chance of each beforehand.
_SPREADS, _TOTAL_SDS, _ROUGHNESS, _CHANCES = np.transpose(
    [
        (0.05, 0.5, 0.1, 0.42),
        (0.05, 3.0, 0.1, 0.25),  # some arms hardly sell at all
        (0.4, 0.5, 0.1, 0.17),
        (1.4, 0.6, 0.1, 0.1),
        (4.5, 0.6, 0.1, 0.03),
        (2.0, 3.0, 2.0, 0.03),  # conversions come at set times, as when a free trial ends
    ]
)
_MOST_ITERATIONS, _CLOSE_ENOUGH, _LONGEST_STEP = 40, 0.05, 2.0


class Modes(NamedTuple):
    """As gaps from the prior's mean."""

    shared: Floats  # (hypotheses, stages)
    own: Floats  # (hypotheses, arms, stages)

    @classmethod
    def zero(cls, num_arms: int, num_stages: int) -> Self:
        shape = len(_CHANCES), num_arms, num_stages
        return cls(np.zeros(shape[::2]), np.zeros(shape))


class Fit(NamedTuple):
    """Laplace's approximation about some modes."""

    log_rates: Floats  # (hypotheses, arms, stages)
    step: Modes  # Newton's
    shared_precision: Floats  # (hypotheses, stages, stages)
    own_covariance: Floats  # (hypotheses, arms, stages, stages), given the shared
    expected: Floats  # (hypotheses, arms, stages)
    chances: Floats  # (hypotheses,)

    def gaps(self, which: int, noise: Floats) -> Floats:
        """(arms, stages, draws) about the mode, from noise that is (1 + arms, stages, draws)."""
        covariance = self.own_covariance[which]
        shared = np.linalg.inv(np.linalg.cholesky(self.shared_precision[which]).T) @ noise[0]
        own = np.linalg.cholesky(covariance) @ noise[1:]
        gaps: Floats = shared + own - covariance @ (self.expected[which, :, :, None] * shared)
        return gaps


def solve(ages_ms: Ints, counts: Floats, modes: Modes) -> tuple[Modes, Floats]:
    """From the last `modes`. Also returns the log rates over all the hypotheses: (arms, stages)."""
    for _ in range(_MOST_ITERATIONS):
        fit = approximate(ages_ms, counts, modes)
        shared, own = fit.step
        longest = np.abs(shared[:, None] + own).max(axis=(1, 2))
        kept = (_LONGEST_STEP / np.maximum(longest, _LONGEST_STEP))[:, None]
        modes = Modes(modes.shared + kept * shared, modes.own + kept[:, None] * own)
        if longest.max() < _CLOSE_ENOUGH:
            break
    return modes, np.tensordot(fit.chances, _log_rates(ages_ms, modes), 1)


def approximate(ages_ms: Ints, counts: Floats, modes: Modes) -> Fit:
    """`counts` is (arms, stages, 2). Given the shared part, each arm is eliminated apart."""
    prior, (clicks, seen) = _prior(tuple(ages_ms.tolist())), counts.transpose(2, 0, 1)
    log_rates = _log_rates(ages_ms, modes)
    expected = clicks * (rates := np.exp(log_rates))
    # An arm's total is near the campaign's. So one with few early conversions may be slow.
    curves = rates / (totals := rates.sum(axis=2, keepdims=True))
    leads = np.log(totals / np.exp(log_rates - modes.own).sum(axis=2, keepdims=True))
    firmness = _TOTAL_SDS[:, None, None] ** -2
    own_prior = prior.shape[:, None] + curves[..., None] * curves[:, :, None] * firmness[..., None]
    shared_pull, shape_pull = (modes.shared[:, None] @ prior.shared)[:, 0], modes.own @ prior.shape
    slopes = seen - expected - shape_pull - curves * leads * firmness

    precision = own_prior + expected[..., None] * np.eye(len(ages_ms))
    covariance = np.linalg.inv(precision)
    coupling = covariance * expected[:, :, None]
    alone = (covariance @ slopes[..., None])[..., 0]
    shared_precision = prior.shared + (own_prior @ coupling).sum(axis=1)
    slope = (seen - expected - expected * alone).sum(axis=1) - shared_pull
    shared_step = np.linalg.solve(shared_precision, slope[..., None])[..., 0]
    step = Modes(shared_step, alone - np.einsum("gast,gt->gas", coupling, shared_step))

    fits = (seen * log_rates - expected - modes.own * shape_pull / 2).sum(axis=2)
    narrowing = np.linalg.slogdet(precision)[1] - prior.own_log_determinants[:, None]
    evidence = (fits - (firmness * leads**2)[:, :, 0] / 2 - narrowing / 2).sum(axis=1)
    narrowing = np.linalg.slogdet(shared_precision)[1] - prior.shared_log_determinants
    evidence -= ((modes.shared * shared_pull).sum(axis=1) + narrowing) / 2
    chances = softmax(np.log(_CHANCES) + evidence)
    return Fit(log_rates, step, shared_precision, covariance, expected, chances)


def prior_mean(ages_ms: Ints) -> Floats:
    """As many conversions in each factor of age: over a week, half in the first half hour."""
    logs: Floats = np.log(USUAL_RATE * (widths := _widths(ages_ms)) / widths.sum())
    return logs


def _log_rates(ages_ms: Ints, modes: Modes) -> Floats:
    return prior_mean(ages_ms) + modes.shared[:, None] + modes.own


def _widths(ages_ms: Ints) -> Floats:
    """Of the stages, in the log of age."""
    return np.diff(np.log(ages_ms), prepend=np.log(ages_ms[0]) - 1)


class _Prior(NamedTuple):
    """Precisions."""

    shared: Floats
    shape: Floats  # of an arm's own part, whatever its level
    shared_log_determinants: Floats
    own_log_determinants: Floats  # with the prior of the arm's total


@lru_cache(4)
def _prior(ages_ms: tuple[int, ...]) -> _Prior:
    middles, size = np.log(ages_ms) - _widths(np.array(ages_ms)) / 2, len(ages_ms)
    smooth = np.exp(-np.abs(middles - middles[:, None]) / _SMOOTH_OVER)
    kernels = smooth + _ROUGHNESS[:, None, None] ** 2 * np.eye(size)
    shared: Floats = np.linalg.inv(_LEVEL_SD**2 + _SHAPE_SD**2 * kernels).astype(np.float64)
    own = np.linalg.inv(_SPREADS[:, None, None] ** 2 * kernels)
    levels = own.sum(axis=1, keepdims=True)
    shapes = own - levels * levels.transpose(0, 2, 1) / levels.sum(axis=2, keepdims=True)
    whole = shapes + (size * _TOTAL_SDS[:, None, None]) ** -2
    return _Prior(shared, shapes, *np.linalg.slogdet([shared, whole])[1])
