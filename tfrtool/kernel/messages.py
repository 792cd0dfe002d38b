"""Example and SequenceExample as protobuf classes, in private pools that never clash with TensorFlow's."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Message name -> fields, numbered from 1. A star marks a repeated field.
_STANDARD = {
    "BytesList": "*bytes value",
    "FloatList": "*float value",
    "Int64List": "*int64 value",
    "Feature": "BytesList bytes_list, FloatList float_list, Int64List int64_list",
    "FeatureEntry": "string key, Feature value",
    "Features": "*FeatureEntry feature",
    "FeatureList": "*Feature feature",
    "FeatureListEntry": "string key, FeatureList value",
    "FeatureLists": "*FeatureListEntry feature_list",
    "Example": "Features features",
    "SequenceExample": "Features context, FeatureLists feature_lists",
}

# Maps are declared as the repeated entries that they are on the wire: as maps, protobuf's back ends
# disagree on entries with unknown fields.
_DIALECTS = {
    "standard": _STANDARD,
    # Floats as bit patterns, which a trip through a Python float could change.
    "bits": _STANDARD | {"FloatList": "*fixed32 value"},
    # A Feature's pieces before they are merged, and a list's packed runs.
    "pieces": _STANDARD | {"Feature": "*bytes bytes_list, *bytes float_list, *bytes int64_list"},
}


@cache
def _pool(dialect: str) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tfrtool", syntax="proto3")
    for name, fields in _DIALECTS[dialect].items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields.split(", "), 1):
            type_name, field_name = declaration.removeprefix("*").split()
            label = _Field.LABEL_REPEATED if declaration[0] == "*" else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if type_name.islower():
                field.type = getattr(_Field, f"TYPE_{type_name.upper()}")
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".tfrtool.{type_name}"
                if name == "Feature":
                    field.oneof_index = 0
            if field_name == "key":  # An empty key is written too: TensorFlow needs it.
                field.oneof_index = 0
        if message.field[0].HasField("oneof_index"):
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message_class(name: str, dialect: str = "standard") -> Any:
    return message_factory.GetMessageClass(_pool(dialect).FindMessageTypeByName(f"tfrtool.{name}"))
