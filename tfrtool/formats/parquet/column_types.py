"""Finds the types of a Parquet file's features in its footer.

A file that tfrtool wrote states them in its metadata. For any other file they follow from the Arrow schema, and from
the features that Hugging Face `datasets` lists in the metadata.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from tfrtool.errors import Error
from tfrtool.formats.parquet.hugging_face import ARRAYS
from tfrtool.formats.parquet.typed import HUGGING_FACE_KEY, TYPES_KEY, column_type, path_name
from tfrtool.images.record_types import RGB_IMAGE, deep_image_type
from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import FeatureType, Types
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


def _name_of(route: Sequence[Any]) -> str:
    return "/".join(step for step in route if isinstance(step, str))


class Leaf(NamedTuple):
    """The scalars at the end of one path through a column's lists and structs. Parquet stores each as a column."""

    route: tuple[Any, ...]  # That path: a name for the column and each field, and a dict for each list.
    scalar_type: Any
    described: dict[str, Any]  # What `datasets` says that it is.
    file: str | None = None  # If it is the `bytes` or `path` of a file, the name of that struct.

    @property
    def name(self) -> str:
        return _name_of(self.route)

    @property
    def sizes(self) -> tuple[int | None, ...]:
        """The length of the lists on each level, or None where it varies."""
        return tuple(step.get("length") for step in self.route if isinstance(step, dict))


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


def _leaves(type_: Any, route: tuple[Any, ...], described: Any) -> Iterator[Leaf]:
    if is_tensor(type_):
        yield Leaf((*route, *({"_type": "List", "length": size} for size in type_.shape)), type_.value_type, {})
    elif isinstance(type_, pa.BaseExtensionType):
        yield from _leaves(type_.storage_type, route, described)
    elif _types.is_dictionary(type_):
        yield from _leaves(type_.value_type, route, described)
    elif _types.is_map(type_):
        yield from _leaves(pa.struct([type_.key_field, type_.item_field]), (*route, {"_type": "List"}), None)
    elif is_file(type_):
        of_file = described if isinstance(described, dict) else {}
        yield from (Leaf((*route, field.name), field.type, of_file, _name_of(route)) for field in type_)
    elif _types.is_struct(type_):
        for field in type_:
            yield from _leaves(field.type, (*route, field.name), _inside_struct(described, field.name))
    elif is_list(type_):
        item, size = _inside_list(described)
        step: dict[str, Any] = {"_type": "LargeList" if _types.is_large_list(type_) else "List"}
        if length := _size(getattr(type_, "list_size", size)):
            step["length"] = length
        yield from _leaves(type_.value_type, (*route, step), item)
    else:
        yield Leaf(route, type_, described if isinstance(described, dict) else {})


def _route(leaf: Leaf, is_media: bool) -> str | None:
    """The route to keep in a feature's type, as `hugging_face.py` describes. None if its own column would do."""
    kind = str(leaf.described.get("_type"))
    if is_media:
        return json.dumps([*leaf.route[:-1], leaf.described])
    dtype = "float64" if _types.is_float64(leaf.scalar_type) else str(leaf.scalar_type)
    is_changed = dtype in ("float64", "large_string", "large_binary")
    if not (is_changed or kind in ARRAYS or any(step != {"_type": "List"} for step in leaf.route[1:])):
        return None
    end = {"_type": kind if kind in ARRAYS else "Value"}
    return json.dumps([*leaf.route, end | {"dtype": dtype} if is_changed else end])


def _dtype(scalar_type: Any) -> str:
    if _types.is_integer(scalar_type) or _types.is_boolean(scalar_type):
        return str(scalar_type)
    if _types.is_float16(scalar_type):
        return "float16"
    if scalar_type in _TEXT_TYPES:
        return "text"
    return {"float": "float32", "bytes": "bytes"}.get(meaning(scalar_type), "int64")


def _in_lists(item: FeatureType, sizes: tuple[int | None, ...]) -> FeatureType:
    """The type of such items in lists of these sizes."""
    shape = (*sizes, *item.shape)
    if item.encoding:
        return item._replace(shape=shape, sequence_axes=len(sizes))
    if len(sizes) == 2 and None in sizes:
        return item._replace(shape=shape, sequence_axes=1, is_feature_list=True)
    if None in sizes[1:]:  # A feature list has only two levels, so these are stored as ragged lists.
        return item._replace(shape=shape, sequence_axes=len(sizes) - sizes[::-1].index(None))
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


def as_files_show(type_: FeatureType, files: Iterable[bytes] | None) -> FeatureType:
    """Correct an image or audio type by all its files. `datasets` states no bit depth or channels, and resamples.

    `files` is None if they can't be read in advance. Audio may then have any channels and rate, and images stay RGB.
    """
    item = type_.item_shape
    if type_.encoding == "audio":
        is_mono, rate = (False, 0) if files is None else _audio_layout(files)
        type_, item = type_._replace(sample_rate=rate), (None,) if is_mono else (None, None)
    elif deep := deep_image_type(files or ()):
        type_, item = type_._replace(dtype=deep.dtype), deep.shape
    return type_._replace(shape=(*type_.shape[: type_.sequence_axes], *item))


