"""Reads and writes tfrtool's schema file, a versioned JSON document that users may edit by hand."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.storage.inputs import read_small_file
from tfrtool.storage.text import text_of
from tfrtool.types.feature import kind_named
from tfrtool.types.feature_type import DTYPES, ENCODINGS, NO_TYPES, Types
from tfrtool.types.schema import CSV_KEYS, Rule, Schema, type_keys
from tfrtool.types.schema_stats import Key
from tfrtool.wording import choices, nearest

VERSION = 2  # This is written, and version 1 is also read.
_VERSION_2_KEYS = (*type_keys.KEYS, *CSV_KEYS, "min_fraction", "same_length_as", "pattern")

# For each type of schema: its sections, and whether a section describes feature lists.
_SECTIONS = {"example": {"features": False}, "sequence": {"context": False, "feature_lists": True}}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and value == value


def _is_count(value: Any) -> bool:
    return _is_number(value) and isinstance(value, int) and 0 <= value < 2**62


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2 and _is_count(value[0])
    return is_pair and (value[1] is None or (_is_count(value[1]) and value[0] <= value[1]))


def _is_sizes(value: Any) -> bool:
    if not isinstance(value, list):
        return False
    sizes = [size for size in value if size is not None]
    return all(map(_is_count, sizes)) and math.prod(filter(None, sizes)) < 2**62


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and _is_sizes([size for size in value if not isinstance(size, str)])


def _is_separator(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[^\ud800-\udfff]+", value))


def _is_classes(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(name, str | None) for name in value)


def _is_route(value: Any) -> bool:
    if not (isinstance(value, list) and value and isinstance(value[0], str) and isinstance(value[-1], dict)):
        return False
    return all(
        isinstance(step, str) or (isinstance(step, dict) and isinstance(step.get("_type"), str)) for step in value
    )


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
    "shape": (_is_shape, "a list of sizes, each a number, null or the name of a feature"),
    "default": (lambda value: True, ""),
    "dtype": (lambda value: value in DTYPES, f"one of {', '.join(DTYPES)}"),
    "encoding": (lambda value: value in ENCODINGS, f"one of {', '.join(ENCODINGS)}"),
    "classes": (_is_classes, "a list of names, with null for a number that has none"),
    "class_count": (_is_count, "the number of classes, or null for no limit"),
    "repeated": (lambda value: isinstance(value, bool) or _is_sizes(value), "true, false or a list of sizes"),
    "file_format": (lambda value: isinstance(value, str), 'the name of a format, such as "png"'),
    "sample_rate": (_is_count, "the number of samples in a second, or 0 if that is unknown"),
    "box_format": (lambda value: isinstance(value, str), 'the name of a format, such as "REL_YXYX"'),
    "tfds_audio": (lambda value: isinstance(value, bool), "true or false"),
    "dataset": (lambda value: isinstance(value, str), 'the name of an RLDS Dataset, such as "steps"'),
    "hugging_face": (_is_route, "a list of a column's name, its lists and fields, and an object for its values"),
    "min_fraction": (lambda value: _is_number(value) and 0 <= value <= 1, "a number from 0 to 1, such as 0.9"),
    "same_length_as": (lambda value: isinstance(value, str), "the name of another feature"),
    "pattern": (lambda value: isinstance(value, str), "a regular expression, as a string"),
    "timestamp": (lambda value: value in ("s", "ms", "us", "ns"), 'a unit: "s", "ms", "us" or "ns"'),
    "split": (_is_separator, 'a separator, such as "|"'),
    "json_array": (lambda value: isinstance(value, bool), "true or false"),
}

# The keys that apply to only some kinds: those kinds, and what an error calls them.
_KINDS_OF_KEYS = {
    "max": (("int64", "float"), "numbers"),
    "min": (("int64", "float"), "numbers"),
    "pattern": (("bytes",), "bytes"),
    "timestamp": (("int64",), "int64"),
}


def _mapping(value: Any, what: str, keys: Any = None) -> Mapping[str, Any]:
    """Return `value` after checking that it is a JSON object and, if `keys` is given, that it has no other keys."""
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} must be an object")
    for key in value:
        if keys and key not in keys:
            raise UsageError(f"{what} has an unknown key {key!r}{choices(key, keys)}")
    return value


def _check_pattern(name: str, pattern: str) -> None:
    """Raise `UsageError` unless RE2 accepts the pattern, both alone and as a group that must match a whole value."""
    from tfrtool.features.searching import pattern_problem

    if problem := pattern_problem(pattern) or pattern_problem(f"^(?:{pattern})$"):
        reason = problem.removeprefix("Invalid regular expression: ")
        raise UsageError(f"the 'pattern' of {name!r} is not a regular expression in RE2's syntax: {reason}")


def _check_same_lengths(rules: dict[Key, Rule]) -> None:
    """Raise `UsageError` unless each `same_length_as` names another feature in the same section."""
    for (name, is_list), rule in rules.items():
        other, what = rule.same_length_as, f"the 'same_length_as' of {name!r}"
        if other == name:
            raise UsageError(f"{what} must name another feature")
        if other is None or (other, is_list) in rules:
            continue
        if (other, not is_list) in rules:
            raise UsageError(f"{what} is {other!r}, but a feature list can't be compared with a context feature")
        names = (known for known, in_lists in rules if in_lists == is_list and known != name)
        raise UsageError(f"{what} is {other!r}, which the schema doesn't have{nearest(other, names)}")


def _rule(name: str, entry: Any, is_list: bool, version: int) -> Rule:
    """Validate one feature's entry in a schema file, and convert the entry to a `Rule`."""
    given = {key: value for key, value in _mapping(entry, repr(name), _KEYS).items() if value is not None}
    stated = {key: given[key] for key in type_keys.KEYS if key in given}
    if version == 1 and (newer := [key for key in _VERSION_2_KEYS if key in given]):
        raise UsageError(f'the {newer[0]!r} of {name!r} needs "version": 2')
    if given.get("dtype") in DTYPES:
        given.setdefault("kind", type_keys.kind_for(stated))
    for key in (*given, "kind"):
        is_valid, expected = _KEYS[key]
        if not is_valid(given.get(key)):
            raise UsageError(f"the {key!r} of {name!r} must be {expected}")
    if "class_count" in entry:  # Its null differs from leaving it out.
        stated["class_count"] = entry["class_count"]
    shape = given.get("shape", [])
    if "shape" in given and (stated or any(isinstance(size, str) for size in shape)):
        stated["shape"] = shape  # It is then that of a decoded item, and the type says what follows for stored values.
    elif 0 in shape or None in shape[1:]:
        raise UsageError(f"the 'shape' of {name!r} must be a list of positive sizes, of which the first may be null")
    kind, finite = kind_named(given.pop("kind")), given.pop("finite", False)
    for key, (kinds, title) in _KINDS_OF_KEYS.items():
        if key in given and kind not in kinds:
            raise UsageError(f"{key!r} applies only to {title}, and the kind of {name!r} is {kind}")
    if "pattern" in given:
        _check_pattern(name, given["pattern"])
    if "split" in given and given.get("json_array"):
        raise UsageError(f"{name!r} can't have both 'split' and 'json_array'")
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
        key: tuple(value) if isinstance(value, list) and key != "default" else value
        for key, value in given.items()
        if key not in stated
    }
    rule = Rule(kind, no_nan=finite, no_infinity=finite, **fields)
    if not stated:
        return rule
    type_ = type_keys.to_type(name, stated, rule, is_list)
    return type_keys.with_type(name, rule, type_) if "shape" in stated else rule._replace(stated_type=type_)


