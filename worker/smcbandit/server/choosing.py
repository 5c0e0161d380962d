"""POST /v1/choose."""

from collections import Counter
from typing import Annotated, Any

from msgspec import Meta, Struct

from smcbandit.client.background import Background
from smcbandit.server.operation import (
    Call,
    Contract,
    Operation,
    Problem,
    RefusedError,
    Reply,
    check_length,
    json_reply,
    read_as,
)
from smcbandit.serving.chooser import Request, Source
from smcbandit.serving.choosers import Choosers
from smcbandit.wire.events import Id, Impression
from smcbandit.wire.limits import Limits

MOST_BYTES = 262_144
_MOST_SLOTS = 100

Slots = (
    Annotated[int, Meta(ge=1, le=_MOST_SLOTS)] | Annotated[list[Id], Meta(max_length=_MOST_SLOTS)]
)


class ChooseRequest(Struct, forbid_unknown_fields=True, gc=False):
    """An unknown field is refused, since a misspelt `eligible` would serve what it rules out."""

    campaign_id: Id
    context: Annotated[dict[str, Any] | None, Meta(description="All of it is logged.")] = None
    eligible: Annotated[list[Id] | None, Meta(description="The arms that may be shown.")] = None
    user_id: Annotated[str | int | None, Meta(description="Keeps a user's arm stable.")] = None
    slots: Annotated[Slots | None, Meta(description="Their number, or names, best first.")] = None


class ChosenArm(Struct, gc=False):
    arm_id: str
    text: str | None
    payload: Any
    source: Source
    impression: Annotated[Impression, Meta(description="Send it back once the arm is shown.")]


class Choices(Struct, gc=False):
    choices: Annotated[list[ChosenArm], Meta(description="Empty if nothing may be shown.")]


CHOOSE = Contract(
    "POST",
    "/v1/choose",
    "Choose an arm, or one for each slot. It logs nothing, and never waits for Kafka.",
    ChooseRequest,
    {200: ("The choices.", Choices), 400: ("A field is wrong.", Problem)},
)


class Choosing:
    def __init__(self, choosers: Choosers, background: Background, limits: Limits) -> None:
        self.counts: Counter[str] = Counter()  # requests, by their choices' source or "none"
        self._choosers, self._limits = choosers, limits
        self._uniform, self._new_id = background.random.random, background.new_id

    def operation(self) -> Operation:
        return CHOOSE.handled_by(self._handle, most_bytes=MOST_BYTES)

    def choose(self, asked: ChooseRequest, now_ms: int) -> list[ChosenArm]:
        """Raises ValueError for what the worker would reject."""
        request, slots = self._checked(asked, now_ms), asked.slots
        chooser = self._choosers[request.campaign_id]
        if slots is None:
            choices = [own] if (own := chooser.choose(request, self._uniform)) else []
        else:
            choices = list(chooser.fill(request, slots, self._uniform))
        return [
            ChosenArm(
                each.arm_id,
                each.text,
                each.payload,
                each.source,
                each.impression(self._new_id(), dict(each.context) if each.context else None),
            )
            for each in choices
        ]

    def count(self, chosen: list[ChosenArm]) -> None:
        self.counts[chosen[0].source if chosen else "none"] += 1

    def _handle(self, call: Call) -> Reply:
        try:
            chosen = self.choose(read_as(ChooseRequest, call.body), call.now_ms)
        except ValueError as error:
            raise RefusedError(400, str(error)) from None
        self.count(chosen)
        return json_reply(Choices(chosen))

    def _checked(self, asked: ChooseRequest, now_ms: int) -> Request:
        limits, campaign_id, eligible = self._limits, str(asked.campaign_id), None
        check_length("campaign_id", len(campaign_id), limits.id_length)
        if asked.eligible is not None:
            if len(eligible := tuple(map(str, asked.eligible))) > limits.arms_per_campaign:
                raise ValueError(
                    f"`eligible` has {len(eligible):,} arms; see limits.arms_per_campaign"
                )
            check_length("eligible", max(map(len, eligible), default=0), limits.id_length)
        # Many languages write "" for no user, and all such visitors would get one arm.
        user_id = None if asked.user_id == "" else asked.user_id
        return Request(campaign_id, asked.context, eligible, user_id, now_ms)