def _holds(leaves: Sequence[Leaf], type_: FeatureType) -> bool:
    """Whether these leaves are as tfrtool writes a feature of the type, whatever the width of their offsets."""
    same = dict.fromkeys(_TEXT_TYPES, "text") | dict.fromkeys(_BINARY_TYPES, "bytes")
    if type_.hugging_face and type_.dtype == "float32":  # Its column is widened again.
        same[pa.float64()] = pa.float32()
    found, expected = (
        [(len(leaf.sizes), same.get(leaf.scalar_type, leaf.scalar_type)) for leaf in some]
        for some in (leaves, _leaves(column_type(type_), ("",), None))
    )
    return found == expected


class FileTypes:
    """The types of the features that the `columns` of a table become. None stands for all its columns.

    `footer` is the metadata of a Parquet file. An Arrow stream has none, so any of its values may be null.
    """

    def __init__(self, schema: Any, footer: Any, path: str, columns: Any) -> None:
        self.types: dict[str, FeatureType] = {}
        self.inferred: dict[str, FeatureType] = {}  # From the Arrow schema, even where the file states no type.
        self.stated: set[str] = set()  # The features whose types tfrtool wrote.
        self.files: dict[str, bool] = {}  # The structs of images and audio, and whether any file in each has a path.
        metadata = (footer or schema).metadata or {}
        self._footer = footer
        self._groups = [footer.row_group(number) for number in range(footer.num_row_groups)] if footer else None
        described, stated = None, None
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            described = json.loads(metadata[HUGGING_FACE_KEY.encode()])["info"]["features"]
        if text := metadata.get(TYPES_KEY.encode()):
            try:
                stated = types_from_json(json.loads(text))
            except (Error, ValueError, RecursionError) as error:
                raise Error(f"{path}: the types in its metadata can't be used: {error}") from None
        first = 0
        for field in schema:
            leaves = dict(enumerate(_leaves(field.type, (field.name,), _inside_struct(described, field.name)), first))
            first += len(leaves)
            if field.name in (columns or [field.name]):
                self._infer(leaves, keeps_routes=described is not None)
                self._take_stated(leaves, stated or {})
        if stated is None or footer is None:  # A table in memory may have gained columns since its types were stated.
            # `context/NAME` beside a feature list NAME becomes a second feature of that name, and types go by name.
            doubled = {
                name
                for name, type_ in self.inferred.items()
                if type_.is_feature_list and f"context/{name}" in self.inferred
            }
            for name in doubled:
                del self.inferred[name], self.inferred[f"context/{name}"]
            files = self.stated & self.files.keys()
            parts = {part for file in files for part in (f"{file}/bytes", f"{file}/path", path_name(file))}
            self.types = {name: type_ for name, type_ in self.inferred.items() if name not in parts} | self.types

    def _take_stated(self, leaves: dict[int, Leaf], stated: Types) -> None:
        """Use the stated types of one column's features."""
        by_feature: dict[str, list[int]] = {}
        for at, leaf in leaves.items():
            by_feature.setdefault(leaf.file if leaf.file and leaf.file in stated else leaf.name, []).append(at)
        for name, positions in by_feature.items():
            type_, own = stated.get(name), [leaves[at] for at in positions]
            # Other tools keep the metadata when they change a column, so the type may be out of date.
            if not (type_ and _holds(own, type_)):
                continue
            self.stated.add(name)
            has_nulls = not own[0].sizes and (self._groups is None or self._nulls(positions[0]))
            self.types[name] = type_._replace(is_optional=True) if has_nulls else type_
            if own[0].file == name:
                paths = stated.get(path_name(name))
                has_paths = bool(paths and type_.hugging_face and paths.hugging_face == type_.hugging_face)
                self.files[name] = has_paths or (self._groups is not None and self.files.get(name, False))
                if paths and has_paths:
                    self.types[path_name(name)] = paths

    def _statistics(self, column: int) -> Iterator[Any]:
        """What each row group says of a leaf, or None where that is unknown."""
        if self._groups is None:
            yield None
        for group in self._groups or ():
            if group.num_rows:
                chunk = group.column(column)
                # Arrow aborts the process if it is asked for the statistics of a chunk whose type is damaged.
                is_sound = chunk.physical_type == self._footer.schema.column(column).physical_type
                found = chunk.statistics if is_sound else None
                yield found if found is not None and found.has_null_count else None

    def _nulls(self, column: int) -> bool | None:
        """Whether a leaf has nulls, among which Parquet counts empty lists. None if the footer doesn't say."""
        found = list(self._statistics(column))
        return None if any(one is None for one in found) else any(one.null_count for one in found)

    def _may_have_values(self, column: int) -> bool:
        return any(found is None or found.num_values for found in self._statistics(column))

    def _infer(self, leaves: dict[int, Leaf], keeps_routes: bool) -> None:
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
                route = _route(leaf, leaf.file in media) if keeps_routes else None
                self.inferred[name] = found._replace(is_optional=self._nulls(at) is not False, hugging_face=route)
