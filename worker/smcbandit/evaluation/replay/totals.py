"""Replays a past test from its arms' totals: "Totals" in docs/replay.md."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from smcbandit.arrays import Floats, Ints
from smcbandit.evaluation.past_tests import PastTest
from smcbandit.evaluation.policies import PolicyMaker, Problem
from smcbandit.evaluation.replay.estimates import ROBUST, WEIGHTED, Evidence
from smcbandit.evaluation.replay.log import NotSupportedError, check_num_arms
from smcbandit.serving.rows import Rows
from smcbandit.tables.times import ORIGIN_MS

BATCHES = 20
MOST_DISPERSION = 5.0  # that a verdict allows for, where nothing shows how much clicks clump
_BATCH_MS = 60_000
_MOST_UNEVEN, _SIGNIFICANCE = 1.25, 1e-3  # the largest arm over the smallest
_LARGEST_URN = 10**9 - 1  # for NumPy's hypergeometric


class Dispersion(NamedTuple):
    """Of the clicks: their variance, as a multiple of the binomial's."""

    estimate: float
    most: float
    twins: int = 0  # the groups of identical arms that it was measured on


class Urn:
    """Gives out each arm's logged outcomes, without replacement. To treat the observed rates as the
    truth would overstate the gaps between arms.

    Clumps make equal arms' totals differ, and a policy would seem to gain by that. So the clicks
    come out in clumps too, which leaves an arm's early ones no guide to its later ones.
    """

    def __init__(self, counts: Ints, dispersion: float, rng: np.random.Generator) -> None:
        self._shown, self._clicks = counts.copy()
        self._rng, self._is_plain = rng, dispersion <= 1 and counts.max() <= _LARGEST_URN
        excess = max(dispersion - 1, 1e-6)
        self._evenness = ((self._clicks - dispersion) / excess).clip(min=1e-3) / self._shown

    @property
    def rates(self) -> Floats:
        """Of what is left. They score a batch as its clicks would, but with less noise."""
        rates: Floats = self._clicks / np.maximum(self._shown, 1)
        return rates

    def draw(self, shown: Ints) -> Ints:
        rng, left = self._rng, self._shown - shown
        if self._is_plain:
            clicks = rng.hypergeometric(self._clicks, self._shown - self._clicks, shown)
        else:
            share = rng.beta(self._evenness * shown + 1e-12, self._evenness * left + 1e-12)
            clicks = rng.binomial(self._clicks, share).clip(self._clicks - left, shown)
        self._shown, self._clicks = left, self._clicks - clicks
        return clicks


