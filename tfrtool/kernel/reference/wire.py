"""Reading and writing one Example or SequenceExample, through the protobuf library."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tfrtool.kernel.messages import message_class
from tfrtool.kernel.values import FLOAT, HEADER, NONE, KernelError, Payload, Rows, Trait

_LISTS = (None, "bytes_list", "float_list", "int64_list")


class Feature(NamedTuple):
    kind: int = NONE
    values: tuple[Any, ...] = ()  # Floats are held as their bit patterns.

    def plain(self) -> list[Any]:
        if self.kind != FLOAT:
            return list(self.values)
        return [struct.unpack("<f", struct.pack("<I", bits))[0] for bits in self.values]


@dataclass
class Record:
    type: Payload  # EXAMPLE, SEQUENCE or RAW.
    features: dict[str, Feature] = field(default_factory=dict)
    lists: dict[str, list[Feature]] = field(default_factory=dict)
    traits: int = 0
    payload: bytes = b""


def list_kind(steps: list[Feature]) -> int:
    return next((step.kind for step in steps if step.kind), NONE)


def _feature(message: Any) -> Feature:
    which = message.WhichOneof("kind")
    return Feature(_LISTS.index(which), tuple(getattr(message, which).value)) if which else Feature()


def _has_unknown_fields(message: Any) -> bool:
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return bool(message.ByteSize() != size)


def _name_traits(name: str, kind: int) -> int:
    return Trait.KINDS if kind else Trait.ODD_NAME if any(letter < " " for letter in name) else 0


def read(payload: bytes, expected: int) -> Record:
    """Parse a payload, and judge what it is.

    Many other messages parse as a SequenceExample. So unless a type is forced, two of three doubts make a
    payload raw: no feature has a kind; it has unknown fields or odd names; its file is likely raw.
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
    traits = Trait.UNKNOWN * _has_unknown_fields(message) | Trait.CONTEXT * message.HasField(context)
    for entry in getattr(message, context).feature:
        record.features[entry.key] = _feature(entry.value)
        traits |= _name_traits(entry.key, record.features[entry.key].kind)
    if not only_example and message.HasField("feature_lists"):
        traits |= Trait.LISTS
        for entry in message.feature_lists.feature_list:
            record.lists[entry.key] = [_feature(step) for step in entry.value.feature]
            traits |= _name_traits(entry.key, list_kind(record.lists[entry.key]))
    record.traits = traits
    doubts = (not traits & Trait.KINDS, traits & (Trait.UNKNOWN | Trait.ODD_NAME), expected == Payload.LIKELY_RAW)
    if expected in (Payload.EXAMPLE, Payload.SEQUENCE):
        record.type = Payload(expected)
    elif sum(map(bool, doubts)) > 1:
        return Record(Payload.RAW, traits=traits, payload=payload)
    else:
        is_sequence = traits & Trait.LISTS or expected == Payload.LIKELY_SEQUENCE
        record.type = Payload.SEQUENCE if is_sequence else Payload.EXAMPLE
    return record


def read_all(frames: Rows, expected: int, *, raw: bool = False, lossy: bool = True) -> Iterator[Record]:
    """`raw` allows other payloads where no type is forced; `lossy` allows unknown fields."""
    for row, frame in enumerate(frames):
        record = read(frame[HEADER:-4], expected)
        if record.type == Payload.RAW and (not raw or expected in (Payload.EXAMPLE, Payload.SEQUENCE)):
            raise KernelError("not-example", row)
        if record.traits & Trait.UNKNOWN and not lossy:
            raise KernelError("unknown-fields", row)
        yield record


def _fill(message: Any, feature: Feature) -> None:
    message.SetInParent()
    if which := _LISTS[feature.kind]:
        getattr(message, which).SetInParent()
        getattr(message, which).value.extend(feature.values)


def write(record: Record) -> bytes:
    """The payload, with keys sorted."""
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
