"""The decisions that earlier owners left, which stand until a restored model has passed them."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from smcbandit.stream.values import DecisionDraft, Predecessor
from smcbandit.wire.decisions import Decision


class Reading(NamedTuple):
    """How far this owner has come."""

    learned_through_ms: int
    is_caught_up: bool
    is_past_claim: bool  # all is counted that the inputs held when it claimed


class Handover:
    def __init__(self, predecessor: Predecessor, deleted: Container[str]) -> None:
        self._decisions, self._last_epoch = dict(predecessor.decisions), predecessor.epoch
        self._is_whole, self._deleted = predecessor.is_whole, deleted
        self._is_unsure = True

    def may_be_ahead(self, campaign_id: str) -> bool:
        """Also by a decision that could not be read, or that a zombie deleted."""
        is_unseen = self._is_unsure and (not self._is_whole or campaign_id in self._deleted)
        return is_unseen or campaign_id in self._decisions

    def worth_repeating(self) -> dict[str, Decision]:
        """One of an older epoch may be a zombie's, over a newer one that compaction has taken."""
        return {key: own for key, own in self._decisions.items() if own.epoch >= self._last_epoch}

    def drop_passed(self, drafts: Mapping[str, DecisionDraft], reading: Reading) -> None:
        self._is_unsure &= not (reading.is_caught_up or reading.is_past_claim)
        self._decisions = {
            key: decision
            for key, decision in self._decisions.items()
            if not reading.is_caught_up and self._is_ahead(decision, drafts.get(key), reading)
        }

    def _is_ahead(self, decision: Decision, draft: DecisionDraft | None, reading: Reading) -> bool:
        if decision.epoch < self._last_epoch and not reading.is_past_claim:
            return True  # running clients may hold anything up to then
        if draft is None or decision.data_through_ms > reading.learned_through_ms:
            return True
        return any(
            getattr(arm, total) > getattr(draft.arms.get(name), total, 0)
            for name, arm in decision.arms.items()
            for total in ("impressions", "clicks", "conversions")
        )
