"""A fake Kafka: partitions with compaction, one consumer group, and a port for each worker."""

from collections import defaultdict

from smcbandit.transport.connection import BrokerError
from smcbandit.transport.offsets import LeaderlessError
from smcbandit.transport.partitioning import home_partition
from smcbandit.wire.records import Batch, PlainRecord, Progress


class Cluster:
    def __init__(self, partitions, clock, on_append, inputs=()):
        self.inputs = tuple(inputs)  # each is also its topic's name
        self.partitions, self._clock, self._on_append = partitions, clock, on_append
        self.logs, self.ends = defaultdict(list), defaultdict(int)
        self.is_down, self.leaderless = False, set()  # of topics and partitions
        self.members, self.generation, self.committed = [], 0, {}

    def append(self, topic, partition, key, value):
        record = PlainRecord(self.ends[topic, partition], self._clock(), key, value)
        self.logs[topic, partition].append(record)
        self.ends[topic, partition] += 1
        self._on_append(topic, partition, record)
        return record.offset

    def records(self, topic):
        return [record for n in range(self.partitions) for record in self.logs[topic, n]]

    def compact(self, topic):
        """As hard as Kafka ever may: tombstones go too."""
        for partition in range(self.partitions):
            last = {record.key: record for record in self.logs[topic, partition]}
            self.logs[topic, partition] = sorted(r for r in last.values() if r.value is not None)

    def set_membership(self, port, is_member):
        if (port in self.members) != is_member:
            (self.members.append if is_member else self.members.remove)(port)
            self.generation += 1

    def share_of(self, port):
        return set(range(self.members.index(port), self.partitions, len(self.members)))


class Port:
    """One worker's `Inputs` and `Outputs`. Every call passes `fault`, which may do anything."""

    def __init__(self, cluster, rng, fault):
        self._cluster, self._rng, self._fault = cluster, rng, fault
        self.settled, self.problem, self._generation = False, None, None
        self._positions, self._running = {}, set()
        self._unsent = []

    def _call(self, *places):
        self._fault()
        if self._cluster.is_down:
            self.deliver()
            raise BrokerError("the broker is away")
        if leaderless := self._cluster.leaderless.intersection(places):
            raise LeaderlessError(leaderless)

    def _inputs(self, partition):
        return [(topic, partition) for topic in self._cluster.inputs if not topic.trails]

    def deliver(self):
        while self._unsent:
            self._fault()
            topic, key, value, on_done = self._unsent.pop(0)
            place = topic, home_partition(key.decode(), self._cluster.partitions)
            if self._cluster.is_down or place in self._cluster.leaderless:
                on_done(BrokerError("a write was lost"))
            else:
                self._cluster.append(*place, key, value)
                on_done(None)

    def poll(self, timeout_ms):
        self._call()
        self.deliver()
        # A member that has been dropped can go on getting records for a while.
        if self._generation != self._cluster.generation and self._rng.random() < 0.6:
            self._cluster.set_membership(self, True)
            self.settled, self._running = False, set()
        batches = []
        running = sorted(
            self._running, key=lambda own: (own[0], self._cluster.inputs.index(own[1]))
        )
        for partition, source in (running[n] for n in self._rng.permutation(len(running))):
            if (source, partition) in self._cluster.leaderless:
                continue
            start, log = self._positions[partition, source], self._cluster.logs[source, partition]
            if records := log[start : start + self._rng.integers(1, 60)]:
                self._positions[partition, source] += len(records)
                batches.append(Batch(partition, source, records))
        return batches

    def new_assignment(self):
        if self.settled or self not in self._cluster.members:
            return None
        self.settled, self._generation = True, self._cluster.generation
        return self._cluster.share_of(self)

    def partition_counts(self):
        return dict.fromkeys(self._cluster.inputs, self._cluster.partitions)

    def committed(self, partition):
        self._call()
        return self._cluster.committed.get(partition)

    def offsets_at(self, partition, ts_ms):
        self._call(*self._inputs(partition))
        return {
            t: sum(r.timestamp < ts_ms for r in self._cluster.logs[t, partition])
            for t in self._cluster.inputs
        }

    def seek(self, partition, offsets):
        self._call(*self._inputs(partition))
        self._positions |= {(partition, source): offsets[source] for source in self._cluster.inputs}
        return dict(offsets)

    def set_paused(self, partition, source, paused):
        (self._running.discard if paused else self._running.add)((partition, source))

    def progress(self, partitions):
        self._call()
        ends = self._cluster.ends
        return {
            partition: {
                k: Progress(self._positions.get((partition, k), 0), *[ends[k, partition]] * 2)
                for k in self._cluster.inputs
                if (k, partition) not in self._cluster.leaderless
            }
            for partition in partitions
            if self._cluster.leaderless.isdisjoint(self._inputs(partition))
        }

    def commit(self, partition, offsets):
        self._call()
        if self._generation != self._cluster.generation:
            raise BrokerError("the group has moved on")
        self._cluster.committed[partition] = dict(offsets)

    def send(self, topic, key, value, on_done):
        self._fault()
        self._unsent.append((topic, key, value, on_done))

    def collect(self):
        """`deliver` has told of each."""

    def append(self, topic, partition, records):
        self.deliver()
        offsets = []
        for key, value in records:
            self._call((topic, partition))
            offsets.append(self._cluster.append(topic, partition, key, value))
        self._call()  # the answer can be lost too
        return offsets

    def ends(self, topic, partitions):
        self._call(*[(topic, partition) for partition in partitions] * (len(partitions) == 1))
        led = set(partitions).difference(self.leaderless(topic))
        return {partition: self._cluster.ends[topic, partition] for partition in sorted(led)}

    def first_offset(self, topic, partition):
        self._call((topic, partition))
        return 0

    def leaderless(self, topic):
        return [partition for own, partition in self._cluster.leaderless if own == topic]

    def read(self, topic, partition, start, end):
        self._call((topic, partition))
        return iter([r for r in self._cluster.logs[topic, partition] if start <= r.offset < end])

    def scan(self, topic):
        self._call()
        leaderless = self.leaderless(topic)
        led = [n for n in range(self._cluster.partitions) if n not in leaderless]
        yield from [record for n in led for record in self._cluster.logs[topic, n]]
        if leaderless:
            raise LeaderlessError((topic, partition) for partition in leaderless)

    def follow(self, topic):
        return Feed(self._cluster.logs[topic, 0])


class Feed:
    def __init__(self, log):
        self.caught_up, self._log, self._next = False, log, 0

    def read(self, timeout_ms):
        records, self._next, self.caught_up = self._log[self._next :], len(self._log), True
        return records
