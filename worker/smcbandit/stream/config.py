"""What a task is told about its job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from smcbandit.catalogue import Catalogue
from smcbandit.stream.memory import MemoryBudget
from smcbandit.wire.codec import Decoder
from smcbandit.wire.durations import Duration
from smcbandit.wire.inputs import Input
from smcbandit.wire.limits import Limits


class JoinSettings(Struct, frozen=True):
    ids: Literal["campaign", "global"] = "campaign"  # within which an impression's id is unique
    window: Duration = Duration.parse("30m")
    lateness: Duration = Duration.parse("10m")
    early_click: Duration = Duration.parse("5m")
    clock_skew: Duration = Duration.parse("1h")
    idle_after: Duration = Duration.parse("30s")
    click_outage: Duration = Duration.parse("2h")
    conversion_window: Duration = Duration.parse("7d")
    conversion_outage: Duration = Duration.parse("2d")

    @property
    def has_global_ids(self) -> bool:
        return self.ids == "global"

    def window_of(self, outcome: Input) -> int:
        return self.conversion_window if outcome.trails else self.window

    def outage_of(self, outcome: Input) -> int:
        return self.conversion_outage if outcome.trails else self.click_outage

    def horizon_of(self, source: Input, horizon_ms: int) -> int:
        """The oldest id that its events are checked against, given the partition's horizon."""
        return horizon_ms - (self.conversion_window + self.conversion_outage) * source.trails


class PublishSettings(Struct, frozen=True):
    interval: Duration = Duration.parse("1s")
    expires_after: Duration = Duration.parse("5m")

    def __post_init__(self) -> None:
        if self.expires_after < 4 * self.interval:
            raise ValueError("`expires_after` must be at least four times `interval`")


@dataclass(frozen=True)
class TaskConfig:
    decoders: Mapping[Input, Decoder]  # one for each input that the task has
    join: JoinSettings
    publish: PublishSettings
    limits: Limits
    catalogue: Catalogue
    budget: MemoryBudget  # this and the catalogue are shared by all of a worker's tasks
    seed: int
    is_home: Callable[[str], bool]  # whether a campaign belongs to this partition
    partition: int
    num_partitions: int

    @property
    def gets_copies(self) -> bool:
        """Whether an outcome that names no campaign goes to other partitions too."""
        return self.join.has_global_ids and self.num_partitions > 1

    @property
    def reports_copies(self) -> bool:
        """What befalls such an outcome on every partition alike is counted by only one."""
        return self.partition == 0

    @property
    def idle_ms(self) -> int:
        """How long what was discovered stays with no impression. Conversions may still come."""
        longest_ms = self.join.conversion_window + self.join.conversion_outage + self.join.window
        return max(self.limits.idle_time, longest_ms * (Input.CONVERSIONS in self.decoders))
