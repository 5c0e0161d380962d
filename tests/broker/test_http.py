"""`smcbandit serve` and its guides, with a real broker, worker and browser."""

import json
import os
import re
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from openfeature import api

from local_broker import free_port
from tests.support.browser import chromium
from tests.support.environment import ROOT
from tests.support.http_server import serving
from tests.support.offline_server import ask
from tests.support.stack import run, tool

pytestmark = pytest.mark.kafka

RATES = {
    "River bridge to close for repairs": 0.1,
    "The bridge closes on Monday: your best detours": 0.6,
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_guides_commands_count_an_impression_and_its_click(deployment):
    tool("curl"), tool("jq")
    spec, serve, choose, log = blocks("http.md", "sh")
    assert serve == "smcbandit serve\n"
    deployment.create_topics(partitions=2)
    deployment.start_worker(wait=False)
    server = deployment.start_worker(command="serve")
    address = f"127.0.0.1:{server.port}"
    own = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}

    def shell(commands):
        environment, text = os.environ | deployment.environment | own, localised(commands)
        return run("bash", "-eo", "pipefail", "-c", text, cwd=deployment.folder, env=environment)

    def localised(text):
        return text.replace("127.0.0.1:9480", address)

    shell(spec)
    deployment.wait_until(lambda: ask(server.port, "/v1/decisions/banner").status == 200)
    [choice], [shown] = (
        json.loads(each)["choices"] for each in (shell(choose), *blocks("http.md", "json"))
    )
    assert (choice.keys(), choice["impression"].keys()) == (
        shown.keys(),
        shown["impression"].keys(),
    )
    assert choice["payload"] == {"link": f"/{choice['arm_id']}"}
    assert shell(log) == '{"accepted":1}' * 2

    deployment.callback(api.clear_providers)
    exec(localised(*blocks("http.md", "python")), names := {})
    server.stop()
    views = Counter([choice["arm_id"], names["chosen"].value])
    totals = {arm: (views[arm], int(arm == choice["arm_id"])) for arm in ("shoes", "hats")}
    deployment.wait_for_totals({"banner": totals})
    assert " WARNING " not in server.log


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests[self.path] += 1
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Cache-Control", "public, max-age=3600")
        self.end_headers()
        self.wfile.write(self.server.page.encode() if self.path == "/" else b"The story")

    def log_message(self, *_):
        pass


def test_a_cached_page_learns_the_better_headline_with_exact_totals(deployment):
    site, public = deployment.enter_context(serving(Site)), free_port()
    origin, site.requests = f"http://127.0.0.1:{site.server_port}", Counter()
    [page], (spec, settings) = blocks("browsers.md", "html"), blocks("browsers.md", "toml")
    site.page = page.replace("https://bandit.example.com", f"http://127.0.0.1:{public}")
    settings = settings.replace("0.0.0.0:9481", f"127.0.0.1:{public}") + 'cache_time = "1s"'
    (deployment.folder / "server.toml").write_text(
        settings.replace("https://www.example.com", origin)
    )
    (deployment.folder / "lead-story.toml").write_text(spec)
    deployment.create_topics(partitions=2)
    deployment.start_worker(wait=False)
    server = deployment.start_worker("--config", "server.toml", command="serve")
    assert deployment.command("campaign", "apply", "lead-story.toml").returncode == 0
    deployment.wait_until(lambda: ask(public, "/v1/decisions/lead-story").status == 200)

    rng, shown, clicks = np.random.default_rng(1), [], Counter()
    with chromium() as browser:
        tab = browser.new_page()

        def view():
            with tab.expect_request("**/v1/impressions"):  # it leaves before any answer
                tab.goto(origin)
            shown.append(headline := tab.inner_text("a"))
            if rng.random() < RATES[headline]:
                with tab.expect_navigation():
                    tab.click("a")
                clicks[headline] += 1
            else:
                tab.goto("about:blank")

        def is_leading():
            for _ in range(10):
                view()
            share = deployment.latest()["lead-story"]["allocation"]["useful"]
            return len(shown) >= 60 and share > 0.9 and shown[-20:].count(better) >= 18

        plain, better = RATES
        deployment.wait_until(is_leading, lambda: str(Counter(shown)))
        texts = {"plain": plain, "useful": better}
        totals = {arm: (shown.count(text), clicks[text]) for arm, text in texts.items()}
        deployment.wait_for_totals({"lead-story": totals})
    assert site.requests["/"] == 1
    assert " WARNING " not in server.log
