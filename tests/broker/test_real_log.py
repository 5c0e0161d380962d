"""The Open Bandit Dataset, through a real broker and a worker that is restarted halfway."""

import csv
from collections import Counter
from datetime import datetime

import pytest

from tests.support.scraping import Scrape

pytestmark = pytest.mark.kafka

SETTINGS = """
start_from = "beginning"
[specs.men.features]
position = [1, 2, 3]
user_feature_0 = "categorical"
"""


def events(rows):
    impressions, clicks = [], []
    for number, row in rows:
        ts_ms = int(1000 * datetime.fromisoformat(row["timestamp"]).timestamp())
        ids = {"impression_id": number, "campaign_id": "men"}
        context = {key: row[key] for key in row if key.startswith(("position", "user_feature"))}
        impressions.append(
            ids | {"arm_id": int(row["item_id"]), "ts_ms": ts_ms, "context": context}
        )
        if row["click"] == "1":
            clicks.append(ids | {"ts_ms": ts_ms + 20_000})  # the log has no click times
    return impressions, clicks


def counted(rows):
    shown = Counter(row["item_id"] for _, row in rows)
    clicked = Counter(row["item_id"] for _, row in rows if row["click"] == "1")
    return {"men": {arm: (shown[arm], clicked[arm]) for arm in shown}}


def test_every_row_is_counted_once_across_a_restart(deployment, data_folder):
    with (data_folder / "open-bandit" / "random-men.csv").open() as file:
        rows = list(enumerate(csv.DictReader(file)))
    impressions, clicks = events(rows)
    # The restart falls between an impression and its click.
    straddler = next(click for click in clicks if click["impression_id"] >= 5000)
    half, clicks_before = straddler["impression_id"] + 1, clicks.index(straddler)
    (deployment.folder / "settings.toml").write_text(SETTINGS)
    deployment.create_topics()

    deployment.send(impressions[:half], clicks[:clicks_before])
    first = deployment.start_worker("--config", "settings.toml")
    deployment.wait_until(lambda: sum(Scrape(first.port).values("impressions_total")) == half)
    first.stop()
    deployment.send(impressions[half:], clicks[clicks_before:])
    second = deployment.start_worker("--config", "settings.toml")
    deployment.wait_for_totals(counted(rows))

    arms = deployment.latest()["men"]["arms"].values()
    assert len(arms) == 34
    assert sum(arm["impressions"] for arm in arms) == 10_000
    assert sum(arm["clicks"] for arm in arms) == 46
    assert sum(arm["ctr_low"] < 46 / 10_000 < arm["ctr_high"] for arm in arms) >= 30
    assert len({decision["epoch"] for decision in deployment.decisions}) == 2
    assert sum(Scrape(second.port).values("rejected_events_total")) == 0
    assert "restored 1 campaigns" in second.log
    assert len(deployment.command("status").stdout.splitlines()) == 2
