"""Brings the Compose stack up on a Docker host, checks it, and removes it: `make smoke`.

It is a Compose project of its own, so the volumes of `docker compose up` are left alone.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

ROOT = Path(__file__).parents[2]
COMPOSE = ["docker", "compose", "--project-name", "smcbandit-smoke"]
PROMETHEUS, GRAFANA = "http://127.0.0.1:9090", "http://127.0.0.1:3000"
SERVER = "http://127.0.0.1:9480"
TOKEN = os.environ.get("SMCBANDIT_SERVER_TOKEN") or "only-for-this-host"
PATIENCE_SECONDS = 300

_VARIABLES = {"job": "smcbandit", "campaign": "demo", "__rate_interval": "1m"}

Problems = Iterator[str]


def fetch(url: str | Request) -> Any:
    with build_opener(ProxyHandler({})).open(url, timeout=10) as response:
        return json.load(response)


def values(prometheus: str, query: str) -> list[str]:
    found = fetch(f"{prometheus}/api/v1/query?{urlencode({'query': query})}")["data"]["result"]
    return [series["value"][1] for series in found if series["value"][1] != "NaN"]


def check_decisions(status: str) -> Problems:
    """Takes the output of `smcbandit status --json`."""
    demo = json.loads(status).get("demo")
    if not (demo and any(arm["clicks"] for arm in demo["arms"].values())):
        yield "no decision of the demo campaign has a click"
    elif abs(sum(demo["allocation"].values()) - 1) > 1e-6:
        yield f"the demo's shares do not sum to one: {demo['allocation']}"


def check_server(server: str) -> Problems:
    headers = {"Authorization": f"Bearer {TOKEN}"}
    choices = fetch(Request(f"{server}/v1/choose", b'{"campaign_id": "demo"}', headers))["choices"]
    if [each["source"] for each in choices] != ["fresh"]:
        yield f"the server has no fresh choice for the demo campaign: {choices}"


def check_prometheus(prometheus: str) -> Problems:
    if (ready := values(prometheus, "smcbandit_ready")) != ["1", "1"]:
        yield f"there are not two ready workers: {ready}"
    groups = fetch(f"{prometheus}/api/v1/rules")["data"]["groups"]
    if not (rules := [rule for group in groups for rule in group["rules"]]):
        yield "no alert is loaded"
    for rule in rules:
        if rule["health"] != "ok" or rule["state"] == "firing":
            yield f"{rule['name']} is {rule['state']}, with health {rule['health']}"


def interpolate(template: str, variables: dict[str, str]) -> str:
    """As Grafana 12's Prometheus data source does, for `$name` and `${name:raw}`."""

    def value(found: re.Match[str]) -> str:
        if found["raw"]:
            return variables[found["raw"]]
        return variables[found["plain"]].replace("\\", r"\\").replace("'", r"\\'")

    return re.sub(r"\$(?:(?P<plain>\w+)|\{(?P<raw>\w+):raw\})", value, template)


def templates(dashboard: dict[str, Any]) -> list[tuple[str, str]]:
    """Each query of a panel or a variable, after its title."""
    panels, variables = dashboard["panels"], dashboard["templating"]["list"]
    queries = [(each["title"], own["expr"]) for each in panels for own in each.get("targets", [])]
    queries += [
        (each["name"], re.sub(r"label_values\((.*), \w+\)", r"\1", each["query"]))
        for each in variables
        if each["type"] == "query"
    ]
    return queries


def check_queries(prometheus: str, dashboard: dict[str, Any]) -> Problems:
    for title, template in templates(dashboard):
        query = interpolate(template, _VARIABLES)
        if not values(prometheus, query):
            yield f"{title!r} has no data for {query}"


def check_grafana(grafana: str) -> Problems:
    """The dashboard as Grafana serves it, through Grafana's own data source."""
    dashboard = fetch(f"{grafana}/api/dashboards/uid/smcbandit")["dashboard"]
    return check_queries(f"{grafana}/api/datasources/proxy/uid/prometheus", dashboard)


def wait_for(check: Callable[[], Problems], seconds: float = PATIENCE_SECONDS) -> list[str]:
    """The problems that are left after that long."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            problems = list(check())
        except (OSError, subprocess.CalledProcessError) as error:
            problems = [str(error)]
        if not problems or time.monotonic() > deadline:
            return problems
        time.sleep(2)


def _status() -> str:
    command = [*COMPOSE, "exec", "-T", "worker-1", "smcbandit", "status", "--json"]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def _compose(*arguments: str) -> bool:
    return subprocess.run([*COMPOSE, *arguments], cwd=ROOT).returncode == 0


def _check_stack() -> bool:
    checks = {
        "decisions": lambda: check_decisions(_status()),
        "server": lambda: check_server(SERVER),
        "Prometheus": lambda: check_prometheus(PROMETHEUS),
        "dashboard": lambda: check_grafana(GRAFANA),
    }
    for name, check in checks.items():
        problems = wait_for(check)
        print(f"{name}:", *problems or ["ok"], sep="\n  " if problems else " ", flush=True)
        if problems:
            return False
    return True


def main() -> None:
    try:
        for need in ([*COMPOSE, "version"], ["docker", "info"]):
            subprocess.run(need, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        sys.exit("Error: this needs a running Docker engine, with the Compose plugin.")
    try:
        if not (_compose("up", "--build", "--detach") and _check_stack()):
            _compose("logs", "--tail", "20")
            sys.exit("The smoke test failed. It needs ports 3000, 9090, 9092 and 9480 to be free.")
    finally:
        _compose("down", "--volumes", "--rmi", "local")


if __name__ == "__main__":
    main()
