"""Makes every Kafka client, so that they all connect alike."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import AuthorizationError, KafkaError, KafkaTimeoutError, RetriableError
from msgspec import Struct

from smcbandit.transport.diagnosis import first_to_answer, why_refused
from smcbandit.transport.first_use import guard_first_use
from smcbandit.transport.security import Security
from smcbandit.transport.tokens import NoTokenError
from smcbandit.wire.durations import Duration

TIMEOUT_MS = 10_000
_LEAST_REQUEST_BYTES = 600_000  # a batch of events, or a chunk of a checkpoint, must fit
_RETRY_SECONDS = 0.5
_FAILOVER_SECONDS = 25

T = TypeVar("T")

guard_first_use()


class BrokerError(Exception):
    """Kafka did not do what was asked. Asking again later may work."""


class NoAnswerError(BrokerError):
    """One broker did not answer, though the cluster was reached."""


@contextmanager
def asking(what: str) -> Iterator[None]:
    """Turns the client's errors into a BrokerError that says what could not be done."""
    try:
        yield
    except KafkaError as error:
        raise failure(what, error) from error


def failure(what: str, error: Exception) -> BrokerError:
    cure = "; docs/security.md has the ACLs" * isinstance(error, AuthorizationError)
    kind = NoAnswerError if isinstance(error, RetriableError) else BrokerError
    return kind(f"cannot {what}: {error}{cure}")


def patiently(ask: Callable[[], T]) -> T:
    """For a command that asks once. A cluster takes some ten seconds to drop a dead broker."""
    deadline = time.monotonic() + _FAILOVER_SECONDS
    while True:
        try:
            return ask()
        except NoAnswerError:
            if time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_SECONDS)


class Network(Struct, frozen=True, kw_only=True):
    """The defaults are within what Event Hubs and cloud load balancers allow."""

    idle_time: Duration = Duration.parse("3m")
    metadata_age: Duration = Duration.parse("3m")
    request_bytes: int = 1_040_000

    def __post_init__(self) -> None:
        if self.idle_time <= TIMEOUT_MS:
            raise ValueError(f"network.idle_time must be over {TIMEOUT_MS // 1000}s")
        if self.request_bytes < _LEAST_REQUEST_BYTES:
            raise ValueError(f"network.request_bytes must be at least {_LEAST_REQUEST_BYTES}")


@dataclass(frozen=True)
class Connection:
    bootstrap: str  # host:port, or several with commas between
    security: Security = field(default_factory=Security)
    network: Network = field(default_factory=Network)

    def admin(self) -> KafkaAdminClient:
        return self._connect(KafkaAdminClient)

    def producer(self) -> KafkaProducer:
        return self._connect(
            KafkaProducer,
            allow_auto_create_topics=False,
            linger_ms=5,
            max_request_size=self.network.request_bytes,
            max_block_ms=TIMEOUT_MS,
            # A producer cannot be closed while it has records, so they must not wait for long.
            delivery_timeout_ms=TIMEOUT_MS + 1000,
        )

    def consumer(self, **config: object) -> KafkaConsumer:
        return self._connect(
            KafkaConsumer,
            allow_auto_create_topics=False,
            enable_auto_commit=False,
            metrics_enabled=False,
            # Other requests to a broker wait behind its fetch.
            **{"fetch_max_wait_ms": 100} | config,
        )

    def _connect(self, client: Any, **config: Any) -> Any:
        security, server = self.security.client_config(), self._find_server()
        age_ms = self.network.metadata_age
        config["metadata_max_age_ms"] = min(config.get("metadata_max_age_ms", age_ms), age_ms)
        self._check_token()
        with asking(f"reach Kafka at {server}"):
            try:
                return client(
                    bootstrap_servers=server,
                    bootstrap_timeout_ms=TIMEOUT_MS,
                    request_timeout_ms=TIMEOUT_MS,
                    client_id="smcbandit",
                    reconnect_backoff_max_ms=2000,
                    connections_max_idle_ms=self.network.idle_time,
                    **security,
                    **config,
                )
            except KafkaTimeoutError as error:
                why = why_refused(server, self.security)
                raise BrokerError(f"cannot reach Kafka at {server}: {why}") from error

    def _check_token(self) -> None:
        """The Kafka client would say only that it timed out."""
        try:
            if self.security.uses_tokens:
                self.security.tokens().token()
        except NoTokenError as error:
            raise BrokerError(*error.args) from None

    def _find_server(self) -> str:
        servers = [server.strip() for server in self.bootstrap.split(",")]
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while not isinstance(found := first_to_answer(servers, self.security), str):
            if time.monotonic() > deadline:
                faults = "; ".join(f"at {server}: {found[server]}" for server in servers)
                raise BrokerError(f"cannot reach Kafka {faults}")
            time.sleep(_RETRY_SECONDS)
        return found
