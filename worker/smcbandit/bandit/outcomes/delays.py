"""How long each arm's conversions take, and so what a click's exposure is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from smcbandit.arrays import Floats, Ints, grown
from smcbandit.bandit.outcomes.delay_fit import Modes, approximate, prior_mean, solve
from smcbandit.bandit.outcomes.profiles import Sampling
from smcbandit.wire.durations import DAY_MS

_HALF_LIFE_MS = 14 * DAY_MS
_NOTABLE = 0.03  # of the conversions so far; fewer new ones, seen or expected, bring no refit
_POOLED_CONVERSIONS = 4.0  # an arm with fewer is known mostly through the others


@dataclass(eq=False)
class ArmDelays:
    ages_ms: Ints  # (stages,): where each ends
    counts: Floats  # (arms, stages, 2): the clicks that have passed it, and their conversions in it
    modes: Modes  # of the last fit
    log_rates: Floats  # (1 + arms, stages), as they are used; first a new arm's
    unfitted: float = 0.0
    as_of_ms: int = 0

    @classmethod
    def empty(cls, ages_ms: Ints, num_arms: int = 0) -> Self:
        counts, modes = np.zeros((num_arms, len(ages_ms), 2)), Modes.zero(num_arms, len(ages_ms))
        return cls(ages_ms, counts, modes, np.tile(prior_mean(ages_ms), (1 + num_arms, 1)))

    @property
    def curves(self) -> Floats:
        """(arms, stages): the share of an arm's conversions that comes in each stage."""
        curves: Floats = softmax(self.log_rates[1:], axis=1)
        return curves

    def add_arm(self) -> None:
        self.counts = grown(self.counts)
        self.modes = Modes(self.modes.shared, grown(self.modes.own, axis=1))
        self.log_rates = np.vstack([self.log_rates, self.log_rates[0]])

    def remove_arm(self, arm: int) -> None:
        self.counts = np.delete(self.counts, arm, 0)
        self.modes = Modes(self.modes.shared, np.delete(self.modes.own, arm, 1))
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
        weights = self.curves[arms, stages]
        return np.column_stack([weights, weights * seen / (seen + 1)])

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
        fit = approximate(self.ages_ms, self.counts, self.modes)
        noise, modes = sampling.noise(1 + len(self.counts), len(self.ages_ms)), fit.log_rates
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

    def _solve(self) -> None:
        self.modes, logs = solve(self.ages_ms, self.counts, self.modes)
        totals = self._trusted(np.exp(logs).sum(axis=1, keepdims=True))
        self.log_rates = np.log(totals * self._trusted(softmax(logs, axis=1)))


def _beyond(curves: Floats, seen: Floats, gaps: Floats) -> Floats:
    """(arms, draws): the doubt in the log of each arm's total that its `seen` part cannot explain.
    The model of the rates has the rest."""
    whole, part = (np.einsum("as,asd->ad", shares, gaps) for shares in (curves, seen))
    slopes = (whole * part).sum(axis=1) / (part**2).sum(axis=1)
    doubt: Floats = whole - slopes[:, None] * part
    return doubt
