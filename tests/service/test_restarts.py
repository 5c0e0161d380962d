import errno
import os

import pytest

from smcbandit.service import memory_log
from smcbandit.service.checkpoints import CheckpointError
from tests.support.events import HOUR, MINUTE, SECOND, impression, naive_totals, traffic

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
    return sorted(rig.checkpoints.folder.iterdir())


def test_a_crash_neither_loses_nor_repeats_an_event(halfway):
    assert finish(halfway) == EXPECTED
    assert halfway.worker.report.partitions[0].rejected["duplicate_impression"] == 120
    assert len(checkpoint_files(halfway)) == 2


def test_a_clean_stop_saves_all_that_was_read(halfway):
    halfway.worker.stop()
    assert halfway.checkpoints.load(0).state.offsets == halfway.log.committed == [700, 60]


def test_a_damaged_checkpoint_gives_way_to_the_one_before(halfway, caplog):
    os.truncate(checkpoint_files(halfway)[-1], 500)
    assert finish(halfway) == EXPECTED
    assert "is unusable: its checksum does not match" in caplog.text


@pytest.mark.parametrize(
    ("harm", "message"),
    [(lambda path: os.truncate(path, 5), "is damaged"), (os.remove, "has no checkpoint of it")],
)
def test_it_never_starts_empty_in_silence(halfway, harm, message):
    for path in checkpoint_files(halfway):
        harm(path)
    with pytest.raises(CheckpointError, match=message):
        finish(halfway)


def test_another_clusters_checkpoint_is_refused(halfway):
    with pytest.raises(CheckpointError, match="made with cluster id one, and now it is two"):
        halfway.start(cluster="two").run(1)


def test_a_full_disk_is_counted_and_harms_no_checkpoint(halfway, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before, committed = checkpoint_files(halfway), halfway.log.committed
    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", full)
        assert halfway.run(30).worker.report.checkpoint_failures == 1
        with pytest.raises(CheckpointError):
            halfway.worker.stop()
    assert (checkpoint_files(halfway), halfway.log.committed) == (before, committed)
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


def test_an_input_that_runs_ahead_waits_for_the_other(rig):
    impressions = [impression(n, 10 * SECOND * n) for n in range(30_000)]
    rig.now_ms += 100 * HOUR
    rig.start().send(impressions, clicks=impressions[::10])
    peaks = [rig.run(1).worker.report.partitions[0] for _ in range(30)]
    assert rig.totals() == {"a": (30_000, 3000)}
    assert max(peak.unmatched_clicks for peak in peaks) <= 2000
    assert peaks[4].lag[1] == 1000
