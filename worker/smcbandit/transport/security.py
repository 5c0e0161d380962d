"""How every connection to Kafka is encrypted and authenticated. See docs/security.md."""

import os
import re
import ssl
import time
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, Self

from msgspec import Struct

from smcbandit.transport.secrets import Credentials, expanded
from smcbandit.transport.tokens import (
    Tokens,
    TokenSource,
    by_aws_iam,
    by_client_credentials,
    check_token_url,
)
from smcbandit.wire import strict
from smcbandit.wire.hooks import load_hook

_PREFIX = "SMCBANDIT_SECURITY_"
_TOKEN_SOURCES = "token_url", "token_provider", "aws_region"
_EXTENSION = re.compile(r"\s*([A-Za-z]+)=([ -~]+?)\s*")

Protocol = Literal["auto", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal["auto", "SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER"]
CertificateRules = Literal["default", "relaxed"]


class Security(Credentials, frozen=True, kw_only=True):
    """With no arguments, plaintext. A certificate, a username or a token turns TLS on."""

    section = "security"

    protocol: Protocol = "auto"
    key_password: str = ""
    key_password_file: str = ""
    certificate_rules: CertificateRules = "default"
    mechanism: Mechanism = "auto"
    token_url: str = ""
    client_id: str = ""
    client_secret: str = ""
    client_secret_file: str = ""
    scope: str = ""
    audience: str = ""
    token_provider: str = ""
    aws_region: str = ""
    extensions: str = ""

    def __post_init__(self) -> None:
        # Built in Python, a struct checks nothing, and a mistyped protocol must not mean plaintext.
        strict.convert({k: getattr(self, k) for k in _Names.__struct_fields__}, _Names, "security.")
        super().__post_init__()
        self._check_password()
        self._check_tokens()
        if (self.username or self.uses_tokens) and not self.uses_sasl:
            raise ValueError(
                f"security.protocol {self.protocol} has no SASL, so takes no username or token"
            )
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError(
                f"security.protocol {self.protocol} has no TLS, so takes no certificate"
            )
        if (self.key_file or self.key_password or self.key_password_file) and not self.cert_file:
            raise ValueError("a key needs its certificate: set security.cert_file")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Self:
        """From the `SMCBANDIT_SECURITY_*` variables that the workers take."""
        known = {_PREFIX + name.upper(): name for name in cls.__struct_fields__}
        for variable in environment:
            if variable.startswith(_PREFIX) and variable not in known:
                raise strict.unknown("variable", variable, known)
        given: dict[str, Any] = {k: environment[v] for v, k in known.items() if environment.get(v)}
        return cls(**given)

    @property
    def protocol_in_use(self) -> str:
        if self.protocol != "auto":
            return self.protocol
        if self.username or self.uses_tokens:
            return "SASL_SSL"
        return "SSL" if self.ca_file or self.cert_file else "PLAINTEXT"

    @property
    def mechanism_in_use(self) -> str:
        usual = "OAUTHBEARER" if self.uses_tokens else "SCRAM-SHA-512"
        return usual if self.mechanism == "auto" else self.mechanism

    @property
    def uses_tokens(self) -> bool:
        return any(getattr(self, name) for name in _TOKEN_SOURCES)

    @property
    def uses_tls(self) -> bool:
        return self.protocol_in_use.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol_in_use.startswith("SASL")

    def client_config(self) -> dict[str, object]:
        """For kafka-python. The files are read anew at each call. Raises ValueError."""
        config: dict[str, object] = {"security_protocol": self.protocol_in_use}
        if self.uses_tls:
            config["ssl_context"] = self.tls_context()
        if self.uses_sasl:
            config["sasl_mechanism"] = self.mechanism_in_use
        if self.uses_tokens:
            config["sasl_oauth_token_provider"] = self.tokens()
        elif self.uses_sasl:
            config["sasl_plain_username"] = self.username
            config["sasl_plain_password"] = self._secret("password")
        return config

    @cache  # noqa: B019 - all of a process's connections are to share one token
    def tokens(self) -> Tokens:
        """Raises ValueError."""
        return Tokens(self._token_source(), self._extensions(), time.time)

    def tls_context(self) -> ssl.SSLContext:
        """It checks the broker's certificate and name. No setting turns that off."""
        try:
            context = ssl.create_default_context(cafile=expanded(self.ca_file))
        except OSError as error:
            raise _unusable(f"ca_file {self.ca_file}", error, "it is not PEM") from None
        if self.certificate_rules == "relaxed":
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if certificate := expanded(self.cert_file):
            password = self._secret("key_password")
            try:
                # With no function for it, OpenSSL would ask for a password on the terminal.
                context.load_cert_chain(certificate, expanded(self.key_file), lambda: password)
            except OSError as error:
                why = (
                    "the key is not in it or in security.key_file, is another certificate's, "
                    "or needs another security.key_password; both must be PEM"
                )
                raise _unusable(f"cert_file {self.cert_file} with its key", error, why) from None
        return context

    def _check_password(self) -> None:
        has_password = bool(self.password or self.password_file)
        if self.username and not has_password:
            raise ValueError(f"set {_PREFIX}PASSWORD or security.password_file, for the username")
        if (has_password or (self.uses_sasl and not self.uses_tokens)) and not self.username:
            raise ValueError("SASL needs security.username, or for OAuth, security.token_url")

    def _check_tokens(self) -> None:
        ways = [f"security.{name}" for name in ("username", *_TOKEN_SOURCES) if getattr(self, name)]
        if len(ways) > 1:
            raise ValueError(f"{' and '.join(ways)} are different ways to sign in: set only one")
        if self.uses_tokens != (self.mechanism_in_use == "OAUTHBEARER"):
            sources = ", ".join(f"security.{name}" for name in _TOKEN_SOURCES)
            raise ValueError(f"security.mechanism OAUTHBEARER goes with one of {sources}")
        client = self.token_url, self.client_id, self.client_secret or self.client_secret_file
        if any([*client, self.scope, self.audience]) and not all(client):
            raise ValueError(
                "OAuth's client credentials need security.token_url, security.client_id, and "
                f"{_PREFIX}CLIENT_SECRET or security.client_secret_file"
            )
        if self.token_url:
            check_token_url(self.token_url)
        self._extensions()

    def _extensions(self) -> dict[str, str]:
        pairs = [_EXTENSION.fullmatch(each) for each in self.extensions.split(",") if each]
        if not all(pairs):
            raise ValueError("security.extensions takes name=value pairs, with commas between")
        return {pair[1]: pair[2] for pair in pairs if pair}

    def _token_source(self) -> TokenSource:
        if self.token_provider:
            return load_hook("security.token_provider", self.token_provider)
        if self.aws_region:
            return by_aws_iam(self.aws_region)
        self._secret("client_secret")  # a file that cannot be used is an error now
        form = {name: value for name in ("scope", "audience") if (value := getattr(self, name))}
        tls = self.tls_context()
        tls.load_default_certs()  # the brokers' authority need not be the identity provider's
        return lambda: by_client_credentials(
            self.token_url, self.client_id, self._secret("client_secret"), form, tls
        )


class _Names(Struct):
    protocol: Protocol
    mechanism: Mechanism
    certificate_rules: CertificateRules


def _unusable(what: str, error: OSError, if_unreadable: str) -> ValueError:
    why = if_unreadable if isinstance(error, ssl.SSLError) else error.strerror
    return ValueError(f"cannot use security.{what}: {why}")
