"""The examples of docs/goals.md, and what `dry-run` says of conversions."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

from smcbandit.cli.main import main
from tests.support.environment import ROOT

GUIDE = (ROOT / "docs/goals.md").read_text()
SETTINGS, READS = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
FILES = ["impressions.jsonl", "clicks.jsonl", "conversions.jsonl"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    subprocess.run([sys.executable, ROOT / "docs/examples/shop_events.py"], cwd=folder, check=True)
    (folder / "shop.toml").write_text(SETTINGS)
    return folder


@pytest.fixture
def run(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda *arguments: CliRunner().invoke(main, arguments)


def arms_of(result):
    return json.loads(result.stdout)["campaigns"]["shop"]["arms"]


def test_the_example_prints_what_the_guide_shows(run):
    command = shlex.split(re.search(r"^smcbandit (dry-run .*)", GUIDE, re.MULTILINE)[1])
    printed = [line.split() for line in run(*command).stdout.splitlines()]
    shown = [line.split() for line in re.findall(r"^shop .*", GUIDE, re.MULTILINE)]
    assert len(shown) == 2
    assert [line[:6] for line in printed if line[:1] == ["shop"]] == [line[:6] for line in shown]
    arms = arms_of(run(*command, "--json"))
    assert arms["luxury"]["share"] > 0.95
    assert arms["luxury"]["value"] == 100 * arms["luxury"]["conversions"] > 0


def test_values_that_the_goal_ignores_are_remarked_on(run):
    result = run("dry-run", *FILES, "--json")
    assert 'the goal is "clicks", so the values of its conversions are ignored' in result.stderr
    assert re.search(r"(\d+) of \1 conversions joined a click", result.stderr)


def test_a_goal_of_conversions_needs_their_file(run, folder):
    (folder / "count.toml").write_text(SETTINGS.replace('"value"', '"conversions"'))
    result = run("dry-run", *FILES[:2], "--config", "count.toml")
    assert (result.exit_code, "the conversions input is off" in result.output) == (1, True)
    assert (
        arms_of(run("dry-run", *FILES, "--config", "count.toml", "--json"))["bargain"]["share"]
        > 0.95
    )


def test_files_without_times_and_values_that_json_lacks(run, folder):
    ids = [f'"impression_id": {n}, "campaign_id": "shop"' for n in range(5)]
    values = ["2.5", "NaN", "-Infinity", "1e999", "null"]
    sales = [f'{own}, "value": {value}' for own, value in zip(ids, values, strict=True)]
    for name, events in zip(
        "ijk", ([f'{own}, "arm_id": "a"' for own in ids], sales, sales), strict=True
    ):
        (folder / name).write_text("".join(f"{{{event}}}\n" for event in events))
    result = run("dry-run", *"ijk", "--json")
    assert arms_of(result) == {
        "a": {"impressions": 5, "clicks": 5, "conversions": 2, "value": 10.0, "share": 1.0}
    }
    assert json.loads(result.stdout)["rejected"] == {"bad_value": 3}


def test_clicks_without_times_leave_the_rates_as_they_are(run, folder):
    text = re.sub(r', "ts_ms": \d+', "", (folder / "clicks.jsonl").read_text())
    (folder / "untimed.jsonl").write_text(text)
    shown = run("dry-run", FILES[0], "untimed.jsonl", FILES[2], "--config", "shop.toml").stdout
    assert 25 < float(re.search(r"bargain .*% +([\d.]+) \(", shown)[1]) < 45


def test_an_engaged_read_is_a_conversion(run, folder):
    (folder / "reads.toml").write_text(READS)
    clicks = [json.loads(line) for line in (folder / "clicks.jsonl").read_text().splitlines()]
    reads = [each | {"dwell_seconds": n % 20} for n, each in enumerate(clicks[:200])]
    (folder / "reads.jsonl").write_text("\n".join(map(json.dumps, reads)))
    arms = arms_of(run("dry-run", *FILES[:2], "reads.jsonl", "--config", "reads.toml", "--json"))
    assert sum(arm["conversions"] for arm in arms.values()) == 50


def test_the_python_example_runs():
    (example,) = [
        own for own in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL) if "Bandit" in own
    ]
    printed = []
    exec(example, {"print": printed.append})
    assert printed[0]["luxury"] > 0.95
