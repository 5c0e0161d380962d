"""Replay of the files that `dry-run` takes, through the production join."""

import gzip
import json

import duckdb
import numpy as np
import pytest
from click.testing import CliRunner

from smcbandit.cli.main import main
from tests.support.events import HOUR, SECOND, click, conversion, impression

pytestmark = pytest.mark.slow

FILES = "shown.jsonl", "clicked.jsonl", "sold.jsonl"


@pytest.fixture(scope="module")
def events():
    """Each device has its own best arm for clicks, and only b's clicks sell."""
    rng, shown, clicks, sales = np.random.default_rng(1), [], [], []
    for number in range(6000):
        arm, device, after = int(rng.random() < 0.3), rng.integers(2), number * 60 * SECOND
        context = {"device": ["phone", "desktop"][device]}
        event = impression(number, after, "ab"[arm], context=context, propensity=[0.7, 0.3][arm])
        shown += [event] * (1 + (number % 10 == 0))
        if rng.random() < (0.3 if arm == device else 0.1):
            clicks += [click(number, after + 20 * SECOND)] * (1 + (number % 7 == 0))
            ids = range(arm * rng.integers(3))
            sales += [conversion(number, after + HOUR, value=9.5, conversion_id=n) for n in ids]
    return shown, [*clicks, click("orphan", 6000 * 60 * SECOND)], sales


@pytest.fixture
def run(tmp_path, monkeypatch, events):
    monkeypatch.chdir(tmp_path)
    for name, own in zip(FILES, events, strict=True):
        (tmp_path / name).write_text("".join(json.dumps(event) + "\n" for event in own))

    def run(*arguments, settings=""):
        (tmp_path / "settings.toml").write_text(settings)
        more = ["--config=settings.toml", "--output=r.html", "--runs=1", "--batch=200"]
        result = CliRunner().invoke(main, ["replay", *arguments, *more])
        return result.stderr or json.loads((tmp_path / "r.json").read_text())

    return run


def test_events_are_counted_once_and_the_specs_features_are_used(run, events):
    report = run(*FILES[:2], settings='[specs.c.features]\ndevice = "categorical"')
    clicks = len({each["impression_id"] for each in events[1]}) - 1
    assert (report["rows"], report["clicks"]) == (6000, clicks)
    assert report["policies"]["adaptive"]["dr"] > 0.24  # either arm alone earns 0.2
    assert "rejected 600 as duplicate_impression, such as shown.jsonl:2" in str(report["notes"])
    assert run(*FILES[:2], "--feature", "device")["policies"] == report["policies"]
    assert "no impression has a usable 'age'" in run(*FILES[:2], "--numeric", "age")


@pytest.mark.parametrize(("goal", "each"), [("conversions", 1), ("value", 9.5)])
def test_conversions_are_joined_through_their_clicks(run, events, goal, each):
    report = run(*FILES, settings=f'[default_spec]\ngoal = "{goal}"\nvalue = 0')
    assert report["as_logged"] == pytest.approx(each * len(events[2]) / 6000)
    assert report["policies"]["adaptive"]["dr"] == pytest.approx(each * 0.2, rel=0.25)
    assert "needs a third file" in run(*FILES[:2], "--goal", "conversions")


def test_visitors_who_keep_their_arm_count_once(run, events, tmp_path):
    shown = (e | {"user_id": f"{e['arm_id']}{e['impression_id'] % 50}"} for e in events[0])
    (tmp_path / FILES[0]).write_text("".join(json.dumps(each) + "\n" for each in shown))
    assert run(*FILES[:2])["rows"] == 100


@pytest.mark.parametrize("ending", ["jsonl.gz", "parquet", "csv"])
def test_exports_may_be_compressed_or_tables(run, tmp_path, ending):
    names = [name.replace("jsonl", ending) for name in FILES[:2]]
    for plain, name in zip(FILES, names, strict=False):
        if ending.endswith("gz"):
            (tmp_path / name).write_bytes(gzip.compress((tmp_path / plain).read_bytes()))
        else:
            ids = "* REPLACE (impression_id::JSON ->> '$' AS impression_id)"
            duckdb.connect().execute(f"COPY (SELECT {ids} FROM '{plain}') TO '{name}'")
    assert run(*names)["policies"] == run(*FILES[:2])["policies"]
