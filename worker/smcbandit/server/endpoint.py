"""Runs an operation under ASGI: it asks the guard, reads the body, and counts the reply."""

import logging
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from smcbandit.server.operation import (
    Call,
    Operation,
    RefusedError,
    Reply,
    UnreadableError,
    json_reply,
)
from smcbandit.service.timing import Clock, Throttle
from smcbandit.wire.codec import parser
from smcbandit.wire.nesting import nesting_of

MOST_NESTING = 16

Guard = Callable[[Call], None]  # it raises RefusedError

_parse = parser("json")

log = logging.getLogger(__name__)


class Endpoint:
    """It sends by itself, since Starlette's Request and Response cost as much as a choice does."""

    def __init__(self, operation: Operation, guard: Guard, clock: Clock) -> None:
        self.operation = operation
        self.replies: Counter[int] = Counter()  # by status
        self._guard, self._clock, self._throttle = guard, clock, Throttle(1)
        self._methods = ["POST"] if operation.method == "POST" else ["GET", "HEAD"]

    @property
    def route(self) -> Route:
        path = self.operation.path.replace("{key}", "{key:path}")  # an id may have slashes
        return Route(path, self)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        operation = self.operation
        call = Call(
            scope["method"],
            dict(scope["headers"]),
            scope["client"][0] if scope["client"] else "",
            scope["path_params"].get("key", ""),
            scope["query_string"],
            self._clock(),
        )
        try:
            self._guard(call)
            if call.method not in self._methods:
                allowed = [(b"allow", ", ".join(self._methods).encode())]
                raise RefusedError(405, f"this path takes {operation.method}", allowed)
            if operation.most_bytes:
                call.body = _json_of(await _body_of(call, receive, operation.most_bytes))
            if operation.is_slow:
                reply = await run_in_threadpool(operation.handle, call)
            else:
                reply = operation.handle(call)
        except RefusedError as error:
            reply = self._refuse(call, error)
        except Exception:
            self.replies[500] += 1
            raise
        status, body, headers = reply
        self.replies[status] += 1
        if status != 304:
            headers = [*headers, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    def _refuse(self, call: Call, error: RefusedError) -> Reply:
        """Beacons have no one to read their replies, so an example a minute is logged."""
        if error.status != 404 and self._throttle.allows(error.status, call.now_ms):
            log.warning("answered %d at %s: %r", error.status, self.operation.path, str(error))
        reply = json_reply(self.operation.explain(error, call.key), error.status)
        return reply._replace(headers=list((dict(reply.headers) | dict(error.headers)).items()))


async def _body_of(call: Call, receive: Receive, most_bytes: int) -> bytes:
    declared, body = int(call.headers.get(b"content-length", 0)), bytearray()
    while max(declared, len(body)) <= most_bytes:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise UnreadableError(400, "the connection closed before the body had come")
        body += message["body"]
        if not message.get("more_body") and len(body) <= most_bytes:
            return bytes(body)
    raise UnreadableError(413, f"the body is over {most_bytes:,} bytes")


def _json_of(body: bytes) -> object:
    may_be_deep = body.count(b"[") + body.count(b"{") > MOST_NESTING
    if may_be_deep and nesting_of(body) > MOST_NESTING:
        raise UnreadableError(400, f"the body is nested more than {MOST_NESTING} deep")
    try:
        return _parse(body.removeprefix(BOM_UTF8))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnreadableError(400, f"the body is not JSON in UTF-8: {error}") from None
