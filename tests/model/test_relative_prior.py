import numpy as np
import pytest

from smcbandit import Bandit
from tests.support.events import MINUTE, T0

ARMS = [{"id": "a", "prior": {"lift": 0.3}}, "b", {"id": "c", "prior": "dull"}]
SPEC = {"arms": ARMS, "classes": {"dull": {"lift": -0.2}}}


def rates(bandit):
    return np.array([(own.low * own.high) ** 0.5 for own in bandit.estimates().values()])


@pytest.mark.parametrize("level", [0.001, 0.02])
def test_a_lift_holds_at_whatever_level_the_campaign_turns_out_to_have(level):
    bandit = Bandit.from_spec(SPEC | {"arms": [*ARMS, "seen"]}, seed=1)
    assert bandit.allocation()["a"] > 0.5
    bandit.update(T0, [("seen", None, 200 / level, 200)])
    found = rates(bandit)
    assert found[:3] / found[1] == pytest.approx([1.3, 1, 0.8], rel=0.08)
    assert level / 2 < found[1] < 2 * level


def test_evidence_overrules_it_and_removing_an_arm_leaves_the_others_theirs():
    bandit = Bandit.from_spec(SPEC, seed=1)
    for step in range(10):
        bandit.update(
            T0 + step * MINUTE,
            [(k, None, 20_000, n) for k, n in zip("abc", (200, 250, 300), strict=True)],
        )
    assert rates(bandit) == pytest.approx([0.01, 0.0125, 0.015], rel=0.04)
    bandit.remove_arm("a")
    assert rates(bandit) == pytest.approx([0.0125, 0.015], rel=0.04)


def test_a_lift_of_zero_is_no_prior():
    plain, stated = (
        Bandit.from_spec({"arms": ["a", arm]}, seed=1)
        for arm in ("b", {"id": "b", "prior": {"lift": 0}})
    )
    assert plain.allocation() == stated.allocation() == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (SPEC | {"model": "beta"}, "`lift` is for model adaptive, not beta"),
        ({"prior": {"lift": 0.1, "alpha": 2}}, "takes no other key"),
        ({"prior": [{"lift": 0.1}, {"alpha": 2, "beta": 9}]}, "cannot be part of a mixture"),
        ({"prior": {"lift": -1}}, "-0.99"),
    ],
)
def test_a_lift_that_cannot_be_used_is_refused(spec, message):
    with pytest.raises(ValueError, match=message):
        Bandit.from_spec(spec)
