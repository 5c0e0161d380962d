import base64
import json
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from rich.pretty import pretty_repr

from local_broker import free_port
from smcbandit.service.config.loading import load_settings
from smcbandit.service.schema_registry import cache
from smcbandit.wire.codec import SchemaUnavailableError
from smcbandit.wire.events import Conversion, Impression
from smcbandit.wire.inputs import Input
from smcbandit.wire.records import PlainRecord
from tests.support.events import T0, impression
from tests.support.registry_stub import PASSWORD, USER, avro, avro_record, framed, registry_stub

GEO = 'syntax = "proto3"; package geo; message Place { string city = 1; }'
SHOWN = """syntax = "proto3";
package ads.v1;
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "common/geo.proto";
message Other { string impression_id = 1; string campaign_id = 2; string arm_id = 3; }
message Log {
  message Shown {
    enum Kind { VIEW = 0; HOVER = 1; }
    Kind kind = 1;
    string impression_id = 2;
    int64 campaign_id = 3;
    int32 arm_id = 4;
    google.protobuf.Timestamp at = 5;
    google.protobuf.BoolValue holdout = 6;
    repeated geo.Place places = 7;
    map<string, int64> numbers = 8;
  }
}"""


@pytest.fixture
def registry():
    with registry_stub() as registry:
        yield registry


@pytest.fixture
def settings(registry, tmp_path):
    def settings(mapping="", source=Input.IMPRESSIONS, **access):
        (tmp_path / "own.toml").write_text(f'[{source}]\nformat = "schema_registry"\n{mapping}')
        access = {"url": registry.url, "username": USER, "password": PASSWORD} | access
        variables = {f"SMCBANDIT_SCHEMA_REGISTRY_{k.upper()}": own for k, own in access.items()}
        return load_settings(tmp_path / "own.toml", variables, {})

    return settings


def test_avro_with_a_reference_and_logical_types(registry, settings):
    amount = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    order = avro_record("shop.Order", id=["null", "long"], total=amount)
    fields = {
        "impression_id": {"type": "string", "logicalType": "uuid"},
        "campaign_id": "long",
        "ts_ms": {"type": "long", "logicalType": "timestamp-micros"},
    }
    registry.add(1, "AVRO", order)
    registry.add(2, "AVRO", avro_record("Sale", **fields, order="shop.Order"), [("shop.Order", 1)])
    sale = {
        "impression_id": UUID(int=5),
        "campaign_id": 42,
        "ts_ms": datetime(2026, 1, 1, tzinfo=UTC),
    }
    sale["order"] = {"id": 7, "total": Decimal("19.90")}
    value = avro(2, avro_record("Sale", **fields, order=order), sale)

    mapping = 'fields = {value = "order.total", conversion_id = "order.id"}'
    decode = settings(mapping, Input.CONVERSIONS).decoder(Input.CONVERSIONS).decode
    assert decode(value) == [Conversion(str(UUID(int=5)), 42, T0, 19.9, 7)]
    assert [decode(bad)[0].reason for bad in (value[:9], b"", b"junk!")] == ["undecodable"] * 3
    assert 'set conversions.format = "json"' in decode(b'{"a": 1}')[0].detail
    assert registry.requests == 2


def test_avros_newer_types_and_a_date_that_python_cannot_hold(registry, settings):
    def schema(uuid, nanos, millis):
        key = {"type": "fixed", "name": "Id", "size": 16} | uuid
        times = {"ts_ms": {"type": "long"} | nanos, "ends": {"type": "long"} | millis}
        return avro_record("Sale", impression_id=key, campaign_id="string", **times)

    kinds = "uuid", "timestamp-nanos", "timestamp-millis"
    registry.add(1, "AVRO", schema(*({"logicalType": kind} for kind in kinds)))
    sale = {"impression_id": UUID(int=5).bytes, "campaign_id": "c", "ts_ms": T0 * 10**6}
    value = avro(1, schema({}, {}, {}), sale | {"ends": 2**63 - 1})
    decoder = settings(source=Input.CONVERSIONS).decoder(Input.CONVERSIONS)
    assert decoder.decode(value) == [Conversion(str(UUID(int=5)), "c", T0)]


