"""Posts each alert to a URL."""

import re
import time
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

import httpx2
import orjson

from dataflows.alerts.records import SEVERITIES
from dataflows.core.batches import Alert
from dataflows.core.errors import OddwatchError
from dataflows.settings.operation import WebhookSettings
from dataflows.settings.value_types import revealed
from dataflows.sinks.outbox import DeliveryError, Fault
from detectors.arrays import SECOND

_ABOUT_THE_ALERT = (400, 409, 413, 422)
_TRY_LATER = (408, 425, 429)
_LONGEST_REPLY = 1 << 16
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[\w-]+", re.ASCII), re.compile("[!-~]([ -~]*[!-~])?")


class Webhook:
    """A `Destination` that posts each alert. Its URL may be a secret, so no message quotes it."""

    name, at_once = "webhook", 1

    def __init__(self, settings: WebhookSettings) -> None:
        assert settings.url is not None
        self._url, headers = settings.url.reveal(), revealed(settings.headers)
        if not _is_address(self._url):
            raise OddwatchError(
                "webhook.url must be an address that starts with https:// or http://"
            )
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise OddwatchError(f"webhook.headers: {name!r} must be one line of plain ASCII")
        self._severities = SEVERITIES[SEVERITIES.index(settings.least_severity) :]
        self._client = httpx2.Client(
            headers={"Content-Type": "application/json", "User-Agent": "oddwatch"} | headers,
            timeout=settings.timeout / SECOND,
        )

    def wants(self, alert: Alert) -> bool:
        return alert["severity"] in self._severities

    def deliver(self, alerts: list[bytes]) -> None:
        (alert,) = alerts
        headers = {"Idempotency-Key": orjson.loads(alert)["alert_id"]}
        try:
            with self._client.stream("POST", self._url, content=alert, headers=headers) as reply:
                for _ in reply.iter_raw():  # a reply that is read to its end keeps the connection
                    if reply.num_bytes_downloaded > _LONGEST_REPLY:
                        break
        except httpx2.HTTPError as error:
            detail = f": {error}" if isinstance(error, httpx2.ConnectError) else ""
            raise DeliveryError(f"{type(error).__name__}{detail}") from None
        if not reply.is_success:
            status, asked = reply.status_code, reply.headers.get("Retry-After", "")
            raise DeliveryError(f"HTTP {status}", _fault(status), _seconds_to_wait(asked))


def _fault(status: int) -> Fault:
    if status in _ABOUT_THE_ALERT:
        return "alerts"
    return "outage" if status >= 500 or status in _TRY_LATER else "refusal"


def _seconds_to_wait(retry_after: str) -> float:
    """Parse Retry-After, which holds seconds or a date (RFC 9110, 10.2.3)."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()


def _is_address(url: str) -> bool:
    with suppress(httpx2.InvalidURL):
        parsed = httpx2.URL(url)
        return parsed.scheme in ("http", "https") and bool(parsed.host)
    return False
