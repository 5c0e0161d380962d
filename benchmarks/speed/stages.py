"""The programs that are measured, each in a process of its own.

Their CPU time is of all threads, from joining the group to the last checkpoint.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import NamedTuple, TypeVar

from kafka import KafkaConsumer, TopicPartition
from prometheus_client import CollectorRegistry, generate_latest

from smcbandit.cli.daemon import open_router, relax_garbage_collection
from smcbandit.cli.run import open_worker
from smcbandit.service.admin.topics import check_topics
from smcbandit.service.config.settings import Settings
from smcbandit.service.metrics.worker import ReportCollector
from smcbandit.stream.values import TaskStats
from smcbandit.transport.member import RECORDS_PER_POLL

T = TypeVar("T")
SPAWN = multiprocessing.get_context("spawn")
_SCRAPE_SECONDS = 15


class Usage(NamedTuple):
    cpu_seconds: float
    events: int  # for the bare loop, records
    peak_bytes: int


def apart(*jobs: Callable[[], T]) -> list[T]:
    with ProcessPoolExecutor(len(jobs), SPAWN) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def peak_bytes(process: int | str = "self") -> int:
    # Unlike getrusage's figure, this one does not carry over from the parent process.
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0])


def poll_only(settings: Settings, is_tuned: bool) -> Usage:
    """With kafka-python's defaults; or tuned, with the worker's settings and garbage collection."""
    topics, records = settings.input_topics.values(), 0
    if is_tuned:
        relax_garbage_collection()
    config = {"metrics_enabled": False, "max_poll_records": RECORDS_PER_POLL} if is_tuned else {}
    consumer = KafkaConsumer(
        bootstrap_servers=settings.bootstrap.split(","), auto_offset_reset="earliest", **config
    )
    with closing(consumer):
        parts = [TopicPartition(t, n) for t in topics for n in consumer.partitions_for_topic(t)]
        total, started = sum(consumer.end_offsets(parts).values()), time.process_time()
        consumer.assign(parts)
        while records < total:
            records += sum(map(len, consumer.poll(200).values()))
        return Usage(time.process_time() - started, records, peak_bytes())


class Running(ExitStack):
    """The worker as `smcbandit run` makes it, with its metrics read as Prometheus would."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        connection = settings.connection
        layout = check_topics(connection, settings, sample=False)
        self.worker = open_worker(self, connection, settings.for_worker(), layout)
        relax_garbage_collection()
        self._metrics = CollectorRegistry()
        self._metrics.register(ReportCollector(lambda: self.worker.report, settings.metric_series))
        self._scraped_at = time.monotonic()

    def run_until(self, is_done: Callable[[], object]) -> None:
        while not is_done():
            self.worker.run_once()
            if time.monotonic() - self._scraped_at >= _SCRAPE_SECONDS:
                self._scraped_at = time.monotonic()
                generate_latest(self._metrics)

    def run_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.run_until(lambda: time.monotonic() >= deadline)

    def stats(self) -> list[TaskStats]:
        return [each.stats for each in self.worker.report.partitions.values()]

    def has_read_all(self) -> bool:
        report = self.worker.report
        lags = [own.lag for each in self.stats() for own in each.inputs.values()]
        return not report.not_ready and set(lags) == {0}

    def counted(self) -> int:
        drafts = (own.draft for each in self.stats() for own in each.campaigns.values())
        arms = (arm for draft in drafts for arm in draft.arms.values())
        return sum(arm.impressions + arm.clicks + arm.conversions for arm in arms)


def work(settings: Settings, together: Barrier) -> Usage:
    with Running(settings) as running:
        together.wait()
        started = time.process_time()
        running.run_until(running.has_read_all)
        counted = running.counted()
        running.worker.stop()
        usage = Usage(time.process_time() - started, counted, peak_bytes())
        together.wait()  # or another worker would be handed this one's partitions
    return usage


def work_off(settings: Settings, events: int, workers: int = 1) -> Usage:
    """Raises unless every event of the backlog was counted."""
    with SPAWN.Manager() as manager:
        usages = apart(*[partial(work, settings, manager.Barrier(workers))] * workers)
    return _checked(usages, events)


def route(settings: Settings) -> Usage:
    connection = settings.connection
    with ExitStack() as stack:
        router = open_router(stack, connection, settings, check_topics(connection, settings))
        relax_garbage_collection()
        started = time.process_time()
        while not router.report.lag or any(router.report.lag.values()):
            router.run_once()
        return Usage(
            time.process_time() - started, sum(router.report.routed.values()), peak_bytes()
        )


def route_off(settings: Settings, events: int) -> Usage:
    return _checked(apart(partial(route, settings)), events)


def _checked(usages: Sequence[Usage], events: int) -> Usage:
    cpu_seconds, counts, peaks = zip(*usages, strict=True)
    if sum(counts) != events:
        raise AssertionError(f"{sum(counts):,} events were counted, of {events:,}")
    return Usage(sum(cpu_seconds), events, max(peaks))
