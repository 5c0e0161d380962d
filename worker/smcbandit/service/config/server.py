"""The settings of `smcbandit serve`: docs/http.md."""

import re
from ipaddress import ip_network
from typing import Annotated, ClassVar

from msgspec import Meta

from smcbandit.service.config.address import Address, is_loopback
from smcbandit.transport.secrets import WithSecrets
from smcbandit.wire.durations import Duration
from smcbandit.wire.limits import Positive

Several = str | list[str]  # a string has commas between, so that a variable can give it

_TOKEN = re.compile(r"[!-~]{16,}")
_ORIGIN = re.compile(r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d+)?")
_USUAL_PORT = re.compile(r"(https://.*):443|(http://.*):80")
_PRIVATE_NETWORKS = [
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "::1",
    "fc00::/7",
]


class ServerSettings(WithSecrets, frozen=True, kw_only=True):
    section: ClassVar[str] = "server"

    listen: str = "127.0.0.1:9480"
    token: str = ""
    token_file: str = ""
    buffer_bytes: Annotated[int, Meta(ge=200_000)] = 32_000_000
    flush_timeout: Duration = Duration.parse("20s")
    cache_time: Duration = Duration.parse("10s")
    public_listen: str = ""
    public_origins: Several = ""
    public_rate: Positive = 100
    trusted_proxies: Several = "private"

    def __post_init__(self) -> None:
        super().__post_init__()
        Address.parse("server.listen", self.listen)
        if self.public_listen:
            Address.parse("server.public_listen", self.public_listen)

    def checked_token(self) -> str:
        """Empty only on loopback."""
        token = self._secret("token")
        if token and not _TOKEN.fullmatch(token):
            raise ValueError(
                "server.token must be 16 or more ASCII characters with no spaces, such as "
                "`openssl rand -hex 16` prints"
            )
        if not (token or is_loopback(Address.parse("server.listen", self.listen).host)):
            raise ValueError(
                f"other hosts can reach {self.listen}, so it needs a token: set the variable "
                "SMCBANDIT_SERVER_TOKEN, or name a file in server.token_file"
            )
        return token

    def origins(self) -> list[str]:
        """Spelt as browsers send them."""
        origins = [each.lower().removesuffix("/") for each in _listed(self.public_origins)]
        for origin in origins or [""]:
            if not _ORIGIN.fullmatch(origin):
                given = f", not {origin!r}" * bool(origin)
                raise ValueError(
                    "server.public_origins must list the sites that may use the public listener, "
                    f"like https://www.example.com, with no path or *{given}"
                )
        return [m[1] or m[2] if (m := _USUAL_PORT.fullmatch(each)) else each for each in origins]

    def proxies(self) -> list[str]:
        listed = _listed(self.trusted_proxies)
        networks = [each for each in listed if each not in ("private", "none")]
        try:
            checked = [str(ip_network(each, strict=False)) for each in networks]
        except ValueError as error:
            raise ValueError(f"in server.trusted_proxies, {error}") from None
        return checked + _PRIVATE_NETWORKS * ("private" in listed)


def _listed(several: Several) -> list[str]:
    items = several.split(",") if isinstance(several, str) else several
    return [each.strip() for each in items if each.strip()]
