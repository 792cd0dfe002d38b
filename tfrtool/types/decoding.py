"""Turns a chunk's stored values into what their types say they are, and refuses values that contradict their types."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError, UsageError
from tfrtool.features.columns import columns_of
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.kernel.values import BYTES, INT64, KIND_NAMES, Column, Rows, int64s
from tfrtool.types.codecs import decode_item, decode_jpegs, numpy_dtype, reshaped
from tfrtool.types.feature_type import PLAIN_DTYPES, FeatureType, Types, names_to_decode, shape_text, size_of
from tfrtool.wording import counted

_SHORT_VALUE_BYTES = 64
_MOST_AXES, _MOST_VALUES = 30, 1 << 40  # NumPy refuses far larger shapes even for an array that is empty.


def object_array(items: Sequence[Any]) -> Any:
    return np.fromiter(items, object, len(items))


def column_values(column: Column) -> Any:
    """All of a column's stored values, as an array of int64, float32 or bytes objects."""
    if column.kind != BYTES:
        return column.value_array
    values = Rows(column.values, column.ends)
    if values.size >= _SHORT_VALUE_BYTES * len(values):
        return object_array(kernel.to_bytes(values))
    # Python objects are slow to create, and short values often repeat. So equal ones share one bytes object.
    numbers, firsts = kernel.distinct(values)
    return object_array(kernel.to_bytes(kernel.gather([values], firsts))).take(int64s(numbers))


def stacked_if_uniform(arrays: Any) -> Any:
    """An object array of arrays as one array, if they have one shape and dtype."""
    is_uniform = len(arrays) and all(
        isinstance(item, np.ndarray) and item.shape == arrays[0].shape and item.dtype == arrays[0].dtype
        for item in arrays
    )
    return np.stack(arrays) if is_uniform else arrays


class Decoded(NamedTuple):
    """One typed feature in all the records of a chunk.

    `items` has the items of all records, in one array. If their shapes can differ, it is an object array that holds an
    array for each. `levels` has offsets that group the items: the first by record, and each further one, for a list of
    lists, by inner list. Where `has_axis` is false, a record has one item, or none if it lacks the feature.
    """

    items: Any
    levels: list[Any]
    has_axis: bool
    present: Any  # For each record, whether it has the feature.

    def value(self, row: int) -> Any:
        """One record's value: an array or scalar, nested lists if it is ragged, or None if the record lacks it."""
        start, stop = self.levels[0][row : row + 2]
        if not self.present[row]:
            return None
        if not self.has_axis:
            return self.items[start]
        return self._nested(1, start, stop) if len(self.levels) > 1 else self.items_between(start, stop)

    def items_between(self, start: int, stop: int) -> Any:
        items = self.items[start:stop]
        return stacked_if_uniform(items) if items.dtype == object and items.ndim == 1 else items

    def _nested(self, level: int, start: int, stop: int) -> list[Any]:
        if level == len(self.levels):
            return [item.tolist() if hasattr(item, "tolist") else item for item in self.items[start:stop]]
        offsets = self.levels[level]
        return [self._nested(level + 1, offsets[at], offsets[at + 1]) for at in range(start, stop)]


class Stored(NamedTuple):
    """A stored feature's values in all the records of a chunk. A feature list's steps are joined."""

    values: Any
    offsets: Any  # Of each record's values.
    present: Any  # For each record, whether it has the feature.


def columns_by_name(chunk: Chunk, names: Iterable[str] | None) -> dict[str, list[Column]]:
    """The columns of the named features, or of all. A name has one for each kind in which the records store it."""
    return by_name(columns_of(chunk, names))


def by_name(columns: Iterable[Column]) -> dict[str, list[Column]]:
    named: dict[str, list[Column]] = {}
    for column in columns:
        named.setdefault(column.name, []).append(column)
    return named


