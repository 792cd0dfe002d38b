"""Finds the types of a Parquet file's features in its footer.

A file that tfrtool wrote states them in its metadata. For any other file they follow from the Arrow schema, and from
the features that Hugging Face `datasets` lists in the metadata.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from tfrtool.errors import Error
from tfrtool.formats.parquet.typed import HUGGING_FACE_KEY, TYPES_KEY, column_type
from tfrtool.images.record_types import RGB_IMAGE, deep_image_type
from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.recognising import Recognised
from tfrtool.types.schema.file import types_from_json

_types = pa.types
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_MEDIA = {"Image": RGB_IMAGE, "Audio": FeatureType("float32", (None,), "audio")}


def is_list(type_: Any) -> bool:
    return str(type_).startswith(("list<", "large_list<", "fixed_size_list<", "list_view<", "large_list_view<"))


def is_tensor(type_: Any) -> bool:
    """Whether an Arrow type is that of arrays of one shape, with their values in row-major order."""
    axes = getattr(type_, "permutation", None) or []
    return isinstance(type_, pa.FixedShapeTensorType) and bool(type_.shape) and axes == sorted(axes)


def is_file(type_: Any) -> bool:
    """Whether an Arrow type is the struct in which `datasets` stores an image or audio file."""
    return bool(_types.is_struct(type_)) and sorted(field.name for field in type_) == ["bytes", "path"]


def meaning(type_: Any) -> str:
    """The kind of feature that scalars of an Arrow type become or, for times, their unit. The null type gives ""."""
    if _types.is_temporal(type_):
        return str(getattr(type_, "unit", "days" if type_.bit_width == 32 else "ms"))
    if _types.is_decimal(type_):
        return "float" if type_.scale else "int64"  # Databases store their integers with a scale of 0.
    if _types.is_integer(type_) or _types.is_boolean(type_):
        return "int64"
    if _types.is_floating(type_):
        return "float"
    return "" if _types.is_null(type_) else "bytes"


class Leaf(NamedTuple):
    """The scalars at the end of one path through a column's lists and structs. Parquet stores each as a column."""

    name: str
    sizes: tuple[int | None, ...]  # The length of the lists on each level, or None where it varies.
    scalar_type: Any
    described: dict[str, Any]  # What `datasets` says that it is.
    file: str | None = None  # If it is the `bytes` or `path` of a file, the name of that struct.


