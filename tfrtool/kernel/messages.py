"""Protobuf classes for TensorFlow's messages, such as Example, built at run time without TensorFlow.

The classes live in private descriptor pools, so they can't clash with TensorFlow's own in a program that imports both.

A set of definitions is a dict from a message's name to its fields, each written as `type name`. Fields are numbered
from 1, and `name=N` sets a field's number to N. A star marks a repeated field. A bar marks the members of the message's
oneof, which are written, and count as present, even if they are "" or 0. An enum lists `NAME=N` in place of fields.
"""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tfrtool.wording import abbreviated

_Field = descriptor_pb2.FieldDescriptorProto


class FieldRule(NamedTuple):
    """How `kernel.check_messages` and `kernel.split_messages` read one field of a message type."""

    number: int
    type: int  # One of `FieldDescriptor`'s TYPE_ constants.
    is_repeated: bool
    oneof: int  # The index of its oneof in the message type, or -1.
    message: int  # For `check_messages`, the index of the definition of the message that it holds.
    needs_utf8: bool
    allowed: tuple[int, ...]  # The numbers of a closed enum, or none if any number is allowed.


# The keys are in a oneof because TensorFlow needs an empty key to be written.
_STANDARD = {
    "BytesList": "*bytes value",
    "FloatList": "*float value",
    "Int64List": "*int64 value",
    "Feature": "|BytesList bytes_list, |FloatList float_list, |Int64List int64_list",
    "FeatureEntry": "|string key, Feature value",
    "Features": "*FeatureEntry feature",
    "FeatureList": "*Feature feature",
    "FeatureListEntry": "|string key, FeatureList value",
    "FeatureLists": "*FeatureListEntry feature_list",
    "Example": "Features features",
    "SequenceExample": "Features context, FeatureLists feature_lists",
    "ExampleList": "*Example examples, Example context",  # TF-Ranking's ExampleListWithContext.
}


# TensorProto, with only the fields that tfrtool reads.
_OTHERS = {
    "Dim": "int64 size",
    "Shape": "*Dim dim=2",
    "Tensor": "int32 dtype, Shape tensor_shape, bytes tensor_content=4, *float float_val=5, *double double_val=6, "
    "*int32 int_val=7, *bytes string_val=8, *float scomplex_val=9, *int64 int64_val=10, *bool bool_val=11, "
    "*double dcomplex_val=12, *int32 half_val=13, *uint32 uint32_val=16, *uint64 uint64_val=17",
}

# TensorBoard's Event with all its fields. Graphs and tensors stay serialized, and text is bytes.
_EVENTS = {
    "Image": "int32 height, int32 width, int32 colorspace, bytes encoded_image_string",
    "Histogram": "double min, double max, double num, double sum, double sum_squares, *double bucket_limit, "
    "*double bucket",
    "Audio": "float sample_rate, int64 num_channels, int64 length_frames, bytes encoded_audio_string, "
    "bytes content_type",
    "PluginData": "bytes plugin_name, bytes content",
    "Metadata": "PluginData plugin_data, bytes display_name, bytes summary_description, int32 data_class",
    "SummaryValue": "bytes tag, |float simple_value, bytes obsolete_old_style_histogram, Image image, Histogram histo, "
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
    "Pair": "|string key, StructuredValue value",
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


def _add_field(message: Any, declaration: str, position: int, enums: set[str]) -> None:
    """Add a field such as `*Dim dim=2` to a message's descriptor. `enums` has the names of the types that are enums."""
    type_name, numbered_name = declaration.lstrip("*|").split()
    name, _, number = numbered_name.partition("=")
    label = _Field.LABEL_REPEATED if declaration.startswith("*") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=int(number or position), label=label)
    if type_name.islower():
        field.type = getattr(_Field, f"TYPE_{type_name.upper()}")
    elif type_name in enums:
        field.type, field.type_name = _Field.TYPE_ENUM, f".tfrtool.{type_name}.Enum"
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".tfrtool.{type_name}"
    if declaration.startswith("|"):
        field.oneof_index = 0


def _new_pool(definitions: Mapping[str, str], syntax: str) -> Any:
    """Build a descriptor pool from a set of definitions."""
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package="tfrtool", syntax=syntax)
    enums = {name for name, members in definitions.items() if members.isupper()}
    for name, members in definitions.items():
        message = file.message_type.add(name=name)
        if name in enums:  # Each is inside a message of its own, so that two enums can have a value of the same name.
            enum = message.enum_type.add(name="Enum")
            for value_name, number in (member.split("=") for member in members.split(", ")):
                enum.value.add(name=value_name, number=int(number))
        elif members:
            for position, declaration in enumerate(members.split(", "), 1):
                _add_field(message, declaration, position, enums)
        if "|" in members:
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def _pool(variant: str) -> Any:
    return _new_pool(_VARIANTS[variant], "proto3")


@cache
def message_class(name: str, variant: str = "standard") -> Any:
    """Return the protobuf class for the TensorFlow message called `name`, such as "Example".

    `variant` picks a set of definitions from `_VARIANTS`. Tensor is in the set "others", and Event in "events".
    """
    return message_factory.GetMessageClass(_pool(variant).FindMessageTypeByName(f"tfrtool.{name}"))


def proto2_class(name: str, definitions: Mapping[str, str]) -> Any:
    """Build the class for one message of a set. In proto2, `HasField` tells a field that is 0 from an absent one."""
    return message_factory.GetMessageClass(_new_pool(definitions, "proto2").FindMessageTypeByName(f"tfrtool.{name}"))


def parse_text(text: str, class_: Any, skips_unknown_fields: bool = False) -> Any:
    """Parse protobuf's text format as a message of `class_`. Raises a ValueError that names the line and the cause."""
    from google.protobuf import text_format

    try:
        return text_format.MergeLines(re.split("\r\n?|\n", text), class_(), allow_unknown_field=skips_unknown_fields)
    except text_format.ParseError as error:
        raise ValueError(abbreviated(str(error).replace('"tfrtool.', '"'), 200)) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
