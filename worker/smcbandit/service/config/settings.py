"""Every setting and its default. docs/settings.md says what each one does."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from smcbandit.catalogue import Catalogue
from smcbandit.service.config.address import Address
from smcbandit.service.config.memory_limit import memory_limit
from smcbandit.service.config.server import ServerSettings
from smcbandit.service.schema_registry.access import RegistryAccess
from smcbandit.service.schema_registry.cache import schemas_at
from smcbandit.stream.config import JoinSettings, PublishSettings, TaskConfig
from smcbandit.stream.memory import MemoryBudget
from smcbandit.transport.connection import Connection, Network
from smcbandit.transport.gate import Gate
from smcbandit.transport.partitioning import home_partition
from smcbandit.transport.security import Security
from smcbandit.wire.codec import Decoder, EventDecoder, Format, parser
from smcbandit.wire.durations import Duration
from smcbandit.wire.events import MAX_TS_MS
from smcbandit.wire.hooks import load_hook
from smcbandit.wire.inputs import INPUT_KINDS, Input
from smcbandit.wire.limits import Limits, Positive
from smcbandit.wire.mapping.conditions import Wanted
from smcbandit.wire.mapping.decoder import MappedDecoder
from smcbandit.wire.mapping.fields import FieldMapping, Fields, Paths
from smcbandit.wire.mapping.times import Epoch, TimeReader, TimeUnit, check_time_format
from smcbandit.wire.moments import check_timezone
from smcbandit.wire.spec import Spec

Name = Annotated[str, Meta(min_length=1)]


class Topic(Struct, frozen=True):
    topic: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
    format: Format = "msgpack"


class EventTopic(Topic, frozen=True):
    format: Literal[Format, "schema_registry"] = "msgpack"  # type: ignore[assignment]
    fields: Fields = Fields()
    where: dict[str, Wanted] = {}
    batch: Paths = ""
    time_unit: TimeUnit = "ms"
    epoch: Epoch = "utc"
    time_format: str = ""
    timezone: str = ""
    decoder: str = ""

    def __post_init__(self) -> None:
        if self.timezone:
            check_timezone(self.timezone)
        if self.time_format:
            check_time_format(self.time_format)

    @property
    def is_mapped(self) -> bool:
        return self != type(self)(self.topic, self.format) or self.uses_registry

    @property
    def uses_registry(self) -> bool:
        return self.format == "schema_registry" and not self.decoder


class OptionalEventTopic(EventTopic, frozen=True):
    topic: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{0,249}$")]  # empty while the input is off


class RouterSettings(Struct, frozen=True):
    """Each is named after `group`, unless it is set."""

    group: str = ""
    impressions_topic: str = ""
    clicks_topic: str = ""
    conversions_topic: str = ""


class Settings(Struct, frozen=True):
    bootstrap: Name = "localhost:9092"
    group: Name = "smcbandit"
    session_timeout: Duration = Duration.parse("30s")
    start_from: str = "window"
    state_dir: Name = "smcbandit-state"
    checkpoint_interval: Duration = Duration.parse("30s")
    listen: str = "127.0.0.1:9464"
    metric_series: Positive = 20_000
    seed: Annotated[int, Meta(ge=0)] = 0
    log_format: Literal["text", "json"] = "text"
    format: Format = "msgpack"  # of each topic that does not give its own
    security: Security = Security()
    network: Network = Network()
    schema_registry: RegistryAccess = RegistryAccess()
    server: ServerSettings = ServerSettings()

    impressions: EventTopic = EventTopic("impressions")
    clicks: EventTopic = EventTopic("clicks")
    conversions: OptionalEventTopic = OptionalEventTopic("")
    decisions: Topic = Topic("decisions")
    campaigns: Topic = Topic("campaigns")
    state: Topic = Topic("smcbandit-state")
    rejected: Topic = Topic("smcbandit-rejected")

    routing: Literal["off", "embedded", "separate"] = "off"
    router: RouterSettings = RouterSettings()
    join: JoinSettings = JoinSettings()
    publish: PublishSettings = PublishSettings()
    limits: Limits = Limits()
    default_spec: Spec = Spec()
    specs: dict[Name, Spec] = {}

    def __post_init__(self) -> None:
        if "@" in self.bootstrap:  # not shown, since it may hold a password
            raise ValueError("`bootstrap` takes no user or password: see docs/security.md")
        for server in self.bootstrap.split(","):
            Address.parse("bootstrap", server)
        Address.parse("listen", self.listen)
        self.start_time(now_ms=0)
        self._check_topics()

    def _check_topics(self) -> None:
        event_topics = set(self.input_topics.values())
        for name in event_topics:
            sharers = [source for source, own in self.inputs.items() if own.topic == name]
            if len(sharers) > 1 and not all(self.inputs[source].where for source in sharers):
                cure = " and ".join(f"{source}.where" for source in sharers)
                raise ValueError(
                    f"topic {name!r} is named for two purposes; to tell them apart, set {cure}"
                )
        names = [*event_topics, *(v.topic for k, v in self.topics.items() if k not in self.inputs)]
        names += self._routed_topics().values() if self.routing != "off" else []
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"topic {name!r} is named for two purposes; each needs its own")

    @property
    def connection(self) -> Connection:
        return Connection(self.bootstrap, self.security, self.network)

    @property
    def topics(self) -> dict[str, Topic]:
        """By the name of each one's section. This and the next leave out an input that is off."""
        values = {name: getattr(self, name) for name in self.__struct_fields__}
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, Topic) and value.topic
        }

    @property
    def inputs(self) -> dict[Input, EventTopic]:
        return {source: own for source in Input if (own := getattr(self, source)).topic}

    @property
    def input_topics(self) -> dict[Input, str]:
        return {source: own.topic for source, own in self.inputs.items()}

    @property
    def router_group(self) -> str:
        return self.router.group or f"{self.group}-router"

    def check_routing(self) -> None:
        """Not on loading, since `--route` may follow, and a dry run needs no router."""
        names = list(self.input_topics.values())
        shared = next((name for name in names if names.count(name) > 1), None)
        if self.routing == "off" and shared:
            raise ValueError(f"topic {shared!r} has several kinds of event, so add --route")
        if self.routing == "off" and self.join.has_global_ids:
            raise ValueError('join.ids = "global" needs a router: add --route, or set `routing`')

    def for_worker(self) -> "Settings":
        """Under routing, a worker reads all that the routers write, in the plain contract."""
        if self.routing == "off":
            return self
        routed = {str(source): EventTopic(name) for source, name in self._routed_topics().items()}
        return replace(self, **routed, routing="off", start_from="beginning")

    def _routed_topics(self) -> dict[Input, str]:
        return {
            source: getattr(self.router, f"{source}_topic") or f"{self.group}-routed-{source}"
            for source in self.inputs
        }

    def decoder(self, source: Input) -> Decoder:
        topic = getattr(self, source)
        if not topic.is_mapped:
            return EventDecoder(INPUT_KINDS[source].message, topic.format, self.limits)
        mapping = FieldMapping(
            source,
            None if topic.decoder else topic.format,
            topic.fields,
            topic.where,
            topic.batch,
            TimeReader(source, topic.time_unit, topic.epoch, topic.timezone, topic.time_format),
            needs_campaign=source is Input.IMPRESSIONS or not self.join.has_global_ids,
        )
        return MappedDecoder(self._parser(source, topic), mapping, self.limits)

    def gates(self) -> dict[str, Gate]:
        """By topic, for those whose records may have to wait for their schemas."""
        framed = (own.topic for own in self.inputs.values() if own.uses_registry)
        return {topic: schemas_at(self.schema_registry) for topic in framed}

    def _parser(self, source: Input, topic: EventTopic) -> Callable[[bytes], Any]:
        if topic.decoder:
            return load_hook(f"{source}.decoder", topic.decoder)
        if topic.format == "schema_registry":
            return schemas_at(self.schema_registry).parse
        return parser(topic.format)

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
        return Catalogue(self.default_spec, self.specs, self.limits, self.inputs.keys())

    def memory_budget(self) -> MemoryBudget:
        return MemoryBudget(self.limits.memory_bytes or memory_limit())

    def task_config(
        self,
        partition: int,
        num_partitions: int,
        catalogue: Catalogue | None = None,
        budget: MemoryBudget | None = None,
    ) -> TaskConfig:
        return TaskConfig(
            decoders={source: self.decoder(source) for source in self.inputs},
            join=self.join,
            publish=self.publish,
            limits=self.limits,
            catalogue=catalogue or self.catalogue(),
            budget=budget or self.memory_budget(),
            seed=self.seed,
            is_home=lambda campaign_id: home_partition(campaign_id, num_partitions) == partition,
            partition=partition,
            num_partitions=num_partitions,
        )
