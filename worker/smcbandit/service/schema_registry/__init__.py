"""Reads Avro, Protobuf and JSON Schema in Confluent's framing: docs/schema-registry.md."""
