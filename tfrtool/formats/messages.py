"""Payloads that are no Example, shown by their fields' names where those are known, and else by number."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format, text_encoding, text_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrtool import kernel
from tfrtool.kernel.messages import message_class
from tfrtool.kernel.values import PLAIN, Payload, Rows, Trait

MAX_DEPTH = 100

_VARINT, _FIXED64, _BYTES, _GROUP, _FIXED32 = 0, 1, 2, 3, 5


def _unknown_fields(message: Any) -> list[Any]:
    return list(UnknownFieldSet(message))  # type: ignore[call-overload, no-any-return]


def _fields(payload: bytes) -> list[Any] | None:
    try:
        return _unknown_fields(Empty.FromString(payload)) or None
    except DecodeError:
        return None


def _float(value: float, is_single: bool = True) -> Any:
    if not math.isfinite(value):
        return json.dumps(value)
    if is_single:
        import numpy as np

        return float(str(np.float32(value)))
    return value


def _scalar(value: Any) -> Any:
    if value.HasField("simple_value"):
        return _float(value.simple_value)
    if value.HasField("tensor") and all(dim.size == 1 for dim in value.tensor.tensor_shape.dim):
        from tfrtool.features.tensors import values_of

        try:
            (number,) = numbers = values_of(value.tensor)
        except ValueError:
            return None
        if numbers.dtype != object:
            return _float(float(number), numbers.itemsize < 8) if numbers.dtype.kind == "f" else int(number)
    return None


def _event(payload: bytes) -> dict[str, Any] | None:
    """TensorBoard's. It opens with its time, which must be a likely one, and has no field past the tenth."""
    if len(payload) < 11 or payload[0] != 9 or not 1e9 < struct.unpack_from("<d", payload, 1)[0] < 1e10:
        return None
    try:
        event = message_class("Event", "others").FromString(payload)
    except DecodeError:
        return None
    others = {4: "graph", 6: "log message", 7: "session log", 8: "run metadata", 9: "meta graph", 10: ""}
    fields = _unknown_fields(event)
    if not all(field.field_number in others and field.wire_type == _BYTES for field in fields):
        return None
    values = event.summary.value
    shown = {"file_version": [event.file_version] * bool(event.file_version), "tag": [value.tag for value in values]}
    shown |= {
        "scalar": list(map(_scalar, values)),
        "holds": list(filter(None, (others[f.field_number] for f in fields))),
    }
    return {"step": [event.step], "wall_time": [event.wall_time]} | {
        name: items for name, items in shown.items() if items
    }


def _example_list(payload: bytes) -> dict[str, Any] | None:
    """TF-Ranking's ExampleListWithContext: Examples in field 1, and one in field 2."""
    fields = _fields(payload) if payload[:1] in (b"\x0a", b"\x12") else None
    if not fields or not all(field.field_number <= 2 and field.wire_type == _BYTES for field in fields):
        return None
    frames = kernel.frame(Rows.of(field.data for field in fields))
    traits = kernel.classify(frames, Payload.EXAMPLE)[1]
    if any(bits & (Trait.MALFORMED | Trait.UNKNOWN) for bits in traits) or not any(
        bits & Trait.KINDS for bits in traits
    ):
        return None
    shown: dict[str, Any] = {"context": {}, "examples": []}
    for field, line in zip(fields, kernel.to_json(frames, Payload.EXAMPLE, PLAIN)[0], strict=True):
        if field.field_number == 1:
            shown["examples"].append(json.loads(line))
        else:
            shown["context"].update(json.loads(line))
    return shown


def recognised(payload: bytes) -> dict[str, Any] | None:
    return _event(payload) or _example_list(payload)


def _is_text(data: bytes) -> bool:
    return data.decode(errors="replace").replace("\ufffd", "\0").isprintable()


def _number(bits: int, wire_type: int) -> str:
    """Those of fixed size are mostly floats, but nothing says so."""
    if wire_type == _VARINT:
        return str(bits)
    size, code = (4, "<f") if wire_type == _FIXED32 else (8, "<d")
    (value,) = struct.unpack(code, bits.to_bytes(size, "little"))
    return f"0x{bits:0{2 * size}x}" + (f"  # {_float(value, size == 4)}" if 1e-12 < abs(value) < 1e15 else "")


def _tree(fields: list[Any], depth: int) -> Iterator[str]:
    for field in fields:
        indent, data = "  " * depth, field.data
        inner = list(data) if field.wire_type == _GROUP else None
        if field.wire_type == _BYTES and depth < MAX_DEPTH and not _is_text(data):
            inner = _fields(data)
        if inner is not None:
            yield from [f"{indent}{field.field_number} {{", *_tree(inner, depth + 1), f"{indent}}}"]
        elif field.wire_type == _BYTES:
            yield f'{indent}{field.field_number}: "{text_encoding.CEscape(data, _is_text(data))}"'
        else:
            yield f"{indent}{field.field_number}: {_number(data, field.wire_type)}"


def field_tree(payload: bytes) -> list[str] | None:
    """As `protoc --decode_raw` prints it, but with likely floats, and printable text is never a message."""
    fields = None if _is_text(payload) else _fields(payload)
    return fields and list(_tree(fields, 0))


class Named:
    """Shows payloads as a message type that the user gave. Its methods raise ValueError."""

    def __init__(self, message_type: Any) -> None:
        self.type = message_type

    def _parsed(self, payload: bytes) -> Any:
        try:
            return self.type.FromString(payload)
        except DecodeError:
            raise ValueError(f"the payload is no {self.type.DESCRIPTOR.full_name}") from None

    def has_unknown_fields(self, payload: bytes) -> bool:
        size = (message := self._parsed(payload)).ByteSize()
        message.DiscardUnknownFields()
        return bool(message.ByteSize() != size)

    def as_json(self, payload: bytes, is_camel_case: bool) -> Any:
        try:
            pool = self.type.DESCRIPTOR.file.pool
            return json_format.MessageToDict(
                self._parsed(payload), preserving_proto_field_name=not is_camel_case, descriptor_pool=pool
            )
        except (json_format.Error, TypeError) as error:
            raise ValueError(f"it has no JSON form: {error}") from None

    def as_lines(self, payload: bytes) -> list[str]:
        return str(text_format.MessageToString(self._parsed(payload), as_utf8=True, print_unknown_fields=True)).split(
            "\n"
        )[:-1]
