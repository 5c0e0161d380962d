import re
from contextlib import ExitStack

import pytest

from smcbandit.service.config.address import Address
from smcbandit.service.config.settings import OptionalEventTopic
from smcbandit.service.metrics.endpoints import serve_endpoints
from smcbandit.service.metrics.worker import ReportCollector
from smcbandit.wire.spec import Spec
from tests.support.environment import ROOT
from tests.support.events import HOUR, SECOND, impression, naive_totals, traffic
from tests.support.scraping import Scrape, get


@pytest.fixture
def serve(rig):
    with ExitStack() as stack:

        def serve(port=0, max_series=1000):
            address, report = Address("127.0.0.1", port), lambda: rig.worker.report
            endpoints = serve_endpoints(
                address,
                [ReportCollector(report, max_series)],
                lambda: [report()],
                lambda: rig.now_ms,
            )
            return stack.enter_context(endpoints).port

        yield serve


def test_probes_follow_the_loop(rig, serve):
    rig.start()
    port = serve()
    assert (get(port, "/healthz"), get(port, "/readyz")) == ((200, "ok\n"), (503, "starting\n"))
    rig.run(1)
    assert get(port, "/readyz") == (200, "ok\n")
    rig.now_ms += HOUR
    assert get(port, "/healthz")[0] == 503
    assert get(port, "/other")[0] == 404


def test_metrics_tell_what_happened(rig, serve):
    impressions, clicks = traffic(seed=1, count=9000, gap_ms=SECOND)
    rig.now_ms += 3 * HOUR
    for event in impressions:
        event["holdout"] = event["impression_id"] % 7 == 0
    sales = [event | {"value": 2.5} for event in clicks if event["impression_id"] % 2]
    rig.start(default_spec=Spec(holdout=1 / 7), conversions=OptionalEventTopic("conversions"))
    rig.send(impressions, clicks, conversions=sales).run(2)
    port = serve()
    assert Scrape(port).values("lag_records", input="impressions") == [9900 - 2000]
    rig.run(20)
    metrics, (shown, clicked) = Scrape(port), naive_totals(impressions, clicks)["b"]

    assert metrics.values("lag_records") == [0, 0, 0]
    bought = naive_totals(impressions, sales)["b"][1]
    assert metrics.values("conversions_total", arm="b") == [bought]
    assert metrics.values("value_total", arm="b") == [clicked + 2.5 * bought]
    assert metrics.values("impressions_total", campaign="c", arm="b") == [shown]
    assert metrics.values("clicks_total", arm="b") == [clicked]
    assert metrics.values("observed_ctr_ratio", arm="b") == [clicked / shown]
    assert metrics.values("estimated_ctr_ratio", arm="b") == [pytest.approx(0.15, abs=0.02)]
    assert metrics.values("allocation_ratio", arm="b") == [pytest.approx(0.995)]
    assert metrics.values("rejected_events_total", reason="duplicate_impression") == [900]
    assert metrics.values("rejected_events_total", reason="undecodable") == [0]
    assert 1 <= metrics.values("effective_sample_size")[0] < 64
    assert 0 < metrics.values("resamples_total")[0] < metrics.values("filter_steps_total")[0]
    assert metrics.values("probability_best_ratio", arm="b") == [1]
    assert metrics.values("events_total") == [
        9000,
        *(len({c["impression_id"] for c in own}) for own in (clicks, sales)),
    ]
    assert metrics.values("click_delay_seconds", arm="b") == [
        pytest.approx(22, rel=0.25)
    ]  # e**10 ms
    assert 0.001 < metrics.values("learned_drift")[0] < 3
    assert metrics.values("lift_low_ratio") < [0] < metrics.values("lift_high_ratio")

    documented = re.findall(
        r"^\| `(smcbandit_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M
    )
    documented = [name for name in documented if not re.search("_router_|_server_", name)]
    assert set(documented) == {s.name for s in metrics.samples if s.name.startswith("smcbandit")}


def test_series_are_bounded_and_names_stay_text(rig, serve):
    busiest = 'a"} 1\nsmcbandit_ready{x="\\'
    events = [impression(n, campaign=f"c{n}") for n in range(20)]
    rig.start().send(events + [impression(n, campaign=busiest) for n in range(9)]).run(4)
    metrics = Scrape(serve(max_series=69))
    assert len([sample for sample in metrics.samples if "campaign" in sample.labels]) <= 69
    assert metrics.values("impressions_total", campaign=busiest) == [9]
    assert metrics.values("hidden_campaigns") == [18]


def test_the_busiest_are_those_with_traffic_now(rig, serve):
    rig.start().send(impression(n, campaign="old") for n in range(1000)).run(100)
    rig.now_ms += 9 * HOUR
    rig.send(impression(n, 9 * HOUR, campaign="new") for n in range(100)).run(100)
    samples = Scrape(serve(max_series=30)).samples
    assert {sample.labels.get("campaign") for sample in samples} == {None, "new"}


def test_counters_start_from_zero_after_a_restart_so_that_no_rate_spikes(rig, serve):
    rig.start().send([*map(impression, range(100)), impression(1)]).run(35)
    rig.start().send(map(impression, range(100, 107))).run(15)
    metrics = Scrape(serve())
    assert rig.totals() == {"a": (107, 0)}
    assert metrics.values("impressions_total") == [7]
    assert metrics.values("events_total", input="impressions") == [7]
    assert sum(metrics.values("rejected_events_total")) == 0


def test_a_campaigns_series_go_when_its_partition_does(rig, serve):
    rig.start().send(map(impression, range(100))).run(3)
    port = serve()
    assert Scrape(port).values("impressions_total") == [100]
    assignments = [set()]
    rig.inputs.new_assignment = lambda: assignments.pop() if assignments else None
    rig.run(2)
    labels = {label for sample in Scrape(port).samples for label in sample.labels}
    assert labels == {"store"}


def test_a_port_in_use_is_named(rig, serve):
    with pytest.raises(ValueError, match=r"cannot listen on 127\.0\.0\.1:.*set `listen`"):
        serve(port=serve())
