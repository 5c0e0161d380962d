import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

from smcbandit.checkpoint.reading import load
from smcbandit.cli.main import main
from tests.support.events import (
    DAY,
    HOUR,
    MINUTE,
    NOW,
    SECOND,
    Driver,
    click,
    impression,
    naive_totals,
    traffic,
)

IMPRESSIONS, CLICKS = traffic(seed=4, count=1500, gap_ms=20 * SECOND)


def lines(events):
    return "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events)


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def dry_run(impressions, clicks, *flags):
        for name, content in (("shown.jsonl", impressions), ("clicked.jsonl", clicks)):
            content = lines(content) if isinstance(content, list) else content
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return CliRunner().invoke(main, ["dry-run", "shown.jsonl", "clicked.jsonl", *flags])

    return dry_run


def totals(result):
    arms = json.loads(result.stdout)["campaigns"]["c"]["arms"]
    return {name: (arm["impressions"], arm["clicks"]) for name, arm in arms.items()}


def test_prints_the_contracts_json(dry_run):
    result = dry_run([impression(1), impression(2), impression(2)], [click(1), click(9)], "--json")
    assert json.loads(result.stdout) == {
        "campaigns": {
            "c": {
                "arms": {
                    "a": {
                        "impressions": 2,
                        "clicks": 1,
                        "conversions": 0,
                        "value": 1.0,
                        "share": 1.0,
                    }
                }
            }
        },
        "rejected": {"duplicate_impression": 1, "orphan_click": 1},
    }


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n \n" + text.replace("\n", "\n\n").rstrip(),
        lambda text: text.replace("\n", "\r"),
    ],
    ids=["clean", "windows", "blank lines", "old mac"],
)
def test_files_as_people_save_them_give_the_same_counts(dry_run, save):
    result = dry_run(save(lines(IMPRESSIONS)), save(lines(CLICKS)), "--json")
    assert totals(result) == naive_totals(IMPRESSIONS, CLICKS)
    assert json.loads(result.stdout)["campaigns"]["c"]["arms"]["b"]["share"] > 0.95


def test_an_export_without_timestamps_is_matched_by_id_and_says_so(dry_run):
    result = dry_run(IMPRESSIONS, [event | {"ts_ms": None} for event in CLICKS], "--json")
    assert totals(result) == naive_totals(IMPRESSIONS, CLICKS)
    assert "clicked.jsonl has no ts_ms" in result.stderr


def test_a_bad_line_is_named_and_costs_only_itself(dry_run):
    good = lines([impression(1)]).encode()
    result = dry_run(b"\n" + b'{"arm_id": "caf\xe9"\n' + b"x" * 3_000_000 + b"\n" + good, [])
    assert "rejected 1 as undecodable, such as shown.jsonl:2" in result.stdout
    assert "rejected 1 as record_too_large, such as shown.jsonl:3" in result.stdout
    assert result.stdout.splitlines()[3].split()[:4] == ["c", "a", "1", "0"]


def test_utf_16_is_refused_by_name(dry_run):
    result = dry_run(lines(IMPRESSIONS[:2]).encode("utf-16"), [])
    assert result.exit_code == 1
    assert "shown.jsonl is not UTF-8" in result.stderr


def test_indented_json_is_refused_by_name(dry_run):
    assert "shown.jsonl is indented JSON" in dry_run(json.dumps(IMPRESSIONS, indent=2), []).stderr


def test_what_the_counts_would_hide_is_said(dry_run, tmp_path):
    (tmp_path / "s.toml").write_text(
        'specs.c.features = {devise = "categorical", device = ["phone"], age = "numeric"}\n'
        "specs.typo.floor = 0"
    )
    notes = dry_run(IMPRESSIONS, CLICKS, "--config", "s.toml").stderr
    assert "feature 'devise' is missing, or is not a listed level, in 100%" in notes
    assert "feature 'device'" in notes
    assert "feature 'age'" not in notes
    assert "'typo' has a spec, but no impression" in notes
    crowded = "--set", "limits.pending_impressions=1000"
    assert "sort each file" in dry_run([*IMPRESSIONS, impression("late")], CLICKS, *crowded).stderr
    assert "set time_format" in dry_run([impression(1, ts_ms=20260113153000)], []).stderr
    assert "for 364 days" in dry_run([*IMPRESSIONS, impression("x", 365 * 24 * HOUR)], []).stderr


def test_settings_apply(dry_run):
    events = [impression(1)], [click(1, HOUR)]
    assert totals(dry_run(*events, "--json")) == {"a": (1, 0)}
    assert totals(dry_run(*events, "--json", "--set", "join.window=2h")) == {"a": (1, 1)}


