"""One partition's task in memory, with nothing ever left to read."""

from collections.abc import Iterable

from smcbandit.checkpoint.format3 import Snapshot
from smcbandit.checkpoint.reading import load
from smcbandit.service.config.settings import Settings
from smcbandit.stream.task import PartitionTask
from smcbandit.stream.values import TickOutput
from smcbandit.wire.inputs import Input
from smcbandit.wire.records import PlainRecord, Progress


class TaskRunner:
    def __init__(self, settings: Settings) -> None:
        self._task = PartitionTask(settings.task_config(0, 1), Snapshot())

    def send(self, source: Input, records: Iterable[tuple[int, bytes]]) -> None:
        """Each is a timestamp and a value."""
        numbered = enumerate(records, self._task.offsets[source])
        self._task.consume(source, [PlainRecord(n, ms, None, value) for n, (ms, value) in numbered])

    def tick(self, wall_ms: int) -> TickOutput:
        return self._task.tick(
            wall_ms, {k: Progress(at, at, at) for k, at in self._task.offsets.items()}
        )

    def stored(self) -> Snapshot:
        head, parts = self._task.checkpoint()
        return load(head, lambda _: filter(None, parts.values()))
