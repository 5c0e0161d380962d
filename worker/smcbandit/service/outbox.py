"""Writes the worker's decisions, and a sample of its rejections."""

import logging
from collections.abc import Iterable

from smcbandit.service.log import Outputs
from smcbandit.service.settings import Settings
from smcbandit.service.shard import Shard
from smcbandit.service.throttle import Throttle
from smcbandit.stream.rejects import Sample
from smcbandit.wire.codec import encode
from smcbandit.wire.decisions import HOLDS, Decision
from smcbandit.wire.rejections import Rejection

SAMPLES_PER_MINUTE = 10  # for each reason

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, settings: Settings, outputs: Outputs) -> None:
        self._settings = settings
        self._outputs = outputs
        self._sampling = Throttle(SAMPLES_PER_MINUTE)
        self._logging = Throttle(1)
        self._notices = Throttle(60)
        self.decisions_sent = 0

    def send_from(self, partition: int, shard: Shard, wall_ms: int) -> None:
        """Raises BrokerError if any of this, or anything earlier, was lost."""
        self._outputs.check()
        self._send_decisions(shard.decisions(wall_ms))
        self._send_tombstones(shard.tombstones(wall_ms))
        self.send_samples(partition, shard.task.state.rejects.take_samples(), wall_ms)
        for campaign_id, notice in shard.task.steward.take_notices().items():
            if self._notices.allows("campaign", wall_ms):
                log.warning("campaign %r %s", campaign_id, notice)
        if (hold := shard.task.learner.hold) and self._logging.allows(hold, wall_ms):
            log.error("partition %d holds its allocations: %s", partition, HOLDS[hold])

    def _send_decisions(self, decisions: Iterable[Decision]) -> None:
        topic = self._settings.decisions
        for decision in decisions:
            key = decision.campaign_id.encode()
            self._outputs.send(topic.topic, key, encode(decision, topic.format))
            self.decisions_sent += 1

    def _send_tombstones(self, campaign_ids: Iterable[str]) -> None:
        for campaign_id in campaign_ids:
            self._outputs.send(self._settings.decisions.topic, campaign_id.encode(), None)

    def send_samples(self, partition: int, samples: Iterable[Sample], wall_ms: int) -> None:
        rejected = self._settings.rejected
        for reason, detail, source, offset, value in samples:
            topic = self._settings.inputs[source].topic
            if self._logging.allows(reason, wall_ms):
                log.warning(
                    "%s in %s/%d at offset %d: %s", reason, topic, partition, offset, detail
                )
            if self._sampling.allows(reason, wall_ms):
                rejection = Rejection(reason, detail, topic, partition, offset, value)
                self._outputs.send(
                    rejected.topic, reason.encode(), encode(rejection, rejected.format)
                )
