"""Defects planted in the filter, to show that the statistical tests can fail."""

import itertools

import numpy as np

from smcbandit.bandit.adaptive import filter as driver
from smcbandit.bandit.adaptive.filter import AdaptiveFilter
from smcbandit.bandit.adaptive.gaussians import Gaussians
from smcbandit.bandit.adaptive.hyperparameters import Hyperparameters
from smcbandit.bandit.adaptive.pool import Pool
from smcbandit.bandit.adaptive.rounds import Round


def no_pooling(monkeypatch):
    monkeypatch.setattr(driver, "MAX_CELLS", 1)


def weights_ignored(monkeypatch):
    even = property(lambda self: np.full(len(self.log_weights), 1 / len(self.log_weights)))
    monkeypatch.setattr(AdaptiveFilter, "weights", even)


def counts_scaled_by(factor):
    def plant(monkeypatch):
        absorb = Pool.absorb
        monkeypatch.setattr(
            Pool,
            "absorb",
            lambda self, gaussians, arms, rows, counts: absorb(
                self, gaussians, arms, rows, factor * counts
            ),
        )

    return plant


def draws_widened(monkeypatch):
    draw = AdaptiveFilter.draw
    monkeypatch.setattr(AdaptiveFilter, "draw", lambda self, noise: draw(self, 1.6 * noise))


def no_drift(monkeypatch):
    monkeypatch.setattr(driver, "pass_time", lambda *_: None)


def rounds_counted_in_steps(monkeypatch):
    """120 steps are ten minutes at one step length, and most of a day at the other."""
    steps = itertools.count(1)
    monkeypatch.setattr(Round, "is_over", lambda *_: next(steps) % 120 == 0)


def no_anchor(monkeypatch):
    monkeypatch.setattr(Gaussians, "_common_loading", lambda self: np.zeros_like(self.shared_mean))


def no_moves(monkeypatch):
    monkeypatch.setattr(AdaptiveFilter, "_move_spreads", lambda _: None)
    monkeypatch.setattr(Hyperparameters, "wander_rates", lambda *_: None)


def prior_not_swapped(monkeypatch):
    monkeypatch.setattr(driver, "swap_prior", lambda *_: None)
