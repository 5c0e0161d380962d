"""The client, its example server and the campaign commands, with a real broker and worker."""

import json
import re
import runpy
import subprocess
import sys
import threading
from html import unescape
from wsgiref.simple_server import make_server

import pytest

from local_broker import free_port
from smcbandit.client import Client
from smcbandit.transport.connection import Connection
from smcbandit.transport.scan import scan
from tests.support.deployment import PATIENCE_SECONDS
from tests.support.environment import ROOT
from tests.support.scraping import get

pytestmark = pytest.mark.kafka


def options(deployment):
    return {
        f"{name}_topic": deployment.topics[name] for name in ("decisions", "impressions", "clicks")
    }


def connect(deployment):
    return deployment.enter_context(Client(deployment.bootstrap, **options(deployment)))


def run_python(deployment, code):
    """The code's `Client` reaches this deployment, whatever address it gives."""
    preamble = (
        "import smcbandit.client as c; real = c.Client\n"
        f"c.Client = lambda _: real({deployment.bootstrap!r}, **{options(deployment)!r})\n"
    )
    done = subprocess.run(
        [sys.executable, "-c", preamble + code],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
    )
    assert (done.returncode, done.stderr) == (0, "")


def sums(deployment, campaign):
    return tuple(map(sum, zip(*deployment.totals().get(campaign, {}).values(), strict=True)))


FORKING = """
import os, sys, time
from smcbandit.client import Client
client = Client("")

def serve(count):
    for _ in range(count):
        client.log_impression(client.choose("forked", eligible=["a", "b"]))

def counted():
    decision = client.decision("forked")
    return sum(arm.impressions for arm in decision.arms.values()) if decision else 0

serve(1)
assert client.flush(100)
serve(10)  # still in the buffer at the fork
children = []
for _ in range(3):
    if not (child := os.fork()):
        serve(100)
        while counted() < 311:  # so each child reads decisions for itself
            time.sleep(0.05)
        serve(100)
        sys.exit()
    children.append(child)
assert [os.waitpid(child, 0)[1] for child in children] == [0, 0, 0]
serve(1000)
"""


def test_the_readmes_example_and_a_forking_server_lose_no_event(deployment):
    deployment.create_topics()
    deployment.start_worker()
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (example,) = [each for each in examples if "smcbandit.client" in each]
    assert len(example.splitlines()) < 10
    run_python(deployment, example)
    deployment.wait_until(lambda: sums(deployment, "sale") == (1, 1))

    run_python(deployment, FORKING)
    deployment.wait_until(
        lambda: sums(deployment, "forked") == (1611, 0), lambda: str(deployment.totals())
    )
    assert deployment.read("rejected") == []


