"""Turns chances of winning into shares that keep every floor and cap: docs/serving.md.

These are plain lists, because NumPy costs more than it saves at a dozen arms.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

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
    shares, open_arms = list(caps), list(range(len(floors)))
    while open_arms:
        spare = total - sum([floors[arm] for arm in open_arms])
        for arm, won in zip(open_arms, wins(open_arms), strict=True):
            shares[arm] = floors[arm] + spare * won if spare > 0 else floors[arm]
        if not (over := [arm for arm in open_arms if shares[arm] > caps[arm]]):
            return shares
        for arm in over:
            shares[arm] = caps[arm]
            total -= caps[arm]
            open_arms.remove(arm)
    return [share + total / len(shares) for share in shares]


def even_split(arms: Mapping[str, Arm], names: Iterable[str]) -> Allocation:
    """Among those of the `arms`, as far as their floors and caps allow."""
    own = {name: arms[name] for name in names}
    floors, caps = [arm.floor for arm in own.values()], [arm.cap for arm in own.values()]
    return dict(zip(own, bounded(evenly, floors, caps), strict=True))
