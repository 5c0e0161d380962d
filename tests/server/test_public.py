import re
from urllib.parse import quote

import pytest
from msgspec.structs import replace

from smcbandit.server import rate_limit
from smcbandit.server.rate_limit import RateLimit
from smcbandit.wire.decisions import Encoding, Lift, Worth
from tests.support.decisions import decision, ranked
from tests.support.events import T0, click, conversion, impression
from tests.support.offline_server import ORIGIN

SECRET = {"ctr": 0.777, "value": 777.0, "impressions": 777, "clicks": 777, "conversions": 777}
SECRET |= {"total_value": 777.0, "worth": Worth(777, 777, 777), "probability_best": 0.777}
ARMS = {"a": SECRET | {"text": "Shown"}, "p": {"state": "paused", "text": "777", "payload": 777}}
OPEN = decision(
    {"a": 0.6, "b": 0.4},
    ARMS,
    ranked(2, 1),
    public=True,
    lift=Lift(777, 777, 777, 777, 777),
    spec_error="777",
    expected_loss=0.777,
)
CLOSED = replace(OPEN, campaign_id="closed", public=False)


def test_a_served_decision_shows_no_figure_and_no_unserved_text(serve):
    server = serve(OPEN, replace(OPEN, campaign_id="soon", status="scheduled"))
    answer = server.browse("/v1/decisions/c")
    assert answer.json["arms"] == {
        "a": {"state": "active", "floor": 0, "cap": 1, "merit": 1, "text": "Shown"},
        "b": {"state": "active", "floor": 0, "cap": 1, "merit": 0},
        "p": {"state": "paused"},
    }
    assert b"777" not in answer.raw
    assert server.browse("/v1/decisions/soon").json["arms"] == {}


def test_a_decision_is_cached_until_it_changes(serve):
    name = "news/é ?#%"
    server, path = serve(replace(OPEN, campaign_id=name)), f"/v1/decisions/{quote(name, safe='')}"
    first = server.browse(path)
    assert first.headers["Cache-Control"].startswith("public, max-age=10, ")
    assert (first.headers["Access-Control-Allow-Origin"], first.headers["Vary"]) == (
        ORIGIN,
        "Origin",
    )
    again = server.browse(path, If_None_Match=f'"other", W/{first.headers["ETag"]}')
    assert (again.status, again.raw, again.headers["ETag"]) == (304, b"", first.headers["ETag"])
    server.feed(replace(OPEN, campaign_id=name, sequence=2, status="paused"))
    assert server.browse(path, If_None_Match=first.headers["ETag"]).json["status"] == "paused"
    assert server.ask(path).headers["Cache-Control"] == "private, max-age=10"


def test_a_private_campaign_looks_like_none_at_all(serve):
    def answers(server):
        asked = [("/v1/decisions/closed", None), ("/v1/clicks", click(1, campaign="closed"))]
        return [server.browse(*each).error for each in asked]

    server = serve(CLOSED)
    assert answers(server) == answers(serve())
    assert [status for status, _ in answers(server)] == [404, 400]
    assert server.ask("/v1/decisions/closed").status == 200
    assert server.sent("clicks") == []


def test_it_has_none_of_the_private_paths(serve):
    server = serve(OPEN)
    reads = ["/", "/page/campaigns", "/page/campaign?id=c", "/metrics", "/openapi.json"]
    assert {server.browse(path).status for path in reads} == {404}
    assert server.browse("/v1/choose", {"campaign_id": "c"}).status == 404
    assert server.browse("/ofrep/v1/evaluate/flags", {}).status == 404


def test_before_it_has_read_the_decisions_no_cache_is_told_that_there_are_none(serve):
    server = serve(OPEN, ready=False)
    for answer in (server.browse("/v1/decisions/c"), server.browse("/v1/clicks", click(1))):
        assert (answer.status, answer.headers["Cache-Control"]) == (503, "no-store")


@pytest.mark.parametrize("origin", [f"{ORIGIN}.other.example", "http://news.example", "null", None])
def test_only_listed_origins_are_served(serve, origin):
    server = serve(OPEN)
    read = server.browse("/v1/decisions/c", Origin=origin)
    assert read.status == (403 if origin else 200)  # a page on the same origin states none
    assert "Access-Control-Allow-Origin" not in read.headers
    assert server.browse("/v1/clicks", click(1), Origin=origin).status == 403
    assert server.sent("clicks") == []