def _size(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _inside_list(described: Any) -> tuple[Any, int | None]:
    """What `datasets` says of a list's items, and the list's length if that is fixed."""
    match described:
        case [item]:
            return item, None
        case {"_type": str(), "feature": item}:
            return item, _size(described.get("length"))
        case {"_type": str(), "shape": [size, *rest]}:  # Array2D and the like.
            return described | {"shape": rest}, _size(size)
    return None, None


def _inside_struct(described: Any, field: str) -> Any:
    match described:
        case {"_type": "Sequence", "feature": dict(fields)}:  # Before version 4, it made a struct of lists.
            return described | {"feature": fields.get(field)}
        case dict():
            return described.get(field)
    return None


def _leaves(name: str, type_: Any, sizes: tuple[int | None, ...], described: Any) -> Iterator[Leaf]:
    if is_tensor(type_):
        yield Leaf(name, (*sizes, *type_.shape), type_.value_type, {})
    elif isinstance(type_, pa.BaseExtensionType):
        yield from _leaves(name, type_.storage_type, sizes, described)
    elif _types.is_dictionary(type_):
        yield from _leaves(name, type_.value_type, sizes, described)
    elif _types.is_map(type_):
        yield from _leaves(name, pa.struct([type_.key_field, type_.item_field]), (*sizes, None), None)
    elif is_file(type_):
        of_file = described if isinstance(described, dict) else {}
        yield from (Leaf(f"{name}/{field.name}", sizes, field.type, of_file, name) for field in type_)
    elif _types.is_struct(type_):
        for field in type_:
            yield from _leaves(f"{name}/{field.name}", field.type, sizes, _inside_struct(described, field.name))
    elif is_list(type_):
        item, size = _inside_list(described)
        yield from _leaves(name, type_.value_type, (*sizes, _size(getattr(type_, "list_size", size))), item)
    else:
        yield Leaf(name, sizes, type_, described if isinstance(described, dict) else {})


def _dtype(scalar_type: Any) -> str:
    if _types.is_integer(scalar_type) or _types.is_boolean(scalar_type):
        return str(scalar_type)
    if _types.is_float16(scalar_type):
        return "float16"
    if scalar_type in _TEXT_TYPES:
        return "text"
    return {"float": "float32", "bytes": "bytes"}.get(meaning(scalar_type), "int64")


def _in_lists(item: FeatureType, sizes: tuple[int | None, ...]) -> FeatureType | None:
    """The type of such items in lists of these sizes, or None if a record can't hold that."""
    shape = (*sizes, *item.shape)
    if item.encoding:
        return item._replace(shape=shape, sequence_axes=len(sizes))
    if len(sizes) == 2 and None in sizes:
        return item._replace(shape=shape, sequence_axes=1, is_feature_list=True)
    if None in sizes[1:]:
        return None
    is_sequence = bool(sizes) and (sizes[0] is None or bool(item.classes))
    return item._replace(shape=shape, sequence_axes=1 if is_sequence else 0)


def _plain_type(leaf: Leaf) -> FeatureType | None:
    item = FeatureType(_dtype(leaf.scalar_type))
    match leaf.described:
        case {"_type": "ClassLabel", "names": [_, *_] as names} if _types.is_signed_integer(leaf.scalar_type):
            item = item._replace(classes=tuple(map(str, names)), class_count=len(names))
    return _in_lists(item, leaf.sizes) if meaning(leaf.scalar_type) else None


def _media_type(leaf: Leaf) -> FeatureType | None:
    item = _MEDIA.get(str(leaf.described.get("_type")))
    if item is None or leaf.scalar_type not in _BINARY_TYPES:
        return None
    if item.encoding == "audio":
        item = item._replace(sample_rate=_size(leaf.described.get("sampling_rate")) or 0)
    elif channels := {"L": 1, "RGBA": 4}.get(str(leaf.described.get("mode"))):
        item = item._replace(shape=(None, None, channels))
    return _in_lists(item, leaf.sizes)


def _audio_layout(files: Iterable[bytes]) -> tuple[bool, int]:
    """Whether all the audio files have one channel, and the sample rate that they share, or else 0."""
    is_mono, rates = True, set[int]()
    for data in files:
        found = Recognised(Rows.of([data]))
        if found.needs_soundfile:
            break
        if found.type and found.type.encoding == "audio":  # Decoding reports a file that is broken.
            is_mono &= found.type.shape[1] == 1
            rates.add(found.type.sample_rate or 0)
        if not is_mono and len(rates) > 1:
            break
    return is_mono, rates.pop() if len(rates) == 1 else 0


def as_files_show(type_: FeatureType, files: Iterable[bytes]) -> FeatureType:
    """Correct an image or audio type by all its files. `datasets` states no bit depth or channels, and resamples."""
    item = type_.item_shape
    if type_.encoding == "audio":
        is_mono, rate = _audio_layout(files)
        type_, item = type_._replace(sample_rate=rate), (None,) if is_mono else (None, None)
    elif deep := deep_image_type(files):
        type_, item = type_._replace(dtype=deep.dtype), deep.shape
    return type_._replace(shape=(*type_.shape[: type_.sequence_axes], *item))


def _layout(type_: Any) -> list[Any]:
    """What a column holds, whatever the width of its offsets."""
    same = dict.fromkeys(_TEXT_TYPES, "text") | dict.fromkeys(_BINARY_TYPES, "bytes")
    leaves = _leaves("", type_, (), None)
    return [(leaf.name, len(leaf.sizes), same.get(leaf.scalar_type, leaf.scalar_type)) for leaf in leaves]


class FileTypes:
    """The types of the features that a Parquet file's `columns` become. None stands for all its columns."""

    def __init__(self, file: Any, path: str, columns: Any) -> None:
        self.types: dict[str, FeatureType] = {}
        self.inferred: dict[str, FeatureType] = {}  # From the Arrow schema, even where the file states no type.
        self.stated: set[str] = set()  # The features whose types tfrtool wrote.
        self.files: dict[str, bool] = {}  # The structs of images and audio, and whether any file in each has a path.
        metadata = file.metadata.metadata or {}
        self._groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        described, stated = None, None
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            described = json.loads(metadata[HUGGING_FACE_KEY.encode()])["info"]["features"]
        if text := metadata.get(TYPES_KEY.encode()):
            try:
                stated = types_from_json(json.loads(text))
            except (Error, ValueError, RecursionError) as error:
                raise Error(f"{path}: the types in its metadata can't be used: {error}") from None
        first = 0
        for field in file.schema_arrow:
            leaves = dict(enumerate(_leaves(field.name, field.type, (), _inside_struct(described, field.name)), first))
            first += len(leaves)
            if field.name not in (columns or [field.name]):
                continue
            self._infer(leaves)
            type_ = (stated or {}).get(field.name)
            # Other tools keep the metadata when they change a column, so the type may be out of date.
            if type_ and _layout(field.type) == _layout(column_type(type_)):
                self.stated.add(field.name)
                has_nulls = not leaves[first - 1].sizes and self._nulls(first - len(leaves))
                self.types[field.name] = type_._replace(is_optional=True) if has_nulls else type_
                if len(leaves) > 1:
                    self.files.setdefault(field.name, False)
        if stated is None:
            # `context/NAME` beside a feature list NAME becomes a second feature of that name, and types go by name.
            doubled = {
                name
                for name, type_ in self.inferred.items()
                if type_.is_feature_list and f"context/{name}" in self.inferred
            }
            for name in doubled:
                del self.inferred[name], self.inferred[f"context/{name}"]
            self.types = self.inferred

    def _statistics(self, column: int) -> Iterator[Any]:
        for group in self._groups:
            if group.num_rows:
                found = group.column(column).statistics
                yield found if found is not None and found.has_null_count else None

    def _nulls(self, column: int) -> bool | None:
        """Whether a leaf has nulls, among which Parquet counts empty lists. None if the footer doesn't say."""
        found = list(self._statistics(column))
        return None if any(one is None for one in found) else any(one.null_count for one in found)

    def _may_have_values(self, column: int) -> bool:
        return any(found is None or found.num_values for found in self._statistics(column))

    def _infer(self, leaves: dict[int, Leaf]) -> None:
        # A struct that has only paths refers to files outside the table, so it stays an ordinary struct.
        with_paths = {
            leaf.file for at, leaf in leaves.items() if leaf.name.endswith("/path") and self._may_have_values(at)
        }
        media = {
            leaf.file: (at, type_)
            for at, leaf in leaves.items()
            if leaf.file and leaf.name.endswith("/bytes") and (type_ := _media_type(leaf))
            if self._may_have_values(at) or leaf.file not in with_paths
        }
        for at, leaf in leaves.items():
            name, found = leaf.name, _plain_type(leaf)
            if leaf.file in media:
                self.files[leaf.file] = leaf.file in with_paths
                if at == media[leaf.file][0]:
                    name, found = leaf.file, media[leaf.file][1]
                elif leaf.file in with_paths:
                    name = path_name(leaf.file)
                else:
                    continue
            if found:
                self.inferred[name] = found._replace(is_optional=self._nulls(at) is not False)


def path_name(file: str) -> str:
    """The feature for the paths of a column of files. TFDS could not hold both `image` and `image/path`."""
    return f"{file}_path"
