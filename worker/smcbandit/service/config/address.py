"""A host and a port, as a setting gives them."""

import os
import socket
from ipaddress import ip_address
from typing import NamedTuple


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, key: str, text: str) -> "Address":
        host, _, port = text.strip().rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"`{key}` must be host:port, not {text!r}")
        return cls(host.strip("[]"), int(port))

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    def unusable(self, key: str, error: OSError) -> ValueError:
        """For an error in listening here."""
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        return ValueError(f"cannot listen on {self}: {why}; set `{key}`")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    """No other name is looked up, since whoever owns it could point it anywhere."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