def from_json(document: Any) -> Schema:
    """Convert the parsed JSON of a schema file to a `Schema`. Raises `UsageError` if the document is not valid."""
    if (version := _mapping(document, "a schema").get("version")) not in (1, VERSION):
        raise UsageError(f"its 'version' is {version!r}, and this release reads versions 1 and 2")
    type_ = str(document.get("type", "example")).lower()
    if type_ not in _SECTIONS:
        raise UsageError("its 'type' must be 'example' or 'sequence'")
    _mapping(document, f"a schema of type {type_!r}", ["version", "type", *_SECTIONS[type_]])
    rules = {
        (name, is_list): _rule(name, entry, is_list, version)
        for section, is_list in _SECTIONS[type_].items()
        for name, entry in _mapping(document.get(section, {}), repr(section)).items()
    }
    for (name, is_list), rule in rules.items():
        if rule.stated_type and (name, not is_list) in rules:
            raise UsageError(f"{name!r} can't have a type, because it is both a context feature and a feature list")
    _check_same_lengths(rules)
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
    """Read a schema file, in tfrtool's JSON format or TensorFlow Metadata's, as text (.pbtxt) or binary (.pb)."""
    return parse(read_small_file(path), path)


def parse(data: bytes, path: str) -> Schema:
    """Like `read`, for a file whose content has been read already."""
    try:
        if re.search(r"[\0-\x08]", text_of(data, "replace")):  # Text has none of these, and a binary schema always has.
            from tfrtool.types.schema.metadata import from_pb

            return from_pb(data)
        if not (text := text_of(data)).strip():
            raise UsageError("it is empty")
        if path.lower().endswith(".json") or text.lstrip().startswith("{"):
            return from_json(json.loads(text, object_pairs_hook=without_repeats))
        from tfrtool.types.schema.metadata import from_pbtxt

        return from_pbtxt(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"can't use the schema {path}: {error}") from None


