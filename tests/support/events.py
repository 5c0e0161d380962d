"""Events as plain dicts, encoded without the package's own codec."""

import msgpack
import numpy as np

from smcbandit.checkpoint.format3 import Snapshot
from smcbandit.checkpoint.reading import load
from smcbandit.service.config.settings import Settings
from smcbandit.stream.task import PartitionTask
from smcbandit.wire.inputs import Input
from smcbandit.wire.records import PlainRecord, Progress

T0 = 1_767_225_600_000
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
NOW = T0 + 30 * DAY  # on the wall clock
BOTH = Input.IMPRESSIONS, Input.CLICKS


def impression(number, after=0, arm="a", campaign="c", **more):
    return click(number, after, campaign) | {"arm_id": arm} | more


def click(number, after=0, campaign="c"):
    return {"impression_id": number, "campaign_id": campaign, "ts_ms": T0 + after}


def conversion(number, after=0, campaign="c", **more):
    return click(number, after, campaign) | more


def traffic(seed, count, gap_ms, rates=None):
    """Impressions and clicks, each in time order, with one in ten sent twice."""
    rng, rates = np.random.default_rng(seed), rates or {"a": 0.05, "b": 0.15}
    impressions, clicks = [], []
    for number in range(count):
        arm, after = str(rng.choice(list(rates))), number * gap_ms
        context = {"device": str(rng.choice(["phone", "desktop"])), "age": rng.normal(40, 10)}
        impressions += [impression(number, after, arm, context=context)] * (1 + (number % 10 == 0))
        if rng.random() < rates[arm]:
            delay = int(min(rng.lognormal(10, 1.2), 20 * MINUTE))
            clicks += [click(number, after + delay)] * (1 + (number % 10 == 1))
    return impressions, sorted(clicks, key=lambda event: event["ts_ms"])


def naive_totals(impressions, clicks):
    arms = {event["impression_id"]: event["arm_id"] for event in impressions}
    clicked = [arms[number] for number in {event["impression_id"] for event in clicks}]
    shown = list(arms.values())
    return {arm: (shown.count(arm), clicked.count(arm)) for arm in set(shown)}


def loaded(checkpoint):
    return load(checkpoint.head, lambda names: map(checkpoint.parts.get, names))


class Driver:
    """Runs the production task by hand, through the calls that a worker makes."""

    def __init__(self, settings=None, snapshot=None, num_partitions=1, budget=None, partition=0):
        self.settings = settings or Settings()
        self.config = self.settings.task_config(partition, num_partitions, budget=budget)
        self.task = PartitionTask(self.config, snapshot or Snapshot())
        self.samples, self.notices = [], []

    def records(self, source, values, record_ms=None):
        """By default each is stamped as a producer would, with the time of its latest event."""
        return [
            PlainRecord(
                offset,
                _latest_ms(value) if record_ms is None else record_ms,
                None,
                value if value is None or isinstance(value, bytes) else msgpack.packb(value),
            )
            for offset, value in enumerate(values, self.task.offsets[source])
        ]

    def send(self, source, *values, record_ms=None):
        self.task.consume(source, self.records(source, values, record_ms))
        return self

    def impressions(self, *values, **options):
        return self.send(Input.IMPRESSIONS, *values, **options)

    def clicks(self, *values, **options):
        return self.send(Input.CLICKS, *values, **options)

    def conversions(self, *values, **options):
        return self.send(Input.CONVERSIONS, *values, **options)

    def tick(self, wall_ms, behind=(), blocked=(), absent=(), **options):
        """Inputs that are `behind` have much left to read; `blocked`, in an open transaction.
        Those that are `absent` have no leader."""
        progress = {
            source: Progress(at, end := at + 10**9 * (source in behind), end + (source in blocked))
            for source, at in self.task.offsets.items()
            if source not in absent
        }
        return self._note(self.task.tick(wall_ms, progress, **options))

    def wait(self, start_ms, seconds):
        """Ticks with nothing left to read."""
        for second in range(seconds + 1):
            self.tick(NOW + start_ms + second * SECOND)
        return self

    def finish(self):
        self.task.replay({source: iter(()) for source in self.task.offsets})
        until_ms = self.stats.latest_event_ms + 2 * self.settings.join.window + 2000
        return self._note(self.task.finish(until_ms))

    def restarted(self, settings=None):
        layout = {"num_partitions": self.config.num_partitions, "partition": self.config.partition}
        return Driver(settings or self.settings, self.stored, **layout)

    def draft(self, campaign="c"):
        return self.stats.campaigns[campaign].draft

    def totals(self, campaign="c"):
        return {
            name: (arm.impressions, arm.clicks) for name, arm in self.draft(campaign).arms.items()
        }

    @property
    def stats(self):
        return self.task.stats()

    @property
    def rejected(self):
        return self.stats.rejected

    @property
    def stored(self):
        return loaded(self.task.checkpoint())

    def _note(self, output):
        self.samples += output.rejections
        self.notices += [*output.notices, *output.context_notices]
        return self


def _latest_ms(value):
    events = value if isinstance(value, list) else [value]
    times = [each.get("ts_ms") for each in events if isinstance(each, dict)]
    return max((each for each in times if type(each) is int), default=-1)
