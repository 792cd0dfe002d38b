"""Stores features in a form that TensorFlow Datasets (TFDS) decodes, where it would fail on their own or misread it.

TFDS has two readers, which accept different things: `as_dataset` reads TFRecord files with TensorFlow, and
`as_data_source` reads ArrayRecord files with NumPy and Pillow. `is_array_record` says which one will be used.

`to_tfds` lists the conversions that users commonly meet. These others each concern one reader:

- In TFRecord, a raw or zlib array of uint32 becomes a plain `Tensor`, or an encoded one of uint64 if several sizes
  vary. A list of encoded items whose shapes differ becomes a `Dataset` in place of a `Sequence`.
- In ArrayRecord, a list of lists of encoded items becomes a `Dataset` of `Sequence`s. A list that some records lack is
  empty in those, or without a type becomes a `Tensor` of varying length.
- ArrayRecord can't have an empty list of no kind, a name that ends like `/ragged_flat_values`, or a list of arrays with
  several varying sizes, unless that is a plain `Sequence` whose items have one shape in each record.
"""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.features.columns import columns_of, with_columns
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import BYTES, INT64, KIND_NAMES, Column, Rows
from tfrtool.types.codecs import image_libraries, numpy_dtype
from tfrtool.types.decoding import Decoded
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.image_layout import is_lossless_jpeg
from tfrtool.types.storing import encode_item

_KINDS = {name: kind for kind, name in enumerate(KIND_NAMES)}
_MODES = {1: ("L",), 3: ("L", "RGB"), 4: ("RGBA",)}  # Pillow's modes that need no conversion to give these channels.
_PNG_BIT_DEPTH = 24  # The position of that byte in a PNG file.


def dataset_of(name: str, datasets: Collection[str]) -> str | None:
    """The RLDS Dataset that a feature belongs to. It is the outermost one whose name is the feature's, or starts it."""
    prefixes = accumulate(name.split("/"), lambda prefix, key: f"{prefix}/{key}")
    return next((prefix for prefix in prefixes if prefix in datasets), None) if datasets else None


def _channels(type_: FeatureType) -> int | None:
    return type_.item_shape[2] if len(type_.item_shape) == 3 else 1


def _is_array(type_: FeatureType) -> bool:
    """Whether each item is an encoded array of numbers, and not a file."""
    return type_.encoding in ("raw", "zlib", "tensor") and type_.dtype not in ("text", "bytes")


def _in_dataset(type_: FeatureType, dataset: str | None) -> FeatureType:
    """The type with a first axis that counts the Dataset's steps.

    A flat list gets no such axis here, since only the records show how many of its values make one step.
    """
    if dataset and not type_.sequence_axes and type_.shape:
        is_shaped = not type_.encoding and (len(type_.shape) > 1 or type_.dataset == dataset)
        if is_shaped or _is_array(type_):
            type_ = type_._replace(sequence_axes=1)
    return type_._replace(dataset=dataset if type_.sequence_axes else None)


def _loadable_type(type_: FeatureType, is_array_record: bool) -> FeatureType:
    type_ = type_._replace(size_features=())  # TFDS takes a size from the values, or from a shape stored beside them.
    if type_.classes:  # With a count, the check of the records also finds a class that has no entry.
        type_ = type_._replace(class_count=type_.class_count or len(type_.classes))
    varying_axes = type_.item_shape.count(None) + min(1, type_.sequence_axes)
    if type_.encoding == "image":
        # Pillow gives no colours of 16 bits, and TFDS needs to know how often to repeat a grey channel.
        fails_in_pillow = type_.dtype == "uint16" or _channels(type_) is None
        if _channels(type_) == 2 or (is_array_record and fails_in_pillow):
            type_ = type_._replace(encoding="zlib", file_format=None)
    elif (_is_array(type_) and type_.encoding == "tensor") or (type_.kind in ("int64", "float") and varying_axes > 1):
        type_ = type_._replace(encoding="raw")
    if is_array_record and type_.has_stored_shape:  # as_data_source needs at least as many bytes as there are axes.
        return type_._replace(encoding="zlib")
    if not is_array_record and type_.dtype == "uint32" and _is_array(type_):  # tf.io.decode_raw lacks this dtype.
        return type_._replace(encoding=None) if varying_axes <= 1 else type_._replace(dtype="uint64")
    return type_


def loadable_types(types: Types, datasets: Collection[str], is_array_record: bool) -> dict[str, FeatureType]:
    """The type that each feature has once `converted` has been applied. It decodes to the same values."""
    return {
        name: _loadable_type(_in_dataset(type_, dataset_of(name, datasets)), is_array_record)
        for name, type_ in types.items()
    }


def becomes_list_if_missing(type_: FeatureType) -> bool:
    """Whether TFDS has no optional form of this type, so that it takes a list of one item or none."""
    return bool(type_.encoding or type_.classes or type_.class_count or type_.box_format or type_.dtype == "bfloat16")


def _loads_as_it_is(file: bytes, type_: FeatureType, is_array_record: bool) -> bool:
    """Whether TFDS decodes an image file, which is known to be sound, to the pixels that its type gives."""
    format_, channels = image_format(file), _channels(type_)
    if format_ == "PNG" and not is_array_record:
        return True  # TensorFlow converts its channels and its depth.
    if format_ == "PNG":
        if file[_PNG_BIT_DEPTH] != 8:
            return False
    elif format_ != "JPEG" or is_lossless_jpeg(file) or type_.dtype != "uint8":
        return False
    with image_libraries()[1].open(io.BytesIO(file)) as image:  # This reads only the header.
        mode = image.mode
    if is_array_record:
        return mode in _MODES.get(4 if type_.dtype == "float32" else channels or 0, ())
    return mode in ("L", "RGB") and channels != 4


