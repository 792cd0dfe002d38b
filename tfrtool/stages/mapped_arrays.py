"""Decodes the arrays that `map(f, typed=True)` gives to its function, and stores those that the function returns.

How an array is stored depends on its own dtype and on the type that its feature had, and never on other records.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.errors import StoringError, UsageError
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.stages.result_types import Evidence, Fits, Given, compare_steps
from tfrtool.types.codecs import fits, numpy_dtype
from tfrtool.types.decoding import Decoder, columns_by_name
from tfrtool.types.feature_type import DTYPES, PLAIN_DTYPES, FeatureType, Types, stored_names_of
from tfrtool.types.storing import converted, encode_item

_MEDIA = ("image", "audio")
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def _digest(array: Any) -> object:
    return array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).digest()


def _own_copy(value: Any) -> Any:
    """An array that the function may change in place."""
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value


def array_records(chunk: Chunk, types: Types) -> Iterator[ArrayRecord]:
    """Decode a chunk's records. A value that contradicts its type raises a skippable DataError."""
    columns, typed_names = columns_by_name(chunk, None), stored_names_of(types)
    decoders = [Decoder(chunk, name, type_, columns) for name, type_ in types.items()]
    for column in (column for name in columns if name not in typed_names for column in columns[name] if column.kind):
        type_ = FeatureType(PLAIN_DTYPES[KIND_NAMES[column.kind]], (None,), is_optional=True)
        if column.steps is not None:
            type_ = type_._replace(shape=(None, None), sequence_axes=1, is_feature_list=True)
        decoders.append(Decoder(chunk, column.name, type_, {column.name: [column]}))
    decoded = [decoder.decode() for decoder in decoders]
    files = {d.name: d.decode(decodes_media=False).items for d in decoders if d.type.encoding in _MEDIA}
    for row in range(len(chunk)):
        record = ArrayRecord(types)
        for decoder, found in zip(decoders, decoded, strict=True):
            name = decoder.name
            if found.present[row] or name in types:
                record.add(name, _own_copy(found.value(row)), decoder.type)
            if name in files:
                start, stop = row, row + 1
                for offsets in found.levels:
                    start, stop = offsets[start], offsets[stop]
                record.files |= {(name, _digest(found.items[at])): files[name][at] for at in range(start, stop)}
        yield record


