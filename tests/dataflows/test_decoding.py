import json
import random
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from dataflows.core.fields import Fields
from dataflows.core.notation import Notation
from dataflows.core.values import InvalidValueError, number_of, text_of, time_of
from dataflows.decoding import columns
from dataflows.decoding.json_messages import Messages, parse
from dataflows.decoding.json_records import lookup, parse_one
from dataflows.decoding.records import validate

FIELDS = Fields(id="id", time="t", amount="pay.sum", entities=("card",), numbers=("x",))
ODD_VALUES = [
    *(None, True, "", " 7 ", "007", "1.5", "1e3", "nan", "inf", "abc", "é", "\ud800", "0x10", "+1"),
    *(0, -0.0, 5.0, 2.5, 1e308, 2**53 + 1, 2**63, 10**30, float("nan"), [], {}, {"sum": 1}),
    *("2024-05-01", "2024-05-01 10:00", "2024-05-01T10:00:00.123456789Z", "2024-05-01T10+02:00"),
    *("2024-02-30", "2024-05-01T24:00:00", "0000-01-01", "20240501", "1700000000"),
    *("1,234", "(5.00)", "£1,200.50", "30/03/2017", "01/02/2017", "x" * 1001),
    json.loads("[" * 300 + "]" * 300),
]


def decoded(payloads):
    rows = np.arange(len(payloads))
    records = validate(parse(Messages.of(payloads), FIELDS), FIELDS, rows * 0, rows)
    table = records.events.without("utc_offset", "update").table
    outcomes = {event.pop("offset"): event for event in table.to_pylist()}
    outcomes |= {r.offset: (r.field, r.reason) for r in records.rejections}
    return [repr(outcomes[row]).replace("-0.0", "0.0") for row in rows]


def alone(payload):
    """What the rules for single values make of one message."""
    try:
        record, event = parse_one(payload, exact=True), {"partition": 0}
    except InvalidValueError as error:
        return repr((None, str(error)))
    for name in FIELDS.names:
        value = lookup(record, name)
        try:
            if name == "t":
                event = {"partition": 0, "time": time_of(value)} | event
            elif name not in FIELDS.numeric:
                event[f".{name}"] = text_of(value)
                if len(event[f".{name}"].encode()) > 1000:
                    raise InvalidValueError("over 1,000 bytes long")
            else:
                event[f".{name}"] = number = number_of(value, truth=name == "x")
                if abs(number) > 1e30 or (name != "x" and number != number):
                    raise InvalidValueError(
                        "missing" if number != number else "infinite or beyond ±1e30"
                    )
        except InvalidValueError as error:
            return repr((name, str(error)))
    return repr(event).replace("-0.0", "0.0")


def message(chance, time):
    event = {"id": chance.randrange(99), "t": time, "pay": {"sum": 1.5}, "card": "c", "x": 1}
    event["extra"] = {"list": [1, "two", None], "text": "a\\b"}
    if chance.random() < 0.15:
        event[chance.choice([*event, "pay.sum"])] = chance.choice(ODD_VALUES)
    payload = bytearray(json.dumps(event, indent=chance.choice([None, None, 1])).encode())
    if chance.random() < 0.1:
        at = chance.randrange(len(payload))
        payload[at : at + chance.choice([0, 1, 999])] = chance.choice(
            [b"", b"}", b"{", b'"', b"}{", b"}\n{", b"\xff", b"\0", b",", b"x", b"\\", b"]"]
        )
    return bytes(payload)


@pytest.mark.parametrize("seed", range(4))
def test_a_batch_decodes_as_its_messages_do_alone(seed):
    chance = random.Random(seed)
    for _ in range(300):
        time = chance.choice(["2024-05-01T10:00:00", "2024-05-01T10:00:00Z", 1_700_000_000])
        payloads = [message(chance, time) for _ in range(chance.choice([1, 3, 12, 40]))]
        assert decoded(payloads) == list(map(alone, payloads)), payloads


def test_a_large_batch_with_some_pretty_printed_messages():
    event = {"t": 1, "pay": {"sum": 2}, "items": [{"a": 1}, {"a": 2}]}
    payloads = [
        json.dumps(event | {"id": i}, indent=0 if i else None).encode() for i in range(20_000)
    ]
    assert decoded(payloads) == list(map(alone, payloads))


def test_two_objects_and_a_split_one_cannot_cancel_out():
    payloads = [b'{"id":1}{"id":2}', b'{"id":3,"a":{"b":1}', b'{"c":2}}', b""]
    assert set(parse(Messages.of(payloads), FIELDS).unreadable) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    "column",
    [
        pa.array([date(2024, 5, 1), None]),
        pa.array([datetime(2024, 5, 1), None], pa.timestamp("ns")),
        pa.array([datetime(2024, 5, 1, tzinfo=UTC), None], pa.timestamp("s", "Asia/Tokyo")),
        pa.array([b"2024-05-01T02:00+02:00", b"\xff"]),
        pa.array([1_714_521_600_000, None]),
    ],
    ids=lambda column: str(column.type),
)
def test_each_column_type_gives_the_same_time_with_or_without_a_bad_neighbour(column):
    for part in (column[:1], column):
        times, problems = columns.times(part)
        assert (times[0], list(problems)) == (1_714_521_600_000_000, [1][: len(part) - 1])


def test_decimals_and_whole_floats():
    assert columns.numbers(pa.array([Decimal("12.50")]), is_amount=True)[0].tolist() == [12.5]
    assert columns.texts(pa.array([7.0, None, np.nan]))[0].to_pylist() == ["7", "", ""]


@pytest.mark.parametrize("seed", range(40))
def test_local_notation_reads_the_same_by_column_and_by_value(seed):
    def alone_or_none(convert, text):
        with suppress(InvalidValueError):
            return convert(text)

    random = np.random.default_rng(seed)
    notation = Notation(*[(".", "dmy"), (",", "mdy")][seed % 2])
    swap = str.maketrans(".,", ",." if seed % 2 else ".,")
    forms = random.choice(["{:.2f}", "{:,.2f}", "{:,.0f}", "€{:,.0f}", "{:,.1f} €", "{:.3f}"], 2)
    amounts = [random.choice(forms).format(n).translate(swap) for n in random.normal(0, 5000, 50)]
    highest = (32, 14, 25, 61) if seed % 4 > 1 else (13, 13, 24, 60)
    form = random.choice(
        ["{:02}/{:02}/2024", "{:02}.{:02}.2023 {:02}:{:02}", "{:02}-{:02}-2024 {:02}:00:{:02}"]
    )
    dates = [form.format(*random.integers(1, highest)) for _ in range(50)]
    for texts, together, alone_ in (
        (amounts, partial(columns.numbers, is_amount=True), partial(number_of, mark=notation.mark)),
        (dates, columns.times, partial(time_of, order=notation.order)),
    ):
        found, problems = together(pa.array(texts), notation=notation)
        expected = [alone_or_none(alone_, text) for text in texts]
        assert [None if row in problems else value for row, value in enumerate(found)] == expected