def _bytes_column(name: str, rows: Any, offsets: Any, values: list[bytes]) -> Column:
    joined = Rows.of(values)
    return Column(name, BYTES, rows, offsets, joined.data, joined.offsets)


def _with_loadable_images(column: Column, pixels: Any, type_: FeatureType, is_array_record: bool) -> Iterator[Column]:
    """The column with a PNG file in place of each image that TFDS would not load right. Nothing if there is none."""
    stored = Rows(column.values, column.ends)
    if others := {at for at in range(len(stored)) if not _loads_as_it_is(stored[at], type_, is_array_record)}:
        files = [encode_item(pixels[at], type_) if at in others else stored[at] for at in range(len(stored))]
        yield _bytes_column(column.name, column.rows, column.offsets, files)


def _stored_again(name: str, decoded: Decoded, before: FeatureType, after: FeatureType) -> Iterator[Column]:
    """The columns that hold a decoded feature in another type, in the order of that type's stored names."""
    rows, items, levels = np.flatnonzero(decoded.present), decoded.items, decoded.levels
    if not before.sequence_axes:
        items, counts = [decoded.value(row) for row in rows.tolist()], decoded.present.astype(np.int64)
        if after.sequence_axes:
            counts[rows] = list(map(len, items))
            items = [step for steps in items for step in steps]
        levels = [offsets_of(counts)]
    # For each sequence axis, the offset of each record's first entry along it.
    *list_starts, item_starts = accumulate(levels[1:], lambda starts, level: level[starts], initial=levels[0])
    item_starts, *list_starts = (np.append(starts[rows], starts[-1]) for starts in (item_starts, *list_starts))
    names, arrays = iter(after.stored_names(name)), [np.asarray(item, numpy_dtype(after.dtype)) for item in items]

    def row_lengths() -> Iterator[Column]:
        for starts, level in zip(list_starts, levels[1:], strict=True):
            yield Column(next(names), INT64, rows, starts, np.diff(level).astype(np.int64))

    if after.encoding:
        yield _bytes_column(next(names), rows, item_starts, [encode_item(array, after) for array in arrays])
    else:
        values = np.concatenate([np.zeros(0, np.int64), *(array.ravel() for array in arrays)])
        yield Column(next(names), INT64, rows, offsets_of([array.size for array in arrays])[item_starts], values)
    yield from row_lengths()
    if after.has_stored_shape:
        sizes = np.array([array.shape for array in arrays], np.int64).ravel()
        yield Column(next(names), INT64, rows, item_starts * len(after.item_shape), sizes)
        yield from row_lengths()


def _is_stored_alike(before: FeatureType, after: FeatureType) -> bool:
    if (before.encoding, before.dtype, before.has_stored_shape) != (
        after.encoding,
        after.dtype,
        after.has_stored_shape,
    ):
        return False
    return not after.encoding or before.sequence_axes == after.sequence_axes


def _with_empty_lists(chunk: Chunk, types: Types) -> Chunk:
    """Give each record an empty list for every list that it lacks, since `as_data_source` fails on a missing one."""
    kinds: dict[str, int] = {}
    for name, type_ in types.items():
        if type_.sequence_axes or becomes_list_if_missing(type_):
            values, *lengths = type_.stored_names(name)
            kinds |= {values: _KINDS[type_.kind]} | dict.fromkeys(lengths, INT64)
    found = {column.name: column for column in columns_of(chunk, kinds) if column.kind}
    filled = []
    for name, kind in kinds.items():
        lengths_by_row = np.zeros(len(chunk), np.int64)
        if column := found.get(name):
            if len(column.row_array) == len(chunk):
                continue
            lengths_by_row[column.row_array] = column.lengths
        else:
            column = Column(name, kind, b"", b"", b"", np.zeros(1, np.int64) if kind == BYTES else None)
        filled.append(column._replace(rows=np.arange(len(chunk)), offsets=offsets_of(lengths_by_row)))
    return with_columns(chunk, filled, [column.name for column in filled], lossy=False) if filled else chunk


def converted(
    chunk: Chunk, decoded: Mapping[str, Decoded], types: Types, loadable: Types, is_array_record: bool
) -> Chunk:
    """The records stored in the `loadable` types. `decoded` has their features, decoded by `types`.

    Records are rewritten only if some feature needs it.
    """
    columns: list[Column] = []
    removed: list[str] = []
    images = {}
    for name, type_ in loadable.items():
        if not _is_stored_alike(types[name], type_):
            columns += _stored_again(name, decoded[name], types[name], type_)
            removed += types[name].stored_names(name)
        elif type_.encoding == "image":
            images[type_.stored_names(name)[0]] = name
    for column in columns_of(chunk, images) if images else ():
        if column.kind:
            name = images[column.name]
            columns += _with_loadable_images(column, decoded[name].items, loadable[name], is_array_record)
    if columns:
        chunk = with_columns(chunk, columns, [*removed, *(column.name for column in columns)], lossy=False)
    return _with_empty_lists(chunk, loadable) if is_array_record else chunk