class ArrayRecord:
    """One record as a dict of arrays, with what is needed to store the function's results as the record was stored."""

    def __init__(self, types: Types) -> None:
        self.arrays: dict[str, Any] = {}
        # The file that each image or sound came from. If that is returned unchanged, it is not encoded again.
        self.files: dict[object, bytes] = {}
        self._types, self._decoded_as = types, dict[str, FeatureType]()
        self._steps: dict[str, int] = {}  # By RLDS Dataset.
        self._given: set[Given] = set()

    def add(self, name: str, value: Any, type_: FeatureType) -> None:
        self.arrays[name], self._decoded_as[name] = value, type_
        if value is not None:
            self._given.add(Given(name))
            if type_.dataset:
                self._steps[type_.dataset] = len(value)

    def stored(self, result: Any) -> tuple[dict[str, Any], Evidence]:
        """A result as a dict of stored values, and what it shows about the types."""
        if not isinstance(result, dict):
            raise StoringError(f"it must be a dict of arrays, not {type(result).__name__}")
        context: dict[str, Any] = {}
        feature_lists: dict[str, Any] = {}
        types, steps, stored = {}, {}, []
        for name, value in result.items():
            is_new_and_empty = isinstance(value, list) and not value and name not in self._decoded_as
            if value is None or is_new_and_empty:  # An empty list has no dtype.
                continue
            stored.append(name)
            try:
                type_, parts = self._stored_feature(name, value, result)
            except UsageError:  # A package is missing, which is no fault of the function.
                raise
            except ValueError as problem:
                raise StoringError(f"{name!r} {problem}") from None
            (feature_lists if type_.is_feature_list else context).update(parts)
            if name in self._types or type_ != self._decoded_as.get(name):  # Otherwise it still has no type.
                types[name] = type_
            if type_.dataset:
                steps[name] = len(value)
        facts: set[Any] = {*self._given, *(Fits(name, types.get(name)) for name in stored)}
        facts.update(compare_steps({**self._types, **types}, dict.fromkeys(self._types, 0) | steps))
        record = {"context": context, "feature_lists": feature_lists} if feature_lists else context
        return record, Evidence(facts, Counter(types.keys()), 1)

    def _stored_feature(self, name: str, value: Any, result: dict[str, Any]) -> tuple[FeatureType, dict[str, Any]]:
        """The type of one returned value, and the stored features that hold it."""
        old = self._decoded_as.get(name)
        if old and old.is_feature_list and not old.encoding and old.item_shape == (None,) and _is_nested(value):
            items = [converted(step, _dtype_of(step, old).replace("text", "bytes")) for step in value]
            return old, {name: [_plain(item, old) for item in items]}
        lengths: list[Any] = []  # For a list of lists, those of the inner lists at each level.
        if old and old.is_ragged and isinstance(value, list):
            for _ in range(old.sequence_axes - 1):
                if not _is_nested(value):
                    raise ValueError(f"must be nested lists, as its type is {old}")
                lengths.append(np.fromiter(map(len, value), np.int64))
                value = [item for inner in value for item in inner]
        type_, items = self._typed_items(name, value, old, is_ragged=bool(lengths))
        if old and lengths:
            sizes = [{len(lengths[0])}, *map(set, lengths)]
            outer = [size if found <= {size} else None for size, found in zip(old.shape, sizes, strict=False)]
            type_ = type_.with_shape([*outer, *type_.named_shape[len(outer) :]])
        if type_.size_features and not _sizes_agree(type_, items, result):
            type_ = type_.with_shape(type_.shape)
        if type_.encoding:
            values: Any = [self._encoded(name, item, type_) for item in items]
            if type_.encoding == "image" and type_.file_format and values:
                formats = {(image_format(file) or "").lower() for file in values}
                type_ = type_._replace(file_format=formats.pop() if len(formats) == 1 else None)
            values = [[file] for file in values] if type_.is_feature_list else _plain(values, type_)
        else:
            values = [_plain(item, type_) for item in items] if type_.is_feature_list else _plain(items, type_)
            if type_.class_count and np.any((items < -1) | (items >= type_.class_count)):
                type_ = type_._replace(classes=(), class_count=None)
        parts = [values, *lengths]
        if type_.has_stored_shape:
            parts += [np.array([item.shape for item in items], np.int64), *lengths]
        return type_, dict(zip(type_.stored_names(name), parts, strict=True))

    def _typed_items(self, name: str, value: Any, old: FeatureType | None, is_ragged: bool) -> tuple[FeatureType, Any]:
        """A value's type, and its items as arrays of that dtype. A value that is no sequence is one item."""
        if old and old.encoding and old.sequence_axes and _is_nested(value):
            value = np.fromiter(map(np.asarray, value), object, len(value))
        if _holds_arrays(value) and old and old.encoding and old.sequence_axes:  # Such as photos of many sizes.
            items = [converted(item, old.dtype) for item in value]
            shapes = {item.shape for item in items}
            if all(fits(shape, old.item_shape) for shape in shapes):
                return old._replace(shape=(None if old.shape[0] is None else len(value), *old.shape[1:])), items
            value = items
        dtype = _dtype_of(value, old)
        array = converted(value, dtype.replace("text", "bytes"))
        if old and not array.size and array.ndim == 1 and old.sequence_axes:  # An empty list has no shape of its own.
            array = array.reshape(0, *(size or 0 for size in old.item_shape))
        if is_ragged:
            assert old is not None
            item_shape = old.item_shape if fits(array.shape[1:], old.item_shape) else array.shape[1:]
            return _with_dtype(old, dtype)._replace(shape=(None,) * old.sequence_axes + item_shape), array
        type_ = self._type_of(name, dtype, array.shape, old)
        return type_, array if type_.sequence_axes else array[np.newaxis]

    def _type_of(self, name: str, dtype: str, shape: tuple[int, ...], old: FeatureType | None) -> FeatureType:
        """The type of an array. It keeps all of the feature's old type that still holds."""
        if old is None or old.is_ragged:
            new = _with_dtype(FeatureType("", shape), dtype)
            if shape and (datasets := [dataset for dataset in self._steps if name.startswith(dataset + "/")]):
                return new._replace(sequence_axes=1, dataset=datasets[0])
            return new
        type_ = _with_dtype(old, dtype)
        if len(shape) == len(old.shape):
            if fits(shape, old.shape):
                return type_
            sizes = tuple(None if before is None else size for before, size in zip(old.shape, shape, strict=True))
            type_ = type_._replace(shape=sizes, box_format=old.box_format if shape[-1] == 4 else None)
            if type_.encoding != "image" or type_.item_shape[2:] == old.item_shape[2:] or shape[-1] <= 4:
                return type_
        if type_.encoding in _MEDIA and old.sequence_axes and fits(shape, old.item_shape):
            return type_.item_type()
        axes = old.sequence_axes if shape else 0
        new = FeatureType(dtype, shape, type_.encoding, sequence_axes=axes)
        is_image = len(new.item_shape) == 2 or (len(new.item_shape) == 3 and shape[-1] <= 4)
        if new.encoding == "audio" or (new.encoding == "image" and not is_image):
            new = new._replace(encoding="raw")
        return new._replace(
            classes=type_.classes,
            class_count=type_.class_count,
            file_format=type_.file_format if new.encoding == "image" else None,
            is_feature_list=old.is_feature_list and bool(axes),
            dataset=old.dataset if axes and shape[0] == self._steps.get(old.dataset or "") else None,
        )

    def _encoded(self, name: str, item: Any, type_: FeatureType) -> bytes:
        item = np.asarray(item)
        if type_.encoding in _MEDIA and (file := self.files.get((name, _digest(item)))):
            return file
        return encode_item(item, type_)


