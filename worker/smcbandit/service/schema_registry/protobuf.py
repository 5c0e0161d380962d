"""Reads Protobuf by a schema alone, with no generated classes."""

import base64
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from smcbandit.service.schema_registry.cache import Parse

_OWN_FILE = "smcbandit-schema.proto"
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_IMPORT = re.compile(
    r'\bimport\s+(?:public\s+|weak\s+)?["\']((?:google|confluent)/[\w/]+)\.proto["\']'
)

Files = dict[str, FileDescriptorProto]  # by name, each after those that it imports


def protobuf_parser(text: str, imports: Mapping[str, str]) -> Parse:
    files: Files = {}
    for name, source in {**imports, _OWN_FILE: text}.items():
        if name not in files:
            files[name] = _described(source, files)
            files[name].name = name
    pool = descriptor_pool.DescriptorPool()
    for each in files.values():
        pool.Add(each)

    @cache
    def message_class(indexes: tuple[int, ...]) -> Any:
        names, siblings = [files[_OWN_FILE].package], files[_OWN_FILE].message_type
        for index in indexes:
            names.append(siblings[index].name)
            siblings = siblings[index].nested_type
        return message_factory.GetMessageClass(
            pool.FindMessageTypeByName(".".join(names).strip("."))
        )

    def parse(payload: bytes) -> Any:
        """It starts by saying which of the file's messages it is. No index means the first."""
        count = next(numbers := _varints(rest := iter(payload)))
        indexes = tuple(next(numbers) for _ in range(count)) or (0,)
        return _plain(message_class(indexes).FromString(bytes(rest)))

    return parse


def _described(source: str, files: Files) -> FileDescriptorProto:
    """Adds the built-in files that it imports. Some registries keep what a client sent, a
    descriptor in base64, but most give the text."""
    if _BASE64.fullmatch(source):
        described = FileDescriptorProto.FromString(base64.b64decode(source))
        for name in described.dependency:
            _add_built_in(name.removesuffix(".proto"), files)
        return described
    for name in _IMPORT.findall(source):
        _add_built_in(name, files)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _OWN_FILE).write_text(source, encoding="utf-8")
        Path(folder, "in").write_bytes(FileDescriptorSet(file=files.values()).SerializeToString())
        flags = ["--proto_path=.", "--descriptor_set_in=in", "--descriptor_set_out=out"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *flags, _OWN_FILE]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
        if done.returncode:
            raise ValueError(done.stderr.strip())
        return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file[0]


def _add_built_in(name: str, files: Files) -> None:
    """A registry lists no reference for Google's and Confluent's own types."""

    def add(file: FileDescriptor) -> None:
        for each in file.dependencies:
            add(each)
        files.setdefault(file.name, FileDescriptorProto.FromString(file.serialized_pb))

    if f"{name}.proto" not in files and re.fullmatch(r"(google|confluent)(/\w+)+", name):
        package = "confluent_kafka.schema_registry." * name.startswith("confluent/")
        add(import_module(f"{package}{name.replace('/', '.')}_pb2").DESCRIPTOR)


def _varints(data: Iterator[int]) -> Iterator[int]:
    """Zigzag-encoded, and never negative here."""
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            yield number >> 1
            number = shift = 0
    raise ValueError("it ends before its message begins")


def _plain(message: Any) -> Any:
    """Unlike Protobuf's own JSON, this keeps 64-bit numbers as numbers."""
    kind = message.DESCRIPTOR
    if kind.full_name == "confluent.type.Decimal":
        return Decimal(int.from_bytes(message.value, signed=True)).scaleb(-message.scale)
    if kind.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if kind.file.package == "google.protobuf" and kind.name != "Any":
        return json_format.MessageToDict(message)
    return {
        field.name: _values(field, getattr(message, field.name))
        for field in kind.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _values(field: FieldDescriptor, given: Any) -> Any:
    if not field.is_repeated:
        return _value(field, given)
    if field.message_type and field.message_type.GetOptions().map_entry:
        of_value = field.message_type.fields_by_name["value"]
        return {str(key): _value(of_value, own) for key, own in given.items()}
    return [_value(field, own) for own in given]


def _value(field: FieldDescriptor, given: Any) -> Any:
    if field.message_type:
        return _plain(given)
    named = field.enum_type and field.enum_type.values_by_number.get(given)
    return named.name if named else given
