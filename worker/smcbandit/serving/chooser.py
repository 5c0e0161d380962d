"""Makes choices from one decision. It takes no lock: a race only works a plan out twice."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from smcbandit.serving.features import SLOT, Context, Segment
from smcbandit.serving.rule import Rule, Shares
from smcbandit.serving.sampling import arm_key, race, user_hash
from smcbandit.wire.decisions import Decision
from smcbandit.wire.events import Impression

Source = Literal["fresh", "stale", "even"]
Eligible = tuple[str, ...] | None
PlanKey = tuple[Segment | None, Eligible]

_MOST_PLANNED_ARMS = 20_000  # over all the plans that one decision keeps
_arm_key = lru_cache(65_536)(arm_key)


class Choice(NamedTuple):
    arm_id: str
    propensity: float  # the chance that this arm would be chosen, holdout included
    decision_id: str | None
    source: Source
    holdout: bool | None  # None when the campaign has no holdout
    campaign_id: str
    context: Context | None
    ts_ms: int
    text: str | None = None  # this and `payload` are the arm's, from the spec
    payload: Any = None

    def impression(
        self, impression_id: str, context: dict[str, Any] | None, ts_ms: int | None = None
    ) -> Impression:
        ids = impression_id, self.campaign_id, self.arm_id
        return Impression(*ids, ts_ms, context, self.propensity, self.decision_id, self.holdout)


class Request(NamedTuple):
    campaign_id: str
    context: Context | None
    eligible: Eligible
    user_id: str | int | None
    ts_ms: int


class Plan:
    """One context's and one eligible list's shares, ready to pick from."""

    def __init__(self, shares: Shares) -> None:
        self.arms, self.learned, self.holdout = shares
        self._bounds = list(accumulate(self.learned)), list(accumulate(self.holdout))

    def pick(self, in_holdout: bool, seed: int | None, uniform: Callable[[], float]) -> int:
        if seed is not None:
            return race(seed, self._keys, self.holdout if in_holdout else self.learned)
        bounds = self._bounds[in_holdout]
        return bisect_right(bounds, uniform() * bounds[-1], hi=len(bounds) - 1)

    @cached_property
    def _keys(self) -> list[int]:
        return list(map(_arm_key, self.arms))


class Chooser:
    """Without a decision, it chooses evenly."""

    def __init__(self, decision: Decision | None) -> None:
        self.decision = decision
        self._rule = Rule(decision) if decision else None
        self._holdout_share = decision.holdout_share if decision else 0.0
        self._plans: dict[PlanKey, Plan] = {}
        self._planned_arms = 0
        self._asked_once: set[int] = set()  # hashes of the keys of `_plans`

    def choose(self, request: Request, uniform: Callable[[], float]) -> Choice | None:
        plan = self._plan(request)
        if not plan.arms:
            return None
        seed, in_holdout = self._luck(request, uniform)
        position = plan.pick(in_holdout, seed, uniform)
        return self._choice(request, plan, position, in_holdout, self._holdout_share)

    def fill(
        self, request: Request, slots: int | Iterable[str | int], uniform: Callable[[], float]
    ) -> Iterator[Choice]:
        """A page is in the holdout or out of it as a whole. Each propensity is given the slots
        before it, which also say something of whether the page is held out."""
        _, in_holdout = self._luck(request, uniform)
        holdout_chance, user_id = self._holdout_share, request.user_id
        names = slots if isinstance(slots, Iterable) else range(1, slots + 1)
        for index, slot in enumerate(names):
            request = request._replace(context={**(request.context or {}), SLOT: slot})
            if not (plan := self._plan(request)).arms:
                return
            seed = None if user_id is None else user_hash(request.campaign_id, user_id, index)[0]
            position = plan.pick(in_holdout, seed, uniform)
            yield (choice := self._choice(request, plan, position, in_holdout, holdout_chance))
            if holdout_chance:
                holdout_chance *= plan.holdout[position] / choice.propensity
            request = request._replace(eligible=tuple(a for a in plan.arms if a != choice.arm_id))

    def _luck(self, request: Request, uniform: Callable[[], float]) -> tuple[int | None, bool]:
        if request.user_id is None:
            return None, uniform() < self._holdout_share
        seed, number = user_hash(request.campaign_id, request.user_id)
        return seed, number < self._holdout_share

    def _plan(self, request: Request) -> Plan:
        rule, eligible = self._rule, request.eligible
        if rule is None:
            arms = list(dict.fromkeys(eligible or ()))
            return Plan(Shares(arms, [1 / len(arms) for _ in arms], []))
        key = rule.segment(request.context, request.ts_ms), eligible
        if (plan := self._plans.get(key)) is None:
            self._keep(key, plan := Plan(rule.shares(*key)))
        return plan

    def _keep(self, key: PlanKey, plan: Plan) -> None:
        """From its second use. Under targeting most never have one, and would only fill memory."""
        if self._planned_arms > _MOST_PLANNED_ARMS:
            self._plans, self._asked_once, self._planned_arms = {}, set(), 0
        if (digest := hash(key)) in self._asked_once:
            self._plans[key] = plan
            self._planned_arms += len(key[1] or plan.arms)
        self._asked_once.add(digest)
        self._planned_arms += 1

    def _choice(
        self, request: Request, plan: Plan, position: int, in_holdout: bool, holdout_chance: float
    ) -> Choice:
        decision, propensity = self.decision, plan.learned[position]
        if holdout_chance:
            propensity += holdout_chance * (plan.holdout[position] - propensity)
        source: Source = "even"
        arm_id = plan.arms[position]
        arm = decision.arms.get(arm_id) if decision else None
        if decision:
            source = "fresh" if request.ts_ms <= decision.expires_ms else "stale"
        return Choice(
            arm_id,
            min(propensity, 1.0),
            decision.decision_id if decision else None,
            source,
            in_holdout if self._holdout_share else None,
            request.campaign_id,
            request.context,
            request.ts_ms,
            *(arm.content if arm else ()),
        )
