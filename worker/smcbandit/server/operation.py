"""What a handler is given and gives back. Handlers do no I/O, and know no framework."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta, Struct

from smcbandit.wire import strict

T = TypeVar("T")
Headers = list[tuple[bytes, bytes]]

JSON: Headers = [(b"content-type", b"application/json")]
NO_STORE: Headers = [(b"cache-control", b"no-store")]
_UNCACHED_JSON = JSON + NO_STORE
_LONGEST_ERROR = 500  # it may quote the request


class Call(Struct, gc=False):
    method: str
    headers: dict[bytes, bytes]  # by their names in lower case
    client: str  # its address
    key: str  # the campaign id at the end of the path
    query: bytes
    now_ms: int
    body: Any = None  # parsed JSON


class Reply(NamedTuple):
    status: int
    body: bytes
    headers: Headers


class Problem(Struct, omit_defaults=True):
    error: Annotated[str, Meta(description="What is wrong, and in which field.")]
    accepted: Annotated[int, Meta(description="The good events of an array, which count.")] = 0


class RefusedError(Exception):
    def __init__(
        self, status: int, message: str, headers: Headers | None = None, accepted: int = 0
    ) -> None:
        super().__init__(message[:_LONGEST_ERROR])
        self.status, self.headers, self.accepted = status, headers or [], accepted


class UnreadableError(RefusedError):
    """The body is not JSON, or not within the limits."""


def as_problem(error: RefusedError, key: str) -> Struct:
    return Problem(str(error), error.accepted)


class Operation(NamedTuple):
    method: Literal["GET", "POST"]
    path: str  # it may end in {key}
    handle: Callable[[Call], Reply]
    most_bytes: int = 0  # of the body
    is_slow: bool = False  # so it runs on a thread, beside the quick ones
    explain: Callable[[RefusedError, str], Struct] = as_problem


class Contract(NamedTuple):
    """What the OpenAPI document says of an operation."""

    method: Literal["GET", "POST"]
    path: str
    summary: str
    body: Any
    replies: Mapping[int, tuple[str, Any]]  # by status: its meaning, and its type

    def handled_by(self, handle: Callable[[Call], Reply], **options: Any) -> Operation:
        return Operation(self.method, self.path, handle, **options)


def json_reply(message: object, status: int = 200) -> Reply:
    return Reply(status, msgspec.json.encode(message), _UNCACHED_JSON)


def retry_later(status: int, message: str, seconds: int = 1) -> RefusedError:
    return RefusedError(status, message, [(b"retry-after", b"%d" % seconds)])


def read_as(kind: type[T], body: Any) -> T:
    """Raises ValueError, which names the field."""
    if type(body) is dict and body.get("context") == []:  # as PHP writes an empty map
        body["context"] = {}
    try:
        return msgspec.convert(body, kind)
    except msgspec.ValidationError as error:
        if "unknown field" in str(error):
            strict.convert(body, kind)  # which suggests the key that was meant
        raise ValueError(str(error).replace("`$.", "`")) from None


def check_length(field: str, longest: int, most: int) -> None:
    if longest > most:
        raise ValueError(f"`{field}` has an id of over {most} characters; see limits.id_length")
