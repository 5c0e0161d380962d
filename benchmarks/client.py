"""How long `Client.choose` takes, with a decision that a real model made: `make benchmark-client`.

The client's threads are left out, so no broker is needed.
"""

import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

from smcbandit.checkpoint.format3 import Snapshot
from smcbandit.client import Client
from smcbandit.client.background import Background
from smcbandit.service.config.settings import Settings
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.task import PartitionTask
from smcbandit.wire.codec import encode
from smcbandit.wire.decisions import Decision
from smcbandit.wire.records import PlainRecord
from smcbandit.wire.spec import parse_spec

ARMS = [f"arm-{number}" for number in range(10)]
FEATURES = {
    "device": ["phone", "tablet", "desktop"],
    "region": [f"region-{number}" for number in range(8)],
    "age": {"min": 18, "max": 80},
}
CALLS = 50_000

rng = np.random.default_rng(1)


def visitor() -> dict[str, object]:
    device, region = FEATURES["device"], FEATURES["region"]
    return {
        "device": list(device)[rng.integers(len(device))],
        "region": list(region)[rng.integers(len(region))],
        "age": int(rng.integers(18, 80)),
    }


def decided(features: object) -> Decision:
    spec = parse_spec({"arms": ARMS, "features": features})
    campaign = Campaign.open(spec, seed=1, deleted_ms=0)
    segment = campaign.encoder.segment
    campaign.update(0, [(arm, segment(visitor()), 500, rng.poisson(5)) for arm in ARMS * 20], 0)
    config = Settings(specs={"c": spec}).task_config(0, 1)
    [decision] = (
        PartitionTask(config, Snapshot(campaigns={"c": campaign.stored()})).finish().decisions
    )
    return decision


def measure(features: object, arguments: Callable[[int], dict[str, Any]]) -> str:
    with patch.object(Background, "start"):
        client = Client()
    client._choosers.take([record := PlainRecord(0, 0, b"c", encode(decided(features), "msgpack"))])
    nanoseconds = []
    for each in [arguments(call) for call in range(CALLS)]:
        started = time.perf_counter_ns()
        client.choose("c", **each)
        nanoseconds.append(time.perf_counter_ns() - started)
    median, tail = np.quantile(nanoseconds, [0.5, 0.99]) / 1000
    return f"{median:.1f} | {tail:.1f} | {len(record.value or b'') / 1000:.0f}"


def some_arms() -> list[str]:
    return list(rng.permutation(ARMS)[:8].tolist())


def main() -> None:
    cases: dict[str, tuple[object, Callable[[int], dict[str, Any]]]] = {
        "No context": ({}, lambda call: {}),
        "No context, with `user_id`": ({}, lambda call: {"user_id": f"user-{call}"}),
        "Three features": (FEATURES, lambda call: {"context": visitor()}),
        "Three features, and a new `eligible` list each time": (
            FEATURES,
            lambda call: {"context": visitor(), "eligible": some_arms()},
        ),
    }
    print("| Call, with 10 arms | Median, µs | 99th percentile, µs | Decision, kB |")
    print("|---|---|---|---|")
    for name, case in cases.items():
        print(f"| {name} | {measure(*case)} |")


if __name__ == "__main__":
    main()
