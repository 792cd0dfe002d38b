"""Turns records into the NumPy arrays that `Dataset.numpy`, `open` and `Loader` give.

`FixedShapes` decodes the features of fixed shapes together, and `Decoder` each of the others, for a whole chunk. This
module cuts the result into records, windows or batches. Where the type comes from a spec, it also fills in the default
and pads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError, Location, UsageError
from tfrtool.features.columns import columns_of
from tfrtool.features.ragged import offsets_of, ranks_in
from tfrtool.job import salt_of
from tfrtool.kernel.values import BYTES, KIND_NAMES, Column, Rows
from tfrtool.types.codecs import numpy_dtype
from tfrtool.types.cropping import decode_image, draws_for
from tfrtool.types.decoding import (
    Decoded,
    Decoder,
    Stored,
    by_name,
    columns_by_name,
    group_of,
    object_array,
    stacked_if_uniform,
)
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import NO_TYPES, FeatureType, names_to_decode, stored_form, stored_names_of
from tfrtool.types.fixed_shapes import FixedShapes
from tfrtool.types.schema_stats import names_in
from tfrtool.types.spec import Readings, features_among
from tfrtool.types.storing import check_strings, converted, string_misfit
from tfrtool.types.tensor_headers import tensor_types
from tfrtool.wording import counted, nearest

_FIRST_SALT = salt_of(0, 0)  # Of the seed 0 and the epoch 0.


class Ragged(NamedTuple):
    """Lists of different lengths, stored as one flat array and the offsets at which the lists start.

    List `i` is `values[offsets[i] : offsets[i + 1]]`. For lists of lists, `values` is itself a Ragged. `tolist()`
    gives Python lists.
    """

    values: Any
    offsets: Any

    def rows(self, start: int, stop: int) -> Ragged:
        """Return lists `start` to `stop` (exclusive) as a new Ragged."""
        offsets = self.offsets[start : stop + 1]
        return Ragged(_slice(self.values, offsets[0], offsets[-1]), offsets - offsets[0])

    def tolist(self) -> list[Any]:
        items = self.values.tolist()
        return [items[a:b] for a, b in zip(self.offsets, self.offsets[1:], strict=False)]


def _slice(values: Any, start: int, stop: int) -> Any:
    return values.rows(start, stop) if isinstance(values, Ragged) else values[start:stop]


def _records(found: Decoded, start: int, stop: int) -> Any:
    """An array or Ragged with an entry for each record from `start` to `stop`. They must all have the feature."""
    if not found.has_axis:
        return found.items[found.levels[0][start] : found.levels[0][stop]]
    values = found.items
    for offsets in reversed(found.levels):
        values = Ragged(values, offsets)
    return values.rows(start, stop)


def _grouped(values: Any, sizes: tuple[int, ...]) -> Any:
    """Split the first axis of an array or Ragged, which counts records, into an axis for each of `sizes`."""
    if len(sizes) == 1:
        return values
    if not isinstance(values, Ragged):
        return values.reshape((*sizes, *values.shape[1:]))
    for size in reversed(sizes[1:]):
        values = Ragged(values, np.arange(0, len(values.offsets), size or 1))
    return values


class _Reader:
    """Reads one feature by its type."""

    def __init__(self, name: str, type_: FeatureType) -> None:
        self.name, self.type = name, type_

    def decode(self, chunk: Chunk, columns: Mapping[str, list[Column]], draws: Any = None) -> Decoded:
        """`draws` has each record's random numbers, if any feature is cropped or flipped."""
        return Decoder(chunk, self.name, self.type, columns).decode()

    def element(self, found: Decoded, start: int, stop: int, sizes: tuple[int, ...]) -> Any:
        """Cut one element (a record, window or batch) out of the result of `decode`.

        The element holds records `start` to `stop`. `sizes` are the lengths of its leading axes, one for each level of
        batching or windowing.
        """
        if not sizes:
            return found.value(start)
        if not found.present[start:stop].all():
            return _grouped(object_array([found.value(row) for row in range(start, stop)]), sizes)
        # Items whose shapes can differ stay an object array, so that a batch's form does not depend on its records.
        values = _records(found, start, stop)
        if found.has_axis and len(found.levels) == 1 and self.type.shape[0] is not None:
            values = values.values.reshape(stop - start, self.type.shape[0], *found.items.shape[1:])
        return _grouped(values, sizes)


