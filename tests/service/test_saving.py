"""A checkpoint writes what has changed, a little at a time, and still holds everything."""

import shutil

import pytest

from smcbandit.checkpoint.reading import load
from smcbandit.stream import task
from smcbandit.stream.join import id_table
from smcbandit.wire.records import PlainRecord
from tests.support.events import MINUTE, SECOND, T0, Driver, click, impression
from tests.support.sameness import differences


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(id_table, "BLOCK_ROWS", 100)


class Store(dict):
    def save(self, driver):
        """Returns the bytes of the parts that were new."""
        self.head, parts = driver.task.checkpoint(self)
        self.update({name: data for name, data in parts.items() if data})
        return sum(len(data) for data in parts.values() if data)

    def load(self):
        return Driver(snapshot=load(self.head, lambda names: map(self.get, names)))


def test_full_blocks_of_ids_are_written_once():
    driver, store = Driver(), Store()
    store.save(driver.impressions(*map(impression, range(50_050))))
    assert store.save(driver) == 0
    assert store.save(driver.impressions(*map(impression, range(-200, 0)))) < 45_000
    assert store.load().stats.joins["clicks"].pending == 50_250


def test_idle_campaigns_are_written_once_and_a_deleted_one_does_not_return():
    driver, store = Driver(), Store()
    driver.impressions(*(impression(0, campaign=f"c{n}") for n in range(300)))
    first = store.save(driver)
    sizes = [
        store.save(driver.impressions(*(impression(n, campaign=c) for c in ("c7", "c150"))))
        for n in range(1, 4)
    ]
    assert sizes[0] < first / 5
    assert sizes[1] == pytest.approx(sizes[2], abs=100)
    assert sizes[2] < first / 100
    driver.config.catalogue.read([PlainRecord(0, T0 + 1, b"c200", None)], "msgpack")
    store.save(driver.impressions())
    assert store.load().stats.campaigns.keys() == {f"c{n}" for n in range(300)} - {"c200"}


def test_no_change_escapes_the_next_checkpoint():
    driver, store = Driver(), Store()
    shown = [impression(n, n * SECOND, "ab"[n % 2], context={"slot": n % 3}) for n in range(200)]
    changes = [
        lambda: driver.impressions(*shown[:100]),
        lambda: driver.impressions(*shown[100:]),
        lambda: driver.clicks(*(click(n, n * SECOND) for n in range(100))),
        lambda: driver.tick(T0 + 200 * SECOND, has_time=lambda: False),
        lambda: driver.tick(T0 + 209 * SECOND),
        lambda: driver.tick(T0 + 30 * MINUTE),
    ]
    for change in changes:
        store.save(driver)
        assert list(differences(change().task, store.load().task)) != []
        store.save(driver)
        assert list(differences(driver.task, store.load().task)) == []


def slow_down(rig):
    append = rig.log.append

    def slow(*arguments):
        rig.now_ms += 100
        return append(*arguments)

    rig.log.append = slow


def test_reading_goes_on_while_a_checkpoint_is_written_and_does_not_leak_into_it(rig):
    rig.start().run(1).send(map(impression, range(4000))).run(29)
    slow_down(rig)
    polls = 0
    while rig.log.committed == {"impressions": 0, "clicks": 0}:
        rig.send([impression(f"meanwhile-{polls}")]).worker.run_once()
        polls += 1
    assert polls > 5
    assert rig.log.committed == {"impressions": 4001, "clicks": 0}
    shutil.rmtree(rig.checkpoints.folder)
    assert rig.start().run(15).totals() == {"a": (4000 + polls, 0)}
    assert rig.stats.rejected == {}


def test_many_new_ids_bring_the_checkpoint_forward(rig, monkeypatch):
    monkeypatch.setattr(task, "_MOST_UNSAVED", 1500)
    rig.start().run(1).send(map(impression, range(3000))).run(3)
    assert rig.log.committed == {"impressions": 2000, "clicks": 0}


def test_a_rebalance_that_keeps_a_partition_does_not_write_it_all_again(rig):
    rig.start().send(map(impression, range(4000))).run(65)
    before, rig.inputs.settled = rig.log.end("smcbandit-state"), False
    assert rig.run(65).log.end("smcbandit-state") - before < 40
    shutil.rmtree(rig.checkpoints.folder)
    assert rig.start().run(2).stats.joins["clicks"].pending == 4000


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"?")])
def test_a_bad_part_gives_way_to_the_mirror_and_is_then_mended(rig, caplog, harm):
    rig.start().send(map(impression, range(1000))).run(65)
    harm(min((rig.checkpoints.folder / "0-parts").iterdir(), key=lambda path: path.stat().st_size))
    assert rig.start().run(3).totals() == {"a": (1000, 0)}
    assert "no whole checkpoint on disk: using the mirror" in caplog.text
    _, head, read_parts = next(rig.checkpoints.read(0))
    assert sum(len(block.keys) for block in load(head, read_parts).ids) == 1000


def test_parts_leave_the_disk_with_their_ids(rig):
    rig.start()
    for minute in range(100):
        shown = [impression(f"{minute}-{n}", minute * MINUTE + n) for n in range(100)]
        rig.send(shown, shown[::2]).run(1).now_ms += 59 * SECOND
    assert len(list((rig.checkpoints.folder / "0-parts").iterdir())) < 1.5 * 45 + 6
