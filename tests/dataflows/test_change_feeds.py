import base64
import io
import json
import random

import fastavro
import numpy as np
import pytest

from dataflows.core.fields import Fields
from dataflows.core.notation import Notation
from dataflows.core.values import iso_time
from dataflows.decoding import json_messages
from dataflows.decoding.avro import avro_reader
from dataflows.decoding.json_messages import Messages, parse
from dataflows.decoding.json_records import field_names
from dataflows.decoding.records import RawTable, validate
from dataflows.decoding.samples import sampled, settings_shown
from dataflows.settings import Settings
from dataflows.settings.operation import InputSettings, is_listed

FIELDS = Fields(id="id", time="day", amount="amount", categories=("source",))
FEED = Notation(change_feed=True)
FORMS = ["debezium", "connect", "both", "flattened", "flattened in connect", "payload first"]


def packed(cents):
    return cents.to_bytes(cents.bit_length() // 8 + 1, signed=True)


def in_base64(cents):
    return base64.b64encode(packed(cents)).decode()


def change(form, op="c", cents=1250, scale=2, **more):
    row = {"id": 7, "day": "2024-05-01", "amount": cents / 10**scale, "source": "web"}
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}
    declared = [{"field": "amount"} | decimal, {"field": "day", "name": "io.debezium.time.Date"}]
    with_schema = form not in ("debezium", "flattened", "plain")
    body = row | ({"day": 19844, "amount": in_base64(cents)} if with_schema else {}) | more
    if form in ("debezium", "both", "payload first"):
        rows = {"before": body if op in "ud" else None, "after": body if op in "cru" else None}
        body = rows | {"source": {"ts_ms": 5}, "op": op, "ts_ms": 6}
        declared = [{"field": part, "fields": declared} for part in rows]
    elif "flattened" in form:
        body |= {"__op": op, "__deleted": str(op == "d").lower()}
    if with_schema:
        body = {"schema": {"type": "struct", "fields": declared}, "payload": body}
    return json.dumps(body, sort_keys=form == "payload first").encode()


def outcomes(payloads, fields=FIELDS, notation=FEED):
    raw, rows = parse(Messages.of(payloads), fields, notation=notation), np.arange(len(payloads))
    records = validate(RawTable(raw.columns, raw.unreadable), fields, rows * 0, rows)
    found = {rejection.offset: rejection.reason for rejection in records.rejections}
    for event in records.events.table.to_pylist():
        row, day = event["offset"], iso_time(event["time"])[:10]
        values = [event[f".{name}"] for name in (fields.id, fields.amount, *fields.categories)]
        found[row] = (day, *values, raw.updates is not None and bool(raw.updates[row]))
    return ["ignored" if raw.ignored is not None and raw.ignored[r] else found[r] for r in rows]


def event(amount=12.5, update=False):
    return "2024-05-01", "7", amount, "web", update


@pytest.fixture
def parsed_apart(monkeypatch):
    """Lists the messages that Arrow did not parse."""
    seen, parse_apart = [], json_messages._parse_apart

    def spy(messages, *more):
        seen.extend(messages)
        return parse_apart(messages, *more)

    monkeypatch.setattr(json_messages, "_parse_apart", spy)
    return seen


@pytest.mark.parametrize("form", [form for form in FORMS if form != "connect"])
def test_each_operation_in_each_envelope(form, parsed_apart):
    others = [b"", b'{"ts_ms": 1}', b'{"schema": null, "payload": null}']
    payloads = [*(change(form, op) for op in "dcrut"), *others, change(form, cents=-2658824)]
    expected = ["ignored", event(), event(), event(update=True), *["ignored"] * 4]
    assert outcomes(payloads) == [*expected, event(-26588.24)]
    assert parsed_apart == others


@pytest.mark.parametrize(
    ("form", "path"), [("debezium", "after."), ("both", "payload.after."), ("connect", "payload.")]
)
def test_fields_may_be_named_by_their_full_paths(form, path):
    names = {role: path + name for role, name in FIELDS if isinstance(name, str)}
    fields = Fields(**names, categories=(f"{path}source",))
    assert outcomes([change(form)], fields) == [event()]
    records = sampled([change(form), b"", change("both", "d")], 9)
    assert [{**row, "amount": float(row["amount"])} for row in records] == [
        {"id": 7, "day": "2024-05-01", "amount": 12.5, "source": "web"}
    ]
    assert field_names(records) >= {*fields.sources, *FIELDS.sources}
    assert is_listed("id", (f"{path}id",))


