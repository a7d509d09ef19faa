"""Reads Avro, Protobuf and JSON Schema messages, each by the schema it was written with."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import httpx2
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from fastavro import schemaless_reader
from google.protobuf.empty_pb2 import Empty
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass
from pydantic_core import to_json

from dataflows.decoding.columns import Problems
from dataflows.errors import OddwatchError
from dataflows.settings.kinds import revealed
from dataflows.settings.operation import RegistrySettings

_HEADER = 5  # bytes: a zero, and the schema's id
_SCHEMA_NOT_FOUND = 40403
_DEFAULTS = {"timeout": 3, "max.retries": 2, "retries.max.wait.ms": 2000}

ToJson = Callable[[bytes], bytes]


class Registry:
    """The client's deserialisers prepare each schema once. Calling them for every message would
    be many times slower, and for Protobuf would need generated classes.
    """

    def __init__(self, settings: RegistrySettings) -> None:
        assert settings.url is not None
        options: dict[str, Any] = revealed(settings.options)
        options |= {
            name: int(text)
            for name, text in options.items()
            if text.isdecimal() and _is_number(name)
        }
        try:
            self._client = SchemaRegistryClient(
                _DEFAULTS | options | {"url": settings.url.reveal()}
            )
        except (ValueError, TypeError) as error:
            # Its complaint about an address quotes the address, which may hold a password.
            cause = "registry.url must start with http" if "Invalid url" in str(error) else error
            raise OddwatchError(f"could not use [registry]: {cause}") from None
        self._readers: dict[bytes, ToJson] = {}

    def unwrap(self, payloads: list[bytes]) -> tuple[list[bytes], Problems]:
        """Plain JSON passes as it is."""
        plain, problems, unknown = list(payloads), Problems(), set()
        for row, payload in enumerate(payloads):
            header = payload[:_HEADER]
            if (read := self._readers.get(header)) is None:
                if not header.startswith(b"\0"):
                    continue
                if header in unknown or (read := self._reader(header)) is None:
                    unknown.add(header)
                    plain[row], problems[row] = b"", "its schema is not in the registry"
                    continue
                self._readers[header] = read
            try:
                plain[row] = read(payload)
            except Exception:  # bytes that are not what their schema says fail in any way at all
                plain[row], problems[row] = b"", "does not match its schema"
        return plain, problems

    def _reader(self, header: bytes) -> ToJson | None:
        number = int.from_bytes(header[1:])
        if len(header) < _HEADER or number >= 2**31:
            return None
        with _registry_errors(number):
            try:
                schema = self._client.get_schema(number)
            except SchemaRegistryError as error:
                if error.error_code == _SCHEMA_NOT_FOUND:
                    return None
                raise
            if schema.schema_type == "JSON":
                return lambda payload: payload[_HEADER:]
            if schema.schema_type == "PROTOBUF":
                self._client.clear_caches()  # which do not tell the formats of a schema apart
                return self._protobuf(self._client.get_schema(number, fmt="serialized"))
            return self._avro(schema)

    def _avro(self, schema: Schema) -> ToJson:
        parsed = AvroDeserializer(self._client)._get_parsed_schema(schema)
        fields = parsed.get("fields", ()) if isinstance(parsed, dict) else ()
        renamed = [(old, field["name"]) for field in fields for old in field.get("aliases", ())]

        def read(payload: bytes) -> bytes:
            record: Any = schemaless_reader(io.BytesIO(payload[_HEADER:]), parsed, None)
            for old, new in renamed:
                record.setdefault(old, record[new])
            return to_json(record, bytes_mode="hex", inf_nan_mode="strings")

        return read

    def _protobuf(self, schema: Schema) -> ToJson:
        confluent = ProtobufDeserializer(Empty, schema_registry_client=self._client)
        file, pool = confluent._get_parsed_schema(schema)
        as_dict = partial(
            MessageToDict,
            always_print_fields_with_no_presence=True,  # or an amount of 0 would be missing
            preserving_proto_field_name=True,
            descriptor_pool=pool,
        )

        @cache
        def kind(*indexes: int) -> Any:
            described = confluent._get_message_desc(pool, pool.FindFileByName(file.name), indexes)
            return GetMessageClass(described)

        def read(payload: bytes) -> bytes:
            body = (frame := SchemaId("PROTOBUF")).from_bytes(io.BytesIO(payload))
            return to_json(as_dict(kind(*frame.message_indexes or ()).FromString(body.read())))

        return read


def _is_number(option: str) -> bool:
    return option.endswith(("timeout", "retries", ".ms", ".sec", "capacity"))


@contextmanager
def _registry_errors(number: int) -> Iterator[None]:
    """The messages are not at fault, so they must not become dead letters."""
    try:
        yield
    except (SchemaRegistryError, OAuthTokenError, httpx2.HTTPError) as error:
        cause = (
            f"HTTP {error.http_status_code}" if isinstance(error, SchemaRegistryError) else error
        )
        raise OddwatchError(
            f"could not fetch schema {number} from the registry: {cause}. Check [registry]"
        ) from None
