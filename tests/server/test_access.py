import socket
import sys
import threading
from base64 import b64encode

import pytest
from click.testing import CliRunner

from smcbandit.cli import serve as command
from smcbandit.cli.main import main
from smcbandit.service.config.server import ServerSettings
from tests.support.decisions import decision
from tests.support.events import click

TOKEN = "0123456789abcdef"
READS = ["/", "/page/campaigns", "/page/campaign?id=c", "/v1/decisions/c", "/openapi.json"]
WRITES = ["/v1/choose", "/v1/clicks", "/ofrep/v1/evaluate/flags/c", "/ofrep/v1/evaluate/flags"]


def basic(password):
    return "Basic " + b64encode(f"editor:{password}".encode()).decode()


def statuses(server, **headers):
    bodies = {"/v1/clicks": click(1)}
    posts = (server.ask(p, bodies.get(p, {"campaign_id": "c"}), **headers) for p in WRITES)
    return {server.ask(path, **headers).status for path in READS}, {p.status for p in posts}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Authorization": f"Bearer {TOKEN}", "Host": "bandit.example"}, ({200}, {200, 202})),
        ({"X_API_Key": TOKEN}, ({200}, {200, 202})),
        ({"Authorization": basic(TOKEN)}, ({200}, {401})),
        ({}, ({401}, {401})),
        ({"Authorization": f"Bearer {TOKEN[:-1]}"}, ({401}, {401})),
        ({"Authorization": basic("é")}, ({401}, {401})),
        ({"Authorization": "Basic a"}, ({401}, {401})),
    ],
)
def test_a_token_guards_all_but_the_probes(serve, headers, expected):
    server = serve(decision({"a": 1.0}), token=TOKEN)
    assert statuses(server, **headers) == expected
    assert {server.ask(path).status for path in ("/healthz", "/readyz", "/metrics")} == {200}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Host": "localhost:9480"}, ({200}, {200, 202})),
        ({"Host": "[::1]:9480", "Origin": "http://[::1]:9480"}, ({200}, {200, 202})),
        ({"Host": "rebound.example:9480"}, ({403}, {403})),
        ({"Origin": "https://other.example"}, ({403}, {403})),
        ({"Origin": "null"}, ({403}, {403})),
    ],
)
def test_without_a_token_other_sites_pages_are_refused(serve, headers, expected):
    assert statuses(serve(decision({"a": 1.0})), **headers) == expected


PUBLIC = ["--public-listen", "127.0.0.1:0"]


@pytest.fixture
def failure(monkeypatch):
    """One that did start would fail its test before it reached for a broker."""
    monkeypatch.setattr(command, "stop_on_signals", threading.Event)
    monkeypatch.setattr(
        "smcbandit.client.background.Background.start", lambda _: pytest.fail("it started")
    )

    def failure(*arguments, **variables):
        done = CliRunner().invoke(main, ["serve", *arguments], env=variables)
        assert done.exit_code == 1
        return done.output

    return failure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--listen", "0.0.0.0:0"], "needs a token"),
        (["--listen", "[::]:0"], "needs a token"),
        (["--listen", "bandit.example:0"], "needs a token"),
        (["--set", f"server.token={TOKEN}"], "in the variable SMCBANDIT_SERVER_TOKEN"),
        (["--set", "server.token_file=missing"], "cannot use server.token_file"),
        (PUBLIC, "server.public_origins must list"),
        ([*PUBLIC, "--set", "server.public_origins=*"], "not '*'"),
        ([*PUBLIC, "--set", "server.public_origins=https://a.example/news"], "with no path"),
    ],
)
def test_it_refuses_to_start_unsafely(failure, arguments, message):
    assert message in failure(*arguments)


def test_a_short_token_a_taken_port_and_a_missing_extra_are_named(failure, monkeypatch):
    said = failure(SMCBANDIT_SERVER_TOKEN="hunter2")
    assert ("16 or more" in said, "hunter2" in said) == (True, False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "set `server.listen`" in failure("--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "smcbandit.server.listeners", None)
    assert "pip install '.[server]'" in failure()


def test_by_default_it_is_on_loopback_with_no_public_listener():
    assert ServerSettings().listen.startswith("127.0.0.1:")
    assert not ServerSettings().public_listen


def test_a_token_file_is_read_as_editors_save_it_and_is_never_printed(tmp_path):
    (file := tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    assert ServerSettings(listen="0.0.0.0:1", token_file=str(file)).checked_token() == TOKEN
    assert TOKEN not in repr(ServerSettings(token=TOKEN))


def test_origins_are_spelt_as_browsers_send_them():
    settings = ServerSettings(public_origins="https://News.example:443/, http://localhost:8080")
    assert settings.origins() == ["https://news.example", "http://localhost:8080"]
