"""Who may use the private listener."""

import binascii
from base64 import b64decode
from functools import lru_cache, partial
from hmac import compare_digest
from urllib.parse import urlsplit

from smcbandit.server.endpoint import Guard
from smcbandit.server.operation import Call, RefusedError
from smcbandit.service.config.address import is_loopback

_ASK_FOR_PASSWORD = [(b"www-authenticate", b'Basic realm="smcbandit: the token is the password"')]
_ASK_FOR_TOKEN = [(b"www-authenticate", b"Bearer")]


def private_guard(token: str) -> Guard:
    return partial(_check_token, token.encode()) if token else _check_is_local


def admit_all(call: Call) -> None:
    """For probes and metrics, which name no campaign."""


def _check_token(token: bytes, call: Call) -> None:
    scheme, _, given = call.headers.get(b"authorization", b"").partition(b" ")
    is_reading = call.method != "POST"
    # A browser sends a password by itself, also for another site's page. So one can only read.
    if (scheme := scheme.lower()) == b"basic" and is_reading:
        given = _password_in(given)
    elif scheme != b"bearer":
        given = call.headers.get(b"x-api-key", b"")
    if not compare_digest(given.strip(), token):
        challenge = _ASK_FOR_PASSWORD if is_reading else _ASK_FOR_TOKEN
        raise RefusedError(401, "send the server's token as `Authorization: Bearer`", challenge)


def _password_in(credentials: bytes) -> bytes:
    try:
        return b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        return b""


def _check_is_local(call: Call) -> None:
    """Any web page that is open on this host can reach loopback, even under its own name."""
    if not _names_loopback(host := call.headers.get(b"host", b"localhost")):
        raise RefusedError(403, "`Host` must be localhost or 127.0.0.1, unless there is a token")
    if call.headers.get(b"origin", own := b"http://" + host) != own:
        raise RefusedError(403, "`Origin` is another site: browsers use the public listener")


@lru_cache(16)
def _names_loopback(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit("//" + host.decode()).hostname or "")
    except ValueError:
        return False
