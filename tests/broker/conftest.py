import os
from contextlib import contextmanager

import docker
import pytest
from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import LogMessageWaitStrategy

from local_broker import free_port, local_broker, missing_tools
from tests.support.deployment import Deployment
from tests.support.environment import unavailable

IMAGE = "apache/kafka:4.2.1"


def docker_runs():
    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@contextmanager
def container_broker(port):
    settings = {
        "NODE_ID": "1",
        "PROCESS_ROLES": "broker,controller",
        "LISTENERS": f"PLAINTEXT://:{port},CONTROLLER://127.0.0.1:9093",
        "ADVERTISED_LISTENERS": f"PLAINTEXT://127.0.0.1:{port}",
        "CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "CONTROLLER_QUORUM_VOTERS": "1@127.0.0.1:9093",
        "OFFSETS_TOPIC_NUM_PARTITIONS": "1",
        "OFFSETS_TOPIC_REPLICATION_FACTOR": "1",
        "TRANSACTION_STATE_LOG_REPLICATION_FACTOR": "1",
        "TRANSACTION_STATE_LOG_MIN_ISR": "1",
        "GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
    }
    container = DockerContainer(IMAGE).with_bind_ports(port, ("127.0.0.1", port))
    for name, value in settings.items():
        container.with_env(f"KAFKA_{name}", value)
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield


@pytest.fixture(scope="session")
def bootstrap(tmp_path_factory):
    if address := os.environ.get("SMCBANDIT_TEST_KAFKA"):
        yield address
        return
    port = free_port()
    if docker_runs():
        broker = container_broker(port)
    elif missing := missing_tools():
        unavailable(
            f"no broker: SMCBANDIT_TEST_KAFKA is unset, Docker is not running, and {missing} "
            "is not on PATH"
        )
    else:
        broker = local_broker(tmp_path_factory.mktemp("kafka"), port)
    with broker:
        yield f"127.0.0.1:{port}"


@pytest.fixture
def deployment(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path) as deployment:
        yield deployment
