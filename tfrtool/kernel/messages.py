"""TensorFlow's messages as protobuf classes, in private pools that never clash with TensorFlow's."""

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


# Only the fields that we show. `=N` gives a field's number.
_OTHERS = {
    "Dim": "int64 size",
    "Shape": "*Dim dim=2",
    "Tensor": "int32 dtype, Shape tensor_shape, bytes tensor_content=4, *float float_val=5, *double double_val=6, "
    "*int32 int_val=7, *bytes string_val=8, *int64 int64_val=10, *bool bool_val=11, *int32 half_val=13, "
    "*uint32 uint32_val=16, *uint64 uint64_val=17",
    "SummaryValue": "string tag, float simple_value, Tensor tensor=8",
    "Summary": "*SummaryValue value",
    "Event": "double wall_time, int64 step, string file_version, Summary summary=5",
}

# Maps are declared as the repeated entries that they are on the wire: as maps, protobuf's back ends
# disagree on entries with unknown fields.
_DIALECTS = {
    "others": _OTHERS,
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
            field_name, _, given = field_name.partition("=")
            label = _Field.LABEL_REPEATED if declaration[0] == "*" else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(given or number), label=label)
            if type_name.islower():
                field.type = getattr(_Field, f"TYPE_{type_name.upper()}")
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".tfrtool.{type_name}"
                if name == "Feature":
                    field.oneof_index = 0
            if field_name in ("key", "simple_value"):  # Zero counts as there: TensorFlow needs an empty key written.
                field.oneof_index = 0
        if any(field.HasField("oneof_index") for field in message.field):
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message_class(name: str, dialect: str = "standard") -> Any:
    return message_factory.GetMessageClass(_pool(dialect).FindMessageTypeByName(f"tfrtool.{name}"))
