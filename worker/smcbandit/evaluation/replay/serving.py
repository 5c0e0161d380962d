"""How a log was served: what each visitor could have been shown, and with what chance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from smcbandit.arrays import Bools, Floats, Ints
from smcbandit.evaluation.replay.contexts import NumberGrid
from smcbandit.evaluation.replay.lifetimes import Lifetimes
from smcbandit.evaluation.replay.log import Log, NotSupportedError, Records, check_num_arms

_SIGNIFICANCE = 1e-3
_TOLERANCE = 0.02  # shares that are off by less than this part of themselves do little harm
_DISPERSION = 2.0  # real logs vary more than chance, as when a reload repeats an arm
_GROUPS = 10  # of time, or of a feature's values
_LEAST_RANDOM = 0.01  # of the rows


class Visits(NamedTuple):
    eligible: Bools  # (rows, arms): what a policy may choose. It may lack the arm that was shown.
    propensities: Floats


class Serving:
    """Raises NotSupportedError if the log's arms were not shown as it says, or as is assumed."""

    def __init__(self, log: Log) -> None:
        check_num_arms(num_arms := len(log.arm_names))
        self._num_arms, self.lifetimes = num_arms, Lifetimes.of(log)
        self.is_stated = not np.isnan(log.sample()["propensity"]).all()
        delivery = _Delivery(log)
        for start, records in log.pieces():
            delivery.add(start, records, self.visits(start, records))
        delivery.check(self.is_stated)
        self.is_uniform = delivery.is_uniform
        self.clicks, self.reward = delivery.clicks, delivery.reward

    def visits(self, start: int, records: Records) -> Visits:
        """Where the log had no choice, nor has a policy."""
        eligible = self.lifetimes.live(start, start + len(records))
        if records["eligible"].size:
            eligible &= np.unpackbits(records["eligible"], axis=1, count=self._num_arms).view(bool)
        shown, choices = (np.arange(len(records)), records["arm"]), eligible.sum(axis=1)
        if self.is_stated:
            propensities = np.where(choices > 0, np.nan_to_num(records["propensity"], nan=1.0), 1.0)
        else:
            propensities = np.where(eligible[shown], 1 / np.maximum(choices, 1), 1.0)
        forced = np.flatnonzero(propensities == 1)
        eligible[forced] = False
        eligible[forced, records["arm"][forced]] = True
        return Visits(eligible, propensities)


class _Delivery:
    """An arm's rows, each over its propensity, should add up to the rows where it was eligible.
    That is checked overall, over time, and by each feature."""

    def __init__(self, log: Log) -> None:
        self._log, self._grids = log, [NumberGrid(own) for own in log.sample()["numbers"].T]
        self._ways = ["overall", "at some times"]
        self._ways += [f"for some values of {name!r}" for name in (*log.levels, *log.numerics)]
        # By way, group and arm: the eligible rows, and the shown ones' weights and their squares.
        self._sums = np.zeros((3, len(self._ways), _GROUPS + 1, len(log.arm_names)))
        self._even = self._random = self._choices = 0
        self.clicks, self.reward = 0, 0.0

    @property
    def is_uniform(self) -> bool:
        """At a log's two ends, some arms are not yet known to be live."""
        return self._even >= 0.8 * self._random

    def add(self, start: int, records: Records, visits: Visits) -> None:
        size, arms = len(records), records["arm"]
        rows, choices = np.arange(size), visits.eligible.sum(axis=1)
        is_random = visits.propensities < 1
        weights = is_random * visits.eligible[rows, arms] / visits.propensities
        eligible = (visits.eligible & is_random[:, None]).astype(np.float32)
        for way, groups in enumerate(self._groups(start, records)):
            members = csr_array((np.ones(size, np.float32), groups, np.arange(size + 1)))
            self._sums[0, way, : members.shape[1]] += members.T @ eligible
            cells = groups * eligible.shape[1] + arms
            for power, sums in enumerate(self._sums[1:, way], start=1):
                sums += np.bincount(cells, weights**power, sums.size).reshape(sums.shape)
        is_even = np.abs(visits.propensities * choices - 1) < _TOLERANCE
        is_even |= np.abs(visits.propensities * eligible.shape[1] - 1) < _TOLERANCE
        self._even += int((is_even & is_random).sum())
        self._random += int(is_random.sum())
        self._choices += int(choices[is_random].sum())
        self.clicks += int(records["is_clicked"].sum())
        self.reward += float(records["reward"].sum())

    def check(self, is_stated: bool) -> None:
        """Under stated propensities, too few rows may only mean that an arm was not always
        eligible. That is judged later, by whether the policy wants it."""
        if self._random < _LEAST_RANDOM * len(self._log):
            raise NotSupportedError(
                "its arms were not chosen at random: nearly every row had one arm to show"
            )
        due, shown, squares = self._sums
        usual = self._choices / self._random
        weight = np.divide(squares, shown, out=np.full(due.shape, usual), where=shown > 0)
        noise = np.sqrt(_DISPERSION * np.maximum(weight - 1, 0.5))
        # Anscombe's transform, under which small counts too are nearly normal.
        excess = 2 * (np.sqrt(shown + 3 / 8 * weight) - np.sqrt(due + 3 / 8 * weight)) / noise
        # A bias must stay small beside the noise in the clicks.
        tolerance = min(_TOLERANCE, 0.5 * (due.shape[-1] / max(self.clicks, 1)) ** 0.5)
        misfit = (excess if is_stated else np.abs(excess)) * (np.abs(shown - due) > tolerance * due)
        for way, own in enumerate(misfit):
            if own.max() > -ndtri(_SIGNIFICANCE / np.count_nonzero(due)):
                group, arm = np.unravel_index(own.argmax(), own.shape)
                ratio = shown[way, group, arm] / due[way, group, arm]
                raise NotSupportedError(self._objection(way, int(arm), ratio, is_stated))

    def _groups(self, start: int, records: Records) -> Iterator[Ints]:
        yield np.zeros(len(records), np.int64)
        yield (start + np.arange(len(records))) * _GROUPS // len(self._log)
        for levels in records["levels"].T:
            yield np.where(levels < 0, _GROUPS, levels.clip(max=_GROUPS)).astype(np.int64)
        for grid, numbers in zip(self._grids, records["numbers"].T, strict=True):
            codes = grid.codes(numbers)
            yield np.where(codes < 0, _GROUPS, 4 * codes // max(len(grid.positions), 1))

    def _objection(self, way: int, arm: int, ratio: float, is_stated: bool) -> str:
        finding = f"{self._ways[way]}, arm {self._log.arm_names[arm]!r} has {ratio:.1%} of the rows"
        if is_stated:
            return f"its propensities are wrong: {finding} that they imply"
        return (
            f"it was not served uniformly: {finding} that it would then have. Give each row's true "
            "propensity with --propensity, or the arms that it could have shown with --eligible"
        )
