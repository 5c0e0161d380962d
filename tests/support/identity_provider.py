"""An OAuth token endpoint on loopback. Its tokens are unsigned, as a test broker takes them."""

import base64
import json
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, unquote_plus

from tests.support.http_server import answering_in_json

CLIENT_SECRET = "oauth s3cret:+é"


def unsigned_token(subject, expiry):
    parts = {"alg": "none"}, {"sub": subject, "iat": int(expiry) - 100, "exp": expiry}
    encoded = (base64.urlsafe_b64encode(json.dumps(each).encode()).decode() for each in parts)
    return "".join(f"{each.rstrip('=')}." for each in encoded)


def short_token():
    """A token provider, as a user would write one."""
    return unsigned_token("client", expiry := time.time() + 3), expiry


class Issuer:
    def __init__(self, lifetime_s):
        self.lifetime_s, self.url, self.is_down = lifetime_s, None, False
        self.tokens, self.forms, self.first_expiry = [], [], None

    def answer(self, path, headers, body):
        authorization, form = headers["Authorization"], dict(parse_qsl(body))
        name, secret = map(unquote_plus, base64.b64decode(authorization[6:]).decode().split(":"))
        if self.is_down:
            return 503, {}
        if (secret, form["grant_type"]) != (CLIENT_SECRET, "client_credentials"):
            return 401, {"error": "invalid_client"}
        expiry = time.time() + (-50 if form.get("scope") == "expired" else self.lifetime_s)
        self.first_expiry = self.first_expiry or expiry
        self.tokens.append(unsigned_token(name, expiry))
        self.forms.append(form)
        return 200, {"access_token": self.tokens[-1], "expires_in": self.lifetime_s}


@contextmanager
def identity_provider(lifetime_s):
    issuer = Issuer(lifetime_s)
    with answering_in_json(issuer.answer) as address:
        issuer.url = f"{address}/token"
        yield issuer
