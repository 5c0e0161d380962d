"""Keeps each partition's last two checkpoints on disk."""

import logging
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from smcbandit.stream import snapshot
from smcbandit.stream.snapshot import DamagedSnapshotError, NewerFormatError, Snapshot

_KEPT = 2
_ABANDONED_AFTER_S = 3600

log = logging.getLogger(__name__)


class CheckpointError(Exception):
    """Going on would lose what was learned, so an operator must decide."""


class DiskCheckpoints:
    """Any whole checkpoint is a true account, so workers may share a folder without locks."""

    def __init__(self, state_dir: Path, group: str) -> None:
        self.folder = state_dir.resolve() / f"group-{quote(group, safe='')}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def save(self, partition: int, checkpoint: Snapshot) -> None:
        older = self._files(partition)
        number = int(older[0].stem.split("-")[1]) + 1 if older else 0
        self._write(
            self.folder / f"{partition}-{number:012}.checkpoint", snapshot.encode(checkpoint)
        )
        for path in older[_KEPT - 1 :]:
            path.unlink(missing_ok=True)

    def load(self, partition: int) -> Snapshot | None:
        """The newest checkpoint that is whole, or None if none was ever written here."""
        self._remove_abandoned()
        files = self._files(partition)
        for path in files:
            try:
                return snapshot.decode(path.read_bytes())
            except (DamagedSnapshotError, FileNotFoundError) as error:
                log.error("checkpoint %s is unusable: %s", path, error)
            except NewerFormatError as error:
                raise CheckpointError(f"cannot open checkpoint {path}: {error}") from None
        if files:
            raise CheckpointError(
                f"every checkpoint of partition {partition} in {self.folder} is damaged: restore "
                "them from a backup, or set a new `group` to start afresh"
            )
        return None

    def _files(self, partition: int) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob(f"{partition}-{'[0-9]' * 12}.checkpoint"), reverse=True)

    def _write(self, path: Path, data: bytes) -> None:
        descriptor, name = tempfile.mkstemp(dir=self.folder, suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _remove_abandoned(self) -> None:
        """A killed worker leaves its partial file. A recent one may be another worker's."""
        for path in self.folder.glob("*.partial"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                    path.unlink()
