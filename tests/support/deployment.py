"""One test's own topics, group and worker processes, reached only by plain Kafka clients."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, suppress

import jsonschema
import msgpack
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition

from local_broker import free_port
from tests.support.environment import ROOT
from tests.support.scraping import get

SECTIONS = ("impressions", "clicks", "decisions", "campaigns", "state", "rejected")
DECISION = jsonschema.Draft202012Validator(
    json.loads((ROOT / "schemas" / "decision.schema.json").read_text())
)
PATIENCE_SECONDS = 120  # only so that a broken test ends


class WorkerProcess:
    def __init__(self, command, environment, folder):
        self.port = free_port()
        self._log = folder / f"worker-{self.port}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--listen", f"127.0.0.1:{self.port}"],
                env=environment,
                cwd=folder,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    def is_ready(self):
        assert self.process.poll() is None, self.log
        with suppress(ConnectionError):
            return get(self.port, "/readyz")[0] == 200

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_SECONDS) == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Deployment(ExitStack):
    def __init__(self, bootstrap, folder):
        super().__init__()
        self.bootstrap, self.folder = bootstrap, folder
        self.group = f"smcbandit-test-{uuid.uuid4().hex[:8]}"
        self.topics = {section: f"{self.group}-{section}" for section in SECTIONS}
        self.environment = {"SMCBANDIT_BOOTSTRAP": bootstrap, "SMCBANDIT_GROUP": self.group}
        self.environment["SMCBANDIT_PUBLISH_INTERVAL"] = "200ms"
        self.environment |= {f"SMCBANDIT_{k.upper()}_TOPIC": v for k, v in self.topics.items()}
        self.admin = self.client(KafkaAdminClient)
        self.callback(self._delete_topics)
        self.producer = self.client(KafkaProducer, linger_ms=5)
        self.encode, self.decode = msgpack.packb, msgpack.unpackb
        self.decisions, self._workers, self._readers = [], [], {}

    def client(self, kind, **config):
        client = kind(bootstrap_servers=self.bootstrap.split(","), **config)
        self.callback(client.close)
        return client

    def command(self, *arguments):
        return subprocess.run(
            [sys.executable, "-m", "smcbandit", *map(str, arguments)],
            env=os.environ | self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def create_topics(self, partitions=3):
        created = self.command("topics", "create", "--partitions", partitions)
        assert created.returncode == 0, created.stderr

    def start_worker(self, *flags, wait=True, command="run"):
        command = [sys.executable, "-m", "smcbandit", command, *flags]
        worker = WorkerProcess(command, os.environ | self.environment, self.folder)
        self.callback(worker.kill)
        self._workers.append(worker)
        self.wait_until(lambda: not wait or worker.is_ready())
        return worker

    def send(self, impressions=(), clicks=(), conversions=(), **options):
        """In time order across the topics, as live traffic comes."""
        events = [("impressions", e) for e in impressions] + [("clicks", e) for e in clicks]
        events += [("conversions", e) for e in conversions]
        futures = [
            self.producer.send(
                self.topics[section], self.encode(event), event["campaign_id"].encode(), **options
            )
            for section, event in sorted(events, key=lambda pair: pair[1].get("ts_ms", 0))
        ]
        for future in futures:
            future.get(PATIENCE_SECONDS)

    def read(self, section):
        """The records that have come since the last call."""
        if section not in self._readers:
            topic = self.topics[section]
            reader = self.client(KafkaConsumer, auto_offset_reset="earliest")
            reader.assign([TopicPartition(topic, n) for n in reader.partitions_for_topic(topic)])
            self._readers[section] = reader
        return [record for batch in self._readers[section].poll(100).values() for record in batch]

    def latest(self):
        """Each campaign's ruling decision. Every one that is read must be valid."""
        for record in self.read("decisions"):
            decision = self.decode(record.value)
            DECISION.validate(decision)
            assert record.key.decode() == decision["campaign_id"]
            assert abs(sum(decision["allocation"].values()) - 1) < 1e-9
            self.decisions.append(decision)
        ranked = sorted(self.decisions, key=lambda each: (each["epoch"], each["sequence"]))
        return {decision["campaign_id"]: decision for decision in ranked}

    def totals(self):
        return {
            name: {arm: (n["impressions"], n["clicks"]) for arm, n in decision["arms"].items()}
            for name, decision in self.latest().items()
        }

    def wait_for_totals(self, expected):
        self.wait_until(lambda: self.totals() == expected, lambda: f"totals: {self.totals()}")

    def wait_until(self, condition, explain=lambda: ""):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            logs = [worker.log for worker in self._workers]
            assert time.monotonic() < deadline, "\n".join([explain(), *logs])
            time.sleep(0.1)
        return result

    def _delete_topics(self):
        if made := set(self.topics.values()) & set(self.admin.list_topics()):
            self.admin.delete_topics(list(made))
