"""Compares the traffic that was served with the shares that were published."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from smcbandit.serving.bounds import even_split
from smcbandit.wire.decisions import Decision

MEMORY_MS = 600_000  # long beside the seconds that a decision takes to reach an ad server
MISSED_IMPRESSIONS = 50  # chance alone misses this many once in 10**21 times
_NOISE_SDS = 3
_FEWEST_IMPRESSIONS = 200


@dataclass
class Account:
    counted: int = 0  # the arm's total at the last audit
    served: float = 0.0  # these two fade
    due: float = 0.0
    missed: float = 0.0  # due since it was last served
    missed_since_ms: int = 0

    @property
    def shortfall(self) -> float:
        """The share of its recent due that it missed, if that is beyond chance."""
        is_short = self.due - self.served > _NOISE_SDS * math.sqrt(self.due)
        is_notable = is_short and self.due >= MISSED_IMPRESSIONS
        return round(1 - self.served / self.due, 4) if is_notable else 0.0

    def take_new(self, total: int) -> int:
        new, self.counted = total - self.counted, total
        if new:
            self.missed = 0.0
        return new

    def enter(self, served: int, due: float, elapsed_ms: int, now_ms: int) -> None:
        kept = math.exp(-elapsed_ms / MEMORY_MS)
        self.served, self.due = kept * self.served + served, kept * self.due + due
        if not self.missed:
            self.missed_since_ms = now_ms
        if not served:
            self.missed += due

    def is_unserved(self, now_ms: int) -> bool:
        return self.missed >= MISSED_IMPRESSIONS and now_ms - self.missed_since_ms >= MEMORY_MS


def mismatch(accounts: Sequence[Account]) -> float:
    """The share of recent impressions that went to arms beyond their due, and beyond chance."""
    excess = sum(
        max(each.served - each.due - _NOISE_SDS * math.sqrt(each.due + 1), 0.0) for each in accounts
    )
    total = sum(each.served for each in accounts)
    return round(excess / total, 4) if total >= _FEWEST_IMPRESSIONS else 0.0


def dues(decision: Decision, served: Mapping[str, int]) -> dict[str, float]:
    """How the decision would have split those impressions."""
    total, shares = sum(served.values()), decision.allocation
    if held_out := decision.holdout_share:
        even = even_split(decision.arms, shares)
        shares = {k: (1 - held_out) * own + held_out * even[k] for k, own in shares.items()}
    return {name: total * shares.get(name, 0.0) for name in served}
