"""What your own servers may do."""

from functools import cache, partial

import msgspec

from smcbandit.server import intake
from smcbandit.server.ofrep import Evaluator
from smcbandit.server.openapi import document
from smcbandit.server.operation import JSON, Call, Operation, RefusedError, Reply
from smcbandit.server.served import DECISION, cacheable, decision_reply
from smcbandit.server.shell import Shell
from smcbandit.server.static import MODULE
from smcbandit.service.config.server import ServerSettings

MOST_EVENTS_BYTES = 1_048_576


def private_operations(shell: Shell, settings: ServerSettings) -> list[Operation]:
    """The busiest first, since routes are tried in turn."""
    caching = [(b"cache-control", b"private, max-age=%d" % (settings.cache_time // 1000))]

    def decision(call: Call) -> Reply:
        shell.check_ready()
        if not (found := shell.choosers[call.key].decision):
            raise RefusedError(404, f"campaign {call.key!r} has no decision")
        return decision_reply(call, found, caching)

    return [
        shell.choosing.operation(),
        *(
            contract.handled_by(partial(shell.intake.take, source), most_bytes=MOST_EVENTS_BYTES)
            for source, contract in intake.CONTRACTS.items()
        ),
        *Evaluator(shell).operations(),
        DECISION.handled_by(decision),
        MODULE,
        Operation("GET", "/openapi.json", lambda call: cacheable(call, _openapi(), JSON)),
    ]


@cache
def _openapi() -> bytes:
    return msgspec.json.encode(document())
