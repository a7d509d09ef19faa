"""Reads Avro, Protobuf and JSON Schema messages, each by the schema it was written with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx2
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import OAuthTokenError, SchemaRegistryError

from dataflows.core.errors import OddwatchError
from dataflows.decoding.avro import avro_reader
from dataflows.decoding.columns import Problems
from dataflows.decoding.protobuf import protobuf_reader
from dataflows.settings.operation import RegistrySettings
from dataflows.settings.value_types import revealed, without_secrets

_HEADER = 5  # bytes: a zero, and the schema's id
_NOT_FOUND = 40401, 40402, 40403  # a subject, a version, a schema
_UNKNOWN, _UNUSABLE = "its schema is not in the registry", "its schema cannot be parsed"
_DEFAULTS = {"timeout": 3, "max.retries": 2, "retries.max.wait.ms": 2000}

ToJson = Callable[[bytes], bytes]


class Registry:
    """Prepares one reader for each schema, which is faster than the client's deserialisers."""

    def __init__(self, settings: RegistrySettings) -> None:
        assert settings.url is not None
        given = revealed(settings.options)
        options = _DEFAULTS | {name: _typed(name, text) for name, text in given.items()}
        try:
            self._client = SchemaRegistryClient(options | {"url": settings.url.reveal()})
        except (ValueError, TypeError) as error:
            # The client's complaint quotes the address, which may hold a password.
            cause = without_secrets(str(error), given.values())
            cause = "registry.url must start with http" if "Invalid url" in str(error) else cause
            raise OddwatchError(f"could not use [registry]: {cause}") from None
        self._readers: dict[bytes, ToJson | str] = {}  # by header; text says why there is none

    def unwrap(self, payloads: list[bytes]) -> tuple[list[bytes], Problems]:
        """Convert framed payloads to JSON. Those that are not framed pass unchanged."""
        plain, problems, readers = list(payloads), Problems(), self._readers
        for row, payload in enumerate(payloads):
            header = payload[:_HEADER]
            if (read := readers.get(header)) is None:
                if not header.startswith(b"\0"):
                    continue
                read = readers[header] = self._reader(header)
            if isinstance(read, str):
                plain[row], problems[row] = b"", read
                continue
            try:
                plain[row] = read(payload)
            except Exception:  # a malformed body can raise any exception
                plain[row], problems[row] = b"", "does not match its schema"
        # An unknown schema may yet be registered.
        self._readers = {header: read for header, read in readers.items() if read != _UNKNOWN}
        return plain, problems

    def _reader(self, header: bytes) -> ToJson | str:
        number = int.from_bytes(header[1:])
        if len(header) < _HEADER or number >= 2**31:
            return _UNKNOWN
        with _registry_errors(number):
            try:
                schema, form = self._client.get_schema(number), None
                if schema.schema_type == "JSON":
                    return lambda payload: payload[_HEADER:]
                if schema.schema_type == "PROTOBUF":
                    self._client.clear_caches()  # they ignore the format that was asked for
                    schema = self._client.get_schema(number, fmt=(form := "serialized"))
                references = self._references(schema, form, set())
            except SchemaRegistryError as error:
                if error.error_code in _NOT_FOUND:
                    return _UNKNOWN
                raise
        try:
            if form:
                return protobuf_reader(schema.schema_str or "", references)
            read_body = avro_reader(schema.schema_str or "", references)
        except OSError:
            raise  # this host is at fault, not the schema
        except Exception:  # each parser has errors of its own
            return _UNUSABLE
        return lambda payload: read_body(payload[_HEADER:])

    def _references(self, schema: Schema, form: str | None, seen: set[str]) -> dict[str, str]:
        """Fetch the schemas that `schema` uses, by name and in dependency order."""
        found: dict[str, str] = {}
        for reference in schema.references or ():
            name, subject, version = reference.name, reference.subject, reference.version
            if name and subject and version and name not in seen:
                seen.add(name)
                used = self._client.get_version(subject, version, True, form).schema
                found |= self._references(used, form, seen) | {name: used.schema_str or ""}
        return found


def _typed(option: str, text: str) -> int | str:
    is_number = option.endswith(("timeout", "retries", ".ms", ".sec", "capacity"))
    return int(text) if is_number and text.isdecimal() else text


@contextmanager
def _registry_errors(number: int) -> Iterator[None]:
    """Stop the run when the registry fails: the messages must not become dead letters."""
    try:
        yield
    except (SchemaRegistryError, OAuthTokenError, httpx2.HTTPError) as error:
        cause = str(error)
        if isinstance(error, SchemaRegistryError):
            cause = f"HTTP {error.http_status_code}"
        raise OddwatchError(
            f"could not fetch schema {number} from the registry: {cause}. Check [registry]"
        ) from None
