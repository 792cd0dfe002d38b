"""Reads `features.json` and the label files beside it, in which TensorFlow Datasets (TFDS) states features' types.

The file holds a tree of feature classes. Each node has either the layout of TFDS's protobuf messages, or the older one
of `type` and `content`.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfrtool.errors import Error
from tfrtool.redaction import redacted
from tfrtool.storage import urls
from tfrtool.storage.inputs import read_small_file
from tfrtool.storage.stores import file_info
from tfrtool.storage.text import text_of
from tfrtool.types.feature_type import DTYPES, FeatureType, Types
from tfrtool.wording import counted, listed

if TYPE_CHECKING:
    from tfrtool.types.sidecars import Note

LABELS_SUFFIX = ".labels.txt"
_ENCODINGS = {"none": None, "bytes": "raw", "zlib": "zlib"}
_Leaves = Iterator[tuple[str, FeatureType]]


def parse_node(node: dict[str, Any]) -> tuple[str, Any, bool]:
    """A node's class name, its settings with keys in snake_case, and whether it has the older layout."""
    name = str(node.get("pythonClassName") or node.get("python_class_name") or node["type"]).rpartition(".")[2]
    settings: Any
    if "content" in node:
        settings, is_old = node["content"], "proto_cls" not in node
        if isinstance(settings, str):  # Some releases of TFDS stored the message as a text of JSON.
            settings = json.loads(settings)
    else:
        skipped = ("pythonClassName", "python_class_name", "description", "valueRange", "value_range")
        settings, is_old = next((value for key, value in node.items() if key not in skipped), {}), False
        if "jsonFeature" in node:
            settings, is_old = json.loads(settings["json"]), True
    if name == "FeaturesDict":  # In the older layout, its keys are the features' own names.
        return name, settings if is_old else settings.get("features", {}), is_old
    return name, {re.sub("[A-Z]", lambda m: "_" + m[0].lower(), key): value for key, value in settings.items()}, is_old


def _shape(given: Any) -> tuple[int | None, ...]:
    sizes = given.get("dimensions", []) if isinstance(given, dict) else given or []
    return tuple(None if size is None or int(size) < 0 else int(size) for size in sizes)


def _dtype(given: Any) -> str:
    dtype = {"string": "bytes", "object": "bytes", "str": "bytes", "str_": "bytes", "bool_": "bool"}.get(given, given)
    if dtype not in DTYPES:
        raise NotImplementedError(f"dtype {given}")
    return str(dtype)


def _in_sequence(leaves: _Leaves, length: int | None, dataset: str | None = None) -> _Leaves:
    for name, type_ in leaves:
        shape, axes = (length, *type_.shape), type_.sequence_axes + 1
        yield name, type_._replace(shape=shape, sequence_axes=axes, dataset=dataset)


def child_stem(stem: str, key: str) -> str:
    """How the names of label files start for a key of a FeaturesDict, given how they start for the dict itself."""
    return "-".join(filter(None, [stem, key.replace("/", ".")]))


