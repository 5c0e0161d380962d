"""A campaign's shares over time, in a bounded space."""

from smcbandit.wire.decisions import Decision

MOST_POINTS = 160
_WHOLE = 250  # a share is kept in a byte


class ShareHistory:
    """When it is full it drops every other point, and from then on keeps them as far apart."""

    def __init__(self) -> None:
        self.times_ms: list[int] = []
        self._shares: dict[str, bytearray] = {}  # by arm, one for each time
        self._step_ms = 1

    def add(self, decision: Decision) -> None:
        times = self.times_ms
        ts_ms = max([decision.ts_ms, *times[-1:]])  # two owners' clocks may differ
        if len(times) > 1 and times[-1] - times[-2] < self._step_ms:
            self._keep(slice(-1))  # the last point is always the newest
        elif len(times) >= MOST_POINTS:
            self._keep(slice(None, None, 2))
            self._step_ms = max((ts_ms - times[0]) // len(self.times_ms), 1)
        self._shares = {
            name: self._shares.get(name) or bytearray(len(self.times_ms)) for name in decision.arms
        }
        for name, own in self._shares.items():
            own.append(round(_WHOLE * decision.allocation.get(name, 0.0)))
        self.times_ms.append(ts_ms)

    def busiest(self, count: int) -> dict[str, list[float]]:
        """The arms with the most traffic, then and now, in the decision's order."""
        ranked = sorted(self._shares, key=lambda name: -_prominence(self._shares[name]))
        chosen = set(ranked[:count])
        return {k: [n / _WHOLE for n in own] for k, own in self._shares.items() if k in chosen}

    def _keep(self, points: slice) -> None:
        self.times_ms = self.times_ms[points]
        self._shares = {name: own[points] for name, own in self._shares.items()}


def _prominence(shares: bytearray) -> float:
    return sum(shares) / len(shares) + shares[-1]
