"""Writes a checkpoint of the present format, and what it holds. Run it once for each new format,
and never change those already committed: `python -m tests.checkpoints.make`."""

import json
from pathlib import Path

from smcbandit.checkpoint.envelope import FORMAT
from smcbandit.service.config.settings import OptionalEventTopic, Settings
from smcbandit.wire.spec import parse_spec
from tests.support.events import DAY, NOW, SECOND, T0, Driver, click, impression, traffic

FOLDER = Path(__file__).parent
FEATURES = {"device": "categorical", "age": "numeric"}
SPECS = {
    "adaptive": {
        "arms": [
            {"id": "a", "prior": {"lift": 0.1}},
            {"id": "b", "value": 2.0, "cap": 0.9},
            {"id": "off", "state": "paused"},
        ],
        "features": FEATURES | {"hour": "hour_of_day"},
        "particles": 16,
        "holdout": 0.1,
        "end": "2040-01-01T00:00:00+01:00",
        "timezone": "Europe/Berlin",
    },
    "beta": {"model": "beta", "prior": {"alpha": 1, "beta": 9}},
    "dynamic": {"model": "dynamic", "particles": 32, "features": {"device": "categorical"}},
    "static": {"model": "static", "particles": 32, "link": "probit"},
}


def settings():
    return Settings(
        specs={name: parse_spec(spec) for name, spec in SPECS.items()},
        conversions=OptionalEventTopic("conversions"),
    )


def main():
    driver, (impressions, clicks) = Driver(settings()), traffic(seed=1, count=300, gap_ms=SECOND)
    for name in SPECS:
        own = {"campaign_id": name}
        driver.impressions(
            *(e | own | {"holdout": e["impression_id"] % 10 == 0} for e in impressions)
        )
        driver.clicks(*(event | own for event in clicks if event["ts_ms"] < T0 + 300 * SECOND))
    sold = {"campaign_id": "adaptive", "value": 12.5, "conversion_id": "order"}
    driver.conversions(*(event | sold for event in clicks[::3]))
    driver.impressions(impression("pending", 300 * SECOND, campaign="beta"))
    driver.clicks(click("early", 300 * SECOND, campaign="beta"))
    driver.wait(0, 5).impressions(impression("wild", 39 * DAY, campaign="beta"))
    driver.tick(NOW + 9 * SECOND, has_time=lambda: False)  # counts are left waiting

    path = FOLDER / f"format-{FORMAT}.checkpoint"
    head, parts = driver.task.checkpoint()
    with path.open("xb") as file:
        file.write(head)
    (FOLDER / "format-parts").mkdir(exist_ok=True)
    for name, data in parts.items():
        (FOLDER / "format-parts" / name).write_bytes(data)
    held = {
        name: {
            "totals": driver.totals(name),
            "ctr": {k: arm.ctr for k, arm in campaign.draft.arms.items()},
        }
        for name, campaign in driver.stats.campaigns.items()
    }
    path.with_suffix(".json").write_text(json.dumps(held, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
