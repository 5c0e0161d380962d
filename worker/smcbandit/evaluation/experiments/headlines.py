"""Chris Stucchio's two experiments with the Beta bandit."""

from functools import partial

import numpy as np
from matplotlib.ticker import PercentFormatter

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.beta import BetaModel
from smcbandit.evaluation.jobs import Runner, Size
from smcbandit.evaluation.plots import panels, standard_error
from smcbandit.evaluation.report import Report
from smcbandit.serving.rows import Rows

FLAT = np.array([[1.0, 1.0], [1.0, 1.0]])  # each headline's alpha and beta
EDITORS = np.array([[9.0, 20.0], [4.0, 20.0]])
_RATES = np.array([0.25, 0.35])
_VIEWS = (50, 150, 300, 1000)
_STORIES_PER_JOB = 2000


def serve(rng: np.random.Generator, rates: Floats, priors: Floats, views: int) -> Floats:
    """The true rate of the headline that each view got: (stories, views), from (stories, 2) rates.

    The model's arms are independent, so one model holds every story's pair and all step together.
    """
    components = np.column_stack([np.ones(rates.size), np.tile(priors, (len(rates), 1))])
    model = BetaModel(components[:, None], np.zeros((rates.size, 2)))
    firsts, ones = np.arange(0, rates.size, 2), np.ones(len(rates))
    served, intercept = np.empty((len(rates), views)), np.zeros(1, np.int64)
    for view in range(views):
        arms = firsts + model.sample(rng, intercept)[1:].reshape(-1, 2).argmax(axis=1)
        served[:, view] = rates.flat[arms]
        counts = np.column_stack([ones, rng.random(len(rates)) < served[:, view]])
        model.step(view, arms, Rows.blank(len(arms)), counts, shortest_round_ms=0)
    return served


def run_pair(size: Size, runner: Runner) -> Report:
    rng, rates = np.random.default_rng(size.seed), np.tile(_RATES, (size.runs, 1))
    (served,) = runner([partial(serve, rng, rates, FLAT, size.steps)])
    views = np.arange(1, size.steps + 1)
    share, so_far = (served == _RATES[1]).mean(axis=0), served.cumsum(axis=1) / views
    with panels("Two headlines, with CTRs of 0.25 and 0.35", columns=2) as (figure, (left, right)):
        left.plot(views, share, linewidth=1)
        left.set(title="Views that get the better one", xlabel="view", ylim=(0, 1.02))
        left.yaxis.set_major_formatter(PercentFormatter(1))
        low, high = np.quantile(so_far, [0.05, 0.95], axis=0)
        right.fill_between(views, low, high, alpha=0.2, linewidth=0, label="90% of runs")
        right.plot(views, so_far.mean(axis=0), label="mean")
        right.axhline(
            _RATES[1], color="black", linestyle="--", linewidth=1, label="the best possible"
        )
        right.set(title="Expected CTR of all views so far", xlabel="views")
        right.legend()
    marks = sorted({min(mark, size.steps) for mark in (*_VIEWS, size.steps)})
    rows = [[f"{n:,}", f"{share[n - 1]:.1%}", f"{so_far[:, n - 1].mean():.4f}"] for n in marks]
    return Report(
        "The Bayesian bandit on two headlines",
        f"{size.runs:,} runs of {size.steps:,} views with flat priors, from seed {size.seed}.",
        [["views", "share of the better", "CTR so far"], *rows],
        {"share_of_the_better": share, "ctr_so_far": so_far.mean(axis=0)},
        {"headlines": figure},
    )


def run_priors(size: Size, runner: Runner) -> Report:
    marks = np.array(sorted({min(mark, size.steps) for mark in (*_VIEWS, size.steps)}))
    jobs = [
        partial(_gains, min(_STORIES_PER_JOB, size.runs - first), marks, [size.seed, first])
        for first in range(0, size.runs, _STORIES_PER_JOB)
    ]
    gains = np.concatenate(list(runner(jobs)))
    names, means = ("flat priors", "editors' priors", "oracle"), gains.mean(axis=0)
    with panels("What editors' priors earn") as (figure, (axes,)):
        for name, mean in zip(names, means, strict=True):
            axes.plot(marks, mean, marker="o", label=name)
        axes.set(xlabel="views of each story", ylabel="clicks for each view")
        axes.legend()
    rows = [[f"{n:,}", *(f"{x:.4f}" for x in row)] for n, row in zip(marks, means.T, strict=True)]
    return Report(
        "Headlines with and without editors' priors",
        f"{size.runs:,} stories, from seed {size.seed}. One headline's CTR is drawn from "
        "Beta(9, 20) and the other's from Beta(4, 20); the editors' priors are those two.",
        [["views", *names], *rows],
        {"views": marks, **dict(zip(("flat", "editors", "oracle"), means.copy(), strict=True))},
        {"priors": figure},
        [f"No standard error is above {standard_error(gains).max():.4f}."],
    )


def _gains(stories: int, marks: Ints, seed: list[int]) -> Floats:
    """(stories, 3, marks): expected clicks for each view with each of the priors, and at best."""
    rng = np.random.default_rng(seed)
    rates = rng.beta(EDITORS[:, 0], EDITORS[:, 1], (stories, 2))
    served = [serve(rng, rates, priors, marks[-1]) for priors in (FLAT, EDITORS)]
    served.append(np.repeat(rates.max(axis=1, keepdims=True), marks[-1], axis=1))
    gains: Floats = np.stack([each.cumsum(axis=1)[:, marks - 1] / marks for each in served], axis=1)
    return gains