def _sizes_agree(type_: FeatureType, items: Any, result: dict[str, Any]) -> bool:
    """Whether the features that a shape names still hold the sizes of the items."""
    for axis, name in enumerate(type_.size_features, -len(type_.size_features)):
        if name is not None:
            stated, sizes = np.ravel(result.get(name, ())).tolist(), [item.shape[axis] for item in items]
            if sizes not in (stated, stated * len(sizes)):
                return False
    return True


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, list | tuple | np.ndarray) for item in value)


def _holds_arrays(value: Any) -> bool:
    is_objects = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    return is_objects and all(isinstance(item, np.ndarray) for item in value)


def _plain(array: Any, type_: FeatureType) -> Any:
    """An array's values as they are stored without an encoding. A uint64 keeps its 64 bits."""
    if type_.kind == "bytes":
        return list(np.asarray(array, object).flat) or np.array([], bytes)  # An empty list would have no kind.
    return np.asarray(array).reshape(-1).astype(numpy_dtype(PLAIN_DTYPES[type_.kind]), copy=False)


def _dtype_of(value: Any, old: FeatureType | None) -> str:
    """The dtype to store a value in. Python's own numbers, and NumPy's default float, take that of the feature."""
    was = old.dtype if old else ""
    try:
        array = np.asarray(value, object if was in ("text", "bytes") and isinstance(value, list) else None)
    except ValueError:
        raise ValueError("has lists of different lengths") from None
    is_python = not isinstance(value, np.ndarray | np.generic)
    if old and is_python and was == "uint64":  # NumPy would make floats of some lists of large integers.
        return was
    if old and not array.size and (is_python or array.dtype == object):
        return was
    if array.dtype == object and not all(isinstance(item, bytes | str) for item in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind in "OSU":
        if was in ("text", "bytes"):
            return was
        return "text" if array.size and isinstance(array.flat[0], str) else "bytes"
    if (name := array.dtype.name) not in DTYPES:
        raise ValueError(f"has the dtype {name}, which a record can't hold")
    if was in _FLOATS and (name == "float64" or (is_python and name != "bool")):
        return was
    if is_python and "complex" in name and "complex" in was:
        return was
    if is_python and "int" in name and "int" in was:
        return was if np.array_equal(array.astype(was), array) else name
    return str(name)


def _with_dtype(type_: FeatureType, dtype: str) -> FeatureType:
    """The type for values of another dtype. Those that a list of float32 or int64 would change are stored raw."""
    if dtype == type_.dtype:
        return type_
    encoding = type_.encoding
    if dtype in ("text", "bytes"):
        encoding = None
    elif encoding in _MEDIA or (not encoding and dtype in ("float64", "complex64", "complex128")):
        encoding = "raw"
    keeps_classes = "int" in dtype and dtype != "uint64" and not encoding
    return type_._replace(
        dtype=dtype,
        encoding=encoding,
        classes=type_.classes if keeps_classes else (),
        class_count=type_.class_count if keeps_classes else None,
        file_format=None,
        is_tfds_audio=False,
    )
