"""Writes the JSON Schemas of the messages: `python -m smcbandit.wire.schemas FOLDER`."""

import sys
from pathlib import Path

import msgspec

from smcbandit.wire.decisions import Decision
from smcbandit.wire.events import Click, Conversion, Impression
from smcbandit.wire.rejections import Rejection
from smcbandit.wire.spec import Spec

MESSAGES: dict[str, object] = {
    "impression": Impression | list[Impression],
    "click": Click | list[Click],
    "conversion": Conversion | list[Conversion],
    "decision": Decision,
    "campaign": Spec,
    "rejection": Rejection,
}


def schema_files() -> dict[str, bytes]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": pretty(dialect | msgspec.json.schema(kind))
        for name, kind in MESSAGES.items()
    }


def pretty(schema: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(schema, order="sorted"), indent=2) + b"\n"


if __name__ == "__main__":
    for file_name, content in schema_files().items():
        (Path(sys.argv[1]) / file_name).write_bytes(content)
