import io
import json
import shutil
import struct
import sys
from datetime import UTC, datetime

import fastavro
import pytest
from click.testing import CliRunner

from smcbandit.cli.main import main
from smcbandit.service.config.loading import load_settings
from smcbandit.wire.events import Click, Impression
from smcbandit.wire.inputs import Input
from tests.support.environment import ROOT
from tests.support.events import SECOND, T0, traffic
from tests.support.own_events import EXAMPLES, SETTINGS, action, served

IMPRESSIONS, CLICKS = traffic(seed=1, count=600, gap_ms=SECOND)


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def dry_run(settings, impressions, clicks, *flags):
        for name, events in (("shown", impressions), ("clicked", clicks)):
            lines = (each if isinstance(each, str) else json.dumps(each) for each in events)
            (tmp_path / name).write_text("\n".join(lines))
        (tmp_path / "own.toml").write_text(settings)
        return CliRunner().invoke(
            main, ["dry-run", "shown", "clicked", "--config", "own.toml", *flags]
        )

    return dry_run


@pytest.fixture
def decode(tmp_path):
    def decode(settings, record, source=Input.CLICKS):
        (tmp_path / "own.toml").write_text(f'format = "json"\n[{source.name.lower()}]\n{settings}')
        value = record if isinstance(record, bytes) else json.dumps(record).encode()
        return load_settings(tmp_path / "own.toml", {}, {}).decoder(source).decode(value)

    return decode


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


@pytest.mark.parametrize(
    ("settings", "value"),
    [
        ("", "2026-01-01T00:00:00Z"),
        ("", "2026-01-01 05:30:00.000000001+05:30"),
        ('timezone = "Europe/Berlin"', "2026-01-01T01:00:00"),
        ("", str(T0)),
        ('time_unit = "s"', T0 / 1000),
        ('time_unit = "us"', T0 * 1000),
        ('time_unit = "ns"', T0 * 10**6),
    ],
)
def test_times_as_teams_write_them(decode, settings, value):
    record = {"impression_id": 1, "campaign_id": "c", "t": value}
    assert decode(f'{settings}\nfields.ts_ms = "t"', record) == [Click(1, "c", T0)]


@pytest.mark.parametrize(
    ("value", "detail"),
    [
        ("2026-01-01T00:00:00", "set clicks.timezone"),
        ("yesterday", "`t`"),
        ([], "not a time"),
        ("9" * 400, "`t`"),
        (None, "has no `t`"),
    ],
)
def test_an_ambiguous_time_is_refused(decode, value, detail):
    (refusal,) = decode('fields.ts_ms = "t"', {"impression_id": 1, "campaign_id": "c", "t": value})
    assert detail in refusal.detail


def test_paths_reach_into_lists_and_flattened_keys_and_a_filter_takes_several_values(decode):
    settings = """where.event.kind = ["view", 2]
        fields = { arm_id = "ads.1.id", campaign_id = "x.li.id", context = "geo" }"""
    record = {
        "impression_id": 1,
        "x": {"li.id": "c"},
        "ads": [{}, {"id": 7}],
        "geo": {"city": "Oslo"},
    }
    records = [record | {"event": {"kind": kind}} for kind in ("view", "click", 2, [])]
    found = decode(settings, [*records, "junk"], Input.IMPRESSIONS)
    assert found == [Impression(1, "c", 7, context={"city": "Oslo"})] * 2


def test_the_avro_example(decode, tmp_path, monkeypatch):
    fields = {
        "request": "string",
        "line_item": "long",
        "at": {"type": "long", "logicalType": "timestamp-micros"},
    }
    schema = {
        "type": "record",
        "name": "Click",
        "fields": [{"name": k, "type": v} for k, v in fields.items()],
    }
    (tmp_path / "avro").mkdir()
    (tmp_path / "avro" / "12.avsc").write_text(json.dumps(schema))
    shutil.copy(ROOT / "docs/examples/avro_events.py", tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "avro_events", raising=False)
    body = io.BytesIO()
    fastavro.schemaless_writer(
        body, schema, {"request": "r", "line_item": 42, "at": datetime(2026, 1, 1, tzinfo=UTC)}
    )

    settings = """decoder = "avro_events:decode"
        fields = { impression_id = "request", campaign_id = "line_item", ts_ms = "at" }"""
    framed = struct.pack(">bI", 0, 12) + body.getvalue()
    assert decode(settings, framed) == [Click("r", 42, T0)]
    for bad in (framed[:8], b"{}", struct.pack(">bI", 0, 13) + body.getvalue()):
        assert [refusal.reason for refusal in decode(settings, bad)] == ["undecodable"]
    with pytest.raises(ValueError, match=r"cannot load clicks\.decoder 'avro_event:decode'"):
        decode(settings.replace("avro_events", "avro_event"), framed)


@pytest.mark.parametrize(
    ("where", "wanted"),
    [
        ("read.seconds = {min = 15}", [15, 15.5, "20", 90]),
        ('"read.seconds" = {min = 0.5, max = 20}', [1, 14.9, 15, 15.5, "20"]),
    ],
)
def test_where_compares_numbers(decode, where, wanted):
    dwells = [1, 14.9, 15, 15.5, "20", 90, None, True, "long", [20]]
    reads = [
        {"impression_id": str(own), "campaign_id": "c", "read": {"seconds": own}} for own in dwells
    ]
    found = decode(f"where = {{{where}}}", reads, Input.CONVERSIONS)
    assert [each.impression_id for each in found] == list(map(str, wanted))


@pytest.mark.parametrize(
    ("bounds", "said"),
    [("min = 2, max = 1", "above `max`"), ("min = 1, mx = 2", "'conversions.where.n.max'")],
)
def test_bounds_that_cannot_be_meant_are_refused(decode, bounds, said):
    with pytest.raises(ValueError, match=said):
        decode(f"where = {{n = {{{bounds}}}}}", [], Input.CONVERSIONS)


def test_a_value_and_an_order_id_are_mapped(decode):
    fields = 'fields = {value = "order.total", conversion_id = "order.id"}'
    orders = [{"id": 7, "total": total} for total in (0, "19.90", None, "free", "inf", -5)]
    sales = [{"impression_id": 1, "campaign_id": "c", "order": order} for order in orders]
    found = decode(fields, sales, Input.CONVERSIONS)
    assert [(each.value, each.conversion_id) for each in found[:3]] == [
        (0, 7),
        (19.9, 7),
        (None, 7),
    ]
    assert [each.reason for each in found[3:]] == ["bad_value"] * 3
    assert [type(each) for each in decode(fields, sales)] == [Click] * 6


def test_a_clicks_value_past_any_float_does_not_cost_a_mapped_click(decode):
    record = b'{"id": 1, "campaign_id": "c", "value": 1e999}'
    assert [type(each) for each in decode('fields = {impression_id = "id"}', record)] == [Click]
