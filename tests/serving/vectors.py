"""Writes schemas/conformance.json, by which other languages check their serving code."""

import msgspec
import numpy as np

from smcbandit.serving.chooser import Chooser, Request
from smcbandit.serving.draws import Levels
from smcbandit.serving.rule import Rule
from smcbandit.wire.decisions import Encoding, SegmentAllocation
from tests.support.decisions import decision
from tests.support.environment import ROOT

PATH = ROOT / "schemas" / "conformance.json"
SUMMER_NIGHT, WINTER_NOON = 1_783_207_800_000, 1_767_265_200_000

ALLOCATION = {"a": 0.62, "b": 0.3, "c": 0.05, "é": 0.03}
FLOORS = {name: {"floor": 0.02, "ctr": 0.04 - 0.01 * n} for n, name in enumerate(ALLOCATION)}
AWAY = {"p": {"state": "paused"}, "r": {"state": "retired"}, "i": {"state": "idle"}}
VISITOR = [
    Encoding("device", "categorical", [1, 2, 4], ["phone", "3", "true"]),
    Encoding("age", "numeric", [3], centre=40.0, width=10.0),
]
TIME = [
    Encoding("hour", "hour_of_day", [1, 2, 3, 4]),
    Encoding("day", "day_of_week", [*range(5, 12)]),
]
READY = {"a": 0.1, "b": 0.2, "c": 0.3, "é": 0.4}
SEGMENTS = [SegmentAllocation({"device": "phone", "age": 40.0}, READY)]

ELIGIBLE = [None, ["é", "c", "b"], ["c", "é", "c"], ["a", "new", "p", "i"], ["a"], ["p", "r"]]
CONTEXTS = [
    None,
    {},
    {"device": "phone", "age": 41},
    {"device": "phone", "age": 67.5},
    {"device": 3, "age": -1e9},
    {"device": True, "age": "old"},
    {"device": "watch", "other": 1},
]
SITES = [
    None,
    {"device": "phone", "age": 41, "site": "unknown.example"},
    {"device": "phone", "age": 41, "site": "news.example"},
    {"device": "watch", "site": 17},
]


def rare_levels():
    """One of the features also has levels with columns."""
    sites = np.array([[-400.0, 0, 300, 90], [50, -350, 0, 420]])
    return [
        Levels("site", ["news.example", "17"], np.ones(2), sites),
        Levels("device", ["watch"], np.ones(1), np.array([[0.0, 250, -100, 0]])),
    ]


def scores(columns):
    """Spread without a random generator, whose stream a new NumPy could change."""
    numbers = np.arange(16 * 4 * columns).reshape(16, 4, columns)
    return (numbers**3 * 7919 + numbers) % 1009 + 150 * np.arange(4)[::-1, None] / columns


def cases():
    """Each decision, with the contexts and times to ask about."""
    plain, arms = [(None, WINTER_NOON)], FLOORS | AWAY
    visitors = [(context, WINTER_NOON) for context in CONTEXTS]
    sites = [(context, WINTER_NOON) for context in SITES]
    capped = {name: own | {"cap": 0.4} for name, own in FLOORS.items()} | AWAY
    capped["c"] = capped["c"] | {"cap": 0.1}
    pinned = {"b": {"state": "pinned", "floor": 1.0}}
    valued = arms | {"é": FLOORS["é"] | {"value": 5.0}}
    by_visitor = {"features": VISITOR, "segments": SEGMENTS}
    by_time = {"features": TIME, "timezone": "Asia/Kolkata"}
    by_time["segments"] = [SegmentAllocation({"hour": "16", "day": "thu"}, READY)]
    return {
        "plain": (decision(ALLOCATION, arms, scores(1)), plain),
        "caps and a holdout": (
            decision({**READY, "c": 0.1, "a": 0.3}, capped, scores(1), holdout_share=0.3),
            plain,
        ),
        "pinned": (decision({"a": 0.0, "b": 1.0, "c": 0.0, "é": 0.0}, pinned, scores(1)), plain),
        "paused": (decision({}, arms, status="paused"), plain),
        "context": (decision(ALLOCATION, arms, scores(5), **by_visitor), visitors),
        "effects": (decision(ALLOCATION, arms, scores(5), rare_levels(), **by_visitor), sites),
        "only effects": (decision(ALLOCATION, arms, scores(1), rare_levels()), sites[:3]),
        "no draws": (decision(ALLOCATION, valued, **by_visitor), visitors[2:4]),
        "time": (
            decision(ALLOCATION, arms, scores(12), **by_time),
            [*plain, ({"hour": 3}, SUMMER_NIGHT)],
        ),
    }


def answer(made, context, ts_ms, eligible):
    rule, allowed = Rule(made), eligible and tuple(eligible)
    arms, learned, holdout = rule.shares(rule.segment(context, ts_ms), allowed)
    users = {}
    for user in ("u1", "u2", "u3", "17", "ü") if arms else ():
        choice = Chooser(made).choose(Request("c", context, allowed, user, ts_ms), uniform=None)
        users[user] = [choice.arm_id, round(choice.propensity, 12), bool(choice.holdout)]
    return {
        "context": context,
        "ts_ms": ts_ms,
        "eligible": eligible,
        "shares": {arm: round(share, 12) for arm, share in zip(arms, learned, strict=True)},
        "holdout_shares": {
            arm: round(share, 12) for arm, share in zip(arms, holdout, strict=False)
        },
        "users": users,
    }


def text():
    """One question a line, so that a change shows plainly in a diff."""
    groups = []
    for name, (made, asked) in cases().items():
        answers = [answer(made, *each, eligible) for each in asked for eligible in ELIGIBLE]
        lines = b",\n".join(map(msgspec.json.encode, answers))
        head = b'{"name":"%s",\n"decision":%s,\n' % (name.encode(), msgspec.json.encode(made))
        groups.append(head + b'"cases":[\n%s\n]}' % lines)
    return b"[\n%s\n]\n" % b",\n".join(groups)


if __name__ == "__main__":
    PATH.write_bytes(text())
