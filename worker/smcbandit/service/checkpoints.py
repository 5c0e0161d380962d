"""Keeps each partition's last two checkpoints on disk."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

_KEPT = 2
_ABANDONED_AFTER_S = 3600

log = logging.getLogger(__name__)


class CheckpointError(Exception):
    """Going on would lose what was learned, so an operator must decide."""


class DiskCheckpoints:
    """Any whole checkpoint is a true account, so workers may share a folder without locks."""

    def __init__(self, state_dir: Path, group: str) -> None:
        self.folder = state_dir.resolve() / f"group-{quote(group, safe='')}"

    def save(self, partition: int, data: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._remove_abandoned()
        older = self.files(partition)
        number = int(older[0].stem.split("-")[1]) + 1 if older else 0
        self._write(self.folder / f"{partition}-{number:012}.checkpoint", data)
        for path in older[_KEPT - 1 :]:
            path.unlink(missing_ok=True)

    def read(self, partition: int) -> Iterator[tuple[str, bytes]]:
        """Each file's name and contents, newest first."""
        for path in self.files(partition):
            try:
                yield str(path), path.read_bytes()
            except OSError as error:
                log.error("checkpoint %s is unusable: %s", path, error)

    def files(self, partition: int) -> list[Path]:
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
