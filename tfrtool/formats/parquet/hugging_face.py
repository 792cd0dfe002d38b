"""Writes the columns and metadata that Hugging Face `datasets` needs to load a Parquet file with its features.

A record is flat, so a column such as `objects` becomes the features `objects/bbox` and `objects/category`. To rebuild
the column, each one's type keeps its *route*: the way from the table to its values. A route has a name for the column
and for each field of a struct, and the JSON of `datasets` for each list and, at its end, for the values:

    ["objects", {"_type": "List"}, "bbox", {"_type": "List", "length": 4}, {"_type": "Value", "dtype": "float32"}]

Stages don't update a route. A feature that no longer fits its route gets a column of its own, as any other does.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.expressions.values import RowError
from tfrtool.features.arrow import lengths_of, lists, validity
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.parquet.typed import (
    HUGGING_FACE_KEY,
    column_type,
    file_metadata,
    is_class_label,
    is_media_file,
    path_name,
)
from tfrtool.formats.typed_columns import distinct_class_names, list_depth
from tfrtool.types.feature_type import FeatureType, Types

Route = Sequence[Any]
ARRAYS = {"Array2D": 2, "Array3D": 3, "Array4D": 4, "Array5D": 5}  # With the number of axes of each.
_ARROW_SCHEMA_KEY = "ARROW:schema"  # Arrow's readers take a file's column types from this metadata, if it is there.


def _fitting_route(name: str, type_: FeatureType) -> Route | None:
    """A feature's route, if its name, lists and kind of values are still those that the route leads to."""
    if not type_.hugging_face:
        return None
    *steps, end = route = json.loads(type_.hugging_face)
    lengths = [step.get("length") for step in steps if not isinstance(step, str)]
    if "/".join(step for step in steps if isinstance(step, str)) != name or len(lengths) != list_depth(type_):
        return None
    if any(length not in (None, size) for length, size in zip(lengths, type_.shape, strict=False)):
        return None
    media = {"Image": "image", "Audio": "audio"}.get(end["_type"])
    if media != (type_.encoding if is_media_file(type_) else None):
        return None
    return list(route)


def _plain(type_: Any) -> Any:
    """A column's type as Parquet readers give it, which is without the 64-bit offsets that tfrtool works with."""
    if pa.types.is_large_list(type_):
        return pa.list_(_plain(type_.value_type))
    if pa.types.is_struct(type_):
        return pa.struct((field.name, _plain(field.type)) for field in type_)
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(type_, type_)


class _Member(NamedTuple):
    """A feature that lies in a column, with the rest of its route from some point in that column."""

    name: str
    type: FeatureType
    route: Route

    def inside(self) -> _Member:
        return self._replace(route=self.route[1:])


class _Node:
    """A column, or a part of one."""

    shown: Any  # The Arrow field that readers are to see. Its name is not used.
    described: Any  # The JSON of its feature in `datasets`.

    def array(self, arrays: Mapping[str, Any]) -> Any:
        """Its values, given an array for each of its features."""
        raise NotImplementedError


class _Values(_Node):
    def __init__(self, member: _Member) -> None:
        self.name, type_, (end,) = member
        stored = column_type(type_)
        while pa.types.is_large_list(stored):
            stored = stored.value_type
        self._is_widened = stored == pa.float32() and end.get("dtype") == "float64"
        shown = pa.float64() if self._is_widened else _plain(stored)
        if end.get("dtype") == str(stored):  # The column may have had `large_string`.
            shown = stored
        self.shown, self.array_axes = pa.field("", shown), ARRAYS.get(end["_type"], 0)
        self.dtype = {"halffloat": "float16", "float": "float32", "double": "float64"}.get(str(shown), str(shown))
        if is_media_file(type_) and end["_type"] != "Value":
            self.described = end
        elif is_media_file(type_):
            audio = {"_type": "Audio", "sampling_rate": type_.sample_rate or None}
            self.described = {"_type": "Image"} if type_.encoding == "image" else audio
        elif is_class_label(type_):
            self.described = {"_type": "ClassLabel", "names": distinct_class_names(type_)}
        else:
            self.described = {"_type": "Value", "dtype": self.dtype}

    def array(self, arrays: Mapping[str, Any]) -> Any:
        values = arrays[self.name]
        if (paths := arrays.get(path_name(self.name))) is None or not pa.types.is_struct(values.type):
            return values.cast(pa.float64()) if self._is_widened else values
        # In a list of paths, a file that has none has the empty text.
        paths = pc.if_else(pc.equal(paths, ""), None, paths)
        return pa.StructArray.from_arrays([values.field(0), paths], fields=list(values.type), mask=values.is_null())


