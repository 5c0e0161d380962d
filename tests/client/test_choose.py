import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations

import pytest
from scipy import stats

from smcbandit.serving import chooser, sampling
from smcbandit.wire.decisions import Encoding
from tests.support.decisions import decision, feed, offline_client, ranked

SHARES = {"a": 0.6, "b": 0.3, "c": 0.1}
SURE = {"a": 0.9, "b": 0.05, "c": 0.05}
FLOORS = {name: {"floor": 0.05} for name in SURE}


@pytest.fixture
def client_of(monkeypatch):
    return partial(offline_client, monkeypatch)


def propensities(client, **arguments):
    choices = [client.choose("c", **arguments) for _ in range(600)]
    return {choice.arm_id: choice.propensity for choice in choices}


def fits(choices):
    """Whether the arms came as often as their propensities say."""
    counts = Counter((choice.arm_id, choice.propensity) for choice in choices)
    expected = [len(choices) * propensity for _, propensity in counts]
    return stats.chisquare(list(counts.values()), expected).pvalue > 0.001


@pytest.mark.parametrize("by_user", [False, True])
def test_arms_come_as_often_as_their_propensities_say(client_of, by_user):
    client = client_of(decision(SHARES, holdout_share=0.3))
    choices = [client.choose("c", user_id=user if by_user else None) for user in range(30_000)]
    assert fits(choices)
    expected = {arm: 0.7 * share + 0.1 for arm, share in SHARES.items()}
    assert {choice.arm_id: choice.propensity for choice in choices} == pytest.approx(expected)
    held_out = Counter(choice.arm_id for choice in choices if choice.holdout)
    assert list(held_out.values()) == pytest.approx([3000] * 3, rel=0.07)
    assert {(choice.decision_id, choice.source) for choice in choices} == {("1-1", "fresh")}


def test_a_race_that_is_not_exponential_is_caught(client_of, monkeypatch):
    monkeypatch.setattr(sampling.math, "log", lambda number: number - 1)
    client = client_of(decision(SHARES))
    assert not fits([client.choose("c", user_id=user) for user in range(30_000)])


def test_users_keep_their_arm_unless_the_shares_must_move_them(client_of):
    even = {str(arm): 0.1 for arm in range(10)}
    client = client_of(decision(even))
    before = [client.choose("c", user_id=user).arm_id for user in range(10_000)]
    assert before[:99] == [client.choose("c", user_id=str(user)).arm_id for user in range(99)]
    feed(client, decision(even | {"0": 0.12, "9": 0.08}, sequence=2))
    moved = sum(arm != client.choose("c", user_id=user).arm_id for user, arm in enumerate(before))
    # At least 2% must move. Cutting one number by cumulative shares would move 18%.
    assert 150 < moved < 450


@pytest.mark.parametrize("scores", [ranked(3, 1, 2), None], ids=["draws", "no draws"])
def test_without_the_best_arm_traffic_goes_to_the_best_eligible_one(client_of, scores):
    arms = FLOORS | {"c": {"floor": 0.05, "ctr": 0.02}}
    client = client_of(decision(SURE, arms, scores))
    assert propensities(client, eligible=["b", "c"]) == pytest.approx({"b": 0.05, "c": 0.95})


def test_a_cap_holds_when_targeting_leaves_fewer_arms(client_of):
    client = client_of(decision(SURE, FLOORS | {"c": {"cap": 0.2}}, ranked(3, 1, 2)))
    assert propensities(client, eligible={"b", "c"}) == pytest.approx({"b": 0.8, "c": 0.2})


def test_an_unseen_arm_gets_a_fair_trial_and_a_paused_one_nothing(client_of):
    away = {"p": {"state": "paused"}, "r": {"state": "retired"}, "7": {"state": "idle"}}
    client = client_of(decision(SURE, FLOORS | away, ranked(3, 2, 1)))
    assert propensities(client) == pytest.approx(SURE)
    found = propensities(client, eligible=["a", "b", "p", "r", "new", 7])
    assert found == pytest.approx({"a": 0.45, "b": 0.05, "new": 0.25, "7": 0.25})
    assert client.choose("c", eligible=["p", "r"]) is None
    assert client.choose("c", eligible=[]) is None


