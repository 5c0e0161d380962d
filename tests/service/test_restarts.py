import errno
import os
import re
import shutil

import pytest

from smcbandit.checkpoint import envelope
from smcbandit.checkpoint.reading import summarise
from smcbandit.checkpoint.writing import Checkpoint
from smcbandit.service import memory_log
from smcbandit.service.storage import state_log
from smcbandit.service.storage.origin import CheckpointError
from smcbandit.transport.connection import BrokerError
from tests.support.events import (
    HOUR,
    MINUTE,
    SECOND,
    Driver,
    click,
    impression,
    naive_totals,
    traffic,
)

IMPRESSIONS, CLICKS = traffic(seed=3, count=1200, gap_ms=SECOND)
EXPECTED = naive_totals(IMPRESSIONS, CLICKS)


@pytest.fixture
def halfway(rig):
    """Two checkpoints are on disk, and the worker has read past both."""
    rig.now_ms += HOUR
    rig.start().send(IMPRESSIONS[:400], CLICKS[:30]).run(35)
    return rig.send(IMPRESSIONS[400:700], CLICKS[30:60]).run(5)


def finish(rig):
    return rig.send(IMPRESSIONS[700:], CLICKS[60:]).start().run(15).totals()


def checkpoint_files(rig):
    return sorted(path for path in rig.checkpoints.folder.iterdir() if path.is_file())


def test_a_crash_neither_loses_nor_repeats_an_event(halfway):
    assert finish(halfway) == EXPECTED
    assert halfway.stats.rejected["duplicate_impression"] == 120
    assert len(checkpoint_files(halfway)) == 2


def test_a_clean_stop_saves_all_that_was_read(halfway):
    halfway.worker.stop()
    assert (
        summarise(next(halfway.checkpoints.read(0)).head).offsets
        == halfway.log.committed
        == {"impressions": 700, "clicks": 60}
    )


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def damage_the_mirror(rig, newest_only=False):
    records = rig.log._topics["smcbandit-state"]
    chunks = [n for n, own in enumerate(records) if re.search(rb"-\d+/0$", own.key) and own.value]
    for n in chunks[-1:] if newest_only else chunks:
        records[n] = records[n]._replace(value=records[n].value[:-1] + b"?")


def lose_the_mirror(rig):
    rig.log._topics["smcbandit-state"].clear()


@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 500), flip_a_bit])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(halfway, caplog, harm):
    lose_the_mirror(halfway)
    harm(checkpoint_files(halfway)[-1])
    assert finish(halfway) == EXPECTED
    assert "is unusable: its checksum does not match" in caplog.text


def test_a_lost_disk_gives_way_to_the_mirror_and_a_damaged_mirror_to_its_older_one(halfway, caplog):
    shutil.rmtree(halfway.checkpoints.folder)
    damage_the_mirror(halfway, newest_only=True)
    assert finish(halfway) == EXPECTED
    assert "of the state topic is unusable" in caplog.text
    assert "no whole checkpoint on disk: using the mirror" in caplog.text


@pytest.mark.parametrize(
    ("harm_file", "harm_mirror", "message"),
    [
        (flip_a_bit, lose_the_mirror, "is damaged"),
        (os.remove, damage_the_mirror, "is damaged"),
        (os.remove, lose_the_mirror, "has a checkpoint of it"),
    ],
)
def test_it_never_starts_empty_in_silence(halfway, harm_file, harm_mirror, message):
    for path in checkpoint_files(halfway):
        harm_file(path)
    harm_mirror(halfway)
    with pytest.raises(CheckpointError, match=message):
        finish(halfway)


