"""The paper's section 4.1: two arms whose rates swing in opposite phase."""

import numpy as np
from matplotlib.figure import Figure

from smcbandit.bandit.particles.dynamic import HOUR_MS
from smcbandit.evaluation.experiments.contextual import AS_IN_THE_PAPER
from smcbandit.evaluation.experiments.regret import World, compare, play
from smcbandit.evaluation.jobs import Runner, Size
from smcbandit.evaluation.plots import panels, plot_means
from smcbandit.evaluation.policies import BASELINES, BanditPolicy, from_spec
from smcbandit.evaluation.report import Report

_STATIC = {"model": "static", "coefficient_sd": 1, **AS_IN_THE_PAPER}
_DYNAMIC = _STATIC | {"model": "dynamic", "drift": 1}


def make_world(rng: np.random.Generator, steps: int) -> World:
    """A step is an hour, so that a drift of 1 an hour is the paper's 1 a step."""
    phases = np.arange(1, steps + 1)[:, None] / 100 + np.array([0, np.pi])
    return World(np.ones((steps, 1)), (np.sin(phases) + 1) / 2, rng.random(steps), HOUR_MS)


def run(size: Size, runner: Runner) -> Report:
    policies = {
        "dynamic": from_spec(**_DYNAMIC),
        "static": from_spec(**_STATIC),
        "adaptive": from_spec(),
        **BASELINES,
    }
    found = compare(make_world, policies, size, runner)
    with panels("Cumulative regret, with one standard error") as (figure, (axes,)):
        plot_means(axes, found.steps, found.regrets, list(policies))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(xlabel="impressions", ylabel="clicks lost")
    return Report(
        "Restless bandits: section 4.1, Figures 5 and 6",
        f"{size.runs} runs of {size.steps:,} impressions, an hour apart, from seed {size.seed}. "
        "The dynamic model has 1,000 particles, a probit link, and a drift of 1 a step. The "
        "adaptive model has its defaults, and is not in the paper.",
        found.table(reference="dynamic"),
        found.results(),
        {"restless-tracking": _tracking(size), "restless-regret": figure},
    )


def _tracking(size: Size) -> Figure:
    world = make_world(np.random.default_rng(size.seed), size.steps)
    policy = BanditPolicy(world.problem, size.seed, _DYNAMIC)
    history = [(arm, list(policy.bandit.estimates().values())) for arm in play(policy, world)]
    shown, estimates = np.array([arm for arm, _ in history]), np.array([e for _, e in history])
    steps = np.arange(1, size.steps + 1)
    with panels("One run of the dynamic model", rows=2) as (figure, both):
        for arm, axes in enumerate(both):
            mean, low, high = estimates[:, arm].T
            axes.fill_between(steps, low, high, alpha=0.2, linewidth=0, label="90% interval")
            axes.plot(steps, mean, linewidth=0.5, label="posterior mean")
            axes.plot(steps, world.rates[:, arm], color="black", label="true rate")
            own = steps[shown == arm]
            axes.plot(own, np.full(len(own), -0.06), "|", color="C1", markersize=5, label="shown")
            axes.set(title=f"Arm {arm + 1}", ylabel="click rate")
        both[0].legend(loc="upper left", bbox_to_anchor=(1, 1))
        both[1].set(xlabel="impressions")
    return figure