class _SpecDecoder(Decoder):
    """Decides what is missing as `tf.io.parse_example` does, and words errors in terms of the spec."""

    def __init__(self, chunk: Chunk, reader: _SpecReader, columns: Mapping[str, list[Column]]) -> None:
        # A SequenceExample may use one name both in its context and for a feature list. The spec says which is meant.
        own = columns.get(reader.name, [])
        meant = [column for column in own if (column.steps is not None) == reader.type.is_feature_list]
        sizes = {name: columns.get(name, []) for name in reader.type.size_features if name is not None}
        super().__init__(chunk, reader.name, reader.type, {**sizes, reader.name: meant or own})
        self.reader = reader

    def present(self, stored: Stored) -> Any:
        if not self.type.is_optional and np.count_nonzero(stored.present) < len(stored.present):
            hint = "" if stored.present.any() else nearest(self.name, names_in(self.chunk))
            raise self._spec_error(stored.present.argmin(), f"is missing, and its spec has no default{hint}")
        # With a fixed shape, an empty list is an error, and does not get the default.
        return stored.present if self.reader.is_fixed else super().present(stored)

    def in_dtype(self, stored: Stored) -> Any:
        if not (size := self.reader.feature.string_size):
            return super().in_dtype(stored)
        strings = stored.values.astype(f"S{size}")
        if (is_changed := strings.astype(object) != stored.values).any():
            at = is_changed.argmax()
            raise self._spec_error(group_of(at, stored.offsets), str(string_misfit(stored.values[at], size)))
        return strings

    def form_error(self, column: Column) -> DataError:
        if column.steps is None:
            return self._spec_error(column.row_array[0], "is not a feature list")
        return self._spec_error(column.row_array[0], "is a feature list; give its spec sequence=True")

    def kind_error(self, column: Column, kind: str) -> DataError:
        problem = f"is {KIND_NAMES[column.kind]}, and the spec says {self.reader.feature.kind}"
        if self.type.encoding:
            problem += f" with the encoding {self.type.encoding!r}, which is stored as bytes"
        elif column.kind == BYTES:
            problem += '; if the bytes hold an array, give its encoding, such as encoding="raw"'
        return self._spec_error(column.row_array[0], problem)

    def step_error(self, row: int, length: int) -> DataError:
        if length:
            return super().step_error(row, length)
        advice = "fill gaps before windowing, as with --set 'x = x if has(x) else 0.0', or give shape=None"
        return self._spec_error(row, f"has 0 values in a step; {advice}")

    def _spec_error(self, row: Any, problem: str) -> DataError:
        return self.chunk.error(int(row), f"{self.name!r} {problem}", skippable=True)


class _ImageDecoder(_SpecDecoder):
    """Decodes images that are cropped or flipped."""

    def __init__(self, chunk: Chunk, reader: _SpecReader, columns: Mapping[str, list[Column]], draws: Any) -> None:
        super().__init__(chunk, reader, columns)
        self.draws = draws

    def decode_value(self, stored: Stored, at: int, stored_shape: Any) -> Any:
        draws = self.draws[group_of(at, stored.offsets)].tolist()
        return decode_image(stored.values[at], self.reader.feature, draws, stored_shape)

    def decode_in_place(self, values: Sequence[bytes], out: Any) -> Iterable[int]:
        return range(len(values))


