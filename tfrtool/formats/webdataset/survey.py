"""Infers the layout of tar files that don't state one, from their first records.

- PNG keeps its channels and bits, and other images decode to RGB.
- `npy` files stay bytes if they differ in dtype or number of axes, or hold no numbers.
- A JSON field becomes a feature if its values are all numbers, all text or all booleans, or lists of those whose inner
  lists have one length. Numbers that float32 might change are kept as float64.
- If the survey ends before the data does, every feature is optional, JSON's decimals are float64, and the number of
  classes is unknown. A JSON field that first has a value later stays in the text of `json`, and a suffix that first
  occurs later has no type.
"""

from __future__ import annotations

from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.expressions.values import RowError
from tfrtool.formats.webdataset import contents as decoded
from tfrtool.formats.webdataset import layout
from tfrtool.formats.webdataset.layout import KEY, Layout, Member, Path, field_name, last_part
from tfrtool.formats.webdataset.samples import Samples
from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.recognising import Recognised

_BYTES, _TEXT = FeatureType("bytes"), FeatureType("text")
_RGB_IMAGE = FeatureType("uint8", (None, None, 3), "image")
_DTYPES = {(str,): "text", (bool,): "bool", (int,): "int64", (float,): "float64", (float, int): "float64"}
_PLAIN_DTYPES = ("float32", "int64", "int32", "bool")  # Arrays of others are smaller, or exact, only as raw bytes.
_RECOGNISED = ("png", *layout.AUDIO_SUFFIXES)  # Their headers give their types. Other images are read as RGB.
_MOST_FIELDS, _MOST_DEPTH = 1000, 20  # For each JSON member. Past these, the values stay in its text.
_ENOUGH_ARRAYS = 1000  # If this many have the same size on an axis, those that follow are expected to have it too.


def _shared(sizes: set[int]) -> int | None:
    return next(iter(sizes)) if len(sizes) == 1 else None


class _Field:
    """What the values at one place in the JSON documents have in common."""

    def __init__(self) -> None:
        self.count = 0
        self.classes: list[set[type]] = []  # For each depth of lists, the Python classes that were found there.
        self.lengths: list[set[int]] = []
        self.fits_float32 = self.fits_int64 = self.fits_float64 = True

    def add(self, values: list[Any]) -> None:
        self.count += len(values)
        for depth in range(_MOST_DEPTH):
            if depth == len(self.classes):
                self.classes.append(set())
                self.lengths.append(set())
            self.classes[depth] |= (classes := set(map(type, values)))
            if classes != {list}:
                break
            self.lengths[depth] |= set(map(len, values))
            values = list(chain.from_iterable(values))
        if values and classes <= {int, float}:
            self._add_numbers(values)

    def _add_numbers(self, values: list[Any]) -> None:
        try:
            numbers = pa.array(values, pa.float64())
        except (pa.ArrowException, OverflowError):  # An integer is too large to be a float exactly.
            self.fits_float64 = False
            self.fits_int64 &= min(values) >= -(1 << 63) and max(values) < 1 << 63
        else:
            printed = numbers.cast(pa.float32()).cast(pa.string()).cast(pa.float64())
            self.fits_float32 &= printed.equals(numbers)

    def type(self, is_complete: bool) -> FeatureType | None:
        """None unless the values are single ones of one kind, or lists of such whose inner lists have one length."""
        *outer, leaves = filter(None, self.classes)
        dtype = _DTYPES.get(tuple(sorted(leaves, key=str)))
        shape = (None, *map(_shared, self.lengths[1 : len(outer)])) if outer else ()
        if not dtype or any(classes != {list} for classes in outer) or None in shape[1:] or not self.fits_int64:
            return None
        if dtype != "float64":
            return FeatureType(dtype, shape)
        if not self.fits_float64:
            return None
        return FeatureType("float32", shape) if is_complete and self.fits_float32 else FeatureType(dtype, shape, "raw")


