"""A broker with TLS, mutual TLS, SASL and ACLs. Its plaintext port is the tests' own way in."""

import re
import subprocess
from contextlib import closing, contextmanager
from typing import NamedTuple

from kafka import KafkaAdminClient, admin

from local_broker import PROPERTIES, free_port, local_broker
from tests.support.environment import ROOT

PASSWORD = "correct h0rse, battery=é"
PLAIN_PASSWORD = "plain-s3cret"
KEY_PASSWORD = "key-s3cret"

_SECURED = """
listeners=PLAINTEXT://127.0.0.1:{{port}},CONTROLLER://127.0.0.1:{{controller_port}},{secured}
advertised.listeners=PLAINTEXT://127.0.0.1:{{port}},{secured}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,{more}
ssl.keystore.type=PEM
ssl.keystore.location={folder}/broker.both
ssl.truststore.type=PEM
ssl.truststore.location={folder}/ca.pem
ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512,SCRAM-SHA-256,PLAIN
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={login}.scram.ScramLoginModule required;
listener.name.sasl_ssl.plain.sasl.jaas.config={login}.plain.PlainLoginModule required {plain};
listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.oauth.oauthbearer.sasl.jaas.config={login}.oauthbearer.OAuthBearerLoginModule \\
  required unsecuredLoginStringClaim_sub="broker";
listener.name.oauth.oauthbearer.connections.max.reauth.ms=3600000
listener.name.keys.sasl.enabled.mechanisms=PLAIN
listener.name.keys.plain.sasl.jaas.config={login}.plain.PlainLoginModule required {plain};
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
"""


class SecureBroker(NamedTuple):
    plaintext: str
    mutual_tls: str
    sasl: str
    oauth: str  # it takes unsigned tokens, and hangs up when they expire
    plain_only: str
    folder: object


def certify(folder, name, issuer=None, *key_options):
    signed = ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else []
    extensions = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"] if issuer else []
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-days", "2"]
    request += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *signed]
    request += [
        word for each in extensions or ["keyUsage=keyCertSign"] for word in ("-addext", each)
    ]
    command = ["openssl", *request, *(key_options or ["-nodes"])]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def documented_acls():
    """The router has the worker's rights as well, as `run --route` needs."""
    rows = re.findall(
        r"^\| (\w+) \| (.*`) \| (.*) \|$", (ROOT / "docs/security.md").read_text(), re.M
    )
    for who, resources, operations in rows:
        kind = admin.ResourceType.GROUP if "group" in resources else admin.ResourceType.TOPIC
        for user in [who, *["router"] * (who == "worker")]:
            for name in re.findall(r"`(.*?)`", resources):
                for operation in operations.replace("Configs", "_configs").upper().split(", "):
                    yield admin.ACL(
                        f"User:{user}",
                        "*",
                        admin.ACLOperation[operation],
                        admin.ACLPermissionType.ALLOW,
                        admin.ResourcePattern(kind, name),
                    )


@contextmanager
def secure_broker(folder):
    for authority in ("ca", "stranger-ca"):
        certify(folder, authority)
    certify(folder, "broker", "ca")
    certify(folder, "stranger", "stranger-ca")
    certify(folder, "worker", "ca", "-passout", f"pass:{KEY_PASSWORD}")
    (folder / "broker.both").write_text(
        (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    )
    ports = [free_port() for _ in range(5)]
    names = "SSL", "SASL_SSL", "OAUTH", "KEYS"
    properties = PROPERTIES + _SECURED.format(
        secured=",".join(
            f"{k}://127.0.0.1:{port}" for k, port in zip(names, ports[1:], strict=True)
        ),
        more="OAUTH:SASL_SSL,KEYS:SASL_SSL",
        folder=folder,
        login="org.apache.kafka.common.security",
        plain=f'user_operator="{PLAIN_PASSWORD}"',
    )
    broker = SecureBroker(*(f"127.0.0.1:{port}" for port in ports), folder)
    with local_broker(folder / "kafka", ports[0], properties):
        with closing(KafkaAdminClient(bootstrap_servers=broker.plaintext)) as client:
            users = {"worker": 512, "router": 512, "nobody": 512, "client": 256}
            for user, bits in users.items():
                upsertion = admin.UserScramCredentialUpsertion(user, f"SCRAM-SHA-{bits}", PASSWORD)
                client.alter_user_scram_credentials([upsertion])
            assert not client.create_acls(list(documented_acls()))["failed"]
        yield broker