@pytest.mark.parametrize("as_text", [True, False], ids=["text", "descriptors"])
def test_protobuf_with_a_reference_a_nested_message_and_defaults(
    registry, settings, tmp_path, as_text
):
    (tmp_path / "common").mkdir()
    (tmp_path / "common" / "geo.proto").write_text(GEO)
    (tmp_path / "shown.proto").write_text(SHOWN)
    flags = ["-I.", "--include_imports", "--descriptor_set_out=all", "shown.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], cwd=tmp_path, check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "all").read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for each in files:
        pool.Add(each)
    geo, shown = (base64.b64encode(each.SerializeToString()).decode() for each in files[-2:])
    registry.add(1, "PROTOBUF", GEO if as_text else geo)
    registry.add(2, "PROTOBUF", SHOWN if as_text else shown, [("common/geo.proto", 1)])

    def record(indexes, name, **fields):
        message = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"ads.v1.{name}"))()
        return framed(2, indexes + json_format.ParseDict(fields, message).SerializeToString())

    mapping = """where.kind = "VIEW"
        fields = {ts_ms = "at", context = {city = "places.0.city", age = "numbers.age"}}"""
    decode = settings(mapping).decoder(Input.IMPRESSIONS).decode
    fields = {"impression_id": "r", "campaign_id": 2**60, "at": "2026-01-01T00:00:00Z"}
    fields |= {"holdout": False, "places": [{"city": "Oslo"}], "numbers": {"age": 40}}
    context = {"city": "Oslo", "age": 40}
    assert decode(record(b"\4\2\0", "Log.Shown", **fields)) == [
        Impression("r", 2**60, 0, T0, context, holdout=False)
    ]
    assert decode(record(b"\4\2\0", "Log.Shown", **fields, kind="HOVER")) == []
    first = record(b"\0", "Other", impression_id="r", campaign_id="c", arm_id="a")
    assert settings().decoder(Input.IMPRESSIONS).decode(first) == [Impression("r", "c", "a")]
    for bad in (b"", b"\2\x7e", b"\0\xff"):
        assert decode(framed(2, bad))[0].reason == "undecodable"


def test_protobuf_with_confluents_and_googles_own_types(registry, settings):
    schema = """syntax = "proto3";
        import "confluent/type/decimal.proto"; import "google/type/money.proto";
        message Sale {
          string impression_id = 1; string campaign_id = 2;
          confluent.type.Decimal value = 3; google.type.Money unused = 4;
        }"""
    registry.add(1, "PROTOBUF", schema)
    value = framed(1, b"\0" + b"\n\1r" + b"\x12\1c" + b"\x1a\6" + b"\n\2\x07\xc6\x18\2")
    decoder = settings(source=Input.CONVERSIONS).decoder(Input.CONVERSIONS)
    assert decoder.decode(value) == [Conversion("r", "c", value=19.9)]


def as_json(schema_id):
    return framed(schema_id, json.dumps(impression(1)).encode())


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        (lambda _: {"password": "wr0ng"}, "HTTP 401.*check schema_registry.username"),
        (lambda own: {"url": f"{own.url}/wrong"}, "HTTP 404"),
        (lambda _: {"url": f"http://127.0.0.1:{free_port()}"}, "refused"),
        (lambda own: setattr(own, "trouble", 503), "HTTP 503"),
        (lambda own: own.add(1, "PROTOBUF", "message {"), "Expected message name"),
        (lambda own: own.add(1, "AVRO", '"x.Y"', [("x.Y", 9)]), "HTTP 404"),
    ],
)
def test_the_registrys_trouble_is_never_the_records_fault(registry, settings, trouble, why):
    registry.add(1, "JSON", {})
    decoder = settings(**trouble(registry) or {}).decoder(Input.IMPRESSIONS)
    with pytest.raises(SchemaUnavailableError, match=why) as raised:
        decoder.decode(as_json(1))
    assert PASSWORD not in str(raised.value)


def test_records_wait_for_a_replica_that_lags_and_not_for_junk(registry, settings, monkeypatch):
    monkeypatch.setattr(cache, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(cache, "_LAG_SECONDS", 1e9)
    registry.add(1, "JSON", {})
    own, values = settings(), [as_json(1), b"", b"x", framed(2**31, b""), as_json(2), as_json(1)]
    gate, decode = own.gates()["impressions"], own.decoder(Input.IMPRESSIONS).decode
    records = [PlainRecord(0, 0, None, value) for value in values]

    def settles_at(count):
        for _ in range(2000):
            if gate.count_readable(records) == count and registry.requests > 6:
                return True
            time.sleep(0.01)
        return False

    assert settles_at(4)
    registry.add(2, "JSON", {})
    assert settles_at(6)
    assert [type(decode(value)[0]) is Impression for value in values] == [1, 0, 0, 0, 1, 1]

    monkeypatch.setattr(cache, "_LAG_SECONDS", 0.2)
    records.append(PlainRecord(0, 0, None, as_json(3)))
    assert settles_at(7)
    assert "the registry has no schema 3" in decode(as_json(3))[0].detail


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ({"url": ""}, "needs schema_registry.url"),
        ({"url": "https://u:hunter2@registry"}, "takes no user or password"),
        ({"url": "registry:8081"}, "must start with https://"),
        ({"username": ""}, "go together"),
        ({"ca_file": "absent.pem"}, "cannot use a certificate file"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, access, message):
    with pytest.raises(ValueError, match=message) as raised:
        settings(**access).decoder(Input.IMPRESSIONS)
    assert "hunter2" not in str(raised.value)


def test_its_password_is_kept_out_of_files_flags_and_printing(settings):
    with pytest.raises(ValueError, match="SMCBANDIT_SCHEMA_REGISTRY_PASSWORD"):
        load_settings(None, {}, {"schema_registry.password": "x"})
    assert PASSWORD not in repr(settings()) + pretty_repr(settings())