def _checked_default(name: str, feature: Feature) -> Any:
    """Check a spec's default against its kind and shape, and return the default as a flat array."""
    given, dtype = np.array(feature.default, object).reshape(-1), numpy_dtype(feature.dtype)
    allowed_types: tuple[type, ...] = (int, float, np.number, dtype.type)
    if feature.dtype == "bytes":
        allowed_types = (bytes, str)
    elif dtype.kind == "c":
        allowed_types += (complex,)
    elif dtype.kind in "iub":
        allowed_types = (int, np.integer, dtype.type)
    wanted = 1 if feature.is_padded else math.prod(feature.row_shape)
    if feature.shape is None or len(given) != wanted or not all(isinstance(value, allowed_types) for value in given):
        needed = "no default" if feature.shape is None else f"a default of {counted(wanted, feature.kind + ' value')}"
        raise UsageError(f"the spec of {name!r} takes {needed}, not {feature.default!r}")
    if feature.kind == "float":  # As in TensorFlow, a default that is too large becomes infinity.
        return given.astype(dtype)
    try:
        default = converted(given.tolist(), feature.dtype)
        if feature.string_size:
            check_strings(default, feature.string_size)
    except ValueError as problem:
        raise UsageError(f"the default of {name!r} {problem}") from None
    return default.astype(feature.kind) if feature.string_size else default


class _SpecReader(_Reader):
    """Reads one feature by the type that a `Feature` makes, and applies its default and padding."""

    def __init__(self, name: str, feature: Feature) -> None:
        super().__init__(name, feature.type)
        self.feature, self.is_fixed, self.is_padded = feature, feature.is_fixed, feature.is_padded
        self.has_varying_items = feature.has_varying_items
        self.default = None if feature.default is None else _checked_default(name, feature)

    def decode(self, chunk: Chunk, columns: Mapping[str, list[Column]], draws: Any = None) -> Decoded:
        is_changed = self.feature.crop or self.feature.flip
        decoder = _ImageDecoder(chunk, self, columns, draws) if is_changed else _SpecDecoder(chunk, self, columns)
        found = decoder.decode()
        if self.type.encoding and None in self.type.item_shape and not self.has_varying_items:
            return self._with_rows_joined(found)
        if self.is_fixed and self.feature.has_frames:
            clips = found.items.reshape(-1, *self.feature.row_shape)
            found = Decoded(clips, [offsets_of(found.present)], False, found.present)
        if self.is_fixed and len(found.items) < len(found.present):
            return self._with_default(found)
        return found

    def _with_rows_joined(self, found: Decoded) -> Decoded:
        """Turn decoded arrays whose first size varies into lists of rows, as if they had been stored unencoded."""
        no_rows = np.zeros((0, *self.feature.row_shape), numpy_dtype(self.type.dtype))
        rows = np.concatenate([no_rows, *found.items])
        offsets = offsets_of(np.fromiter(map(len, found.items), np.int64, len(found.items)))
        levels = [*found.levels, offsets] if found.has_axis else [offsets[found.levels[0]]]
        return Decoded(rows, levels, True, found.present)

    def _with_default(self, found: Decoded) -> Decoded:
        assert self.default is not None
        count, shape = len(found.present), found.items.shape[1:]
        items = np.empty((count, *shape), found.items.dtype)
        items[:], items[found.present] = self.default.reshape(shape), found.items
        return Decoded(items, [np.arange(count + 1)], False, np.ones(count, bool))

    def element(self, found: Decoded, start: int, stop: int, sizes: tuple[int, ...]) -> Any:
        values = found.items[start:stop] if self.is_fixed else _records(found, start, stop)
        if self.is_padded:
            values = self._padded(values)
        if sizes:
            return _grouped(values, sizes)
        if isinstance(values, Ragged):
            return values.values
        return values[0] if self.has_varying_items else values[0, ...]

    def _padded(self, lists: Ragged) -> Any:
        lengths, rows = lists.offsets[1:] - lists.offsets[:-1], lists.values
        longest = int(lengths.max(initial=0))
        width = longest if self.feature.max_length is None else self.feature.max_length
        padded = np.empty((len(lengths), width, *rows.shape[1:]), rows.dtype)
        padded.fill(self.filler())
        padded[np.arange(width) < lengths[:, None]] = rows[ranks_in(lists.offsets) < width] if longest > width else rows
        return padded

    def filler(self) -> Any:
        if self.default is not None:
            return self.default[0]
        if self.has_varying_items:
            return None
        return b"" if self.feature.dtype == "bytes" else 0


