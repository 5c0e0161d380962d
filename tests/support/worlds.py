"""Simulated campaigns, written apart from the filter's own dynamics."""

import numpy as np
from scipy.special import expit

from smcbandit import Bandit
from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR

MINUTE_MS, HOUR_MS, DAY_MS = 60_000, 3_600_000, 86_400_000


def serve(bandit, rng, ts_ms, rates, impressions, context=None, shares=None):
    shares = shares or bandit.allocation(context)
    shown = rng.multinomial(impressions, list(shares.values()))
    clicks = rng.binomial(shown, rates)
    contexts = [context] * len(shown)
    bandit.update(ts_ms, zip(bandit.arms, contexts, shown, clicks, strict=True))


def all_draws(bandit):
    return bandit.state.model.draws(np.arange(bandit.state.encoder.num_columns))


def clumped(rng, shown, rates, dispersion):
    """Clicks with that multiple of a Poisson's variance: each visitor's come as one clump."""
    each = (dispersion + 1) / 2
    visitors = rng.poisson(np.multiply(shown, rates) / each)
    return np.array([rng.geometric(1 / each, count).sum() for count in visitors])


class PriorWorld:
    """A campaign drawn from the model of docs/model.md, with one categorical feature or none."""

    def __init__(self, rng, num_arms, num_levels):
        self.rng = rng
        self.scores, self.rounds = rng.standard_normal(3), 0
        is_intercept = np.arange(1 + num_levels) == 0
        spreads = (
            DEFAULT_PRIOR.arm_spread.at(rng.normal()),
            DEFAULT_PRIOR.context_spread.at(rng.normal()),
        )
        self.arm_sd = np.where(is_intercept, *spreads)
        self.jumped_sd = np.hypot(self.arm_sd, is_intercept * DEFAULT_PRIOR.jump_sd)
        self.shared_mean = is_intercept * DEFAULT_PRIOR.level_mean
        shared_spread = DEFAULT_PRIOR.shared_context_spread.at(rng.normal())
        self.shared_sd = np.where(is_intercept, DEFAULT_PRIOR.level_sd, shared_spread)
        self.shared = rng.normal(self.shared_mean, self.shared_sd)
        self.arms = rng.normal(0, self.arm_sd, (num_arms, 1 + num_levels))
        self.cycle, self.day = rng.normal(0, DEFAULT_PRIOR.cycle_sd, 2), 0.0

    def rates(self, level):
        columns = [0] if level is None else [0, 1 + level]
        hour = self.cycle @ [np.sin(2 * np.pi * self.day), np.cos(2 * np.pi * self.day)]
        return expit(hour + (self.shared + self.arms)[:, columns].sum(axis=1))

    def pass_time(self, days):
        self.day += days
        memory = np.exp(-days / DEFAULT_PRIOR.cycle_memory_days)
        self.cycle = self._revert(self.cycle, 0, DEFAULT_PRIOR.cycle_sd, memory)
        self.rounds += 1
        lives = 1 / (DEFAULT_PRIOR.wander_lives * self.rounds)
        memory = np.exp(-days / DEFAULT_PRIOR.wander_days - lives)
        self.scores = self._revert(self.scores, 0, 1, memory)
        arm_drift = DEFAULT_PRIOR.arm_drift.at(self.scores[0])
        level_drift = DEFAULT_PRIOR.level_drift.at(self.scores[1])
        one, every, level = (
            self.rng.poisson(DEFAULT_PRIOR.jump_rate.at(self.scores[2]) * days, 3) > 0
        )

        memory = np.exp(-days * arm_drift**2 / (2 * self.arm_sd[0] ** 2))
        self.arms = self._revert(self.arms, 0, self.arm_sd, memory)
        for arm in range(len(self.arms)) if every else self.rng.choice(len(self.arms), int(one)):
            self.arms[arm] = self.rng.normal(0, self.jumped_sd)
        gained = np.full(
            len(self.shared), days * (DEFAULT_PRIOR.shared_context_drift * level_drift) ** 2
        )
        gained[0] = days * level_drift**2 + level * DEFAULT_PRIOR.level_jump_sd**2
        memory = np.exp(-gained / (2 * self.shared_sd**2))
        self.shared = self._revert(self.shared, self.shared_mean, self.shared_sd, memory)

    def _revert(self, values, mean, sd, memory):
        return self.rng.normal(mean + memory * (values - mean), sd * np.sqrt(1 - memory**2))


def coverage(num_worlds, num_levels):
    """How often the 90% intervals hold the true CTR, over three days of closed-loop serving."""
    levels = list(range(num_levels)) or [None]
    spec = {"arms": list("abcd"), "features": {"device": levels} if num_levels else {}}
    covered = []
    for seed in range(num_worlds):
        rng = np.random.default_rng([num_levels, seed])
        world, bandit = PriorWorld(rng, 4, num_levels), Bandit.from_spec(spec, seed=seed)
        for hour in range(72):
            world.pass_time(1 / 24)
            level = levels[hour % len(levels)]
            serve(bandit, rng, hour * HOUR_MS, world.rates(level), 1500, {"device": level})
            if hour % 12 == 5:
                level = levels[rng.integers(len(levels))]
                estimates = bandit.estimates({"device": level}).values()
                truths = zip(estimates, world.rates(level), strict=True)
                covered += [each.low <= truth <= each.high for each, truth in truths]
    return float(np.mean(covered))


def reversal_loss(step_ms, seed):
    """Clicks lost in the three hours after two arms swap rates, as a share of an even split's loss.

    Whatever the step, 100 impressions come a minute, and the allocation is renewed at most every
    minute.
    """
    rng = np.random.default_rng(seed)
    bandit = Bandit.from_spec({"arms": ["a", "b"]}, seed=seed)
    rates = np.array([0.03, 0.015])
    losses = []
    for ts_ms in range(0, 5 * HOUR_MS, step_ms):
        if ts_ms == 2 * HOUR_MS:
            rates, losses = rates[::-1], []
        if ts_ms % MINUTE_MS == 0:
            shares = bandit.allocation()
        impressions = rng.poisson(100 * step_ms / MINUTE_MS)
        serve(bandit, rng, ts_ms + step_ms, rates, impressions, shares=shares)
        losses.append(rates.max() - rates @ list(shares.values()))
    return float(np.mean(losses) / (rates.max() - rates.mean()))
