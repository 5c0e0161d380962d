import json
import re
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smcbandit.service.config.loading import load_settings
from smcbandit.service.config.settings import EventTopic, Settings
from smcbandit.stream.config import JoinSettings
from smcbandit.wire.events import Click, Conversion, Impression
from smcbandit.wire.inputs import Input
from smcbandit.wire.mapping.fields import Fields
from smcbandit.wire.mapping.paths import Path
from smcbandit.wire.rejections import Refusal
from smcbandit.wire.scalars import as_id
from tests.support.environment import ROOT
from tests.support.events import T0, Driver, click, impression

IDS = {"impression_id": 1, "campaign_id": "c"}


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
    assert [each.value for each in found[:5]] == [0, 19.9, None, None, None]
    assert ({each.conversion_id for each in found[:5]}, found[5].reason) == ({7}, "bad_value")
    assert [type(each) for each in decode(fields, sales)] == [Click] * 6


def test_a_clicks_value_past_any_float_does_not_cost_a_mapped_click(decode):
    record = b'{"id": 1, "campaign_id": "c", "value": 1e999}'
    assert [type(each) for each in decode('fields = {impression_id = "id"}', record)] == [Click]


@pytest.mark.parametrize(
    ("path", "record"),
    [
        ("contexts.com.acme/ad.id", {"contexts": {"com.acme/ad": {"id": 7}}}),
        ("a.b.c", {"a": {"other": 1}, "a.b": {"c": 7}}),
        ('"a.b".c', {"a": {"b": {"c": 1}}, "a.b": {"c": 7}}),
        ("a.b.c", {"a": {"b": {"c": 7}}, "a.b": {"c": 1}}),
        ("properties.$insert_id", {"properties": {"$insert_id": 7}}),
        ("form[id]", {"form[id]": 7}),
        ("ads[1].id", {"ads": [{"id": 1}, {"id": 7}]}),
        ("ads.-1", {"ads": [1, 7]}),
        ("ads.0", {"ads": {"0": 7}}),
        ("p[key=ad.id].value.int", {"p": [{"key": "x"}, {"key": "ad.id", "value": {"int": 7}}]}),
        ("p[index=2].value", {"p": [{"index": 1, "value": 1}, {"index": 2, "value": 7}]}),
        ("p.*.n", {"p": {"a": {}, "com.acme.Ad": {"n": 7}}}),
        ("*", {"a": 1, "*": 7}),
        ("a|b", {"a": 1, "a|b": 7}),
        ("a.x | $.b", {"a": {}, "b": 7}),
        ("message.ad.id", {"message": ' {"ad": {"id": 7}}'}),
        ("a.0.b", {"a": json.dumps([json.dumps(json.dumps({"b": 7}))])}),
    ],
)
def test_a_path_finds_its_value(path, record):
    assert Path(path).find(record, record) == 7


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(keys=st.lists(st.text(' ."[]=\\$*@|01aé\n', max_size=4), min_size=1, max_size=3))
def test_any_key_can_be_named(keys):
    record = 7
    for key in reversed(keys):
        record = {key: record}
    assert Path(".".join(map(json.dumps, keys))).find(record, record) == 7


GUIDE = (ROOT / "docs/mapping.md").read_text()


def test_the_guides_paths_and_its_batch_are_as_it_says(tmp_path):
    rows = re.findall(r"^\| `(\S+)` \| `(\{.*\})` \|$", GUIDE, re.MULTILINE)
    assert [Path(path.replace("\\", "")).find(json.loads(own)) for path, own in rows] == [7] * 9
    _, batch, where = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
    (tmp_path / "own.toml").write_text(f'format = "json"\n{batch}{where}')
    (record,) = re.findall(r"```json\n(.*?)```", GUIDE, re.DOTALL)
    decoder = load_settings(tmp_path / "own.toml", {}, {}).decoder(Input.IMPRESSIONS)
    expected = Impression("r-17:1", 42, "red", context={"device": "phone"})
    assert decoder.decode(record.encode()) == [expected]


def test_an_id_of_several_fields_is_the_same_only_for_the_same_parts(decode):
    parts = [
        ("q", 1),
        ("q", "1"),
        ("q", 1.0),
        ("a:b", "c"),
        ("a", "b:c"),
        ("a\\", "b:c"),
        ("q", None),
    ]
    records = [{"campaign_id": "c", "query": query, "slot": slot} for query, slot in parts]
    *found, lacking = decode('fields.impression_id = ["query", "slot"]', records)
    ids = [each.impression_id for each in found]
    assert (ids[:3], len(set(ids))) == (["q:1"] * 3, 4)
    assert "it has no `slot` (it is null or empty)" in lacking.detail


