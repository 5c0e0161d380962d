"""What else to know of a campaign: its state, its troubles, and why its shares are as they are."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from smcbandit.results.verdict import depends_on_visitor, name_of
from smcbandit.wire.decisions import HOLDS, Decision, Goal, Lift, Shadow
from smcbandit.wire.strict import listing

_NOTABLE_MISMATCH, _NOTABLE_SHORTFALL = 0.05, 0.5
_PUZZLING_GAP = 0.15  # between an arm's share and its chance of being best
_AT_BOUND = 0.005
_STATUSES = {
    "paused": "paused, so nothing is served",
    "frozen": "frozen, so the shares are held and nothing is learned",
    "scheduled": "not served until its start",
    "ended": "ended",
}


class Trouble(NamedTuple):
    label: str  # short enough for a list
    detail: str


def troubles(decision: Decision, now_ms: int) -> Iterator[Trouble]:
    if decision.hold:
        yield Trouble("not learning", f"not learning, because {HOLDS[decision.hold]}")
    if hold := decision.conversions_hold:
        detail = f"not learning from conversions, because {HOLDS[hold]}"
        yield Trouble("conversions held", detail)
    if decision.spec_error:
        yield Trouble("spec refused", f"its newest spec is not in use: {decision.spec_error}")
    if decision.expires_ms < now_ms:
        minutes = (now_ms - decision.ts_ms) / 60_000
        yield Trouble("stale", f"stale, last published {minutes:,.0f} minutes ago")


def overrides(decision: Decision) -> list[str]:
    """What an operator or a date has done, which the verdict must be read beside."""
    states = [arm.state for arm in decision.arms.values()]
    found: list[str] = [decision.status] * (decision.status != "active")
    found += ["pinned"] * ("pinned" in states and not decision.winner)
    if shadow := decision.shadow:
        found.append("shadow" if shadow.gain is None else f"shadow {shadow.gain:+.1%}")
    if paused := states.count("paused"):
        found.append(f"{paused} {'arm' if paused == 1 else 'arms'} paused")
    return found


def remarks(decision: Decision) -> Iterator[str]:
    if decision.goal != "clicks":
        yield f"its goal is {decision.goal}"
    if decision.status in _STATUSES:
        winner = f"; the winner is {name_of(decision, decision.winner)}" if decision.winner else ""
        yield _STATUSES[decision.status] + winner
    if decision.shadow:
        yield f"in shadow: {_shadow(decision.shadow, decision.goal)}"
    if len(decision.allocation) > 1 and decision.status != "ended":
        yield from _shares_explained(decision)
        yield f"stopping now on the leader would lose {decision.expected_loss:.2%}, on average"
    yield from _features(decision)
    yield from _delivery(decision)
    if waiting := sum(arm.state == "waiting" for arm in decision.arms.values()):
        why = "the floors leave no room" if decision.status == "active" else "it is not learning"
        yield f"{waiting} new arms are counted but not served, because {why}"


def lift_of(decision: Decision) -> str | None:
    if decision.lift:
        return _lift(decision.lift, decision.goal)
    if decision.holdout_share:
        return "no lift yet: it needs impressions both in the holdout and out of it"
    return None


def _shares_explained(decision: Decision) -> Iterator[str]:
    """For the arm whose share is furthest above its chance: people expect the two to agree."""
    arms, shares = decision.arms, decision.allocation
    name = max(shares, key=lambda each: shares[each] - arms[each].probability_best)
    if shares[name] - arms[name].probability_best >= _PUZZLING_GAP:
        yield (
            f"'{name_of(decision, name)}' has {shares[name]:.0%} of the traffic with a "
            f"{arms[name].probability_best:.0%} chance of being best, {_cause(decision, name)}"
        )


def _cause(decision: Decision, name: str) -> str:
    arms, shares = decision.arms, decision.allocation
    if arms[name].state == "pinned":
        return "because it is pinned"
    if shares[name] <= arms[name].floor + _AT_BOUND:
        return "because of its floor"
    if any(arms[k].cap < 1 and share >= arms[k].cap - _AT_BOUND for k, share in shares.items()):
        return "because caps hold other arms back"
    if depends_on_visitor(decision):
        return "because the chance is over all visitors, and each gets the arm that suits them"
    return (
        "because shares are set to earn the most, not to show certainty: traffic goes to the arm "
        "that is most worth showing now, and moves as the results come in"
    )


def _features(decision: Decision) -> Iterator[str]:
    """The most important first."""
    what = "CTR" if decision.goal == "clicks" else decision.goal
    for name, own in sorted(decision.importance.items(), key=lambda each: -each[1].arms):
        yield (
            f"feature {name!r} sets the arms apart by about {own.arms:.0%} of their {what}, "
            f"and moves them all by {own.shared:.0%}"
        )


def _delivery(decision: Decision) -> Iterator[str]:
    why = "targeting rules arms out, or an ad server is not following the decisions"
    if decision.mismatch >= _NOTABLE_MISMATCH:
        yield f"{decision.mismatch:.0%} of recent traffic was not served as published: {why}"
    arms = decision.arms
    if starved := [k for k in decision.allocation if arms[k].shortfall >= _NOTABLE_SHORTFALL]:
        most = 1 - min(arms[name].shortfall for name in starved)
        part = f"at most {math.ceil(100 * most)}%" if most else "none"
        yield f"{listing(starved)} lately had {part} of the impressions due: {why}"


def _shadow(shadow: Shadow, goal: Goal) -> str:
    if shadow.gain is not None:
        interval = f"95% interval {shadow.low:+.1%} to {shadow.high:+.1%}"
        return (
            f"following its decisions would have gained {shadow.gain:+.1%} in {goal} ({interval})"
        )
    if not shadow.impressions:
        return "no gain can be estimated until impressions have a `propensity`"
    if shadow.is_sticky:
        return (
            "no gain can be estimated, since visitors keep their arm. Give only a visitor's first "
            "impression a `propensity`, and turn `shadow` off and on"
        )
    if shadow.coverage is None:
        return f"too early to estimate the gain, from {shadow.impressions:,} impressions"
    if shadow.coverage > 1:
        return "no gain can be estimated, since arms are shown more often than `propensity` says"
    return (
        f"no gain can be estimated, since the other system makes only {shadow.coverage:.0%} of "
        "these choices. If it rules arms out, give each impression `eligible`"
    )


def _lift(lift: Lift, goal: Goal) -> str:
    if lift.estimate is None or lift.high is None:
        what = goal.removesuffix("s")
        return f"no lift yet: the holdout has no {what} in {lift.holdout_impressions:,} impressions"
    interval = f"95% interval {lift.low:+.1%} to {lift.high:+.1%}"
    terms = f" in {goal}" * (goal != "clicks")
    return f"lift{terms} over the holdout {lift.estimate:+.1%} ({interval})"
