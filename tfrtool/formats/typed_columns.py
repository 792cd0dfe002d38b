"""Converts typed features to Arrow arrays, from which typed JSON, CSV and Parquet are made.

An array has one entry for each record, which is null where the record lacks the feature. Each axis of the feature's
shape is one level of lists. An image or audio file is not decoded, so its own axes don't count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError
from tfrtool.features.arrow import lists, to_scalars
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import FLOAT, INT64, KIND_NAMES, Column
from tfrtool.types.decoding import Decoded, Decoder, columns_by_name
from tfrtool.types.feature_type import FeatureType, Types, names_to_decode, shape_text

# Arrow lacks these dtypes. A float32 holds any bfloat16 exactly, and a complex number becomes a list of its two parts.
_STAND_INS = {"bfloat16": "float32", "complex64": "float32", "complex128": "float64"}
# A shape such as (10**12, 0) takes no bytes in a record, but would take terabytes as lists.
_MOST_EMPTY_LISTS = 1 << 24
_SINGLE_VALUES = frozenset(map(FeatureType, ("int64", "float32", "bytes", "text")))
_FEW_FEATURES = 8  # Up to this many of one type are decoded one by one.


def is_media(type_: FeatureType) -> bool:
    return type_.encoding in ("image", "audio")


def distinct_class_names(type_: FeatureType) -> list[str]:
    """A different name for every class. A name that is missing or repeated gets the class's number."""
    names = [str(number) if name is None else name for number, name in enumerate(type_.classes)]
    names += map(str, range(len(names), type_.class_count or 0))
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names)]


def list_depth(type_: FeatureType) -> int:
    """How many levels of lists surround the values in a feature's array."""
    if is_media(type_):
        return type_.sequence_axes
    return len(type_.shape) + (1 if "complex" in type_.dtype else 0)


def value_dtype(type_: FeatureType) -> str:
    """The dtype of the numbers inside those lists."""
    return _STAND_INS.get(type_.dtype, type_.dtype)


def value_type(type_: FeatureType) -> Any:
    """The Arrow type of the values inside those lists. Text is binary here, since it may not be valid UTF-8."""
    if is_media(type_) or type_.dtype in ("text", "bytes"):
        return pa.large_binary()
    return pa.from_numpy_dtype(np.dtype(value_dtype(type_)))


def map_values(array: Any, convert: Callable[[Any], Any]) -> Any:
    """Replace the values inside an array's lists with `convert(values)`, which takes and gives a flat Arrow array."""
    if not pa.types.is_large_list(array.type):
        return convert(array)
    return lists(array.offsets.to_numpy(), map_values(array.values, convert), array.is_valid().to_numpy(False))


def _flat_values(values: Any, type_: FeatureType) -> Any:
    """A one-dimensional NumPy array as an Arrow array."""
    if "complex" in type_.dtype:
        parts = np.ascontiguousarray(values).view(_STAND_INS[type_.dtype])
        return lists(np.arange(0, len(parts) + 1, 2), pa.array(parts))
    return pa.array(values.astype(np.float32) if type_.dtype == "bfloat16" else values, value_type(type_))


def _values_and_shapes(found: Decoded, type_: FeatureType) -> tuple[Any, Any]:
    """The values of all items end to end, and a matrix that has each item's shape as a row."""
    items, outer_axes = found.items, len(found.levels) if found.has_axis else 0
    rank = 0 if is_media(type_) else len(type_.shape) - outer_axes
    if items.ndim == 1 + rank:
        return items.reshape(-1), np.broadcast_to(np.array(items.shape[1:], np.int64), (len(items), rank))
    # The items can differ in shape, so each is an array of its own.
    shapes = np.array([item.shape for item in items], np.int64).reshape(len(items), rank)
    if not len(items):
        return np.zeros(0, _STAND_INS.get(type_.dtype, object)), shapes
    return np.concatenate(items, axis=None), shapes


def _refuse_huge_empty_items(chunk: Chunk, name: str, found: Decoded, shapes: Any) -> None:
    empty = np.flatnonzero((shapes == 0).any(axis=1))
    lists_at_each_axis = shapes[empty].cumprod(axis=1, dtype=float)
    too_large = empty[lists_at_each_axis.max(axis=1, initial=0) > _MOST_EMPTY_LISTS]
    if len(too_large):
        at = too_large[0]
        shape = shape_text(tuple(shapes[at].tolist()))
        for offsets in reversed(found.levels):
            at = offsets.searchsorted(at, "right") - 1
        raise chunk.error(int(at), f"{name!r} has the shape {shape}, which is too many empty lists", skippable=True)


