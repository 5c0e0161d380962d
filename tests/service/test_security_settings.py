import json
import subprocess
import sys

import pytest
from click.testing import CliRunner
from rich.pretty import pretty_repr

from local_broker import free_port
from smcbandit.cli.main import main
from smcbandit.client import Client, Security
from smcbandit.service.config.loading import load_settings
from smcbandit.transport.diagnosis import first_to_answer

OAUTH = {"token_url": "https://sso.example/token", "client_id": "ads", "client_secret": "hunter2"}


@pytest.mark.parametrize(
    ("given", "protocol"),
    [
        ({}, "PLAINTEXT"),
        ({"ca_file": "ca.pem"}, "SSL"),
        ({"username": "u", "password": "p"}, "SASL_SSL"),
        (OAUTH, "SASL_SSL"),
        ({"aws_region": "eu-west-1"}, "SASL_SSL"),
        ({"username": "u", "password": "p", "protocol": "SASL_PLAINTEXT"}, "SASL_PLAINTEXT"),
    ],
)
def test_a_password_goes_in_the_clear_only_on_request(given, protocol):
    variables = {f"SMCBANDIT_SECURITY_{name.upper()}": value for name, value in given.items()}
    security = Security.from_environment(variables)
    assert security == load_settings(None, variables, {}).security
    assert security.protocol_in_use == protocol


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"protocol": "sasl_ssl"}, "try .*'SASL_SSL'"),
        ({"username": "u"}, "set SMCBANDIT_SECURITY_PASSWORD or"),
        ({"password": "hunter2"}, "needs security.username"),
        ({"protocol": "SSL", "username": "u", "password": "hunter2"}, "has no SASL"),
        (
            {"cert_file": "c.pem", "key_file": "-----BEGIN PRIVATE KEY-----\nhunter2"},
            "not its contents",
        ),
        ({"cert_file": "hunter2" * 99}, "not its contents"),
        ({"cert_file": __file__, "key_file": "hunter2"}, "cannot use security.cert_file"),
        ({"protocol": "PLAINTEXT", "ca_file": "ca.pem"}, "has no TLS"),
        ({"key_file": "k.pem"}, "set security.cert_file"),
        ({"username": "u", "password": "hunter2", "password_file": "f"}, "not both"),
        ({"username": "u", "password_file": "hunter2"}, "password_file: No such file"),
        ({"ca_file": "absent.pem"}, "ca_file absent.pem: No such file"),
        ({"ca_file": __file__}, "it is not PEM"),
        (OAUTH | {"token_url": "http://sso.example/token"}, "must start with https"),
        (OAUTH | {"token_url": "https://a:hunter2@sso.example"}, "takes no user or password"),
        (OAUTH | {"client_id": ""}, "need security.token_url, security.client_id"),
        (OAUTH | {"client_secret": "", "client_secret_file": "hunter2"}, "No such file"),
        (OAUTH | {"mechanism": "PLAIN"}, "OAUTHBEARER goes with"),
        (OAUTH | {"protocol": "SSL"}, "has no SASL"),
        (OAUTH | {"username": "u", "password": "hunter2"}, "set only one"),
        (OAUTH | {"extensions": "a=1;b\1auth=hunter2"}, "name=value pairs"),
        ({"mechanism": "OAUTHBEARER"}, "goes with one of security.token_url"),
        ({"token_provider": "no_such_module:token"}, "cannot load security.token_provider"),
    ],
)
def test_a_mistake_is_named_at_once_and_shows_no_secret(given, message):
    with pytest.raises(ValueError, match=message) as raised:
        Client("127.0.0.1:1", security=Security(**given))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "saved", [b" p\xc3\xa9 ", b" p\xc3\xa9 \n", b"\xef\xbb\xbf p\xc3\xa9 \r\n\r\n"]
)
def test_a_password_file_loses_only_its_line_ending(saved, tmp_path):
    (tmp_path / "password").write_bytes(saved)
    config = Security(username="u", password_file=str(tmp_path / "password")).client_config()
    assert config["sasl_plain_password"] == " pé "


@pytest.mark.parametrize("saved", [b"", b"user\nhunter2\n", "hunter2".encode("utf-16")])
def test_a_password_file_that_is_not_one_line_of_text_is_refused(saved, tmp_path):
    (tmp_path / "password").write_bytes(saved)
    with pytest.raises(ValueError, match=r"one line|save it as UTF-8"):
        Security(username="u", password_file=str(tmp_path / "password")).client_config()


@pytest.mark.parametrize(
    "arguments",
    [
        ["--set", "security.password=hunter2"],
        ["--set", "security.password:hunter2"],
        ["--set", "security.client_secret=hunter2"],
        ["--set", "security.pasword=hunter2"],
        ["--bootstrap", "u:hunter2@kafka:9092"],
        ["--bootstrap", "u:hunter2,more@kafka:9092"],
        ["--config", "settings.toml"],
    ],
)
def test_a_password_in_the_wrong_place_is_refused_and_not_shown(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.toml").write_text('[security]\nusername = "u"\npassword = "hunter2"')
    done = CliRunner().invoke(main, ["status", *arguments])
    assert (done.exit_code, done.output[:6], "hunter2" in done.output) == (1, "Error:", False)


def test_printing_the_settings_shows_no_secret():
    variables = {"SMCBANDIT_SECURITY_USERNAME": "ads", "SMCBANDIT_SECURITY_PASSWORD": "hunter2"}
    settings = load_settings(None, variables, {})
    for text in (repr(settings), pretty_repr(settings), str(settings.connection)):
        assert ("ads" in text, "hunter2" in text) == (True, False)


def test_a_closed_port_is_not_blamed_on_the_password():
    security = Security(username="u", password="p")
    server = f"127.0.0.1:{free_port()}"
    assert first_to_answer([server], security) == {server: "connection refused"}


def test_in_json_the_last_error_is_json_too():
    flags = ["--log-format", "json", "--set", "security.ca_file=absent.pem"]
    command = [sys.executable, "-m", "smcbandit", "run", "--bootstrap", "127.0.0.1:1", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    entry = json.loads(done.stderr)
    assert (done.returncode, entry["level"]) == (1, "critical")
    assert "absent.pem" in entry["message"]
