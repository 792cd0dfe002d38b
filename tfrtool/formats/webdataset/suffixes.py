"""Chooses the members for each feature, so that the `webdataset` package decodes them by their suffixes.

A name that already ends in such a suffix is kept. A sequence of files, `steps/image`, becomes `steps.image.000000.png`
and so on. Bytes under a name that the package would decode, such as `rgb`, get `.bin`. Single numbers, lists of text
and lists of lists are fields of `json`, or of `features.json` if that is taken. A feature of no kind is left out.
"""

from __future__ import annotations

import re

from tfrtool.errors import Error
from tfrtool.formats.typed_columns import is_media
from tfrtool.formats.webdataset import layout
from tfrtool.formats.webdataset.layout import KEY, Form, Layout, Member, Path, field_place, last_part
from tfrtool.kernel.values import BYTES, KIND_NAMES, Content, FeatureStats
from tfrtool.types.feature_type import FeatureType, Types, stored_form, stored_names_of
from tfrtool.types.schema_stats import SchemaStats

_UNFIT = re.compile(r"[\0-\x1f\\]|^_(?=_)")  # The package takes a suffix that starts with `__` for metadata.
# Endings that the package decodes, but that a feature of other bytes may well have as its name.
_AMBIGUOUS = (*layout.TEXT_SUFFIXES, *layout.INTEGER_SUFFIXES, *layout.JSON_SUFFIXES, "msg", "rgb", "rgba", "im", "bw")


def _stored_type(stats: FeatureStats, records: int) -> FeatureType:
    """A type that describes the stored values of a feature that has none."""
    type_ = stored_form(KIND_NAMES[stats.kind], stats.is_list)._replace(is_optional=stats.records < records)
    if stats.kind == BYTES and not stats.contents & Content.NOT_TEXT:
        type_ = type_._replace(dtype="text")
    return type_._replace(shape=type_.shape[:-1]) if stats.least == stats.most == 1 else type_


def _image_suffix(contents: int) -> str | None:
    return {Content.JPEG: "jpg", Content.PNG: "png"}.get(contents & ~Content.NOT_TEXT)


def _form(name: str, type_: FeatureType, contents: int) -> tuple[Form, tuple[str, ...]]:
    """A feature's form, and the endings that suit it, of which the first is the usual one. JSON needs no ending."""
    endings: tuple[str, ...]
    if is_media(type_):
        stated = {"jpeg": "jpg"}.get(type_.file_format or "", type_.file_format)
        if type_.encoding == "image":
            endings = (_image_suffix(contents) or stated or "jpg", *layout.IMAGE_SUFFIXES)
        else:
            endings = (stated or "wav", *layout.AUDIO_SUFFIXES)
        if not type_.sequence_axes:
            return "file", endings
        return ("json", ()) if type_.is_ragged or type_.is_optional else ("files", endings)
    if type_.dtype in ("text", "bytes"):
        if type_.shape or type_.encoding:
            return "json", ()
        return "file", layout.TEXT_SUFFIXES if type_.dtype == "text" else (_image_suffix(contents) or "bin",)
    is_integer = not type_.shape and not type_.encoding and "int" in type_.dtype and type_.dtype != "uint64"
    if is_integer and (type_.class_count or type_.classes or last_part(name) in layout.INTEGER_SUFFIXES):
        return "integer", layout.INTEGER_SUFFIXES
    is_array = not type_.is_ragged and not (type_.sequence_axes and None in type_.item_shape)
    return ("npy", ("npy",)) if is_array and (type_.shape or last_part(name) == "npy") else ("json", ())


def _free_suffix(wanted: str, taken: dict[str, Member]) -> str:
    suffix = plain = _UNFIT.sub("-", wanted.lower().replace("/", "."))
    number = 1
    while suffix in taken:
        number += 1
        suffix = f"{number}.{plain}"
    return suffix


def _all_types(stats: SchemaStats, known: Types) -> dict[str, FeatureType]:
    """The known types of the features that occur, and a type for the stored values of each other feature."""
    names, taken = {name for name, _ in stats.features}, stored_names_of(known)
    types = {name: type_ for name, type_ in known.items() if type_.stored_names(name)[0] in names or not names}
    for key in stats.features:
        if (name := key[0]) not in taken and (feature_stats := stats.column(key)).kind:
            if name in types:
                raise Error(f"{name!r} is both a feature and a feature list, and WebDataset can't hold both")
            types[name] = _stored_type(feature_stats, stats.records)
    return dict(sorted(types.items()))


def layout_for(stats: SchemaStats, known: Types) -> Layout:
    """The layout for the records that `stats` describes. Features that came from a tar file get their members back."""
    types = _all_types(stats, known)
    members = {layout.PLACEHOLDER: Member("json", "")}
    loose: dict[str, Path] = {}  # The features that share one JSON member, such as single numbers.
    parents = {name[: slash.start()] for name in types for slash in re.finditer("/", name)}
    for name, type_ in types.items():
        suffix, path = field_place(name)
        is_text = type_._replace(is_optional=False) == FeatureType("text")
        is_in_document = (path and name not in parents) or (is_text and not path and (KEY in types or name in parents))
        if last_part(suffix) in layout.JSON_SUFFIXES and is_in_document and suffix == _free_suffix(suffix, {}):
            member = members.setdefault(suffix, Member("json", "" if path else name, {}))
            if path:
                member.fields[name] = path
    in_documents = {name for member in members.values() for name in (member.feature or KEY, *member.fields)}
    for suffix, member in members.items():
        if member.feature and not member.fields:  # The text is the whole document.
            members[suffix] = member._replace(form="file")
    for name, type_ in types.items():
        if name == KEY or name in in_documents:
            continue
        found = stats.with_kind((name, type_.is_feature_list))
        form, endings = _form(name, type_, found[0][0].contents if found else 0)
        if form == "json":
            loose[name] = (name,)
            continue
        is_unmistakable = endings == ("bin",) and last_part(name.lower().replace("/", ".")) not in _AMBIGUOUS
        keeps_name = type_.dtype == "bytes" and (is_unmistakable or (KEY in known and name in known))
        has_ending = form != "files" and (keeps_name or last_part(name) in endings)
        members[_free_suffix(name if has_ending else f"{name}.{endings[0]}", members)] = Member(form, name)
    if loose:
        members[_free_suffix("features.json" if "json" in members else "json", members)] = Member("json", "", loose)
    untyped = tuple(name for name in types if name not in known and name != KEY)
    return Layout(dict(sorted(members.items())), {**types, KEY: FeatureType("text")}, untyped)
