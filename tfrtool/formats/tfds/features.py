"""Describes surveyed records as TensorFlow Datasets (TFDS) does: in `features.json` and label files.

The file holds a tree of feature classes, which is built from the types and the names. The *original*, which is the
input's own tree, gives only what those can't say: descriptions, special classes such as Video, and keys with a slash.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from tfrtool.errors import Error
from tfrtool.formats.tfds.conversion import becomes_list_if_missing, dataset_of
from tfrtool.formats.tfds.survey import Survey
from tfrtool.kernel.values import NONE
from tfrtool.types.feature_type import FeatureType, Types, stored_names_of
from tfrtool.types.sidecars.tfds import LABELS_SUFFIX, Tree, child_stem, parse_node
from tfrtool.wording import listed, nearest

FEATURES_NAME = "features.json"
Node = dict[str, Any]

_MODULES = {
    "Audio": "audio_feature", "BBoxFeature": "bounding_boxes", "ClassLabel": "class_label_feature",
    "Dataset": "dataset_feature", "FeaturesDict": "features_dict", "Image": "image_feature",
    "Sequence": "sequence_feature", "Tensor": "tensor_feature", "Text": "text_feature",
}  # fmt: skip
_ENCODINGS = {None: "none", "raw": "bytes", "zlib": "zlib"}
_IMAGE_CHANNELS = {"png": (1, 2, 3, 4), "jpeg": (1, 3)}  # TFDS refuses a format together with other channels.
_RAGGED_PART = re.compile(r".+/(ragged_row_lengths_\d+|ragged_flat_values)")


def _node(class_name: str, field: str, settings: Node) -> Node:
    """A node in the layout of TFDS's protobuf messages."""
    full_name = f"tensorflow_datasets.core.features.{_MODULES[class_name]}.{class_name}"
    return {"pythonClassName": full_name, field: settings}


def _description_of(original: Node | None) -> Node:
    return {"description": original["description"]} if original and original.get("description") else {}


def _array_settings(dtype: str, shape: tuple[int | None, ...]) -> Node:
    sizes = [str(-1 if size is None else size) for size in shape]
    return {"dtype": "string" if dtype in ("text", "bytes") else dtype, "shape": {"dimensions": sizes} if sizes else {}}


def _key_for(name: str, names: Collection[str], original_keys: Collection[str]) -> str:
    """The key of a FeaturesDict that a feature or Dataset goes under, given its name and the features' in that dict."""
    if name in original_keys:
        return name
    prefixes = (name[: slash.start()] for slash in re.finditer("/", name))
    key = next((prefix for prefix in prefixes if prefix in original_keys), name.partition("/")[0])
    # A key can't be both a feature and a dict, but it can have a slash.
    return name if key in names or "" in name.split("/") else key


def _unequal_steps(dataset: str, names: list[str]) -> Error:
    return Error(
        f"the features under {dataset!r} don't all have one item for each step, as an RLDS Dataset needs (see "
        f"{listed(map(repr, names))}); remove steps from all of them at once with `--keep-items {dataset}`, --rename "
        "the others to names outside it, or state their types with --schema"
    )