def batch_sizes(counts: Ints) -> Ints:
    """As many impressions in all as the smallest arm had, so that no arm's can run out."""
    return np.diff(int(counts[0].min()) * np.arange(BATCHES + 1) // BATCHES)


def measure_dispersion(tests: Iterable[PastTest]) -> Dispersion:
    """From arms of one test that have the same text and attributes."""
    misfit = freedom = twins = 0
    for test in tests:
        groups, counts = defaultdict(list), test.counts
        for position, arm in enumerate(test.arms):
            if arm.text:
                groups[arm.text, *sorted(arm.attributes.items())].append(position)
        for alike in groups.values():
            shown, clicks = counts[:, alike]
            if len(alike) > 1 and 0 < (rate := clicks.sum() / shown.sum()) < 1:
                misfit += ((clicks - rate * shown) ** 2 / (rate * (1 - rate) * shown)).sum()
                freedom, twins = freedom + len(alike) - 1, twins + 1
    if freedom < 30:
        return Dispersion(1.0, MOST_DISPERSION)
    most = max(float(misfit / chdtri(freedom, 0.975)), 1.0)
    return Dispersion(most, most, twins)


def check_even(test: PastTest) -> None:
    """Totals cannot show when, or to whom, each arm was shown. An even split is the sign that it
    was at the same time and at random."""
    check_num_arms(len(test.arms))
    strata = _by_stratum(test)
    for shown in [test.counts[0], *strata]:
        misfit = shown.var() * len(shown) / shown.mean()
        is_chance = chdtrc(len(shown) - 1, misfit / 2) > _SIGNIFICANCE / (1 + len(strata))
        if shown.max() > _MOST_UNEVEN * shown.min() and not is_chance:
            most, least = test.arms[shown.argmax()].name, test.arms[shown.argmin()].name
            raise NotSupportedError(
                f"it was not split evenly: arm {most!r} had {shown.max():,} impressions when "
                f"{least!r} had {shown.min():,}. Such a test needs a row for each impression"
            )


def _by_stratum(test: PastTest) -> list[Ints]:
    """The arms' impressions at each time and level, if the table is broken down by those."""
    by_arm = [dict(arm.rows) for arm in test.arms]
    strata = sorted({each for own in by_arm for each in own})
    for arm, own in zip(test.arms, by_arm, strict=True):
        if len(own) < len(arm.rows):
            raise NotSupportedError(
                f"arm {arm.name!r} has several rows; name the column that sets them apart with "
                "--feature, so that the split can be checked in each"
            )
    if any(len(own) > 1 for own in by_arm) or len({level for _, level in strata}) > 1:
        return [np.array([own.get(each, 0) for own in by_arm]) for each in strata]
    if 1 < len(strata) < len(test.arms):
        raise NotSupportedError("its rows are of several times; name the arms' column with --arm")
    return []


def play(test: PastTest, make: PolicyMaker, dispersion: float, seed: int) -> tuple[float, Floats]:
    """The clicks that the policy earns, and the impressions that it gives each arm."""
    rng, counts = np.random.default_rng(seed), test.counts
    urn, arms = Urn(counts, dispersion, rng.spawn(1)[0]), np.arange(len(test.arms))
    policy = make(Problem([arm.name for arm in test.arms], {}, 1), int(rng.integers(2**62)))
    policy.learn(ORIGIN_MS, arms[:0], Rows.blank(0), np.zeros((0, 2)))
    earned, chosen, everyone = 0.0, np.zeros(len(arms)), np.ones((1, len(arms)), bool)
    for batch, size in enumerate(batch_sizes(counts).tolist(), start=1):
        [shares] = policy.probabilities(Rows.blank(1), everyone)
        earned, chosen = earned + size * float(shares @ urn.rates), chosen + size * shares
        shown = rng.multinomial(size, shares / shares.sum())
        new = np.column_stack([shown, urn.draw(shown)]).astype(np.float64)[shown > 0]
        policy.learn(ORIGIN_MS + batch * _BATCH_MS, arms[shown > 0], Rows.blank(len(new)), new)
    return earned, chosen


def replay_test(
    test: PastTest, make: PolicyMaker, dispersion: Dispersion, seeds: Sequence[int]
) -> Evidence:
    """The estimate stands where a log has its robust one, and the cautious one beside it."""
    shown, clicks = test.counts
    total, rate = int(shown.min()), float(clicks.sum() / shown.sum())
    totals, covariance = np.array([total * rate, 0.0, 0.0, total]), np.zeros((3, 4, 4))
    played = {
        each: [play(test, make, each, seed) for seed in seeds] for each in set(dispersion[:2])
    }
    for term, each in ((ROBUST, dispersion.estimate), (WEIGHTED, dispersion.most)):
        earned, chosen = map(np.array, zip(*played[each], strict=True))
        moved = chosen - total * shown / shown.sum()
        # Twice, since the arms' luck also steers the policy. And the runs have luck of their own.
        variance = 2 * each * rate * (1 - rate) * float((moved**2 @ (1 / shown)).mean())
        totals[term], covariance[:, term, term] = (
            earned.mean(),
            variance + earned.var() / len(seeds),
        )
    return Evidence(total, totals, covariance, total, float(clicks.sum()), learned=total)
