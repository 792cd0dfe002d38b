"""Parses many protobuf messages at once, with the kernel. One inside another is bytes until it is split in turn."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from tfrtool import kernel
from tfrtool.chunks.chunk import PART_SHIFT
from tfrtool.errors import UsageError
from tfrtool.kernel.messages import FieldRule
from tfrtool.kernel.values import Rows, Trait, int64s, uint8s
from tfrtool.protos.fields import dtype_of, is_repeated, named_fields


class MessageError(Exception):
    """A message that can't be parsed or flattened, and may be skipped. `row` is the number of its record."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(row, message)
        self.row, self.message = row, message


def _needs_utf8(field: Any) -> bool:
    """Whether a string must be UTF-8. Descriptors don't say, so this gives protobuf one that is not."""
    if field.type != field.TYPE_STRING:
        return False
    tag, message = field.number << 3 | 2, bytearray()
    while tag >= 128:
        message.append(tag & 127 | 128)
        tag >>= 7
    try:
        GetMessageClass(field.containing_type).FromString(bytes([*message, tag, 1, 0xFF]))
    except (DecodeError, UnicodeDecodeError):
        return True
    return False


def _rule(field: Any) -> FieldRule:
    oneof = field.containing_oneof.index if field.containing_oneof else -1
    allowed = tuple(field.enum_type.values_by_number) if field.enum_type and field.enum_type.is_closed else ()
    return FieldRule(field.number, field.type, is_repeated(field), oneof, -1, _needs_utf8(field), allowed)


@cache
def _definition(descriptor: Any) -> list[FieldRule]:
    return list(map(_rule, named_fields(descriptor).values()))


@cache
def definitions_of(descriptor: Any) -> list[list[FieldRule]]:
    """The kernel's definition of a message type, and then of each type that it can hold at any depth."""
    types, definitions = [descriptor], []
    for owner in types:
        rules = []
        for field, rule in zip(named_fields(owner).values(), _definition(owner), strict=True):
            if field.message_type and field.message_type not in types:
                types.append(field.message_type)
            rules.append(rule._replace(message=types.index(field.message_type)) if field.message_type else rule)
        definitions.append(rules)
    return definitions


def traits_of(descriptor: Any, payloads: Rows) -> Any:
    """For each payload, `Trait.MALFORMED`, or else `Trait.UNKNOWN` if it has fields that its type lacks, or else 0."""
    return uint8s(kernel.check_messages(payloads, definitions_of(descriptor)))


class Messages(NamedTuple):
    """Valid messages of one type."""

    descriptor: Any
    payloads: Rows
    rows: Any  # The record of each.
    has_unknown: Any  # Whether each has fields that the type doesn't define, at any depth.

    @classmethod
    def checked(cls, descriptor: Any, payloads: Rows, rows: Any) -> Messages:
        traits = traits_of(descriptor, payloads)
        if len(malformed := rows[traits == Trait.MALFORMED]):
            raise MessageError(int(malformed[0]), f"not a valid {descriptor.full_name} message")
        return cls(descriptor, payloads, rows, traits == Trait.UNKNOWN)


def sizes_of(strings: Rows) -> Any:
    return np.diff(int64s(strings.offsets))


def picked(strings: Rows, indexes: Any) -> Rows:
    """The strings at ascending indexes, none of which comes twice."""
    return strings if len(indexes) == len(strings) else kernel.gather([strings], indexes)


def stored_dtype(field: Any) -> str:
    """The dtype of the values that the kernel gives for a field of numbers."""
    return dtype if (dtype := dtype_of(field)) in ("float32", "float64", "uint64") else "int64"


@cache
def _default(field: Any) -> Rows:
    if field.message_type:
        return Rows.of([b""])
    if isinstance(value := field.default_value, str | bytes):
        return Rows.of([value.encode() if isinstance(value, str) else value])
    number = np.array([value], stored_dtype(field))
    return Rows(number, number.itemsize)


class Values(NamedTuple):
    """The values of one field in a series of messages."""

    field: Any
    owners: Any  # The positions of the messages that have any, in ascending order.
    offsets: Any  # The index of each owner's first value, and then the number of values.
    items: Rows  # Numbers as `stored_dtype` says, or strings, or messages.

    @property
    def counts(self) -> Any:
        return np.diff(self.offsets)

    @property
    def item_owners(self) -> Any:
        return self.owners if len(self.owners) == len(self.items) else self.owners.repeat(self.counts)

    def with_defaults(self, positions: Any) -> Rows:
        """A single field's value in the messages at ascending `positions`, which include all the owners."""
        if len(positions) == len(self.owners):
            return self.items
        indexes = np.full(len(positions), 1 << PART_SHIFT)
        are_all = positions[-1] == len(positions) - 1
        indexes[self.owners if are_all else positions.searchsorted(self.owners)] = np.arange(len(self.owners))
        return kernel.gather([self.items, _default(self.field)], indexes)


class Fields:
    """The fields of a series of valid messages of one type. `fields[name]` gives the `Values` of one."""

    def __init__(self, descriptor: Any, payloads: Rows) -> None:
        if descriptor.GetOptions().message_set_wire_format and named_fields(descriptor):
            raise UsageError(  # The kernel would take its extensions for unknown fields, and so for unset ones.
                f"can't make features of {descriptor.full_name}, whose extensions are in protobuf's legacy MessageSet "
                "wire format; parse the records with protobuf in Python, from `tfrtool.read(..., type='raw')`"
            )
        found, has_unknown = kernel.split_messages(payloads, _definition(descriptor))
        self.descriptor, self.count = descriptor, len(payloads)
        self.has_unknown = uint8s(has_unknown).view(bool)  # Not counting the messages inside each.
        named = list(named_fields(descriptor).items())
        self.present = {
            named[at][0]: Values(named[at][1], int64s(owners), int64s(offsets), items)
            for at, owners, offsets, items in found
        }

    def __getitem__(self, name: str) -> Values:
        if name in self.present:
            return self.present[name]
        field = named_fields(self.descriptor)[name]
        return Values(field, np.zeros(0, np.int64), np.zeros(1, np.int64), _default(field).slice(0, 0))

    def has(self, name: str) -> Any:
        """A mask of the messages in which a field is set."""
        mask = np.zeros(self.count, bool)
        mask[self[name].owners] = True
        return mask

    def each(self, name: str) -> Rows:
        """A single field's value in each message, which is its default where it is unset."""
        return self[name].with_defaults(np.arange(self.count))

    def numbers(self, name: str) -> Any:
        return self.each(name).array(stored_dtype(self[name].field))

    def inner(self, name: str) -> Fields:
        """The fields of a single field's message in each message."""
        return Fields(self[name].field.message_type, self.each(name))

    def listed(self, name: str) -> tuple[Fields, Any]:
        """The fields of all the items of a repeated message, and the position of the message that has each item."""
        values = self[name]
        return Fields(values.field.message_type, values.items), values.item_owners
