"""The paper's section 3.1: four arms whose rates depend on two covariates."""

import numpy as np
from scipy.special import ndtr

from smcbandit.evaluation.experiments.regret import World, compare
from smcbandit.evaluation.jobs import Runner, Size
from smcbandit.evaluation.plots import panels, plot_means
from smcbandit.evaluation.policies import BASELINES, from_spec
from smcbandit.evaluation.probit_regression import PRIOR_VARIANCE
from smcbandit.evaluation.report import Report

NUM_ARMS = 4
AS_IN_THE_PAPER = {"link": "probit", "hierarchical": False, "intercept_mean": 0, "floor": 0}
STATIC = from_spec(model="static", coefficient_sd=PRIOR_VARIANCE**0.5, **AS_IN_THE_PAPER)
_WITH_CONTEXT = ("static", "greedy-0.1", "greedy-0.01", "glm-ucb-90", "glm-ucb-95")


def make_world(rng: np.random.Generator, steps: int) -> World:
    coefficients = [rng.uniform(-1, 1, NUM_ARMS), rng.standard_normal(NUM_ARMS), np.ones(NUM_ARMS)]
    rows = np.column_stack([np.ones(steps), rng.standard_normal((steps, 2))])
    return World(rows, ndtr(rows @ np.array(coefficients)), rng.random(steps))


def run(size: Size, runner: Runner) -> Report:
    policies = {"static": STATIC, **BASELINES}
    found = compare(make_world, policies, size, runner)
    with panels("Cumulative regret, with one standard error", columns=2) as (figure, (left, right)):
        aware = {name: found.regrets[name] for name in _WITH_CONTEXT}
        blind = {name: runs for name, runs in found.regrets.items() if name not in aware}
        plot_means(left, found.steps, aware, list(policies))
        plot_means(right, found.steps, blind, list(policies))
        left.set(title="Policies that use the context", xlabel="impressions", ylabel="clicks lost")
        right.set(title="Policies that do not", xlabel="impressions")
    return Report(
        "Contextual bandits: section 3.1 and Figure 2",
        f"{size.runs} worlds of {size.steps:,} impressions, from seed {size.seed}. Regret is the "
        "expected clicks lost to always choosing the best arm. The static model has 1,000 "
        "particles; it and the regressions have a probit link and priors of variance 10.",
        found.table(reference="static"),
        found.results(),
        {"contextual-regret": figure},
    )
