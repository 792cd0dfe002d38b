"""Reads and writes tfrtool's schema file, a versioned JSON document that users may edit by hand."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from tfrtool.errors import UsageError, file_errors
from tfrtool.features.feature import kind_named
from tfrtool.features.schema import Rule, Schema
from tfrtool.records.inputs import Input
from tfrtool.wording import choices

VERSION = 1

# For each type of schema: its sections, and whether a section describes feature lists.
_SECTIONS = {"example": {"features": False}, "sequence": {"context": False, "feature_lists": True}}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value == value


def _is_count(value: Any) -> bool:
    return _is_number(value) and isinstance(value, int) and 0 <= value < 2**62


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2 and _is_count(value[0])
    return is_pair and (value[1] is None or (_is_count(value[1]) and value[0] <= value[1]))


def _is_shape(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    sizes = value[1:] if value[:1] == [None] else value
    return all(_is_count(size) and size for size in sizes) and math.prod(sizes) < 2**62


# For each key of a feature's entry: a test of its value, and what an error says the value must be.
_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "kind": (lambda value: isinstance(value, str), "int64, float or bytes"),
    "required": (lambda value: isinstance(value, bool), "true or false"),
    "length": (_is_range, "[least, most], where most may be null for no limit"),
    "steps": (_is_range, "[least, most], where most may be null for no limit"),
    "min": (_is_number, "a number"),
    "max": (_is_number, "a number"),
    "values": (lambda value: isinstance(value, list), "a list"),
    "finite": (lambda value: isinstance(value, bool), "true or false"),
    "shape": (_is_shape, "a list of positive sizes, of which the first may be null"),
    "default": (lambda value: True, ""),
}


def _mapping(value: Any, what: str, keys: Any = None) -> Mapping[str, Any]:
    """Return `value` after checking that it is a JSON object and, if `keys` is given, that it has no other keys."""
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} must be an object")
    for key in value:
        if keys and key not in keys:
            raise UsageError(f"{what} has an unknown key {key!r}{choices(key, keys)}")
    return value


def _rule(name: str, entry: Any, is_list: bool) -> Rule:
    """Validate one feature's entry in a schema file, and convert the entry to a `Rule`."""
    given = {key: value for key, value in _mapping(entry, repr(name), _KEYS).items() if value is not None}
    for key in ("kind", *given):
        is_valid, expected = _KEYS[key]
        if not is_valid(given.get(key)):
            raise UsageError(f"the {key!r} of {name!r} must be {expected}")
    kind, finite = kind_named(given.pop("kind")), given.pop("finite", False)
    for key in ("max", "min"):
        if key in given and kind == "bytes":
            raise UsageError(f"{key!r} applies only to numbers, and {name!r} is a bytes feature")
    if "steps" in given and not is_list:
        raise UsageError(f"'steps' applies only to feature lists, and {name!r} is not one")
    if given.get("min", -math.inf) > given.get("max", math.inf):
        raise UsageError(f"the 'min' of {name!r} is greater than its 'max'")
    for value in given.get("values", ()):
        fits = (
            isinstance(value, str)
            if kind == "bytes"
            else _is_number(value) and (kind == "float" or (isinstance(value, int) and -(2**63) <= value < 2**63))
        )
        if not fits:
            raise UsageError(f"the 'values' of {name!r} must be {kind}, which {value!r} is not")
    if kind == "bytes" and "values" in given:
        given["values"] = [value.encode(errors="surrogatepass") for value in given["values"]]
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) and key != "default" else value for key, value in given.items()
    }
    return Rule(kind, no_nan=finite, no_infinity=finite, **fields)


def from_json(document: Any) -> Schema:
    """Convert the parsed JSON of a schema file to a `Schema`. Raises `UsageError` if the document is not valid."""
    if _mapping(document, "a schema").get("version") != VERSION:
        raise UsageError(f"its 'version' is {document.get('version')!r}, and this release reads version {VERSION}")
    type_ = str(document.get("type", "example")).lower()
    if type_ not in _SECTIONS:
        raise UsageError("its 'type' must be 'example' or 'sequence'")
    _mapping(document, f"a schema of type {type_!r}", ["version", "type", *_SECTIONS[type_]])
    rules = {
        (name, is_list): _rule(name, entry, is_list)
        for section, is_list in _SECTIONS[type_].items()
        for name, entry in _mapping(document.get(section, {}), repr(section)).items()
    }
    return Schema(type_ == "sequence", rules)


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dict from a JSON object's pairs, and fail on a duplicate key. For `json.loads(object_pairs_hook=...)`."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise UsageError(f"an object has the key {key!r} twice")
        found[key] = value
    return found


def read(path: str) -> Schema:
    """Read a schema file, in either tfrtool's JSON format or TensorFlow Metadata's text format (schema.pbtxt)."""
    with file_errors("read", path), io.BufferedReader(Input(path).open()) as file:  # type: ignore[type-var]
        data = file.read(1 << 26)
    try:
        text = data.decode(json.detect_encoding(data))
        if path.lower().endswith(".json") or text.lstrip().startswith("{"):
            return from_json(json.loads(text, object_pairs_hook=without_repeats))
        from tfrtool.features.schema.metadata import from_pbtxt

        return from_pbtxt(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"can't use the schema {path}: {error}") from None


def to_json(schema: Schema) -> str:
    """Format an inferred schema as JSON text. Each feature takes one line, so that changes make small diffs."""
    type_ = "sequence" if schema.is_sequence else "example"
    parts = [f'  "version": {VERSION}', f'  "type": "{type_}"']
    for section, holds_lists in _SECTIONS[type_].items():
        keys = ("kind", "required", "length", "steps") if holds_lists else ("kind", "required", "length")
        lines = [
            f"    {json.dumps(name)}: " + json.dumps({key: getattr(rule, key) for key in keys})
            for (name, is_list), rule in schema.rules.items()
            if is_list == holds_lists
        ]
        parts.append(f'  "{section}": {{' + ("\n" + ",\n".join(lines) + "\n  " if lines else "") + "}")
    return "{\n" + ",\n".join(parts) + "\n}\n"