def test_the_example_server_learns_the_headline_that_is_clicked(deployment):
    deployment.create_topics()
    deployment.start_worker()
    example, client = runpy.run_path(str(ROOT / "docs/examples/ad_server.py")), connect(deployment)
    server = deployment.enter_context(make_server("127.0.0.1", 0, example["application"](client)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    deployment.callback(server.shutdown)

    def visit():
        page = get(server.server_port, "/")[1]
        link, headline = re.search(r'<a href="(.*)">([^<]*)</a>', page).groups()
        if liked := unescape(headline) == example["HEADLINES"]["number"]:
            assert get(server.server_port, unescape(link))[0] == 302
        return liked

    clicks = sum(visit() for _ in range(150))
    deployment.wait_until(lambda: sums(deployment, "front-page") == (150, clicks))
    deployment.wait_until(lambda: client.decision("front-page"))
    deployment.wait_until(lambda: client.decision("front-page").allocation.get("number", 0) > 0.95)
    assert sum(visit() for _ in range(50)) > 40


def test_a_client_serves_and_keeps_its_events_until_the_topics_exist(deployment):
    before = [group["group_id"] for group in deployment.admin.list_groups()]
    client = connect(deployment)
    for _ in range(50):
        client.log_impression(choice := client.choose("c", eligible=["a"]))
    assert choice.source == "even"
    deployment.wait_until(lambda: "does not exist" in (client.stats().problem or ""))
    assert (client.wait_until_ready(0), client.flush(0.2)) == (False, False)

    deployment.create_topics()
    deployment.start_worker()
    deployment.wait_for_totals({"c": {"a": (50, 0)}})
    deployment.wait_until(lambda: client.choose("c") and client.stats().problem is None)
    assert client.stats()[2:5] == (50, 0, 0)
    assert client.wait_until_ready(0)
    assert deployment.group in [group["group_id"] for group in deployment.admin.list_groups()]
    assert {group["group_id"] for group in deployment.admin.list_groups()} <= {
        *before,
        deployment.group,
    }


def test_a_topic_that_cannot_be_written_neither_holds_back_the_other_nor_repeats_it(deployment):
    def create(section):
        request = {deployment.topics[section]: {"num_partitions": 2, "replication_factor": 1}}
        deployment.admin.create_topics(request, wait_for_metadata=True)

    def written(section):
        records = scan(Connection(deployment.bootstrap), deployment.topics[section])
        return sum(len(deployment.decode(record.value)) for _, record in records)

    create("impressions")
    client = connect(deployment)
    for number in range(12_000):
        own_id = client.log_impression(client.choose(number % 7, eligible=["a"]))
        if number % 20 == 0:
            client.log_click(number % 7, own_id)
    deployment.wait_until(lambda: deployment.topics["clicks"] in (client.stats().problem or ""))
    assert (client.stats()[2:5], client.flush(0.1)) == ((12_000, 600, 0), False)
    create("clicks")
    assert client.flush(PATIENCE_SECONDS)
    assert (written("impressions"), written("clicks")) == (12_000, 600)


def test_with_no_broker_it_answers_and_counts_what_it_could_not_send():
    with Client(f"127.0.0.1:{free_port()}") as client:
        client.log_impression(client.choose("c", eligible=["a"]))
        client.close(timeout=0.1)
        assert client.choose("c", eligible=["a"]).source == "even"
        assert client.stats().dropped_events == 1


def test_the_campaign_commands_steer_a_running_worker(deployment):
    deployment.create_topics()
    deployment.start_worker()
    client, name = connect(deployment), "[bold]sale\x1b[2J"

    def command(*arguments, works=True):
        done = deployment.command("campaign", *arguments)
        assert (done.returncode == 0) == works, done.stderr
        assert "\x1b" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    good, bad = deployment.folder / "sale.json", deployment.folder / "other.toml"
    good.write_text(json.dumps({"campaign_id": name, "arms": ["a", "b"], "holdout": 0.1}))
    bad.write_text(f"arms = {list(range(30))}\nfloor = 0.05")
    assert "other.toml: 30 arms cannot each have" in command("apply", good, bad, works=False)
    assert "nothing was written" in command("apply", good, "--dry-run")
    assert deployment.read("campaigns") == []

    command("apply", good)
    deployment.wait_until(lambda: client.choose(name))
    assert re.search(r"\[bold]sale\\x1b\[2J +active +stated +2 ", command("list"))
    command("pause", name, "--arm", "a")
    deployment.wait_until(lambda: client.choose(name).propensity == 1)
    command("freeze", name)
    deployment.wait_until(lambda: client.decision(name).status == "frozen")
    shown = command("show", name)
    assert all(part in shown for part in ('"holdout": 0.1', "paused", "nothing is learned"))
    command("reset", name)
    command("pause", name)
    deployment.wait_until(lambda: client.choose(name) is None)
    command("resume", name)
    deployment.wait_until(lambda: client.choose(name))
    command("delete", name)
    deployment.wait_until(lambda: client.decision(name) is None)
    assert "unknown campaign" in command("pause", name, works=False)