class _List(_Node):
    def __init__(self, members: Sequence[_Member]) -> None:
        self.names = [member.name for member in members]
        self.item, step = _node([member.inside() for member in members]), members[0].route[0]
        self.length, item = step.get("length"), self.item.shown.with_name("item")
        # Older releases of Arrow can't read a null where a Parquet file should have a list of a fixed size.
        is_outermost = sum(isinstance(step, dict) for step in members[0].route) > list_depth(members[0].type)
        may_be_null = is_outermost and all(member.type.is_optional for member in members)
        if step["_type"] == "LargeList":
            shown, self.described = pa.large_list(item), {"_type": "LargeList", "feature": self.item.described}
        elif isinstance(self.item, _Struct) and not self.length:  # A Sequence of a dict would be a struct of lists.
            shown, self.described = pa.list_(item), [self.item.described]
        else:
            length = self.length if self.length and not may_be_null else -1
            # Version 4 of `datasets` calls it List, but still reads the older name.
            name = "List" if isinstance(self.item, _Struct) else "Sequence"
            shown = pa.list_(item, length)
            self.described = {"_type": name, "feature": self.item.described} | (
                {"length": length} if length > 0 else {}
            )
        self.shown = pa.field("", shown)
        self._show_as_array()

    def _show_as_array(self) -> None:
        """Show the lists as the extension type of `datasets`, if they are all the axes of an `Array2D` or the like."""
        node: _Node = self
        shape = []
        while isinstance(node, _List):
            shape.append(node.length)
            node = node.item
        if not (isinstance(node, _Values) and node.array_axes == len(shape)):
            return
        name, storage = f"Array{len(shape)}D", node.shown.type
        for _ in shape:
            storage = pa.list_(storage)
        extension = {
            "ARROW:extension:name": f"datasets.features.features.{name}ExtensionType",
            "ARROW:extension:metadata": json.dumps([shape, node.dtype]),
        }
        self.shown = pa.field("", storage, metadata=extension)
        self.described = {"_type": name, "shape": shape, "dtype": node.dtype}

    def array(self, arrays: Mapping[str, Any]) -> Any:
        names = [name for own in self.names for name in (own, path_name(own)) if name in arrays]
        lengths = lengths_of(arrays[names[0]])
        for name in names[1:]:
            if (differs := lengths_of(arrays[name]) != lengths).any():
                problem = f"{names[0]!r} and {name!r} share one list in their column, but their lengths differ"
                raise RowError(int(differs.argmax()), f"{problem}; --rename one of them to give it a column of its own")
        offsets = offsets_of(lengths.astype(np.int64))
        try:
            items = self.item.array({name: arrays[name].flatten() for name in names})
        except RowError as error:
            raise RowError(int(offsets.searchsorted(error.row, "right")) - 1, error.message) from None
        return lists(offsets, items, np.any([validity(arrays[name]) for name in names], axis=0))


