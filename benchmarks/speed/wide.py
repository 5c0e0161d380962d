"""What wide features cost: through `Bandit`, and through a worker's task in memory."""

import time
from collections.abc import Iterator

import msgspec
import numpy as np

from benchmarks.quality.arena import START_MS
from benchmarks.quality.wide_ours import WideOurs, decision_of
from benchmarks.quality.wide_worlds import CTR, STEP_MS, WIDE, WideRecipe, zipf
from benchmarks.speed.site import Bench
from benchmarks.speed.throughput import Row
from benchmarks.task_runner import TaskRunner
from smcbandit.service.config.settings import Settings
from smcbandit.wire.codec import encode
from smcbandit.wire.inputs import Input

_PER_SECOND = 1000


def wide(bench: Bench) -> Iterator[Row]:
    for name, recipe in WIDE.items():
        if any(recipe.arm_effects):
            yield name, f"{_library(recipe, bench.sized(20))}; {_worker(recipe, bench.sized(40))}"


def _library(recipe: WideRecipe, steps: int) -> str:
    rng = np.random.default_rng(1)
    policy, seconds = WideOurs(recipe, rng), []
    for step in range(steps):
        contexts = policy.meet(np.column_stack([zipf(rng, size) for size in recipe.levels]))
        arms = rng.choice(policy.bandit.arms, len(contexts)).tolist()
        clicks = (rng.random(len(arms)) < CTR).tolist()
        counts = list(zip(arms, contexts, [1] * len(arms), clicks, strict=True))
        began = time.process_time()
        policy.bandit.update(START_MS + step * STEP_MS, counts)
        seconds.append((time.process_time() - began) / len(counts))
    decision = len(encode(decision_of(policy.bandit), "msgpack"))
    sizes = f"model {policy.bandit.state.num_bytes / 1e6:.1f} MB; decision {decision // 1000} kB"
    return f"{1e6 * np.median(seconds):.1f} µs an event; {sizes}"


def _worker(recipe: WideRecipe, seconds: int) -> str:
    """A tick releases a second's counts, learns from them, and makes a decision."""
    rng = np.random.default_rng(1)
    policy, ticks = WideOurs(recipe, rng), []
    task = TaskRunner(Settings(default_spec=policy.bandit.spec))
    for now_ms in range(START_MS, START_MS + 1000 * seconds, 1000):
        levels = np.column_stack([zipf(rng, size)[:_PER_SECOND] for size in recipe.levels])
        arms = rng.choice(policy.bandit.arms, _PER_SECOND).tolist()
        events = [
            {"campaign_id": "c", "impression_id": now_ms + n, "arm_id": arms[n], "context": context}
            for n, context in enumerate(policy.meet(levels))
        ]
        task.send(Input.IMPRESSIONS, [(now_ms, msgspec.msgpack.encode(events))])
        task.send(Input.CLICKS, [(now_ms + 999, msgspec.msgpack.encode(events[:: int(1 / CTR)]))])
        began = time.process_time()
        task.tick(now_ms + 1000)
        ticks.append(1000 * (time.process_time() - began))
    return f"tick {np.median(ticks):.0f} ms, at most {max(ticks[1:]):.0f}"
