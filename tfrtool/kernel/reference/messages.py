"""Parses protobuf messages of any type, guided by their definitions. It gives the same values as the protobuf library.

A definition is a `FieldRule` for each field of one message type. A value is *unknown* if the definition lacks its
field, if its wire type doesn't suit the field, or if it is a number that the field's closed enum lacks.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from typing import TypeAlias

from google.protobuf.descriptor import FieldDescriptor as Field

from tfrtool.kernel.messages import FieldRule
from tfrtool.kernel.values import KernelError, Rows, Trait, ints, is_utf8

Definition: TypeAlias = Sequence[FieldRule]

MAX_DEPTH = 100
VARINT, EIGHT_BYTES, SIZED, GROUP, FOUR_BYTES = 0, 1, 2, 3, 5
_WIRE_TYPES = {
    **dict.fromkeys([Field.TYPE_DOUBLE, Field.TYPE_FIXED64, Field.TYPE_SFIXED64], EIGHT_BYTES),
    **dict.fromkeys([Field.TYPE_FLOAT, Field.TYPE_FIXED32, Field.TYPE_SFIXED32], FOUR_BYTES),
    **dict.fromkeys([Field.TYPE_STRING, Field.TYPE_BYTES, Field.TYPE_MESSAGE], SIZED),
    Field.TYPE_GROUP: GROUP,
}
_MESSAGES = (Field.TYPE_MESSAGE, Field.TYPE_GROUP)


class _MalformedError(Exception):
    pass


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def has_more(self) -> bool:
        return self.at < len(self.data)

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self.data):
            raise _MalformedError
        return self.data[self.at - size : self.at]

    def varint(self, max_bytes: int) -> int:
        value = 0
        for place in range(max_bytes):
            (byte,) = self.take(1)
            value |= (byte & 127) << 7 * place
            if byte < 128:
                return value % 2**64
        raise _MalformedError

    def tag(self) -> int:
        if not 8 <= (tag := self.varint(5)) < 2**32:
            raise _MalformedError
        return tag

    def value(self, tag: int, depth: int) -> bytes:
        """Read the value that follows a tag. A varint gives eight bytes, and a group the bytes of its fields."""
        wire_type = tag & 7
        if wire_type == VARINT:
            return self.varint(10).to_bytes(8, "little")
        if wire_type == SIZED:
            return self.take(self.varint(5))
        if wire_type in (FOUR_BYTES, EIGHT_BYTES):
            return self.take(4 if wire_type == FOUR_BYTES else 8)
        if wire_type != GROUP or depth >= MAX_DEPTH:
            raise _MalformedError
        start = end = self.at
        while (inner := self.tag()) != tag + 1:
            self.value(inner, depth + 1)
            end = self.at
        return self.data[start:end]


def _width(rule: FieldRule) -> int:
    """The bytes that one value takes in the result, or 0 if the field's values are not numbers."""
    if _WIRE_TYPES.get(rule.type) in (SIZED, GROUP):
        return 0
    return 4 if rule.type == Field.TYPE_FLOAT else 8


def _number(rule: FieldRule, raw: bytes) -> int:
    """The value of an integer, or the bits of a float, a double or a uint64, as an int64."""
    if rule.type in (Field.TYPE_INT32, Field.TYPE_ENUM, Field.TYPE_SFIXED32, Field.TYPE_FLOAT):
        return int.from_bytes(raw[:4], "little", signed=True)
    if rule.type in (Field.TYPE_UINT32, Field.TYPE_FIXED32):
        return int.from_bytes(raw[:4], "little")
    if rule.type in (Field.TYPE_SINT32, Field.TYPE_SINT64):
        zigzag = int.from_bytes(raw[:4] if rule.type == Field.TYPE_SINT32 else raw, "little")
        return (zigzag >> 1) ^ -(zigzag & 1)
    return any(raw) if rule.type == Field.TYPE_BOOL else int.from_bytes(raw, "little", signed=True)


