import json
import re
import socket

import pytest

from tests.support.decisions import decision
from tests.support.environment import ROOT
from tests.support.events import HOUR, T0, Driver, click, conversion, impression
from tests.support.scraping import Scrape


def test_what_it_accepts_the_worker_counts(serve):
    server = serve()
    odd = {"big": 2**70, "nan": float("nan"), "cut": "\ud83d", "long": "x" * 70_000}
    shown = [impression(1), impression("2", context=odd), impression(2**70, context=[])]
    assert server.ask("/v1/impressions", b"\xef\xbb\xbf" + json.dumps(shown).encode()).status == 202
    assert server.ask("/v1/clicks", [click(1), click(1), click(2**70)]).json == {"accepted": 3}
    assert server.ask("/v1/conversions", conversion(1, value=9.5, conversion_id=4)).status == 202
    driver = Driver(server.settings).impressions(server.sent("impressions"))
    driver.clicks(server.sent("clicks")).conversions(server.sent("conversions")).finish()
    assert driver.totals() == {"a": (3, 2)}
    assert driver.draft().arms["a"].total_value == 2 + 9.5
    assert driver.rejected == {"duplicate_click": 1}


def test_each_topic_is_written_in_its_own_format(serve):
    server = serve(clicks__format="json")
    server.ask("/v1/impressions", impression("1"))
    server.ask("/v1/clicks", click("1"))
    assert (server.sent("impressions"), server.sent("clicks")) == ([impression("1")], [click("1")])


@pytest.mark.parametrize(
    ("path", "event", "named"),
    [
        ("impressions", click(1), "`arm_id`"),
        ("impressions", impression(1, arm="a" * 257), "`arm_id` has an id of over 256"),
        ("impressions", impression(1, ts_ms=T0 // 1000), "`ts_ms`"),
        ("impressions", impression(1, after=2 * HOUR), "`ts_ms`"),
        ("impressions", impression(1, propensity=7), "`propensity`"),
        ("clicks", {"impression_id": 1}, "`campaign_id` is required"),
        ("clicks", click(1) | {"value": "3"}, "`value`"),
        ("conversions", conversion(1, value=-1), "`value`"),
        ("conversions", conversion(1, value=float("inf")), "`value`"),
        ("conversions", conversion(1, conversion_id=""), "`conversion_id`"),
    ],
)
def test_a_bad_event_is_told_its_field_and_costs_only_itself(serve, path, event, named):
    server = serve()
    answer = server.ask(f"/v1/{path}", [impression("before"), event, impression("after")])
    assert (answer.status, answer.json["accepted"]) == (400, 2)
    assert answer.json["error"].startswith("event 1: ")
    assert named in answer.json["error"]
    assert [each["impression_id"] for each in server.sent(path)] == ["before", "after"]


def test_under_global_ids_a_click_needs_no_campaign(serve):
    server = serve(join__ids="global", routing="embedded")
    assert server.ask("/v1/clicks", {"impression_id": "1"}).status == 202
    assert server.sent("clicks") == [{"impression_id": "1", "ts_ms": T0}]


def test_an_input_that_the_workers_would_not_understand_is_refused(serve, tmp_path):
    (file := tmp_path / "mapped.toml").write_text('clicks.fields.impression_id = "request.id"')
    server = serve(file=file, conversions__topic="")
    assert server.ask("/v1/impressions", impression(1)).status == 202
    assert "a layout of your own" in server.ask("/v1/clicks", click(1)).json["error"]
    assert server.ask("/v1/conversions", conversion(1)).error == (
        409,
        "the conversions input is off: set conversions.topic, for the workers too",
    )


def test_a_full_buffer_accepts_none_and_asks_for_them_again(serve):
    server = serve(decision({"a": 1.0}), server__buffer_bytes=200_000)
    batches = [[impression(f"{n}-{m}") for m in range(300)] for n in range(4)]
    answers = [server.ask("/v1/impressions", each) for each in batches]
    assert [each.status for each in answers] == [202, 202, 503, 503]
    assert answers[2].headers["Retry-After"] == "1"
    assert server.choose()[0]["arm_id"] == "a"
    assert server.sent("impressions") == batches[0] + batches[1]
    assert server.ask("/v1/impressions", batches[2]).status == 202
    assert server.ask("/v1/impressions", batches[0] * 4).status == 413  # it never could fit

    metrics = Scrape(server.port)
    assert metrics.values("server_events_total", input="impressions") == [900, 0, 600]
    assert metrics.values("server_requests_total", listener="private", code="503")[1] == 2
    assert metrics.values("server_choices_total") == [1, 0, 0, 0]
    assert metrics.values("server_sent_events_total") == [600]
    page = (ROOT / "docs/monitoring.md").read_text()
    documented = set(re.findall(r"^\| `(smcbandit_server_\w+)`", page, re.M))
    assert documented == {s.name for s in metrics.samples if s.name.startswith("smcbandit")}


def nested(depth):
    return b'{"campaign_id": "c", "context": {"a": %s}}' % (b"[" * (depth - 2) + b"]" * (depth - 2))


def test_a_body_past_a_limit_is_refused(serve):
    server = serve()
    assert server.ask("/v1/choose", nested(16)).status == 200
    for depth in (17, 100_000):
        assert server.ask("/v1/choose", nested(depth)).error[1].endswith("more than 16 deep")
    assert server.ask("/v1/choose", {"campaign_id": '\\"' + "[" * 99}).status == 200
    chunked = iter([b" " * 600_000] * 2)
    assert server.ask("/v1/clicks", chunked).error == (413, "the body is over 1,048,576 bytes")
    assert server.ask("/v1/clicks", [0] * 10_001).status == 413


def raw(port, *parts):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        for part in parts:
            connection.sendall(part)
        return connection.recv(10_000)


def test_a_declared_size_is_refused_before_the_body_comes_and_endless_headers_are_cut(serve):
    port, start = serve().port, b"POST /v1/clicks HTTP/1.1\r\nHost: localhost\r\n"
    assert raw(port, start, b"Content-Length: 9000000000\r\n\r\n").startswith(b"HTTP/1.1 413")
    with pytest.raises(ConnectionError):
        raw(port, start, b"Long: ", *[b"a" * 100_000] * 500)


def test_the_body_is_read_when_javas_client_offers_an_upgrade(serve):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AAEA"}
    assert serve().ask("/v1/clicks", click(1), **offer).status == 202
