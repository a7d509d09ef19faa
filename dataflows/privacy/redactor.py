"""Replaces sensitive values with keyed hashes, and masks card numbers."""

import hashlib
import hmac
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.batches import Alert, Outcome
from dataflows.core.errors import OddwatchError
from dataflows.core.events import Rejection
from dataflows.core.expressions import Expression
from dataflows.core.values import (
    LONGEST_TEXT,
    InvalidValueError,
    iso_time,
    number_of,
    text_of,
    time_of,
)
from dataflows.decoding.envelopes import Envelope
from dataflows.decoding.json_records import Record, parse_one
from dataflows.privacy.card_numbers import MAY_HOLD_ONE, masked
from dataflows.privacy.control_characters import quoted
from dataflows.settings import Settings
from detectors.arrays import Floats

_SHORTEST_KEY = 16
_HASH_LENGTH = 32
_SMALLEST_CARD_NUMBER = 1e12
# A token is a space, a digest and the text to show. Values are trimmed, so none looks like one.
_TOKEN, _DIGEST_LENGTH = " ", 8


class Redactor:
    """Redacts in two stages: to tokens for the state, and to their shown text for outputs."""

    def __init__(self, settings: Settings) -> None:
        privacy, self._fields = settings.privacy, settings.events
        self._id, self._label_id = settings.events.id, settings.labels.id_field
        self._notation, self._not_cards = settings.input.notation, set(privacy.not_cards)
        self.is_sensitive = lru_cache(1024)(settings.is_sensitive)
        self._key = privacy.key.reveal().encode() if privacy.key and privacy.sensitive else b""
        if privacy.sensitive and len(self._key) < _SHORTEST_KEY:
            raise OddwatchError(f"privacy.key must have at least {_SHORTEST_KEY} characters")

    def __call__(self, outcome: Outcome) -> Outcome:
        rejections = list(map(self._dead_letter, outcome.batch.rejections))
        batch = replace(outcome.batch, rejections=rejections)
        return replace(outcome, batch=batch, alerts=list(map(self._for_output, outcome.alerts)))

    def _hash(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()[:_HASH_LENGTH]

    def shown(self, field: str | None, value: Any) -> Any:
        """Return what outputs show for a value or its token."""
        if _is_token(value):
            return value[len(_TOKEN) + _DIGEST_LENGTH :]
        if value is None or self.is_sensitive(field):
            return value and self._hash(value)
        if field in self._not_cards:
            return value
        text = value if isinstance(value, str) else f"{value:.0f}"
        return value if (safe := masked(text)) == text else safe

    def token(self, field: str | None, value: Any) -> Any:
        """Return a form that is safe to store, and tells apart cards that are masked alike."""
        if _is_token(value) or (shown := self.shown(field, value)) == value:
            return value
        if self.is_sensitive(field):
            return _token_of_hash(shown)
        digest = hashlib.blake2b(str(value).encode(), digest_size=_DIGEST_LENGTH // 2)
        return f"{_TOKEN}{digest.hexdigest()}{shown}"

    def matching_tokens(self, field: str, value: str) -> list[str]:
        """Return the tokens that `value` may mean: analysts know sensitive values by their hash."""
        is_hash = self.is_sensitive(field) and re.fullmatch(f"[0-9a-f]{{{_HASH_LENGTH}}}", value)
        return [self.token(field, value), *([_token_of_hash(value)] if is_hash else [])]

    def tokens(self, values: dict[str, str]) -> dict[str, str]:
        return {field: self.token(field, value) for field, value in values.items()}

    def storable(self, alert: Alert) -> Alert:
        """Return the alert with tokens in place of the values that may not be shown."""
        return self._map_values(alert, self.token)

    def texts(self, field: str | None, values: pa.Array) -> pa.Array:
        """Apply `shown` to a column of text."""
        if self.is_sensitive(field):
            return pa.array(map(self._hash, values.to_pylist()), pa.string())
        rows = pc.match_substring_regex(values, MAY_HOLD_ONE)
        safe = [self.shown(field, value) for value in values.filter(rows).to_pylist()]
        return pc.replace_with_mask(values, rows, pa.array(safe, pa.string())) if safe else values

    def storable_texts(self, expression: Expression, values: pa.Array) -> pa.Array:
        """Apply `token` to the column of text that an expression gave."""
        field = next(filter(self.is_sensitive, expression.names), expression.field)
        is_sensitive = self.is_sensitive(field)
        rows = pc.match_substring_regex(values, "." if is_sensitive else MAY_HOLD_ONE)
        safe = [self.token(field, value) for value in values.filter(rows).to_pylist()]
        return pc.replace_with_mask(values, rows, pa.array(safe, pa.string())) if safe else values

    def numbers(self, field: str, values: Floats) -> pa.Array:
        """Convert to Arrow, with nulls in place of NaN and of card numbers."""
        hidden = np.isnan(values)
        for row in np.flatnonzero(np.abs(values) >= _SMALLEST_CARD_NUMBER):
            hidden[row] = isinstance(self.shown(field, values[row]), str)
        return pa.array(values, mask=hidden)

    def _for_output(self, alert: Alert) -> Alert:
        redacted = self._map_values(alert, self.shown)
        # These ids are unkeyed hashes of the event's id, so they could confirm a guess at it.
        if self.is_sensitive(self._id):
            for key in {"alert_id", "first_alert_id", "case_id", "storm_id"} & alert.keys():
                redacted[key] = self._hash(alert[key])[: len(alert[key])]
        return redacted

    def _map_values(self, alert: Alert, change: Callable[[str | None, Any], Any]) -> Alert:
        """Apply `change` to every value that came from an event."""
        message, reasons = alert["message"], []
        for reason in alert["reasons"]:
            field, value = reason["feature"], reason["value"]
            if _is_small_number(value) and _is_small_number(reason["typical"]):  # as nearly all are
                reasons.append(reason)
                continue
            source = field if isinstance(value, str) or field in self._not_cards else None
            changed = {"value": change(source, value), "typical": change(None, reason["typical"])}
            if isinstance(value, str):
                message = message.replace(quoted(value), quoted(self.shown(source, value)))
            reasons.append(reason | changed)
        redacted = alert | {
            "event_id": change(self._id, alert["event_id"]),
            "entities": {name: change(name, text) for name, text in alert["entities"].items()},
            "message": masked(message),
            "reasons": reasons,
        }
        redacted |= {
            key: change(None, alert[key]) for key in ("amount", "currency") if key in alert
        }
        if "context" in alert:
            redacted["context"] = {
                name: change(name, text) for name, text in alert["context"].items()
            }
        if "event_ids" in alert:
            redacted["event_ids"] = [change(self._id, text) for text in alert["event_ids"]]
        if "worst" in alert:
            redacted["worst"] = [self._map_values(inner, change) for inner in alert["worst"]]
        if links := alert.get("links"):
            redacted["links"] = [k | {"value": change(k["field"], k["value"])} for k in links]
        if drivers := alert.get("drivers"):
            redacted["drivers"] = [d | {"group": change(alert["by"], d["group"])} for d in drivers]
        return redacted

    def _dead_letter(self, rejection: Rejection) -> Rejection:
        """Cut a rejected message down to its valid id, time and amount: it may hold anything."""
        if rejection.payload is None:
            return rejection
        try:
            record = parse_one(rejection.payload, exact=True)
        except InvalidValueError:
            return replace(rejection, payload=None)
        return replace(rejection, payload=orjson.dumps(self._safe_fields(record, rejection)))

    def _safe_fields(self, record: Record, rejection: Rejection) -> Record:
        events, notation = self._fields, self._notation
        readers: dict[str | None, Callable[[Any], Any]] = {
            events.id: lambda value: self.shown(self._id, text_of(value)[:LONGEST_TEXT]),
            events.time: lambda value: iso_time(time_of(value, notation.order)),
            events.amount: lambda value: self.shown(None, number_of(value, mark=notation.mark)),
        }
        if rejection.label:
            readers = {self._label_id: readers[events.id]} if events.id else {}
        safe = {}
        for name, read in readers.items():
            if (
                name
                and name != rejection.field
                and (value := Envelope.of(record).get(name)) is not None
            ):
                with suppress(InvalidValueError):
                    safe[name] = read(value)
        return safe


def _token_of_hash(hashed: str) -> str:
    return f"{_TOKEN}{hashed[:_DIGEST_LENGTH]}{hashed}"


def _is_small_number(value: object) -> bool:
    return isinstance(value, float) and abs(value) < _SMALLEST_CARD_NUMBER / 2


def _is_token(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_TOKEN)
