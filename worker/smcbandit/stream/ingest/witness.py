"""How something outside a task sees each event that the task counts."""

from typing import Protocol

from smcbandit.arrays import Ints, Keys, Objects
from smcbandit.stream.ingest.events import EventBatch
from smcbandit.wire.inputs import Input


class Witness(Protocol):
    def impressions(self, counted: EventBatch) -> None: ...

    def outcomes(
        self, source: Input, keys: Keys, trial_ms: Ints, own_ms: Ints, values: Objects
    ) -> None:
        """A key and its `trial_ms` are those of a click's impression, or a conversion's click."""
