"""The files that go to browsers, as they are."""

from importlib.resources import files
from pathlib import PurePath

from smcbandit.server.operation import Operation
from smcbandit.server.served import cacheable

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
# Were users' text ever taken for markup, it still could neither run nor load anything.
_POLICY = b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def static(path: str, name: str, caching: bytes = b"no-cache") -> Operation:
    body = (files(__name__) / name).read_bytes()
    headers = [
        (b"content-type", f"{_TYPES[PurePath(name).suffix]}; charset=utf-8".encode()),
        (b"cache-control", caching),
        (b"content-security-policy", _POLICY),
        (b"x-content-type-options", b"nosniff"),
    ]
    return Operation("GET", path, lambda call: cacheable(call, body, headers))


MODULE = static("/v1/smcbandit.mjs", "smcbandit.mjs", b"public, max-age=3600, stale-if-error=86400")
