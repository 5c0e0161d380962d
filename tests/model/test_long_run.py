"""Ninety days, in which every arm is replaced three times over."""

import numpy as np
import pytest

from smcbandit import Bandit
from tests.support import defects
from tests.support.worlds import HOUR_MS, PriorWorld, serve

pytestmark = pytest.mark.slow


def last_ten_days(seed):
    """Whether each interval held its truth, and the fewest distinct values of a hyperparameter."""
    rng = np.random.default_rng(seed)
    world, bandit = PriorWorld(rng, 4, 0), Bandit.from_spec({"arms": list(range(4))}, seed=seed)
    covered = []
    for step in range(360):
        if step % 28 == 27:
            bandit.remove_arm(bandit.arms[0])
            bandit.add_arm(f"from-{step}")
            world.arms = np.vstack([world.arms[1:], rng.normal(0, world.arm_sd)])
        world.pass_time(1 / 4)
        serve(bandit, rng, step * 6 * HOUR_MS, world.rates(None), 4000)
        if step >= 320 and step % 4 == 0:
            truths = zip(bandit.estimates().values(), world.rates(None), strict=True)
            covered += [each.low <= truth <= each.high for each, truth in truths]
    hyper = bandit.state.model.filter.hyper
    return covered, min(
        len(set(column)) for column in np.column_stack([hyper.spread_scores, hyper.rate_scores]).T
    )


def after_ninety_days(worlds):
    covered, distinct = zip(*map(last_ten_days, range(worlds)), strict=True)
    return float(np.mean(covered)), min(distinct)


def test_intervals_stay_calibrated_and_particles_diverse():
    coverage, distinct = after_ninety_days(worlds=40)
    assert 0.83 < coverage < 0.95
    assert distinct >= 16


def test_a_filter_with_no_moves_is_caught(monkeypatch):
    defects.no_moves(monkeypatch)
    assert after_ninety_days(worlds=2)[1] <= 3