def _values(message: bytes, definition: Definition, depth: int) -> Iterator[tuple[FieldRule | None, bytes]]:
    """Yield each value of a message with its field, in the order of the bytes. An unknown value has no field."""
    reader, rules = _Reader(message), {rule.number: rule for rule in definition}
    while reader.has_more():
        tag = reader.tag()
        rule, raws = rules.get(tag >> 3), [reader.value(tag, depth)]
        if rule and tag & 7 != (wire_type := _WIRE_TYPES.get(rule.type, VARINT)):
            if tag & 7 == SIZED and rule.is_repeated and _width(rule):
                packed = _Reader(raws.pop())
                while packed.has_more():
                    raws.append(packed.value(wire_type, depth))
            else:
                rule = None
        for raw in raws:
            if rule and (width := _width(rule)):
                number = _number(rule, raw)
                is_known = not rule.allowed or number in rule.allowed
                yield rule if is_known else None, number.to_bytes(width, "little", signed=True)
            else:
                yield rule, raw


def _has_unknown(message: bytes, definitions: Sequence[Definition], index: int, depth: int) -> bool:
    if depth > MAX_DEPTH:
        raise _MalformedError
    has_unknown = False
    for rule, value in _values(message, definitions[index], depth):
        if rule is None:
            has_unknown = True
        elif rule.type in _MESSAGES:
            has_unknown |= _has_unknown(value, definitions, rule.message, depth + 1)
        elif rule.needs_utf8 and not is_utf8(value):
            raise _MalformedError
    return has_unknown


def check_messages(messages: Rows, definitions: Sequence[Definition]) -> memoryview:
    """Check messages of the first definition's type, and all the messages inside them.

    Return a byte for each: `Trait.MALFORMED`, or else `Trait.UNKNOWN` if it has an unknown value, or else 0.
    """
    traits = bytearray()
    for message in messages:
        try:
            traits.append(Trait.UNKNOWN if _has_unknown(message, definitions, 0, 0) else 0)
        except _MalformedError:
            traits.append(Trait.MALFORMED)
    return memoryview(traits)


def _fields_of(message: bytes, definition: Definition) -> dict[FieldRule | None, list[bytes]]:
    fields: dict[FieldRule | None, list[bytes]] = {}
    for rule, value in _values(message, definition, 0):
        if rule is None or rule.is_repeated:
            fields.setdefault(rule, []).append(value)
            continue
        if rule.oneof >= 0:
            for other in [other for other in fields if other and other != rule and other.oneof == rule.oneof]:
                del fields[other]
        is_merged = rule.type in _MESSAGES and rule in fields
        fields[rule] = [fields[rule][0] + value if is_merged else value]
    return fields


def split_messages(
    messages: Rows, definition: Definition
) -> tuple[list[tuple[int, memoryview, memoryview, Rows]], memoryview]:
    """Split messages of one type into the values of their fields. The messages inside them stay as bytes, unchecked.

    Each field that has any values gives a tuple: its position in the definition, the rows of the messages that have
    it, the offsets of those messages' values, and the values. A float takes four bytes, and any other number eight.
    If a field that is not repeated comes again, the last value wins, except that messages are merged. Of a oneof, only
    the last member stays. The second result has a byte for each message, which is 1 if it has an unknown value.
    """
    parsed = []
    for row, message in enumerate(messages):
        try:
            parsed.append(_fields_of(message, definition))
        except _MalformedError:
            raise KernelError("malformed", row) from None
    found = []
    for position, rule in enumerate(definition):
        if lists := {row: fields[rule] for row, fields in enumerate(parsed) if rule in fields}:
            values, offsets = Rows.of(chain(*lists.values())), ints(accumulate(map(len, lists.values()), initial=0))
            found.append((position, ints(lists), offsets, Rows(values.data, _width(rule) or values.offsets)))
    return found, memoryview(bytes(None in fields for fields in parsed))
