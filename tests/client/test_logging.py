import json
from datetime import date
from decimal import Decimal

import msgpack
import numpy as np
import pytest

from smcbandit.wire.batching import batches, record_of
from tests.support.decisions import decision, offline_client


def records(client, wire_format):
    buffer, decode = client._background().buffer, {"json": json.loads, "msgpack": msgpack.unpackb}
    events = buffer.take("impressions") + buffer.take("clicks") + buffer.take("conversions")
    waiting = [record_of(batch, wire_format) for batch in batches(events)]
    return [(each.topic, each.key, decode[wire_format](each.value)) for each in waiting]


@pytest.mark.parametrize("wire_format", ["msgpack", "json"])
def test_events_carry_what_the_worker_and_replay_need(monkeypatch, wire_format):
    client = offline_client(monkeypatch, format=wire_format)
    context = {"age": np.int64(3), "since": date(2026, 1, 1), "big": 2**70}
    context |= {1: Decimal("1.5"), "odd": "\ud800"}
    choice = client.choose(7, context, eligible=["é", "é"])
    context["age"] = "changed later"
    client.log_click(7, client.log_impression(choice, impression_id=1))
    (topic, key, [impression]), click = records(client, wire_format)
    assert (topic, key) == ("impressions", b"7")
    assert impression.pop("ts_ms") >= choice.ts_ms
    assert impression == {
        "impression_id": "1",
        "campaign_id": "7",
        "arm_id": "é",
        "context": {"age": 3, "since": "2026-01-01", "big": str(2**70), "1": 1.5, "odd": "?"},
        "propensity": 1.0,
    }
    assert (*click[:2], click[2][0]["impression_id"]) == ("clicks", b"7", "1")


def test_events_are_batched_by_campaign_into_records_that_kafka_takes(monkeypatch):
    client = offline_client(monkeypatch, decision({"a": 1.0}, holdout_share=0.5))
    for _ in range(600):
        client.log_impression(client.choose("c"))
    for _ in range(20):
        client.log_impression(client.choose("large", {"text": "x" * 60_000}, ["a"]))
    found = records(client, "msgpack")
    assert [(key, len(events)) for _, key, events in found] == [
        *[(b"c", 500), (b"c", 100)],
        *[(b"large", 8), (b"large", 8), (b"large", 4)],
    ]
    events = found[0][2]
    assert len({event["impression_id"] for event in events}) == 500
    assert {(e["decision_id"], e["holdout"]) for e in events} == {("1-1", True), ("1-1", False)}


def test_a_full_buffer_and_an_unsendable_event_are_counted_and_never_raise(monkeypatch):
    client = offline_client(monkeypatch, buffer_bytes=100_000)
    client.log_impression(client.choose("c", eligible=["a" * 70_000]))
    client.log_click("c", "\ud800")
    assert (client.stats().waiting_events, client.stats().dropped_events) == (0, 2)

    for number in range(1000):
        client.log_click("c", number)
    full = client.stats()
    assert 0 < full.waiting_events < 500
    assert full.waiting_events + full.dropped_events == 1002

    buffer = client._background().buffer
    buffer.acknowledge(buffer.take("clicks") + buffer.take("conversions"))
    client.log_click("c", "room again")
    assert client.stats()[2:5] == (full.waiting_events, 1, full.dropped_events)


def test_a_huge_context_value_does_not_cost_the_impression(monkeypatch):
    client = offline_client(monkeypatch)
    client.log_impression(client.choose("c", {"page": "x" * 70_000, "device": "phone"}, ["a"]))
    [(_, _, [impression])] = records(client, "msgpack")
    assert impression["context"] == {"device": "phone"}


def ids(events):
    return [msgpack.unpackb(event.value)["impression_id"] for event in events]


def test_events_that_failed_hold_back_no_other_and_then_go_in_order(monkeypatch):
    client = offline_client(monkeypatch)
    buffer = client._background().buffer
    for number, campaign in enumerate("xyxy"):
        client.log_click(campaign, number)
    buffer.park(buffer.take("clicks") + buffer.take("conversions"))
    for number, campaign in enumerate("xz", start=4):
        client.log_click(campaign, number)
    flush = buffer.begin_flush()
    for number in range(6, 20):
        client.log_click("z", number)
    healthy = buffer.take("clicks") + buffer.take("conversions")
    assert ids(healthy) == list(map(str, range(5, 20)))
    buffer.acknowledge(healthy)
    assert not buffer.has_flushed(flush)  # though more were sent than it waits for

    first, second = buffer.take_parked("clicks")
    buffer.park([second])
    buffer.acknowledge([first])
    rest = buffer.take("clicks") + buffer.take("conversions")
    assert ids(rest) == ["1", "2", "3", "4"]
    client.log_click("z", "after the flush")
    for event in rest:
        buffer.acknowledge([event])
    assert buffer.has_flushed(flush)


def test_events_that_cannot_be_written_leave_room_for_the_rest(monkeypatch):
    client = offline_client(monkeypatch, buffer_bytes=100_000)
    buffer = client._background().buffer
    client.log_click("c", "first")
    buffer.park(buffer.take("clicks") + buffer.take("conversions"))
    for number in range(1000):
        client.log_click("c", number)
    client.log_impression(client.choose("c", eligible=["a"]), "kept")
    assert ids(buffer.take("impressions")) == ["kept"]


def test_conversions_and_values_are_logged_and_a_bad_value_is_refused(monkeypatch):
    client = offline_client(monkeypatch)
    client.log_click("c", 1, value=np.float32(0.25))
    client.log_conversion("c", 1)
    client.log_conversion("c", 1, Decimal("19.99"), conversion_id=0)
    for bad in (-1, float("inf"), Decimal("NaN"), "3"):
        with pytest.raises(ValueError, match="`value` must be a number"):
            client.log_conversion("c", 1, bad)
    (_, _, [clicked]), (topic, key, bought) = records(client, "msgpack")
    assert (clicked["value"], topic, key) == (0.25, "conversions", b"c")
    assert [(e.get("value"), e.get("conversion_id")) for e in bought] == [
        (None, None),
        (19.99, "0"),
    ]
