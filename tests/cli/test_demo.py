import numpy as np
import pytest

from smcbandit.cli.demo_loops import in_memory
from smcbandit.evaluation.demo_world import ADS, click_rates
from tests.support.events import MINUTE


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