def test_ids_in_other_types_are_read_unless_they_may_have_lost_digits():
    given = [42.0, Decimal(42), UUID(int=1), b"\xff"]
    assert list(map(as_id, given)) == [42, "42", "00000000-0000-0000-0000-000000000001", "ff"]
    for bad in (2.0**60, 1.5, True, "\ud800"):
        with pytest.raises(ValueError, match=r"expected an id|surrogates"):
            as_id(bad)


def test_a_batch_may_be_nested_or_in_a_string_and_its_envelope_can_be_read(decode):
    settings = """batch = ["slots", "ads"]
        where = { "$.kind" = "served", paid = true }
        fields = { impression_id = ["$.id", "n"], campaign_id = "item", context = "$.user" }"""
    ads = [{"n": n, "item": "c", "arm_id": "a", "paid": n != 2} for n in range(4)]
    slots = [{"ads": ads[:1]}, {"ads": json.dumps(ads[1:3])}, {"ads": []}, {"ads": ads[3]}]
    record = {"id": "r", "kind": "served", "user": '{"city": "Oslo"}', "slots": slots}
    found = decode(settings, [record, record | {"kind": "bid"}], Input.IMPRESSIONS)
    assert found == [Impression(f"r:{n}", "c", "a", context={"city": "Oslo"}) for n in (0, 1, 3)]


def test_an_event_with_no_envelope_counts_and_a_wrong_batch_is_named(decoder):
    own = decoder('batch = "evnts"')
    assert own.decode(json.dumps(IDS).encode()) == [Click(1, "c")]
    assert own.decode(json.dumps({"events": [IDS]}).encode()) == []
    assert own.tally.passed_over == 1
    assert list(own.tally.remarks().values()) == [
        "no record has `evnts` (did you mean `events`?); see clicks.batch"
    ]


@pytest.mark.parametrize(
    ("wanted", "same", "different"),
    [
        ("2", [2, "2", 2.0, "2.0"], ["20", True, None, [2]]),
        ('"2"', [2, "2", 2.0], ["02", 3]),
        ('"02"', ["02"], ["2"]),
        ("false", [False, 0, "0", "false", "False", "f"], [True, 1, "", None, "maybe"]),
        ("{not = true}", [False, None, 0, "maybe"], [True, 1, "t"]),
        ('{not = ["bot", 3]}', ["human", None], ["bot", "3"]),
        ("1", [1, "1", True], [False, "true"]),
        ('"true"', ["true", True], [False, 1]),
        (f"{2**62 + 1}", [2**62 + 1, str(2**62 + 1)], [2**62, str(2**62)]),
    ],
)
def test_where_goes_by_meaning_and_counts_the_rest(decoder, wanted, same, different):
    own = decoder(f"where.type = {wanted}")
    records = [IDS | {"impression_id": n, "type": each} for n, each in enumerate(same + different)]
    found = own.decode(json.dumps(records).encode())
    assert [each.impression_id for each in found] == list(range(len(same)))
    assert own.tally.passed_over == len(different)


@pytest.mark.parametrize("where", ['{op = "c"}', '{"after.kind" = "ad"}', '{op = "c", x = 1}'])
def test_a_change_feeds_deletions_are_passed_over_and_blame_no_path(decoder, where):
    own = decoder(f"where = {where}")
    assert own.decode(b'{"op": "d", "after": null}') == own.decode(None) == []
    assert (own.tally.passed_over, own.tally.remarks().keys() <= {"clicks.where"}) == (2, True)


@pytest.mark.parametrize("settings", ["", 'fields.arm_id = "arm_id"'], ids=["plain", "mapped"])
def test_booleans_are_read_and_an_unreadable_option_costs_only_itself(decoder, settings):
    own, given = decoder(settings, Input.IMPRESSIONS), [1, 0, "t", "FALSE", "Y", None, "maybe", {}]
    records = [IDS | {"arm_id": "a", "holdout": each} for each in given]
    found = own.decode(json.dumps([*records, records[0] | {"propensity": "high"}]).encode())
    assert [each.holdout for each in found] == [True, False, True, False, True, *[None] * 3, True]
    assert own.tally.unreadable.total() == 3


@pytest.mark.parametrize("settings", ["", 'fields.arm_id = "arm_id"'], ids=["plain", "mapped"])
def test_a_teams_own_field_that_has_the_name_of_a_quiet_one_is_passed_over(decoder, settings):
    own = decoder(settings, Input.IMPRESSIONS)
    given = [{"eligible": True, "user_id": {"hash": 1}}, {"eligible": ["a", 2], "user_id": "u"}]
    found = own.decode(json.dumps([IDS | {"arm_id": "a"} | each for each in given]).encode())
    assert [(each.eligible, each.user_id) for each in found] == [(None, None), (["a", 2], "u")]
    assert not own.tally.unreadable


