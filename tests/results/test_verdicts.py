import pytest

from benchmarks.verdicts import share_won
from smcbandit.results import verdict
from smcbandit.results.remarks import remarks
from smcbandit.results.verdict import verdict_on
from smcbandit.wire.decisions import SegmentAllocation, Worth
from tests.support.decisions import decision

BY_DEVICE = [
    SegmentAllocation({"device": "phone"}, {"a": 0.9, "b": 0.1}),
    SegmentAllocation({"device": "desktop"}, {"a": 0.1, "b": 0.9}),
]


def pair(chance, clicks=100, shares=(0.16, 0.84), a=(), b=(), **fields):
    arms = {
        "a": {"ctr": 0.050, "probability_best": 1 - chance, **dict(a)},
        "b": {"ctr": 0.059, "probability_best": chance, "clicks": clicks, "text": "B", **dict(b)},
    }
    return decision(dict(zip("ab", shares, strict=True)), arms, **fields)


SALES = {
    "a": {"worth": Worth(2.0, 1, 3), "conversions": 60},
    "b": {"worth": Worth(3.0, 2, 4), "conversions": 60},
}


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (pair(0.99), ("won", "has won: +18%", "B")),
        (pair(0.99, status="ended", winner="b"), ("won", "has won: +18%", "B")),
        (pair(0.99, 0, goal="value", **SALES), ("won", "has won: +50%", "B")),
        (
            pair(0.99, segments=BY_DEVICE),
            ("ahead", "is best overall, but not for every visitor", "B"),
        ),
        (pair(0.97), ("ahead", "is ahead", "B")),
        (pair(0.1), ("ahead", "is ahead", "a")),
        (pair(0.99, 99), ("ahead", "is ahead", "B")),
        (pair(1.0, 0), ("early", "too early", None)),  # by an editor's prior
        (pair(1.0, 5000, goal="conversions"), ("early", "too early", None)),
        (pair(0.6, 999), ("early", "too early", None)),
        (pair(0.6, 1000), ("close", "too close to call", None)),
        (pair(0.6, status="ended", winner="b"), ("close", "was chosen, unproven", "B")),
        (pair(0.99, status="ended", winner="a"), ("close", "was chosen, unproven", "a")),
        (pair(0.5, 0, status="ended"), ("none", "ended too early to tell", None)),
        (pair(0.5, status="scheduled"), ("none", "not started", None)),
        (pair(1.0, a={"state": "paused"}), ("none", "is the only arm served", "B")),
        (pair(1.0, a={"ctr": 0.0}), ("won", "has won by far", "B")),
    ],
)
def test_each_verdict(made, expected):
    assert verdict_on(made) == expected


@pytest.mark.parametrize(
    ("made", "start", "cause"),
    [
        (pair(0.33), "'B' has 84% of the traffic with a 33% chance", "not to show certainty"),
        (pair(0.33, b={"state": "pinned"}), "'B' has 84%", "it is pinned"),
        (pair(0.33, b={"floor": 0.84}), "'B' has 84%", "its floor"),
        (pair(0.99, shares=(0.5, 0.5), b={"cap": 0.5}), "'a' has 50%", "caps hold"),
        (pair(0.33, segments=BY_DEVICE), "'B' has 84%", "the arm that suits them"),
        (pair(0.8), "stopping now", ""),
    ],
)
def test_a_share_far_from_its_chance_is_explained_by_its_cause(made, start, cause):
    remark = next(remarks(made))
    assert (remark.startswith(start), cause in remark) == (True, True)


@pytest.mark.slow
def test_equal_arms_seldom_have_a_winner_however_often_one_looks(monkeypatch):
    assert share_won("ab", gain=0.0, campaigns=60) <= 0.05
    monkeypatch.setattr(verdict, "WON_PROBABILITY", 0.9)
    assert share_won("ab", gain=0.0, campaigns=60) > 0.05


@pytest.mark.slow
def test_an_arm_that_is_twice_as_good_usually_wins_and_the_other_never():
    assert share_won("b", gain=1.0, campaigns=20) >= 0.8
    assert share_won("a", gain=1.0, campaigns=20) == 0
