"""The part of a Schema Registry's REST interface that readers use, and records in its framing."""

import base64
import io
import json
import struct
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import fastavro

from tests.support.http_server import answering_in_json

USER, PASSWORD = "reader", "registry s3cret:/"


class Registry:
    def __init__(self):
        self.url, self.trouble, self.requests = None, None, 0  # trouble is an HTTP status
        self.answers = {}

    def add(self, schema_id, kind, schema, references=()):
        """It is also version 1 of a subject named after its id. `references` are names and ids."""
        links = [{"name": name, "subject": f"s/{n}", "version": 1} for name, n in references]
        answer = {"schema": schema if isinstance(schema, str) else json.dumps(schema)}
        answer |= {"references": links} | ({} if kind == "AVRO" else {"schemaType": kind})
        self.answers[f"/schemas/ids/{schema_id}"] = answer
        place = {"id": schema_id, "subject": f"s/{schema_id}", "version": 1}
        self.answers[f"/subjects/s/{schema_id}/versions/1"] = answer | place

    def answer(self, url, headers, body):
        path, authorization = unquote(urlsplit(url).path), headers["Authorization"]
        self.requests += 1
        if self.trouble:
            return self.trouble, {"message": "not now"}
        if authorization != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            return 401, {"error_code": 401, "message": "Unauthorized"}
        if path in self.answers:
            return 200, self.answers[path]
        return 404, {
            "error_code": 40403 if path.startswith("/schemas/") else 404,
            "message": "None",
        }


@contextmanager
def registry_stub():
    registry = Registry()
    with answering_in_json(registry.answer) as registry.url:
        yield registry


def framed(schema_id, payload):
    return struct.pack(">bI", 0, schema_id) + payload


def avro_record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": k, "type": v} for k, v in fields.items()],
    }


def avro(schema_id, schema, event):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, event)
    return framed(schema_id, body.getvalue())
