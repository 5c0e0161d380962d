import numpy as np
import pytest
from scipy import optimize, stats

from smcbandit.evaluation.experiments.contextual import STATIC
from smcbandit.evaluation.experiments.timing import RepeatedMcmc
from smcbandit.evaluation.policies import BASELINES, Problem
from smcbandit.evaluation.probit_regression import ProbitRegression
from smcbandit.serving.rows import Rows
from tests.support.worlds import all_draws

pytestmark = pytest.mark.slow

PLAIN = Problem(["a", "b"], {}, 1)


def taught(name, *counts):
    policy = BASELINES[name](PLAIN, 1)
    policy.learn(0, np.arange(len(counts)), Rows.blank(len(counts)), np.array(counts, float))
    return policy.probabilities(Rows.blank(1), np.ones((1, 2), bool))[0].tolist()


def test_each_baseline_follows_its_own_rule():
    well_known, barely_tried = (1000, 500), (10, 2)
    assert taught("random", well_known, barely_tried) == [0.5, 0.5]
    assert taught("greedy-0.1", well_known, barely_tried) == pytest.approx([0.95, 0.05])
    assert taught("greedy-0.01", well_known, barely_tried) == pytest.approx([0.995, 0.005])
    # The probit of 2 in 10 is -0.82 with an sd of 0.45: it passes 0.05 at 95%, and not at 90%.
    assert taught("glm-ucb-90", (10_000, 5000), barely_tried) == [1, 0]
    assert taught("glm-ucb-95", (10_000, 5000), barely_tried) == [0, 1]
    # 0.5 + sqrt(2 ln 1080 / 1000) is 0.618, against 0.2 + sqrt(2 ln 1080 / 80), also 0.618.
    assert taught("ucb1", well_known, (75, 15)) == [0, 1]
    assert taught("ucb1", well_known, (85, 17)) == [1, 0]
    assert taught("ucb1", well_known) == [0, 1]


@pytest.fixture
def sample():
    rng = np.random.default_rng(1)
    rows = np.column_stack([np.ones(300), rng.standard_normal(300)])
    clicks = rng.random(300) < stats.norm.cdf(rows @ [-0.5, 1.0])
    return rows, np.column_stack([np.ones(300), clicks])


def test_the_regression_finds_the_mode_that_a_general_optimiser_finds(sample):
    rows, counts = sample
    signs = 2 * counts[:, 1] - 1
    found = optimize.minimize(
        lambda b: b @ b / 20 - stats.norm.logcdf(signs * (rows @ b)).sum(), [0, 0]
    )
    regression = ProbitRegression(2)
    regression.add(rows, counts)
    assert regression.mode == pytest.approx(found.x, abs=1e-3)


def test_smc_and_the_mcmc_that_it_is_timed_against_find_one_posterior(sample):
    problem, arms = Problem(["a"], {"x": "numeric"}, 2), np.zeros(300, int)
    smc, mcmc = STATIC(problem, 1), RepeatedMcmc(problem, 1)
    for policy in (smc, mcmc):
        for part in (slice(299), slice(299, None)):
            policy.learn(0, arms[part], Rows.of_dense(sample[0][part]), sample[1][part])
    particles, chain = all_draws(smc.bandit)[:, 1], mcmc.samples[0]
    assert particles.mean(axis=0) == pytest.approx(chain.mean(axis=0), abs=0.04)
    assert particles.std(axis=0) == pytest.approx(chain.std(axis=0), rel=0.2)
