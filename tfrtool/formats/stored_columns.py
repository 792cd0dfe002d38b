"""Converts the Arrow array of a typed feature to the columns that records store. This reverses `typed_columns`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.expressions.values import RowError
from tfrtool.features.arrow import lengths_of, lists, to_column, validity
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.typed_columns import is_media, list_depth, value_type
from tfrtool.kernel.values import Column
from tfrtool.types.codecs import numpy_dtype
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.storing import encode_items
from tfrtool.wording import counted


def cast_exactly(values: Any, dtype: str) -> Any:
    """Cast numbers, or their digits, to a dtype. Floats are rounded, and any other change raises ArrowInvalid."""
    if "float" in dtype:
        wide = values.cast(pa.float64(), safe=False)
        converted = wide.cast(pa.type_for_alias(dtype))
        if pc.any(pc.and_(pc.is_finite(wide), pc.is_inf(converted.cast(pa.float64())))).as_py():
            raise pa.ArrowInvalid("a number is too large")
        return converted
    if dtype != "bool" or pa.types.is_boolean(values.type):
        return values.cast(pa.type_for_alias(dtype))
    numbers = values.cast(pa.uint8())
    if pc.any(pc.greater(numbers, 1)).as_py():
        raise pa.ArrowInvalid("a number is neither 0 nor 1")
    return numbers.cast(pa.bool_())


class _Nested:
    """An array of nested lists, taken apart into its flat `values` and the offsets of the lists on each axis."""

    def __init__(self, name: str, array: Any, type_: FeatureType) -> None:
        self.name, self.type, self.present = name, type_, validity(array)
        self.levels: list[Any] = []
        self.values = array.drop_null()
        for size in (*type_.shape, 2)[: list_depth(type_)]:  # A complex number is a list of its two parts.
            lengths = lengths_of(self.values)
            if size is not None and (is_wrong := lengths != size).any():
                self.refuse(is_wrong, len(self.levels), f"a list of {counted(int(lengths[is_wrong][0]), 'item')}")
            self.levels.append(offsets_of(lengths.astype(np.int64)))
            self.values = self.values.flatten()
            self.refuse(~validity(self.values), len(self.levels), "a null in a list")

    def refuse(self, is_wrong: Any, depth: int, problem: str) -> None:
        """Fail at the first true entry of `is_wrong`, which has one for each thing that lies in `depth` lists."""
        if is_wrong.any():
            at = is_wrong.argmax()
            for offsets in reversed(self.levels[:depth]):
                at = offsets.searchsorted(at, "right") - 1
            message = f"{self.name!r} has {problem}; its type is {self.type}"
            raise RowError(int(np.flatnonzero(self.present)[at]), message)

    def bounds(self, outer: int, inner: int) -> Any:
        """The offsets of the things that lie in `inner` lists, grouped by those that lie in `outer` lists."""
        count = int(self.levels[outer - 1][-1] if outer else self.present.sum())
        bounds = np.arange(count + 1)
        for offsets in self.levels[outer:inner]:
            bounds = offsets[bounds]
        return bounds

    def item_shapes(self) -> Any:
        """A matrix with each item's shape as a row. Fails unless an item's lists on one axis have one length."""
        first = self.type.sequence_axes
        shapes = np.zeros((len(self.bounds(first, first)) - 1, len(self.type.item_shape)), np.int64)
        for axis, size in enumerate(self.type.item_shape, first):
            bounds, lengths = self.bounds(first, axis), np.diff(self.levels[axis])
            counts, sizes = np.diff(bounds), shapes[:, axis - first]
            sizes[:] = size or 0
            sizes[counts > 0] = lengths[bounds[:-1][counts > 0]]
            self.refuse(lengths != sizes.repeat(counts), axis, "lists of different lengths")
        return shapes

    def flat_array(self) -> Any:
        """The values as a NumPy array of the type's dtype."""
        values = self.values.cast(value_type(self.type)).to_numpy(zero_copy_only=False)
        dtype = numpy_dtype(self.type.dtype)
        return values.view(dtype) if dtype.kind == "c" else values.astype(dtype, copy=False)

    def column(self, name: str, values: Any, offsets: Any, step_offsets: Any = None) -> Column:
        """A column whose `offsets` group the values by record, or else group the steps of a feature list."""
        lengths = np.zeros(len(self.present), np.int64)
        lengths[self.present] = np.diff(offsets)
        values = values if step_offsets is None else lists(step_offsets, values)
        return to_column(name, lists(offsets_of(lengths), values, self.present))


def _plain_values(nested: _Nested) -> Any:
    """The values of a feature that needs no encoding, as int64, float32 or binary."""
    if nested.type.kind == "bytes":
        return nested.values.cast(pa.large_binary())
    # A uint64 is stored with the same 64 bits.
    return pa.array(nested.flat_array().astype(np.float32 if nested.type.kind == "float" else np.int64, copy=False))


def stored_columns(name: str, array: Any, type_: FeatureType) -> list[Column]:
    """The columns that hold a feature, given as `typed_columns` gives it. Raises a RowError if it has another shape."""
    nested, axes = _Nested(name, array, type_), type_.sequence_axes
    shapes = None if is_media(type_) else nested.item_shapes()
    if type_.encoding and shapes is not None:
        values, depth = encode_items(nested.flat_array(), nested.bounds(axes, len(type_.shape)), shapes, type_), axes
    else:
        values, depth = _plain_values(nested), len(nested.levels)
    names = iter(type_.stored_names(name))
    if type_.is_feature_list:
        return [nested.column(next(names), values, nested.levels[0], nested.bounds(1, depth))]
    parts = [(values, nested.bounds(0, depth))]
    if type_.has_stored_shape and shapes is not None:
        parts.append((pa.array(shapes.reshape(-1)), nested.bounds(0, axes) * shapes.shape[1]))
    columns = []
    for part, offsets in parts:
        columns.append(nested.column(next(names), part, offsets))
        for axis in range(1, axes):  # A ragged feature also stores the lengths of its inner lists.
            columns.append(nested.column(next(names), pa.array(np.diff(nested.levels[axis])), nested.bounds(0, axis)))
    return columns
