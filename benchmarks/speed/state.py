"""What a large state costs: in memory, in checkpoints, and to take over."""

import shutil
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from benchmarks.speed.site import Bench, open_site
from benchmarks.speed.stages import Running, apart, peak_bytes, resident_bytes
from benchmarks.speed.throughput import Row, backlog
from benchmarks.speed.traffic import Traffic
from benchmarks.speed.watch import Watch
from smcbandit.cli.options import wall_ms
from smcbandit.service.config.settings import Settings
from smcbandit.stream.join.id_table import IdTable, Rows
from smcbandit.wire.inputs import Input

_MINUTE_MS = 60_000


def pending(bench: Bench) -> Iterator[Row]:
    yield apart(partial(_weigh_table, bench.sized(1000)))[0]
    with open_site(bench, partitions=1) as site:
        traffic, settings = Traffic(per_second=200_000, per_record=100), site.new_group()
        backlog(site, traffic, bench.sized(50))
        yield from apart(partial(_fill, settings))[0]
        yield "Taking over, from disk", apart(partial(_take_over, settings))[0]
        shutil.rmtree(settings.state_dir)
        yield "Taking over, from the state topic", apart(partial(_take_over, settings))[0]


def _weigh_table(batches: int) -> Row:
    """At the end, and at its worst over the second half of its growth."""
    rng, table, size = np.random.default_rng(1), IdTable(), 10_000
    table.find(np.zeros(1, np.uint64))
    before, sizes = resident_bytes(), []
    for batch in range(1, batches + 1):
        keys = rng.integers(2**64, size=size, dtype=np.uint64)
        table.add(Rows(keys, np.full(size, batch), np.zeros(size, np.int32)))
        sizes.append((resident_bytes() - before) / (batch * size))
    most = max(sizes[batches // 2 :])
    return f"The table of {batches * size:,} ids", f"{sizes[-1]:.1f} bytes each; at most {most:.1f}"


def _fill(settings: Settings) -> list[Row]:
    with Running(settings) as running, Watch() as watch:
        before = resident_bytes()
        running.run_until(running.has_read_all)
        written = watch.checkpoint_bytes.copy()
        running.run_until(lambda: len(watch.checkpoint_bytes) >= len(written) + 2)
        held = running.stats()[0].joins[Input.CLICKS].pending
        each, peak = ((size - before) / held for size in (resident_bytes(), peak_bytes()))
        running.worker.stop()
    return [
        (f"Process growth for {held:,} pending", f"{each:.1f} bytes each; {peak:.1f} at the peak"),
        ("Checkpoints while they come", f"{sum(written) / held:.1f} bytes for each in all"),
        ("A checkpoint once they have stopped", f"{watch.checkpoint_bytes[-2] / 1e6:.1f} MB"),
        *watch.pauses(),
    ]


def _take_over(settings: Settings) -> str:
    started = time.monotonic()
    with Running(settings) as running:
        running.run_until(lambda: not running.worker.report.not_ready)
        held = running.stats()[0].joins[Input.CLICKS].pending
        return f"ready in {time.monotonic() - started:.1f} s, with {held:,}"


def idle(bench: Bench) -> Iterator[Row]:
    """Each campaign had 200 impressions an hour ago. A hundred of them went on for 45 minutes."""
    with open_site(bench) as site:
        count, start_ms = bench.sized(10_000), wall_ms() - 60 * _MINUTE_MS
        burst, few = (
            Traffic(count, per_second=200 * count, per_record=50),
            Traffic(per_second=100, seed=1),
        )
        site.write(burst.between(start_ms, start_ms + 1000))
        burst.per_second = 0  # its clicks are still to come
        for from_ms in range(start_ms + 1000, start_ms + 45 * _MINUTE_MS, 10_000):
            site.write(chain(*(each.between(from_ms, from_ms + 10_000) for each in (burst, few))))
        yield from apart(partial(_rest, site.new_group(), bench.sized(120)))[0]
    with open_site(bench) as site:
        yield apart(partial(_rest, site.new_group(), bench.sized(30)))[0][1]


def _filter_steps(running: Running) -> int:
    return sum(own.diagnostics.steps for each in running.stats() for own in each.campaigns.values())


def _rest(settings: Settings, seconds: int) -> list[Row]:
    with Running(settings) as running:
        running.run_until(running.has_read_all)
        steps = -100
        while _filter_steps(running) >= steps + 100:  # until the models have all settled
            steps = _filter_steps(running)
            running.run_for(settings.checkpoint_interval / 1000 + 5)
        with Watch() as watch:
            started, sent = time.process_time(), running.worker.report.decisions_sent
            running.run_for(seconds)
            share, report = (time.process_time() - started) / seconds, running.worker.report
    count = sum(len(part.stats.campaigns) for part in report.partitions.values())
    rate = (report.decisions_sent - sent) / seconds
    return [
        (f"Memory for {count:,} campaigns", f"{peak_bytes() / 1e6:,.0f} MB at the peak"),
        (f"CPU at rest, {count:,} campaigns", f"{share:.1%} of a core, for {rate:.0f} decisions/s"),
        ("Their checkpoints", f"{sum(watch.checkpoint_bytes) / seconds / 1e3:,.0f} kB/s"),
        *watch.pauses(),
    ]


def long_run(bench: Bench) -> Iterator[Row]:
    """A backlog of ten times the 40 minutes for which ids are kept."""
    with open_site(bench, partitions=2) as site:
        seconds = bench.sized(400 * 60)
        events = backlog(site, Traffic(campaigns=10, per_second=500, per_record=100), seconds)
        yield from apart(partial(_follow_memory, site.new_group(), events))[0]


def _follow_memory(settings: Settings, events: int) -> list[Row]:
    rows = []
    with Running(settings) as running, Watch() as watch:
        started = time.process_time()
        for share in (0.1, 0.2, 0.5):
            running.run_until(lambda: running.counted() >= share * events)  # noqa: B023
            rows.append(_progress(running, started))
        running.run_until(running.has_read_all)
        rows.append(_progress(running, started))
        lost = events - running.counted()
    return [*rows, ("Events lost; rebalances", f"{lost}; {watch.assignments - 1}")]


def _progress(running: Running, started: float) -> Row:
    cost = f"{time.process_time() - started:.1f} CPU s, {resident_bytes() / 1e6:.0f} MB"
    return f"After {running.counted():,} events", cost