class Tree:
    """Finds the types in a tree of feature classes. `folder` has the label files."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.unknown: list[str] = []

    def leaves(self, node: dict[str, Any], name: str, stem: str) -> _Leaves:
        """The type of each feature at or below a node, whose own name is `name`. For `stem`, see `child_stem`."""
        class_name, settings, _ = parse_node(node)
        prefix = f"{name}/" if name else ""
        if class_name == "FeaturesDict":
            for key, child in settings.items():
                yield from self.leaves(child, prefix + key, child_stem(stem, key))
        elif class_name in ("Sequence", "Dataset"):
            (length,) = _shape([settings.get("length")])
            dataset = name if class_name == "Dataset" else None
            yield from _in_sequence(self.leaves(settings["feature"], name, stem), length or None, dataset)
        elif class_name == "Translation":
            yield from ((prefix + language, FeatureType("text")) for language in settings["languages"])
        elif class_name == "TranslationVariableLanguages":
            yield from _in_sequence(((prefix + key, FeatureType("text")) for key in ("language", "translation")), None)
        else:
            try:
                yield name, self._leaf(class_name, settings, stem)
            except NotImplementedError as unknown:
                self.unknown.append(f"{name} ({unknown})")

    def _leaf(self, class_name: str, settings: dict[str, Any], stem: str) -> FeatureType:
        shape, is_optional = _shape(settings.get("shape")), bool(settings.get("optional"))
        file_format = str(settings.get("encoding_format") or settings.get("file_format") or "") or None
        if class_name == "Text":
            return FeatureType("text", is_optional=True)  # TFDS does not record whether a Text is optional.
        if class_name == "ClassLabel":
            count = None if settings.get("num_classes") is None else int(settings["num_classes"])
            if count is not None and count < 0:
                raise ValueError(f"a ClassLabel has {count} classes")
            return FeatureType("int64", classes=self.class_names(stem, count), class_count=count)
        if class_name == "BBoxFeature":
            return FeatureType("float32", (4,), box_format=str(settings.get("bbox_format") or "REL_YXYX"))
        if class_name in ("Image", "LabeledImage", "Video"):
            axes = 1 if class_name == "Video" else 0
            if len(shape) < axes:
                raise ValueError("a Video has no shape")
            dtype = _dtype(settings.get("dtype") or "uint8")
            return FeatureType(dtype, shape, "image", sequence_axes=axes, file_format=file_format)
        if class_name == "Audio" and settings.get("lazy_decode"):
            dtype, rate = _dtype(settings.get("dtype") or "int64"), _rate(settings)
            return FeatureType(dtype, shape, "audio", file_format=file_format, sample_rate=rate, is_tfds_audio=True)
        if class_name not in ("Tensor", "Scalar", "Audio"):
            raise NotImplementedError(class_name)
        encoding = str(settings.get("encoding") or "none").lower()
        if encoding not in _ENCODINGS:
            raise NotImplementedError(f"encoding {encoding}")
        type_ = FeatureType(_dtype(settings["dtype"]), shape, _ENCODINGS[encoding], is_optional=is_optional)
        if type_.encoding and type_.dtype in ("text", "bytes"):
            raise NotImplementedError(f"strings with the encoding {encoding}")
        return type_._replace(sample_rate=_rate(settings)) if class_name == "Audio" else type_

    def class_names(self, stem: str, count: int | None = None) -> tuple[str | None, ...]:
        """The names in a label file, if there is one.

        A blank line is a class without a name if the file has exactly `count` lines, and otherwise it doesn't count.
        Another number of names than `count` is an error, since a lost or added line would misname every later class.
        """
        path = urls.join(self.folder, stem + LABELS_SUFFIX)
        try:
            lines = text_of(read_small_file(path)).removesuffix("\n").split("\n") if file_info(path) else []
        except UnicodeDecodeError:
            raise Error(f"can't use {redacted(path)}: it is not UTF-8 text") from None
        if len(lines) == count and any(map(str.strip, lines)):
            return tuple(line.strip() or None for line in lines)
        names = tuple(line.strip() for line in lines if line.strip())
        if names and count and len(names) != count:
            found = counted(len(names), "class name")
            raise Error(f"can't use {redacted(path)}: it has {found}, but features.json states {count:,}")
        return names


def _rate(settings: dict[str, Any]) -> int:
    """Audio's sample rate, or 0 if it is not stated."""
    return int(settings.get("sample_rate") or 0)


def parse(data: bytes, path: str, note: Note) -> Types:
    """The types in `data`, which is the content of the file `path`. Class names are read from the files beside it."""
    tree = Tree(os.path.dirname(path))
    try:
        types = dict(tree.leaves(json.loads(text_of(data)), "", ""))
        "".join(types).encode()  # JSON can escape half of a surrogate pair, which no feature's name can hold.
    except KeyError as error:
        raise Error(f"can't use {redacted(path)}: a feature lacks the key {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Error(f"can't use {redacted(path)}: it is not a valid features.json of TFDS ({error})") from None
    for name, type_ in list(types.items()):
        if not type_.encoding and type_.sequence_axes == 1 and type_.shape[0] and None in type_.item_shape:
            # A Sequence of a fixed length is stored just like one array, whose other size then follows.
            type_ = types[name] = type_._replace(sequence_axes=0)
        varying_axes = type_.item_shape.count(None) + min(1, type_.sequence_axes)
        if not type_.encoding and (varying_axes > 1 or type_.dtype.startswith("complex")):
            tree.unknown.append(f"{name} ({types.pop(name)}, with no encoding)")
    if tree.unknown:
        note(f"these features have types that tfrtool doesn't know, and keep their stored form: {listed(tree.unknown)}")
    return types