def test_names_stay_plain_text(dry_run):
    result = dry_run([impression(1, arm="[red]\x1b[2J:smile:")], [])
    assert r"[red]\x1b[2J:smile:" in result.stdout


def test_all_traffic_on_a_retired_arm_is_counted_and_remarked_on(dry_run, tmp_path):
    (tmp_path / "s.toml").write_text(
        '[specs.c]\narms = [{id = "a", state = "retired"}, "b"]\nfeatures.device = "categorical"'
    )
    result = dry_run([impression(1), impression(2)], [click(1)], "--json", "--config", "s.toml")
    assert totals(result) == {"a": (2, 1), "b": (0, 0)}
    assert "every impression is of a retired arm" in result.stderr


def test_cached_impression_ids_are_remarked_on(dry_run):
    shown = [impression(n // 200, n * SECOND) for n in range(10_000)]
    notes = dry_run(shown, shown[200::40]).stderr
    assert "a CTR of 98% is not likely to be right" in notes
    assert "of the impressions repeat an earlier id" in notes
    assert dry_run(IMPRESSIONS, CLICKS).stderr == ""


@pytest.mark.parametrize("median_delay", [20 * SECOND, 50 * MINUTE])
@pytest.mark.parametrize("clicks_go_on", [False, True])
def test_a_long_window_leaves_the_model_as_a_worker_would_have_it(
    dry_run, median_delay, clicks_go_on
):
    rng, rates = np.random.default_rng(1), {"a": 0.037, "b": 0.017}
    shown = [impression(n, 2 * SECOND * n, "ab"[n % 2]) for n in range(30_000)]
    clicks = [
        event | {"ts_ms": event["ts_ms"] + int(median_delay * rng.lognormal(0, 1.5))}
        for event in shown
        if rng.random() < rates[event["arm_id"]]
    ]
    clicks = [each for each in clicks if clicks_go_on or each["ts_ms"] <= shown[-1]["ts_ms"]]
    clicks.sort(key=lambda event: event["ts_ms"])
    table = dry_run(shown, clicks, "--set", "join.window=48h").stdout
    found = {
        arm: float(ctr) / 100 for arm, ctr in re.findall(r"^c +(.) .*? ([\d.]+)%", table, re.M)
    }
    assert found == pytest.approx(rates, rel=0.25)


def test_dates_hold_as_in_a_worker_and_go_by_the_events_time(dry_run, tmp_path):
    """Arm b is the better until the end, and a only after it."""
    shown = [impression(n, 10 * SECOND * n, "ab"[n % 2]) for n in range(3000)]
    clicked = [*shown[1:1000:6], *shown[1100::2]]

    def arms(dates):
        (tmp_path / "dated.toml").write_text(f"[specs.c]\n{dates}")
        result = dry_run(shown, clicked, "--json", "--config", "dated.toml")
        assert totals(result) == naive_totals(shown, clicked)
        return json.loads(result.stdout)["campaigns"]["c"]["arms"], result.stderr

    ended, notes = arms(f"end = {shown[1000]['ts_ms']}")
    assert (ended["b"]["share"], "is ended at the time of the last event" in notes) == (1, True)
    assert arms(f"end = {shown[-1]['ts_ms'] + HOUR}")[0]["a"]["share"] > 0.9
    scheduled, notes = arms(f"start = {shown[-1]['ts_ms'] + HOUR}")
    assert (scheduled["a"]["share"], "is scheduled at" in notes) == (0, True)


def test_saved_models_outlast_the_idle_time_but_arms_that_had_ended_are_idle(dry_run, tmp_path):
    ended = [impression(f"old{n}", -3 * DAY, "old") for n in range(5)]
    counted = totals(dry_run([*ended, *IMPRESSIONS], CLICKS, "--json", "--save", "start"))
    driver = Driver(snapshot=load((tmp_path / "start").read_bytes(), lambda _: []))
    driver.task.resume_at(NOW)
    driver.impressions(impression("new", 30 * DAY, campaign="other")).wait(0, 70)
    assert driver.totals() == counted
    assert {name: arm.state for name, arm in driver.draft().arms.items() if name != "a"} == {
        "b": "active",
        "old": "idle",
    }
    assert "start exists" in dry_run(IMPRESSIONS, CLICKS, "--save", "start").stderr


def test_models_with_no_times_or_no_impressions_are_not_saved(dry_run, tmp_path):
    timeless = [{"impression_id": 1, "campaign_id": "c", "arm_id": "a"}]
    assert "shown.jsonl has no times" in dry_run(timeless, [], "--save", "start").stderr
    assert "no impression was counted" in dry_run([], [click(1)], "--save", "start").stderr
    assert not (tmp_path / "start").exists()
