import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import msgpack
import pytest
from click.testing import CliRunner

from smcbandit.cli.main import main
from tests.support.events import SECOND, T0, naive_totals, traffic
from tests.support.own_events import EXAMPLES, SETTINGS, action, served

IMPRESSIONS, CLICKS = traffic(seed=1, count=600, gap_ms=SECOND)


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def dry_run(settings, impressions, clicks, *flags):
        for name, events in (("shown", impressions), ("clicked", clicks)):
            lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
            (tmp_path / name).write_text("\n".join(lines), errors="surrogateescape")
        (tmp_path / "own.toml").write_text(settings)
        return CliRunner().invoke(
            main, ["dry-run", "shown", "clicked", "--config", "own.toml", *flags]
        )

    return dry_run


def test_the_guides_events_are_shown_as_understood(dry_run):
    shown = dry_run(SETTINGS, EXAMPLES[:1], EXAMPLES[1:]).output
    assert "id 'r-17', campaign '42', arm 'red', at 2026-01-01T08:30:00+00:00" in shown
    assert "context {'device': 'phone'}" in shown
    assert "click: id 'r-17', campaign '42', at 2026-01-01T08:30:12.500" in shown
    assert "1 of 1 clicks joined an impression (100.0%)" in shown


def test_mapped_events_give_just_what_the_plain_ones_do(dry_run):
    plain = dry_run('default_spec.features.device = "categorical"', IMPRESSIONS, CLICKS, "--json")
    actions = [action(event, kind) for event in CLICKS for kind in ("hover", "click")]
    mapped = dry_run(SETTINGS, map(served, IMPRESSIONS), actions, "--json")
    ours, theirs = (json.loads(each.stdout) for each in (mapped, plain))
    assert ours["rejected"] == theirs["rejected"]
    for name, arm in theirs["campaigns"]["c"]["arms"].items():
        assert ours["campaigns"]["c"]["arms"][name] == pytest.approx(arm, abs=0.01)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (
            ("creative.id", "creative.ID"),
            "(did you mean `creative.id`?); set impressions.fields.arm_id",
        ),
        (('"creative.id"', '"creative"'), "got `object`; see impressions.fields.arm_id"),
        (('time_unit = "s"', ""), "to mend: set clicks.time_unit"),
        (('= "request_id"', '= "type"'), "to mend: check that clicks.fields gives"),
        (('= "click" }', '= "Click" }'), "no record's `type` is wanted: they have 'click'"),
        ((SETTINGS, ""), "to mend: set impressions.fields.impression_id"),
        (("[clicks.fields]", "[clicks.field]"), "did you mean 'clicks.fields'"),
        (('"ad-actions"', '"ad-served"'), "set impressions.where and clicks.where"),
    ],
)
def test_a_mistake_comes_with_the_setting_that_mends_it(dry_run, mistake, advice):
    assert advice in dry_run(SETTINGS.replace(*mistake), EXAMPLES[:1], EXAMPLES[1:]).output


PLAIN = naive_totals(IMPRESSIONS, CLICKS)


def totals(result):
    (campaign,) = json.loads(result.stdout)["campaigns"].values()
    return {name: (arm["impressions"], arm["clicks"]) for name, arm in campaign["arms"].items()}


def both(settings):
    return "".join(f"[{section}]\n{settings}\n" for section in ("impressions", "clicks"))


def as_kcat(event, payload):
    """It escapes only what JSON must, so other bytes stay as they are."""
    place = {"topic": "t", "partition": 0, "offset": 1, "tstype": "create", "ts": event["ts_ms"]}
    return json.dumps(place | {"key": None, "payload": payload}, ensure_ascii=False)


