"""Reads Protobuf messages by the schema that they were written with, with no generated code."""

import base64
import binascii
import io
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from confluent_kafka.schema_registry.common.protobuf import _init_pool
from confluent_kafka.schema_registry.common.serde import SchemaId
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import Error, MessageToDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from pydantic_core import to_json

_FILE_NAME = "registry-schema.proto"
_NO_JSON_FORM = Error, TypeError, ValueError


def protobuf_reader(schema: str, references: Mapping[str, str]) -> Callable[[bytes], bytes]:
    """Make a function from a framed message to JSON. `references` are in dependency order."""
    files = _built_in_files()
    for name, text in {**references, _FILE_NAME: schema}.items():
        if name not in files:
            files[name] = _descriptor(text, FileDescriptorSet(file=files.values()))
            files[name].name = name
    pool = DescriptorPool()
    for file in files.values():
        pool.Add(file)

    @cache
    def message_class(*indexes: int) -> Any:
        kinds = [*pool.FindFileByName(_FILE_NAME).message_types_by_name.values()]
        for index in indexes:
            kind = kinds[index]
            kinds = [*kind.nested_types]
        return GetMessageClass(kind)

    as_dict = partial(
        MessageToDict,
        always_print_fields_with_no_presence=True,  # or an amount of 0 would be missing
        preserving_proto_field_name=True,
        descriptor_pool=pool,
    )

    def read(payload: bytes) -> bytes:
        body = (frame := SchemaId("PROTOBUF")).from_bytes(io.BytesIO(payload))
        message = message_class(*frame.message_indexes or ()).FromString(body.read())
        try:
            return to_json(as_dict(message))
        except _NO_JSON_FORM:
            _clear_invalid(message, as_dict)
            return to_json(as_dict(message))

    return read


def _clear_invalid(message: Message, as_dict: Callable[[Message], object]) -> None:
    """Clear the fields that have no form in JSON, such as a timestamp past the year 9999."""
    for field, value in message.ListFields():
        try:
            as_dict(type(message)(**{field.name: value}))
        except _NO_JSON_FORM:
            if isinstance(value, Message) and value.DESCRIPTOR.file.package != "google.protobuf":
                _clear_invalid(value, as_dict)
            else:
                message.ClearField(field.name)


def _built_in_files() -> dict[str, FileDescriptorProto]:
    """Return Google's and Confluent's types, which schemas import without registering."""
    serialised: list[bytes] = []
    collector: Any = SimpleNamespace(AddSerializedFile=serialised.append)
    _init_pool(collector)
    return {file.name: file for file in map(FileDescriptorProto.FromString, serialised)}


def _descriptor(schema: str, imports: FileDescriptorSet) -> FileDescriptorProto:
    """Load a schema: compiled, as Confluent's registry sends it, or from source text."""
    try:
        return FileDescriptorProto.FromString(base64.b64decode(schema.encode(), validate=True))
    except binascii.Error:
        return _compiled(schema, imports)


def _compiled(source: str, imports: FileDescriptorSet) -> FileDescriptorProto:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _FILE_NAME).write_text(source, encoding="utf-8")
        Path(folder, "imports").write_bytes(imports.SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", _FILE_NAME]
        command += ["--descriptor_set_in=imports", "--descriptor_set_out=compiled"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return FileDescriptorSet.FromString(Path(folder, "compiled").read_bytes()).file[0]