class FeatureTree:
    """Builds the tree for the records of a survey, which are stored in `types`.

    `labels` then has the class names by the name of their file. Where they are empty, the file must not exist.
    `datasets` are the names of the RLDS Datasets, and `original_folder` has the original's label files.
    `is_array_record` says that TFDS will read the records with `as_data_source`, and not with `as_dataset`.
    """

    def __init__(
        self,
        types: Types,
        datasets: Collection[str],
        survey: Survey,
        original_folder: str,
        is_array_record: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._survey, self._original, self._warn = survey, Tree(original_folder), warn
        self.labels: dict[str, tuple[str, ...]] = {}
        self._sometimes_missing: set[str] = set()
        self._outside_sequences: set[str] = set()
        typed = stored_names_of(types)
        self._inferred = {name for name, _ in survey.stats.features if name not in typed}
        if clashes := sorted(self._inferred & types.keys()):
            raise Error(f"{clashes[0]!r} is stored as one feature, but its type is stored as several")
        self._types = {**types, **{name: survey.inferred_type(name) for name in sorted(self._inferred)}}
        self._dataset_of = {name: found for name in self._types if (found := dataset_of(name, datasets))}
        self._check_steps()
        self._types = {name: self._described(name, type_) for name, type_ in self._types.items()}
        if is_array_record:
            self._types = {name: self._for_data_source(name, type_) for name, type_ in self._types.items()}
        self._dataset_axes = {name: self._count_dataset_axes(name, is_array_record) for name in self._types}

    def build(self, original: Node | None) -> Node:
        if not self._types:
            raise Error("the records have no features, and a TFDS data set needs at least one")
        return self._branch(None, "", self._types, 0, original)

    def require_dataset(self, dataset: str) -> None:
        """Fail unless some feature belongs to this Dataset."""
        if dataset not in self._dataset_of.values():
            advice = nearest(dataset, {name.rpartition("/")[0] or name for name in self._types})
            raise Error(f"--episodes: no feature has a name that starts with {dataset + '/'!r}{advice}")

    def _check_steps(self) -> None:
        """Fail unless the features of each Dataset that have an axis of steps agree on their number."""
        first: dict[str, str] = {}
        for name, dataset in self._dataset_of.items():
            if name != dataset and dataset in self._types:
                raise Error(
                    f"{dataset!r} can't be both a feature and an RLDS Dataset that holds {name!r}; --rename one"
                )
            if self._types[name].dataset:
                pair = [first.setdefault(dataset, name), name]
                if not self._survey.have_equal_lengths(pair, 0):
                    raise _unequal_steps(dataset, pair)

    def _described(self, name: str, type_: FeatureType) -> FeatureType:
        """The nearest type with which TFDS loads all the records."""
        is_everywhere, is_ever_empty = self._survey.coverage(type_.stored_names(name)[0])
        if (dataset := self._dataset_of.get(name)) and not type_.dataset:
            if type_.encoding or not (width := self._survey.values_per_step(name, dataset)):
                raise _unequal_steps(dataset, [name])
            return type_._replace(shape=(None,) if width == 1 else (None, width), sequence_axes=1, dataset=dataset)
        if type_.is_ragged:  # TFDS can't parse lists of lists whose lengths it knows.
            return type_._replace(shape=(None,) * type_.sequence_axes + type_.item_shape)
        if type_.sequence_axes:
            is_whole = is_everywhere and not is_ever_empty
            return type_ if is_whole else type_._replace(shape=(None, *type_.shape[1:]))
        has_classes = type_.classes or type_.class_count
        # TFDS has only single labels and boxes, so several make a Sequence.
        if (has_classes and len(type_.shape) == 1) or (
            type_.box_format and type_.shape[1:] == (4,) and not type_.encoding
        ):
            return self._described(name, type_._replace(sequence_axes=1))
        if not type_.encoding and None in type_.shape:  # Where it is missing, TFDS gives an array without values.
            return type_
        if not type_.is_optional or (is_everywhere and not is_ever_empty):
            return type_
        if becomes_list_if_missing(type_) or is_ever_empty:
            self._warn(f"{name!r} is missing from some records, so it is described as a list of one item or none")
            return type_._replace(shape=(None, *type_.shape), sequence_axes=1, is_optional=False)
        self._sometimes_missing.add(name)
        return type_

    def _for_data_source(self, name: str, type_: FeatureType) -> FeatureType:
        """Turn a Sequence that some records lack into a Tensor, since `as_data_source` fails on a missing one."""
        stored = type_.stored_names(name)[0]
        is_lacking = type_.sequence_axes and not self._survey.coverage(stored)[0]
        if _RAGGED_PART.fullmatch(name):
            problem, remedy = "is named like a part of a list of lists", "--rename"
        elif NONE in self._survey.stats.features.get((stored, False), {}):
            problem, remedy = "is an empty list of no kind in some records", "--drop"
        elif type_.has_stored_shape and (type_.dataset or type_.is_ragged or name in self._survey.uneven):
            problem, remedy = "is a list of arrays with several sizes that may vary", "--drop"
        elif is_lacking and type_.dataset:
            problem, remedy = "is missing from some records", "--drop"
        elif is_lacking:
            self._outside_sequences.add(name)
            return type_._replace(sequence_axes=0)
        else:
            return type_
        raise Error(
            f"{name!r} {problem}, which TFDS can't load from ArrayRecord files; "
            f"{remedy} it, or use --container tfrecord"
        )

    def _count_dataset_axes(self, name: str, is_array_record: bool) -> int:
        """How many of a feature's outer axes must be Datasets, whose items TFDS decodes one by one.

        It stacks the items of a Sequence, which fails if their shapes differ.
        """
        type_ = self._types[name]
        if type_.encoding in ("raw", "zlib", "image") or type_.is_tfds_audio:
            if name in self._survey.uneven and not is_array_record:
                self._warn(f"the items of {name!r} differ in shape, so it is described as a Dataset, not a Sequence")
                return type_.sequence_axes
            if is_array_record and type_.is_ragged:  # as_data_source decodes only plain lists of lists.
                return type_.sequence_axes - 1
        return int(name in self._dataset_of)

    def _branch(self, path: str | None, stem: str, types: Types, axis: int, original: Node | None) -> Node:
        """The node for the features at or below `path`, which is None at the root.

        The node lies within `axis` sequences, whose axes `types` no longer have. For `stem`, see `child_stem`.
        """
        class_name, settings, _ = parse_node(original) if original else ("", {}, False)
        is_leaf, was_sequence = list(types) == [path], class_name in ("Sequence", "Dataset")
        dataset_axes = {self._dataset_axes[name] > axis for name in types}
        may_copy = class_name not in ("FeaturesDict", "Sequence", "Dataset", "ClassLabel") and True not in dataset_axes
        if original and may_copy and self._still_holds(original, path, stem, types):
            if class_name == "LabeledImage":
                self._set_labels(str(path), stem, tuple(filter(None, self._original.class_names(stem))))
            return original
        # Outside all sequences, the Datasets that the features belong to. None stands for the features of no Dataset.
        datasets = {None if axis else self._dataset_of.get(name) for name in types}
        is_dataset = path is not None and datasets == {path}
        may_share = path is not None and datasets == {None} and (is_leaf or class_name != "FeaturesDict")
        if is_dataset or (may_share and len(dataset_axes) == 1 and self._share_axis(types, axis)):
            # A type names only the outermost Dataset.
            is_inner_dataset = (
                class_name == "Dataset" and axis > 0 and min(map(self._dataset_axes.__getitem__, types)) == axis
            )
            new_class = "Dataset" if True in dataset_axes or is_inner_dataset else "Sequence"
            outer, inner = (original, settings["feature"]) if was_sequence else (None, original)
            return self._sequence(new_class, str(path), stem, types, axis, outer, inner)
        if was_sequence:
            return self._branch(path, stem, types, axis, settings["feature"])
        if is_leaf:
            leaf = self._leaf(str(path), stem, types[str(path)])
            return leaf | _description_of(original if class_name != "FeaturesDict" else None)
        if class_name != "FeaturesDict":
            original, settings = None, {}
        prefix = "" if path is None else f"{path}/"
        names = {name.removeprefix(prefix) for name in types}
        groups: dict[str, dict[str, FeatureType]] = {}
        for name, type_ in sorted(types.items()):
            placed = name if axis else self._dataset_of.get(name, name)  # The features of a Dataset stay together.
            groups.setdefault(_key_for(placed.removeprefix(prefix), names, settings), {})[name] = type_
        children = {
            key: self._branch(prefix + key, child_stem(stem, key), group, axis, settings.get(key))
            for key, group in groups.items()
        }
        return _node("FeaturesDict", "featuresDict", {"features": children}) | _description_of(original)

    def _still_holds(self, original: Node, path: str | None, stem: str, types: Types) -> bool:
        """Whether an original leaf can be copied. It may say more than a type can, such as a description."""
        is_current_layout = "pythonClassName" in original
        # TFDS can't load a Text that some records lack, because it doesn't store that a Text is optional.
        lacks_text = any(name in self._sometimes_missing and type_.dtype == "text" for name, type_ in types.items())
        return is_current_layout and not lacks_text and dict(self._original.leaves(original, path or "", stem)) == types

    def _share_axis(self, types: Types, axis: int) -> bool:
        """Whether the features can be in one Sequence. One whose type was inferred has an item for each value."""
        if not self._outside_sequences.isdisjoint(types) or not any(type_.sequence_axes for type_ in types.values()):
            return False
        can_be_items = all(t.sequence_axes or (name in self._inferred and not axis) for name, t in types.items())
        return can_be_items and self._survey.have_equal_lengths(types, axis)

    def _sequence(
        self, class_name: str, path: str, stem: str, types: Types, axis: int, outer: Node | None, inner: Node | None
    ) -> Node:
        """A Sequence or Dataset of the features. `outer` is the original of that node, and `inner` of its content."""
        length, *other_lengths = {type_.shape[0] for type_ in types.values() if type_.sequence_axes}
        content = self._branch(path, stem, {name: type_.item_type() for name, type_ in types.items()}, axis + 1, inner)
        settings = {"feature": content, "length": str(length if length and not other_lengths else -1)}
        return _node(class_name, "sequence", settings) | _description_of(outer)

    def _leaf(self, name: str, stem: str, type_: FeatureType) -> Node:
        if type_.encoding == "image":
            shape = (*type_.shape, 1) if len(type_.shape) == 2 else type_.shape
            settings = _array_settings(type_.dtype, shape)
            is_possible = type_.dtype == "uint8" or type_.file_format == "png"
            if is_possible and shape and shape[-1] in _IMAGE_CHANNELS.get(type_.file_format or "", ()):
                settings["encodingFormat"] = type_.file_format
            return _node("Image", "image", settings)
        if type_.is_tfds_audio:
            audio = {
                "fileFormat": type_.file_format or "",
                "sampleRate": str(type_.sample_rate or 0),
                "encoding": "NONE",
            }
            return _node("Audio", "audio", _array_settings(type_.dtype, type_.shape) | audio | {"lazyDecode": True})
        if type_.encoding not in _ENCODINGS:
            self._warn(f"{name!r} is described as bytes, since TFDS would not decode its encoding, {type_.encoding}")
            type_ = FeatureType("bytes")
        settings, encoding = _array_settings(type_.dtype, type_.shape), _ENCODINGS[type_.encoding]
        if name in self._sometimes_missing:
            return _node("Tensor", "tensor", settings | {"encoding": encoding, "optional": True})
        if type_.classes or type_.class_count:
            if not type_.shape and not type_.encoding:
                return self._class_label(name, stem, type_)
            raise Error(
                f"TFDS can't keep the classes of {name!r}, which is {type_}: it has them only for numbers and lists of "
                "numbers; give a --schema without them"
            )
        if type_.dtype == "text" and not type_.shape:
            return _node("Text", "text", {})
        if type_.box_format and (type_.dtype, type_.shape, type_.encoding) == ("float32", (4,), None):
            return _node("BBoxFeature", "boundingBox", settings | {"bboxFormat": type_.box_format})
        if type_.sample_rate is not None and len(type_.shape) in (1, 2):
            audio = {"encoding": encoding.upper(), "sampleRate": str(type_.sample_rate)}
            return _node("Audio", "audio", settings | audio)
        return _node("Tensor", "tensor", settings | {"encoding": encoding})

    def _class_label(self, name: str, stem: str, type_: FeatureType) -> Node:
        count = type_.class_count or len(type_.classes)
        # TFDS needs a name for every class, and itself uses the numbers where it has none.
        names = tuple(given or str(number) for number, given in enumerate(type_.classes))
        is_storable = all(text == text.strip() and not {"\n", "\r"} & set(text) for text in names)
        if names and not (is_storable and len(set(names)) == len(names) == count):
            raise Error(
                f"TFDS can't keep the class names of {name!r}: it needs a different line of text for each class, with "
                "no spaces around it; give such names with --schema"
            )
        self._set_labels(name, stem, names)
        return _node("ClassLabel", "classLabel", {"numClasses": str(count)})

    def _set_labels(self, name: str, stem: str, names: tuple[str, ...]) -> None:
        """Note a label file's content. Different features, such as `a/b` and `a-b`, can have one file name."""
        file = stem + LABELS_SUFFIX
        if self.labels.setdefault(file, names) != names:
            raise Error(f"TFDS would keep the class names of {name!r} and of another feature in {file}; --rename one")
