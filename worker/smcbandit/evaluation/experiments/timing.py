"""The paper's Figure 3: SMC against running MCMC again after every impression."""

import time
from functools import partial

import numpy as np
from numba import njit

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.evaluation.experiments.contextual import STATIC, make_world
from smcbandit.evaluation.experiments.regret import play, start
from smcbandit.evaluation.jobs import Runner, Size
from smcbandit.evaluation.plots import panels
from smcbandit.evaluation.policies import Policy, PolicyMaker, Problem
from smcbandit.evaluation.probit_regression import PRIOR_VARIANCE
from smcbandit.evaluation.report import Report
from smcbandit.serving.rows import Rows

SAMPLES = 1000


class RepeatedMcmc(Policy):
    """As cheap as it can fairly be: only the shown arm's chain is rerun, from where it stopped."""

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem, seed)
        shape = self._num_arms, SAMPLES, problem.num_columns
        self.samples = self._rng.normal(0, PRIOR_VARIANCE**0.5, shape)
        self._rows = [np.zeros((0, problem.num_columns))] * self._num_arms
        self._clicked = [np.zeros(0, bool)] * self._num_arms

    def choose(self, row: Floats) -> int:
        return int((self.samples[:, self._rng.integers(SAMPLES)] @ row).argmax())

    def learn(self, ts_ms: int, arms: Ints, rows: Rows, counts: Floats) -> None:
        dense = rows.dense(self._num_columns)
        for arm in set(arms.tolist()):
            seen = self._rows[arm] = np.vstack([self._rows[arm], dense[arms == arm]])
            self._clicked[arm] = np.append(self._clicked[arm], counts[arms == arm, 1] > 0)
            covariance = np.linalg.inv(seen.T @ seen + np.eye(seen.shape[1]) / PRIOR_VARIANCE)
            root = np.linalg.cholesky(covariance)
            _gibbs(self._rng, seen, self._clicked[arm], covariance, root, self.samples[arm])


@njit(cache=True)
def _gibbs(
    rng: np.random.Generator,
    rows: Floats,
    clicked: Bools,
    covariance: Floats,
    root: Floats,
    samples: Floats,
) -> None:
    """Albert and Chib's sampler, with one latent normal for each impression. Refills `samples`."""
    current = samples[-1].copy()
    for sample in range(len(samples)):
        scores = rows @ current
        for index in range(len(rows)):
            sign = 1.0 if clicked[index] else -1.0
            scores[index] += sign * _normal_above(rng, -sign * scores[index])
        current = covariance @ (scores @ rows) + root @ rng.standard_normal(len(current))
        samples[sample] = current


@njit(cache=True)
def _normal_above(rng: np.random.Generator, bound: float) -> float:
    """By rejection: from the normal itself, or in its tail from Robert's shifted exponential."""
    rate = (bound + (bound * bound + 4) ** 0.5) / 2
    value, accepted = 0.0, False
    while not accepted:
        if bound < 0.3:
            value = rng.standard_normal()
            accepted = value >= bound
        else:
            value = bound + rng.standard_exponential() / rate
            accepted = 2 * rng.standard_exponential() > (value - rate) ** 2
    return value


def run(size: Size, runner: Runner) -> Report:
    marks = np.unique(np.linspace(0, size.steps, 11).astype(np.int64))[1:]
    methods: dict[str, PolicyMaker] = {"SMC": STATIC, "repeated MCMC": RepeatedMcmc}
    jobs = [
        partial(_seconds, make_policy, marks, size.seed, run)
        for make_policy in methods.values()
        for run in range(size.runs)
    ]
    smc, mcmc = np.array(list(runner(jobs))).reshape(2, size.runs, -1).mean(axis=1)
    with panels("Processor time, with 1,000 samples each") as (figure, (axes,)):
        for name, seconds in zip(methods, (smc, mcmc), strict=True):
            axes.plot(marks, seconds, marker="o", label=name)
        axes.set(xlabel="impressions", ylabel="seconds so far", ylim=0)
        axes.legend()
    rows = [
        [f"{mark:,}", f"{own:.1f}", f"{other:.1f}", f"{other / own:.1f}"]
        for mark, own, other in zip(marks, smc, mcmc, strict=True)
    ]
    return Report(
        "SMC against repeated MCMC: Figure 3",
        f"The mean of {size.runs} worlds of section 3.1, from seed {size.seed}. After each "
        "impression, MCMC takes 1,000 steps of a compiled Albert-Chib sampler for the arm that was "
        "shown, with no burn-in. SMC is the static model, with 1,000 particles.",
        [["impressions", "SMC, s", "MCMC, s", "ratio"], *rows],
        {"steps": marks, "smc_seconds": smc, "mcmc_seconds": mcmc},
        {"timing": figure},
    )


def _seconds(make_policy: PolicyMaker, marks: Ints, seed: int, run: int) -> Floats:
    list(play(*start(make_world, make_policy, 2, seed, run)))  # compiling is not timed
    steps = play(*start(make_world, make_policy, int(marks[-1]), seed, run))
    began = time.process_time()
    elapsed: Floats = np.array([time.process_time() - began for _ in steps])[marks - 1]
    return elapsed
