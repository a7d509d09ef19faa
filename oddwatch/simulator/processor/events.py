"""Writes simulated charges as a processor's nested events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataflows.core.fields import Fields
from detectors.arrays import Hashes, Ints, Mask
from oddwatch.simulator.population import CATEGORIES, Payments, Population, epoch_seconds
from oddwatch.simulator.processor.market import FAILED, REFUNDED
from oddwatch.simulator.processor.places import CITIES, CURRENCIES

PAYMENT_FIELDS = Fields(
    id="data.object.id",
    time="created",
    amount="data.object.amount",
    entities=("data.object.card.fingerprint", "data.object.merchant.id", "data.object.device_id"),
    categories=("data.object.merchant.category", "data.object.location.country"),
    currency="data.object.currency",
    minor_units=True,
    keep='type != "charge.updated"',
    refund='type == "refund.created"',
    declined='type == "charge.failed"',
    location=("data.object.location.latitude", "data.object.location.longitude"),
    show=("data.object.ip", "data.object.email"),
)
_TYPES = ("charge.succeeded", "charge.failed", "charge.updated", "refund.created")
_BRANDS = ("visa",) * 5 + ("mastercard",) * 4 + ("amex",)
_DOMAINS = ("example.com", "example.org", "example.net")


def event_columns(day: Payments, ids: Ints, people: Population, salt: int) -> dict[str, pa.Array]:
    """Return the envelope's columns. `salt` gives each seed its own identifiers."""

    def token(prefix: str, numbers: Ints) -> pa.Array:
        digits = _scrambled(numbers + salt).astype(">u8").tobytes().hex().encode()
        return _joined(prefix, pa.array(np.frombuffer(digits, "S16")).cast(pa.string()))

    def one_of(texts: tuple[str, ...], numbers: Ints) -> pa.Array:
        return pa.array(texts).take(_scrambled(numbers + salt) % len(texts))

    refund, currency = day["type"] == REFUNDED, CURRENCIES[day["currency"]]
    amount = day["amount"] * currency["price_level"] * currency["rate"]
    categories = np.append(people.category, len(CATEGORIES))
    category = categories[np.minimum(day["merchant"], people.merchants)]
    address = _scrambled(day["ip"] + salt)
    octets = (pa.array(address >> shift & 255).cast(pa.string()) for shift in (0, 8, 16))
    charge, city = token("ch_", day["charge"]), CITIES[day["city"]]
    location = _struct(
        latitude=pa.array((city["latitude"] + day["north"]).round(4)),
        longitude=pa.array((city["longitude"] + day["east"]).round(4)),
        country=pa.array(city["country"]),
    )
    body = _struct(
        id=pc.if_else(refund, token("re_", ~day["charge"]), charge),
        object=pc.if_else(refund, "refund", "charge"),
        charge=_null_where(~refund, charge),
        amount=pa.array(np.ceil(amount).astype(np.int64)),
        currency=pa.array(currency["code"]),
        status=pc.if_else(day["type"] == FAILED, "failed", "succeeded"),
        card=_struct(
            fingerprint=token("", day["card"]),
            brand=one_of(_BRANDS, day["card"]),
            country=pa.array(CITIES["country"][day["home"]]),
        ),
        merchant=_struct(
            id=token("acct_", day["merchant"] + 2**60),
            category=pa.array([*CATEGORIES, "transfer"]).take(category),
        ),
        device_id=_null_where(refund | (day["device"] == 0), token("dev_", day["device"])),
        ip=_null_where(refund, pc.binary_join_element_wise("10", *octets, ".")),
        email=_joined(token("u", day["email"]), "@", one_of(_DOMAINS, day["email"])),
        location=_null_where(refund, location),
    )
    return {
        "id": token("evt_", ids + 2**61),
        "type": pa.array(_TYPES).take(day["type"]),
        "created": pa.array(epoch_seconds(day)),
        "data": _struct(object=body),
    }


def _scrambled(numbers: Ints) -> Hashes:
    """Map numbers one to one, so that an identifier does not show when it was issued."""
    bits: Hashes = numbers.astype(np.uint64)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ bits >> np.uint64(32)


def _joined(*texts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*texts, "")


def _struct(**columns: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def _null_where(absent: Mask, column: pa.Array) -> pa.Array:
    return pc.if_else(absent, pa.scalar(None, column.type), column)
