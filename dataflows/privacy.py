"""What leaves the flow in place of sensitive values and card numbers."""

import hmac
import json
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from dataflows.alerts.wording import quoted
from dataflows.batches import Alert, Outcome
from dataflows.card_numbers import masked
from dataflows.decoding.json_records import parse_one
from dataflows.decoding.values import InvalidValueError, text_of
from dataflows.errors import OddwatchError
from dataflows.events import Rejection
from dataflows.settings import Settings
from detectors.arrays import Floats

_SHORTEST_KEY = 16
_HASH_LENGTH = 32
_SMALLEST_CARD_NUMBER = 1e12
_LONGEST_PAYLOAD = 64 << 10  # escaped, it must still fit a broker's default limit of 1 MB


class Veil:
    """The last step before the sinks, so that it also covers alerts that waited in the state."""

    def __init__(self, settings: Settings) -> None:
        privacy, self._id = settings.privacy, settings.events.id
        self._sensitive, self._not_cards = set(privacy.sensitive), set(privacy.not_cards)
        self.hides = lru_cache(1024)(privacy.hides)
        self._label_fields = {settings.labels.id_field} if self.hides(self._id) else set()
        self._key = privacy.key.reveal().encode() if privacy.key and privacy.sensitive else b""
        if self._sensitive and len(self._key) < _SHORTEST_KEY:
            raise OddwatchError(f"privacy.key must have at least {_SHORTEST_KEY} characters")

    def __call__(self, outcome: Outcome) -> Outcome:
        batch = replace(outcome.batch, rejections=list(map(self._letter, outcome.batch.rejections)))
        return replace(outcome, batch=batch, alerts=list(map(self._alert, outcome.alerts)))

    def hashed(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()[:_HASH_LENGTH]

    def shown(self, field: str | None, value: Any) -> Any:
        if value is None or self.hides(field):
            return value and self.hashed(value)
        if field in self._not_cards:
            return value
        text = value if isinstance(value, str) else f"{value:.0f}"
        return value if (safe := masked(text)) == text else safe

    def numbers(self, field: str, values: Floats) -> pa.Array:
        """As numbers, with nulls for NaN and for those that are card numbers."""
        hidden = np.isnan(values)
        for row in np.flatnonzero(np.abs(values) >= _SMALLEST_CARD_NUMBER):
            hidden[row] = isinstance(self.shown(field, values[row]), str)
        return pa.array(values, mask=hidden)

    def _alert(self, alert: Alert) -> Alert:
        message, reasons = alert["message"], []
        for reason in alert["reasons"]:
            field, value = reason["feature"], reason["value"]
            source = field if isinstance(value, str) or field in self._not_cards else None
            shown = {
                "value": self.shown(source, value),
                "typical": self.shown(None, reason["typical"]),
            }
            if isinstance(value, str):
                message = message.replace(quoted(value), quoted(shown["value"]))
            reasons.append(reason | shown)
        veiled = alert | {
            "event_id": self.shown(self._id, alert["event_id"]),
            "entities": {name: self.shown(name, own) for name, own in alert["entities"].items()},
            "message": masked(message),
            "reasons": reasons,
        }
        if "event_ids" in alert:
            veiled["event_ids"] = [self.shown(self._id, own) for own in alert["event_ids"]]
        if "links" in alert:
            veiled["links"] = [
                own | {"value": self.shown(own["field"], own["value"])} for own in alert["links"]
            ]
        if "drivers" in alert:
            veiled["drivers"] = [
                own | {"group": self.shown(alert["by"], own["group"])} for own in alert["drivers"]
            ]
        if self.hides(self._id):  # these are plain hashes of it, so a guess could be checked
            for key in {"alert_id", "first_alert_id", "case_id"} & alert.keys():
                veiled[key] = self.hashed(alert[key])[: len(alert[key])]
        return veiled

    def _letter(self, rejection: Rejection) -> Rejection:
        if rejection.payload is None:
            return rejection
        text = rejection.payload[: 2 * _LONGEST_PAYLOAD].decode(errors="backslashreplace")
        if self._sensitive:
            try:
                record = parse_one(rejection.payload, exact=True)
                for name in self._label_fields & record.keys() if rejection.label else ():
                    record[name] = self._hashed_value(record[name])
                text = json.dumps(self._with_hashes(record, ""))[: 2 * _LONGEST_PAYLOAD]
            except (InvalidValueError, RecursionError):  # so its sensitive parts cannot be found
                return replace(rejection, payload=None)
        return replace(rejection, payload=masked(text)[:_LONGEST_PAYLOAD].encode())

    def _with_hashes(self, value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {k: self._with_hashes(v, f"{path}.{k}" if path else k) for k, v in value.items()}
        if isinstance(value, list):
            return [self._with_hashes(item, path) for item in value]
        return self._hashed_value(value) if self.hides(path) else value

    def _hashed_value(self, value: Any) -> str | None:
        return self.hashed(text) if (text := text_of(value)) else None
