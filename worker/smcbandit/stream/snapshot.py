"""A task's state as bytes: a header with a version and a checksum, then MessagePack."""

import struct
from dataclasses import dataclass
from typing import Any, get_origin

import msgpack
import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from smcbandit.stream.state import TaskState

FORMAT = 1
_MAGIC = b"SMCBCKPT"
_HEADER = struct.Struct(">8sIQ")  # magic, format, and a checksum of the rest seeded by it


class DamagedSnapshotError(Exception):
    """An older snapshot may serve instead."""


class NewerFormatError(Exception):
    """Only a newer release can go on from here."""


@dataclass
class Snapshot:
    origin: dict[str, str]  # what the offsets refer to: cluster, topics and partition
    state: TaskState


def encode(snapshot: Snapshot) -> bytes:
    plain = msgspec.to_builtins(snapshot, builtin_types=(bytes,), enc_hook=_to_plain)
    body: bytes = msgpack.packb(plain)
    return _HEADER.pack(_MAGIC, FORMAT, xxh3_64_intdigest(body, FORMAT)) + body


def decode(data: bytes) -> Snapshot:
    if len(data) < _HEADER.size or not data.startswith(_MAGIC):
        raise DamagedSnapshotError("it does not start as a checkpoint does")
    _, version, checksum = _HEADER.unpack_from(data)
    body = memoryview(data)[_HEADER.size :]
    if xxh3_64_intdigest(body, version) != checksum:
        raise DamagedSnapshotError("its checksum does not match")
    if version != FORMAT:
        raise NewerFormatError(f"it has format {version}, and this release reads format {FORMAT}")
    plain = msgpack.unpackb(body, strict_map_key=False, use_list=False)
    return msgspec.convert(plain, Snapshot, builtin_types=(bytes,), dec_hook=_from_plain)


def _to_plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "shape": value.shape, "data": value.tobytes()}
    if isinstance(value, np.random.Generator):
        # As JSON, because its state has integers too wide for MessagePack.
        return msgspec.json.encode(value.bit_generator.state)
    raise NotImplementedError(f"cannot checkpoint a {type(value).__name__}")


def _from_plain(kind: type, plain: Any) -> object:
    if get_origin(kind) is np.ndarray:
        return np.frombuffer(plain["data"], plain["dtype"]).reshape(plain["shape"]).copy()
    generator = np.random.default_rng(0)
    generator.bit_generator.state = msgspec.json.decode(plain)
    return generator