def test_a_newer_format_is_refused_though_an_older_checkpoint_is_there(halfway, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(envelope, "FORMAT", 99)
        halfway.worker.stop()
    shutil.rmtree(halfway.checkpoints.folder)
    with pytest.raises(CheckpointError, match="has format 99, and this release reads format 3"):
        finish(halfway)


def test_the_mirror_keeps_two_checkpoints_of_the_last_epoch(halfway, monkeypatch):
    monkeypatch.setattr(state_log, "CHUNK_BYTES", 20_000)
    for _ in range(3):
        halfway.start().run(70)
    compacted = {record.key: record.value for record in halfway.log.scan("smcbandit-state")}
    names = {key.decode().split("/")[1] for key, value in compacted.items() if value}
    epoch = halfway.messages()[-1]["epoch"]
    assert {name for name in names if "." not in name} == {"claim", f"{epoch}-2", f"{epoch}-3"}
    assert all(name.startswith(f"{epoch}-") for name in names - {"claim"})


def test_a_state_topic_made_anew_never_lowers_the_epoch(halfway):
    epochs = [halfway.start().run(2).messages()[-1]["epoch"] for _ in range(2)]
    lose_the_mirror(halfway)
    epochs.append(halfway.run(3).messages()[-1]["epoch"])  # under a running worker
    lose_the_mirror(halfway)
    epochs.append(halfway.start().run(2).messages()[-1]["epoch"])
    assert epochs == sorted(set(epochs))


def test_a_grown_topic_stops_the_worker_with_the_cure(halfway):
    halfway.inputs.partition_counts = lambda: {"impressions": 1, "clicks": 4}
    with pytest.raises(CheckpointError, match=r"'clicks' has grown from 1 to 4.*checkpoint export"):
        halfway.run(2)


def test_another_clusters_checkpoint_is_refused(halfway):
    with pytest.raises(CheckpointError, match="made with cluster id one, and now it is two"):
        halfway.start(cluster="two").run(1)


def test_a_full_disk_is_counted_and_harms_no_checkpoint(halfway, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def away(*_):
        raise BrokerError("no answer")

    before = checkpoint_files(halfway)
    with monkeypatch.context() as broken:
        broken.setattr(os, "fsync", full)
        assert halfway.run(30).worker.report.checkpoint_failures == {"disk": 1, "mirror": 0}
        halfway.worker.stop()
        broken.setattr(halfway.log, "append", away)
        with pytest.raises(CheckpointError, match="will restart from an earlier checkpoint"):
            halfway.worker.stop()
    assert checkpoint_files(halfway) == before
    assert finish(halfway) == EXPECTED


@pytest.mark.parametrize(("start_from", "skipped"), [("window", 7), ("beginning", 0), ("end", 9)])
def test_start_from_holds_for_the_first_run_only(rig, caplog, start_from, skipped):
    caplog.set_level("INFO")
    rig.send(map(impression, range(7)))
    rig.now_ms += 31 * MINUTE
    rig.send(map(impression, range(7, 9))).start(start_from=start_from).run(1)
    assert f"skips {skipped} impression and 0 click records" in caplog.text
    rig.send([impression(9)])
    rig.now_ms += HOUR
    assert rig.start(start_from=start_from).run(15).totals() == {"a": (10 - skipped, 0)}


def test_offsets_lost_to_retention_are_reported(rig, caplog, monkeypatch):
    monkeypatch.setattr(memory_log, "RETAINED_RECORDS", 100)
    rig.start().run(1).send(map(impression, range(130)))
    assert rig.start().run(3).totals() == {"a": (100, 0)}
    assert "a gap of 30" in caplog.text
    assert [own.lost for own in rig.stats.inputs.values()] == [30, 0]


def test_an_input_that_runs_ahead_waits_for_the_other(rig):
    impressions = [impression(n, 10 * SECOND * n) for n in range(30_000)]
    rig.now_ms += 100 * HOUR
    rig.start().send(impressions, clicks=impressions[::10])
    peaks = [rig.run(1).stats for _ in range(30)]
    assert rig.totals() == {"a": (30_000, 3000)}
    assert max(peak.joins["clicks"].unmatched for peak in peaks) <= 2000
    assert peaks[4].inputs["clicks"].lag == 1000


def test_an_input_that_a_checkpoint_never_had_begins_at_start_from(rig):
    stored = Driver().impressions(*map(impression, range(3))).stored
    del stored.offsets["clicks"], stored.time.inputs["clicks"], stored.outcomes["clicks"]
    stored.origin |= {"cluster id": "one", "partition": "0"}
    list(rig.checkpoints.save(0, Checkpoint(envelope.encode(stored), {})))
    rig.send(map(impression, range(3)), [click(0)])
    rig.now_ms += 10 * MINUTE
    rig.send(clicks=[click(1)]).start(start_from="5m", identity={"clicks topic id": "new"})
    assert rig.run(15).totals() == {"a": (3, 1)}
    assert rig.stats.rejected == {}