def test_a_tombstone_in_an_ordinary_topic_is_rejected():
    assert outcomes([change("debezium"), b""], notation=Notation()) == [event(), "empty message"]


def test_a_plain_field_named_op_is_no_operation(parsed_apart):
    assert (outcomes([change("plain")[:-1] + b', "op": "d"}']), parsed_apart) == ([event()], [])


@pytest.mark.parametrize("form", ["debezium", "flattened"])
def test_base64_without_a_schema_needs_its_scale(form):
    payloads = [change(form, amount=text) for text in ("BOI=", "1234", "AUD5", "12.50")]
    *refused, text = outcomes(payloads)
    assert all("input.decimal_scale" in reason for reason in refused)
    assert text == event()
    for scales in (2, {"amount": 2}):
        found = outcomes(payloads, notation=Notation(scales=scales))
        assert found == [event(), event(-26588.24), event(821.69), event()]
    assert outcomes(payloads[1:2], notation=Notation(mark=".")) == [event(1234)]
    for sample, mark in ((payloads[:3], None), (payloads[3:], ".")):
        shown = settings_shown(sampled(sample, 9), FIELDS, InputSettings())
        assert (shown.change_feed, shown.decimal) == (True, mark)


def test_a_decimal_with_its_own_scale(parsed_apart):
    payloads = [change("debezium", amount={"scale": n, "value": "BOI="}) for n in (2, 0, 10**9)]
    assert (outcomes(payloads), parsed_apart) == ([event(), event(1250), "not a number"], [])


@pytest.mark.parametrize("seed", range(3))
def test_the_result_does_not_depend_on_the_batch(seed, monkeypatch):
    chance = random.Random(seed)
    odd = [None, "1234", "BOI=", 5, True, [], {}, {"scale": 1, "value": "BOI="}, "d", 2**70]
    strays = [b"", b"null", b"{}", b'{"ts_ms":1}', b'{"schema":{},"payload":{"ts_ms":1}}', b"{]}"]

    def message(usual):
        if chance.random() < 0.1:
            return chance.choice(strays)
        form = usual if chance.random() < 0.8 else chance.choice([*FORMS, "plain"])
        key = chance.choice(["amount", "id", "day", "__op", "after", "payload"])
        more = {key: chance.choice(odd)} if chance.random() < 0.1 else {}
        return change(form, chance.choice("ccudt"), 1250, chance.choice([2, 2, 2, 0]), **more)

    usual_forms = chance.choices([*FORMS, "plain"], k=100)
    batches = [[message(form) for _ in range(chance.choice([2, 12]))] for form in usual_forms]
    together = list(map(outcomes, batches))
    monkeypatch.setattr("dataflows.decoding.json_batches._PROBED", 0)
    assert together == [[outcomes([payload])[0] for payload in batch] for batch in batches]


def test_fields_that_the_first_messages_lack_stay_with_arrow(parsed_apart):
    rules = {"far": "geo.lat > 50 and geo.known", "bank": 'card.bin == "4"', "z": "zip > 1"}
    fields = Settings(events={"amount": "amount"}, rules=rules).record_fields
    rare = {"geo": {"lat": 52.5, "known": True}, "card": {"bin": 4}, "zip": "10115"}
    payloads = [b'{"amount": 1, "geo": null}'] * 20 + [json.dumps({"amount": 2} | rare).encode()]
    columns = parse(Messages.of(payloads), fields).columns
    assert [column[-1].as_py() for column in columns.values()] == [2, 52.5, True, 4, "10115"]
    assert parsed_apart == []


def test_debeziums_types_in_avro():
    def record(name, more=(), **types):
        fields = [{"name": key, "type": kind} for key, kind in types.items()]
        return {"type": "record", "name": name, "fields": fields} | dict(more)

    variable = {"connect.name": "io.debezium.data.VariableScaleDecimal"}
    row = record(
        "Value",
        id={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 0},
        day={"type": "int", "connect.name": "io.debezium.time.Date"},
        amount=["null", record("VariableScaleDecimal", variable, scale="int", value="bytes")],
        source="string",
    )
    schema = record("Envelope", before=["null", row], after=["null", "Value"], op="string")
    amount = {"scale": 2, "value": packed(1250)}
    after = {"id": packed(7), "day": 19844, "amount": amount, "source": "web"}
    fastavro.schemaless_writer(body := io.BytesIO(), schema, {"after": after, "op": "u"})
    assert outcomes([avro_reader(json.dumps(schema), {})(body.getvalue())]) == [event(update=True)]