class WrongGuess(Exception):
    """A record differs from the first ones, by which the feature `name` was to be read."""

    def __init__(self, name: str, place: Location) -> None:
        self.name, self.place = name, place


class _GuessedReader(_SpecReader):
    """Reads a feature that has no type as the first records suggest. A record that differs is not at fault."""

    def decode(self, chunk: Chunk, columns: Mapping[str, list[Column]], draws: Any = None) -> Decoded:
        try:
            return super().decode(chunk, columns)
        except DataError as error:
            raise WrongGuess(self.name, error.place) from None


def _as_tensors(values: Any) -> Any:
    """Decode the serialized tensors of a record or of its steps. Raises a ValueError if a value is something else."""
    from tfrtool.types import tensors

    if isinstance(values, bytes):
        if (found := tensors.parse_if_tensor(values)) is None:
            raise ValueError("not a tensor")
        return found[1].astype(numpy_dtype(found[0]), copy=False)
    if len(values) == 0:
        raise ValueError("no tensor")
    arrays = list(map(_as_tensors, values))
    is_one_value = len(values) == 1 and isinstance(values[0], bytes)
    return arrays[0] if is_one_value else stacked_if_uniform(object_array(arrays))


class _TensorReader(_Reader):
    """Reads a feature that has no type, and may hold serialized tensors, which state their own.

    An element in which all its values are tensors gets those, stacked if they have one shape and dtype.
    """

    def element(self, found: Decoded, start: int, stop: int, sizes: tuple[int, ...]) -> Any:
        stored = map(found.value, range(start, stop))
        try:
            records = [None if values is None else _as_tensors(values) for values in stored]
        except ValueError:
            return super().element(found, start, stop, sizes)
        return _grouped(stacked_if_uniform(object_array(records)), sizes) if sizes else records[0]


def _untyped_reader(column: Column) -> _Reader:
    type_ = stored_form(KIND_NAMES[column.kind], is_list=column.steps is not None)
    has_tensors = column.kind == BYTES and tensor_types(column)
    return (_TensorReader if has_tensors else _Reader)(column.name, type_)