class _Struct(_Node):
    def __init__(self, members: Sequence[_Member]) -> None:
        by_field: dict[str, list[_Member]] = {}
        for member in members:
            by_field.setdefault(member.route[0], []).append(member.inside())
        self.fields = {name: _node(inside) for name, inside in by_field.items()}
        self.shown = pa.field("", pa.struct(node.shown.with_name(name) for name, node in self.fields.items()))
        self.described = {name: node.described for name, node in self.fields.items()}

    def array(self, arrays: Mapping[str, Any]) -> Any:
        children = [node.array(arrays) for node in self.fields.values()]
        is_missing = ~np.any([validity(child) for child in children], axis=0)
        return pa.StructArray.from_arrays(children, list(self.fields), mask=pa.array(is_missing))


class _Clash(Exception):
    """Routes that can't lie in one column, as when the features come from different data sets."""


def _node(members: Sequence[_Member]) -> _Node:
    steps = [member.route[0] for member in members]
    if all(isinstance(step, str) for step in steps):
        return _Struct(members)
    if len(members) == 1 and len(members[0].route) == 1:
        return _Values(members[0])
    if any(member.route[0] != steps[0] or len(member.route) == 1 for member in members):
        raise _Clash
    return _List(members)


class Layout:
    """The columns of a Parquet file, given `flat`, the schema of a table that has a column for each feature.

    `complete` names the features that have values in every record.
    """

    def __init__(self, flat: Any, types: Types, complete: Container[str]) -> None:
        self._types, members = types, dict[str, list[_Member]]()
        for name in flat.names:
            if name in types and (route := _fitting_route(name, types[name])):
                type_ = types[name]._replace(is_optional=False) if name in complete else types[name]
                members.setdefault(route[0], []).append(_Member(name, type_, route[1:]))
        self._rebuilt: dict[str, _Node] = {}
        self._taken: set[str] = set()  # The features that lie in the rebuilt columns.
        for title, inside in members.items():
            if title in flat.names and title != inside[0].name:
                continue
            try:
                self._rebuilt[title] = _node(inside)
            except _Clash:
                continue
            self._taken.update(name for member in inside for name in self._with_path(member))
        self._kept = [name for name in flat.names if name not in self._taken]
        self.schema = self.batch(pa.RecordBatch.from_pylist([], flat)).schema

    def _with_path(self, member: _Member) -> list[str]:
        """A feature's name and, for files, that of the feature which has their paths."""
        paths = self._types.get(name := path_name(member.name))
        is_ours = paths and paths.hugging_face == member.type.hugging_face and paths.dtype == "text"
        if paths and is_ours and is_media_file(member.type) and list_depth(paths) == list_depth(member.type):
            return [member.name, name]
        return [member.name]

    def batch(self, flat: Any) -> Any:
        """Rebuild the columns of a record batch. Raises `RowError` if the fields of a list of structs don't match."""
        if not self._rebuilt:
            return flat
        taken = {name: flat.column(name) for name in self._taken}
        columns = {name: flat.column(name) for name in self._kept}
        columns |= {title: node.array(taken) for title, node in self._rebuilt.items()}
        return pa.record_batch(dict(sorted(columns.items())))

    def metadata(self) -> dict[str, str]:
        """The file's key-value metadata. `datasets` infers the features of columns that it doesn't list."""
        nodes = dict(self._rebuilt)
        for name in self._kept:
            if (type_ := self._types.get(name)) and (is_media_file(type_) or is_class_label(type_)):
                route = [{"_type": "List"} for _ in range(list_depth(type_))]
                nodes[name] = _node([_Member(name, type_, [*route, {"_type": "Value"}])])
        metadata = file_metadata(self._types)
        if nodes:
            features = {title: node.described for title, node in sorted(nodes.items())}
            metadata[HUGGING_FACE_KEY] = json.dumps({"info": {"features": features}})
        if self._rebuilt:  # Parquet itself has no lists of a fixed size.
            fields = [
                nodes[name].shown.with_name(name) if name in nodes else pa.field(name, _plain(type_))
                for name, type_ in zip(self.schema.names, self.schema.types, strict=True)
            ]
            metadata[_ARROW_SCHEMA_KEY] = base64.b64encode(pa.schema(fields, metadata).serialize()).decode()
        return metadata
