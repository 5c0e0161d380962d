"""The client's public face."""

import os
import time
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Self, get_args

from smcbandit.client.background import CLOSING_SECONDS, Background
from smcbandit.client.event_buffer import Logged, loggable
from smcbandit.serving.chooser import Choice, Request
from smcbandit.serving.choosers import Choosers
from smcbandit.serving.features import Context
from smcbandit.transport.connection import Connection, Network
from smcbandit.transport.security import Security
from smcbandit.wire.codec import Format
from smcbandit.wire.decisions import Decision
from smcbandit.wire.events import Click, Conversion, Message, checked_value

Id = str | int


class Stats(NamedTuple):
    """Of this process."""

    campaigns: int
    unreadable_decisions: int
    sent_events: int
    waiting_events: int
    dropped_events: int
    problem: str | None  # why Kafka cannot be read or written now


class Client:
    """Chooses arms as the worker decides, and logs what was shown, clicked and bought.

    Make one for the life of the server. It is thread-safe and survives a fork. Only
    `wait_until_ready`, `flush` and `close` ever wait for Kafka.
    """

    def __init__(
        self,
        bootstrap: str = "localhost:9092",
        *,
        security: Security | None = None,
        network: Network | None = None,
        format: Format = "msgpack",
        decisions_topic: str = "decisions",
        impressions_topic: str = "impressions",
        clicks_topic: str = "clicks",
        conversions_topic: str = "conversions",
        buffer_bytes: int = 32_000_000,
    ) -> None:
        if format not in get_args(Format):
            raise ValueError(f"format must be 'msgpack' or 'json', not {format!r}")
        security = security or Security()
        security.client_config()  # a file that cannot be used is an error now, not in a thread
        self._format = format
        self._impressions_topic, self._clicks_topic = impressions_topic, clicks_topic
        self._conversions_topic = conversions_topic
        self._choosers = Choosers(format)
        self._new_background = partial(
            Background,
            Connection(bootstrap, security, network or Network()),
            decisions_topic,
            dict.fromkeys([impressions_topic, clicks_topic, conversions_topic], format),
            self._choosers,
            buffer_bytes,
        )
        self._backgrounds: dict[int, Background] = {}  # by process id
        self._background()

    def choose(
        self,
        campaign_id: Id,
        context: Context | None = None,
        eligible: Iterable[Id] | None = None,
        user_id: Id | None = None,
    ) -> Choice | None:
        """None when nothing may be shown, or there is neither a decision nor an eligible arm."""
        request = _request(campaign_id, context, eligible, user_id)
        return self._choosers[request.campaign_id].choose(request, self._background().random.random)

    def choose_many(
        self,
        campaign_id: Id,
        slots: int | Iterable[Id],
        context: Context | None = None,
        eligible: Iterable[Id] | None = None,
        user_id: Id | None = None,
    ) -> list[Choice]:
        """A different arm for each slot in turn, until the arms run out.

        `slots` are their names, best first, or their number.
        """
        _refuse_one_string("slots", slots)
        request = _request(campaign_id, context, eligible, user_id)
        chooser = self._choosers[request.campaign_id]
        return list(chooser.fill(request, slots, self._background().random.random))

    def log_impression(self, choice: Choice, impression_id: Id | None = None) -> str:
        """Call when the arm is shown. Returns the id to log its click by."""
        if impression_id is None:
            impression_id = self._background().new_id()
        context = loggable(choice.context) if choice.context else None
        impression = choice.impression(str(impression_id), context, _now_ms())
        self._log(self._impressions_topic, impression)
        return str(impression_id)

    def log_click(
        self, campaign_id: Id | None, impression_id: Id, value: float | None = None
    ) -> None:
        """Any server may log it, and logging it twice is harmless.

        `campaign_id` may be None if the workers have `join.ids = "global"`. Raises ValueError for a
        `value` that is negative, infinite or not a number.
        """
        click = Click(str(impression_id), _text(campaign_id), _now_ms(), checked_value(value))
        self._log(self._clicks_topic, click)

    def log_conversion(
        self,
        campaign_id: Id | None,
        impression_id: Id,
        value: float | None = None,
        conversion_id: Id | None = None,
    ) -> None:
        """Like `log_click`. One counts for a click, or one for each distinct `conversion_id`."""
        if conversion_id == "":
            raise ValueError("conversion_id must not be empty")
        ids = str(impression_id), _text(campaign_id)
        conversion = Conversion(*ids, _now_ms(), checked_value(value), _text(conversion_id))
        self._log(self._conversions_topic, conversion)

    def decision(self, campaign_id: Id) -> Decision | None:
        self._background()
        return self._choosers[str(campaign_id)].decision

    def stats(self) -> Stats:
        background, choosers = self._background(), self._choosers
        buffer, problem = background.buffer, background.problem
        events = buffer.sent, len(buffer), buffer.dropped
        return Stats(len(choosers), choosers.unreadable, *events, problem)

    def wait_until_ready(self, timeout: float = 10.0) -> bool:
        """Whether the decisions already published have been read, within `timeout` seconds."""
        return self._background().ready.wait(timeout)

    def flush(self, timeout: float = 10.0) -> bool:
        """Whether Kafka has the events logged so far, within `timeout` seconds."""
        return self._background().flush(timeout)

    def close(self, timeout: float = CLOSING_SECONDS) -> None:
        """Flushes, and disconnects. It also runs when Python exits normally."""
        self._background().close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _log(self, topic: str, event: Message) -> None:
        buffer = self._background().buffer
        try:
            entry = Logged.of(event, topic, self._format)
        except UnicodeEncodeError:
            buffer.count_drop()
        else:
            buffer.add_or_drop(entry)

    def _background(self) -> Background:
        """Threads do not survive a fork, so each process starts its own. No lock is taken, since
        a child could inherit it held."""
        pid = os.getpid()
        if (background := self._backgrounds.get(pid)) is None:
            new = self._new_background()
            if (background := self._backgrounds.setdefault(pid, new)) is new:
                new.start()
        return background


def _request(
    campaign_id: Id, context: Context | None, eligible: Iterable[Id] | None, user_id: Id | None
) -> Request:
    _refuse_one_string("eligible", eligible)
    arms = None if eligible is None else tuple(map(str, eligible))
    return Request(str(campaign_id), context and dict(context), arms, user_id, _now_ms())


def _text(given: Id | None) -> str | None:
    return None if given is None else str(given)


def _refuse_one_string(name: str, value: object) -> None:
    if isinstance(value, str):
        raise TypeError(f"{name} takes a list, not the one string {value!r}")


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