class _Suffix:
    """What the members with one suffix have in common."""

    def __init__(self, suffix: str) -> None:
        self.suffix, self.ending, self.count = suffix, last_part(suffix), 0
        self.media: Recognised | None = None
        self.extremes: list[int] | None = []  # Of the integers. None if a member holds something else.
        self.arrays: set[tuple[Any, tuple[int, ...]] | None] = set()
        self.fields: dict[Path, _Field] = {}
        self.has_rest = False  # True if a JSON document has something that no field can hold.

    def add(self, contents: Any) -> None:
        if self.ending in _RECOGNISED:
            found = Recognised(Rows.of(contents.to_pylist()))
            if self.media:
                found.merge(self.media)
            self.media = found
        elif self.ending in layout.INTEGER_SUFFIXES and self.extremes is not None:
            try:
                self.extremes += pc.min_max(decoded.integers(contents)).as_py().values()
            except RowError:
                self.extremes = None
        elif self.ending == "npy":
            self.arrays |= {None if array is None else (array.dtype, array.shape) for array in decoded.arrays(contents)}
        elif self.ending in layout.JSON_SUFFIXES:
            self._add_values(decoded.documents(contents), ())

    def _add_values(self, values: list[Any], path: Path) -> None:
        objects = [value for value in values if type(value) is dict and value]
        others = [value for value in values if value is not None and type(value) is not dict]
        has_room = path in self.fields or len(self.fields) < _MOST_FIELDS
        if others and path and has_room:
            self.fields.setdefault(path, _Field()).add(others)
        elif others:
            self.has_rest = True
        self.has_rest |= len(objects) + len(others) < len(values) or len(path) == _MOST_DEPTH
        by_key: dict[str, list[Any]] = {}
        for key, value in chain.from_iterable(map(dict.items, objects if len(path) < _MOST_DEPTH else ())):
            by_key.setdefault(key, []).append(value)
        for key, inner in by_key.items():
            self._add_values(inner, (*path, key))

    def _array_type(self, is_complete: bool) -> FeatureType | None:
        forms = [form for form in self.arrays if form]
        if len(forms) < len(self.arrays) or len({(dtype.name, len(shape)) for dtype, shape in forms}) != 1:
            return None
        dtype, is_sure = forms[0][0].name, is_complete or self.count >= _ENOUGH_ARRAYS
        axes = zip(*(shape for _, shape in forms), strict=True)
        shape = tuple(_shared(set(sizes)) if is_sure else None for sizes in axes)
        if shape.count(None) > 1:
            return FeatureType(dtype, shape, "tensor")
        return FeatureType(dtype, shape, None if dtype in _PLAIN_DTYPES else "raw")

    def _file_type(self) -> FeatureType:
        found = self.media.type if self.media else None
        if self.ending in layout.IMAGE_SUFFIXES:
            if found and found.encoding == "image":
                return found._replace(shape=(None, None, found.shape[2]))
            return _RGB_IMAGE
        if found and found.encoding == "audio":
            return found._replace(shape=(None,)) if found.shape[1] == 1 else found
        return _TEXT if self.ending in (*layout.TEXT_SUFFIXES, *layout.JSON_SUFFIXES) else _BYTES

    def member(self, is_complete: bool) -> tuple[Member, dict[str, tuple[FeatureType, int]]]:
        """The member, and for each of its features the type and the number of records that are sure to have it."""
        name = self.suffix
        if self.ending in layout.INTEGER_SUFFIXES and self.extremes is not None:
            has_count = self.ending in layout.CLASS_SUFFIXES and is_complete and min(self.extremes) >= -1
            type_ = FeatureType("int64", class_count=(max(self.extremes) + 1 or None) if has_count else None)
            return Member("integer", name), {name: (type_, self.count)}
        if array_type := self._array_type(is_complete):
            return Member("npy", name), {name: (array_type, self.count)}
        if not self.fields:
            return Member("file", name), {name: (self._file_type(), self.count)}
        paths, features = {}, {}
        parents = {path[:depth] for path in self.fields for depth in range(len(path))}
        for path, field in self.fields.items():
            if path not in parents and (field_type := field.type(is_complete)):
                paths[field_name(name, path)] = path
                features[field_name(name, path)] = field_type, field.count
        if self.has_rest or len(paths) < len(self.fields) or not is_complete:
            features[name] = _TEXT, 0
        return Member("json", name, paths), features


class Survey:
    """Collects what the records that it is given have in common."""

    def __init__(self) -> None:
        self.records = self.size = 0
        self._suffixes: dict[str, _Suffix] = {}

    def add(self, samples: Samples, skips_errors: bool) -> None:
        self.records += len(samples)
        self.size += samples.parsed
        for suffix, (rows, _) in samples.by_suffix.items():
            if ".tfrecord" in f".{suffix}":
                raise samples.error(int(rows[0]), suffix, "is a TFRecord file; unpack the tar archive with `tar xf`")
            seen = self._suffixes.setdefault(suffix, _Suffix(suffix))
            seen.count += len(rows)
            if seen.ending in (*_RECOGNISED, *layout.INTEGER_SUFFIXES, *layout.JSON_SUFFIXES, "npy"):
                samples.decoded(suffix, seen.add, skips_errors)

    def layout(self, is_complete: bool) -> Layout:
        """Unless the survey `is_complete`, the types leave room for what later records may have."""
        found = Layout({}, {KEY: _TEXT})
        for suffix, seen in self._suffixes.items():
            found.members[suffix], features = seen.member(is_complete)
            for name, (type_, count) in features.items():
                found.types[name] = type_._replace(is_optional=not is_complete or count < self.records)
        return found
