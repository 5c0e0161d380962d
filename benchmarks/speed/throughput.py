"""Backlogs on the broker, worked off beside a loop that only polls."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import median

from benchmarks.speed.site import Bench, Site, open_site
from benchmarks.speed.stages import Usage, apart, poll_only, route_off, work_off
from benchmarks.speed.traffic import FEATURES, Traffic
from smcbandit.cli.options import wall_ms
from smcbandit.service.config.settings import OptionalEventTopic
from smcbandit.wire.spec import parse_spec

Row = tuple[str, str]
_ROUNDS = 3


def backlog(site: Site, traffic: Traffic, seconds: int) -> int:
    """Writes traffic that ends now, and returns its number of events."""
    now_ms = wall_ms()
    return site.write(traffic.between(now_ms - 1000 * seconds, now_ms))


def rate(usage: Usage) -> float:
    return usage.events / usage.cpu_seconds


def throughput(bench: Bench) -> Iterator[Row]:
    spec, seconds = parse_spec({"features": FEATURES}), bench.sized(40)
    with (
        open_site(bench) as single,
        open_site(bench) as batched,
        open_site(bench, default_spec=spec) as contextual,
    ):
        events = backlog(single, Traffic(), seconds)
        in_batches = backlog(batched, Traffic(per_second=200_000, per_record=100), seconds)
        with_context = backlog(contextual, Traffic(with_context=True), seconds // 2)
        rates: dict[str, list[float]] = defaultdict(list)
        for _ in range(bench.sized(_ROUNDS)):
            routed = single.new_group(routing="separate")
            usages = {
                "Bare polling loop": apart(partial(poll_only, single.new_group(), False)),
                "The same, tuned": apart(partial(poll_only, single.new_group(), True)),
                "One event a record": [work_off(single.new_group(), events)],
                "The same, by two workers": [work_off(single.new_group(), events, workers=2)],
                "Router, then worker": [route_off(routed, events), work_off(routed, events)],
                "100 events a record": [work_off(batched.new_group(), in_batches)],
                "One event a record, 3 features": [work_off(contextual.new_group(), with_context)],
            }
            usages["The router alone"] = usages["Router, then worker"][:1]
            for name, stages in usages.items():
                rates[name].append(1 / sum(1 / rate(stage) for stage in stages))
    for name, own in rates.items():
        ratios = [a / b for a, b in zip(own, rates["Bare polling loop"], strict=True)]
        spread = f"{median(ratios):.2f} of the bare loop ({min(ratios):.2f}-{max(ratios):.2f})"
        yield name, f"{median(own):,.0f} events a CPU second; {spread}"


def conversions(bench: Bench) -> Iterator[Row]:
    """The same impressions and clicks, with the input off and on."""
    seconds, spec = bench.sized(20), parse_spec({"goal": "value"})
    selling = {"conversions": OptionalEventTopic("conversions"), "default_spec": spec}
    for name, per_second, per_record in [("One event", 50_000, 1), ("100 events", 200_000, 100)]:
        for is_on in (False, True):
            traffic = Traffic(per_second=per_second, per_record=per_record, with_conversions=is_on)
            with open_site(bench, 6, **selling if is_on else {}) as site:
                events = backlog(site, traffic, seconds)
                rates = [
                    rate(work_off(site.new_group(), events)) for _ in range(bench.sized(_ROUNDS))
                ]
            how = "the goal of value" if is_on else "the input off"
            yield f"{name} a record, with {how}", f"{median(rates):,.0f} events a CPU second"


def scaling(bench: Bench) -> Iterator[Row]:
    """Each case is ten times the first in one way."""
    for campaigns, seconds in [(100, 10), (100, 100), (1000, 10)]:
        with open_site(bench) as site:
            traffic = Traffic(campaigns, per_second=200_000, per_record=100)
            events = backlog(site, traffic, bench.sized(seconds))
            usage = work_off(site.new_group(), events)
        cost = f"{usage.cpu_seconds:.1f} CPU s, peak {usage.peak_bytes / 1e6:,.0f} MB"
        yield f"{events:,} events, {campaigns:,} campaigns", cost
