"""GET /v1/decisions/ID: what the serving rule needs of a decision, in a form that caches keep."""

from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_64_hexdigest

from smcbandit.server.operation import JSON, Call, Contract, Headers, Problem, Reply
from smcbandit.wire.decisions import (
    SERVED_STATES,
    UNSERVED_STATUSES,
    Allocation,
    ArmState,
    Decision,
    Draws,
    Encoding,
    LevelEffects,
    Probability,
    SegmentAllocation,
    Status,
)


class ServedArm(Struct, omit_defaults=True):
    """One that is not served has only its state."""

    state: ArmState
    floor: Probability | None = None
    cap: Probability | None = None
    merit: Annotated[int | None, Meta(description="Orders the arms as ctr times value.")] = None
    text: str | None = None
    payload: Any = None


class ServedDecision(Struct):
    """It names each field, so that one added to decisions later stays private."""

    version: Literal[1]
    campaign_id: str
    decision_id: str
    expires_ms: int
    status: Status
    holdout_share: Probability = 0.0
    allocation: Allocation = {}
    arms: dict[str, ServedArm] = {}
    segments: list[SegmentAllocation] = []
    features: list[Encoding] = []
    timezone: str = "UTC"
    draws: Draws | None = None
    effects: list[LevelEffects] = []

    @classmethod
    def of(cls, whole: Decision) -> Self:
        heading = whole.version, whole.campaign_id, whole.decision_id, whole.expires_ms
        if whole.status in UNSERVED_STATUSES:  # its headlines may be under embargo
            return cls(*heading, whole.status)
        shares = whole.holdout_share, whole.allocation, _arms_of(whole), whole.segments
        scoring = whole.features, whole.timezone, whole.draws, whole.effects
        return cls(*heading, whole.status, *shares, *scoring)


DECISION = Contract(
    "GET",
    "/v1/decisions/{key}",
    "A campaign's decision, with no totals or rates, for code that applies the serving rule.",
    None,
    {
        200: ("The decision, with an ETag.", ServedDecision),
        304: ("It is the one in If-None-Match.", None),
        404: ("The campaign has none.", Problem),
        503: ("The decisions have not been read yet.", Problem),
    },
)


def cacheable(call: Call, body: bytes, headers: Headers) -> Reply:
    tag = b'"%s"' % xxh3_64_hexdigest(body).encode()
    headers = [*headers, (b"etag", tag)]
    # Searched for, since it may be one of several, or weakened by a CDN that compresses.
    if tag in call.headers.get(b"if-none-match", b""):
        return Reply(304, b"", headers)
    return Reply(200, body, headers)


def decision_reply(call: Call, decision: Decision, caching: Headers) -> Reply:
    return cacheable(call, msgspec.json.encode(ServedDecision.of(decision)), JSON + caching)


def _arms_of(decision: Decision) -> dict[str, ServedArm]:
    worths = sorted({arm.ctr * arm.value for arm in decision.arms.values()})
    merits = {worth: place for place, worth in enumerate(worths)}
    return {
        name: ServedArm(arm.state, arm.floor, arm.cap, merits[arm.ctr * arm.value], *arm.content)
        if arm.state in SERVED_STATES
        else ServedArm(arm.state)
        for name, arm in decision.arms.items()
    }
