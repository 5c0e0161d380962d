"""Turns chances of winning into shares that keep every floor and cap: docs/serving.md.

These are plain lists, because NumPy costs more than it saves at a dozen arms.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from operator import gt

from smcbandit.wire.decisions import Allocation, Arm

# Given some of the arms, by position: how their traffic should be divided. It sums to one.
Wins = Callable[[Sequence[int]], Sequence[float]]


def evenly(arms: Sequence[int]) -> list[float]:
    return [1 / len(arms)] * len(arms)


def bounded(
    wins: Wins, floors: Sequence[float], caps: Sequence[float], total: float = 1.0
) -> list[float]:
    """Each arm gets its floor, and the rest of `total` goes by `wins`.

    An arm that passes its cap is held there, and the others compete again without it. So its excess
    goes to the next best arm. If the caps cannot cover the total, the shortfall is spread evenly.
    """
    shares = list(caps)
    open_arms: Sequence[int] = range(len(floors))
    while open_arms:
        spare = max(total - sum(floors), 0.0)
        won = [floor + spare * own for floor, own in zip(floors, wins(open_arms), strict=True)]
        if not any(is_over := list(map(gt, won, caps))):
            if len(won) == len(shares):
                return won
            for arm, share in zip(open_arms, won, strict=True):
                shares[arm] = share
            return shares
        total -= sum(compress(caps, is_over))
        stays = [not each for each in is_over]
        open_arms = list(compress(open_arms, stays))
        floors, caps = list(compress(floors, stays)), list(compress(caps, stays))
    return [share + total / len(shares) for share in shares]


def even_split(arms: Mapping[str, Arm], names: Iterable[str]) -> Allocation:
    """Among those of the `arms`, as far as their floors and caps allow."""
    own = {name: arms[name] for name in names}
    floors, caps = [arm.floor for arm in own.values()], [arm.cap for arm in own.values()]
    return dict(zip(own, bounded(evenly, floors, caps), strict=True))
