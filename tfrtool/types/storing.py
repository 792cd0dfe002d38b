"""Turns arrays into the values that records store. This is the reverse of decoding them.

A ValueError raised here has a text that can follow a feature's name.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from tfrtool.errors import DataError, Location, UsageError
from tfrtool.features.tensors import with_numpy
from tfrtool.types.codecs import Shape, decode_item, fits, image_libraries, numpy_dtype, reshaped
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import NO_TYPES, PLAIN_DTYPES, FeatureType, Types, shape_text
from tfrtool.wording import nearest

_WAV_INTEGERS, _WAV_FLOATS = 1, 3  # The format tags in a WAV header.


def _bytes_array(value: Any) -> Any:
    given = np.array(value, object)
    if not all(isinstance(item, bytes | str) for item in given.flat):
        raise ValueError("must be text or bytes, in lists of equal length")
    try:
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in given.flat]
    except UnicodeError:
        raise ValueError("has text that is not valid Unicode") from None
    return np.fromiter(items, object, len(items)).reshape(given.shape)


def string_misfit(value: bytes, size: int) -> str | None:
    """Why a NumPy array of strings of `size` bytes can't hold a value, or None if it can."""
    if len(value) > size:
        return f"has a value of {len(value)} bytes, which doesn't fit S{size}"
    if value.endswith(b"\0"):
        return f'has a value that ends in a zero byte, which S{size} would drop; give its spec "bytes"'
    return None


def check_strings(values: Any, size: int) -> None:
    """Raise a ValueError unless a NumPy array of strings of `size` bytes can hold all of an array's bytes objects."""
    for value in values.flat:
        if problem := string_misfit(value, size):
            raise ValueError(problem)


def converted(value: Any, dtype_name: str) -> Any:
    """Return a value as an array of a dtype. Floats are rounded to it, and any other change raises a ValueError."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.getmaskarray(value).any():
        raise ValueError("has masked values")
    if dtype_name == "bytes":
        return _bytes_array(value)
    dtype = numpy_dtype(dtype_name)
    try:
        given = np.asarray(value)
    except ValueError:
        raise ValueError("has lists of different lengths") from None
    if given.dtype == dtype:
        return given
    if given.dtype == object and all(isinstance(item, int | float | np.number) for item in given.flat):
        given = np.array(given.tolist())
    if given.dtype.name == "bfloat16":
        given = given.astype(np.float32)
    if given.dtype.kind not in ("biufc" if dtype.kind == "c" else "biuf"):
        raise ValueError(f"has values that can't be stored as {dtype_name}")
    is_integer = dtype.kind in "biu"
    if is_integer and given.dtype.kind == "f" and isinstance(value, list | tuple):
        given = np.array(value, object)  # NumPy rounds a list such as [1, 2**63 + 1] to floats.
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            array = given.astype(dtype)
    except (OverflowError, ValueError):
        raise ValueError(f"has a value that doesn't fit {dtype_name}") from None
    is_changed = np.asarray(array != given if is_integer else np.isfinite(given) & ~np.isfinite(array))
    if is_changed.any():
        raise ValueError(f"has the value {given[is_changed][0]}, which doesn't fit {dtype_name}")
    return array


def wav_file(samples: Any, sample_rate: int) -> bytes:
    """Return a WAV file that holds exactly the samples of an array of shape (samples,) or (samples, channels).

    Integers other than int32 and uint8 are stored in 16 bits. TFDS, for one, keeps 16-bit samples as int64.
    """
    name = samples.dtype.name
    if name not in ("uint8", "int32", "float32", "float64"):
        samples = converted(samples, "float32" if "float" in name else "int16")
    channels = samples.shape[1] if samples.ndim == 2 else 1
    frame_size = channels * samples.itemsize
    if samples.ndim not in (1, 2) or not 0 < frame_size < 1 << 16 or not 0 < sample_rate * frame_size < 1 << 32:
        raise ValueError(f"has the shape {shape_text(samples.shape)}, which WAV can't hold at {sample_rate} Hz")
    tag = _WAV_FLOATS if samples.dtype.kind == "f" else _WAV_INTEGERS
    layout = struct.pack(
        "<HHIIHH", tag, channels, sample_rate, sample_rate * frame_size, frame_size, 8 * samples.itemsize
    )
    return _riff_chunk(b"RIFF", b"WAVE" + _riff_chunk(b"fmt ", layout) + _riff_chunk(b"data", samples.tobytes()))


def _riff_chunk(name: bytes, content: bytes) -> bytes:
    return name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def _png_file(pixels: Any) -> bytes:
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    if not pixels.size or channels > (1 if pixels.dtype == np.float32 else 4):
        raise ValueError(f"has the shape {shape_text(pixels.shape)}, which a PNG file of {pixels.dtype} can't hold")
    pixels = pixels.reshape(
        *pixels.shape[:2], channels
    ).copy()  # The encoder refuses any other strides, even of size 1.
    if pixels.dtype == np.float32:  # As in TFDS, each float is stored as a pixel's four bytes.
        pixels = pixels.view(np.uint8)
    imagecodecs, _ = image_libraries()
    return bytes(imagecodecs.png_encode(pixels))


def encode_item(array: Any, type_: FeatureType) -> bytes:
    """Return the bytes value that stores an array in a type's encoding. Images become PNG and audio WAV."""
    if type_.encoding == "tensor":
        from tfrtool.types import tensors

        return tensors.serialize(array)
    if type_.encoding == "image":
        return _png_file(array)
    if type_.encoding == "audio":
        if not type_.sample_rate:
            raise ValueError("is an array, so its spec needs a sample_rate to store it as audio")
        return wav_file(array, type_.sample_rate)
    return zlib.compress(array.tobytes()) if type_.encoding == "zlib" else bytes(array.tobytes())


