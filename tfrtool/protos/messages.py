"""Shows payloads that are protobuf messages other than Example and SequenceExample.

Fields are shown by name if the message type is recognised or given by the user, and by field number otherwise.
"""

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
from tfrtool.kernel.values import PLAIN, Payload, Rows, Trait, is_utf8

MAX_DEPTH = 100

_VARINT, _FIXED64, _BYTES, _GROUP, _FIXED32 = 0, 1, 2, 3, 5  # Protobuf's wire types.

# What to say of an event that has one of these fields, which are not shown.
_EVENT_CONTENTS = {
    "graph_def": "graph",
    "log_message": "log message",
    "session_log": "session log",
    "tagged_run_metadata": "run metadata",
    "meta_graph_def": "meta graph",
}


def _unknown_fields(message: Any) -> list[Any]:
    return list(UnknownFieldSet(message))  # type: ignore[call-overload, no-any-return]


def _fields(payload: bytes) -> list[Any] | None:
    """Parse the payload as a protobuf message of unknown type. Return its fields, or None if invalid or empty."""
    try:
        return _unknown_fields(Empty.FromString(payload)) or None
    except DecodeError:
        return None


def _json_float(value: float, is_float32: bool = True) -> Any:
    """Prepare a float for JSON. NaN and infinities become strings, and a float32 keeps only the digits it needs."""
    if not math.isfinite(value):
        return json.dumps(value)
    if is_float32:
        import numpy as np

        return float(str(np.float32(value)))
    return value


def _json_numbers(numbers: Any) -> list[Any]:
    if numbers.dtype.kind != "f":
        return list(map(int, numbers.tolist()))
    return [_json_float(number, numbers.itemsize < 8) for number in numbers.tolist()]


def _events(payloads: Rows) -> dict[int, dict[str, Any]]:
    """Decode the TensorBoard events among the payloads into dicts of their step, time, tags and scalars, by row.

    An event is left out if it has a field that Event doesn't define, a tensor that is not valid or text that is not.
    """
    from tfrtool.protos.events import Events, Tensors, event_traits
    from tfrtool.protos.parsing import picked

    rows = (event_traits(payloads) != Trait.MALFORMED).nonzero()[0]
    events = Events(picked(payloads, rows))
    fields, tensors = events.fields, Tensors(events.values)
    steps, times = fields.numbers("step").tolist(), fields.numbers("wall_time").tolist()
    shown: list[dict[str, Any]] = [
        {"step": [step], "wall_time": [time]} for step, time in zip(steps, times, strict=True)
    ]
    is_left_out = fields.has_unknown.copy()
    is_left_out[events.value_events[tensors.malformed]] = True

    def add(name: str, event: int, value: Any) -> None:
        if isinstance(value, bytes):
            is_left_out[event] |= not is_utf8(value)
            value = value.decode(errors="replace")
        shown[event].setdefault(name, []).append(value)

    scalars: dict[int, Any] = {}
    for positions, numbers in [events.simple_values(), *((tensors.positions[at], n) for at, n in tensors.scalars())]:
        scalars.update(zip(positions.tolist(), _json_numbers(numbers), strict=True))
    for event, version in zip(fields["file_version"].owners, fields["file_version"].items, strict=True):
        if version:
            add("file_version", event, version)
    for position, (event, tag) in enumerate(zip(events.value_events.tolist(), events.values.each("tag"), strict=True)):
        add("tag", event, tag)
        add("scalar", event, scalars.get(position))
    for name, content in _EVENT_CONTENTS.items():
        for event in fields[name].owners:
            add("holds", event, content)
    return {row: event for row, event, is_out in zip(rows.tolist(), shown, is_left_out, strict=True) if not is_out}


