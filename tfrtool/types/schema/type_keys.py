"""Converts between a `FeatureType` and the keys that state it in a schema file, or in the file of types beside shards.

`shape` is the shape of one item, and `repeated` has the sizes of the axes that count items. An entry's section tells
whether it is a feature list, and `required` that it is not optional.
"""

from __future__ import annotations

import json
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.types.feature import check_encoding, check_size_features
from tfrtool.types.feature_type import PLAIN_DTYPES, FeatureType
from tfrtool.types.schema import Rule

_FIELD_KEYS = ("encoding", "file_format", "sample_rate", "box_format", "dataset")  # Each is the field of its name.
KEYS = ("dtype", "classes", "class_count", "repeated", "tfds_audio", "hugging_face", *_FIELD_KEYS)


def kind_for(keys: dict[str, Any]) -> str:
    """The kind in which values of the stated dtype and encoding are stored."""
    return FeatureType(keys["dtype"], encoding=keys.get("encoding")).kind


def _sequence_sizes(repeated: Any, is_list: bool) -> list[int | None]:
    if isinstance(repeated, list):
        return repeated
    return [None] if repeated or is_list else []


def _item_shape(name: str, keys: dict[str, Any], rule: Rule, is_list: bool) -> Any:
    if "encoding" in keys and not {"dtype", "shape"} <= keys.keys():
        raise UsageError(f"{name!r} has an 'encoding', so it needs the 'dtype' and 'shape' of a decoded value")
    if "shape" in keys:
        return keys["shape"]
    if keys.get("repeated"):
        raise UsageError(f"{name!r} is 'repeated', so it needs the 'shape' of one item, such as []")
    if stored := rule.stored_type(is_list):
        return stored.item_shape
    raise UsageError(f"the feature list {name!r} has a type, so its steps need a fixed 'shape' or 'length'")


def _check(name: str, type_: FeatureType, kind: str) -> None:
    """Raise `UsageError` unless values of the type can be stored, in that kind."""
    try:
        check_size_features(type_)
        if type_.encoding and not type_.is_tfds_audio:
            check_encoding(type_)
    except UsageError as error:
        raise UsageError(f"for {name!r}, {error}") from None
    if type_.is_tfds_audio and (type_.encoding != "audio" or type_.dtype in ("text", "bytes")):
        raise UsageError(f"'tfds_audio' applies only to numbers with the encoding 'audio'; {name!r} is {type_}")
    if not type_.encoding and type_.dtype.startswith("complex"):
        raise UsageError(f"{name!r} has complex numbers, so it needs an 'encoding'")
    if not type_.encoding and type_.unknown_sizes > 1:
        raise UsageError(f"the 'shape' of {name!r} can have only one null, since its values must tell that size")
    if type_.kind != kind:
        raise UsageError(f"the 'kind' of {name!r} is {kind}, but {type_} is stored as {type_.kind}")
    if (type_.classes or type_.class_count) and (kind != "int64" or type_.dtype in ("bool", "uint64")):
        raise UsageError(
            f"'classes' applies only to integers that int64 can hold, with no encoding; {name!r} is {type_}"
        )
    if type_.classes and type_.class_count is not None and type_.class_count < len(type_.classes):
        raise UsageError(f"{name!r} has more 'classes' than its 'class_count'")
    if type_.dataset is not None and not type_.sequence_axes:
        raise UsageError(f"{name!r} is in a 'dataset', so it must be 'repeated', with an item for each step")
    if name in type_.size_features:
        raise UsageError(f"the 'shape' of {name!r} can't name that feature itself")


def to_type(name: str, keys: dict[str, Any], rule: Rule, is_list: bool) -> FeatureType:
    """The type that an entry states. Raises `UsageError` if its keys, each valid alone, don't go together.

    `keys` has those of `KEYS` that the entry has, and its `shape`. `rule` has the rest.
    """
    assert rule.kind
    if is_list and keys.get("repeated") is True:
        raise UsageError(f"the feature list {name!r} can't be 'repeated': each step holds one item")
    sequence, classes = _sequence_sizes(keys.get("repeated"), is_list), tuple(keys.get("classes", ()))
    type_ = FeatureType(
        keys.get("dtype", PLAIN_DTYPES[rule.kind]),
        classes=classes,
        sequence_axes=len(sequence),
        is_feature_list=is_list,
        is_optional=not rule.required,
        class_count=keys.get("class_count", len(classes) or None),
        is_tfds_audio=keys.get("tfds_audio", False),
        hugging_face=json.dumps(keys["hugging_face"]) if "hugging_face" in keys else None,
        **{key: keys[key] for key in _FIELD_KEYS if key in keys},
    ).with_shape([*sequence, *_item_shape(name, keys, rule, is_list)])
    _check(name, type_, rule.kind)
    return type_


def from_type(type_: FeatureType) -> dict[str, Any]:
    """The keys that state a type. Those that have their default values are left out."""
    axes, shape = type_.sequence_axes, list(type_.named_shape)
    keys: dict[str, Any] = {"required": not type_.is_optional, "dtype": type_.dtype, "shape": shape[axes:]}
    if shape[:axes] != _sequence_sizes(False, type_.is_feature_list):
        keys["repeated"] = True if shape[:axes] == [None] else shape[:axes]
    keys |= {key: getattr(type_, key) for key in _FIELD_KEYS if getattr(type_, key) is not None}
    if type_.is_tfds_audio:
        keys["tfds_audio"] = True
    if type_.hugging_face:
        keys["hugging_face"] = json.loads(type_.hugging_face)
    if type_.class_count != (len(type_.classes) or None):
        keys["class_count"] = type_.class_count
    if type_.classes:
        keys["classes"] = list(type_.classes)
    return keys


def with_type(name: str, rule: Rule, type_: FeatureType) -> Rule:
    """The rule with its stated type, and with the shape that the type requires of the stored values, if any."""
    if type_.stored_names(name) != [name]:  # Its parts are stored under other names, which have their own rules.
        return Rule(None, stated_type=type_)
    shape = type_.item_shape if type_.is_feature_list else type_.shape
    # An optional feature may be stored as an empty list, which a fixed shape in a rule would forbid.
    is_sometimes_empty = type_.is_optional and None not in shape and rule.length is not None and rule.length[0] == 0
    if type_.encoding or is_sometimes_empty or 0 in shape or None in shape[1:]:
        return rule._replace(stated_type=type_)
    return rule._replace(stated_type=type_, shape=shape)
