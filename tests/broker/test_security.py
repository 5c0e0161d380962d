"""Each program, on a secured broker, with only the rights that docs/security.md lists."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from local_broker import missing_tools
from smcbandit.client import Client, Security
from tests.support.deployment import PATIENCE_SECONDS, WorkerProcess
from tests.support.environment import unavailable
from tests.support.identity_provider import CLIENT_SECRET, identity_provider
from tests.support.secure_broker import KEY_PASSWORD, PASSWORD, PLAIN_PASSWORD, secure_broker

pytestmark = [pytest.mark.kafka, pytest.mark.xdist_group("security")]

SMCBANDIT = [sys.executable, "-m", "smcbandit"]
MUTUAL = {"cert_file": "worker.pem", "key_file": "worker.key", "key_password": KEY_PASSWORD}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    if missing := missing_tools():
        unavailable(f"{missing} is not on PATH")
    with secure_broker(tmp_path_factory.mktemp("secure")) as broker:
        for flags in ([], ["--route"]):
            made = run(broker, broker.plaintext, {"ca_file": ""}, "topics", "create", *flags)
            assert made.returncode == 0, made.stderr
        yield broker


@pytest.fixture
def issuer():
    with identity_provider(lifetime_s=4) as issuer:
        yield issuer


def environment(bootstrap, security):
    variables = {f"SMCBANDIT_SECURITY_{k.upper()}": v for k, v in security.items()}
    trust = {"SMCBANDIT_SECURITY_CA_FILE": "ca.pem"}
    return os.environ | {"SMCBANDIT_BOOTSTRAP": bootstrap} | trust | variables


def run(broker, bootstrap, security, *arguments):
    return subprocess.run(
        [*SMCBANDIT, *arguments],
        env=environment(bootstrap, security),
        cwd=broker.folder,
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )


def wait_until(condition, worker):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, worker.log
        time.sleep(0.2)


def start_afresh(broker):
    shutil.rmtree(broker.folder / "smcbandit-state", ignore_errors=True)
    with closing(KafkaAdminClient(bootstrap_servers=broker.plaintext)) as admin:
        admin.delete_topics(["smcbandit-state"])
        if "smcbandit" in {each["group_id"] for each in admin.list_groups()}:
            admin.delete_groups(["smcbandit"])
    assert run(broker, broker.plaintext, {"ca_file": ""}, "topics", "create").returncode == 0


@pytest.mark.parametrize("way", ["SCRAM", "mutual TLS", "routed"])
def test_the_loop_closes_and_no_secret_is_kept(broker, way, request):
    (broker.folder / "password").write_text(f"{PASSWORD}\r\n", encoding="utf-8-sig")
    bootstrap, security, flags = {
        "SCRAM": (broker.sasl, {"username": "worker", "password_file": "password"}, []),
        "mutual TLS": (broker.mutual_tls, MUTUAL, ["--log-format", "json"]),
        "routed": (
            broker.sasl,
            {"username": "router", "password": PASSWORD},
            ["--route"],
        ),
    }[way]
    if way == "routed":  # the group's state is of the other topics
        start_afresh(broker)
    worker = WorkerProcess(
        [*SMCBANDIT, "run", *flags], environment(bootstrap, security), broker.folder
    )
    request.addfinalizer(worker.kill)
    wait_until(worker.is_ready, worker)

    own = Security(
        ca_file=str(broker.folder / "ca.pem"),
        username="client",
        password=PASSWORD,
        mechanism="SCRAM-SHA-256",
    )
    with Client(broker.sasl, security=own) as client:
        client.log_click(way, client.log_impression(client.choose(way, eligible=["a"])))
        client.log_click(way, "x" * 300)  # so that the rejected topic is written too
        wait_until(lambda: (found := client.decision(way)) and found.arms["a"].clicks, worker)
        operator = {"username": "operator", "password": PLAIN_PASSWORD, "mechanism": "PLAIN"}
        paused = run(broker, broker.sasl, operator, "campaign", "pause", way)
        assert paused.returncode == 0, paused.stderr
        wait_until(lambda: client.decision(way).status == "paused", worker)
    worker.stop()

    assert "Kafka at" not in worker.log
    if way == "mutual TLS":
        entries = [json.loads(line) for line in worker.log.splitlines()]
        assert (entries[-1]["level"], entries[-1]["message"]) == ("info", "stopped cleanly")
    files = [path for path in (broker.folder / "smcbandit-state").rglob("*") if path.is_file()]
    kept = b"".join([worker.log.encode(), *(path.read_bytes() for path in files)])
    assert files
    assert [secret for secret in (PASSWORD, KEY_PASSWORD) if secret.encode() in kept] == []


def test_oauth_outlasts_its_tokens_and_an_outage_of_their_issuer(broker, issuer, request):
    security = {"token_url": issuer.url, "client_id": "worker", "client_secret": CLIENT_SECRET}
    start_afresh(broker)
    worker = WorkerProcess([*SMCBANDIT, "run"], environment(broker.oauth, security), broker.folder)
    request.addfinalizer(worker.kill)
    wait_until(worker.is_ready, worker)

    provider = "tests.support.identity_provider:short_token"
    own = Security(ca_file=str(broker.folder / "ca.pem"), token_provider=provider)
    with Client(broker.oauth, security=own) as client:
        shown = []

        def serve():
            shown.append(client.log_impression(client.choose("oauth", eligible=["a"])))
            return True

        def is_counted():
            return (found := client.decision("oauth")) and found.arms["a"].impressions == len(shown)

        wait_until(lambda: serve() and issuer.first_expiry + 4 < time.time(), worker)
        wait_until(is_counted, worker)
        assert ("Kafka at" in worker.log, client.stats().problem) == (False, None)

        issuer.is_down = True
        wait_until(lambda: serve() and not worker.is_ready(), worker)
        assert "cannot get an OAuth token" in worker.log
        issuer.is_down = False
        wait_until(is_counted, worker)
    assert (
        "oauth" in run(broker, broker.oauth, security | {"client_id": "operator"}, "status").stdout
    )
    worker.stop()
    assert [own for own in (CLIENT_SECRET, *issuer.tokens) if own in worker.log] == []


def test_each_mistake_gives_one_clear_line(broker, issuer):
    oauth = {"token_url": issuer.url, "client_id": "worker", "client_secret": CLIENT_SECRET}
    good = {"username": "worker", "password": PASSWORD}
    stranger = {"cert_file": "stranger.pem", "key_file": "stranger.key"}
    by_name = broker.sasl.replace("127.0.0.1", "localhost")
    cases = [
        (
            broker.sasl,
            good | {"password": "wr0ng"},
            "did not accept user 'worker' by SCRAM-SHA-512",
        ),
        (broker.sasl, good | {"ca_file": "stranger-ca.pem"}, "certificate is not trusted"),
        (by_name, good, "not trusted (Hostname mismatch"),
        (broker.sasl, {}, "if it wants SASL (SCRAM"),
        (broker.plain_only, good, 'not SCRAM-SHA-512; set security.mechanism = "PLAIN"'),
        (broker.oauth, oauth | {"client_secret": "wr0ng"}, "HTTP 401 (invalid_client); check"),
        (broker.oauth, oauth | {"scope": "expired"}, "did not accept the OAuth token"),
        (broker.sasl, {"ca_file": ""}, "if it wants TLS"),
        (broker.plaintext, {}, "not speak TLS"),
        (broker.mutual_tls, {}, "may want security.cert_file"),
        (broker.mutual_tls, stranger, "may not trust security.cert_file"),
        (broker.mutual_tls, MUTUAL | {"key_password": "wr0ng"}, "security.key_password"),
        (broker.sasl, good | {"username": "nobody"}, "may not use topics 'impressions', 'clicks'"),
    ]
    with ThreadPoolExecutor(len(cases)) as pool:
        outcomes = list(pool.map(lambda case: run(broker, *case[:2], "topics", "create"), cases))
    for (_, _, message), done in zip(cases, outcomes, strict=True):
        (line,) = (done.stdout + done.stderr).splitlines()
        assert (done.returncode, message in line) == (1, True), line
        assert [secret for secret in ("wr0ng", PASSWORD, KEY_PASSWORD) if secret in line] == []
