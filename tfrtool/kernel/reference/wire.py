"""Parses and serialises one Example or SequenceExample, using the protobuf library."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tfrtool.kernel.messages import message_class
from tfrtool.kernel.values import FLOAT, HEADER, NONE, KernelError, Payload, Rows, Trait

_LIST_FIELD_BY_KIND = (None, "bytes_list", "float_list", "int64_list")


class Feature(NamedTuple):
    """The kind and values of one feature, or of one step of a feature list."""

    kind: int = NONE
    values: tuple[Any, ...] = ()  # Floats are held as their bit patterns.

    def plain(self) -> list[Any]:
        """Return the values as a list, with floats converted from bit patterns to Python floats."""
        if self.kind != FLOAT:
            return list(self.values)
        return [struct.unpack("<f", struct.pack("<I", bits))[0] for bits in self.values]


@dataclass
class Record:
    """One parsed record. For a SequenceExample, `features` is the context and `lists` holds the feature lists."""

    type: Payload  # EXAMPLE, SEQUENCE or RAW.
    features: dict[str, Feature] = field(default_factory=dict)
    lists: dict[str, list[Feature]] = field(default_factory=dict)
    traits: int = 0
    payload: bytes = b""


def list_kind(steps: list[Feature]) -> int:
    """Return the kind of a feature list: the kind of its first step that has one, or NONE."""
    return next((step.kind for step in steps if step.kind), NONE)


def _feature(message: Any) -> Feature:
    which = message.WhichOneof("kind")
    return Feature(_LIST_FIELD_BY_KIND.index(which), tuple(getattr(message, which).value)) if which else Feature()


def _has_unknown_fields(message: Any) -> bool:
    """Check whether a message has fields that its type does not define. This removes those fields from the message."""
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return bool(message.ByteSize() != size)


def _name_traits(name: str, kind: int) -> int:
    if kind:
        return Trait.KINDS
    return Trait.ODD_NAME if any(letter < " " for letter in name) else 0


def read(payload: bytes, expected: int) -> Record:
    """Parse a payload, and decide whether it is an Example, a SequenceExample or raw bytes.

    A payload that does not parse is raw. Many unrelated protobuf messages do parse as a SequenceExample. So unless
    `expected` forces a type, a payload is also treated as raw if at least two of these are true:

    - No feature has a kind (int64, float or bytes).
    - The payload has unknown fields, or a feature with no kind has a control character in its name.
    - `expected` is LIKELY_RAW, which means that the file seems to hold raw records.
    """
    record = Record(Payload.RAW, payload=payload)
    if expected == Payload.RAW:
        return record
    only_example = expected == Payload.EXAMPLE
    try:
        message = message_class("Example" if only_example else "SequenceExample", "bits").FromString(payload)
    except (DecodeError, UnicodeDecodeError):
        record.traits = Trait.MALFORMED
        return record
    context = "features" if only_example else "context"
    traits = 0
    if _has_unknown_fields(message):
        traits |= Trait.UNKNOWN
    if message.HasField(context):
        traits |= Trait.CONTEXT
    for entry in getattr(message, context).feature:
        record.features[entry.key] = _feature(entry.value)
        traits |= _name_traits(entry.key, record.features[entry.key].kind)
    if not only_example and message.HasField("feature_lists"):
        traits |= Trait.LISTS
        for entry in message.feature_lists.feature_list:
            record.lists[entry.key] = [_feature(step) for step in entry.value.feature]
            traits |= _name_traits(entry.key, list_kind(record.lists[entry.key]))
    record.traits = traits
    signs_of_raw = (not traits & Trait.KINDS, traits & (Trait.UNKNOWN | Trait.ODD_NAME), expected == Payload.LIKELY_RAW)
    if expected in (Payload.EXAMPLE, Payload.SEQUENCE):
        record.type = Payload(expected)
    elif len([sign for sign in signs_of_raw if sign]) >= 2:
        return Record(Payload.RAW, traits=traits, payload=payload)
    else:
        is_sequence = traits & Trait.LISTS or expected == Payload.LIKELY_SEQUENCE
        record.type = Payload.SEQUENCE if is_sequence else Payload.EXAMPLE
    return record


def read_all(frames: Rows, expected: int, *, raw: bool = False, lossy: bool = True) -> Iterator[Record]:
    """Parse the payload of each frame, and yield a Record for each.

    A payload that is not an Example or SequenceExample raises KernelError, unless `raw` is true and `expected` does not
    force one of those two types. A payload with unknown fields raises KernelError if `lossy` is false.
    """
    for row, frame in enumerate(frames):
        record = read(frame[HEADER:-4], expected)
        if record.type == Payload.RAW and (not raw or expected in (Payload.EXAMPLE, Payload.SEQUENCE)):
            raise KernelError("not-example", row)
        if record.traits & Trait.UNKNOWN and not lossy:
            raise KernelError("unknown-fields", row)
        yield record


def _fill(message: Any, feature: Feature) -> None:
    """Copy a feature's kind and values into a protobuf Feature message. An empty list keeps its kind."""
    message.SetInParent()
    if which := _LIST_FIELD_BY_KIND[feature.kind]:
        getattr(message, which).SetInParent()
        getattr(message, which).value.extend(feature.values)


def write(record: Record) -> bytes:
    """Serialise a record as an Example or SequenceExample payload, with its features sorted by name."""
    message = message_class("SequenceExample", "bits")()
    message.context.SetInParent()
    for name, feature in sorted(record.features.items()):
        _fill(message.context.feature.add(key=name).value, feature)
    if record.type == Payload.SEQUENCE:
        message.feature_lists.SetInParent()
    for name, steps in sorted(record.lists.items()):
        value = message.feature_lists.feature_list.add(key=name).value
        value.SetInParent()
        for step in steps:
            _fill(value.feature.add(), step)
    return bytes(message.SerializeToString())
