"""The HTTP server on real sockets, fed by hand with no broker, on a clock that stands still."""

import http.client
import json
import threading
from contextlib import ExitStack, closing
from typing import NamedTuple

import jsonschema
import msgspec

from smcbandit.server.listeners import listening, server_listeners
from smcbandit.server.openapi import document
from smcbandit.server.shell import Shell
from smcbandit.service.config.loading import load_settings
from smcbandit.wire.records import PlainRecord
from tests.support.events import T0

ORIGIN = "https://news.example"
OPENAPI = json.loads(msgspec.json.encode(document()))


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def error(self):
        return self.status, self.json["error"]


def ask(port, path, body=None, **headers):
    """A POST if it has a body, which may be bytes or an iterator of them."""
    data = json.dumps(body).encode() if isinstance(body, dict | list) else body
    named = {name.replace("_", "-"): own for name, own in headers.items() if own is not None}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method := "GET" if body is None else "POST", path, data, named)
        response = connection.getresponse()
        answer = Answer(response.status, response.headers, response.read())
    _check_against_openapi(method, path, answer)
    return answer


def _check_against_openapi(method, path, answer):
    for template, methods in OPENAPI["paths"].items():
        start, key, _ = template.partition("{key}")
        if path.startswith(start) if key else path == start:
            described = (
                methods.get(method.lower(), {}).get("responses", {}).get(str(answer.status), {})
            )
            if content := described.get("content"):
                schema = content["application/json"]["schema"]
                jsonschema.validate(answer.json, schema | {"components": OPENAPI["components"]})


class OfflineServer(ExitStack):
    def __init__(self, *decisions, token=None, file=None, ready=True, **flags):
        """In `flags`, `__` stands for a dot."""
        super().__init__()
        usual = {"server.listen": "127.0.0.1:0", "server.public_listen": "127.0.0.1:0"}
        usual |= {"server.public_origins": ORIGIN, "conversions.topic": "conversions"}
        given = {key.replace("__", "."): str(value) for key, value in flags.items()}
        self.settings = load_settings(file, {"SMCBANDIT_SERVER_TOKEN": token}, usual | given)
        self.shell, self.now_ms = Shell(self.settings), T0
        self.shell.background.random.seed(1)
        self.feed(*decisions)
        if ready:
            self.shell.background.ready.set()
        listeners = server_listeners(self.shell, self.settings.server, lambda: self.now_ms)
        private, public = self.enter_context(listening(listeners, threading.Event()))
        self.port, self.public_port = private.port, public.port
        self.url = f"http://127.0.0.1:{self.port}"

    def feed(self, *decisions):
        values = (msgspec.msgpack.encode(each) for each in decisions)
        self.shell.choosers.take(PlainRecord(0, 0, b"", value) for value in values)

    def ask(self, path, body=None, **headers):
        return ask(self.port, path, body, **headers)

    def browse(self, path, body=None, **headers):
        return ask(self.public_port, path, body, **{"Origin": ORIGIN} | headers)

    def choose(self, campaign_id="c", **fields):
        return self.ask("/v1/choose", {"campaign_id": campaign_id, **fields}).json["choices"]

    def sent(self, topic):
        """What Kafka would get next. The buffer then has that room again."""
        buffer, events = self.shell.background.buffer, []
        while taken := buffer.take(topic):
            buffer.acknowledge(taken)
            events += taken
        is_json = getattr(self.settings, topic).format == "json"
        return [(json.loads if is_json else msgspec.msgpack.decode)(e.value) for e in events]