def _entry(rule: Rule, is_list: bool) -> dict[str, Any]:
    """The keys that state a rule's constraints. Those that the rule doesn't use are left out."""
    entry = {"kind": rule.kind, "required": rule.required, "length": rule.length}
    if is_list:
        entry["steps"] = rule.steps
    values = rule.values
    if values and rule.kind == "bytes":
        values = tuple(value.decode(errors="surrogatepass") for value in values)
    optional = {
        "min_fraction": rule.min_fraction,
        "same_length_as": rule.same_length_as,
        "min": rule.min,
        "max": rule.max,
        "finite": (rule.no_nan and rule.no_infinity) or None,
        "values": values,
        "pattern": rule.pattern,
        "timestamp": rule.timestamp,
        "split": rule.split,
        "json_array": rule.json_array or None,
    }
    return entry | {key: value for key, value in optional.items() if value is not None}


def _document(is_sequence: bool, entries: dict[Key, dict[str, Any]]) -> dict[str, Any]:
    type_ = "sequence" if is_sequence else "example"
    sections = {
        section: {name: entry for (name, is_list), entry in entries.items() if is_list == holds_lists}
        for section, holds_lists in _SECTIONS[type_].items()
    }
    return {"version": VERSION, "type": type_, **sections}


def types_to_json(types: Types) -> dict[str, Any]:
    """The parsed JSON of a schema file that states these types in full, and has no other rules."""
    entries = {(name, type_.is_feature_list): type_keys.from_type(type_) for name, type_ in types.items()}
    return _document(any(is_list for _, is_list in entries), entries)


def types_from_json(document: Any) -> Types:
    """The types that the parsed JSON of a schema file states. Raises `UsageError` if the document is not valid."""
    return from_json(document).types()


def formatted(document: Mapping[str, Any]) -> str:
    """A document as JSON text. Each feature takes one line, so that changes make small diffs."""
    parts = []
    for key, value in document.items():
        if isinstance(value, dict) and value:
            lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(entry)}" for name, entry in value.items())
            parts.append(f'  "{key}": {{\n{lines}\n  }}')
        else:
            parts.append(f'  "{key}": {json.dumps(value)}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def to_json(schema: Schema, types: Types = NO_TYPES) -> str:
    """Format an inferred schema as JSON text, with the types of those features that are stored as their types say.

    A type that is stored as several features has an entry of its own, beside the rules for those.
    """
    entries = {key: _entry(rule, key[1]) for key, rule in schema.rules.items()}
    for name, type_ in types.items():
        is_list, stored_name = type_.is_feature_list, type_.stored_names(name)[0]
        rule = schema.rules.get((stored_name, is_list))
        if rule is None or rule.kind != type_.kind or (name, not is_list) in entries:
            continue
        if type_ == rule.stored_type(is_list):  # The rule says it all.
            continue
        if stored_name == name:
            entries[name, is_list] |= type_keys.from_type(type_) | {"required": rule.required}
        else:
            entries.setdefault((name, is_list), type_keys.from_type(type_))
    return formatted(_document(schema.is_sequence, entries))
