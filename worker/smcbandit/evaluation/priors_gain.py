"""What learned priors would have gained on the latest tests, which they were not fitted to."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from smcbandit.arrays import Floats
from smcbandit.evaluation.jobs import Runner, run_showing
from smcbandit.evaluation.past_tests import PastTest
from smcbandit.evaluation.policies import from_spec
from smcbandit.evaluation.replay.estimates import Interval
from smcbandit.evaluation.replay.log import MOST_ARMS
from smcbandit.evaluation.replay.totals import play
from smcbandit.priors import PriorModel
from smcbandit.tables.workspace import Progress

HELD_OUT = 0.3  # of the tests
FEWEST_TESTS = 20
_MOST_JUDGED, _ALL_RUNS, _MOST_RUNS = 2000, 2000, 20


class PriorsGain(NamedTuple):
    """Each gain is over an even split, as a share of its clicks."""

    fitted: int  # tests
    judged: int
    without: Interval
    with_priors: Interval
    difference: Interval


def comparable(tests: Sequence[PastTest]) -> list[PastTest]:
    return [test for test in tests if 1 < len(test.arms) <= MOST_ARMS and test.counts[1].any()]


def fit_on(tests: Sequence[PastTest]) -> PriorModel:
    return PriorModel.fit(row for test in tests for row in test.as_rows())


def judge_priors(
    tests: Sequence[PastTest], dispersion: float, seed: int, runner: Runner, show: Progress
) -> PriorsGain:
    """`tests` are comparable ones, earliest first."""
    cut = len(tests) - min(round(HELD_OUT * len(tests)), _MOST_JUDGED)
    show("Fitting", 0.0)
    model, later = fit_on(tests[:cut]), tests[cut:]
    runs = min(-(-_ALL_RUNS // len(later)), _MOST_RUNS)
    seeds = np.random.default_rng(seed).integers(2**62, size=(len(later), runs)).tolist()
    jobs = [
        partial(_clicks, test, _lifts(model, test), dispersion, own)
        for test, own in zip(later, seeds, strict=True)
    ]
    even, without, informed = np.array(list(run_showing(runner, jobs, show, "Replaying"))).T
    gains = (_share(own, even) for own in (without - even, informed - even, informed - without))
    return PriorsGain(cut, len(later), *gains)


def _lifts(model: PriorModel, test: PastTest) -> list[object]:
    arms = [{"text": arm.text, "attributes": arm.attributes} for arm in test.arms]
    return [arm["prior"] for arm in model.apply({"arms": arms})["arms"]]


def _clicks(test: PastTest, priors: list[object], dispersion: float, seeds: list[int]) -> Floats:
    """Of an even split, and of the default model without priors and with them."""
    shown, clicks = test.counts
    arms = [{"id": number, "prior": prior} for number, prior in enumerate(priors)]
    policies = from_spec(arms=list(range(len(arms)))), from_spec(arms=arms)
    earned = [np.mean([play(test, own, dispersion, seed)[0] for seed in seeds]) for own in policies]
    return np.array([shown.min() * (clicks / shown).mean(), *earned])


def _share(gains: Floats, even: Floats) -> Interval:
    """With a 95% interval from how much the tests differ."""
    value = float(gains.sum() / even.sum())
    error = float((gains - value * even).std(ddof=1) * len(gains) ** 0.5 / even.sum())
    reach = float(stdtrit(len(gains) - 1, 0.975)) * error
    return Interval(value, value - reach, value + reach)