def encode_items(numbers: Any, bounds: Any, shapes: Iterable[Any], type_: FeatureType) -> Any:
    """Do `encode_item` for the arrays that lie end to end in `numbers`, between `bounds`. Return an Arrow array."""
    import pyarrow as pa

    if type_.encoding == "raw":
        data = np.ascontiguousarray(numbers).view(np.uint8)
        buffers = [None, pa.py_buffer(bounds * numbers.itemsize), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    items = (numbers[start:stop].reshape(shape) for (start, stop), shape in zip(pairwise(bounds), shapes, strict=True))
    return pa.array([encode_item(item, type_) for item in items], pa.large_binary())


class _Sizes:
    """The values of the features that shapes name, in one record. Those that it lacks are taken from its arrays."""

    def __init__(self, record: Mapping[str, Any], per_step: frozenset[str]) -> None:
        self._record, self._per_step = record, per_step
        self._found: dict[str, dict[int, int]] = {}  # By name, and then by step. A size for all steps is at step 0.

    def _size(self, name: str, step: int) -> int | None:
        step = step if name in self._per_step else 0
        if self._record.get(name) is None:
            return self._found.get(name, {}).get(step)
        given = np.ravel(self._record[name])
        has_one = step < len(given) if name in self._per_step else len(given) == 1
        if not has_one or given.dtype.kind not in "iu" or given[step] < 0:
            raise ValueError(f"takes a size from {name!r}, which is {self._record[name]!r}")
        return int(given[step])

    def shape(self, type_: FeatureType, step: int) -> Shape:
        """An item's shape, with the named sizes that are known so far."""
        return tuple(self._size(size, step) if isinstance(size, str) else size for size in type_.named_shape)

    def learn(self, type_: FeatureType, step: int, shape: tuple[int, ...]) -> None:
        for name, size in zip(type_.named_shape, shape, strict=True):
            if isinstance(name, str):
                known = self._found.setdefault(name, {}).setdefault(step if name in self._per_step else 0, size)
                if known != size:
                    raise ValueError(
                        f"has the shape {shape_text(shape)}, but {name!r} can't be both {known} and {size}"
                    )

    def value(self, name: str) -> Any:
        """What to store for a feature: the record's own value, or else the sizes that were found for it."""
        if self._record.get(name) is not None or name not in self._found:
            return self._record.get(name)
        return list(self._found[name].values()) if name in self._per_step else self._found[name][0]


def _stored_item(value: Any, type_: FeatureType, sizes: _Sizes, step: int = 0) -> Any:
    """Check the value of one record or step against its type, and return it in the form that is stored."""
    shape = sizes.shape(type_, step) if type_.size_features else type_.shape
    if type_.encoding and type_.dtype != "bytes" and isinstance(value, bytes):  # It is already encoded.
        if type_.encoding in ("raw", "zlib") and shape.count(None) > 1:
            raise ValueError(
                f"is already encoded, so the record must give the sizes of {shape_text(type_.named_shape)}"
            )
        array, stored = decode_item(value, type_, shape), value
    else:
        array = converted(value, type_.dtype)
        if array.ndim <= 1 and shape.count(None) <= 1:
            array = reshaped(array.reshape(-1), shape)
        if type_.encoding == "image" and array.ndim == 2 and shape[2:] == (1,):  # PIL gives grey with no channel axis.
            array = array[..., None]
        if not fits(array.shape, shape):
            raise ValueError(f"has the shape {shape_text(array.shape)}, not {shape_text(shape)}")
        if type_.encoding:
            stored = encode_item(array, type_)
        else:  # A uint64 is stored with the same 64 bits.
            stored = array.reshape(-1).astype(numpy_dtype(PLAIN_DTYPES[type_.kind]), copy=False)
    if type_.size_features:
        sizes.learn(type_, step, array.shape)
    return stored


def _arrays_in(value: Any) -> Any:
    """Convert a tensor, or a list of them, to NumPy. A list of plain values is not searched, since it may be long."""
    is_plain = isinstance(value, list | tuple) and value and isinstance(value[0], int | float | bytes | str)
    return value if is_plain else with_numpy(value, 1)


class SpecEncoder:
    """Converts dicts of arrays to dicts of stored values, which `Dataset.numpy` reads back with the same spec."""

    def __init__(self, features: Mapping[str, Feature], types: Types = NO_TYPES) -> None:
        """A feature that is optional in `types`, which are those of the spec, may be missing even with no default."""
        for name, feature in features.items():
            if feature.dtype == "float64" and not feature.encoding:
                raise UsageError(
                    f"{name!r} is float64, but a list of floats in a record holds only float32; "
                    'give its spec encoding="raw" or encoding="tensor"'
                )
        named = [name for feature in features.values() for name in feature.item_type.size_features if name is not None]
        # Those that hold sizes come last, since their values may come from the others. They need not be in the spec.
        self.features = {name: feature for name, feature in features.items() if name not in named}
        self.features |= {name: features.get(name) or Feature("int64", None) for name in named}
        features = self.features
        self._optional = {name for name, type_ in types.items() if type_.is_optional}
        self._per_step = frozenset(name for name in named if features[name].sequence)
        self._types = {name: feature.item_type for name, feature in features.items()}
        self._is_sequence = any(feature.sequence for feature in features.values())

    def _stored_feature(self, name: str, sizes: _Sizes) -> Any:
        feature, type_, value = self.features[name], self._types[name], sizes.value(name)
        if value is None:
            if not feature.type.is_optional and name not in self._optional:
                raise ValueError("is missing, and its spec has no default")
            return None
        if not (feature.sequence or feature.has_frames):
            return self._item(name, value, sizes)
        if not isinstance(value, list | tuple) and not np.ndim(value):
            raise ValueError("is a sequence, so it needs a list or array of steps")
        if feature.has_frames:
            if type_.shape[0] not in (None, len(value)):
                raise ValueError(f"needs {type_.shape[0]} images, not {len(value)}")
            return [_stored_item(frame, type_.item_type(), sizes) for frame in value] or None
        return [self._item(name, item, sizes, step) for step, item in enumerate(value)]

    def _item(self, name: str, value: Any, sizes: _Sizes, step: int = 0) -> Any:
        stored = _stored_item(value, self._types[name], sizes, step)
        if size := self.features[name].string_size:
            check_strings(stored, size)
        return stored

    def stored(self, record: Any, location: Location) -> dict[str, Any]:
        """Return a record in the form that `RecordEncoder` takes. One that doesn't fit the spec raises a DataError."""
        if not isinstance(record, Mapping):
            raise DataError(location, f"with a spec, a record must be a dict, not {type(record).__name__}")
        for name in record:
            if name not in self.features:
                raise DataError(location, f"{name!r} is not in the spec{nearest(str(name), self.features)}")
        sizes = _Sizes({name: _arrays_in(value) for name, value in record.items()}, self._per_step)
        context: dict[str, Any] = {}
        feature_lists: dict[str, Any] = {}
        for name, feature in self.features.items():
            section = feature_lists if feature.sequence else context
            try:
                section[name] = self._stored_feature(name, sizes)
            except UsageError:  # A package is missing, which is no fault of the record.
                raise
            except ValueError as problem:
                raise DataError(location, f"{name!r} {problem}") from None
        return {"context": context, "feature_lists": feature_lists} if self._is_sequence else context
