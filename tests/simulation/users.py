"""Those who write to the fake cluster: ad servers, and an operator."""

import msgpack

from smcbandit.transport.partitioning import home_partition
from tests.support.events import MINUTE, SECOND

CAMPAIGNS = ("first", "second", "third", "fourth")
SERVERS, STAGGER_MS = 3, 15 * SECOND
_FAST_CLOCK = "third"  # never deleted, since its events would be stamped after that
_QUIET_MS = 45 * SECOND  # after a deletion, for the workers to hear of it


class AdServers:
    """With repeats, orphans, clicks that come first, and disorder within the lateness."""

    def __init__(self, cluster, rng, happens):
        self._cluster, self._rng, self._happens = cluster, rng, happens
        self._coming, self._sent = [], 0
        self._cut_off_until_ms = self._fast_until_ms = 0

    @property
    def are_done(self):
        return not self._coming

    def serve(self, now_ms, deletions):
        if self._happens("wrong clock", 0.03):
            self._fast_until_ms = now_ms + 45 * SECOND
        for number in range(12):
            name = CAMPAIGNS[number % len(CAMPAIGNS)]
            if now_ms >= max(deletions[name], default=0) + _QUIET_MS:
                self._visit(now_ms, name, generation=len(deletions[name]))
        for _ in range(
            70 if now_ms < self._fast_until_ms else 0
        ):  # most of its partition's records
            self._visit(now_ms, _FAST_CLOCK, generation=0, skew_ms=50 * MINUTE)

    def send(self, now_ms, omit_campaigns):
        """After an outage each server flushes its own events in order, one after another."""
        if now_ms >= self._cut_off_until_ms + SERVERS * STAGGER_MS and self._happens(
            "cut off", 0.03
        ):
            self._cut_off_until_ms = now_ms + int(self._rng.integers(MINUTE, 5 * MINUTE))
        if self._cluster.is_down:
            self._cut_off_until_ms = max(self._cut_off_until_ms, now_ms + 1)
        waiting = []
        for each in sorted(self._coming, key=lambda each: each[0]):
            due_ms, server, topic, event = each
            place = topic, home_partition(event["campaign_id"], self._cluster.partitions)
            due_ms = max(due_ms, self._cut_off_until_ms + server * STAGGER_MS)
            # A router that cannot write one partition sends no later outcome to the others.
            is_routed = omit_campaigns and topic != "impressions"
            places = [(topic, n) for n in range(self._cluster.partitions)] if is_routed else [place]
            if due_ms > now_ms or self._cluster.leaderless.intersection(places):
                waiting.append(each)
            elif is_routed and self._rng.random() < 0.9:
                for place in places:
                    self._cluster.append(*place, b"", msgpack.packb(event | {"campaign_id": None}))
            else:
                self._cluster.append(*place, event["campaign_id"].encode(), msgpack.packb(event))
        self._coming = waiting

    def _visit(self, now_ms, name, generation, skew_ms=0):
        rng, self._sent = self._rng, self._sent + 1
        ids = {"impression_id": self._sent, "campaign_id": name}
        ts_ms = now_ms - int(rng.integers(20 * SECOND)) + skew_ms
        shown = {"arm_id": f"{'ab'[rng.integers(2)]}{generation}", "context": {"k": self._sent % 3}}
        events = [("impressions", ids | shown | {"ts_ms": ts_ms})]
        events *= rng.choice([0, 1, 2], p=[0.05, 0.85, 0.1])
        click = ids | {"ts_ms": ts_ms + int(rng.integers(-SECOND, 80 * SECOND))}
        click |= {"value": 0.25} if name == "first" else {}
        events += [("clicks", click)] * rng.choice([0, 1, 3], p=[0.7, 0.25, 0.05])
        if "conversions" in self._cluster.inputs:
            events += [("conversions", ids | each) for each in self._sales(click["ts_ms"])]
        self._coming += [
            (e["ts_ms"] - skew_ms + int(rng.integers(20 * SECOND)), rng.integers(SERVERS), topic, e)
            for topic, e in events
        ]

    def _sales(self, click_ms):
        orders = [None, None, "x", "y", "x"][: self._rng.choice([0, 1, 5], p=[0.7, 0.2, 0.1])]
        for order in orders:
            ts_ms = click_ms + int(self._rng.integers(-SECOND, 2 * MINUTE))
            yield {"ts_ms": ts_ms, "conversion_id": order, "value": self._sent % 7 / 2}


class Operator:
    def __init__(self, cluster, rng, happens):
        self._cluster, self._rng, self._happens = cluster, rng, happens
        self.records = {name: {} for name in (*CAMPAIGNS, "*")}
        self.deletions = {name: [] for name in CAMPAIGNS}

    def act(self, now_ms):
        if self._cluster.is_down:
            return
        key = self._rng.choice(list(self.records)).item()
        record, controls = self.records[key], self.records[key].get("controls", {})
        if self._happens("spec", 0.1):
            features = {"k": "categorical"} if self._rng.random() < 0.5 else {}
            record = record | {
                "cap": self._rng.choice([0.7, 0.8, 0.9]).item(),
                "features": features,
            }
            if "conversions" in self._cluster.inputs:
                record["goal"] = self._rng.choice(["clicks", "conversions", "value"]).item()
        elif self._happens("pause", 0.1):
            status = self._rng.choice(["paused", "frozen", "active"]).item()
            record = record | {"controls": controls | {"status": status}}
        elif self._happens("reset", 0.05):
            record = record | {"controls": controls | {"reset_ms": now_ms}}
        elif key not in ("*", _FAST_CLOCK) and self._happens("deletion", 0.07):
            self.deletions[key].append(now_ms)
            record = None
        else:
            return
        self.records[key] = record or {}
        self._cluster.append("campaigns", 0, key.encode(), record and msgpack.packb(record))

    def terms_of(self, name):
        """The status and the cap that it should end with."""
        records = self.records["*"], self.records[name]
        statuses = {each.get("controls", {}).get("status") for each in records}
        status = next((each for each in ("paused", "frozen") if each in statuses), "active")
        return status, (records[0] | records[1]).get("cap", 1.0)