def _example_list(payload: bytes) -> dict[str, Any] | None:
    """Decode TF-Ranking's ExampleListWithContext into a dict. Return None for other payloads.

    That message holds a list of Examples in field 1, and one context Example in field 2.
    """
    fields = _fields(payload) if payload[:1] in (b"\x0a", b"\x12") else None
    if not fields or not all(field.field_number <= 2 and field.wire_type == _BYTES for field in fields):
        return None
    frames = kernel.frame(Rows.of(field.data for field in fields))
    traits = kernel.classify(frames, Payload.EXAMPLE)[1]
    is_malformed = any(bits & (Trait.MALFORMED | Trait.UNKNOWN) for bits in traits)
    if is_malformed or not any(bits & Trait.KINDS for bits in traits):
        return None
    shown: dict[str, Any] = {"context": {}, "examples": []}
    for field, line in zip(fields, kernel.to_json(frames, Payload.EXAMPLE, PLAIN)[0], strict=True):
        if field.field_number == 1:
            shown["examples"].append(json.loads(line))
        else:
            shown["context"].update(json.loads(line))
    return shown


def recognised(payloads: Rows) -> list[dict[str, Any] | None]:
    """Decode each TensorBoard event or TF-Ranking example list into a dict. Any other payload gives None."""
    # An event starts with the tag of its time. Other messages are shown without importing NumPy.
    events = _events(payloads) if any(payload.startswith(b"\x09") for payload in payloads) else {}
    return [events.get(row) or _example_list(payload) for row, payload in enumerate(payloads)]


def _is_text(data: bytes) -> bool:
    return data.decode(errors="replace").replace("\ufffd", "\0").isprintable()


def _number_text(bits: int, wire_type: int) -> str:
    """Format a numeric protobuf field whose declared type is unknown.

    A varint is printed in decimal, and a 32-bit or 64-bit field in hex. The latter is usually a float, so its value as
    a float is added as a comment if that value is of a plausible size.
    """
    if wire_type == _VARINT:
        return str(bits)
    size, code = (4, "<f") if wire_type == _FIXED32 else (8, "<d")
    (value,) = struct.unpack(code, bits.to_bytes(size, "little"))
    return f"0x{bits:0{2 * size}x}" + (f"  # {_json_float(value, size == 4)}" if 1e-12 < abs(value) < 1e15 else "")


def _tree_lines(fields: list[Any], depth: int) -> Iterator[str]:
    for field in fields:
        indent, data = "  " * depth, field.data
        inner = list(data) if field.wire_type == _GROUP else None
        if field.wire_type == _BYTES and depth < MAX_DEPTH and not _is_text(data):
            inner = _fields(data)
        if inner is not None:
            yield from [f"{indent}{field.field_number} {{", *_tree_lines(inner, depth + 1), f"{indent}}}"]
        elif field.wire_type == _BYTES:
            yield f'{indent}{field.field_number}: "{text_encoding.CEscape(data, _is_text(data))}"'
        else:
            yield f"{indent}{field.field_number}: {_number_text(data, field.wire_type)}"


def field_tree(payload: bytes) -> list[str] | None:
    """Show a protobuf message of unknown type as indented lines, in the style of `protoc --decode_raw`.

    Unlike protoc, this adds the float value of fields that look like floats, and never parses printable text as a
    message. Return None if the payload is printable text or is not a message.
    """
    fields = None if _is_text(payload) else _fields(payload)
    return fields and list(_tree_lines(fields, 0))


class Named:
    """Shows payloads as the protobuf message type that the user named with --proto.

    The methods raise ValueError for a payload that can't be parsed or shown as that type.
    """

    def __init__(self, message_type: Any) -> None:
        self.type = message_type

    def _parse(self, payload: bytes) -> Any:
        try:
            return self.type.FromString(payload)
        except DecodeError:
            raise ValueError(f"the payload is not a valid {self.type.DESCRIPTOR.full_name} message") from None

    def has_unknown_fields(self, payload: bytes) -> bool:
        message = self._parse(payload)
        size = len(message.SerializePartialToString())
        message.DiscardUnknownFields()
        return len(message.SerializePartialToString()) != size

    def as_json(self, payload: bytes, is_camel_case: bool) -> Any:
        try:
            pool = self.type.DESCRIPTOR.file.pool
            return json_format.MessageToDict(
                self._parse(payload), preserving_proto_field_name=not is_camel_case, descriptor_pool=pool
            )
        except (json_format.Error, TypeError) as error:
            raise ValueError(f"the message can't be converted to JSON: {error}") from None

    def as_lines(self, payload: bytes) -> list[str]:
        text = str(text_format.MessageToString(self._parse(payload), as_utf8=True, print_unknown_fields=True))
        return text.split("\n")[:-1]
