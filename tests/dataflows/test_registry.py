"""Messages written by confluent-kafka's own serialisers, read through Apicurio Registry.

A stand-in answers as only Confluent's registry does, and fails on demand.
"""

import io
import json
import struct
import uuid
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import unquote, urlsplit

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.timestamp_pb2 import DESCRIPTOR as TIMESTAMP

from dataflows.core.errors import OddwatchError
from tests.registry import running_registry
from tests.replays import PAYMENT_FIELDS, as_messages, payments

TABLE = payments(600).assign(amount=lambda table: table["amount"].mask(table.index == 7, 0))
RECORDS = TABLE.to_dict("records")
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


@pytest.fixture(scope="module")
def apicurio(broker):
    with running_registry() as url:
        yield url


@pytest.fixture
def registry(apicurio):
    return SchemaRegistryClient({"url": apicurio})


@pytest.fixture
def stand_in(web):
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
    context = SerializationContext(uuid.uuid4().hex, MessageField.VALUE)
    return [serialiser(record, context) for record in records]


def framed(registry, schema, bodies):
    number = registry.register_schema(uuid.uuid4().hex, schema)
    return [b"\0" + number.to_bytes(4) + body for body in bodies]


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
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Payment"}
    serialiser = JSONSerializer(json.dumps(schema), registry, conf=BY_TOPIC)
    return as_messages(TABLE[:300]) + written(serialiser, RECORDS[300:])


def protobuf_source(registry):
    """As Java's serialiser registers it. One type is imported, and one value has no JSON form."""
    shop = 'syntax = "proto3"; package p; message Shop { int32 id = 1; }'
    registry.register_schema("shop", Schema(shop, "PROTOBUF"))
    source = """syntax = "proto3"; package p;
        import "google/protobuf/timestamp.proto"; import "shop.proto";
        message Payment {
          int64 id = 1; int64 time = 2; int32 card = 3; int32 merchant = 4; double amount = 5;
          google.protobuf.Timestamp expires = 6; Shop shop = 7;
        }"""

    def varint(number):
        return (
            bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)
        )

    def body(record):
        whole = (varint(8 * n) + varint(record[key]) for n, key in enumerate([*record][:4], 1))
        expires = b"\x08" + varint(2**62)
        tail = b"\x29" + struct.pack("<d", record["amount"]) + b"\x32" + varint(len(expires))
        return b"\0" + b"".join(whole) + tail + expires

    schema = Schema(source, "PROTOBUF", [SchemaReference("shop.proto", "shop", 1)])
    return framed(registry, schema, map(body, RECORDS))


def careless_avro(registry, **more):
    """Unused fields whose values are outside their logical types."""
    kinds = dict.fromkeys(["id", "time", "card", "merchant"], "long") | {"amount": "double"}
    plain = [{"name": name, "type": kind} for name, kind in kinds.items()]
    unused = {"expires": ("long", "timestamp-millis"), "trace": ("string", "uuid")}

    def schema(fields):
        return {"type": "record", "name": "Payment", "fields": plain + fields}

    def body(record):
        fields = [{"name": name, "type": kind} for name, (kind, _) in unused.items()]
        record = record | {"expires": 2**63 - 1, "trace": ""}
        fastavro.schemaless_writer(file := io.BytesIO(), schema(fields), record)
        return file.getvalue()

    declared = [
        {"name": name, "type": {"type": kind, "logicalType": logical}, **more}
        for name, (kind, logical) in unused.items()
    ]
    return framed(registry, Schema(json.dumps(schema(declared)), "AVRO"), map(body, RECORDS))


@pytest.fixture
def replay_framed(broker, replay, apicurio):
    def replay_framed(messages, url=apicurio, **sections):
        broker.send(topic := broker.topic(), [(0, message) for message in messages])
        sections = {"registry": {"url": url, "options": {"max.retries": 0}}} | sections
        return replay(f"kafka://{broker.address}/{topic}", **sections)

    return replay_framed


@pytest.mark.parametrize("form", [avro, careless_avro, protobuf, protobuf_source, json_schema])
def test_an_evolving_topic_scores_as_plain_json_does(form, registry, replay, replay_framed):
    results = replay_framed(form(registry), events=PAYMENT_FIELDS)
    assert results.scores.equals(replay(as_messages(TABLE), events=PAYMENT_FIELDS).scores)


def test_an_invalid_default_which_confluents_registry_accepts(stand_in, web, replay_framed):
    messages = careless_avro(stand_in, default=None)
    assert replay_framed(messages, web.url, events=PAYMENT_FIELDS).summary["scored"] == 400


def test_protobuf_schemas_that_come_compiled(stand_in, web, replay_framed):
    assert replay_framed(protobuf(stand_in), web.url).summary["scored"] == 400


def test_a_schema_that_cannot_be_parsed_rejects_its_own_messages(stand_in, web, replay_framed):
    broken = framed(stand_in, Schema('{"type": "no"}', "AVRO"), [b"x"])
    broken += framed(stand_in, Schema("message {", "PROTOBUF"), [b"x"])
    results = replay_framed([*avro(stand_in), *broken], web.url, events=PAYMENT_FIELDS)
    assert [r["reason"] for r in results.rejected] == ["its schema cannot be parsed"] * 2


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
    stand_in, replay_framed, web, status
):
    messages = avro(stand_in)
    web.answer = lambda _: (status, {"error_code": status, "message": "No"})
    with pytest.raises(OddwatchError, match=f"could not fetch schema 1 .*HTTP {status}"):
        replay_framed(messages, web.url, events=PAYMENT_FIELDS)


def test_without_a_registry_the_setting_is_named(registry, replay_framed):
    with pytest.raises(OddwatchError, match=r"registry\.url is not set"):
        replay_framed(avro(registry), events=PAYMENT_FIELDS, registry={})
