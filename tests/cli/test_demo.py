import pytest

from smcbandit.cli.demo_loops import in_memory
from tests.support.events import MINUTE


def test_the_demo_at_its_real_time_length_follows_each_ad_in_turn():
    """Clicks here take a tenth of a second, far from the half minute that is first assumed."""
    leaders = {}
    for servers in in_memory(duration_ms=5 * MINUTE, seed=1):
        leaders[round(servers.progress, 1)] = int(servers.shares.argmax())
    assert (leaders[0.1], leaders[0.5], leaders[1.0]) == (0, 1, 2)
    assert servers.score.clicks > 1.25 * servers.score.even_split
    assert servers.decision.arms["last-chance"].ctr == pytest.approx(0.043, rel=0.2)
