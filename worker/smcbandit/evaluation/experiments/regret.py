"""Runs policies one impression at a time in a known world, and compares their regret."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation.jobs import Runner, Size
from smcbandit.evaluation.plots import standard_error
from smcbandit.evaluation.policies import Policy, PolicyMaker, Problem
from smcbandit.serving.rows import Rows

_POINTS = 200
_NOTHING = np.zeros(0, np.int64)


class World(NamedTuple):
    rows: Floats  # (steps, columns)
    rates: Floats  # (steps, arms)
    luck: Floats  # (steps,): a click comes when this is below the chosen arm's rate
    step_ms: int = 0

    @property
    def problem(self) -> Problem:
        num_columns = self.rows.shape[1]
        features = {f"x{column}": "numeric" for column in range(1, num_columns)}
        return Problem([str(arm) for arm in range(self.rates.shape[1])], features, num_columns)


WorldMaker = Callable[[np.random.Generator, int], World]


def play(policy: Policy, world: World) -> Iterator[int]:
    """Yields each chosen arm, once the policy has learned from it."""
    for step, row in enumerate(world.rows):
        ts_ms = step * world.step_ms
        if world.step_ms:  # Algorithm 2 drifts, and then chooses
            policy.learn(ts_ms, _NOTHING, Rows.blank(0), np.zeros((0, 2)))
        arm = policy.choose(row)
        clicked = world.luck[step] < world.rates[step, arm]
        policy.learn(ts_ms, np.array([arm]), Rows.of_dense(row[None]), np.array([[1.0, clicked]]))
        yield arm


class Comparison(NamedTuple):
    steps: Ints
    regrets: dict[str, Floats]  # (runs, steps): expected clicks lost so far

    def table(self, reference: str) -> list[list[str]]:
        rows = [["policy", "regret", "standard error", f"less {reference}'s", "paired error"]]
        for name, runs in sorted(self.regrets.items(), key=lambda item: item[1][:, -1].mean()):
            own, gap = runs[:, -1], runs[:, -1] - self.regrets[reference][:, -1]
            paired = [f"{gap.mean():+.1f}", f"{standard_error(gap):.1f}"] if gap.any() else ["", ""]
            rows.append([name, f"{own.mean():.1f}", f"{standard_error(own):.1f}", *paired])
        return rows

    def results(self) -> dict[str, object]:
        policies = {
            name: {"mean_regret": runs.mean(axis=0), "final_regret_by_run": runs[:, -1].copy()}
            for name, runs in self.regrets.items()
        }
        return {"steps": self.steps, "policies": policies}


def compare(
    make_world: WorldMaker, policies: Mapping[str, PolicyMaker], size: Size, runner: Runner
) -> Comparison:
    """In each run, every policy meets the same world and the same luck."""
    steps = np.unique(np.linspace(1, size.steps, _POINTS).astype(np.int64))
    jobs = [
        partial(_regret, make_world, make_policy, steps, size.seed, run)
        for run in range(size.runs)
        for make_policy in policies.values()
    ]
    regrets = np.array(list(runner(jobs))).reshape(size.runs, len(policies), -1)
    return Comparison(steps, dict(zip(policies, regrets.swapaxes(0, 1), strict=True)))


def start(
    make_world: WorldMaker, make_policy: PolicyMaker, steps: int, seed: int, run: int
) -> tuple[Policy, World]:
    rng = np.random.default_rng([seed, run])
    policy_seed, world = int(rng.integers(2**62)), make_world(rng, steps)
    return make_policy(world.problem, policy_seed), world


def _regret(
    make_world: WorldMaker, make_policy: PolicyMaker, steps: Ints, seed: int, run: int
) -> Floats:
    policy, world = start(make_world, make_policy, int(steps[-1]), seed, run)
    earned = world.rates[np.arange(steps[-1]), list(play(policy, world))]
    regret: Floats = (world.rates.max(axis=1) - earned).cumsum()[steps - 1]
    return regret
