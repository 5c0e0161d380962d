"""Closes the demo's loop, through memory or through Kafka. Each yields after every step."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from kafka import TopicPartition
from msgspec.structs import replace

from smcbandit.cli.options import wall_ms
from smcbandit.evaluation.ad_servers import AdServers, sales_of
from smcbandit.evaluation.demo_stories import newsroom
from smcbandit.service.admin.topics import check_topics
from smcbandit.service.config.settings import Settings
from smcbandit.service.memory_log import MemoryInputs, MemoryLog
from smcbandit.service.ports import Outputs
from smcbandit.service.runtime.worker import Worker
from smcbandit.service.storage.disk import DiskCheckpoints
from smcbandit.service.storage.origin import Layout
from smcbandit.serving.choosers import Choosers, OnChange
from smcbandit.transport.connection import asking
from smcbandit.transport.sender import Sender
from smcbandit.wire.codec import Format, encode
from smcbandit.wire.durations import Duration

_START_MS = 1_767_225_600_000
_STEPS, _NEWSROOM_STEPS = 1440, 480
_EVENTS_PER_RECORD = 100


class FastClock:
    def __init__(self) -> None:
        self.now_ms = _START_MS

    def __call__(self) -> int:
        return self.now_ms


def in_memory(duration_ms: int, seed: int) -> Iterator[AdServers]:
    """On a fast clock, with the production worker."""
    servers = AdServers(np.random.default_rng(seed), _START_MS, duration_ms)
    return _loop([servers], Settings(seed=seed), FastClock(), Choosers("msgpack"), _STEPS)


def in_newsroom(
    duration_ms: int, seed: int, clock: FastClock, on_change: OnChange
) -> Iterator[AdServers]:
    """Likewise, with headline tests beside the ads."""
    rng, campaigns = np.random.default_rng(seed), dict(newsroom(clock(), duration_ms))
    sites = [AdServers(rng, clock(), duration_ms, world) for world in campaigns]
    settings = Settings(seed=seed, specs={k.campaign_id: spec for k, spec in campaigns.items()})
    return _loop(sites, settings, clock, Choosers("msgpack", on_change), _NEWSROOM_STEPS)


def _loop(
    sites: Sequence[AdServers], settings: Settings, clock: FastClock, choosers: Choosers, steps: int
) -> Iterator[AdServers]:
    """Yields the first site."""
    settings = replace(settings, checkpoint_interval=Duration.parse("1h"))
    log = MemoryLog(clock)
    decisions = log.follow(settings.decisions.topic)
    inputs = MemoryInputs(log, settings.input_topics)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = DiskCheckpoints(Path(folder), settings.group)
        worker = Worker(settings, Layout(1, {}), inputs, log, checkpoints, clock)
        while sites[0].progress < 1:
            worker.run_once()
            choosers.take(decisions.read(0))
            clock.now_ms += max(sites[0].duration_ms // steps, 1)
            for each in sites:
                _exchange(each, choosers, log, settings, clock())
            yield sites[0]


def through_kafka(settings: Settings, duration_ms: int, seed: int) -> Iterator[AdServers]:
    """In real time, against whichever workers are running."""
    settings = settings.for_worker()  # never into the topics that routers only read
    connection, topic = settings.connection, settings.decisions.topic
    check_topics(connection, settings)
    consumer = connection.consumer(auto_offset_reset="latest")
    with closing(consumer), closing(Sender(connection)) as sender, asking("follow the decisions"):
        consumer.assign([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
        servers = AdServers(np.random.default_rng(seed), wall_ms(), duration_ms)
        choosers = Choosers(settings.decisions.format)
        while servers.progress < 1:
            choosers.take(record for batch in consumer.poll(200).values() for record in batch)
            _exchange(servers, choosers, sender, settings, wall_ms())
            sender.flush()
            yield servers


def _exchange(
    servers: AdServers,
    choosers: Choosers,
    outputs: Outputs,
    settings: Settings,
    now_ms: int,
) -> None:
    campaign_id = servers.world.campaign_id
    if decision := choosers[campaign_id].decision:
        servers.follow(decision)
    impressions, clicks = servers.serve_until(now_ms)
    by_input: list[Sequence[object]] = [impressions, clicks, sales_of(clicks)]
    for topic, events in zip(settings.inputs.values(), by_input, strict=False):
        wire_format: Format = "json" if topic.format == "json" else "msgpack"
        for start in range(0, len(events), _EVENTS_PER_RECORD):
            value = encode(events[start : start + _EVENTS_PER_RECORD], wire_format)
            outputs.send(topic.topic, campaign_id.encode(), value)
