"""Logs whose arms are all alike, each with something that could make one look better."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from smcbandit.arrays import Bools, Floats
from smcbandit.evaluation.jobs import run_here
from smcbandit.evaluation.past_tests import PastArm, PastTest
from smcbandit.evaluation.replay.evaluate import (
    DEFAULT,
    POLICIES,
    Evaluation,
    Request,
    evaluate_logs,
    evaluate_tests,
)
from smcbandit.evaluation.replay.log import Log, record_type
from smcbandit.evaluation.replay.totals import measure_dispersion

ROWS, ARMS = 20_000, 3
_EVERY_ARM = np.ones((ROWS, ARMS), bool)
_TIME = np.arange(ROWS) / ROWS


def log_of(
    rng: Generator, chances: Floats, rates: Floats | float, eligible: Bools | None = None
) -> Log:
    """`chances` are (rows, arms), and are scaled to sum to one. `rates` are of each row."""
    size, num_arms = chances.shape
    chances = chances / chances.sum(axis=1, keepdims=True)
    records = np.zeros(size, record_type(0 if eligible is None else num_arms, 0, 0))
    records["time_ms"] = 1_767_225_600_000 + 5000 * np.arange(size)
    records["arm"] = arms = (rng.random((size, 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)
    records["propensity"] = chances[np.arange(size), arms]
    records["reward"] = records["is_clicked"] = rng.random(size) < rates
    if eligible is not None:
        records["eligible"] = np.packbits(eligible, axis=1)
    return Log(f"{rng.integers(10**9)}", [f"arm {n}" for n in range(num_arms)], records)


def unstated(log: Log) -> Log:
    log.records[:]["propensity"] = np.nan
    return log


def targeted(rng: Generator, is_listed: bool, keen_share: float = 0.5) -> Log:
    """Only keen visitors may see the last arm."""
    is_keen, eligible = rng.random(ROWS) < keen_share, _EVERY_ARM.copy()
    eligible[:, -1] = is_keen
    rates = np.where(is_keen, 0.10, 0.02)
    return log_of(rng, eligible * 1.0, rates, eligible if is_listed else None)


def passing(rng: Generator) -> Log:
    """One arm comes midway, and another pauses, while the CTR is high."""
    live = _EVERY_ARM.copy()
    live[:, -1], live[:, 0] = _TIME > 0.5, (_TIME < 0.6) | (_TIME > 0.8)
    return log_of(rng, live * 1.0, np.where(_TIME > 0.5, 0.10, 0.02))


def trending(rng: Generator) -> Log:
    """The log's favourite changes as the CTR climbs and swings."""
    chances = np.column_stack([1.05 - _TIME, np.full(ROWS, 0.2), 0.05 + _TIME])
    return log_of(rng, chances, (0.02 + 0.08 * _TIME) * (1 + 0.5 * np.sin(20 * _TIME)))


def exploiting(rng: Generator) -> Log:
    return log_of(rng, np.tile([0.9, 0.05, 0.05], (ROWS, 1)), 0.05)


def reloaded(rng: Generator) -> Log:
    """A visitor who clicks does so about five times in a row, on one arm."""
    log = log_of(rng, _EVERY_ARM * 1.0, 0.01)
    records = log.records[:]
    log.records = np.repeat(records, np.where(records["is_clicked"], rng.geometric(0.2, ROWS), 1))
    return log


def bursting(rng: Generator) -> Log:
    """Each arm's rate has a passing effect in every 200 rows, which quadruples the variance."""
    log = log_of(rng, _EVERY_ARM * 1.0, 0.0)
    records = log.records[:]
    effects = rng.gamma(1.0, 1.0, (ROWS // 200, ARMS))[np.arange(ROWS) // 200, records["arm"]]
    records["reward"] = records["is_clicked"] = rng.random(ROWS) < 0.045 * effects
    return log


def valued(rng: Generator) -> Log:
    log = exploiting(rng)
    log.records[:]["reward"] *= rng.lognormal(3, 1.2, ROWS)
    log.has_values = True
    return log


def campaigns(rng: Generator) -> list[Log]:
    return [log_of(rng, _EVERY_ARM[: ROWS // 4] * 1.0, rate) for rate in (0.02, 0.05, 0.1, 0.2)]


def totals(rng: Generator, num_tests: int, dispersion: float) -> list[PastTest]:
    clumps = rng.poisson(200 / dispersion, (num_tests, ARMS))
    return [
        PastTest(
            f"{rng.integers(10**9)}",
            [PastArm(f"{n}", "", {}, 10_000, round(dispersion * own)) for n, own in enumerate(row)],
        )
        for row in clumps.tolist()
    ]


FAMILY: dict[str, Callable[[Generator], list[Log] | list[PastTest]]] = {
    "An even split": lambda rng: [unstated(log_of(rng, _EVERY_ARM * 1.0, 0.05))],
    "90% on one arm": lambda rng: [exploiting(rng)],
    "Targeting, with `eligible`": lambda rng: [targeted(rng, is_listed=True)],
    "Targeting, with `eligible` and no propensities": lambda rng: [
        unstated(targeted(rng, is_listed=True))
    ],
    "Targeting that is not listed": lambda rng: [targeted(rng, is_listed=False)],
    "Targeting of 5% of visits, not listed": lambda rng: [
        targeted(rng, is_listed=False, keen_share=0.95)
    ],
    "Arms that come and pause": lambda rng: [passing(rng)],
    "Arms that come and pause, with no propensities": lambda rng: [unstated(passing(rng))],
    "Trends in rates and shares": lambda rng: [trending(rng)],
    "Four campaigns": campaigns,
    "Visitors who click in runs": lambda rng: [reloaded(rng)],
    "Bursts on one arm": lambda rng: [bursting(rng)],
    "Heavy-tailed values": lambda rng: [valued(rng)],
    "Totals of one test": lambda rng: totals(rng, 1, 1),
    "Totals of 20, in clumps of four": lambda rng: totals(rng, 20, 4),
}


def verdicts(kind: str, seed: int, batch: int | None = None, runs: int | None = None) -> list[str]:
    """Overall, and then for each campaign. A refusal has none."""
    given = FAMILY[kind](np.random.default_rng([seed, list(FAMILY).index(kind)]))
    request = Request({DEFAULT: POLICIES[DEFAULT]}, run_here, "dr", batch, runs, seed)
    try:
        evaluation = _evaluate(given, request)
    except ValueError:
        return []
    each = (own.evidence[DEFAULT].verdict(len(given)) for own in evaluation.campaigns)
    return [evaluation.combined()[DEFAULT].verdict(), *each]


def _evaluate(given: list[Log] | list[PastTest], request: Request) -> Evaluation:
    if tests := [each for each in given if isinstance(each, PastTest)]:
        return evaluate_tests(tests, measure_dispersion(tests), request)
    logs = [each for each in given if isinstance(each, Log)]
    return evaluate_logs(logs, request)