class Parser:
    """Converts chunks to dicts of NumPy arrays. It keeps no state between chunks.

    With a `spec`, it gives just the features in that. Without one, it gives every feature: by its entry in `typed`, or
    else by the one in `guessed`, or else in its stored form. A record that doesn't fit its spec or type raises a
    skippable `DataError`, and one that doesn't fit a guess raises `WrongGuess`.

    Random crops and flips are a hash of a `salt` and the example's ID. An example is a record, or a window that takes
    `window_levels` of a chunk's innermost levels of grouping.
    """

    def __init__(
        self,
        spec: Readings | None,
        typed: Readings = NO_TYPES,
        guessed: Mapping[str, Feature] | None = None,
        window_levels: int = 0,
    ) -> None:
        self._gives_untyped, readings = spec is None, typed if spec is None else spec
        self._readers = [
            _SpecReader(name, reading) if isinstance(reading, Feature) else _Reader(name, reading)
            for name, reading in readings.items()
        ]
        self.features = features_among(readings)
        self.types = {reader.name: reader.type for reader in self._readers}
        self.stored_names, self._typed_names = names_to_decode(self.types), stored_names_of(self.types)
        self._guessed = {
            name: _GuessedReader(name, feature)
            for name, feature in (guessed or {}).items()
            if name not in self._typed_names
        }
        self._window_levels = window_levels
        self._changes_images = any(feature.crop or feature.flip for feature in self.features.values())
        spec_readers = [reader for reader in self._readers if isinstance(reader, _SpecReader)]
        self._fixed = FixedShapes(readings, {r.name: r.default for r in spec_readers if r.default is not None})
        self.is_fixed = not self._gives_untyped and not self._fixed.other_names  # Then `arrays` gives every feature.

    def arrays(self, frames: Rows, payload: int) -> dict[str, Any] | None:
        """The arrays of the features of fixed shapes, with a row for each frame. None if a record needs `decode`."""
        found = self._fixed(frames, payload)
        return None if found is None else found[0]

    def decode(self, chunk: Chunk, salt: int = _FIRST_SALT) -> list[tuple[_Reader, Decoded]]:
        """Decode the features that have a type or are in the spec."""
        arrays, others = self._fixed(chunk.frames, chunk.payload) or ({}, columns_of(chunk, self.stored_names))
        columns = by_name(others)
        draws = draws_for(chunk, salt, min(self._window_levels, len(chunk.groups))) if self._changes_images else None
        levels, present = [np.arange(len(chunk.frames) + 1)], np.ones(len(chunk.frames), bool)
        fixed = {name: Decoded(array, levels, False, present) for name, array in arrays.items()}
        return [(reader, fixed.get(reader.name) or reader.decode(chunk, columns, draws)) for reader in self._readers]

    def _decode_untyped(self, chunk: Chunk) -> list[tuple[_Reader, Decoded]]:
        named = columns_by_name(chunk, None)
        decoded: list[tuple[_Reader, Decoded]] = [(r, r.decode(chunk, named)) for r in self._guessed.values()]
        for name, columns in named.items():
            with_kind = [column for column in columns if column.kind]
            if name in self._typed_names or name in self._guessed or not with_kind:
                continue
            if len(with_kind) > 1:
                problem = f"{name!r} has no type, and its kind differs between records; drop it, or give a spec"
                raise chunk.error(int(with_kind[1].row_array[0]), problem)
            reader = _untyped_reader(with_kind[0])
            decoded.append((reader, reader.decode(chunk, {name: with_kind})))
        return decoded

    def decode_all(self, chunk: Chunk, salt: int) -> list[tuple[_Reader, Decoded]]:
        """Decode all the features that an element has."""
        return self.decode(chunk, salt) + (self._decode_untyped(chunk) if self._gives_untyped else [])

    def __call__(self, chunk: Chunk, salt: int = _FIRST_SALT) -> list[dict[str, Any]]:
        """Return a dict of arrays for each element of the chunk. Each level of batching or windowing adds an axis."""
        if self.is_fixed and len(chunk.groups) == 1 and (arrays := self.arrays(chunk.frames, chunk.payload)):
            bounds = pairwise(chunk.groups[0].tolist())
            return [{name: array[start:stop] for name, array in arrays.items()} for start, stop in bounds]
        return self.elements(chunk, self.decode_all(chunk, salt))

    def batch_form(self, name: str, decoded: list[tuple[_Reader, Decoded]], chunk: Chunk) -> Any:
        """One feature of the batch of all the chunk's elements."""
        extent = _extent(chunk.grouped(np.array([0, len(chunk)])), 0)
        return next(reader.element(found, *extent) for reader, found in decoded if reader.name == name)

    def padding_of(self, name: str) -> Any:
        """The value that a feature is padded with, or None if it is not padded."""
        readers = (reader for reader in self._readers if isinstance(reader, _SpecReader) and reader.name == name)
        return next((reader.filler() for reader in readers if reader.is_padded), None)

    def elements(self, chunk: Chunk, decoded: list[tuple[_Reader, Decoded]]) -> list[dict[str, Any]]:
        """Cut the result of `decode_all` into a dict for each element."""
        return [
            {reader.name: reader.element(found, start, stop, sizes) for reader, found in decoded}
            for start, stop, sizes in (_extent(chunk, element) for element in range(len(chunk)))
        ]


def _extent(chunk: Chunk, element: int) -> tuple[int, int, tuple[int, ...]]:
    """Return the start and stop of an element's records, and its size at each level of batching or windowing."""
    start, stop, sizes = element, element + 1, []
    for level in chunk.groups:
        bounds = level[start : stop + 1]
        sizes.append(int(bounds[1] - bounds[0]) if len(bounds) > 1 else 0)
        if len(bounds) > 2 and (np.diff(bounds) != sizes[-1]).any():
            message = "windows of different sizes can't be one array; give them drop_remainder=True"
            raise chunk.error(int(chunk.record_bounds()[element]), message)
        start, stop = int(bounds[0]), int(bounds[-1])
    return start, stop, tuple(sizes)
