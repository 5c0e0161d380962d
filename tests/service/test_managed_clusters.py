import base64
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit
from uuid import UUID

import pytest
from kafka.errors import InvalidConfigurationError, PolicyViolationError

from smcbandit.checkpoint.format3 import Snapshot
from smcbandit.client import Security
from smcbandit.service.admin.creation import create_topic
from smcbandit.service.admin.transfer import same_topics
from smcbandit.service.config.loading import load_settings
from smcbandit.service.storage.origin import difference
from smcbandit.transport import connection
from smcbandit.transport.diagnosis import first_to_answer
from smcbandit.transport.tokens import NoTokenError, Tokens
from tests.support.identity_provider import CLIENT_SECRET, identity_provider
from tests.support.secure_broker import certify


def test_a_token_is_renewed_halfway_and_serves_until_it_expires_if_that_fails():
    now, asked = 0, []

    def source():
        asked.append(now)
        if 100 <= now < 200:
            raise OSError("down")
        return f"from {now}", now + 100

    tokens, found = Tokens(source, {}, lambda: now), []
    for now in (0, 49, 50, 100, 100.5, 149):  # noqa: B007
        found.append(tokens.token())
    assert (found, asked) == (["from 0"] * 2 + ["from 50"] * 4, [0, 50, 100, 149])
    now = 150
    with pytest.raises(NoTokenError, match="cannot get an OAuth token: down"):
        tokens.token()
    now = 200
    assert tokens.token() == "from 200"


def test_a_token_with_no_expiry_is_asked_for_each_time():
    tokens = Tokens(iter(["a\n", "b", None]).__next__, {}, lambda: 5)
    assert (tokens.token(), tokens.token()) == ("a", "b")
    with pytest.raises(NoTokenError, match="must return a token"):
        tokens.token()


def test_client_credentials_are_shared_by_a_processs_connections():
    with identity_provider(lifetime_s=3600) as issuer:
        given = {"token_url": issuer.url, "client_id": "a b", "client_secret": CLIENT_SECRET}
        given |= {"scope": "kafka read", "audience": "x", "extensions": "cluster=c-1, pool=p"}
        for _ in range(2):
            provider = Security(**given).client_config()["sasl_oauth_token_provider"]
            assert [provider.token()] == issuer.tokens
    assert issuer.forms == [
        {"grant_type": "client_credentials", "scope": "kafka read", "audience": "x"}
    ]
    assert provider.extensions() == {"cluster": "c-1", "pool": "p"}


def test_msk_gets_a_token_that_awss_signer_made(monkeypatch, tmp_path):
    """The made-up keys come first among AWS's sources, and the others are turned off."""
    for name in ("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(f"AWS_{name}", str(tmp_path / "none"))
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    config = Security(aws_region="eu-west-1").client_config()
    assert (config["security_protocol"], config["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")

    tokens = config["sasl_oauth_token_provider"]
    url = urlsplit(base64.urlsafe_b64decode(tokens.token() + "==").decode())
    query = {name: own for name, (own,) in parse_qs(url.query).items()}
    assert (url.hostname, query["Action"]) == (
        "kafka.eu-west-1.amazonaws.com",
        "kafka-cluster:Connect",
    )
    assert query["X-Amz-Credential"].startswith("MADEUP/")
    assert 2 * (tokens._token.expires_at - tokens._token.renew_at) == pytest.approx(900, abs=60)


def test_the_network_settings_reach_the_clients_and_suit_event_hubs_by_default(monkeypatch):
    monkeypatch.setattr(connection, "first_to_answer", lambda servers, _: servers[0])
    for kind in ("KafkaProducer", "KafkaConsumer"):
        monkeypatch.setattr(connection, kind, dict)
    keys = "connections_max_idle_ms", "metadata_max_age_ms", "max_request_size"
    idle_ms, age_ms, size = map(load_settings(None, {}, {}).connection.producer().get, keys)
    assert (idle_ms < 240_000, age_ms < 240_000, size < 1_046_528) == (True, True, True)

    given = {"idle_time": "1m", "metadata_age": "20s", "request_bytes": "700000"}
    own = load_settings(None, {}, {f"network.{k}": v for k, v in given.items()}).connection
    assert list(map(own.producer().get, keys)) == [60_000, 20_000, 700_000]
    assert own.consumer(metadata_max_age_ms=5)["metadata_max_age_ms"] == 5


class Choosy:
    """A service that refuses some configs, and does not say which."""

    def __init__(self, refused, error):
        self.refused, self.error, self.configs = refused, error, None

    def create_topics(self, requests, raise_errors):
        (request,) = requests.values()
        self.configs = request["configs"]
        code = self.error.errno * bool(self.refused & self.configs.keys())
        return {"topics": [{"error_code": code, "error_message": "no"}]}


@pytest.mark.parametrize("error", [InvalidConfigurationError, PolicyViolationError])
def test_only_the_refused_configs_are_left_out_and_never_compaction(error):
    admin = Choosy({"segment.ms", "delete.retention.ms"}, error)
    assert set(create_topic(admin, "t", "campaigns", 1, 3).refused) == admin.refused
    assert admin.configs.keys() == {
        "cleanup.policy",
        "min.insync.replicas",
        "min.compaction.lag.ms",
    }
    with pytest.raises(
        ValueError, match=r"own tools, with 6 partitions and cleanup\.policy=compact"
    ):
        create_topic(Choosy({"cleanup.policy"}, error), "t", "state", 6, 3)


@pytest.mark.parametrize("no_id", ["None", str(UUID(int=0))])
def test_a_topic_id_may_appear_or_go_but_not_change(no_id):
    def origin(topic_id, name="ads"):
        return {"cluster id": "k", "clicks topic id": topic_id, "clicks topic": name}

    released = {"cluster id": "k", "clicks topic id": no_id}
    for found, now in [(released, origin("x")), (origin("x"), origin(no_id))]:
        assert difference(found, now) is None
        export = Snapshot(origin=found | {"offsets by partition": '[{"clicks": 1}]'})
        assert same_topics(export, now) == {"clicks": True}
    assert difference(origin("x"), origin("y")) == "clicks topic id x, and now it is y"
    assert difference(origin(no_id), origin(no_id, "new")) == "clicks topic ads, and now it is new"


def test_an_authority_that_python_3_13_rejects_is_told_from_one_that_is_not_trusted(
    tmp_path, monkeypatch
):
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lax"]
    request += [
        "-keyout",
        "lax.key",
        "-out",
        "lax.pem",
    ]  # with no key usage, as most guides have it
    subprocess.run(["openssl", *request], cwd=tmp_path, check=True, capture_output=True)
    certify(tmp_path, "broker", "lax")
    certify(tmp_path, "other")
    usual = ssl.create_default_context

    def as_in_3_13(**options):
        (context := usual(**options)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_3_13)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "broker.pem", tmp_path / "broker.key")

    def greet(listener):
        for _ in range(5):
            with suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as link:
                link.sendall(b"\0\0\0\4" + link.recv(99)[8:12])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, args=[listener], daemon=True).start()
        server = f"127.0.0.1:{listener.getsockname()[1]}"

        def answer(authority, **more):
            return first_to_answer(
                [server], Security(ca_file=f"{tmp_path}/{authority}.pem", **more)
            )

        assert 'set security.certificate_rules = "relaxed"' in answer("lax")[server]
        assert "is not trusted" in answer("other")[server]
        assert answer("lax", certificate_rules="relaxed") == server