def group_of(index: Any, offsets: Any) -> int:
    """The number of the group, such as a record, that holds the entry at `index`."""
    return int(offsets.searchsorted(index, "right")) - 1


class Decoder:
    """Decodes one feature in all the records of a chunk, given the chunk's columns by name.

    A record that contradicts the type raises a skippable DataError.
    """

    def __init__(self, chunk: Chunk, name: str, type_: FeatureType, columns: Mapping[str, list[Column]]) -> None:
        self.chunk, self.name, self.type, self.columns = chunk, name, type_, columns
        # A plain array whose first size varies is read like a sequence of its rows.
        is_plain = not type_.encoding and not type_.sequence_axes
        has_rows = is_plain and type_.shape[:1] == (None,) and None not in type_.shape[1:]
        self.has_axis = has_rows or bool(type_.sequence_axes)
        self.item_shape = type_.shape[1:] if has_rows else type_.item_shape

    def decode(self, decodes_media: bool = True) -> Decoded:
        type_, shape = self.type, self.item_shape
        stored = self._stored(type_.stored_names(self.name)[0], type_.kind)
        if len(type_.shape) > _MOST_AXES or math.prod(filter(None, type_.item_shape)) > _MOST_VALUES:
            raise self._error(0, "has a shape that is over the limit for a record")
        present = self.present(stored)
        if type_.encoding:
            levels = self._levels(self._item_offsets(stored, present, 1), present)
            return Decoded(self._encoded_items(stored, decodes_media), levels, self.has_axis, present)
        if type_.is_feature_list and shape == (None,):
            return Decoded(self.in_dtype(stored), self._step_levels(), True, present)
        if (size := size_of(shape)) is None:
            return Decoded(self._varying_items(stored, present), [offsets_of(present)], False, present)
        levels = self._levels(self._item_offsets(stored, present, size), present)
        if type_.size_features:
            self._check_row_counts(np.diff(levels[0]), present & stored.present)
        return Decoded(self.in_dtype(stored).reshape(int(levels[-1][-1]), *shape), levels, self.has_axis, present)

    def present(self, stored: Stored) -> Any:
        """For each record, whether it counts as having the feature. Fails if one lacks a feature that it needs."""
        if self.type.is_optional:
            return stored.present if self.has_axis else stored.present & (np.diff(stored.offsets) > 0)
        # Some writers leave out an empty list. The row lengths of a list of lists are checked in any case.
        if self.type.is_ragged or (self.has_axis and self.type.shape[0] is None):
            return np.ones_like(stored.present)
        self._refuse(~stored.present, None, lambda _: "is missing")
        return stored.present

    def decode_value(self, stored: Stored, at: int, stored_shape: Any) -> Any:
        """The array that the encoded value with the index `at` holds. Raises a ValueError as `decode_item` does."""
        return decode_item(stored.values[at], self.type, stored_shape)

    def decode_in_place(self, values: Sequence[bytes], out: Any) -> Iterable[int]:
        """Decode what can go straight into the rows of `out`, and return the indexes of the other values."""
        return decode_jpegs(values, self.type, out)

    def form_error(self, column: Column) -> DataError:
        """The error for a column that is a feature list where the type says otherwise, or the reverse."""
        problem = "is not a feature list" if column.steps is None else "is a feature list"
        return self._error(column.row_array[0], problem)

    def kind_error(self, column: Column, kind: str) -> DataError:
        return self._error(column.row_array[0], f"is stored as {KIND_NAMES[column.kind]}, not {kind}")

    def step_error(self, row: int, length: int) -> DataError:
        return self._error(row, f"has {counted(length, 'value')} in a step")

    def _error(self, row: Any, problem: str) -> DataError:
        error = self.chunk.error(int(row), f"{self.name!r} {problem}; its type is {self.type}", skippable=True)
        error.feature = self.name
        return error

    def _refuse(self, is_wrong: Any, offsets: Any, problem: Callable[[int], str]) -> None:
        """Fail at the first true entry of `is_wrong`.

        `offsets` group the entries by record, and are None if there is one for each record. `problem` words an entry.
        """
        if np.count_nonzero(is_wrong):  # On small arrays, this is several times as fast as `any`.
            at = int(is_wrong.argmax())
            raise self._error(at if offsets is None else group_of(at, offsets), problem(at))

    def _checked_columns(self, name: str, kind: str) -> list[Column]:
        """The columns of the records that have a stored feature. At most one of them has values.

        A feature that has no kind counts as missing. A feature list that has none is present, as its steps count.
        """
        checked = []
        for column in self.columns.get(name, ()):
            is_list = column.steps is not None
            if not column.kind and not (is_list and self.type.is_feature_list):
                continue
            if is_list != self.type.is_feature_list:
                raise self.form_error(column)
            if column.kind and KIND_NAMES[column.kind] != kind:
                raise self.kind_error(column, kind)
            if is_list and self.type.values_per_item is not None:
                wrong = np.flatnonzero(column.lengths != self.type.values_per_item)
                if len(wrong):
                    row = column.row_array[group_of(wrong[0], column.step_array)]
                    raise self.step_error(int(row), int(column.lengths[wrong[0]]))
            checked.append(column)
        return checked

    def _stored(self, name: str, kind: str) -> Stored:
        count, columns = len(self.chunk.frames), self._checked_columns(name, kind)
        if len(columns) == 1 and columns[0].kind and len(columns[0].row_array) == count:  # As in most data.
            return Stored(column_values(columns[0]), columns[0].record_offsets, np.ones(count, bool))
        lengths, present = np.zeros(count, np.int64), np.zeros(count, bool)
        values = np.zeros(0, numpy_dtype(PLAIN_DTYPES[kind]))
        for column in columns:
            lengths[column.row_array], present[column.row_array] = np.diff(column.record_offsets), True
            if column.kind:
                values = column_values(column)
        return Stored(values, offsets_of(lengths), present)

    def _step_levels(self) -> list[Any]:
        """For a feature list whose steps vary in length, the offsets of each record's steps and each step's values."""
        row_of_step = lengths = np.zeros(0, np.int64)
        for column in self._checked_columns(self.name, self.type.kind):
            row_of_step = np.append(row_of_step, column.row_array.repeat(np.diff(column.step_array)))
            lengths = np.append(lengths, column.lengths)
        step_counts = np.bincount(row_of_step, minlength=len(self.chunk.frames))
        return [offsets_of(step_counts), offsets_of(lengths[row_of_step.argsort(kind="stable")])]

    def _item_offsets(self, stored: Stored, present: Any, size: int) -> Any:
        """The offsets of each record's items, where an item takes `size` stored values."""
        if self.has_axis and size == 1:
            return stored.offsets
        lengths = stored.offsets[1:] - stored.offsets[:-1]

        def misfit(row: int) -> str:
            values = counted(int(lengths[row]), "value")
            return f"has {values}, which don't fill the shape {shape_text(self.type.shape)}"

        self._refuse(lengths % size != 0 if self.has_axis and size else (lengths != size) & present, None, misfit)
        if size == 1:
            return stored.offsets
        return stored.offsets // size if size else offsets_of(present)

    def _varying_items(self, stored: Stored, present: Any) -> Any:
        """An array for each record that has the feature, where a size other than the first varies."""
        values, items = self.in_dtype(stored), []
        shapes = self._named_shapes(self.type.named_shape, offsets_of(present))
        for row, shape in zip(np.flatnonzero(present), shapes, strict=True):
            try:
                items.append(reshaped(values[stored.offsets[row] : stored.offsets[row + 1]], shape))
            except ValueError as problem:
                raise self._error(row, str(problem)) from None
        return object_array(items)

    def in_dtype(self, stored: Stored) -> Any:
        """The stored values in the type's dtype. A number that the dtype or the classes don't allow is an error."""
        type_, values = self.type, stored.values
        if type_.dtype == "uint64":  # It is stored with the same 64 bits.
            return values.view(np.uint64)
        converted, dtype = values, numpy_dtype(type_.dtype)
        if dtype != values.dtype:
            with np.errstate(over="ignore"):
                converted = values.astype(dtype)
            is_wrong = converted != values if type_.kind == "int64" else np.isinf(converted) & np.isfinite(values)
            self._refuse(is_wrong, stored.offsets, lambda at: f"has the value {values[at]}, which doesn't fit {dtype}")
        if type_.class_count and type_.kind == "int64":
            last = type_.class_count - 1
            is_wrong = (values < -1) | (values > last)  # TFDS writes -1 for an example that has no label.
            self._refuse(
                is_wrong, stored.offsets, lambda at: f"has the class {values[at]}, but the classes go from 0 to {last}"
            )
        return converted

    def _levels(self, item_offsets: Any, present: Any) -> list[Any]:
        """The offsets of each sequence axis, outermost first, given those of each record's items."""
        if not self.type.sequence_axes:
            return [item_offsets]
        by_record, inner_levels = item_offsets, list[Any]()
        names_of_lengths = self.type.stored_names(self.name)[1 : self.type.sequence_axes]
        for name in reversed(names_of_lengths):
            lengths, problem = self._stored(name, "int64"), lambda _: "has row lengths that don't match its values"
            self._refuse((lengths.values < 0) | (lengths.values > by_record[-1]), lengths.offsets, problem)
            inner = offsets_of(lengths.values)
            self._refuse(inner[lengths.offsets][1:] != by_record[1:], None, problem)
            by_record, inner_levels = lengths.offsets, [inner, *inner_levels]
        if self.type.shape[0] is not None:
            counts = np.diff(by_record)
            is_wrong = (counts != self.type.shape[0]) & present
            self._refuse(is_wrong, None, lambda row: f"has {counted(int(counts[row]), 'item')}")
        return [by_record, *inner_levels]

    def _stored_shapes(self, stored: Stored) -> list[Any]:
        """The shape of each item, where TFDS stores that beside it."""
        axes = len(self.item_shape)
        name = next(name for name in self.type.stored_names(self.name) if name.startswith(f"{self.name}/shape"))
        sizes = self._stored(name, "int64")
        self._refuse(sizes.offsets[1:] != stored.offsets[1:] * axes, None, lambda _: "lacks its stored shape")
        self._refuse(sizes.values < 0, sizes.offsets, lambda _: "has a stored shape with a negative size")
        return list(map(tuple, sizes.values.reshape(-1, axes).tolist()))

    def _sizes(self, name: str, item_offsets: Any) -> Any:
        """Each item's size, from the feature `name`. A record has one size for all its items, or one for each."""
        item_counts = np.diff(item_offsets)
        sizes, has_sizes = np.zeros(item_offsets[-1], np.int64), item_counts == 0
        for column in self.columns.get(name, ()):
            if column.kind == INT64:
                offsets, wanted = column.record_offsets, item_counts[column.row_array]
                is_usable = (np.diff(offsets) == 1) | (np.diff(offsets) == wanted)
                rows, counts = column.row_array[is_usable], wanted[is_usable]
                ranks = ranks_in(offsets_of(counts))
                steps = np.where((np.diff(offsets) == 1)[is_usable].repeat(counts), 0, ranks)
                found = column.value_array[offsets[:-1][is_usable].repeat(counts) + steps]
                sizes[item_offsets[rows].repeat(counts) + ranks], has_sizes[rows] = found, True
        wanted_text = "one int64 value, or one for each item" if self.type.sequence_axes else "one int64 value"
        self._refuse(~has_sizes, None, lambda _: f"takes a size from {name!r}, which must have {wanted_text}")
        self._refuse(sizes < 0, item_offsets, lambda at: f"takes a size from {name!r}, which is {sizes[at]}")
        return sizes

    def _named_shapes(self, shape: tuple[int | str | None, ...], item_offsets: Any) -> list[Any]:
        """The shape of each item, with the value of each feature that `shape` names in place of the name."""
        count = int(item_offsets[-1])
        axes = [self._sizes(size, item_offsets).tolist() if isinstance(size, str) else [size] * count for size in shape]
        return list(zip(*axes, strict=True))

    def _check_row_counts(self, counts: Any, present: Any) -> None:
        """For a plain array whose first size another feature gives, fail if a record has another number of rows."""
        name, wanted = str(self.type.named_shape[0]), counts.copy()
        wanted[present] = self._sizes(name, offsets_of(present))
        self._refuse(
            counts != wanted, None, lambda row: f"has {counted(int(counts[row]), 'row')}, but {name!r} is {wanted[row]}"
        )

    def _encoded_items(self, stored: Stored, decodes_media: bool) -> Any:
        type_, shape, size = self.type, self.item_shape, size_of(self.item_shape)
        if type_.encoding in ("image", "audio") and not decodes_media:
            return stored.values
        if type_.encoding == "raw" and size is not None:  # The common case needs no call for each item.
            dtype = numpy_dtype(type_.dtype)
            if set(map(len, stored.values)) == {size * dtype.itemsize}:
                return np.frombuffer(bytearray().join(stored.values), dtype).reshape(len(stored.values), *shape)
        if type_.size_features:
            shapes = self._named_shapes(type_.named_shape[type_.sequence_axes :], stored.offsets)
        else:
            shapes = self._stored_shapes(stored) if type_.has_stored_shape else [None] * len(stored.values)

        def item(at: int) -> Any:
            try:
                return self.decode_value(stored, at, shapes[at])
            except UsageError:  # A package is missing, which is no fault of the record.
                raise
            except ValueError as problem:
                raise self._error(group_of(at, stored.offsets), str(problem)) from None

        if size is None:
            return object_array([item(at) for at in range(len(shapes))])
        if not shapes:
            return np.zeros((0, *(length or 0 for length in shape)), numpy_dtype(type_.dtype))
        first = item(0)  # It shows that the type's shape is real, before memory is set aside for all the items.
        if first.dtype == np.uint8 and first.size:  # Fresh pages cost a tenth as much as decoding pixels into them.
            items = np.frombuffer(kernel.array_memory(len(shapes) * first.size), np.uint8).reshape(-1, *first.shape)
        else:
            items = np.empty((len(shapes), *first.shape), first.dtype)
        items[0, ...] = first
        for at in self.decode_in_place(stored.values[1:], items[1:]):
            items[at + 1, ...] = item(at + 1)
        return items


def decode_features(chunk: Chunk, types: Types, decodes_media: bool = True) -> dict[str, Decoded]:
    """Decode every typed feature in all of a chunk's records, whether or not those are in groups.

    A value that contradicts its type raises a skippable DataError, whose `feature` is set. Without `decodes_media`, an
    image or audio item stays the bytes of its file.
    """
    columns = columns_by_name(chunk, names_to_decode(types))
    return {name: Decoder(chunk, name, type_, columns).decode(decodes_media) for name, type_ in types.items()}


def decode_leniently(chunk: Chunk, types: Types, warn: Callable[[DataError], None]) -> dict[str, Decoded]:
    """Decode typed features for a view. Images and audio stay bytes.

    A feature that contradicts its type in any record is left out, and `warn` is called with its first error.
    """
    columns, decoded = columns_by_name(chunk, names_to_decode(types)), {}
    for name, type_ in types.items():
        try:
            decoded[name] = Decoder(chunk, name, type_, columns).decode(decodes_media=False)
        except DataError as error:
            warn(error)
    return decoded
