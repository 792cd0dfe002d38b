"""Reads a spec: the argument of `Dataset.numpy` that says which features to turn into arrays, and of what shape."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tfrtool.arguments import wrong_type
from tfrtool.errors import UsageError
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.schema import Schema
from tfrtool.types.schema import file as schema_file
from tfrtool.wording import choices

Spec = Mapping[str, Any] | str | os.PathLike[str]
Readings = Mapping[str, Feature | FeatureType]  # How to read each feature. Only a `Feature` has a default or padding.
Defaults = Mapping[str, tuple[FeatureType, Feature]]  # A type, and the `Feature` that reads it with its default.


def _parsed(spec: Spec) -> Schema | dict[str, Feature]:
    """A spec is the path of a schema file, such a file's parsed JSON, or a dict by feature name.

    Each entry of that dict is a `Feature`, a dict of `Feature`'s arguments, or just a kind such as "int64".
    """
    if not isinstance(spec, Mapping | str | os.PathLike):
        raise wrong_type("the spec", 'a dict such as {"label": "int64"}, or the path of a schema file', spec)
    if not isinstance(spec, Mapping):
        return schema_file.read(os.fspath(spec))
    if isinstance(spec.get("version"), int):
        return schema_file.from_json(spec)
    return {name: _feature(name, entry) for name, entry in spec.items()}


def features_of(spec: Spec) -> dict[str, Feature]:
    """The `Feature` by which each feature of a spec is written."""
    parsed = _parsed(spec)
    return dict(parsed.features()) if isinstance(parsed, Schema) else parsed


def types_of(spec: Spec) -> Types:
    """The types of the records that are written by a spec. A schema file can state more than a `Feature` can."""
    parsed = _parsed(spec)
    if isinstance(parsed, Schema):
        return parsed.types()
    types = {name: feature.type for name, feature in parsed.items()}
    sizes = {  # A `Writer` adds these. It has none to add for an array that is missing, or for a sequence of no steps.
        name: FeatureType("int64", is_optional=type_.is_optional or type_.is_feature_list)
        for type_ in types.values()
        for name in type_.size_features
        if name is not None
    }
    return sizes | types


def readings_of(spec: Spec) -> Readings:
    """How each feature of a spec is read. A schema file gives the same arrays as it does as the option `schema`."""
    parsed = _parsed(spec)
    return parsed.readings() if isinstance(parsed, Schema) else parsed


def features_among(readings: Readings) -> dict[str, Feature]:
    return {name: reading for name, reading in readings.items() if isinstance(reading, Feature)}


def defaults_in(schema_path: str | None) -> Defaults:
    """The defaults in the file that the option `schema` names. Other files of types than a schema have none."""
    from tfrtool.types.sidecars import schema_or_types_in

    schema = schema_or_types_in(schema_path, lambda _: None) if schema_path else None
    if not isinstance(schema, Schema):
        return {}
    types = schema.types()
    return {name: (types[name], feature) for name, feature in schema.defaults().items() if name in types}


def with_defaults(types: Types, defaults: Defaults) -> Readings:
    """How to read typed features: by their types, but with the default of each that still has its schema's type."""
    return {**types, **{name: feature for name, (type_, feature) in defaults.items() if types.get(name) == type_}}


def _feature(name: str, entry: Any) -> Feature:
    if isinstance(entry, Feature):
        return entry
    if not isinstance(entry, Mapping):
        return Feature(entry)
    known = [field.name for field in fields(Feature)]
    for key in entry:
        if key not in known:
            raise UsageError(f"the spec of {name!r} has an unknown key {key!r}{choices(key, known)}")
    if "kind" not in entry:
        raise UsageError(f"the spec of {name!r} has no kind")
    return Feature(**entry)
