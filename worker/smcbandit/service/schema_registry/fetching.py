"""Asks the registry for a schema and those that it refers to, and makes a parser of them."""

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from smcbandit.service.schema_registry.access import RegistryAccess
from smcbandit.service.schema_registry.avro import avro_parser
from smcbandit.service.schema_registry.cache import Parse
from smcbandit.service.schema_registry.protobuf import protobuf_parser
from smcbandit.wire.codec import SchemaUnavailableError, parser

_NO_SUCH_SCHEMA = 40403  # a bare 404 is more likely from a wrong address
_PATIENCE = {"timeout": 5, "max.retries": 0}  # the cache tries again


class Fetcher:
    def __init__(self, access: RegistryAccess) -> None:
        self._url = access.url
        try:
            self._client = SchemaRegistryClient(access.client_config() | _PATIENCE)
        except OSError as error:
            raise ValueError(f"cannot use a certificate file of schema_registry: {error}") from None

    def parser_of(self, schema_id: int) -> Parse | None:
        """None only if the registry itself says that it has no such schema. Any other trouble is
        not the record's fault, and raises SchemaUnavailableError."""
        schema = None
        try:
            schema = self._client.get_schema(schema_id)
            return self._compile(schema)
        except SchemaRegistryError as error:
            if error.error_code == _NO_SUCH_SCHEMA and schema is None:
                return None
            is_refused = error.http_status_code in (401, 403)
            why = f"HTTP {error.http_status_code}, {error.error_message!s:.200}"
            why += "; check schema_registry.username and its password" * is_refused
        except Exception as error:  # of the network, or of any of three parsers
            why = f"{type(error).__name__}: {error!s:.400}"
        raise SchemaUnavailableError(f"cannot get schema {schema_id} from {self._url}: {why}")

    def _compile(self, schema: Schema) -> Parse:
        if schema.schema_type == "JSON":
            return parser("json")
        imports: dict[str, str] = {}
        self._gather(schema, imports)
        make = protobuf_parser if schema.schema_type == "PROTOBUF" else avro_parser
        return make(schema.schema_str or "", imports)

    def _gather(self, schema: Schema, imports: dict[str, str]) -> None:
        """By name, each after those that it needs."""
        for own in schema.references or ():
            if own.name not in imports:
                found = self._client.get_version(own.subject, own.version, deleted=True).schema  # type: ignore[arg-type]
                self._gather(found, imports)
                imports[own.name or ""] = found.schema_str or ""
