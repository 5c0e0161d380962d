"""Events with the fields that the client sends."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from smcbandit.wire.events import Click, Conversion, Impression
from smcbandit.wire.inputs import Input

_MEDIAN_DELAY_MS, _DELAY_LOG_SD = 5000, 1.0
_DEVICES, _REGIONS, _PAGES = 3, 5, 4
FEATURES = {
    name: [f"{name}-{level}" for level in range(count)]
    for name, count in [("device", _DEVICES), ("region", _REGIONS), ("page", _PAGES)]
}


class Packet(NamedTuple):
    source: Input
    campaign_id: str
    ts_ms: int
    value: bytes
    events: int


class ComingClicks:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._heap: list[tuple[int, str, str]] = []

    def add(self, impression: Impression, shown_ms: int) -> None:
        delay_ms = int(_MEDIAN_DELAY_MS * self._rng.lognormal(0, _DELAY_LOG_SD))
        ids = str(impression.impression_id), str(impression.campaign_id)
        heapq.heappush(self._heap, (shown_ms + delay_ms, *ids))

    def until(self, end_ms: int) -> Iterator[Click]:
        while self._heap and self._heap[0][0] < end_ms:
            ts_ms, impression_id, campaign_id = heapq.heappop(self._heap)
            yield Click(impression_id, campaign_id, ts_ms)


@dataclass
class Traffic:
    """Spread evenly over campaigns and arms, whose CTRs lie around 1%."""

    campaigns: int = 100
    arms: int = 10
    per_second: int = 50_000
    per_record: int = 1  # impressions; clicks are too rare to be batched as much
    with_context: bool = False
    with_conversions: bool = False  # every tenth click buys at once
    with_bare_clicks: bool = False  # they name no campaign
    prefix: str = "campaign"
    seed: int = 0

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.seed)
        self._rates = 0.01 * np.exp(self._rng.normal(0, 0.25, (self.campaigns, self.arms)))
        self._clicks = ComingClicks(self._rng)
        self.names = [f"{self.prefix}-{number}" for number in range(self.campaigns)]
        self._arm_ids = [f"arm-{number}" for number in range(self.arms)]

    def between(self, start_ms: int, end_ms: int) -> Iterator[Packet]:
        """Call it for one span after another, since clicks outlive theirs."""
        for from_ms in range(start_ms, end_ms, 1000):
            to_ms = min(from_ms + 1000, end_ms)
            yield from self._impressions(from_ms, to_ms)
            clicks = list(self._clicks.until(to_ms))
            sent = (
                replace(own, campaign_id=None) if self.with_bare_clicks else own for own in clicks
            )
            yield from pack_clicks(sent, self.per_record)
            yield from map(self._sale, clicks[::10] if self.with_conversions else ())

    def _sale(self, click: Click) -> Packet:
        ids, ts_ms = (click.impression_id, str(click.campaign_id)), int(click.ts_ms or 0)
        sale = Conversion(*ids, ts_ms, self._rng.lognormal(3), conversion_id=1)
        return Packet(Input.CONVERSIONS, ids[1], ts_ms, msgspec.msgpack.encode(sale), 1)

    def _impressions(self, start_ms: int, end_ms: int) -> Iterator[Packet]:
        rng, size = self._rng, self.per_record
        records = self.per_second * (end_ms - start_ms) // 1000 // size
        campaigns = np.resize(rng.permutation(self.campaigns), records).repeat(size)
        arms = rng.integers(self.arms, size=len(campaigns))
        times = np.sort(rng.integers(start_ms, end_ms, len(campaigns))).tolist()
        ids = rng.bytes(12 * len(campaigns)).hex()
        contexts = some_contexts(rng, len(arms)) if self.with_context else [None] * len(arms)
        rows = zip(campaigns.tolist(), arms.tolist(), times, contexts, strict=True)
        shown = [
            Impression(
                ids[24 * n : 24 * n + 24], self.names[c], self._arm_ids[a], ts, context, 0.1, "3-17"
            )
            for n, (c, a, ts, context) in enumerate(rows)
        ]
        for row in np.flatnonzero(rng.random(len(arms)) < self._rates[campaigns, arms]).tolist():
            self._clicks.add(shown[row], times[row])
        for start in range(0, len(shown), size):
            value = msgspec.msgpack.encode(
                shown[start : start + size] if size > 1 else shown[start]
            )
            yield Packet(
                Input.IMPRESSIONS, str(shown[start].campaign_id), times[start], value, size
            )


def some_contexts(rng: np.random.Generator, count: int) -> list[dict[str, object]]:
    columns = [rng.choice(levels, count).tolist() for levels in FEATURES.values()]
    return [dict(zip(FEATURES, levels, strict=True)) for levels in zip(*columns, strict=True)]


def pack_clicks(clicks: Iterator[Click], per_record: int) -> Iterator[Packet]:
    groups: dict[tuple[str, int], list[Click]] = defaultdict(list)
    for number, click in enumerate(clicks):
        groups[str(click.campaign_id), number * (per_record == 1)].append(click)
    for (campaign_id, _), own in groups.items():
        value = msgspec.msgpack.encode(own if per_record > 1 else own[0])
        yield Packet(Input.CLICKS, campaign_id, int(own[0].ts_ms or 0), value, len(own))
