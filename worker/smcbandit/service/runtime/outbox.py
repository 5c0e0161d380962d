"""Sends what the tasks' ticks return: decisions, tombstones, rejections and notices."""

import logging
from collections.abc import Callable
from functools import partial

from smcbandit.service.config.settings import Settings
from smcbandit.service.ports import Outputs
from smcbandit.service.rejection_log import RejectionLog
from smcbandit.service.timing import Clock, Throttle
from smcbandit.stream.values import TickOutput
from smcbandit.transport.connection import BrokerError
from smcbandit.transport.sender import TooLargeError
from smcbandit.wire.codec import encode_decision
from smcbandit.wire.decisions import Decision

DECISION_BYTES = 1_000_000  # what brokers and Kafka clients take by default
_KEY_BYTES = 2000  # for the longest, and Kafka's own headers

# It is told a campaign, what went wrong if anything, and whether the same could work another time.
OnResult = Callable[[str, BrokerError | None, bool], None]

log = logging.getLogger(__name__)


class Outbox:
    """A decision that fails does so alone: it is named, and the other campaigns' go on."""

    def __init__(self, settings: Settings, outputs: Outputs, clock: Clock) -> None:
        self.decisions_sent = 0
        self._topic, self._outputs, self._clock = settings.decisions, outputs, clock
        self._rejections = RejectionLog(settings, outputs)
        self._notices, self._errors = Throttle(60), Throttle(10)
        self._most_bytes = min(DECISION_BYTES, settings.network.request_bytes - _KEY_BYTES)
        self._ceiling_bytes = self._most_bytes
        self._was_refused = False  # for its size, since the topic's limit was last read

    def send(self, partition: int, output: TickOutput, on_result: OnResult) -> None:
        """Raises BrokerError if Kafka, or a whole topic, cannot be found."""
        self._outputs.collect()
        if self._was_refused:
            limit = self._outputs.largest_record(self._topic.topic) - _KEY_BYTES
            self._most_bytes, self._was_refused = min(limit, self._ceiling_bytes), False
        for decision in output.decisions:
            self._send_decision(decision, on_result)
        for campaign_id in output.tombstones:
            self._send(campaign_id, None, on_result)
        self._rejections.add(partition, output.rejections, wall_ms := self._clock())
        for kind, notices in enumerate(
            [output.notices, output.context_notices, output.mapping_notices]
        ):
            for notice in notices:
                if self._notices.allows(kind, wall_ms):
                    log.warning("%s", notice)

    def _send_decision(self, decision: Decision, on_result: OnResult) -> None:
        value = encode_decision(decision, self._topic.format, self._most_bytes)
        if len(value) <= self._most_bytes:
            self._send(decision.campaign_id, value, on_result)
            self.decisions_sent += 1
            return
        error = TooLargeError(
            f"its {len(decision.arms)} arms alone take {len(value):,} bytes, and "
            f"{self._most_bytes:,} fit in a record; use fewer arms, or shorter ids"
        )
        self._note(decision.campaign_id, on_result, error, was_sent=False)

    def _send(self, campaign_id: str, value: bytes | None, on_result: OnResult) -> None:
        on_done = partial(self._note, campaign_id, on_result)
        self._outputs.send(self._topic.topic, campaign_id.encode(), value, on_done)

    def _note(
        self,
        campaign_id: str,
        on_result: OnResult,
        error: BrokerError | None,
        was_sent: bool = True,
    ) -> None:
        self._was_refused |= was_sent and isinstance(error, TooLargeError)
        if error and self._errors.allows(was_sent, self._clock()):
            log.error("the decision of campaign %r is not published: %s", campaign_id, error)
        on_result(campaign_id, error, was_sent)
