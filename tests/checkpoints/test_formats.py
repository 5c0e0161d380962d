"""Every release must open these checkpoints whole, and go on from them."""

import itertools
import json

import msgpack
import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from scipy.special import logit, softmax

from smcbandit import Bandit
from smcbandit.bandit.state import BanditState
from smcbandit.checkpoint import envelope, format2
from smcbandit.checkpoint.reading import load, summarise
from smcbandit.cli.main import main
from smcbandit.service.admin.transfer import gather, scatter
from smcbandit.service.storage.disk import read_file
from smcbandit.service.storage.origin import Layout
from smcbandit.service.storage.restore import find_checkpoint
from smcbandit.service.storage.topic import TopicCheckpoints
from smcbandit.transport.partitioning import home_partition
from tests.checkpoints.make import FOLDER, settings
from tests.support.events import SECOND, Driver, click, impression
from tests.support.memory_worker import Rig

FORMATS = [FOLDER / f"format-{number}.checkpoint" for number in range(1, envelope.FORMAT + 1)]


def opened(path):
    return load(*read_file(path)[1:])


def held(path):
    return json.loads(path.with_suffix(".json").read_text())


@pytest.mark.parametrize("path", FORMATS)
def test_it_has_its_totals_and_models(path):
    driver = Driver(settings(), opened(path))
    assert driver.impressions().stats.campaigns.keys() == held(path).keys()
    for name, expected in held(path).items():
        arms = driver.draft(name).arms
        assert {k: [arm.impressions, arm.clicks] for k, arm in arms.items()} == expected["totals"]
        for arm in "ab":
            assert arms[arm].ctr == pytest.approx(expected["ctr"][arm], rel=0.05)


@pytest.mark.parametrize("path", FORMATS)
def test_what_was_pending_in_it_still_joins(path):
    driver = Driver(settings(), opened(path))
    later = [impression(name, 301 * SECOND, campaign="beta") for name in ("pending", "early")]
    driver.impressions(*later).clicks(click("pending", 301 * SECOND, "beta")).finish()
    shown, clicked = held(path)["beta"]["totals"]["a"]
    assert driver.totals("beta")["a"] == (shown + 1, clicked + 2)
    assert driver.rejected["future_timestamp"] == 1
    assert driver.notices == []
    assert not any(campaign.errors for campaign in driver.stats.campaigns.values())


def campaign_of_format_2(name):
    file = read_file(FORMATS[1])
    parts = file.read_parts(summarise(file.head).parts)
    held = [envelope.decode(own, format2.Part).campaigns for own in parts]
    return next(own[name] for own in held if name in own)


def test_each_level_keeps_when_it_was_last_seen():
    old = campaign_of_format_2("adaptive").levels_seen_ms
    seen = {(name, level): ts_ms for name, own in old.items() for level, ts_ms in own.items()}
    state = BanditState.restore(opened(FORMATS[1]).campaigns["adaptive"].bandit)
    assert seen
    for level, ts_ms in seen.items():
        assert level not in state.unseen_levels(ts_ms)
        assert level in state.unseen_levels(ts_ms + 1)


def test_a_dense_model_keeps_what_it_knew_of_each_context():
    old = campaign_of_format_2("adaptive").bandit.model
    dense, weights = old.gaussians, softmax(old.log_weights)
    bandit = Bandit(BanditState.restore(opened(FORMATS[1]).campaigns["adaptive"].bandit), None)
    contexts = list(map(dict, bandit.state.traffic.busiest(8)))
    assert len(contexts) > 2
    for context, (arm, name) in itertools.product(contexts, enumerate(bandit.arms)):
        row = bandit.state.encoder.row(bandit.state.encoder.segment(context))
        leaning = row @ dense.loading[:, arm] + np.concatenate([np.zeros(3), row])
        means = dense.offset[:, arm] @ row + (leaning * dense.shared_mean).sum(axis=1)
        variances = np.einsum("pi,pij,pj->p", leaning, dense.shared_covariance, leaning)
        variances += dense.residual[:, arm] @ row @ row + (means - weights @ means) ** 2
        low, high = logit(bandit.estimates(context)[name][1:])
        sd = np.sqrt(weights @ variances)
        assert (low + high) / 2 == pytest.approx(weights @ means, abs=0.15 * sd)
        assert (high - low) / (2 * 1.645) == pytest.approx(sd, rel=0.35)


