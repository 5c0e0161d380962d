"""Judges a run from its topics alone, with none of the worker's code."""

import json
import operator
from collections import Counter, defaultdict

import msgpack

TOTALS = "impressions", "clicks", "conversions", "total_value"


class BrokenPromiseError(AssertionError):
    pass


def naive_count(impression_records, click_records, conversion_records, deletions):
    """`deletions` has the times at which each campaign was deleted."""

    def events(records):
        decoded = (msgpack.unpackb(record.value) for record in records)
        return [event for value in decoded for event in (value if type(value) is list else [value])]

    arms = {
        key_of(e): (e["campaign_id"], e["arm_id"])
        for e in events(impression_records)
        if e["ts_ms"] >= max(deletions[e["campaign_id"]], default=0)
    }
    clicked = {key_of(e): e.get("value", 1.0) for e in events(click_records) if key_of(e) in arms}
    bought = {
        (key_of(e), e.get("conversion_id")): e["value"]
        for e in events(conversion_records)
        if key_of(e) in clicked
    }
    totals = defaultdict(lambda: [0] * len(TOTALS))
    for column, found in enumerate(
        [[(key, 0) for key in arms], clicked.items(), [(key, v) for (key, _), v in bought.items()]]
    ):
        for key, value in found:
            totals[arms[key]][column] += 1
            totals[arms[key]][-1] += value
    return {cell: tuple(own) for cell, own in totals.items()}


def key_of(event):
    """The simulated servers never use an id twice."""
    return event["impression_id"]


def totals_in(decisions):
    return {
        (decision["campaign_id"], name): tuple(arm[total] for total in TOTALS)
        for decision in decisions
        for name, arm in decision["arms"].items()
    }


def rank(decision):
    return decision["epoch"], decision["sequence"]


class Checker:
    """A client that runs from the start, and sees every record."""

    def __init__(self):
        self.ruling, self._known, self._ids, self._claimed = {}, {}, {}, {}
        self._ranks, self._deletions = {}, Counter()

    def observe(self, topic, partition, record):
        if topic == "smcbandit-state" and record.key.endswith(b"/claim"):
            epoch = json.loads(record.value)["base"] + record.offset
            self._claimed[partition] = max(self._claimed.get(partition, 0), epoch)
        if topic == "campaigns" and record.value is None:
            self._deletions[record.key.decode()] += 1
        if topic == "decisions" and record.value is None:
            last = self.ruling.pop(record.key.decode(), {})
            if last.get("arms") and not self._deletions[record.key.decode()]:
                raise BrokenPromiseError(f"{record.key} left, and no one had deleted it")
        elif topic == "decisions":
            self._observe_decision(partition, record)

    def _observe_decision(self, partition, record):
        decision = msgpack.unpackb(record.value)
        campaign = decision["campaign_id"]
        if self._ids.setdefault((campaign, decision["decision_id"]), decision) != decision:
            raise BrokenPromiseError(f"two decisions have the id {decision['decision_id']}")
        if rank(decision) < self._ranks.get(campaign, (0, 0)):
            return
        self._ranks[campaign] = rank(decision)
        self.ruling[campaign], totals = decision, totals_in([decision])
        for cell, known in self._known.items():
            now = totals.get(cell, (0,) * len(TOTALS))
            # An arm's name ends in the number of deletions before it.
            is_kept = cell[0] == campaign and cell[1][1:] == str(self._deletions[campaign])
            if is_kept and any(map(operator.lt, now, known)):
                raise BrokenPromiseError(f"the client went back from {known} to {now} for {cell}")
        # What an owner had in flight when the next one claimed, that one cannot know of.
        if decision["epoch"] >= self._claimed.get(partition, 0):
            self._known |= totals

    def conclude(self, expected, compacted_decisions):
        fresh = [msgpack.unpackb(record.value) for record in compacted_decisions]
        for who, decisions in (("running", self.ruling.values()), ("new", fresh)):
            if (found := totals_in(decisions)) != expected:
                raise BrokenPromiseError(f"a {who} client has {found}, and not {expected}")

    def check_terms(self, terms_of):
        for name, decision in self.ruling.items():
            found = {(decision["status"], arm["cap"]) for arm in decision["arms"].values()}
            if not found <= {terms_of(name)}:
                raise BrokenPromiseError(f"{name} has {found}, and not {terms_of(name)}")
