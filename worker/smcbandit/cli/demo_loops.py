"""Closes the demo's loop, through memory or through Kafka. Each yields after every step."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from kafka import TopicPartition

from smcbandit.cli.options import wall_ms
from smcbandit.evaluation.ad_servers import CAMPAIGN, AdServers, sales_of
from smcbandit.service.admin.topics import check_topics
from smcbandit.service.config.settings import Settings
from smcbandit.service.memory_log import MemoryInputs, MemoryLog
from smcbandit.service.ports import Outputs
from smcbandit.service.runtime.worker import Worker
from smcbandit.service.storage.disk import DiskCheckpoints
from smcbandit.service.storage.origin import Layout
from smcbandit.serving.decision_table import DecisionTable
from smcbandit.transport.connection import asking
from smcbandit.transport.sender import Sender
from smcbandit.wire.codec import Format, encode
from smcbandit.wire.durations import Duration
from smcbandit.wire.records import Record

_START_MS = 1_767_225_600_000
_STEPS = 1440
_EVENTS_PER_RECORD = 100


def in_memory(duration_ms: int, seed: int) -> Iterator[AdServers]:
    """On a fast clock, with the production worker."""
    servers = AdServers(np.random.default_rng(seed), _START_MS, duration_ms)
    settings = Settings(seed=seed, checkpoint_interval=Duration.parse("1h"))
    now_ms = _START_MS
    log = MemoryLog(lambda: now_ms)
    inputs = MemoryInputs(log, settings.input_topics)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = DiskCheckpoints(Path(folder), settings.group)
        worker = Worker(settings, Layout(1, {}), inputs, log, checkpoints, lambda: now_ms)
        while servers.progress < 1:
            published = log.end(settings.decisions.topic)
            worker.run_once()
            now_ms += max(duration_ms // _STEPS, 1)
            _exchange(
                servers, log.since(settings.decisions.topic, published), log, settings, now_ms
            )
            yield servers


def through_kafka(settings: Settings, duration_ms: int, seed: int) -> Iterator[AdServers]:
    """In real time, against whichever workers are running."""
    settings = settings.for_worker()  # never into the topics that routers only read
    connection, topic = settings.connection, settings.decisions.topic
    check_topics(connection, settings)
    consumer = connection.consumer(auto_offset_reset="latest")
    with closing(consumer), closing(Sender(connection)) as sender, asking("follow the decisions"):
        consumer.assign([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
        servers = AdServers(np.random.default_rng(seed), wall_ms(), duration_ms)
        while servers.progress < 1:
            records = [record for batch in consumer.poll(200).values() for record in batch]
            _exchange(servers, records, sender, settings, wall_ms())
            sender.flush()
            yield servers


def _exchange(
    servers: AdServers,
    decisions: Sequence[Record],
    outputs: Outputs,
    settings: Settings,
    now_ms: int,
) -> None:
    table = DecisionTable(settings.decisions.format)
    table.take(decisions)
    if CAMPAIGN in table.decisions:
        servers.follow(table.decisions[CAMPAIGN])
    impressions, clicks = servers.serve_until(now_ms)
    by_input: list[Sequence[object]] = [impressions, clicks, sales_of(clicks)]
    for topic, events in zip(settings.inputs.values(), by_input, strict=False):
        wire_format: Format = "json" if topic.format == "json" else "msgpack"
        for start in range(0, len(events), _EVENTS_PER_RECORD):
            value = encode(events[start : start + _EVENTS_PER_RECORD], wire_format)
            outputs.send(topic.topic, CAMPAIGN.encode(), value)