def untimed(event):
    return {name: own for name, own in event.items() if name != "ts_ms"}


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ("", lambda e: as_kcat(e, json.dumps(untimed(e)))),
        ("", lambda e: as_kcat(e, e)),
        ("", lambda e: as_kcat(e, msgpack.packb(e).decode(errors="surrogateescape"))),
        ('decoder = "own_layouts:tsv"', lambda e: f"web\t\t{json.dumps(e)}"),
        ('decoder = "own_layouts:tsv"', lambda e: as_kcat(e, f"web\t\t{json.dumps(e)}")),
        ('decoder = "own_layouts:kcat"', lambda e: as_kcat(e, json.dumps(e))),
        ('format = "schema_registry"', json.dumps),
    ],
    ids=[
        "kcat",
        "kcat -s",
        "kcat of msgpack",
        "decoder",
        "kcat and decoder",
        "own kcat",
        "registry",
    ],
)
def test_an_export_is_read_as_its_topic_would_be(dry_run, tmp_path, monkeypatch, settings, line):
    (tmp_path / "own_layouts.py").write_text(
        "import json\n"
        "def tsv(value): return json.loads(value.split(b'\\t')[2])\n"
        "def kcat(value): return json.loads(json.loads(value)['payload'])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    late = IMPRESSIONS[1] | {"impression_id": "late"}
    clicks = [*CLICKS, late | {"ts_ms": T0 + 3600 * SECOND}]
    result = dry_run(both(settings), map(line, [late, *IMPRESSIONS]), map(line, clicks), "--json")
    assert totals(result) == naive_totals([late, *IMPRESSIONS], CLICKS)
    assert json.loads(result.stdout)["rejected"]["click_outside_window"] == 1  # so times were read


def test_what_is_left_out_is_said(dry_run):
    settings = """[impressions.fields]
        holdout = "in_holdot"
        context.age = "context.years"
        [clicks]
        where.type = 2
        fields.value = "price"
    """
    shown = [event | {"in_holdout": 0} for event in IMPRESSIONS]
    clicks = [e | {"type": kind, "price": "n/a"} for e in CLICKS for kind in ("2", "3")]
    result = dry_run(settings, shown, clicks, "--json")
    assert totals(result) == PLAIN
    assert json.loads(result.stdout)["passed_over"] == {"clicks": len(CLICKS)}
    for remark in [
        f"passed over {len(CLICKS)} among the clicks, by `where`",
        "no impression has `in_holdot` (did you mean `in_holdout`?); see impressions.fields",
        "no impression has `context.years`",
        f"`price`: 'n/a' is not a number; {len(CLICKS)} so far could not be used",
    ]:
        assert remark in result.stderr


@pytest.mark.parametrize("settings", ["", 'clicks.fields.ts_ms = "ts_ms"'])
def test_clicks_with_no_campaign_are_told_of_global_ids_and_then_count(dry_run, settings):
    clicks = [{name: own for name, own in e.items() if name != "campaign_id"} for e in CLICKS]
    assert 'join.ids = "global"' in dry_run(settings, IMPRESSIONS, clicks).stdout
    result = dry_run(settings, IMPRESSIONS, clicks, "--json", "--set", "join.ids=global")
    assert totals(result) == PLAIN


def test_an_id_that_two_campaigns_share_is_told_from_a_repeat(dry_run):
    shown = [*IMPRESSIONS, IMPRESSIONS[-1] | {"campaign_id": "d"}]
    assert "'c' and 'd' share an impression id" in dry_run('join.ids = "global"', shown, []).stderr
    assert "share" not in dry_run('join.ids = "global"', IMPRESSIONS, []).stderr


@pytest.mark.parametrize("change", ["2026-03-29T01:00Z", "2026-10-25T01:00Z"])
def test_local_times_join_across_a_change_of_summer_time(dry_run, change):
    start = datetime.fromisoformat(change) - timedelta(minutes=90)

    def local(event):
        moment = start + timedelta(milliseconds=event["ts_ms"] - T0)
        return event | {"ts_ms": f"{moment.astimezone(ZoneInfo('Europe/Oslo')):%F %T}"}

    events = traffic(seed=2, count=3000, gap_ms=4 * SECOND)
    result = dry_run(
        both('timezone = "Europe/Oslo"'), *(map(local, own) for own in events), "--json"
    )
    assert totals(result) == naive_totals(*events)
