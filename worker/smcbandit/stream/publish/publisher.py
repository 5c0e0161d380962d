"""Decides when a campaign's draft is worth a new decision, and numbers the decisions."""

from collections import deque
from collections.abc import Container, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from smcbandit.smc.resampling import spread_evenly
from smcbandit.stream.config import TaskConfig
from smcbandit.stream.publish.handover import Handover, Reading
from smcbandit.stream.values import DecisionDraft, Holds, Predecessor
from smcbandit.wire.decisions import Allocation, Decision

MATERIAL_CHANGE = 0.01  # the share of traffic that would move
MINOR_CHANGE_INTERVALS = 10  # totals and estimates are at most this many intervals old
_MOST_BURIED = 10_000


class _Published(NamedTuple):
    draft: DecisionDraft | None  # None for a decision taken over from an earlier owner
    at_ms: int
    refresh_ms: int


class Publisher:
    """For one epoch."""

    def __init__(self, config: TaskConfig, epoch: int, predecessor: Predecessor) -> None:
        self.decisions: dict[str, Decision] = {}  # the last of each campaign
        self._settings, self._idle_ms = config.publish, config.idle_ms
        self._deleted = config.catalogue.deleted_ms
        self._epoch, self._sequence = epoch, 0
        self._holds = Holds()
        self._handover = Handover(predecessor, self._deleted)
        self._published: dict[str, _Published] = {}
        self._on_topic: dict[str, int | None] = {  # when an earlier owner published, if one did
            campaign_id: decision.ts_ms for campaign_id, decision in predecessor.decisions.items()
        } | dict.fromkeys(predecessor.overwritten)
        self._buried: deque[str] = deque(maxlen=_MOST_BURIED)  # a zombie may write over these
        self._withdrawn: set[str] = set()  # active with no arm, so any decision is out of date

    def due(
        self,
        drafts: Mapping[str, DecisionDraft],
        behind_ms: Mapping[str, int],
        reading: Reading,
        holds: Holds,
        wall_ms: int,
    ) -> list[Decision]:
        """`behind_ms` says how far those models have come that are behind the partition."""
        self._handover.drop_passed(drafts, reading)
        if holds != self._holds:
            self._holds = holds
            self._published.clear()
        due = [
            self._publish(decision, None, wall_ms)
            for campaign_id, decision in self._handover.worth_repeating().items()
            if self._is_due(campaign_id, None, wall_ms)
        ]
        self._withdrawn.clear()
        for campaign_id, draft in drafts.items():
            if self._handover.may_be_ahead(campaign_id):
                continue
            if not draft.arms and draft.status == "active":
                self._withdrawn.add(campaign_id)
            elif self._is_due(campaign_id, draft, wall_ms):
                self._on_topic[campaign_id] = None
                through_ms = behind_ms.get(campaign_id, reading.learned_through_ms)
                unnumbered = draft.as_decision(campaign_id, through_ms)
                due.append(self._publish(unnumbered, draft, wall_ms))
        return due

    def tombstones(self, campaign_ids: Container[str], wall_ms: int) -> list[str]:
        """Call after `due`, with the campaigns that there are."""
        gone = [
            key
            for key, inherited_ms in self._on_topic.items()
            if key in self._withdrawn
            or (key not in campaign_ids and self._has_gone(key, inherited_ms, wall_ms))
        ]
        for campaign_id in gone:
            del self._on_topic[campaign_id]
            self._forget(campaign_id)
            self._buried.append(campaign_id)
        return gone

    def republish(self, campaign_id: str | None) -> None:
        if campaign_id is None:
            self._published, self.decisions = {}, {}
            self._on_topic |= dict.fromkeys(self._buried)
            self._buried.clear()
        else:
            self._forget(campaign_id)
            self._on_topic.setdefault(campaign_id, None)

    def _forget(self, campaign_id: str) -> None:
        self._published.pop(campaign_id, None)
        self.decisions.pop(campaign_id, None)

    def _has_gone(self, campaign_id: str, inherited_ms: int | None, wall_ms: int) -> bool:
        """One that only an earlier owner knew must have been deleted, or be long unpublished."""
        is_old = inherited_ms is None or wall_ms - inherited_ms > self._idle_ms
        is_over = is_old or campaign_id in self._deleted
        return is_over and not self._handover.may_be_ahead(campaign_id)

    def _is_due(self, campaign_id: str, draft: DecisionDraft | None, wall_ms: int) -> bool:
        last = self._published.get(campaign_id)
        if last is None or not last.at_ms <= wall_ms < last.refresh_ms:
            return True
        if draft is last.draft or draft is None:
            return False
        is_old = wall_ms - last.at_ms >= MINOR_CHANGE_INTERVALS * self._settings.interval
        if last.draft is None or _terms(draft) != _terms(last.draft):
            return True
        return draft != last.draft if is_old else _has_moved(draft, last.draft)

    def _publish(self, base: Decision, draft: DecisionDraft | None, wall_ms: int) -> Decision:
        self._sequence += 1
        self.decisions[base.campaign_id] = decision = replace(
            base,
            decision_id=f"{self._epoch}-{self._sequence}",
            epoch=self._epoch,
            sequence=self._sequence,
            ts_ms=wall_ms,
            hold=self._holds.clicks,
            conversions_hold=self._holds.conversions,
            expires_ms=wall_ms + self._settings.expires_after,
        )
        # At about a third of its life; staggered, so that idle campaigns do not all come at once.
        share = 1 / 4 + spread_evenly(self._sequence) / 6
        refresh_ms = wall_ms + int(share * self._settings.expires_after)
        self._published[decision.campaign_id] = _Published(draft, wall_ms, refresh_ms)
        return decision


def _terms(draft: DecisionDraft) -> tuple[object, ...]:
    """What an operator has set, which ad servers should hear of at once."""
    arms = {
        name: (arm.state, arm.floor, arm.cap, arm.value, arm.text, arm.payload)
        for name, arm in draft.arms.items()
    }
    features = [(each.name, each.kind) for each in draft.features]
    own = draft.status, draft.goal, draft.holdout_share, draft.public, draft.spec_error
    return own, bool(draft.shadow), arms, features


def _has_moved(new: DecisionDraft, old: DecisionDraft) -> bool:
    before = {tuple(each.context.items()): each.allocation for each in old.segments}
    return _differ(new.allocation, old.allocation) or any(
        _differ(each.allocation, before.get(tuple(each.context.items()), each.allocation))
        for each in new.segments
    )


def _differ(new: Allocation, old: Allocation) -> bool:
    if new.keys() != old.keys():
        return True
    return sum(abs(new[arm] - old[arm]) for arm in new) / 2 >= MATERIAL_CHANGE
