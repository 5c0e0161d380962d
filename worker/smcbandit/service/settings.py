"""Every setting and its default. docs/settings.md says what each one does."""

from datetime import datetime
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from smcbandit.stream.catalogue import Catalogue
from smcbandit.stream.config import JoinSettings, PublishSettings, TaskConfig
from smcbandit.transport.partitioning import home_partition
from smcbandit.wire.codec import Format
from smcbandit.wire.durations import Duration
from smcbandit.wire.events import MAX_TS_MS
from smcbandit.wire.limits import Count, Limits
from smcbandit.wire.spec import Spec

Name = Annotated[str, Meta(min_length=1)]


class Topic(Struct, frozen=True):
    topic: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
    format: Format = "msgpack"


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, key: str, text: str) -> "Address":
        host, _, port = text.strip().rpartition(":")
        if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
            raise ValueError(f"`{key}` must be host:port, not {text!r}")
        return cls(host.strip("[]"), int(port))


class Settings(Struct, frozen=True):
    bootstrap: Name = "localhost:9092"
    group: Name = "smcbandit"
    session_timeout: Duration = Duration.parse("30s")
    start_from: str = "window"
    state_dir: Name = "smcbandit-state"
    checkpoint_interval: Duration = Duration.parse("30s")
    listen: str = "127.0.0.1:9464"
    metric_series: Count = 20_000
    seed: Annotated[int, Meta(ge=0)] = 0
    format: Format = "msgpack"  # of each topic that does not give its own

    impressions: Topic = Topic("impressions")
    clicks: Topic = Topic("clicks")
    decisions: Topic = Topic("decisions")
    campaigns: Topic = Topic("campaigns")
    state: Topic = Topic("smcbandit-state")
    rejected: Topic = Topic("smcbandit-rejected")

    join: JoinSettings = JoinSettings()
    publish: PublishSettings = PublishSettings()
    limits: Limits = Limits()
    default_spec: Spec = Spec()
    specs: dict[Name, Spec] = {}

    def __post_init__(self) -> None:
        for server in self.bootstrap.split(","):
            Address.parse("bootstrap", server)
        Address.parse("listen", self.listen)
        self.start_time(now_ms=0)
        names = [topic.topic for topic in self.topics.values()]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"topic {name!r} is named for two purposes; each needs its own")

    @property
    def topics(self) -> dict[str, Topic]:
        """By the name of each one's section."""
        values = {name: getattr(self, name) for name in self.__struct_fields__}
        return {name: value for name, value in values.items() if isinstance(value, Topic)}

    @property
    def inputs(self) -> tuple[Topic, Topic]:
        return self.impressions, self.clicks

    def start_time(self, now_ms: int) -> int:
        """The record time at which a first run begins."""
        named = {"window": now_ms - self.join.window, "beginning": 0, "end": MAX_TS_MS}
        if self.start_from in named:
            return named[self.start_from]
        try:
            if "-" not in self.start_from:
                return max(now_ms - Duration.parse(self.start_from), 0)
            if (moment := datetime.fromisoformat(self.start_from)).tzinfo:
                return max(int(1000 * moment.timestamp()), 0)
        except ValueError:
            pass
        raise ValueError(
            '`start_from` must be "window", "beginning", "end", a time ago like "6h", or a time '
            f'with its zone like "2026-01-31T09:00Z", not {self.start_from!r}'
        )

    def catalogue(self) -> Catalogue:
        """With these specs, and as yet none from the campaigns topic."""
        return Catalogue(self.default_spec, self.specs, self.limits)

    def task_config(
        self, partition: int, num_partitions: int, catalogue: Catalogue | None = None
    ) -> TaskConfig:
        return TaskConfig(
            formats=(self.impressions.format, self.clicks.format),
            join=self.join,
            publish=self.publish,
            limits=self.limits,
            catalogue=catalogue or self.catalogue(),
            seed=self.seed,
            is_home=lambda campaign_id: home_partition(campaign_id, num_partitions) == partition,
        )
