"""The Compose stack without containers or Grafana: the image's install, Kafka and Prometheus."""

import json
import re
import shutil

import pytest
import yaml

import smoke
from local_broker import missing_tools
from tests.support.environment import ROOT, unavailable
from tests.support.scraping import get
from tests.support.stack import Image, Stack, lend_kernels, run, tool

pytestmark = [pytest.mark.packaging, pytest.mark.xdist_group("stack")]

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/smcbandit.json").read_text())
SCRAPED = [("worker-1", "9464"), ("worker-2", "9464"), ("server", "9480")]


def wait_until_healthy(stack, service):
    problems = smoke.wait_for(lambda: [] if stack.is_healthy(service) else [stack.log(service)])
    assert problems == []


def kernels(stack, service):
    files = (stack.folder / service / "kernels").rglob("*.nb?")
    return {path.name: path.stat().st_mtime_ns for path in files}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    if missing := missing_tools():
        unavailable(f"{missing} is not on PATH")
    tool("prometheus"), tool("docker-compose", "docker compose")
    image = Image(tmp_path_factory.mktemp("image"))
    with Stack(image, tmp_path_factory.mktemp("stack")) as stack:
        stack.start_kafka()
        stack.prometheus = stack.start_prometheus()
        assert stack.start("topics").wait() == 0, stack.log("topics")
        lend_kernels(image.folder / "opt", stack.folder / "worker-1/kernels")
        stack.start("worker-1")
        wait_until_healthy(stack, "worker-1")
        shutil.copytree(stack.folder / "worker-1/kernels", stack.folder / "worker-2/kernels")
        stack.compiled = kernels(stack, "worker-1")
        stack.start("worker-2")
        stack.start("server")
        wait_until_healthy(stack, "worker-2")
        wait_until_healthy(stack, "server")
        stack.start("demo")
        yield stack


def test_every_query_of_the_dashboard_has_data(stack):
    assert smoke.wait_for(lambda: smoke.check_queries(stack.prometheus, DASHBOARD), 200) == []


def test_a_query_of_a_metric_that_has_gone_is_caught(stack):
    renamed = json.loads(json.dumps(DASHBOARD).replace("learned_drift", "drift"))
    problems = smoke.check_queries(stack.prometheus, renamed)
    assert any("'Learned drift' has no data" in problem for problem in problems)


def test_the_smoke_tests_other_checks_pass(stack):
    def status():
        return stack.execute("worker-1", "smcbandit", "status", "--json").stdout

    assert smoke.wait_for(lambda: smoke.check_decisions(status()), 120) == []
    assert smoke.wait_for(lambda: smoke.check_prometheus(stack.prometheus), 120) == []
    server = f"http://{stack.address('server', '9480')}"
    assert smoke.wait_for(lambda: smoke.check_server(server), 120) == []
    assert list(smoke.check_decisions("{}"))


def test_every_series_that_an_alert_reads_exists(stack):
    (group,) = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    selectors = set(re.findall(r"smcbandit_(?!router)\w+(?:\{.*?\})?", expressions))
    assert len(selectors) > 12

    def missing():
        return (each for each in selectors if not smoke.values(stack.prometheus, each))

    assert smoke.wait_for(missing, 120) == []


def test_promtool_accepts_the_metrics(stack):
    ports = (int(stack.address(*each).split(":")[1]) for each in SCRAPED)
    pages = [get(port, "/metrics")[1] for port in ports]
    assert 'campaign="demo"' in "".join(pages)
    for page in pages:
        run(*tool("promtool"), "check", "metrics", input=page)


def test_a_stopped_worker_is_unhealthy_and_restarts_without_compiling(stack):
    stack.processes["worker-1"].terminate()
    assert stack.processes["worker-1"].wait(120) == 0
    _, *probe = stack.model["services"]["worker-1"]["healthcheck"]["test"]
    assert stack.execute("worker-1", *probe).returncode == 1
    stack.start("worker-1")
    wait_until_healthy(stack, "worker-1")
    assert len(stack.compiled) > 20
    assert not list(stack.image.folder.rglob("*.nb?"))  # so they were read from the volume
    assert kernels(stack, "worker-1") == kernels(stack, "worker-2") == stack.compiled
