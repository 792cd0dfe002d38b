"""Reads a typed feature as the value that expressions compute with, and stores a result in a type."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.expressions.result_types import Sizes, computed_shape, has_uneven_steps, is_encoded_numbers
from tfrtool.expressions.shapes import arranged, in_steps
from tfrtool.expressions.values import (
    RowError,
    Shape,
    Value,
    as_integers,
    bytes_of,
    fail_at,
    flat,
    only,
    regrouped,
    row_of,
    with_items,
)
from tfrtool.expressions.whole_lists import as_list
from tfrtool.features.arrow import is_feature_list, kind_of, lengths_of, lists, to_float32, validity
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.features.ragged import count_true, offsets_of
from tfrtool.kernel.values import BYTES
from tfrtool.types.codecs import numpy_dtype
from tfrtool.types.decoding import Decoded, decode_features
from tfrtool.types.feature_type import FeatureType, shape_text, size_of
from tfrtool.types.storing import encode_items

_STORED_TYPES = {"none": pa.null(), "bytes": pa.large_binary(), "float": pa.float64(), "int64": pa.int64()}


def _sizes(shape: tuple[int | None, ...], lengths: Any) -> tuple[Any, ...]:
    """Each axis's size in lists of these lengths, for a shape in which at most one size varies."""
    known = math.prod(size for size in shape if size is not None)
    return tuple(lengths // max(known, 1) if size is None else np.full(len(lengths), size) for size in shape)


def _widened(numbers: Any) -> Any:
    """Convert a NumPy array to a flat Arrow array of one of the types that expressions compute with."""
    name = numbers.dtype.name
    wide = name if name in ("uint64", "float64") else "float32" if "float" in name else "int64"
    return pa.array(numbers.reshape(-1).astype(wide, copy=False))


def _items(records: Chunk, name: str, type_: FeatureType) -> Decoded:
    return decode_features(records, {name: type_._replace(is_optional=True)})[name]


def _uneven_steps(records: Chunk, name: str, type_: FeatureType, stored: Any) -> Value:
    """Decode a feature list whose steps are encoded lists of any length."""
    steps = list(_items(records, name, type_).items)
    numbers = np.concatenate([np.zeros(0, numpy_dtype(type_.dtype)), *steps])
    lengths = np.fromiter(map(len, steps), np.int64, len(steps))
    array = regrouped(lists(offsets_of(lengths), _widened(numbers)), flat(Value(stored, "")).array)
    return Value(array, "", is_float64=type_.dtype == "float64")


def _decoded(records: Chunk, name: str, type_: FeatureType, stored: Any) -> Value:
    """Decode a feature of raw, zlib or tensor values, or of numbers whose shape other features give."""
    files, size, dtype = flat(Value(stored, "")).array, size_of(type_.item_shape), numpy_dtype(type_.dtype)
    counts, items = lengths_of(files), None
    is_raw = type_.encoding == "raw" and kind_of(stored) == BYTES
    if is_raw and size is not None and (type_.sequence_axes or counts.max(initial=0) <= 1):
        data = bytes_of(files.flatten())
        if (lengths_of(data) == size * dtype.itemsize).all():
            items = data.flatten().to_numpy().view(dtype)  # The values lie end to end, so they are one array already.
    if items is None:
        decoded = _items(records, name, type_)
        counts, items = np.diff(decoded.levels[0]) * validity(stored), decoded.items
    present = validity(stored) if type_.sequence_axes else counts > 0
    inner = [np.full(len(counts), size or 0) for size in type_.item_shape]
    if size is None and not counts.any():
        items = np.zeros(0, dtype)
    elif size is None:
        shapes, rows = np.array(list(map(np.shape, items))), np.arange(len(counts)).repeat(counts)
        for axis, sizes in enumerate(inner):
            sizes[rows] = shapes[:, axis]
            uneven = count_true(sizes[rows] != shapes[:, axis], counts) > 0
            fail_at(uneven, f"the items of {name} differ in shape, so they are not one array; --explode them first")
        items = np.concatenate(list(items), axis=None)
    shape = Shape((counts, *inner) if type_.sequence_axes else tuple(inner), present)
    array = lists(offsets_of(shape.totals * present), _widened(items.astype(dtype, copy=False)), present)
    steps = None
    if type_.is_feature_list:
        steps = lists(offsets_of(counts), pa.array((shape.totals // np.maximum(counts, 1)).repeat(counts)), present)
    return Value(array, "", shape=shape, steps=steps, is_float64=type_.dtype == "float64")


def _stored_value(records: Chunk, name: str, type_: FeatureType, sizes: Sizes, stored: Any) -> Value:
    """Give stored values their shape. A list may have any length, so that a filter can find those that are wrong."""
    value = Value(stored, "")
    if not sizes or sizes.count(None) > 1:
        return value
    lengths = lengths_of(flat(value).array)
    shape = Shape(_sizes(sizes, lengths), value.valid if None in sizes else lengths > 0)
    if len(sizes) == 1:
        shape = shape._replace(sizes=(np.where(shape.present, lengths, shape.sizes[0]),))
    elif (shape.present & (shape.totals != lengths)).any():
        _items(records, name, type_)  # This raises the error.
    return value._replace(shape=shape)


def typed_value(records: Chunk, name: str, type_: FeatureType, stored: Any) -> Value:
    """A feature's value, given its stored array. A record that doesn't fill the type's shape raises a DataError."""
    if is_feature_list(stored) and not type_.is_feature_list:  # A window or batch has a step for each of its records.
        is_one_item = not (type_.sequence_axes or type_.is_optional) and (type_.encoding or None not in type_.shape)
        if not is_one_item or stored.flatten().null_count:
            return Value(stored, "")
        type_ = type_._replace(shape=(None, *type_.shape), sequence_axes=1, is_feature_list=True)
    if is_encoded_numbers(type_) and has_uneven_steps(type_):
        return _uneven_steps(records, name, type_, stored)
    if (sizes := computed_shape(type_)) is None:
        return Value(stored, "")
    if is_encoded_numbers(type_) or (sizes.count(None) > 1 and type_.kind != "bytes"):
        value = _decoded(records, name, type_, stored)
    else:
        value = _stored_value(records, name, type_, sizes, stored)
    if not sizes:
        return value._replace(shape=None, is_single=True)
    if value.shape and sizes[0] is None and not type_.is_optional:  # Some writers leave out an empty list.
        return value._replace(shape=value.shape._replace(present=np.ones(len(stored), bool)))
    return value


def _narrowed(items: Any, lengths: Any, type_: FeatureType) -> Any:
    """Convert an Arrow array of numbers to a NumPy array of the type's dtype. One that doesn't fit is an error."""
    numbers = items.to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = numbers.astype(numpy_dtype(type_.dtype), copy=False)
    if narrow is numbers:
        is_wrong = np.zeros(0, bool)
    else:
        is_wrong = np.isinf(narrow) & np.isfinite(numbers) if "float" in type_.dtype else narrow != numbers
    if type_.class_count:
        is_wrong = (numbers < -1) | (numbers >= type_.class_count)
    if is_wrong.any():
        what = f"the {type_.class_count:,} classes" if type_.class_count else type_.dtype
        fail_at(count_true(is_wrong, lengths) > 0, f"the value {numbers[is_wrong][0]} doesn't fit {what}")
    return narrow


def _encoded(numbers: Any, shape: Shape, type_: FeatureType) -> Any:
    """Encode each record's array, or each item along its first axis, as one bytes value."""
    counts = shape.present * (shape.sizes[0] if type_.sequence_axes else 1)
    inner = Shape(shape.sizes[type_.sequence_axes :], shape.present)
    bounds = offsets_of(inner.totals.repeat(counts))
    shapes = np.array(inner.sizes, np.int64).reshape(len(inner.sizes), len(counts)).T.repeat(counts, 0)
    files = encode_items(numbers, bounds, shapes, type_)
    return lists(offsets_of(counts), files, shape.present)


def untyped_arrays(value: Value, rows: Any) -> list[Any]:
    """Convert a result that has no type to Arrow arrays with a list for each record. Floats are float64.

    A result that is a feature list in only some of the records gives an array for those, and one for the others.
    """
    value = as_integers(value, False, rows)  # A uint64 from 2**63 up would be read back as a negative number.
    if value.shape:
        value = arranged(value)
    arrays = [value.array if value.is_list else flat(value).array]
    if value.steps is not None:
        nested, fits = in_steps(value)
        arrays = [only(nested, fits), only(flat(value).array, ~fits)]
    return [only(with_items(array, _STORED_TYPES[value.kind]), rows) for array in arrays]


def _typed_steps(value: Value, rows: Any, name: str, type_: FeatureType, rounding: Rounding) -> Any:
    """Store a feature list whose steps are lists of any length. Each step is stored as if it were a record."""
    if value.shape:
        counts, widths = value.shape.sizes
        value = value._replace(steps=lists(offsets_of(counts), pa.array(widths.repeat(counts)), value.shape.present))
    nested = value.array
    if value.steps is not None:
        nested, fits = in_steps(value)
        rows = rows & fits
    elif value.rank < 2:  # No record of the chunk has the feature list.
        return pa.nulls(len(rows), pa.large_list(pa.null()))
    nested = only(nested, rows)
    inner = nested.flatten()  # A step that has no kind becomes an empty one.
    steps = Value(lists(offsets_of(lengths_of(inner)), inner.flatten()), "")
    try:
        stored = typed_array(steps, np.ones(len(steps.array), bool), name, type_.item_type(), rounding)
    except (RowError, NumberError) as error:
        raise RowError(row_of(error.row, lengths_of(nested)), error.message) from None
    return regrouped(stored, nested)


def typed_array(value: Value, rows: Any, name: str, type_: FeatureType, rounding: Rounding) -> Any:
    """Convert a result to the Arrow array that stores it in a type. One that doesn't fit raises `RowError`."""
    if has_uneven_steps(type_):
        return _typed_steps(value, rows, name, type_, rounding)
    array = as_list(arranged(value)).array if value.rank else flat(value).array
    array, shape, stated = only(array, rows), value.shape, computed_shape(type_)
    if "float" in type_.dtype and value.kind == "float" and (type_.dtype != "float64" or not type_.encoding):
        array = to_float32(name, with_items(array, pa.float64()), rounding)
    lengths, present = lengths_of(array), validity(array)
    if stated == ():
        present = present & (lengths > 0)
    assert stated is not None
    if shape is None or len(shape.sizes) != len(stated):
        shape = Shape(_sizes(stated, lengths), present)
    shape = shape._replace(present=present)
    differs = [size != wanted for size, wanted in zip(shape.sizes, stated, strict=True) if wanted is not None]
    fail_at(
        present & np.logical_or.reduce([shape.totals != lengths, *differs]),
        lambda row: f"the result has {lengths[row]:,} values, which don't fill its shape {shape_text(stated)}",
    )
    items = array.flatten()
    if value.kind in ("int64", "float"):
        numbers = _narrowed(items, lengths, type_)
        if type_.encoding:
            array = _encoded(np.ascontiguousarray(numbers), shape, type_)
        else:  # A uint64 is stored with the same 64 bits.
            plain = numbers.astype(np.float32 if type_.kind == "float" else np.int64, copy=False)
            array = regrouped(pa.array(plain), array)
    if not type_.is_feature_list:
        return array
    counts = shape.sizes[0] * present
    widths = (lengths_of(array) // np.maximum(counts, 1)).repeat(counts)
    return lists(offsets_of(counts), lists(offsets_of(widths), array.flatten()), present)
