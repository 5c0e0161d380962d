from itertools import pairwise

import pytest

from smcbandit.service.storage.saver import Saver
from smcbandit.stream.outcomes.pipeline import OutcomePipeline
from smcbandit.wire.spec import Spec
from tests.support.events import HOUR, MINUTE, SECOND, click, impression, traffic


def burst(first, clicked_arm):
    impressions = [impression(n, arm="ab"[n % 2]) for n in range(first, first + 1000)]
    return impressions, [event for event in impressions[::5] if event["arm_id"] == clicked_arm]


def test_a_configured_campaign_is_published_before_any_traffic(rig):
    rig.start(specs={"sale": Spec(arms=["x", "y"]), "no-arms": Spec()}).run(1)
    (decision,) = rig.messages()
    assert (decision["campaign_id"], decision["allocation"]) == ("sale", {"x": 0.5, "y": 0.5})


def test_a_material_change_is_published_within_two_seconds(rig):
    rig.start().send(burst(0, "a")[0]).run(600)
    assert rig.messages()[-1]["allocation"]["b"] == pytest.approx(0.5, abs=0.1)
    rig.send(clicks=burst(0, "b")[1]).run(2)
    assert rig.messages()[-1]["allocation"]["b"] > 0.95


def test_an_idle_campaign_is_republished_before_it_expires_and_seldom_otherwise(rig):
    rig.start().send(*burst(0, "a")).run(600)
    settled = len(rig.messages())
    rig.run(3600)
    decisions = rig.messages()
    for old, new in pairwise(decisions):
        assert new["ts_ms"] < old["expires_ms"] - 2 * MINUTE
        assert new["sequence"] > old["sequence"]
    assert len(decisions) - settled <= 3600 / 100 + 6


def test_the_busiest_contexts_come_ready_to_use(rig):
    impressions = [
        impression(
            n, arm="ab"[n % 2], context={"device": "desktop" if n % 6 < 2 else "phone", "id": n}
        )
        for n in range(3000)
    ]
    liked = {"phone": "a", "desktop": "b"}
    clicks = [e for e in impressions[::5] if liked[e["context"]["device"]] == e["arm_id"]]
    spec = Spec(features={"device": "categorical"})
    decision = rig.start(default_spec=spec).send(impressions, clicks).run(400).messages()[-1]
    phone, desktop = decision["segments"]
    assert (phone["context"], desktop["context"]) == ({"device": "phone"}, {"device": "desktop"})
    assert min(phone["allocation"]["a"], desktop["allocation"]["b"]) > 0.95


def test_a_slow_ledger_does_not_use_up_the_models_time(rig, monkeypatch):
    """As when one campaign has very many contexts."""
    advance = OutcomePipeline.advance

    def slow(self, to_ms):
        rig.now_ms += 600
        return advance(self, to_ms)

    monkeypatch.setattr(OutcomePipeline, "advance", slow)
    rig.start().send(impression(n, campaign=f"c{n % 20}") for n in range(200)).run(12)
    steps = [own.diagnostics.steps for own in rig.stats.campaigns.values()]
    assert min(steps) == max(steps) > 0


def test_a_new_owner_never_publishes_older_knowledge(rig):
    rig.start().run(1)
    rig.send(*traffic(seed=1, count=9000, gap_ms=SECOND))
    rig.now_ms += 3 * HOUR
    with pytest.MonkeyPatch.context() as never_saved:
        never_saved.setattr(Saver, "save", lambda *_, **__: True)
        rig.run(15)
    before = rig.messages()
    after = rig.start().run(15).messages()[len(before) :]
    assert {decision["epoch"] for decision in after} == {after[0]["epoch"]}
    assert after[0]["epoch"] > before[-1]["epoch"]
    assert all(
        decision["arms"]["a"]["impressions"] == before[-1]["arms"]["a"]["impressions"]
        for decision in after
    )


def test_rejections_are_all_counted_and_a_few_are_sampled(rig, caplog):
    rig.start()
    for _ in range(50):
        rig.send(clicks=[click(None)] * 20).run(1)
    samples = rig.run(1).messages("smcbandit-rejected")
    assert rig.stats.rejected == {"invalid": 1000}
    assert len(samples) == 10
    assert samples[0].items() >= {"reason": "invalid", "topic": "clicks", "offset": 0}.items()
    assert caplog.text.count("invalid in clicks/0") == 1
