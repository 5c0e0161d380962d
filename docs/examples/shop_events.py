"""Writes ten days of a shop's events into the current folder, for the example in docs/goals.md."""

import json
import random
from pathlib import Path

HOUR_MS = 3_600_000
START_MS, END_MS = 1_767_225_600_000, 1_767_225_600_000 + 240 * HOUR_MS
# CTR, conversions a click, the order's value, and the mean hours until it
ADS = {"bargain": (0.25, 0.03, 5, 0.2), "luxury": (0.2, 0.01, 100, 24)}


def main() -> None:
    rng = random.Random(1)
    files: dict[str, list[dict[str, int | str]]] = {
        "impressions": [],
        "clicks": [],
        "conversions": [],
    }
    for number, hour_ms in enumerate(rng.choices(range(START_MS, END_MS, HOUR_MS), k=30_000)):
        ad, (ctr, rate, value, hours) = rng.choice(list(ADS.items()))
        ids: dict[str, int | str] = {"impression_id": number, "campaign_id": "shop"}
        files["impressions"].append(ids | {"arm_id": ad, "ts_ms": hour_ms})
        if rng.random() < ctr:
            files["clicks"].append(ids | {"ts_ms": hour_ms + 5000})
            bought_ms = hour_ms + 5000 + int(rng.expovariate(1 / hours) * HOUR_MS)
            if rng.random() < rate and bought_ms < END_MS:
                files["conversions"].append(ids | {"ts_ms": bought_ms, "value": value})
    for name, events in files.items():
        events.sort(key=lambda event: event["ts_ms"])
        Path(f"{name}.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))


if __name__ == "__main__":
    main()
