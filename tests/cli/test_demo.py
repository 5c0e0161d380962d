from collections import deque

import numpy as np
import pytest
from msgspec.structs import replace

from smcbandit.cli import demo_loops
from smcbandit.cli.demo_loops import in_memory
from smcbandit.evaluation.ad_servers import AdServers
from smcbandit.evaluation.demo_world import ADS, click_rates
from smcbandit.service.config.loading import load_settings
from smcbandit.service.memory_log import MemoryLog
from smcbandit.serving.choosers import Choosers
from smcbandit.wire.events import Impression
from smcbandit.wire.inputs import Input
from tests.support.decisions import decision
from tests.support.events import MINUTE, T0

pytestmark = pytest.mark.slow


def test_the_demo_at_its_real_time_length_gains_clicks_and_knows_its_leaders_rate():
    """Clicks here take a tenth of a second, far from the half minute that is first assumed."""
    gains = []
    for seed in range(1, 5):
        *_, servers = in_memory(duration_ms=5 * MINUTE, seed=seed)
        leader = servers.shares.argmax()
        learned = servers.decision.arms[ADS[leader]].ctr
        assert learned == pytest.approx(click_rates(1.0)[leader], rel=0.3)
        gains.append(servers.score.clicks / servers.score.even_split - 1)
    assert np.mean(gains) > 0.25, gains  # the best fixed ad gains about 20%


def test_the_demos_ad_servers_heed_a_holdout_and_a_pause():
    servers = AdServers(np.random.default_rng(1), T0, duration_ms=100_000)
    following = decision(dict.fromkeys(ADS, 0.0) | {ADS[0]: 1.0}, holdout_share=0.2)
    servers.follow(following)
    shown, _ = servers.serve_until(T0 + 5000)
    assert {each.arm_id for each in shown if not each.holdout} == {ADS[0]}
    assert np.mean([each.arm_id != ADS[0] for each in shown]) == pytest.approx(0.15, abs=0.01)
    servers.follow(replace(following, sequence=99, status="paused", allocation={}))
    assert servers.serve_until(T0 + 9000)[0] == []


def test_five_minutes_of_it_end_on_the_best_ad_in_nineteen_seeds_of_twenty(monkeypatch):
    """That is how long it lasts on Kafka, where the first ad's decline is far faster than usual."""
    monkeypatch.setattr(demo_loops, "_STEPS", 300)
    ends = [deque(in_memory(300_000, seed), maxlen=1)[0] for seed in range(1, 21)]
    assert sum(end.shares.argmax() == click_rates(1.0).argmax() for end in ends) >= 19


@pytest.mark.parametrize(
    "given", [{"impressions.format": "json"}, {"format": "json", "routing": "embedded"}]
)
def test_its_events_are_in_their_own_topics_format(given):
    settings, log = load_settings(None, {}, given).for_worker(), MemoryLog(lambda: T0)
    servers = AdServers(np.random.default_rng(1), T0, 5 * MINUTE)
    demo_loops._exchange(servers, Choosers("json"), log, settings, T0 + 1000)
    value = next(log.scan(settings.impressions.topic)).value
    assert {type(each) for each in settings.decoder(Input.IMPRESSIONS).decode(value)} == {
        Impression
    }
