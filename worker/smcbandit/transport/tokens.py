"""OAuth tokens for Kafka: where they come from, and when they are renewed."""

import base64
import json
import logging
import ssl
import time
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit

from kafka.errors import SaslAuthenticationFailedError
from kafka.net.sasl.oauth import AbstractTokenProvider

from smcbandit.wire.events import MIN_TS_MS

# Gives a token, or a token and when it expires, in seconds or milliseconds since 1970.
TokenSource = Callable[[], str | tuple[str, float]]

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TIMEOUT_SECONDS = 5  # the Kafka client's heartbeats wait meanwhile
_RETRY_SECONDS = 1.0
_LONGEST_ANSWER = 1_000_000

log = logging.getLogger(__name__)


class NoTokenError(SaslAuthenticationFailedError):  # type: ignore[misc]
    """To the Kafka client it is one more failed connection."""


class _Token(NamedTuple):
    text: str = ""
    renew_at: float = 0.0
    expires_at: float = 0.0


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Each connection signs in again shortly before its token expires. By then this gives a new
    one, since it renews them halfway. It takes no lock: a race only fetches twice."""

    def __init__(
        self, source: TokenSource, extensions: Mapping[str, str], clock: Callable[[], float]
    ) -> None:
        self._source, self._extensions, self._clock = source, dict(extensions), clock
        self._token, self._problem = _Token(), ""

    def token(self) -> str:
        if self._clock() >= self._token.renew_at:
            self._renew()
        if self._problem and self._clock() >= self._token.expires_at:
            raise NoTokenError(self._problem)
        return self._token.text

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _renew(self) -> None:
        try:
            text, expires_at = _understood(self._source())
        except Exception as error:  # a user's provider may raise anything
            problem = f"cannot get an OAuth token: {str(error) or type(error).__name__}"
            if self._token.text and not self._problem:
                log.warning("%s; trying again", problem)
            self._token = self._token._replace(renew_at=self._clock() + _RETRY_SECONDS)
            self._problem = problem
        else:
            self._token = _Token(text, (self._clock() + expires_at) / 2, expires_at)
            self._problem = ""


def _understood(given: object) -> tuple[str, float]:
    """With no expiry, it is asked for anew at each sign-in."""
    match given:
        case str(text) if text.strip():
            return text.strip(), 0.0
        case (str(text), int(expiry) | float(expiry)) if text:
            return text, expiry / 1000 if expiry > MIN_TS_MS else expiry
    raise ValueError("security.token_provider must return a token, or (token, expiry)")


def check_token_url(url: str) -> None:
    parts = urlsplit(url)
    if "@" in parts.netloc:  # not shown, since it may hold a secret
        raise ValueError("security.token_url takes no user or password: see docs/security.md")
    if parts.scheme != "https" and (parts.scheme, parts.hostname in _LOOPBACK) != ("http", True):
        raise ValueError("security.token_url must start with https://, as the secret is sent there")


def by_client_credentials(
    url: str, client_id: str, secret: str, form: Mapping[str, str], tls: ssl.SSLContext
) -> tuple[str, float]:
    """RFC 6749, section 4.4."""
    basic = base64.b64encode(f"{quote_plus(client_id)}:{quote_plus(secret)}".encode()).decode()
    body = urlencode({"grant_type": "client_credentials", **form}).encode()
    request = urllib.request.Request(url, body, {"Accept": "application/json"})
    request.add_unredirected_header("Authorization", f"Basic {basic}")
    proxies = urllib.request.ProxyHandler({} if urlsplit(url).hostname in _LOOPBACK else None)
    opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=tls))
    asked_at = time.time()
    try:
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            answer = _fields(response)
    except HTTPError as error:
        code = f" ({code!s:.60})" if (code := _fields(error).get("error")) else ""
        cure = "; check security.client_id, its secret and security.scope" * (error.code < 500)
        raise ValueError(f"{url} answered HTTP {error.code}{code}{cure}") from None
    except OSError as error:
        raise ValueError(f"{url} did not answer: {getattr(error, 'reason', error)}") from None
    if not isinstance(token := answer.get("access_token"), str):
        raise ValueError(f"{url} answered with no access_token; check security.token_url")
    return token, asked_at + float(answer.get("expires_in") or 0)


def _fields(response: Any) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(answer := json.loads(response.read(_LONGEST_ANSWER)), dict):
            return answer
    return {}


def by_aws_iam(region: str) -> TokenSource:
    """With the credentials that AWS's own libraries find."""
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        cure = 'in a clone, run `pip install ".[msk]"`'
        raise ValueError(f"security.aws_region needs AWS's signer: {cure}") from None

    def sign() -> tuple[str, float]:
        try:
            token, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
        except AttributeError:  # which is how the signer fails when it has found none
            raise ValueError("no AWS credentials were found, for security.aws_region") from None
        return token, expires_ms

    return sign
