"""The OpenFeature Remote Evaluation Protocol, 0.3. A flag is a campaign; its value, an arm id."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from smcbandit.server.choosing import MOST_BYTES, ChooseRequest, ChosenArm
from smcbandit.server.operation import (
    Call,
    Contract,
    Operation,
    RefusedError,
    Reply,
    UnreadableError,
    json_reply,
    read_as,
)
from smcbandit.server.shell import Shell
from smcbandit.wire.events import Id

_MOST_BULK_BYTES = 4096  # every flag's impression repeats the context

ErrorCode = Literal["PARSE_ERROR", "INVALID_CONTEXT", "FLAG_NOT_FOUND", "GENERAL"]


class EvaluationRequest(Struct):
    context: Annotated[
        dict[str, Any] | None,
        Meta(description="`targetingKey` is the user id, and `eligible` the arms to choose from."),
    ] = None


class _Targeting(Struct, rename="camel"):
    targeting_key: str | int | None = None
    eligible: list[Id] | None = None


class Evaluation(Struct, omit_defaults=True):
    key: str
    reason: Literal["SPLIT", "DISABLED"]
    variant: Annotated[str, Meta(description="The arm's id, or empty.")]
    value: Annotated[str | None, Meta(description="Without it, use the default.")] = None
    metadata: Annotated[
        dict[str, str], Meta(description="`impression` and `payload` are JSON text.")
    ] = {}


class Evaluations(Struct):
    flags: list[Evaluation]


class EvaluationFailure(Struct, rename="camel"):
    key: str
    error_code: ErrorCode
    error_details: str


EVALUATE = Contract(
    "POST",
    "/ofrep/v1/evaluate/flags/{key}",
    "OpenFeature: choose an arm of one campaign. It logs no impression.",
    EvaluationRequest,
    {
        200: ("The arm, if any may be shown.", Evaluation),
        400: ("The context is wrong.", EvaluationFailure),
        404: ("The campaign has no decision, and no arm is eligible.", EvaluationFailure),
    },
)
EVALUATE_ALL = Contract(
    "POST",
    "/ofrep/v1/evaluate/flags",
    "OpenFeature: choose an arm of every campaign. It logs no impression.",
    EvaluationRequest,
    {200: ("The arms.", Evaluations), 400: ("The context is wrong.", EvaluationFailure)},
)


class Evaluator:
    def __init__(self, shell: Shell) -> None:
        self._shell, self._choosing, self._choosers = shell, shell.choosing, shell.choosers

    def operations(self) -> list[Operation]:
        bulk = {"most_bytes": _MOST_BULK_BYTES, "is_slow": True}
        return [
            EVALUATE.handled_by(self._one, most_bytes=MOST_BYTES, explain=_explain),
            EVALUATE_ALL.handled_by(self._all, **bulk, explain=_explain),
        ]

    def _one(self, call: Call) -> Reply:
        asked = _request_of(call)
        chosen = self._choose(asked, call.now_ms) if call.key else []
        self._choosing.count(chosen)
        if not chosen and self._choosers[call.key].decision is None:
            self._shell.check_ready()  # or an outage would look like a deleted flag
            raise RefusedError(404, f"campaign {call.key!r} has no decision: give `eligible`")
        return json_reply(_evaluation(call.key, chosen))

    def _all(self, call: Call) -> Reply:
        asked, flags = _request_of(call), []
        if asked.eligible is not None:  # every campaign would try those arms as new ones
            raise RefusedError(400, "`eligible` is for one flag at a time")
        self._shell.check_ready()
        for key in self._choosers:
            chosen = self._choose(replace(asked, campaign_id=key), call.now_ms)
            flags.append(_evaluation(key, chosen))
        return json_reply(Evaluations(flags))

    def _choose(self, asked: ChooseRequest, now_ms: int) -> list[ChosenArm]:
        try:
            return self._choosing.choose(asked, now_ms)
        except ValueError as error:
            raise RefusedError(400, str(error)) from None


def _request_of(call: Call) -> ChooseRequest:
    try:
        context = read_as(EvaluationRequest, call.body).context or {}
        targeting = read_as(_Targeting, dict(context))
    except ValueError as error:
        raise RefusedError(400, str(error)) from None
    rest = {name: own for name, own in context.items() if name not in ("targetingKey", "eligible")}
    return ChooseRequest(call.key, rest or None, targeting.eligible, targeting.targeting_key)


def _evaluation(key: str, chosen: list[ChosenArm]) -> Evaluation:
    if not chosen:
        return Evaluation(key, "DISABLED", "")
    [arm] = chosen
    metadata = {
        "source": arm.source,
        "impression_id": str(arm.impression.impression_id),
        "impression": msgspec.json.encode(arm.impression).decode(),
    }
    if arm.text:
        metadata["text"] = arm.text
    if arm.payload is not None:
        metadata["payload"] = msgspec.json.encode(arm.payload).decode()
    return Evaluation(key, "SPLIT", arm.arm_id, arm.arm_id, metadata)


def _explain(error: RefusedError, key: str) -> EvaluationFailure:
    codes: dict[int, ErrorCode] = {400: "INVALID_CONTEXT", 404: "FLAG_NOT_FOUND"}
    code = "PARSE_ERROR" if isinstance(error, UnreadableError) else codes.get(error.status)
    return EvaluationFailure(key, code or "GENERAL", str(error))
