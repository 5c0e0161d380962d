"""A decoder for Avro in Confluent's framing: a zero byte, a schema id, and then the record.

It needs fastavro. Save each schema that producers use as `avro/ID.avsc` beside this file; a schema
registry serves them at /schemas/ids/ID/schema.
"""

import io
import json
import struct
from functools import cache
from pathlib import Path
from typing import Any

import fastavro

SCHEMAS = Path(__file__).with_name("avro")
_FRAME = struct.Struct(">bI")


def decode(value: bytes) -> Any:
    magic, schema_id = _FRAME.unpack_from(value)
    if magic != 0:
        raise ValueError("it does not start with Confluent's zero byte")
    return fastavro.schemaless_reader(io.BytesIO(value[_FRAME.size :]), _schema(schema_id))


@cache
def _schema(schema_id: int) -> Any:
    return fastavro.parse_schema(json.loads((SCHEMAS / f"{schema_id}.avsc").read_bytes()))
