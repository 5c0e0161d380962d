"""How long each arm's conversions take: "Delays" in docs/goal-model.md.

A click passes through stages of age. The log of an arm's conversions a click in each stage is the
campaign's, plus the arm's own. Both are smooth in age, so early stages speak of later ones.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.outcomes.profiles import Sampling
from smcbandit.wire.durations import DAY_MS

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
_HALF_LIFE_MS = 14 * DAY_MS
_NOTABLE = 0.03  # of the conversions so far; fewer new ones, seen or expected, bring no refit
_POOLED_CONVERSIONS = 4.0  # an arm with fewer is known mostly through the others
_MOST_ITERATIONS, _CLOSE_ENOUGH, _LONGEST_STEP = 40, 0.05, 2.0


class _Fit(NamedTuple):
    """Laplace's approximation, under each hypothesis."""

    steps: tuple[Floats, Floats]  # Newton's, for `shared` and `own`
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


@dataclass(eq=False)
class ArmDelays:
    ages_ms: Ints  # (stages,): where each ends
    counts: Floats  # (arms, stages, 2): the clicks that have passed it, and their conversions in it
    shared: Floats  # (hypotheses, stages): the modes of the last fit, as gaps from the prior's mean
    own: Floats  # (hypotheses, arms, stages)
    log_rates: Floats  # (1 + arms, stages), as they are used; first a new arm's
    unfitted: float = 0.0
    as_of_ms: int = 0

    @classmethod
    def empty(cls, ages_ms: Ints, num_arms: int = 0) -> Self:
        shape = len(_SPREADS), num_arms, len(ages_ms)
        log_rates = np.tile(_prior_mean(ages_ms), (1 + num_arms, 1))
        return cls(
            ages_ms, np.zeros((*shape[1:], 2)), np.zeros(shape[::2]), np.zeros(shape), log_rates
        )

    @property
    def curves(self) -> Floats:
        """(arms, stages): the share of an arm's conversions that comes in each stage."""
        curves: Floats = softmax(self.log_rates[1:], axis=1)
        return curves

    def add_arm(self) -> None:
        self.counts, self.own = grown(self.counts), grown(self.own, axis=1)
        self.log_rates = np.vstack([self.log_rates, self.log_rates[0]])

    def remove_arm(self, arm: int) -> None:
        self.counts, self.own = np.delete(self.counts, arm, 0), np.delete(self.own, arm, 1)
        self.log_rates = np.delete(self.log_rates, 1 + arm, 0)

    def observe(self, now_ms: int, arms: Ints, stages: Ints, counts: Floats) -> Floats:
        """`counts` is (counts, 2), as above. If they change the curves, each arm's earlier exposure
        was wrong. Returns what that adds to the log of its rate."""
        earlier, curves = self._pooled_clicks(), self.curves
        np.add.at(self.counts, (arms, stages), counts)
        expected = counts[:, 0] @ np.exp(self.log_rates[1 + arms, stages])
        self.unfitted += max(float(expected), float(counts[:, 1].sum()))
        if self.unfitted <= _NOTABLE * (1 + self.counts[:, :, 1].sum()):
            return np.zeros(len(curves))
        if self.as_of_ms:
            self.counts *= 0.5 ** (max(now_ms - self.as_of_ms, 0) / _HALF_LIFE_MS)
        self.as_of_ms, self.unfitted = max(now_ms, self.as_of_ms), 0.0
        self._solve()
        moves: Floats = np.log((earlier * curves).sum(axis=1) / (earlier * self.curves).sum(axis=1))
        return moves

    def weights(self, arms: Ints, stages: Ints, conversions: Floats) -> Floats:
        """(counts, 2): the exposure of a click that passes the stage; and the part of that which
        rests on conversions seen there before these, rather than on a guess."""
        new = np.bincount(stages, conversions, len(self.ages_ms))
        seen = (self.counts[:, :, 1].sum(axis=0) - new).clip(min=0.0)[stages]
        return (
            self.curves[arms, stages, None]
            * np.column_stack([seen + 1, seen])
            / (seen + 1)[:, None]
        )

    def restage(self, ages_ms: Ints) -> Floats:
        """For another window. Returns what `observe` does."""
        before, kept = self._exposure(self.curves), min(len(ages_ms), len(self.ages_ms))
        counts, as_of_ms = self.counts, self.as_of_ms
        vars(self).update(vars(self.empty(ages_ms, len(counts))))
        self.counts[:, :kept], self.as_of_ms = counts[:, :kept], as_of_ms
        self._solve()
        moves: Floats = np.log(before / self._exposure(self.curves)) * counts.any()
        return moves

    def draw(self, sampling: Sampling) -> tuple[Floats, Floats]:
        """Conversions a click in each stage, (arms, stages, draws); and what the doubt about the
        curves multiplies each arm's rate by, (arms, draws)."""
        fit, (num_arms, num_stages, _) = self._approximate(), self.counts.shape
        noise, modes = sampling.noise(1 + num_arms, num_stages), self._modes()
        ends = 2 * np.rint(fit.chances.cumsum() * sampling.count / 2).astype(np.int64)
        rates, doubts = [], []
        for which, own in enumerate(np.split(noise, ends[:-1], axis=2)):
            if own.size:
                gaps, curves = fit.gaps(which, own), softmax(modes[which], axis=1)
                rates.append(np.exp(modes[which, :, :, None] + gaps))
                exposure = self._exposure(curves)[:, None]
                doubt = _beyond(curves, curves * self._pooled_clicks() / exposure, gaps)
                doubts.append(doubt - np.log(exposure))
        logs = np.hstack(doubts)
        logs = self._trusted(logs - logs.mean(axis=1, keepdims=True))[1:]
        return np.concatenate(rates, axis=2), np.exp(logs)

    def _trusted(self, by_arm: Floats) -> Floats:
        """(1 + arms, any): that of the arms that sell, and then each arm's own, as far as its
        conversions bear it out. One that has none may be slow, but must not be paid for that."""
        seen = self.counts[:, :, 1].sum(axis=1, keepdims=True)
        usual = ((seen + 1e-9) * by_arm).sum(axis=0) / (seen + 1e-9).sum()
        return np.vstack([usual, usual + (usual - by_arm) * np.expm1(-seen / _POOLED_CONVERSIONS)])

    def _pooled_clicks(self) -> Floats:
        clicks, conversions = self.counts[:, :, 0], self.counts[:, :, 1].sum()
        share = _POOLED_CONVERSIONS / (conversions + _POOLED_CONVERSIONS)
        pooled: Floats = clicks + share * clicks.sum(axis=0) + 1e-9
        return pooled

    def _exposure(self, curves: Floats) -> Floats:
        """Of each arm so far, by those curves."""
        exposure: Floats = (self._pooled_clicks() * curves).sum(axis=1)
        return exposure

    def _modes(self) -> Floats:
        return _prior_mean(self.ages_ms) + self.shared[:, None] + self.own

    def _solve(self) -> None:
        for _ in range(_MOST_ITERATIONS):
            fit = self._approximate()
            shared, own = fit.steps
            longest = np.abs(shared[:, None] + own).max(axis=(1, 2), initial=0.0)
            kept = _LONGEST_STEP / np.maximum(longest, _LONGEST_STEP)
            self.shared = self.shared + kept[:, None] * shared
            self.own = self.own + kept[:, None, None] * own
            if longest.max() < _CLOSE_ENOUGH:
                break
        if len(self.counts):
            logs = np.tensordot(fit.chances, self._modes(), 1)
            totals = self._trusted(np.exp(logs).sum(axis=1, keepdims=True))
            self.log_rates = np.log(totals * self._trusted(softmax(logs, axis=1)))

    def _approximate(self) -> _Fit:
        """The arms are independent given the shared part, so each is eliminated apart."""
        shared_prior, shape_prior, (shared_scales, own_scales) = _prior_precisions(
            tuple(self.ages_ms.tolist())
        )
        modes, (clicks, seen) = self._modes(), self.counts.transpose(2, 0, 1)
        expected = clicks * (rates := np.exp(modes))
        # An arm's total is near the campaign's. So one with few early conversions may be slow.
        curves = rates / (totals := rates.sum(axis=2, keepdims=True))
        leads = np.log(totals / np.exp(modes - self.own).sum(axis=2, keepdims=True))
        firmness = _TOTAL_SDS[:, None, None] ** -2
        own_prior = (
            shape_prior[:, None] + curves[..., None] * curves[:, :, None] * firmness[..., None]
        )
        shared_pull, shape_pull = (
            (self.shared[:, None] @ shared_prior)[:, 0],
            self.own @ shape_prior,
        )
        slopes = seen - expected - shape_pull - curves * leads * firmness

        precision = own_prior + expected[..., None] * np.eye(len(self.ages_ms))
        covariance = np.linalg.inv(precision)
        coupling, alone = (
            covariance * expected[:, :, None],
            (covariance @ slopes[..., None])[..., 0],
        )
        shared_precision = shared_prior + (own_prior @ coupling).sum(axis=1)
        slope = (seen - expected - expected * alone).sum(axis=1) - shared_pull
        step = np.linalg.solve(shared_precision, slope[..., None])[..., 0]

        fits = (seen * modes - expected - self.own * shape_pull / 2).sum(axis=2)
        widths = np.linalg.slogdet(precision)[1] - own_scales[:, None]
        evidence = (fits - (firmness * leads**2)[:, :, 0] / 2 - widths / 2).sum(axis=1)
        evidence -= (
            (self.shared * shared_pull).sum(axis=1)
            + np.linalg.slogdet(shared_precision)[1]
            - shared_scales
        ) / 2
        steps = step, alone - np.einsum("gast,gt->gas", coupling, step)
        chances = softmax(np.log(_CHANCES) + evidence)
        return _Fit(steps, shared_precision, covariance, expected, chances)


