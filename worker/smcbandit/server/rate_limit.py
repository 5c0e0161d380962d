"""How fast one address may send to the public listener."""

from collections import OrderedDict
from ipaddress import IPv6Address

_BURST_MS = 10_000
_MOST_ADDRESSES = 100_000


class RateLimit:
    """Each address has a time by which all that it has sent is paid for."""

    def __init__(self, per_second: int) -> None:
        self._cost_ms = 1000 / per_second
        self._paid_by_ms: OrderedDict[object, float] = OrderedDict()  # the least recent first
        self._last_ms = 0

    def wait_ms(self, address: str, now_ms: int) -> float:
        """0 if it may send now."""
        if now_ms < self._last_ms - _BURST_MS:  # the clock was set back
            self._paid_by_ms.clear()
        self._last_ms = now_ms
        owed_ms = self._paid_by_ms.get(_holder_of(address), now_ms) - now_ms
        return max(owed_ms + self._cost_ms - _BURST_MS, 0)

    def charge(self, address: str, count: int, now_ms: int) -> None:
        paid_by_ms = max(self._paid_by_ms.pop(holder := _holder_of(address), now_ms), now_ms)
        self._paid_by_ms[holder] = paid_by_ms + count * self._cost_ms
        if len(self._paid_by_ms) > _MOST_ADDRESSES:
            self._paid_by_ms.popitem(last=False)


def _holder_of(address: str) -> object:
    """One home has a whole /64 of IPv6."""
    try:
        parsed = IPv6Address(address) if ":" in address else None
    except ValueError:
        parsed = None
    if parsed is None:
        return address[:64]  # a proxy may have passed on any text
    return str(parsed.ipv4_mapped) if parsed.ipv4_mapped else int(parsed) >> 64
