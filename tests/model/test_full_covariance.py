"""Arms that are independent given the shared block, against a filter with a full covariance."""

import numpy as np
import pytest
from scipy.special import expit

from smcbandit.bandit.adaptive.gaussians import LEVEL, SHARED_SIZE, Gaussians
from smcbandit.bandit.adaptive.pool import Pool
from smcbandit.bandit.adaptive.prior import DEFAULT_PRIOR
from smcbandit.bandit.adaptive.sampling import draw_intercepts
from smcbandit.bandit.adaptive.wear import Wear
from tests.support import defects
from tests.support.dense import DenseFilter

ARMS, ARM_VARIANCE = 5, 0.06


def compare(level_noise):
    """Errors in the means, in sds, and ratios of the sds: for each arm against arm 0."""
    rng, design = np.random.default_rng(3), Wear.unworn(ARMS).design()
    full = DenseFilter([-4.0] + [0.0] * ARMS, [4.0] + [ARM_VARIANCE] * ARMS)
    blocks = Gaussians.from_prior(1, DEFAULT_PRIOR)
    for _ in range(ARMS):
        blocks.add_arm(np.array([ARM_VARIANCE]))
    level, effects, noise = -4.0, rng.normal(0, 0.25, ARMS), np.zeros((1, SHARED_SIZE))
    noise[0, LEVEL] = level_noise
    for step in range(200):
        level += rng.normal(0, level_noise**0.5)
        full.covariance[0, 0] += level_noise
        blocks.drift_shared(np.eye(SHARED_SIZE)[None], 0 * noise, noise)
        pool = Pool.empty(blocks)
        for arm in range(ARMS):
            exposure = 2000.0 if arm == step // 70 else 200.0
            pool.counts[arm, :2] = exposure, rng.binomial(exposure, expit(level + effects[arm]))
            full.absorb(np.isin(np.arange(1 + ARMS), [0, 1 + arm]) * 1.0, *pool.counts[arm, :2])
        pool.fit(blocks, design, np.ones(1), np.arange(ARMS))

    # A draw is linear in its noise, so zeros give the mean, and unit vectors a covariance root.
    size = SHARED_SIZE + ARMS
    noise = np.eye(size, 1 + size, 1)
    draws = draw_intercepts(blocks.blocks, design, np.zeros(1 + size, int), noise).T
    gaps = np.eye(1 + ARMS)[2:] - np.eye(1 + ARMS)[1]
    full_mean, full_sd = full.moments(gaps)
    block_sd = np.linalg.norm((draws[1:] - draws[0]) @ gaps.T, axis=0)
    return (gaps @ draws[0] - full_mean) / full_sd, block_sd / full_sd


def test_is_exact_while_the_level_holds_still():
    errors, ratios = compare(level_noise=0.0)
    assert errors == pytest.approx(0, abs=1e-3)
    assert ratios == pytest.approx(1, abs=1e-3)


def test_a_drifting_level_does_not_blur_the_gaps_between_arms():
    errors, ratios = compare(level_noise=0.05**2)
    assert errors == pytest.approx(0, abs=0.5)
    assert ratios == pytest.approx(1, abs=0.17)


def test_leaving_out_the_anchor_is_caught(monkeypatch):
    defects.no_anchor(monkeypatch)
    _, ratios = compare(level_noise=0.05**2)
    assert ratios.max() > 1.17
