import json

import openapi_spec_validator
import pytest

from smcbandit.serving.chooser import Chooser, Request
from tests.serving import vectors
from tests.support.decisions import decision, ranked
from tests.support.environment import ROOT
from tests.support.events import T0
from tests.support.offline_server import OPENAPI

CONTENT = {"a": {"text": "Ā <b>", "payload": {"link": "/a", "sizes": [1, None]}}}


def test_a_choice_has_its_arms_content_and_an_impression_that_counts_only_when_sent_back(serve):
    server = serve(decision({"a": 1.0}, CONTENT, holdout_share=0.5))
    context = {"device": "phone", "tags": ["x"]}
    [first], [second] = server.choose(context=context, user_id=2), server.choose()
    impression = first.pop("impression")
    assert first == {"arm_id": "a", "source": "fresh", **CONTENT["a"]}
    assert impression["impression_id"] != second["impression"]["impression_id"]
    assert server.sent("impressions") == []

    server.now_ms += 5000
    assert server.ask("/v1/impressions", impression)[::2] == (202, b'{"accepted":1}')
    assert server.sent("impressions") == [impression | {"ts_ms": T0 + 5000}]
    assert impression.keys() >= {"propensity", "decision_id", "holdout"}
    assert impression["context"] == context


def test_it_chooses_as_the_conformance_vectors_say(serve):
    server, checked = serve(), 0
    groups = json.loads(vectors.PATH.read_text())
    for sequence, (group, (made, _)) in enumerate(
        zip(groups, vectors.cases().values(), strict=True)
    ):
        made.sequence = sequence
        server.feed(made)
        for case in group["cases"]:
            server.now_ms = case["ts_ms"]
            user, expected = next(iter(case["users"].items()), ("anyone", None))
            found = server.choose(context=case["context"], eligible=case["eligible"], user_id=user)
            shown = [each["impression"] for each in found]
            assert [
                [own["arm_id"], pytest.approx(own["propensity"]), own.get("holdout", False)]
                for own in shown
            ] == [expected] * bool(expected)
            checked += len(found)
    assert checked > 80


def test_slots_get_different_arms_as_in_the_client(serve):
    made = decision({"a": 0.5, "b": 0.3, "c": 0.2}, scores=ranked(3, 2, 1))
    server = serve(made)
    expected = Chooser(made).fill(Request("c", None, None, "u", T0), ["top", "side"], None)
    found = [each["impression"] for each in server.choose(slots=["top", "side"], user_id="u")]
    assert [(e["arm_id"], e["context"]) for e in found] == [(c.arm_id, c.context) for c in expected]
    assert [each["impression"]["context"]["slot"] for each in server.choose(slots=9)] == [1, 2, 3]


def test_it_answers_without_kafka_and_says_how_old_its_knowledge_is(serve):
    server = serve(decision({"a": 1.0}, expires_ms=T0 - 1), ready=False)
    assert server.choose()[0]["source"] == "stale"
    assert server.choose(7, eligible=[1])[0]["impression"].items() >= {
        ("campaign_id", "7"),
        ("arm_id", "1"),
    }
    assert server.choose("new", eligible=["x"])[0]["source"] == "even"
    assert server.choose("new") == server.choose(eligible=[]) == []
    assert (server.ask("/healthz").status, server.ask("/readyz").status) == (200, 503)


def test_what_other_languages_write_for_nothing_means_nothing(serve):
    server = serve(decision({"a": 0.5, "b": 0.5}))
    empty = {"context": [], "eligible": None, "user_id": "", "slots": None}
    assert {server.choose(**empty)[0]["arm_id"] for _ in range(30)} == {"a", "b"}


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({}, "`campaign_id`"),
        ({"campaign_id": ""}, "`campaign_id`"),
        ({"campaign_id": "c" * 257}, "`campaign_id` has an id of over 256"),
        ({"campaign_id": "c", "elligible": ["a"]}, "did you mean 'eligible'"),
        ({"campaign_id": "c", "eligible": "a"}, "`eligible`"),
        ({"campaign_id": "c", "eligible": ["a", None]}, "`eligible[1]`"),
        ({"campaign_id": "c", "eligible": ["a" * 257]}, "`eligible` has an id"),
        ({"campaign_id": "c", "eligible": list(range(501))}, "`eligible` has 501 arms"),
        ({"campaign_id": "c", "context": "phone"}, "`context`"),
        ({"campaign_id": "c", "user_id": 1.5}, "`user_id`"),
        ({"campaign_id": "c", "slots": 10**9}, "`slots`"),
        ([], "Expected `object`"),
        (b"campaign_id=c", "not JSON"),
        (b"", "not JSON"),
        ('{"campaign_id": "é"}'.encode("latin-1"), "UTF-8"),
    ],
)
def test_a_bad_request_is_told_its_field(serve, body, named):
    status, error = serve().ask("/v1/choose", body).error
    assert status == 400
    assert named in error


def test_a_wrong_method_or_path_is_refused_in_json(serve):
    server = serve()
    assert server.ask("/v1/choose").error == (405, "this path takes POST")
    assert server.ask("/v1/chose", {}).error[0] == 404


def test_the_openapi_document_is_valid_served_and_committed(serve):
    openapi_spec_validator.validate(OPENAPI)
    assert serve().ask("/openapi.json").json == OPENAPI
    assert json.loads((ROOT / "schemas/openapi.json").read_text()) == OPENAPI, "run `make schemas`"
