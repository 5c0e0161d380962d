"""A positive quantity of each arm, such as its CTR, in a form that can be multiplied and added."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from smcbandit.arrays import Floats, Ints
from smcbandit.bandit.posterior import paired_noise

_FOR_A_MEDIAN = 128  # draws


class LogLinear(NamedTuple):
    """A quantity's log, as a sum over a row's columns. It is exact for rows with one level."""

    draws: Floats  # (draws, 1 + arms, drawn columns), with nothing in the shared block
    means: Floats  # (columns, arms)


@dataclass
class Profile:
    """In each column, it is for a visitor who has only that column. The first is for none."""

    drawn: Floats  # (arms, drawn columns, draws)
    others: Floats  # (arms, columns, 1): by their means, for the columns that are not drawn

    @classmethod
    def of_scores(cls, draws: Floats, means: Floats, rate: Callable[[Floats], Floats]) -> Self:
        """From a model's `draws` and `means`."""
        shared, *_ = by_block = draws.transpose(1, 2, 0)
        drawn = by_block[1:] + shared
        drawn[:, 1:] += drawn[:, :1]
        means = means if len(means) > drawn.shape[1] else means[:1]
        others = (means[:, 1:] + means[:, :1]).T[:, :, None]
        others[:, 0] = 0.0
        return cls(rate(drawn), rate(others + drawn[:, :1].mean(axis=2, keepdims=True)))

    @classmethod
    def of_arms(cls, draws: Floats) -> Self:
        """One that is alike in all contexts, from (arms, draws) or (arms,)."""
        drawn = draws.reshape(len(draws), 1, -1)
        some = np.sort(drawn[:, :, :_FOR_A_MEDIAN])
        return cls(drawn, some[:, :, [some.shape[2] // 2]])

    @property
    def plain(self) -> Floats:
        """(arms, draws), for a visitor with no context."""
        return self.drawn[:, 0]

    @property
    def typical(self) -> float:
        """Over the arms."""
        return float(self.others[:, 0].mean())

    def __mul__(self, other: "Profile") -> "Profile":
        return Profile(self.drawn * other.drawn, self.others * other.others)

    def __add__(self, other: "Profile") -> "Profile":
        return Profile(self.drawn + other.drawn, self.others + other.others)

    def __getitem__(self, arms: Ints) -> "Profile":
        return Profile(self.drawn[arms], self.others[arms])

    def logs(self) -> LogLinear:
        drawn, others = (np.log(own.clip(min=1e-300)) for own in (self.drawn, self.others))
        drawn[:, 1:] -= drawn[:, :1]
        draws = np.concatenate([np.zeros_like(drawn[:1]), drawn]).transpose(2, 0, 1)
        return LogLinear(draws, (others - others[:, :1])[:, :, 0].T)


@dataclass
class Sampling:
    """What to draw. Each call of `noise` gives new values, and each `Sampling` the same ones."""

    columns: Ints
    count: int
    _calls: int = 0

    def noise(self, *shape: int) -> Floats:
        """(*shape, count) standard normal values."""
        self._calls += 1
        return paired_noise(int(np.prod(shape)), self.count, self._calls).reshape(*shape, -1)
