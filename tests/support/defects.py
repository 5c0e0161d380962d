"""Defects planted in the filter, to show that the statistical tests can fail."""

import itertools
from dataclasses import replace

import numpy as np

from smcbandit.bandit.adaptive import filter as driver
from smcbandit.bandit.adaptive import model
from smcbandit.bandit.adaptive.filter import ArmFilter
from smcbandit.bandit.adaptive.gaussians import Gaussians
from smcbandit.bandit.adaptive.hyperparameters import Hyperparameters
from smcbandit.bandit.adaptive.pool import Pool
from smcbandit.bandit.adaptive.rounds import Round
from smcbandit.bandit.adaptive.surges import Surges
from smcbandit.bandit.spreads import LogNormal


def no_pooling(monkeypatch):
    absorb = ArmFilter.absorb

    def apart(self, *arguments):
        self.pool = Pool.empty(self.gaussians)
        absorb(self, *arguments)

    monkeypatch.setattr(ArmFilter, "absorb", apart)


def no_dispersion(monkeypatch):
    """Also the model that the exact binomial posteriors describe."""
    binomial = replace(model.DEFAULT_PRIOR, excess_dispersion=LogNormal(1e-9, 0.0))
    monkeypatch.setattr(model, "DEFAULT_PRIOR", binomial)


def no_surges(monkeypatch):
    monkeypatch.setattr(Surges, "screen", lambda self, *_: np.zeros(len(self.history), bool))


def weights_ignored(monkeypatch):
    even = property(lambda self: np.full(len(self.log_weights), 1 / len(self.log_weights)))
    monkeypatch.setattr(ArmFilter, "weights", even)


def counts_scaled_by(factor):
    def plant(monkeypatch):
        absorb = ArmFilter.absorb

        def scaled(self, arms, offsets, counts, logits):
            absorb(self, arms, offsets, factor * counts, logits)

        monkeypatch.setattr(ArmFilter, "absorb", scaled)

    return plant


def draws_widened(monkeypatch):
    draw = model.AdaptiveModel.draw

    def widened(self, columns, noise, uniform):
        return draw(self, columns, 1.6 * noise, uniform)

    monkeypatch.setattr(model.AdaptiveModel, "draw", widened)


def no_drift(monkeypatch):
    monkeypatch.setattr(driver, "pass_time", lambda *_: None)


def rounds_counted_in_steps(monkeypatch):
    """120 steps are ten minutes at one step length, and most of a day at the other."""
    steps = itertools.count(1)
    monkeypatch.setattr(Round, "is_over", lambda *_: next(steps) % 120 == 0)


def no_anchor(monkeypatch):
    monkeypatch.setattr(Gaussians, "_common_loading", lambda self: np.zeros_like(self.shared_mean))


def no_moves(monkeypatch):
    monkeypatch.setattr(ArmFilter, "_move_spreads", lambda _: None)
    monkeypatch.setattr(Hyperparameters, "wander_rates", lambda *_: None)


def prior_not_swapped(monkeypatch):
    monkeypatch.setattr(driver, "swap_prior", lambda *_: None)
