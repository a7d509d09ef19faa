"""Messages written by confluent-kafka's own serialisers, with a stand-in for the registry."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.timestamp_pb2 import DESCRIPTOR as TIMESTAMP

from dataflows.errors import OddwatchError
from tests.replays import PAYMENT_FIELDS, as_messages, payments

TABLE = payments(600).assign(amount=lambda table: table["amount"].mask(table.index == 7, 0))
RECORDS = TABLE.to_dict("records")
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture
def registry(web):
    """The calls of Confluent's REST interface that its Python client makes."""
    schemas = []

    def answer(request):
        url = urlsplit(request.path)
        parts = unquote(url.path).strip("/").split("/")
        if request.command == "POST":
            schema = json.loads(request.body) | {"subject": parts[1], "version": 1}
            schemas.append(schema | {"id": len(schemas) + 1})
            return 200, schemas[-1]
        wanted = ("subject", parts[1]) if parts[0] == "subjects" else ("id", int(parts[2]))
        schema = next((schema for schema in schemas if wanted in schema.items()), None)
        if schema is None:
            return 404, {"error_code": 40403, "message": "Schema not found"}
        as_text = schema.get("schemaType") == "PROTOBUF" and "format=serialized" not in url.query
        return 200, schema | ({"schema": 'syntax = "proto3";'} if as_text else {})

    web.answer = answer
    return SchemaRegistryClient({"url": web.url})


def written(serialiser, records):
    return [serialiser(r, SerializationContext("payments", MessageField.VALUE)) for r in records]


def moment(record):
    return datetime.fromtimestamp(record["time"], UTC)


def avro(registry):
    """The second version adds a field, changes two types and renames one."""
    kinds = {"id": "long", "time": "long", "card": "int", "merchant": "int", "amount": "double"}
    first = [{"name": name, "type": kind} for name, kind in kinds.items()]
    money = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}
    second = [
        {"name": "note", "type": ["null", "bytes"], "default": None},
        first[0],
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "card", "type": "long"},
        {"name": "shop", "type": "int", "aliases": ["merchant"]},
        {"name": "amount", "type": money},
    ]
    later = [
        r
        | {
            "note": b"\xff",
            "time": moment(r),
            "shop": r["merchant"],
            "amount": Decimal(str(r["amount"])),
        }
        for r in RECORDS[300:]
    ]
    messages = []
    for fields, records in ((first, RECORDS[:300]), (second, later)):
        schema = json.dumps({"type": "record", "name": "Payment", "fields": fields})
        messages += written(AvroSerializer(registry, schema, conf=BY_TOPIC), records)
    return messages


def protobuf(registry):
    """The second version adds a field, and is neither first in its file nor at the top of it."""
    fields = """
        field { name: "id" number: 1 type: TYPE_INT64 }
        field { name: "time" number: 2 type_name: ".google.protobuf.Timestamp" }
        field { name: "card" number: 3 type: TYPE_INT32 }
        field { name: "merchant" number: 4 type: TYPE_INT32 }
        field { name: "amount" number: 5 type: TYPE_DOUBLE }
    """
    added = 'field { name: "note" number: 6 type: TYPE_STRING }'
    versions = {
        "Payment": f'message_type {{ name: "Payment" {fields} }}',
        "Shop.Payment": f"""message_type {{ name: "Other" }}
            message_type {{ name: "Shop" nested_type {{ name: "Payment" {fields} {added} }} }}""",
    }
    messages = []
    for (name, types), records in zip(
        versions.items(), (RECORDS[:300], RECORDS[300:]), strict=True
    ):
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(TIMESTAMP.serialized_pb)
        text = f'name: "p.proto" syntax: "proto3" dependency: "{TIMESTAMP.name}" {types}'
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
        kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
        payments = [kind(**r | {"time": {"seconds": r["time"]}}) for r in records]
        messages += written(ProtobufSerializer(kind, registry, BY_TOPIC), payments)
    return messages


def json_schema(registry):
    """The topic was plain JSON at first."""
    serialiser = JSONSerializer('{"title": "Payment", "type": "object"}', registry, conf=BY_TOPIC)
    return as_messages(TABLE[:300]) + written(serialiser, RECORDS[300:])


@pytest.fixture
def replay_framed(broker, replay, web):
    def replay_framed(messages, **sections):
        broker.send(topic := broker.topic(), [(0, message) for message in messages])
        sections = {"registry": {"url": web.url, "options": {"max.retries": 0}}} | sections
        return replay(f"kafka://{broker.address}/{topic}", **sections)

    return replay_framed


@pytest.mark.parametrize("form", [avro, protobuf, json_schema])
def test_an_evolving_topic_scores_as_plain_json_does(form, registry, replay, replay_framed):
    framed = replay_framed(form(registry), events=PAYMENT_FIELDS)
    assert framed.scores.equals(replay(as_messages(TABLE), events=PAYMENT_FIELDS).scores)


def test_fields_are_inferred_through_the_registry(registry, replay_framed):
    fields = replay_framed(protobuf(registry)).summary["fields"]
    assert PAYMENT_FIELDS.items() <= fields.items()


def test_broken_frames_are_rejected_one_by_one(registry, replay_framed):
    good = avro(registry)
    broken = [good[0][:-3], b"\0\0\0\0\x63rest", b"\0", b"\0\xff\xff\xff\xffrest"]
    results = replay_framed(good[:10] + broken + good[10:], events=PAYMENT_FIELDS)
    assert [(r["position"]["offset"], r["reason"]) for r in results.rejected] == [
        (10, "does not match its schema"),
        *((offset, "its schema is not in the registry") for offset in (11, 12, 13)),
    ]


@pytest.mark.parametrize("status", [401, 404, 500])
def test_a_failing_registry_stops_the_reading_and_rejects_nothing(
    registry, replay_framed, web, status
):
    messages = avro(registry)
    web.answer = lambda _: (status, {"error_code": status, "message": "No"})
    with pytest.raises(OddwatchError, match=f"could not fetch schema 1 .*HTTP {status}"):
        replay_framed(messages, events=PAYMENT_FIELDS)


def test_without_a_registry_the_setting_is_named(registry, replay_framed):
    with pytest.raises(OddwatchError, match=r"registry\.url is not set"):
        replay_framed(avro(registry), events=PAYMENT_FIELDS, registry={})
