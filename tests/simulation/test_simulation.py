from collections import Counter

import msgpack
import pytest
from msgspec.structs import replace

from smcbandit.checkpoint.writing import Checkpoint
from smcbandit.service.runtime import takeover
from smcbandit.service.storage import restore
from smcbandit.service.storage.origin import CheckpointError
from smcbandit.service.storage.topic import TopicCheckpoints
from smcbandit.stream.campaigns.campaign import Campaign
from smcbandit.stream.join.id_scope import IdScope
from smcbandit.stream.outcomes.outage_guard import OutageGuard
from smcbandit.stream.registry import lifecycle
from smcbandit.stream.registry.registry import CampaignRegistry
from smcbandit.stream.task import PartitionTask
from smcbandit.stream.time.event_time import EventTime
from smcbandit.stream.values import Predecessor
from smcbandit.wire.records import PlainRecord
from tests.simulation.checker import BrokenPromiseError, Checker
from tests.simulation.cluster import Cluster, Port
from tests.simulation.run import simulate

FAULTS = {"kill", "freeze", "join", "leave", "outage", "compaction"}
FAULTS |= {"lost disk", "full disk", "damaged file", "slow call", "no leader"}
FAULTS |= {"spec", "pause", "reset", "deletion", "wrong clock", "cut off", "switch of ids"}


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 80, 16))
def test_the_promises_hold_under_every_fault(first):
    assert sum(map(simulate, range(first, first + 16)), Counter()).keys() == FAULTS


def test_they_hold_on_a_few_more_seeds():
    """Enough for `make quick` to notice state that is not stored."""
    assert sum(map(simulate, range(200, 204)), Counter()).keys() >= {"kill", "lost disk"}


def test_a_new_owner_outranks_a_claim_that_lies_before_a_zombies_checkpoint():
    cluster = Cluster(1, lambda: 0, lambda *_: None)
    port = Port(cluster, None, lambda: None)
    zombie, owner, heir = (TopicCheckpoints(port, "state", 0, "g", {}) for _ in range(3))
    zombie.lease.claim()
    owner.lease.claim(above=1000)
    zombie.lease.watch(cluster.ends["state", 0])
    list(zombie.save(Checkpoint(b"head", {})))
    next(heir.read())
    heir.lease.claim()
    assert heir.lease.epoch > owner.lease.epoch


def resumes_from_the_end(monkeypatch):
    seek = Port.seek

    def to_the_end(self, partition, _):
        return seek(
            self, partition, {k: self._cluster.ends[k, partition] for k in self._cluster.inputs}
        )

    monkeypatch.setattr(Port, "seek", to_the_end)


def forgets_ids_on_restore(monkeypatch):
    load = restore.load
    monkeypatch.setattr(restore, "load", lambda *stored: replace(load(*stored), ids=[]))


def forgets_clicks_on_restore(monkeypatch):
    load = restore.load

    def without_them(*stored):
        whole = load(*stored)
        return replace(whole, ids=[each for each in whole.ids if each.outcome != "conversions"])

    monkeypatch.setattr(restore, "load", without_them)


def forgets_waiting_outcomes_on_restore(monkeypatch):
    load = restore.load
    monkeypatch.setattr(restore, "load", lambda *stored: replace(load(*stored), waiting=[]))


def ignores_keys_from_before_a_switch(monkeypatch):
    monkeypatch.setattr(IdScope, "adopt_former_keys", lambda *_: None)


def changes_a_campaign_without_a_new_revision(monkeypatch):
    monkeypatch.setattr(Campaign, "audit", Campaign.audit.__wrapped__)
    monkeypatch.setattr(Campaign, "count_click", Campaign.count_click.__wrapped__)


def keeps_state_that_is_not_stored(monkeypatch):
    monkeypatch.setattr(OutageGuard, "steps", 0, raising=False)
    puts_aside = OutageGuard.puts_aside

    def counting(self, *arguments):
        self.steps += 1
        return puts_aside(self, *arguments)

    monkeypatch.setattr(OutageGuard, "puts_aside", counting)


def deletes_before_writing(monkeypatch):
    save = TopicCheckpoints.save

    def hasty(self, checkpoint):
        self._check_tenure()
        self._whole = [{place.name for place in self._parts.values()}]
        yield from self._delete_unneeded()
        yield from save(self, checkpoint)

    monkeypatch.setattr(TopicCheckpoints, "save", hasty)


def never_deletes(monkeypatch):
    monkeypatch.setattr(TopicCheckpoints, "_delete_unneeded", lambda _: ())


def inherits_nothing(monkeypatch):
    monkeypatch.setattr(takeover, "Predecessor", lambda *_: Predecessor())


def keeps_one_epoch(monkeypatch):
    begin = PartitionTask.begin_epoch
    monkeypatch.setattr(PartitionTask, "begin_epoch", lambda self, _, *rest: begin(self, 1, *rest))


def evicts_by_event_time_alone(monkeypatch):
    advance = EventTime.advance_horizon
    monkeypatch.setattr(EventTime, "advance_horizon", lambda self, _: advance(self, False))


def counts_what_came_before_a_deletion(monkeypatch):
    admit = CampaignRegistry._count

    def unstamped(self, impression, *rest):
        return admit(self, replace(impression, ts_ms=10**14), *rest)

    monkeypatch.setattr(CampaignRegistry, "_count", unstamped)


def misses_a_prefixs_change(monkeypatch):
    monkeypatch.setattr(lifecycle, "is_prefix", lambda _: False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "plant",
    [
        resumes_from_the_end,
        forgets_ids_on_restore,
        forgets_clicks_on_restore,
        forgets_waiting_outcomes_on_restore,
        ignores_keys_from_before_a_switch,
        changes_a_campaign_without_a_new_revision,
        keeps_state_that_is_not_stored,
        deletes_before_writing,
        never_deletes,
        inherits_nothing,
        keeps_one_epoch,
        evicts_by_event_time_alone,
        counts_what_came_before_a_deletion,
        misses_a_prefixs_change,
    ],
)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises((BrokenPromiseError, CheckpointError)):
        list(map(simulate, range(30)))


def decision(epoch, sequence, impressions):
    arms = {"a0": {"impressions": impressions, "clicks": 0, "conversions": 0, "total_value": 0}}
    fields = {"epoch": epoch, "sequence": sequence, "decision_id": f"{epoch}-{sequence}"}
    return PlainRecord(0, 0, b"c", msgpack.packb(fields | {"campaign_id": "c", "arms": arms}))


def judge(*history, left_by_compaction=-1):
    checker = Checker()
    for record in history:
        checker.observe("decisions", 0, record)
    checker.conclude({("c", "a0"): (9, 0, 0, 0)}, [history[left_by_compaction]])


def test_the_checker_takes_a_good_history_with_a_zombie_in_it():
    judge(decision(1, 1, 5), decision(2, 1, 7), decision(1, 2, 6), decision(2, 2, 9))


@pytest.mark.parametrize(
    ("history", "message"),
    [
        ([decision(1, 1, 8)], "a running client has"),
        ([decision(1, 1, 7), decision(2, 1, 5), decision(2, 2, 9)], "went back"),
        ([decision(1, 1, 7), decision(1, 1, 9)], "two decisions have the id"),
        ([decision(2, 1, 9), decision(1, 1, 5)], "a new client has"),
    ],
)
def test_the_checker_refuses_a_bad_history(history, message):
    with pytest.raises(BrokenPromiseError, match=message):
        judge(*history)
