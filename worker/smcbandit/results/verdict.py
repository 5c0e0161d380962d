"""How a campaign stands, in a few words: "Verdicts" in docs/results.md."""

from typing import Literal, NamedTuple

from smcbandit.wire.decisions import SERVED_STATES, Arm, Decision

Kind = Literal["won", "ahead", "close", "early", "none"]

# People look again and again, so 95% would crown one of two equal arms in many campaigns.
WON_PROBABILITY, WON_EVENTS = 0.98, 100
AHEAD_PROBABILITY, AHEAD_EVENTS = 0.8, 30
CLOSE_EVENTS = 500  # for each arm
_FAR_AHEAD = 10  # times the next best, whose rate is then too small to be known


class Verdict(NamedTuple):
    """The arm's name is users' text, so it is kept apart from our words."""

    kind: Kind
    words: str
    arm: str | None = None


def verdict_on(decision: Decision) -> Verdict:
    served = {name: arm for name, arm in decision.arms.items() if arm.state in SERVED_STATES}
    if decision.status == "scheduled":
        return Verdict("none", "not started")
    if not served:
        return Verdict("none", "no arm is served")
    leader = max(served, key=lambda name: served[name].probability_best)
    if len(served) == 1:
        return Verdict("none", "is the only arm served", name_of(decision, leader))
    verdict = _by_evidence(decision, served, leader)
    if decision.winner and (verdict.kind, leader) != ("won", decision.winner):
        kind: Kind = "ahead" if verdict.arm and leader == decision.winner else "close"
        return Verdict(kind, "was chosen, unproven", name_of(decision, decision.winner))
    return verdict


def name_of(decision: Decision, arm_id: str) -> str:
    arm = decision.arms.get(arm_id)
    return (arm and arm.text) or arm_id


def worth_of(arm: Arm) -> float:
    """Of an impression. An arm that the model lacks has only its counts to go by."""
    return arm.worth.estimate if arm.worth else arm.ctr * arm.value


def depends_on_visitor(decision: Decision) -> bool:
    shares = [each.allocation for each in decision.segments if each.allocation]
    return len({max(own, key=own.__getitem__) for own in shares}) > 1


def _by_evidence(decision: Decision, served: dict[str, Arm], leader: str) -> Verdict:
    chance, name = served[leader].probability_best, name_of(decision, leader)
    events = _events(decision)  # a prior alone can make an arm look certain
    if chance >= WON_PROBABILITY and events >= WON_EVENTS:
        if depends_on_visitor(decision):
            return Verdict("ahead", "is best overall, but not for every visitor", name)
        runner_up = max(worth_of(arm) for other, arm in served.items() if other != leader)
        if (best := worth_of(served[leader])) >= _FAR_AHEAD * runner_up:
            return Verdict("won", "has won by far", name)
        return Verdict("won", f"has won: {best / runner_up - 1:+.0%}", name)
    if chance >= AHEAD_PROBABILITY and events >= AHEAD_EVENTS:
        return Verdict("ahead", "is ahead", name)
    if events >= CLOSE_EVENTS * len(served):
        return Verdict("close", "too close to call")
    if decision.status == "ended":
        return Verdict("none", "ended too early to tell")
    return Verdict("early", "too early")


def _events(decision: Decision) -> int:
    """Of the kind that the goal rests on."""
    conversions = sum(arm.conversions for arm in decision.arms.values())
    if decision.goal == "conversions" or (decision.goal == "value" and conversions):
        return conversions
    return sum(arm.clicks for arm in decision.arms.values())
