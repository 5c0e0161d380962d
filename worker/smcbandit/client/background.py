"""One process's threads: one reads decisions, and one writes each topic's events."""

import atexit
import logging
import os
import random
import threading
import time
from collections.abc import Mapping
from functools import partial

from smcbandit.client.courier import Courier
from smcbandit.client.event_buffer import EventBuffer
from smcbandit.serving.choosers import Choosers
from smcbandit.transport.connection import BrokerError, Connection
from smcbandit.transport.follower import Follower
from smcbandit.transport.offsets import LeaderlessError
from smcbandit.wire.codec import Format

CLOSING_SECONDS = 5.0
_LINGER_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_READING = "reading decisions"

log = logging.getLogger("smcbandit.client")


class Background:
    def __init__(
        self,
        connection: Connection,
        topic: str,
        event_topics: Mapping[str, Format],
        choosers: Choosers,
        room: int,
    ) -> None:
        self.random = random.Random()
        self.buffer = EventBuffer(room)
        self.ready = threading.Event()
        self.problems: dict[str, str] = {}  # by the thread's job
        self._choosers = choosers
        # Held here, so that a forked child never finalises the clients that it shares sockets with.
        self._follower = Follower(connection, topic)
        # A producer's own exit handler must run after this one, so each new one renews it.
        self._couriers = {
            each: Courier(connection, each, wire_format, self.buffer, self._close_at_exit)
            for each, wire_format in event_topics.items()
        }
        self._closed = threading.Event()
        self._lost_at_closing = 0
        self._pid = os.getpid()

    @property
    def problem(self) -> str | None:
        """Why Kafka cannot be read or written now."""
        return "; ".join(dict.fromkeys(list(self.problems.values()))) or None

    def new_id(self) -> str:
        return self.random.randbytes(12).hex()

    def start(self) -> None:
        for job in [partial(self._follow), *(partial(self._send, each) for each in self._couriers)]:
            threading.Thread(target=job, name="smcbandit-client", daemon=True).start()
        self._close_at_exit()

    def flush(self, timeout: float) -> bool:
        deadline, number = time.monotonic() + timeout, self.buffer.begin_flush()
        while not self.buffer.has_flushed(number) and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.buffer.has_flushed(number) and not self._lost_at_closing

    def close(self, timeout: float = CLOSING_SECONDS) -> None:
        atexit.unregister(self.close)
        if self._closed.is_set() or self._pid != os.getpid():
            return
        if not self.flush(timeout):
            self._lost_at_closing = len(self.buffer)
            log.warning("%d events had not reached Kafka at closing", self._lost_at_closing)
        self._closed.set()
        self.buffer.give_up()

    def _follow(self) -> None:
        choosers = self._choosers
        while not self._closed.is_set():
            try:
                choosers.take(self._follower.read(timeout_ms=200))
                if choosers.unreadable and not choosers:
                    wanted = choosers.wire_format
                    raise BrokerError(f"no decision is readable as {wanted}: check `format`")
            except Exception as error:  # whatever it is, serving must go on and recover
                self._note(_READING, error)
                self._closed.wait(_RETRY_SECONDS)
                continue
            leaderless = self._follower.leaderless
            self._note(_READING, LeaderlessError(leaderless) if leaderless else None)
            if self._follower.caught_up:
                self.ready.set()
        self._follower.close()

    def _send(self, topic: str) -> None:
        courier = self._couriers[topic]
        while not self._closed.wait(_LINGER_SECONDS):
            courier.deliver()
            self._note(f"sending events to {topic!r}", courier.error)
        courier.close()

    def _close_at_exit(self) -> None:
        atexit.unregister(self.close)
        atexit.register(self.close)

    def _note(self, job: str, error: Exception | None) -> None:
        if error is None:
            if self.problems.pop(job, None):
                log.info("%s works again", job)
            return
        if job not in self.problems and not self._closed.is_set():
            trace = None if isinstance(error, BrokerError) else error
            log.warning("trouble %s: %s", job, error, exc_info=trace)
        self.problems[job] = str(error)
