"""What browsers may do. Anyone can pose as one, so nothing here is secret or taken on trust."""

import math
from functools import partial
from itertools import chain

from smcbandit.server import intake
from smcbandit.server.operation import Call, Operation, RefusedError, Reply, retry_later
from smcbandit.server.rate_limit import RateLimit
from smcbandit.server.served import DECISION, decision_reply
from smcbandit.server.shell import Shell
from smcbandit.server.static import MODULE
from smcbandit.service.config.server import ServerSettings
from smcbandit.serving.features import SLOT
from smcbandit.wire.decisions import Decision
from smcbandit.wire.events import Conversion, Impression, Message
from smcbandit.wire.inputs import Input

MOST_BYTES = 32_768
_PART_OF_BUFFER = 0.5  # so that your own servers' events still find room
_STALE_IF_ERROR_SECONDS = 86_400
_NUMBERED_SLOTS = [str(number) for number in range(16)]


class Public:
    def __init__(self, shell: Shell, settings: ServerSettings) -> None:
        self.origins = settings.origins()
        self._shell, self._rate_limit = shell, RateLimit(settings.public_rate)
        self._allowed = {origin.encode() for origin in self.origins}
        seconds = settings.cache_time // 1000
        stale = f"stale-while-revalidate={seconds}, stale-if-error={_STALE_IF_ERROR_SECONDS}"
        self._caching = [(b"cache-control", f"public, max-age={seconds}, {stale}".encode())]

    def operations(self) -> list[Operation]:
        return [
            DECISION.handled_by(self._decision),
            *(
                own.handled_by(partial(self._log, source), most_bytes=MOST_BYTES)
                for source, own in intake.CONTRACTS.items()
            ),
            MODULE,
        ]

    def guard(self, call: Call) -> None:
        """A browser states its origin, except on a GET from the same one."""
        origin = call.headers.get(b"origin")
        if origin not in self._allowed and (origin is not None or call.method == "POST"):
            shown = repr(origin.decode(errors="replace")) if origin else "missing"
            raise RefusedError(403, f"`Origin` is {shown:.80}; see server.public_origins")
        if wait_ms := self._rate_limit.wait_ms(call.client, call.now_ms):
            cure = "if that is a proxy's, add it to server.trusted_proxies"
            message = f"address {call.client:.64} is past server.public_rate; {cure}"
            raise retry_later(429, message, math.ceil(wait_ms / 1000))
        self._rate_limit.charge(call.client, 1, call.now_ms)

    def _decision(self, call: Call) -> Reply:
        self._shell.check_ready()
        if not (decision := self._public_decision(call.key)):
            # Most pages have no test, and a CDN should not ask about each at every view.
            raise RefusedError(404, _not_public(call.key), self._caching)
        return decision_reply(call, decision, self._caching)

    def _log(self, source: Input, call: Call) -> Reply:
        if isinstance(call.body, list) and len(call.body) > 1:
            self._rate_limit.charge(call.client, len(call.body) - 1, call.now_ms)
        self._shell.check_ready()
        return self._shell.intake.take(source, call, self._vet, _PART_OF_BUFFER)

    def _vet(self, event: Message) -> None:
        if not (decision := self._public_decision(campaign_id := str(event.campaign_id or ""))):
            raise ValueError(f"`campaign_id`: {_not_public(campaign_id)}")
        event.ts_ms = None  # many browsers' clocks are wrong
        if isinstance(event, Impression):
            _vet_impression(event, decision)
        elif event.value is not None:
            raise ValueError("`value` is not taken from browsers: send it from your server")
        elif isinstance(event, Conversion):
            if decision.goal == "value":  # it would count as 1, in place of the real order
                raise ValueError("this campaign's conversions need a `value`, from your server")
            event.conversion_id = None  # so that a click has one at most

    def _public_decision(self, campaign_id: str) -> Decision | None:
        decision = self._shell.choosers[campaign_id].decision
        return decision if decision and decision.public else None


def _vet_impression(impression: Impression, decision: Decision) -> None:
    if decision.status == "scheduled":  # first, or a guess at an arm's id could be confirmed
        raise ValueError("`campaign_id`: the campaign has not started")
    if impression.arm_id not in decision.arms:
        raise ValueError(f"`arm_id`: the campaign has no arm {impression.arm_id!r}")
    # Every campaign discovers slots, and its decision would show this text to everyone.
    if (context := impression.context) and SLOT in context:
        known = (own.levels for own in decision.features if own.name == SLOT)
        if str(context[SLOT]) not in chain(_NUMBERED_SLOTS, *known):
            del context[SLOT]


def _not_public(campaign_id: str) -> str:
    """The same whether it exists or not."""
    return f"there is no public campaign {campaign_id!r}"
