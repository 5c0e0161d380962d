"""What it costs to send clicks that name no campaign to every partition."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import Barrier, Event

from benchmarks.speed.site import Bench, Site, open_site
from benchmarks.speed.stages import SPAWN, Running, route_off, work_off
from benchmarks.speed.throughput import Row, backlog, rate
from benchmarks.speed.traffic import Traffic
from smcbandit.cli.daemon import open_router
from smcbandit.cli.options import wall_ms
from smcbandit.service.admin.topics import check_topics
from smcbandit.service.config.settings import Settings
from smcbandit.stream.config import JoinSettings

_LIVE_PER_SECOND, _SLICE_MS = 10_000, 100


def copies(bench: Bench) -> Iterator[Row]:
    """One router and one worker, which has every partition."""
    for partitions in (6, 48):
        for join in (JoinSettings(), JoinSettings(ids="global")):
            name = f"{partitions} partitions, {join.ids} ids"
            traffic = partial(Traffic, per_record=100, with_bare_clicks=join.has_global_ids)
            with open_site(bench, partitions, join=join) as site:
                events = backlog(site, traffic(), bench.sized(100))
                settings = site.new_group(routing="separate")
                router, worker = route_off(settings, events), work_off(settings, events)
            rates = f"router {rate(router):,.0f} and worker {rate(worker):,.0f} events a CPU second"
            yield f"{name}, a backlog", f"{rates}; peak {worker.peak_bytes / 1e6:,.0f} MB"
            with open_site(bench, partitions, join=join) as site:
                shares = _live(site, traffic(per_second=_LIVE_PER_SECOND), bench.sized(30))
            yield f"{name}, live", "router {:.0%} and worker {:.0%} of a core".format(*shares)


def _live(site: Site, traffic: Traffic, seconds: int) -> list[float]:
    settings = site.new_group(routing="separate")
    with SPAWN.Manager() as manager, ProcessPoolExecutor(2, SPAWN) as pool:
        signals = manager.Barrier(3), manager.Event()
        loops = [pool.submit(job, settings, *signals) for job in (_route, _work)]
        signals[0].wait()
        for from_ms in range(start_ms := wall_ms(), start_ms + 1000 * seconds, _SLICE_MS):
            time.sleep(max(from_ms + _SLICE_MS - wall_ms(), 0) / 1000)
            site.write(traffic.between(from_ms, from_ms + _SLICE_MS))
        signals[1].set()
        return [each.result() / seconds for each in loops]


def _route(settings: Settings, started: Barrier, done: Event) -> float:
    with ExitStack() as stack:
        layout = check_topics(settings.connection, settings)
        router = open_router(stack, settings.connection, settings, layout)
        while router.report.not_ready:
            router.run_once()
        return _cpu_seconds(router.run_once, started, done)


def _work(settings: Settings, started: Barrier, done: Event) -> float:
    with Running(settings) as running:
        running.run_until(running.has_read_all)
        return _cpu_seconds(lambda: running.run_for(0.2), started, done)


def _cpu_seconds(step: Callable[[], None], started: Barrier, done: Event) -> float:
    started.wait()
    before = time.process_time()
    while not done.is_set():
        step()
    return time.process_time() - before
