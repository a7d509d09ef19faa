"""Recognises the envelopes of Debezium and Kafka Connect, and finds fields inside them."""

import json
import re
from typing import Any, Literal, NamedTuple

from dataflows.core.values import InvalidValueError
from dataflows.decoding.json_records import Record, lookup

Form = Literal["plain", "debezium", "flattened"]
NO_EVENT = "d", "t", "m"  # a deletion, a truncation, and a message in the database's log
UPDATE = "u"
OPERATIONS = ("c", "r", UPDATE, *NO_EVENT)
PARTS = "after", "before", "source"
FLATTENED = "__op", "__deleted"
# Connect's envelope and a heartbeat have no other keys than these.
BARE_KEYS = {"schema", "payload", "ts_ms"}
SIGNS = {"op", "payload", "ts_ms", *FLATTENED}  # a message without any of them is plain
_OF_DEBEZIUM = re.compile(r"(after|before|source|transaction)\.|(op|ts_[mun]s)$")
_BEFORE_PAYLOAD = re.compile(r'[{,]\s*"(schema|payload)"\s*:\s*')


class Envelope(NamedTuple):
    """A message, and how it wraps its record. A plain message is its own record."""

    body: Record  # without Connect's envelope
    form: Form = "plain"
    from_connect: bool = False
    schema: Record | None = None  # of the body
    is_tombstone: bool = False

    @classmethod
    def of(cls, message: Record) -> "Envelope":
        body, schema = message.get("payload"), message.get("schema")
        wrapped = message.keys() == {"schema", "payload"}
        if not (wrapped and isinstance(body, dict | None) and isinstance(schema, dict | None)):
            return cls(message, _form(message))
        return cls(body or {}, _form(body or {}), True, schema, body is None)

    @property
    def _operation(self) -> Any:
        return self.body.get("op" if self.form == "debezium" else "__op")

    @property
    def holds_no_event(self) -> bool:
        """Whether it is a deletion, a truncation or a heartbeat."""
        deleted = self.form == "flattened" and self.body.get("__deleted") in ("true", True)
        return deleted or self._operation in NO_EVENT or self.body.keys() == {"ts_ms"}

    @property
    def is_update(self) -> bool:
        return self._operation == UPDATE and not self.holds_no_event

    def path(self, name: str) -> str:
        """Return where in the body a field is, whether named by its column or its full path.

        >>> envelope = Envelope({}, "debezium", from_connect=True)
        >>> [envelope.path(name) for name in ("amount", "payload.after.amount", "source.ts_ms")]
        ['after.amount', 'after.amount', 'source.ts_ms']
        """
        name = name.removeprefix("payload.") if self.from_connect else name
        in_row = self.form == "debezium" and not _OF_DEBEZIUM.match(name)
        return f"after.{name}" if in_row else name

    def get(self, name: str) -> Any:
        return lookup(self.body, self.path(name))

    def declared(self, path: str) -> Record:
        """Return what the schema says of a field, which may be nothing."""
        found = self.schema or {}
        for key in path.split("."):
            inner = found.get("fields")
            listed = (f for f in inner if isinstance(f, dict)) if isinstance(inner, list) else ()
            found = next((field for field in listed if field.get("field") == key), {})
        return found


def _form(body: Record) -> Form:
    if body.get("op") in OPERATIONS and any(isinstance(body.get(part), dict) for part in PARTS):
        return "debezium"
    return "plain" if all(body.get(key) is None for key in FLATTENED) else "flattened"


def around_payload(message: bytes) -> tuple[bytes, bytes]:
    """Return the text before and after the payload of Connect's envelope."""
    text, end = message.decode(), 0
    while key := _BEFORE_PAYLOAD.search(text, end):
        _, end = json.JSONDecoder().raw_decode(text, key.end())
        if key[1] == "payload":
            return text[: key.end()].encode(), text[end:].encode()
    raise InvalidValueError("its keys are escaped")
