"""From clicks that change an allocation to the decision received, beside other live traffic."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import chain, count
from threading import Event

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.speed.crowd import Crowd
from benchmarks.speed.site import Bench, Site, open_site
from benchmarks.speed.stages import SPAWN, Running
from benchmarks.speed.throughput import Row, backlog
from benchmarks.speed.traffic import Packet, Traffic
from smcbandit.cli.options import wall_ms
from smcbandit.service.config.settings import Settings
from smcbandit.transport.partitioning import home_partition
from smcbandit.wire.events import Click, Impression
from smcbandit.wire.inputs import Input

Load = Callable[[int, int], Iterable[Packet]]

USUAL_LOAD = 39_000  # events a second: about half of what "One event a record" measures
_SLICE_MS, _PROBE_EVERY_MS, _LEAD_MS, _WARM_UP_MS = 50, 200, 3000, 12_000


class Shares(msgspec.Struct):
    campaign_id: str
    allocation: dict[str, float]


def latency(bench: Bench) -> Iterator[Row]:
    seconds = bench.sized(60)
    with open_site(bench) as site:
        yield (
            "Beside plain traffic",
            _measure(site, [Traffic(per_second=USUAL_LOAD).between], seconds),
        )
    for name, has_levels in [("50 arms, 30 levels", True), ("10 arms, a number", False)]:
        crowd = Crowd("hot", has_levels)
        with open_site(bench, specs={"hot": crowd.spec}) as site:
            yield f"Beside {name}", _measure(site, [crowd.between, _light()], seconds)
    with open_site(bench) as site:
        hot = Traffic(campaigns=1, per_second=100_000, prefix="hot")
        backlog(site, hot, seconds)
        avoided = home_partition(hot.names[0], site.partitions)
        yield "Beside a flooded partition", _measure(site, [_light()], 2 * seconds // 3, avoided)


def _light() -> Load:
    return Traffic(campaigns=30, per_second=3000).between


class Probes:
    """Each is 30 s of a new campaign of two arms. Then fifty clicks must win one of them 90%."""

    def __init__(self, partitions: int, avoided: int | None) -> None:
        names = (f"probe-{number}" for number in count())
        self._names = (name for name in names if home_partition(name, partitions) != avoided)
        self._shown: dict[int, str] = {}
        self.clicked_ms: dict[str, int] = {}
        self.delays_ms: list[float] = []

    def at(self, elapsed_ms: int, now_ms: int, may_begin: bool) -> Iterator[Packet]:
        if may_begin and elapsed_ms % _PROBE_EVERY_MS == 0:
            self._shown[elapsed_ms] = name = next(self._names)
            shown = [Impression(n, name, "ab"[n % 2], now_ms - 75 * n) for n in range(400)]
            yield Packet(Input.IMPRESSIONS, name, now_ms, msgspec.msgpack.encode(shown), 400)
        if name := self._shown.pop(elapsed_ms - _LEAD_MS, ""):
            self.clicked_ms[name] = now_ms
            clicks = [Click(n, name, now_ms) for n in range(1, 400, 8)]
            yield Packet(Input.CLICKS, name, now_ms, msgspec.msgpack.encode(clicks), 50)

    def hear(self, value: bytes) -> None:
        decision = msgspec.msgpack.decode(value, type=Shares)
        if decision.campaign_id in self.clicked_ms and decision.allocation["b"] > 0.9:
            self.delays_ms.append(wall_ms() - self.clicked_ms.pop(decision.campaign_id))


def _measure(site: Site, loads: list[Load], seconds: int, avoided: int | None = None) -> str:
    settings, probes = site.new_group(), Probes(site.partitions, avoided)
    with SPAWN.Manager() as manager, ProcessPoolExecutor(1, SPAWN) as pool:
        ready, done = manager.Event(), manager.Event()
        worker = pool.submit(_serve, settings, ready, done)
        try:
            ready.wait()
            _drive(site, settings, loads, probes, 1000 * seconds)
        finally:
            done.set()
        load = worker.result()
    delays = np.array(probes.delays_ms + [np.inf] * len(probes.clicked_ms)) / 1000
    middle, tail = np.quantile(delays, [0.5, 0.99], method="higher")
    return f"median {middle:.2f} s, 99% {tail:.2f} s, of {len(delays)}; {load}"


def _drive(site: Site, settings: Settings, loads: list[Load], probes: Probes, span_ms: int) -> None:
    config = {"bootstrap.servers": settings.bootstrap, "group.id": f"{settings.group}-probe"}
    with closing(Consumer(config | {"enable.auto.commit": "false"})) as consumer:
        topic, partitions = settings.decisions.topic, range(site.partitions)
        consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in partitions])
        start_ms = wall_ms()
        for elapsed_ms in range(0, span_ms + 3 * _LEAD_MS, _SLICE_MS):
            now_ms = start_ms + elapsed_ms
            while (message := consumer.poll(max(now_ms - wall_ms(), 0) / 1000)) is not None:
                probes.hear(message.value() or b"")
            own = probes.at(elapsed_ms, wall_ms(), may_begin=_WARM_UP_MS <= elapsed_ms < span_ms)
            site.write(chain(own, *(load(now_ms - _SLICE_MS, now_ms) for load in loads)))
        if wall_ms() - now_ms > 1000:
            raise AssertionError("this machine cannot make the load as fast as is asked")


def _serve(settings: Settings, ready: Event, done: Event) -> str:
    with Running(settings) as running:
        running.run_until(lambda: not running.worker.report.not_ready)
        ready.set()
        started, used = time.monotonic(), time.process_time()
        while not done.is_set():
            running.run_for(1)
        share = (time.process_time() - used) / (time.monotonic() - started)
        lag = sum(own.lag or 0 for each in running.stats() for own in each.inputs.values())
    return f"the worker used {share:.0%} of a core, and ended {lag:,} records behind"