def _array(chunk: Chunk, name: str, type_: FeatureType, found: Decoded) -> Any:
    values, shapes = _values_and_shapes(found, type_)
    if shapes.size:
        _refuse_huge_empty_items(chunk, name, found, shapes)
    array = _flat_values(values, type_)
    for axis in reversed(range(shapes.shape[1])):
        lists_per_item = shapes[:, :axis].prod(axis=1)
        array = lists(offsets_of(np.repeat(shapes[:, axis], lists_per_item)), array)
    by_record, *inner_levels = found.levels
    if not found.has_axis:
        return array if found.present.all() else array.take(pa.array(by_record[:-1], mask=~found.present))
    for offsets in reversed(inner_levels):
        array = lists(offsets, array)
    return lists(by_record, array, found.present)


def typed_columns(chunk: Chunk, types: Types) -> dict[str, Any]:
    """An Arrow array for each typed feature. A value that contradicts its type raises a skippable DataError."""
    return dict(each_typed_column(chunk, types))


def _is_stored_as_typed(type_: FeatureType, found: list[Column], records: int) -> bool:
    """Whether a feature is a single value that needs no decoding, and every record fits that type."""
    if type_._replace(is_optional=False) not in _SINGLE_VALUES or len(found) != 1 or found[0].steps is not None:
        return False
    lengths = found[0].lengths
    is_present_enough = type_.is_optional or len(lengths) == records
    return KIND_NAMES[found[0].kind] == type_.kind and is_present_enough and bool((lengths == 1).all())


def each_typed_column(chunk: Chunk, types: Types) -> Iterator[tuple[str, Any]]:
    """Yield the items of `typed_columns`, and make each array only when it is asked for."""
    columns = columns_by_name(chunk, names_to_decode(types))
    for name, type_ in types.items():
        if _is_stored_as_typed(type_, found := columns.get(name, []), len(chunk.frames)):
            yield name, to_scalars(found[0], len(chunk.frames))
        else:
            yield name, _array(chunk, name, type_, Decoder(chunk, name, type_, columns).decode(decodes_media=False))


def _numbers_together(chunk: Chunk, columns: list[Column], type_: FeatureType) -> Any:
    """The values of features that have one number in every record, feature by feature. None if any is wrong."""
    first, rows = columns[0], np.arange(len(chunk) + 1)
    values = np.frombuffer(b"".join(column.values for column in columns), first.value_array.dtype)
    by_record = values.reshape(len(columns), len(chunk)).T.ravel()
    joined = Column(first.name, first.kind, first.rows, rows * len(columns), by_record)
    try:
        found = Decoder(chunk, first.name, type_._replace(shape=(len(columns),)), {first.name: [joined]}).decode()
    except DataError:
        return None
    return _flat_values(found.items.T.ravel(), type_)


def columns_together(chunk: Chunk, types: Types) -> Iterator[tuple[list[str], Any]]:
    """Like `typed_columns`, but yields names of features that share a type, with their arrays end to end.

    Each array has a fixed cost, which is most of the time for records that have thousands of single numbers.
    """
    columns, one_each = columns_by_name(chunk, names_to_decode(types)), np.arange(len(chunk) + 1).tobytes()
    alike: dict[tuple[FeatureType, int], list[Column]] = {}
    for name, type_ in types.items():
        if not (type_.shape or type_.encoding) and len(found := columns.get(name, [])) == 1:
            column = found[0]
            if column.kind in (INT64, FLOAT) and column.steps is None and bytes(column.offsets) == one_each:
                alike.setdefault((type_, column.kind), []).append(column)
    left = dict(types)
    for (type_, _), group in alike.items():
        if len(group) > _FEW_FEATURES and (array := _numbers_together(chunk, group, type_)) is not None:
            yield [column.name for column in group], array
            for column in group:
                del left[column.name]
    for name, type_ in left.items():
        yield [name], _array(chunk, name, type_, Decoder(chunk, name, type_, columns).decode(decodes_media=False))