def test_requests_that_got_no_ad_are_passed_over_and_a_batch_may_be_of_bare_ids(decoder):
    fields = '{impression_id = ["$.query", "@"], campaign_id = "$.page", arm_id = "@"}'
    own = decoder(f'batch = "hits"\nfields = {fields}', Input.IMPRESSIONS)
    records = [
        {"query": 1, "page": "c"} | more for more in ({"hits": None}, {}, {"hits": ["a", 2]})
    ]
    found = own.decode(json.dumps(records).encode())
    assert found == [Impression("1:a", "c", "a"), Impression("1:2", "c", 2)]
    assert (own.tally.passed_over, own.tally.remarks()) == (2, {})


def test_what_only_some_events_lack_is_said_where_it_changes_the_totals(decoder):
    settings = """where = {is_bot = false, tset = {not = true}}
        fields = {value = "sum.double", conversion_id = ["order", "sku"]}"""
    own, sale = decoder(settings, Input.CONVERSIONS), IDS | {"is_bot": 0, "order": 1}
    records = [sale | {"sum": {"double": 9.5}, "sku": "x"}, sale | {"sum": {"long": 10}}, IDS]
    found = own.decode(json.dumps(records).encode())
    assert [(each.value, each.conversion_id) for each in found] == [(9.5, "1:x"), (None, "1:")]
    said = [remark.partition(" (")[0] for remark in own.tally.remarks().values()]
    assert sorted(said) == [
        "no record has `tset`",
        "not every conversion has `sku`",
        "not every conversion has `sum.double`",
        "not every record has `is_bot`",
    ]


def test_a_path_that_is_always_empty_or_of_no_use_is_named(decoder):
    own = decoder('fields = {value = "price", holdout = "held"}')
    assert own.decode(json.dumps(IDS | {"price": "", "held": 1}).encode()) == [Click(1, "c")]
    assert list(own.tally.remarks().values()) == [
        "no click has any use for `holdout`, so it is not read; see clicks.fields.holdout",
        "no click has `price` (it is null or empty); see clicks.fields.value",
    ]


def test_the_zeros_of_unset_protobuf_fields_name_no_campaign_and_no_time():
    own = Settings(clicks=EventTopic("c", "json", time_unit="s"), join=JoinSettings(ids="global"))
    record = b'{"impression_id": 0, "campaign_id": 0, "ts_ms": 0, "value": 0}'
    assert own.decoder(Input.CLICKS).decode(record) == [Click(0, value=0)]


@pytest.mark.parametrize("settings", ["", 'fields.arm_id = "arm_id"'], ids=["plain", "mapped"])
def test_half_an_emoji_does_not_cost_its_event(decode, settings):
    context = {"cut": "hi \ud83d", "whole": "😀", "text": "\\ud83d"}
    (found,) = decode(settings, IDS | {"arm_id": "a", "context": context}, Input.IMPRESSIONS)
    assert found.context == context | {"cut": "hi \ufffd"}


def test_a_conversion_counts_without_an_unreadable_order_id(decode):
    found = decode('fields.conversion_id = "order"', IDS | {"order": {}}, Input.CONVERSIONS)
    assert found == [Conversion(1, "c")]


@pytest.mark.parametrize("wire_format", ["json", "msgpack"])
@pytest.mark.parametrize("more", ["", "where.a = 1"])
def test_framed_bytes_under_a_plain_format_name_the_setting(decode, wire_format, more):
    (refusal,) = decode(f'format = "{wire_format}"\n{more}', b"\0\0\0\0\7{}")
    assert 'id 7: set clicks.format = "schema_registry"' in refusal.detail


def test_a_running_task_says_once_that_a_path_never_matches():
    fields = Fields(holdout="held", context={"city": "town"})
    driver = Driver(Settings(impressions=EventTopic("impressions", fields=fields)))
    driver.impressions(impression("first", town="Oslo"), *map(impression, range(998)))
    assert driver.task.tick(T0, {}).mapping_notices == []
    (notice,) = driver.impressions(impression("last")).task.tick(T0, {}).mapping_notices
    assert notice.startswith("no impression has `held`")
    assert driver.clicks(click(1)).task.tick(T0, {}).mapping_notices == []


KEYS = st.sampled_from(["a", "b", "id", "t", "0", "seconds"])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: (
        st.lists(inner, max_size=7) | st.dictionaries(KEYS, inner) | inner.map(json.dumps)
    ),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=400, database=None)
@given(record=st.dictionaries(KEYS, JUNK), source=st.sampled_from(Input))
def test_no_record_raises(record, source):
    fields = Fields(
        ["id", "id"], "id", "id", "t", "a.0", "a", "a", "a", "a", "a.b", {"x": "a[b=1].a"}
    )
    topic = EventTopic("own", "json", fields, batch="b", timezone="UTC")
    decoder = Settings(**{source.value: topic}).decoder(source)
    found = decoder.decode(json.dumps({"id": 1, "t": T0} | record).encode())
    assert all(isinstance(each, Impression | Click | Conversion | Refusal) for each in found)
    assert all(decoder.tally.remarks().values())