def _beyond(curves: Floats, seen: Floats, gaps: Floats) -> Floats:
    """(arms, draws): the doubt in the log of each arm's total that its `seen` part cannot explain.
    The model of the rates has the rest."""
    whole, part = (np.einsum("as,asd->ad", shares, gaps) for shares in (curves, seen))
    slopes = (whole * part).sum(axis=1) / (part**2).sum(axis=1)
    doubt: Floats = whole - slopes[:, None] * part
    return doubt


def _widths(ages_ms: Ints) -> Floats:
    """Of the stages, in the log of age."""
    return np.diff(np.log(ages_ms), prepend=np.log(ages_ms[0]) - 1)


def _prior_mean(ages_ms: Ints) -> Floats:
    """As many conversions in each factor of age: over a week, half in the first half hour."""
    logs: Floats = np.log(USUAL_RATE * (widths := _widths(ages_ms)) / widths.sum())
    return logs


@lru_cache(4)
def _prior_precisions(ages_ms: tuple[int, ...]) -> tuple[Floats, Floats, Floats]:
    """By hypothesis: of the shared part, and of the shape of an arm's own, whatever its level. Then
    the log determinants of the first, and of the second with the prior of an arm's total."""
    middles, size = np.log(ages_ms) - _widths(np.array(ages_ms)) / 2, len(ages_ms)
    smooth = np.exp(-np.abs(middles - middles[:, None]) / _SMOOTH_OVER)
    kernels = smooth + _ROUGHNESS[:, None, None] ** 2 * np.eye(size)
    shared: Floats = np.linalg.inv(_LEVEL_SD**2 + _SHAPE_SD**2 * kernels).astype(np.float64)
    own = np.linalg.inv(_SPREADS[:, None, None] ** 2 * kernels)
    levels = own.sum(axis=1, keepdims=True)
    shapes = own - levels * levels.transpose(0, 2, 1) / levels.sum(axis=2, keepdims=True)
    whole = shapes + (size * _TOTAL_SDS[:, None, None]) ** -2
    return shared, shapes, np.linalg.slogdet([shared, whole])[1]
