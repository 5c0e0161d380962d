"""With OpenFeature's own provider for Python."""

import json

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from tests.support.decisions import decision

TOKEN = "0123456789abcdef"
CONTENT = {"b": {"text": "Bé", "payload": {"link": "/b"}}}
DECISIONS = [
    decision({"a": 0.5, "b": 0.5}, CONTENT),
    decision({}, campaign_id="news/paused", status="paused"),
]


@pytest.fixture
def server(serve):
    server = serve(*DECISIONS, token=TOKEN)
    api.set_provider(OFREPProvider(server.url, headers_factory=lambda: {"X-API-Key": TOKEN}))
    yield server
    api.clear_providers()


def evaluate(key, user=None, **attributes):
    return api.get_client().get_string_details(key, "default", EvaluationContext(user, attributes))


def test_an_evaluation_is_the_users_choice_and_no_impression(server):
    for user in map(str, range(20)):
        asked = {"campaign_id": "c", "user_id": user}
        [expected] = server.ask("/v1/choose", asked, X_API_Key=TOKEN).json["choices"]
        assert evaluate("c", user).value == expected["arm_id"]
    assert server.sent("impressions") == []


def test_its_metadata_has_the_impression_to_send_with_no_user_id_in_it(server):
    found = evaluate("c", "user-7", device="phone", eligible=["b"])
    assert (found.value, found.variant, found.reason, found.error_code) == ("b", "b", "SPLIT", None)
    metadata = found.flag_metadata
    assert (metadata["text"], json.loads(metadata["payload"])) == ("Bé", {"link": "/b"})
    server.ask("/v1/impressions", metadata["impression"].encode(), X_API_Key=TOKEN)
    [sent] = server.sent("impressions")
    assert (sent["impression_id"], sent["arm_id"]) == (metadata["impression_id"], "b")
    assert sent["context"] == {"device": "phone"}


@pytest.mark.parametrize(
    ("key", "attributes", "expected"),
    [
        ("news/paused", {}, ("default", "DISABLED", None)),
        ("unknown", {}, ("default", "ERROR", "FLAG_NOT_FOUND")),
        ("unknown", {"eligible": ["x"]}, ("x", "SPLIT", None)),
        ("c", {"eligible": "a"}, ("default", "ERROR", "INVALID_CONTEXT")),
    ],
)
def test_the_provider_understands_each_outcome(server, key, attributes, expected):
    found = evaluate(key, **attributes)
    assert (found.value, found.reason, found.error_code and found.error_code.value) == expected


def test_a_server_that_has_never_reached_kafka_does_not_say_that_flags_are_gone(serve):
    server, path = serve(ready=False), "/ofrep/v1/evaluate/flags"
    assert [server.ask(each, {}).json["errorCode"] for each in (path, f"{path}/c")] == [
        "GENERAL"
    ] * 2
    assert server.ask(f"{path}/c", {"context": {"eligible": ["a"]}}).json["value"] == "a"


def test_bulk_evaluation_and_unreadable_bodies(serve):
    server, path = serve(*DECISIONS), "/ofrep/v1/evaluate/flags"
    flags = server.ask(path, {"context": {"targetingKey": "u"}}).json["flags"]
    assert [(each["key"], each["reason"], "value" in each) for each in flags] == [
        ("c", "SPLIT", True),
        ("news/paused", "DISABLED", False),
    ]
    assert server.ask(path, {"context": {"eligible": ["a"]}}).status == 400
    assert server.ask(f"{path}/c", b"{").json.items() >= {
        ("key", "c"),
        ("errorCode", "PARSE_ERROR"),
    }
    assert server.ask(f"{path}/c", {"context": 1}).json["errorCode"] == "INVALID_CONTEXT"