@pytest.mark.parametrize(
    ("path", "event", "named"),
    [
        ("impressions", impression(1, arm="new"), "`arm_id`"),
        ("impressions", impression(1, campaign="soon"), "has not started"),
        ("clicks", click(1) | {"value": 5}, "`value`"),
        ("conversions", conversion(1, value=0), "`value`"),
        ("conversions", conversion(1, campaign="sales"), "`value`"),
        ("clicks", {"impression_id": 1}, "`campaign_id`"),
    ],
)
def test_a_browser_adds_no_arm_and_no_value(serve, path, event, named):
    sales = replace(OPEN, campaign_id="sales", goal="value")
    server = serve(
        OPEN, sales, replace(OPEN, campaign_id="soon", status="scheduled"), join__ids="global"
    )
    status, error = server.browse(f"/v1/{path}", event).error
    assert (status, named in error, server.sent(path)) == (400, True, [])


def test_a_browsers_clock_and_conversion_ids_are_ignored(serve):
    server = serve(OPEN)
    server.browse("/v1/impressions", impression("1", arm="p", ts_ms=5))
    server.browse("/v1/conversions", conversion("1", after=10**12, conversion_id="again"))
    assert server.sent("impressions") == [impression("1", arm="p")]
    assert server.sent("conversions") == [conversion("1")]
    assert server.browse("/v1/clicks", b" " * 32_769).status == 413


def test_a_browser_names_no_new_slot(serve):
    server = serve(replace(OPEN, features=[Encoding("slot", "categorical", [1], ["top"])]))
    contexts = [{"slot": each} for each in ("top", 2, "for all to read", 99, [])]
    server.browse("/v1/impressions", [impression(1, context=each) for each in contexts])
    assert [each["context"] for each in server.sent("impressions")] == [*contexts[:2], {}, {}, {}]


def test_browsers_leave_half_of_the_buffer_to_servers(serve):
    server = serve(OPEN, server__buffer_bytes=200_000)
    clicks = [click(number) for number in range(150)]
    assert [server.browse("/v1/clicks", clicks).status for _ in range(3)] == [202, 202, 503]
    assert server.ask("/v1/clicks", clicks * 2).status == 202


@pytest.mark.parametrize(("proxies", "neighbours"), [("private", 202), ("none", 429)])
def test_each_visitor_has_a_rate_limit_on_events(serve, proxies, neighbours):
    server = serve(OPEN, server__public_rate=2, server__trusted_proxies=proxies)

    def send(count, forwarded):
        return server.browse("/v1/clicks", [click(1)] * count, X_Forwarded_For=forwarded)

    assert send(25, "203.0.113.1").status == 202
    refused = send(1, "198.51.100.9, 203.0.113.1")  # the first is only its own claim
    assert (refused.status, refused.headers["Retry-After"]) == (429, "3")
    assert refused.headers["Access-Control-Allow-Origin"] == ORIGIN
    assert send(1, "203.0.113.2").status == neighbours
    server.now_ms += 3000
    assert send(1, "203.0.113.1").status == 202


def test_the_rate_limit_goes_by_network_is_bounded_and_outlives_a_clock_set_back(monkeypatch):
    monkeypatch.setattr(rate_limit, "_MOST_ADDRESSES", 3)
    limit = RateLimit(1)
    for address in ("2001:db8::1", "::ffff:203.0.113.1", "not:an address"):
        limit.charge(address, 10, T0)
    asked = ["2001:db8::2", "2001:db8:0:1::1", "203.0.113.1", "::ffff:203.0.113.2"]
    assert [limit.wait_ms(each, T0) for each in asked] == [1000, 0, 1000, 0]
    limit.charge("203.0.113.3", 1, T0)
    assert [limit.wait_ms(each, T0) for each in asked] == [0, 0, 1000, 0]
    assert limit.wait_ms("203.0.113.1", T0 - 3_600_000) == 0


def test_the_module_imports_nothing(serve):
    answer = serve().browse("/v1/smcbandit.mjs")
    assert answer.headers["Content-Type"].startswith("text/javascript")
    assert not re.search(rb"\bimport\b|\brequire\(", answer.raw)
