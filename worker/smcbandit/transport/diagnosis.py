"""Finds a broker that answers, or why none does.

The Kafka client would give all its time to one server at random, and say only that it timed out.
"""

import socket
import ssl
import struct
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from msgspec.structs import replace

from smcbandit.transport.security import Security

_TIMEOUT_SECONDS = 5
_USUAL_PORT = "9092"
# ApiVersions, version 0, which a broker answers before any authentication.
_CORRELATION_ID = 0x5AC0
_GREETING = struct.pack(">ihhih", 10, 18, 0, _CORRELATION_ID, 0)
# SaslHandshake, version 1, for no mechanism. The refusal lists those that are on offer.
_HANDSHAKE = struct.pack(">ihhihh", 12, 17, 1, _CORRELATION_ID, 0, 0)
_BY_PASSWORD = "SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"
_LONGEST_ANSWER = 65_536


def first_to_answer(servers: Sequence[str], security: Security) -> str | dict[str, str]:
    """A server that answers as Kafka does; or else what is wrong with each.

    All are asked at once, so one that is frozen costs no time.
    """
    answers: SimpleQueue[tuple[str, str | None]] = SimpleQueue()

    def ask(server: str) -> None:
        answers.put((server, _fault_of(server, security)))

    for server in servers:
        threading.Thread(target=ask, args=[server], daemon=True).start()
    faults = {}
    for _ in servers:
        server, fault = answers.get()
        if fault is None:
            return server
        faults[server] = fault
    return faults


def why_refused(server: str, security: Security) -> str:
    """For a server that answers, and yet does not let a client in."""
    mechanism, offered = security.mechanism_in_use, _mechanisms_of(server, security)
    if not security.uses_sasl:
        listed = f" ({', '.join(offered)})" * bool(offered)
        return (
            f"it answers, but then hangs up; if it wants SASL{listed}, set security.username and a "
            "password, or OAuth's settings"
        )
    if offered and mechanism not in offered:
        cure = f'set security.mechanism = "{offered[0]}"'
        if offered[0] not in _BY_PASSWORD or security.uses_tokens:
            cure = "see docs/security.md"
        return f"it offers {' and '.join(offered)}, and not {mechanism}; {cure}"
    if security.uses_tokens:
        return (
            "it did not accept the OAuth token; check its scope and rights, and security.extensions"
        )
    return f"it did not accept user {security.username!r} by {mechanism}; check the password"


def _mechanisms_of(server: str, security: Security) -> list[str]:
    """Those by password come first. It is empty if the server does not say."""
    offered = []
    with suppress(_HungUpError, OSError, struct.error):
        answer, at = _ask(server, security, _HANDSHAKE), 10
        for _ in range(struct.unpack_from(">i", answer, 6)[0]):
            end = at + 2 + struct.unpack_from(">H", answer, at)[0]
            offered.append(answer[at + 2 : end].decode(errors="replace"))
            at = end
    return sorted(offered, key=lambda name: name not in _BY_PASSWORD)


def _fault_of(server: str, security: Security) -> str | None:
    if not _address(server)[1].isdecimal():
        return "give it as host:port"
    try:
        answer = _ask(server, security, _GREETING)
    except ssl.SSLCertVerificationError as error:
        flaw = error.verify_message.rstrip(".")
        if _passes_relaxed_rules(server, security):
            return (
                f"a certificate breaks the rules that Python applies from 3.13 on ({flaw}); have "
                'it issued anew, or set security.certificate_rules = "relaxed"'
            )
        return f"its certificate is not trusted ({flaw}); check its name, and security.ca_file"
    except _HungUpError:
        return _why_hung_up(security)
    except (OSError, ValueError, OverflowError) as error:
        return str(getattr(error, "strerror", None) or error).lower()
    return None if answer[:4] == struct.pack(">i", _CORRELATION_ID) else _why_hung_up(security)


def _passes_relaxed_rules(server: str, security: Security) -> bool:
    try:
        _ask(server, replace(security, certificate_rules="relaxed"), _GREETING)
    except (_HungUpError, OSError) as error:
        return isinstance(error, _HungUpError)
    return True


class _HungUpError(Exception):
    pass


def _address(server: str) -> tuple[str, str]:
    host, _, port = server.rpartition(":") if ":" in server else (server, "", _USUAL_PORT)
    return host.strip("[]"), port


def _ask(server: str, security: Security, request: bytes) -> bytes:
    """The answer, after its length. It is empty if that is not how it starts."""
    host, port = _address(server)
    with ExitStack() as stack:
        link = stack.enter_context(socket.create_connection((host, int(port)), _TIMEOUT_SECONDS))
        try:
            if security.uses_tls:
                wrapped = security.tls_context().wrap_socket(link, server_hostname=host)
                link = stack.enter_context(wrapped)
            link.sendall(request)
            size = int.from_bytes((stream := stack.enter_context(link.makefile("rb"))).read(4))
            return stream.read(size) if size <= _LONGEST_ANSWER else b""
        except (ssl.SSLCertVerificationError, TimeoutError):
            raise
        except OSError:
            raise _HungUpError from None


def _why_hung_up(security: Security) -> str:
    if not security.uses_tls:
        return "it does not answer as Kafka does; if it wants TLS, set security.protocol"
    doubt = "may not trust" if security.cert_file else "may want"
    return (
        f"it ended the TLS connection; it {doubt} security.cert_file, or if it does not speak TLS, "
        f"set security.protocol to {'SASL_' * security.uses_sasl}PLAINTEXT"
    )
