"""Runs Apache Kafka on loopback, without Docker. Needs Java 17+ and Maven.

python deploy/kafka/local_broker.py [--port 9092] [--data FOLDER]
"""

import argparse
import base64
import fcntl
import hashlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

POM = Path(__file__).with_name("pom.xml")
START_SECONDS = 120
_PORTS = iter(random.sample(range(20_000, 32_000), 12_000))  # each is given out once

PROPERTIES = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller_port}
log.dirs=logs
auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
log.cleaner.backoff.ms=1000
group.min.session.timeout.ms=1000
"""


class NoBrokerError(Exception):
    pass


def missing_tools() -> list[str]:
    return [tool for tool in ("java", "mvn") if shutil.which(tool) is None]


def free_port() -> int:
    """Below the range for outgoing connections, one of which could take it before it is used."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise NoBrokerError("no port is free")


def fetch_jars() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "smcbandit"
    jars = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several test processes start at once
        if not jars.exists():
            print("Fetching Apache Kafka with Maven...", file=sys.stderr)
            partial = Path(tempfile.mkdtemp(dir=cache))
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={partial}"]
            _run(["mvn", "--quiet", "--batch-mode", "--file", str(POM), *goal], cache)
            partial.rename(jars)
    return jars


class Node:
    """One server, which answers on 127.0.0.1:`port`. A used `data` folder keeps its topics."""

    def __init__(self, data: Path, port: int, properties: str, heap: str) -> None:
        if missing := missing_tools():
            raise NoBrokerError(f"install Java 17+ and Maven; not on PATH: {', '.join(missing)}")
        if _answers(port):
            raise NoBrokerError(f"port {port} is in use")
        self.data, self.address = data, f"127.0.0.1:{port}"
        self._java = ["java", f"-Xmx{heap}", "-XX:TieredStopAtLevel=1", "-cp", f"{fetch_jars()}/*"]
        data.mkdir(parents=True, exist_ok=True)
        (data / "server.properties").write_text(properties)

    def format(self, cluster_id: str) -> None:
        if not (self.data / "logs" / "meta.properties").exists():
            arguments = ["format", f"--cluster-id={cluster_id}", "--config=server.properties"]
            _run([*self._java, "kafka.tools.StorageTool", *arguments], self.data)

    def launch(self) -> None:
        with (self.data / "broker.log").open("wb") as log:
            command = [*self._java, "kafka.Kafka", "server.properties"]
            self.process = subprocess.Popen(command, cwd=self.data, stdout=log, stderr=log)

    def await_start(self) -> None:
        deadline, log = time.monotonic() + START_SECONDS, self.data / "broker.log"
        while b"Kafka Server started" not in log.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise NoBrokerError(f"the broker did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)

    def stop(self, patience_seconds: float) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience_seconds)
        self.process.kill()
        self.process.wait()


@contextmanager
def local_broker(
    data: Path, port: int, properties: str = PROPERTIES
) -> Iterator[subprocess.Popen[bytes]]:
    """Other `properties` must keep the logs in `logs`."""
    node = Node(data, port, properties.format(port=port, controller_port=free_port()), heap="1g")
    with _running([node], patience_seconds=30):
        yield node.process


@contextmanager
def local_cluster(data: Path, ports: Sequence[int]) -> Iterator[list[Node]]:
    """A node for each port, with ids from 1. Kafka's own topics have a replica on each."""
    controllers = [free_port() for _ in ports]
    voters = ",".join(f"{n}@127.0.0.1:{port}" for n, port in enumerate(controllers, start=1))
    nodes = []
    for number, (port, controller_port) in enumerate(zip(ports, controllers, strict=True), start=1):
        properties = PROPERTIES.format(port=port, controller_port=controller_port)
        properties = properties.replace("replication.factor=1", f"replication.factor={len(ports)}")
        properties += f"node.id={number}\ncontroller.quorum.voters={voters}\n"  # the last counts
        nodes.append(Node(data / f"node-{number}", port, properties, heap="400m"))
    # The last nodes to stop have no quorum to say goodbye to.
    with _running(nodes, patience_seconds=2):
        yield nodes


@contextmanager
def _running(nodes: Sequence[Node], patience_seconds: float) -> Iterator[None]:
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    with ExitStack() as stack:
        for node in nodes:
            node.format(cluster_id)
            node.launch()
            stack.callback(node.stop, patience_seconds)
        for node in nodes:  # none starts until most have been launched
            node.await_start()
        yield


def _run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise NoBrokerError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a local Apache Kafka broker until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument(
        "--data", type=Path, default=Path("kafka-data"), help="where topics are kept"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), local_broker(arguments.data, arguments.port) as process:
            print(f"Kafka is at 127.0.0.1:{arguments.port}. Ctrl-C stops it.", flush=True)
            process.wait()
            raise NoBrokerError(f"the broker stopped; see {arguments.data / 'broker.log'}")
    except NoBrokerError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
