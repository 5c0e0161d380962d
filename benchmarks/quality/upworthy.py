"""Real headline tests, replayed without bias from their totals."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.quality.arena import START_MS, Entrant
from benchmarks.quality.worlds import MINUTE, Setting
from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation.replay.totals import BATCHES, Urn, batch_sizes


def read_tests(path: Path) -> list[Ints]:
    """Each test is (2, arms): impressions, clicks."""
    tests = defaultdict(list)
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            tests[row["test_id"]].append([int(row["impressions"]), int(row["clicks"])])
    return [np.array(arms).T for arms in tests.values()]


def replay_all(entrant: Entrant, tests: list[Ints], seed: int) -> Floats:
    """(tests, 2): the policy's clicks, and an even split's."""
    rngs = np.random.default_rng(seed).spawn(len(tests))
    return np.array([replay(entrant, *each) for each in zip(tests, rngs, strict=True)])


def replay(entrant: Entrant, test: Ints, rng: np.random.Generator) -> tuple[float, float]:
    """With independent clicks."""
    impressions, clicks = test
    total, arms = int(impressions.min()), np.arange(test.shape[1])
    even = total * float((clicks / impressions).mean())
    policy = entrant(Setting(len(arms), {}, BATCHES * MINUTE, total / BATCHES), rng.spawn(1)[0])
    earned, urn = 0.0, Urn(test, 1.0, rng)
    for batch, size in enumerate(batch_sizes(test), start=1):
        shares = policy.allocate(arms)[0]
        shares = shares / shares.sum()
        earned += size * float(shares @ urn.rates)
        shown = rng.multinomial(size, shares)
        clicked = urn.draw(shown)
        policy.learn(START_MS + batch * MINUTE, *np.array([[shown], [clicked]], np.float64))
    return earned, even