def test_a_change_to_what_is_stored_needs_a_new_format():
    stored = read_file(FORMATS[-1])
    old = [stored.head, *stored.read_parts(summarise(stored.head).parts)]
    head, parts = Driver(settings(), opened(FORMATS[-1])).task.checkpoint()

    def fields(value, path=""):
        if isinstance(value, dict):
            return {path}.union(*(fields(own, f"{path}.{key}") for key, own in value.items()))
        return (
            {path}.union(*(fields(own, path) for own in value)) if type(value) is tuple else {path}
        )

    def all_fields(blobs):
        bodies = (msgpack.unpackb(b[20:], strict_map_key=False, use_list=False) for b in blobs)
        return fields(tuple(bodies))

    assert all_fields([head, *parts.values()]) == all_fields(old)


def test_a_state_topic_of_format_1_is_restored_and_then_tidied(tmp_path):
    rig = Rig(tmp_path)
    old = FORMATS[0].read_bytes()
    manifest = {"epoch": 1, "chunks": 1, "origin": {}, "others": {"1-1": 1}, "seen_through": 1}
    records = (
        [b"claim", b'{"base":1}'],
        [b"1-1/0", old],
        [b"1-1/manifest", json.dumps(manifest).encode()],
    )
    rig.log.append("state", 0, [(b"g/" + key, value) for key, value in records])
    topic = TopicCheckpoints(rig.log, "state", 0, "g", {})
    found = find_checkpoint(0, rig.checkpoints, topic)
    assert found.campaigns.keys() == held(FORMATS[0]).keys()
    topic.lease.claim()
    for _ in range(2):
        list(topic.save(Driver(snapshot=found).task.checkpoint()))
    compacted = {record.key: record.value for record in rig.log.scan("state")}
    assert (compacted[b"g/1-1/0"], compacted[b"g/1-1/manifest"]) == (None, None)


@pytest.mark.parametrize("path", FORMATS)
def test_inspect_summarises_a_file_and_names_a_damaged_one(path, tmp_path):
    shown = CliRunner().invoke(main, ["checkpoint", "inspect", str(path)])
    assert "pending impressions: 1201" in shown.output
    assert "adaptive off" in " ".join(shown.output.split())
    (tmp_path / "cut").write_bytes(FORMATS[0].read_bytes()[:999])
    cut = CliRunner().invoke(main, ["checkpoint", "inspect", str(tmp_path / "cut")])
    assert (cut.exit_code, "checksum does not match" in cut.output) == (1, True)


@pytest.mark.parametrize("same_topics", [True, False])
def test_an_export_puts_each_campaign_at_its_new_home(same_topics):
    ids = {"cluster id": "x", "impressions topic id": "i", "clicks topic id": "c"}
    old = replace(opened(FORMATS[0]), origin=ids | {"partition count": "1", "partition": "0"})
    export = load(envelope.encode(gather({0: old}, settings())), lambda _: [])
    layout = Layout(3, ids if same_topics else ids | {"cluster id": "y"})
    starts = dict.fromkeys(old.offsets, 7)
    parts = list(scatter(export, layout, dict.fromkeys(old.offsets, [7] * 3)))

    assert [part.offsets for part in parts] == [
        old.offsets if same_topics else starts,
        starts,
        starts,
    ]
    homes = {name: number for number, part in enumerate(parts) for name in part.campaigns}
    assert homes == {name: home_partition(name, 3) for name in held(FORMATS[0])}
    with pytest.raises(ValueError, match="not an export"):
        list(scatter(old, layout, {}))
