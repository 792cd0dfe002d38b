"""Protobuf classes for TensorFlow's messages, such as Example, built at run time without TensorFlow.

The classes live in private descriptor pools, so they can't clash with TensorFlow's own in a program that imports both.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Each message's fields, as `type name`. Fields are numbered from 1, and a star marks a repeated field.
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
    "ExampleList": "*Example examples, Example context",  # TF-Ranking's ExampleListWithContext.
}


# TensorProto and Event, with only the fields that tfrtool shows. `name=N` sets a field's number to N.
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

# TensorBoard's Event with all its fields, for flattening. Graphs and tensors stay serialized, and text is bytes.
_EVENTS = {
    "Image": "int32 height, int32 width, int32 colorspace, bytes encoded_image_string",
    "Histogram": "double min, double max, double num, double sum, double sum_squares, *double bucket_limit, "
    "*double bucket",
    "Audio": "float sample_rate, int64 num_channels, int64 length_frames, bytes encoded_audio_string, "
    "bytes content_type",
    "PluginData": "bytes plugin_name, bytes content",
    "Metadata": "PluginData plugin_data, bytes display_name, bytes summary_description, int32 data_class",
    "SummaryValue": "bytes tag, float simple_value, bytes obsolete_old_style_histogram, Image image, Histogram histo, "
    "Audio audio, bytes node_name, bytes tensor, Metadata metadata",
    "Summary": "*SummaryValue value",
    "LogMessage": "int32 level, bytes message",
    "SessionLog": "int32 status, bytes checkpoint_path, bytes msg",
    "RunMetadata": "bytes tag, bytes run_metadata",
    "SourceMetadata": "bytes writer",
    "Event": "double wall_time, int64 step, bytes file_version, bytes graph_def, Summary summary, "
    "LogMessage log_message, SessionLog session_log, RunMetadata tagged_run_metadata, bytes meta_graph_def, "
    "SourceMetadata source_metadata",
}

# StructuredValue, with only the fields that a TF-Agents spec needs.
_STRUCTURES = {
    "Dim": "int64 size",
    "Shape": "*Dim dim=2, bool unknown_rank=3",
    "TensorSpec": "Shape shape=2, int32 dtype=3",
    "Values": "*StructuredValue values",
    "Pair": "string key, StructuredValue value",
    "Dict": "*Pair pairs",
    "NamedTuple": "*Pair pairs=2",
    "StructuredValue": "Values none, TensorSpec tensor_spec=33, TensorSpec bounded_tensor_spec=35, Values list=51, "
    "Values tuple=52, Dict dict=53, NamedTuple named_tuple=54",
}

# The sets of message definitions that `message_class` can use. A map field is declared as a repeated key-value entry,
# which has the same encoding. With real map fields, protobuf's back ends would disagree on how to read an entry that
# has unknown fields.
_VARIANTS = {
    "others": _OTHERS,
    "events": _EVENTS,
    "structures": _STRUCTURES,
    "standard": _STANDARD,
    # Reads floats as 32-bit integers, because converting to a Python float and back can change a NaN's bits.
    "bits": _STANDARD | {"FloatList": "*fixed32 value"},
    # Keeps each list field of a Feature as unparsed bytes. This shows when a field occurs more than once, which
    # protobuf would hide by merging the occurrences.
    "unmerged": _STANDARD | {"Feature": "*bytes bytes_list, *bytes float_list, *bytes int64_list"},
}


@cache
def _pool(variant: str) -> Any:
    """Build a descriptor pool from the message definitions in `_VARIANTS[variant]`."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tfrtool", syntax="proto3")
    for name, fields in _VARIANTS[variant].items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(fields.split(", "), 1):
            type_name, field_name = declaration.removeprefix("*").split()
            field_name, _, explicit_number = field_name.partition("=")
            label = _Field.LABEL_REPEATED if declaration[0] == "*" else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(explicit_number or number), label=label)
            if type_name.islower():
                field.type = getattr(_Field, f"TYPE_{type_name.upper()}")
            else:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".tfrtool.{type_name}"
                if name == "Feature":
                    field.oneof_index = 0
            # A field in a oneof is written, and counts as present, even if it is "" or 0. TensorFlow needs an empty key
            # to be written.
            if field_name in ("key", "simple_value"):
                field.oneof_index = 0
        if any(field.HasField("oneof_index") for field in message.field):
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message_class(name: str, variant: str = "standard") -> Any:
    """Return the protobuf class for the TensorFlow message called `name`, such as "Example".

    `variant` picks a set of definitions from `_VARIANTS`. Tensor and Event are in the set "others".
    """
    return message_factory.GetMessageClass(_pool(variant).FindMessageTypeByName(f"tfrtool.{name}"))