@pytest.mark.parametrize("status", ["paused", "scheduled"])
def test_a_campaign_that_is_not_running_shows_nothing(client_of, status):
    client = client_of(decision({}, FLOORS, status=status))
    assert client.choose("c", eligible=["a", "new"]) is None
    assert client.choose_many("c", 2) == []


def test_a_context_that_fits_no_feature_counts_as_missing(client_of):
    features = [Encoding("device", "categorical", [1], ["phone"]), Encoding("age", "numeric", [2])]
    client = client_of(
        decision(SHARES, None, [[[1, 0, 0], [0, 2, 0], [0, 0, 9]]], features=features)
    )
    for context, best in [
        ({"device": "phone"}, "b"),
        ({"age": 1}, "c"),
        ({"device": "watch", "other": object()}, "a"),
        ({"device": "phone", "age": float("nan")}, "b"),
        ({"device": ["phone"], "age": 1}, "c"),
    ]:
        assert propensities(client, context=context) == {best: 1}


def test_it_says_what_it_answered_from(client_of):
    client = client_of()
    assert client.choose("c") is None
    choice = client.choose("c", eligible=["x", "y", "x"])
    assert (choice.propensity, choice.decision_id, choice.source) == (0.5, None, "even")
    feed(client, decision(SHARES, expires_ms=1))
    assert client.choose("c").source == "stale"
    feed(client, None)
    assert client.choose("c", eligible=["x"]).source == "even"


def test_a_zombies_decisions_and_junk_are_ignored(client_of):
    owner, zombie = decision({"a": 1.0}, epoch=5), decision({"b": 1.0}, epoch=4, sequence=99)
    client = client_of(owner, zombie, b"\xc1junk")
    assert client.choose("c").arm_id == "a"
    assert client.stats().unreadable_decisions == 1
    feed(client, None, zombie)
    assert client.choose("c") is None
    feed(client, decision({"c": 1.0}, epoch=5, sequence=2))
    assert client.choose("c").arm_id == "c"


@pytest.mark.parametrize("by_user", [False, True])
def test_slots_get_distinct_arms_whose_propensities_multiply_to_the_pages(client_of, by_user):
    scores = ranked(3, 2, 1) * 6 + ranked(1, 3, 2) * 3 + ranked(2, 1, 3)
    client = client_of(decision(SHARES, None, scores, holdout_share=0.4))
    pages, chances = Counter(), {}
    for user in range(12_000):
        top, side = client.choose_many(
            "c", ["top", "side"], {"k": 1}, user_id=user if by_user else None
        )
        pages[top.arm_id, side.arm_id] += 1
        chances[top.arm_id, side.arm_id] = top.propensity * side.propensity
    assert (top.context, side.context) == ({"k": 1, "slot": "top"}, {"k": 1, "slot": "side"})
    assert pages.keys() == set(permutations("abc", 2))
    assert (
        stats.chisquare(list(pages.values()), [12_000 * chances[p] for p in pages]).pvalue > 0.001
    )
    assert len(client.choose_many("c", 5)) == 3


def test_threads_may_choose_while_decisions_and_plans_turn_over(client_of, monkeypatch):
    monkeypatch.setattr(chooser, "_MOST_PLANNED_ARMS", 5)
    client = client_of(decision({"0": 1.0}, decision_id="0", sequence=0))

    def serve(thread):
        choices = [client.choose("c", eligible=None if n % 2 else range(400)) for n in range(300)]
        return all(choice.arm_id == choice.decision_id for choice in choices[1::2])

    with ThreadPoolExecutor(4) as pool:
        consistent = pool.map(serve, range(4))
        for n in range(1, 400):
            feed(client, decision({str(n): 1.0}, decision_id=str(n), sequence=n))
        assert all(consistent)


def test_one_string_is_not_taken_for_a_list_of_letters(client_of):
    with pytest.raises(TypeError, match="eligible takes a list"):
        client_of().choose("c", eligible="ab")


def test_importing_it_loads_neither_scipy_nor_numba():
    code = "import sys, smcbandit.client; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "smcbandit" in loaded
    assert not loaded & {"scipy", "numba", "matplotlib"}
