"""The Parquet columns of typed features, and the metadata that tells tfrtool what they are.

A column has the feature's dtype, with a level of lists for each axis, except in these cases:

- bfloat16 becomes float32, and a complex number a list of its real and imaginary parts.
- Text is `string`, so a value that is not UTF-8 is an error.
- A class label is int64. Its names are in the metadata, unless there are over a million. `datasets` needs them to
  differ, so a class without a name gets its number, and classes that share a name get their numbers added.
- An image or audio file is a struct of `bytes` and `path`. A float image is `binary`, since `datasets` would take its
  pixels for colours.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.formats.typed_columns import each_typed_column, is_media, list_depth, map_values, value_type
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.schema.file import types_to_json

TYPES_KEY, HUGGING_FACE_KEY = "tfrtool", "huggingface"  # In the file's key-value metadata.
# How `datasets` stores an image or audio file. The path is null, unless `hugging_face.py` puts one back.
_FILE = pa.struct([("bytes", pa.large_binary()), ("path", pa.large_string())])
_MOST_CLASSES = 1_000_000  # The metadata names every class, so a label with more classes stays a plain number.


def is_media_file(type_: FeatureType) -> bool:
    """Whether the values are ordinary image or audio files. A float image is not: its pixels hold the floats' bytes."""
    return is_media(type_) and not (type_.encoding == "image" and "float" in type_.dtype)


def is_class_label(type_: FeatureType) -> bool:
    count = max(len(type_.classes), type_.class_count or 0)
    return 0 < count <= _MOST_CLASSES and pa.types.is_integer(value_type(type_))


def _stored_type(type_: FeatureType) -> Any:
    if is_media_file(type_):
        return _FILE
    if is_class_label(type_):
        return pa.int64()  # `datasets` takes no other type for a class label.
    return pa.large_string() if type_.dtype == "text" else value_type(type_)


def column_type(type_: FeatureType) -> Any:
    """The Arrow type of a typed feature's column."""
    column = _stored_type(type_)
    for _ in range(list_depth(type_)):
        column = pa.large_list(column)
    return column


def _stored_values(stored_type: Any, values: Any) -> Any:
    if stored_type != _FILE:
        return values.cast(stored_type)
    paths = pa.nulls(len(values), pa.large_string())
    return pa.StructArray.from_arrays([values, paths], fields=list(_FILE), mask=values.is_null())


def _first_bad_row(array: Any, wanted: Any) -> int:
    """The first row that can't be cast to the type `wanted`."""
    for row in range(len(array)):
        try:
            array.take([row]).cast(wanted)
        except pa.ArrowInvalid:
            break
    return row


def parquet_columns(chunk: Chunk, types: Types) -> Iterator[Any]:
    """Yield an array of `column_type` for each feature. A value that contradicts its type is a skippable DataError."""
    for name, array in each_typed_column(chunk, types):
        type_ = types[name]
        try:
            yield map_values(array, partial(_stored_values, _stored_type(type_)))
        except pa.ArrowInvalid:
            problem = "is not valid UTF-8" if type_.dtype == "text" else "has a class number that is too large"
            row = _first_bad_row(array, column_type(type_))
            raise chunk.error(row, f"{name!r} {problem}; its type is {type_}", skippable=True) from None


def path_name(file: str) -> str:
    """The feature for the paths of a column of files. TFDS could not hold both `image` and `image/path`."""
    return f"{file}_path"


def file_metadata(types: Types) -> dict[str, str]:
    """Our part of the file's key-value metadata. It lists the types even if there are none, so none are inferred."""
    return {TYPES_KEY: json.dumps(types_to_json(types))}
