"""What a message's definition says about the features that its fields become: their names and types."""

from __future__ import annotations

from collections import deque
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

from tfrtool.features.patterns import Patterns
from tfrtool.types.feature_type import FeatureType, Types

LENGTHS = ".lengths"  # Ends the name of the feature that counts a repeated field's items. No field's name has a dot.
MAX_TYPED_FIELDS = 10_000  # Messages that hold each other can have far more paths than their definitions have lines.
MAX_CLASS = 9_999  # An enum with a larger or a negative number is stored by name.

_DTYPES = {
    FieldDescriptor.CPPTYPE_BOOL: "bool",
    FieldDescriptor.CPPTYPE_INT32: "int32",
    FieldDescriptor.CPPTYPE_INT64: "int64",
    FieldDescriptor.CPPTYPE_UINT32: "uint32",
    FieldDescriptor.CPPTYPE_UINT64: "uint64",
    FieldDescriptor.CPPTYPE_FLOAT: "float32",
    FieldDescriptor.CPPTYPE_DOUBLE: "float64",
    FieldDescriptor.CPPTYPE_ENUM: "int64",
}


def is_repeated(field: Any) -> bool:
    # The oldest protobuf that we support lacks `is_repeated`, and the newest lacks `label`.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def is_example(descriptor: Any) -> bool:
    return descriptor.full_name in ("tensorflow.Example", "tfrtool.Example")


def dtype_of(field: Any) -> str:
    """The dtype of a field that holds no message."""
    return _DTYPES.get(field.cpp_type) or ("text" if field.type == field.TYPE_STRING else "bytes")


@cache
def named_fields(descriptor: Any) -> dict[str, Any]:
    """A message type's fields by name, and then its extensions by their full names."""
    extensions = descriptor.file.pool.FindAllExtensions(descriptor)
    return {field.name: field for field in descriptor.fields} | {field.full_name: field for field in extensions}


def oneof_names(descriptor: Any) -> list[str]:
    """The names of a message type's oneofs, without those that the compiler makes for each `optional` field."""
    return [oneof.name for oneof in descriptor.oneofs if not oneof.name.startswith("_")]


@cache
def has_steps(descriptor: Any) -> bool:
    """Whether a message of this type can hold a repeated message, at any depth, and so can give feature lists."""
    found = [descriptor]
    for owner in found:
        if is_example(owner):
            continue
        for field in named_fields(owner).values():
            if field.message_type is None:
                continue
            if is_repeated(field) and not is_map(field):
                return True
            if field.message_type not in found:
                found.append(field.message_type)
    return False


class _Level(Enum):
    """How many repeated messages lie on the path to a message."""

    RECORD = auto()  # None.
    STEP = auto()  # One, so the message is a step of feature lists.
    INSIDE_STEP = auto()  # More, so its values lie end to end with those of others.


class _Path(NamedTuple):
    prefix: str
    descriptors: tuple[Any, ...]  # The types of the messages on the path, from the outermost.
    level: _Level
    is_always_set: bool  # Whether every record, or every step, has exactly one such message.


def _value_type(field: Any, is_rounded: bool) -> FeatureType:
    """The type of one value of a field that holds no message."""
    if field.enum_type:
        known = field.enum_type.values_by_number
        if min(known) < 0 or max(known) > MAX_CLASS:
            return FeatureType("text")
        # The type has no class count, because a newer writer may have used numbers that this definition lacks.
        return FeatureType("int64", classes=tuple(known[n].name if n in known else None for n in range(max(known) + 1)))
    if (dtype := dtype_of(field)) != "float64":
        return FeatureType(dtype)
    return FeatureType("float32") if is_rounded else FeatureType("float64", encoding="raw")


def _placed(value_type: FeatureType, path: _Path, is_list: bool, may_be_unset: bool) -> FeatureType:
    """The type of the feature that holds a field of the message at `path`."""
    has_one = path.is_always_set and not (is_list or may_be_unset)
    if path.level is not _Level.RECORD:
        shape = (None,) if has_one else (None, None)
        return value_type._replace(shape=shape, sequence_axes=1, is_feature_list=True, is_optional=True)
    if is_list:
        return value_type._replace(shape=(None,), sequence_axes=1, is_optional=True)
    return value_type._replace(is_optional=not has_one)


def _inner_path(path: _Path, name: str, field: Any) -> _Path:
    """The path of the message in one field of the message at `path`."""
    level = path.level
    if is_repeated(field):
        level = _Level.STEP if level is _Level.RECORD else _Level.INSIDE_STEP
    is_step = is_repeated(field) and level is _Level.STEP
    return _Path(f"{name}/", (*path.descriptors, field.message_type), level, is_step)


@cache
def field_types(descriptor: Any, float32: tuple[str, ...]) -> Types:
    """The types of the features that a message of this type becomes. `float32` names the doubles to round.

    A feature whose name depends on the data has none: one in a map, in an Example, or in a message inside itself.
    """
    types: dict[str, FeatureType] = {}
    rounded, room = Patterns(float32), MAX_TYPED_FIELDS
    paths = deque([_Path("", (descriptor,), _Level.RECORD, True)])
    while paths and room > 0:
        path = paths.popleft()
        *outer, owner = path.descriptors
        if is_example(owner) or owner in outer:
            continue
        room -= len(named_fields(owner))
        is_inside_step = path.level is _Level.INSIDE_STEP
        if is_inside_step:
            for name in oneof_names(owner):
                types[path.prefix + name] = _placed(FeatureType("text"), path, True, True)
        for own_name, field in named_fields(owner).items():
            name = path.prefix + own_name
            if is_map(field):
                continue
            if is_inside_step and is_repeated(field):
                types[name + LENGTHS] = _placed(FeatureType("int64"), path, True, True)
            if field.message_type:
                paths.append(_inner_path(path, name, field))
            else:
                value_type = _value_type(field, rounded.may_match(name))
                types[name] = _placed(value_type, path, is_repeated(field), field.has_presence)
    return types
