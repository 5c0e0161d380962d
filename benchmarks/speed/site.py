"""One benchmark's own topics on the broker."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import Producer
from msgspec.structs import replace

from benchmarks.speed.traffic import Packet
from smcbandit.service.admin.creation import create_topics
from smcbandit.service.config.settings import Settings
from smcbandit.transport.connection import Connection
from smcbandit.transport.partitioning import home_partition


class Bench(NamedTuple):
    bootstrap: str
    folder: Path
    scale: float  # of the usual amount of work

    def sized(self, usual: int) -> int:
        return max(round(usual * self.scale), 1)


class Site:
    def __init__(self, bench: Bench, partitions: int, settings: Settings) -> None:
        self.partitions = partitions
        self.topics: set[str] = set()
        self.connection = Connection(bench.bootstrap)
        self._bench, self._settings = bench, _with_own_topics(settings, *settings.topics)
        # librdkafka, so that writing the load costs far less than reading it.
        self._producer = Producer({"bootstrap.servers": bench.bootstrap, "linger.ms": 50})
        self._home = cache(lambda campaign_id: home_partition(campaign_id, partitions))
        self._create(self._settings)

    def new_group(self, **changes: Any) -> Settings:
        """Settings for workers that read this site's events afresh."""
        group = _new_name()
        settings = replace(
            _with_own_topics(self._settings, "state", "decisions"),
            bootstrap=self._bench.bootstrap,
            group=group,
            state_dir=str(self._bench.folder / group),
            start_from="beginning",
            **changes,
        )
        self._create(settings.for_worker())
        return settings

    def write(self, packets: Iterable[Packet]) -> int:
        """Returns the number of events, once the broker has them."""
        topics, events = self._settings.input_topics, 0
        for number, packet in enumerate(packets, start=1):
            key, partition = packet.campaign_id, self._home(packet.campaign_id)
            topic = topics[packet.source]
            self._producer.produce(topic, packet.value, key, partition, timestamp=packet.ts_ms)
            events += packet.events
            if number % 5000 == 0:
                self._producer.flush()
        self._producer.flush()
        return events

    def _create(self, settings: Settings) -> None:
        self.topics |= create_topics(self.connection, settings, self.partitions, None).keys()


@contextmanager
def open_site(bench: Bench, partitions: int = 6, **settings: Any) -> Iterator[Site]:
    site = Site(bench, partitions, Settings(**settings))
    try:
        yield site
    finally:
        with closing(site.connection.admin()) as admin:
            admin.delete_topics(list(site.topics))


def _new_name() -> str:
    return f"smcbandit-benchmark-{uuid.uuid4().hex[:8]}"


def _with_own_topics(settings: Settings, *sections: str) -> Settings:
    own = {section: replace(settings.topics[section], topic=_new_name()) for section in sections}
    return replace(settings, **own)
