"""Reads and writes schemas in TensorFlow Metadata's text format (schema.pbtxt), and reads its binary one (.pb).

Protobuf parses a file into the message that `message` defines. The functions that convert it to rules add the dotted
name of each field that they take account of, such as "int_domain.min", to a set called `checked`. A name that ends in a
dot stands for a message without the fields inside it. Any other field that the schema sets is reported by name, as a
constraint that tfrtool doesn't check.

A schema means what it does to TensorFlow Data Validation (TFDV), so one that TFDV inferred passes on the data that it
came from:

- The features of all environments are expected. With `--environment SERVING`, a feature that SERVING lacks counts as
  not in the schema, and has no drift.
- A feature with a `shape` must be in all records, or in none. A feature list's `shape` is its number of steps, then the
  shape of each step.
- A feature list with a `presence` counts as present even if it has no steps, or no kind. A step of no kind is left out
  of the value counts.
- If the `presence` of `##SEQUENCE##` makes it optional, a record that has no feature list at all may lack the required
  ones.
- In a string domain, `__LARGE_BYTES__` stands for any value of over 1,024 bytes, and `__BYTES_VALUE__` for any that is
  not UTF-8.

Two things differ on purpose. A single `value_count` on a feature list is its number of steps, where TFDV fails.
Integers other than 0 and 1 fail a `bool_domain`, where TFDV passes them if its statistics were made with the schema.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import text_encoding
from google.protobuf.message import DecodeError

from tfrtool.errors import UsageError
from tfrtool.kernel.messages import parse_text
from tfrtool.kernel.values import NONE
from tfrtool.types.schema import ANY_RECORD, Range, Rule, Schema, Threshold, Unchecked
from tfrtool.types.schema.message import SchemaMessage
from tfrtool.types.schema_stats import Key, SchemaStats

_KINDS = {"BYTES": "bytes", "INT": "int64", "FLOAT": "float"}
_SHARED_DOMAINS = ("int_domain", "float_domain", "string_domain")  # A schema can state these once, under a name.
_COMPARATORS = ("drift_comparator", "skew_comparator")
_COUNT_COMPARATORS = ("num_examples_drift_comparator", "num_examples_version_comparator")
_SEQUENCE = "##SEQUENCE##"  # The name of the struct feature that holds a SequenceExample's feature lists.
# TensorFlow Data Validation (TFDV) writes these in a domain, in place of long values and of those that aren't UTF-8.
_LONG_VALUES, _BINARY_VALUES = b"__LARGE_BYTES__", b"__BYTES_VALUE__"
# The lifecycle stages of features that the records need not have.
_NOT_IN_USE = ("PLANNED", "ALPHA", "DEPRECATED", "DEBUG_ONLY", "DISABLED", "VALIDATION_DERIVED")
_NO_CONSTRAINT = (
    "name",
    "is_categorical",
    "is_embedding",
    "embedding_type",
    "annotation",
    "lifecycle_stage",
    "tensor_representation_group",
    "generate_legacy_feature_spec",
    "represent_variable_length_as_ragged",
)
# A domain of numbers on a BYTES feature means that its values are numbers written as text.
_NUMBER_PATTERNS = {
    "int_domain": r"\s*[-+]?\d+\s*",
    "float_domain": r"(?i)\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)\s*",
}


class _Shared(NamedTuple):
    """What a schema states once for all its features, and what is gathered from all of them."""

    domains: dict[str, tuple[str, Any]]  # For each domain's name: its field's name, and its message.
    default_environments: frozenset[str]
    thresholds: list[Threshold]


def _optional(message: Any, field: str) -> Any:
    """A field's value, or None if the schema doesn't set it."""
    return getattr(message, field) if message.HasField(field) else None


def _enum_name(message: Any, field: str) -> str:
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)


def _range(message: Any) -> Range | None:
    return None if message is None else (message.min, _optional(message, "max"))


def _bounds(domain: Any) -> dict[str, Any]:
    """A domain's `min` and `max`. A float32 gets its shortest decimal form, so that 0.1 is still shown as 0.1."""
    bounds = {name: _optional(domain, name) for name in ("min", "max")}
    return {name: float(str(np.float32(x))) if isinstance(x, float) else x for name, x in bounds.items()}


def _unchecked_fields(message: Any, checked: set[str], prefix: str = "") -> Iterator[str]:
    """Yield the dotted names of the constraints that a message sets and `checked` lacks.

    A message of which no field is checked is named as a whole.
    """
    for field, value in message.ListFields():
        name = prefix + field.name
        if name in checked or field.name in _NO_CONSTRAINT:
            continue
        if any(other.startswith(f"{name}.") for other in checked):
            yield from _unchecked_fields(value, checked, f"{name}.")
        else:
            yield name


def _unchecked(message: Any, checked: set[str], feature_name: str | None) -> list[Unchecked]:
    return [Unchecked(field, feature_name) for field in sorted(_unchecked_fields(message, checked))]


def _copy_shared_domain(feature: Any, shared: _Shared) -> None:
    """Replace a feature's `domain`, which is a name, by the domain that the schema states under that name."""
    if feature.HasField("domain") and feature.domain in shared.domains:
        field, domain = shared.domains[feature.domain]
        getattr(feature, field).CopyFrom(domain)
        feature.ClearField("domain")


def _text_domain(feature: Any, checked: set[str]) -> dict[str, Any]:
    """Do `_domain` for a feature of bytes."""
    if feature.HasField("bool_domain"):
        values = (_optional(feature.bool_domain, field) for field in ("true_value", "false_value"))
        return {"values": tuple(value for value in values if value is not None)}
    for field, pattern in _NUMBER_PATTERNS.items():
        if feature.HasField(field):
            checked.add(f"{field}.")
            return {"pattern": pattern}
    if not feature.HasField("string_domain"):
        return {}
    checked |= {"string_domain", "distribution_constraints"}
    listed = tuple(feature.string_domain.value)
    mass = _optional(feature.distribution_constraints, "min_domain_mass")
    placeholders = {"allows_long": _LONG_VALUES in listed, "allows_binary": _BINARY_VALUES in listed}
    if mass is not None and mass < 1:  # Some values may lie outside the domain, so no single one is wrong.
        return {"domain": listed, "min_domain_mass": mass, **placeholders}
    return {"values": listed, **placeholders}


def _domain(feature: Any, kind: str, checked: set[str]) -> dict[str, Any]:
    """Return a feature's constraints on its values, as keyword arguments for `Rule`."""
    checked.add("natural_language_domain.")
    if kind == "bytes":
        checked.add("bool_domain")
        return _text_domain(feature, checked)
    if feature.HasField("bool_domain"):
        checked.add("bool_domain.")
        return {"values": (0, 1)}
    if kind == "int64" and feature.HasField("int_domain"):
        checked.add("int_domain")
        return _bounds(feature.int_domain)
    if (domain := _optional(feature, "float_domain")) is not None:
        checked |= {f"float_domain.{field}" for field in ("min", "max", "disallow_nan", "disallow_inf")}
        return _bounds(domain) | {"no_nan": domain.disallow_nan, "no_infinity": domain.disallow_inf}
    return _bounds(feature.int_domain)  # On floats, the bounds are checked, but not that the values are whole.


def _presence(presence: Any) -> dict[str, Any]:
    """Convert a `presence` message, which says how many records have a feature, to keyword arguments for `Rule`."""
    constraints = {"min_count": presence.min_count} if presence.min_count > 1 else {}
    if presence.min_fraction >= 1:
        return constraints | {"required": True}
    if presence.min_fraction > 0:
        return constraints | {"min_fraction": presence.min_fraction}
    return constraints | {"min_fraction": ANY_RECORD} if presence.min_count > 0 else {}


def _counts(feature: Any, is_list: bool, checked: set[str]) -> dict[str, Any]:
    """Return the allowed `length` and, for a feature list, `steps`, as keyword arguments for `Rule`."""
    levels = ("steps", "length") if is_list else ("length",)  # The levels of lists, from the outermost.
    checked.add("value_count")
    if not feature.HasField("value_counts"):
        return {levels[0]: _range(_optional(feature, "value_count"))}
    ranges = [_range(count) for count in feature.value_counts.value_count]
    if len(ranges) <= len(levels):
        checked.add("value_counts")
    return dict(zip(reversed(levels), reversed(ranges), strict=False))


def _shape(feature: Any, is_list: bool, checked: set[str]) -> dict[str, Any]:
    """Convert a feature's `shape` to keyword arguments for `Rule`."""
    sizes = [dim.size or 1 for dim in feature.shape.dim]
    if not is_list:
        checked.add("shape")
        return {"shape": tuple(size if size > 0 else None for size in sizes)}
    if len(sizes) > 1 and min(sizes) > 0:
        checked.add("shape")
        return {"list_shape": (sizes[0], math.prod(sizes[1:]))}
    return {}


def _environments(feature: Any, shared: _Shared) -> frozenset[str] | None:
    """The environments that have a feature, or None if it doesn't name any."""
    included, excluded = frozenset(feature.in_environment), frozenset(feature.not_in_environment)
    return (shared.default_environments - excluded) | included if included or excluded else None


def _thresholds(feature: Any, is_list: bool, checked: set[str]) -> Iterator[Threshold]:
    """Yield the thresholds of a feature's comparators."""
    is_categorical = feature.int_domain.is_categorical or feature.float_domain.is_categorical
    is_categorical |= feature.HasField("bool_domain")
    for comparator in _COMPARATORS:
        checked.add(f"{comparator}.")
        for field, measure in getattr(feature, comparator).ListFields():
            if field.name == "jensen_shannon_divergence" and _enum_name(measure.source, "type") == "QUANTILES":
                checked.add(f"{comparator}.{field.name}.threshold")  # That leaves its `source` to be reported.
                continue
            checked.add(f"{comparator}.{field.name}")
            if measure.HasField("threshold"):
                yield Threshold(comparator, field.name, measure.threshold, feature.name, is_list, is_categorical)


def _rule(feature: Any, is_list: bool, shared: _Shared) -> tuple[Rule, set[str]]:
    """Convert a `feature` message to a `Rule`, and add its thresholds to `shared`. Also return the checked fields."""
    if feature.deprecated or _enum_name(feature, "lifecycle_stage") in _NOT_IN_USE:
        return Rule(None), set(feature.DESCRIPTOR.fields_by_name)
    checked = {"deprecated", "type", "in_environment", "not_in_environment"}
    environments = _environments(feature, shared)
    if not (kind := _KINDS.get(_enum_name(feature, "type"))):
        return Rule(None, environments=environments), checked
    _copy_shared_domain(feature, shared)
    checked |= {"presence", "unique_constraints"}
    shared.thresholds.extend(_thresholds(feature, is_list, checked))
    constraints = _presence(feature.presence) | _counts(feature, is_list, checked) | _domain(feature, kind, checked)
    if feature.HasField("shape"):
        constraints |= _shape(feature, is_list, checked)
        if not constraints.get("required"):  # For TFDV, a shape means that all records have the feature, or none.
            constraints |= {"min_fraction": 1.0, "may_be_absent": "min_fraction" not in constraints}
    distinct = _range(_optional(feature, "unique_constraints"))
    return Rule(kind, distinct=distinct, environments=environments, counts_kindless=is_list, **constraints), checked


def _feature_lists(sequence: Any, shared: _Shared) -> tuple[dict[Key, Rule], list[Unchecked]]:
    """Convert the features inside the struct that stands for the feature lists.

    The struct is not stored in the records, so its own constraints are not checked. But TFDV may leave it out of a
    record that has no feature list, and it measures a list's presence among the records that have the struct.
    """
    is_optional = sequence.HasField("presence") and sequence.presence.min_fraction < 1
    rules, unchecked = {}, []
    for feature in sequence.struct_domain.feature:
        rule, checked = _rule(feature, True, shared)
        if is_optional and rule.required:
            rule = rule._replace(only_beside_lists=True, min_fraction=ANY_RECORD)
        elif is_optional and (rule.min_fraction or 0) > ANY_RECORD:
            rule = rule._replace(min_fraction=None)
            unchecked.append(Unchecked("presence", feature.name))
        rules[feature.name, True] = rule
        unchecked += _unchecked(feature, checked, feature.name)
    checked = {"type", "value_count", "shape", "struct_domain.feature", "presence.min_fraction"}
    if sequence.presence.min_count <= 1:
        checked.add("presence.min_count")
    return rules, unchecked + _unchecked(sequence, checked, _SEQUENCE)


def from_message(root: Any) -> Schema:
    """Convert a `SchemaMessage`. The result lists, in `unchecked`, the constraints that no rule has."""
    if not root.feature:
        raise UsageError("it describes no feature, so it is not a TensorFlow Metadata schema")
    domains = {domain.name: (field, domain) for field in _SHARED_DOMAINS for domain in getattr(root, field)}
    shared = _Shared(domains, frozenset(root.default_environment), [])
    rules: dict[Key, Rule] = {}
    unchecked: list[Unchecked] = []
    for feature in root.feature:
        if feature.name == _SEQUENCE:
            list_rules, unchecked_in_lists = _feature_lists(feature, shared)
            rules |= list_rules
            unchecked += unchecked_in_lists
        else:
            rules[feature.name, False], checked = _rule(feature, False, shared)
            unchecked += _unchecked(feature, checked, feature.name)
    records = None
    if (counts := _optional(root, "dataset_constraints")) is not None:
        records = counts.min_examples_count, _optional(counts, "max_examples_count")
    shared.thresholds.extend(
        Threshold(comparator, field.name, limit)
        for comparator in _COUNT_COMPARATORS
        for field, limit in getattr(root.dataset_constraints, comparator).ListFields()
    )
    # What a shared domain leaves unchecked is reported for the features that use it.
    checked = {"feature", "default_environment", "dataset_constraints", *_SHARED_DOMAINS}
    environments = shared.default_environments.union(*(rule.environments or () for rule in rules.values()))
    is_sequence = any(feature.name == _SEQUENCE for feature in root.feature)
    unchecked += _unchecked(root, checked, None)
    return Schema(is_sequence, rules, tuple(unchecked), records, environments, thresholds=tuple(shared.thresholds))


def from_pbtxt(text: str) -> Schema:
    """Parse the text of a schema.pbtxt file. A field that TensorFlow Metadata doesn't have is an error."""
    try:
        root = parse_text(text, SchemaMessage)
    except ValueError as error:
        raise UsageError(f"it is not JSON, and not a TensorFlow Metadata schema: {error}") from None
    return from_message(root)


def from_pb(data: bytes) -> Schema:
    """Parse a schema in protobuf's binary form. As in the text form, a field that is not known is an error."""
    try:
        root = SchemaMessage.FromString(data)
        size = root.ByteSize()
        root.DiscardUnknownFields()
        # The binary form doesn't name its message, so many others parse too. Their fields are unknown, or have no type.
        is_schema = root.ByteSize() == size and any(feature.HasField("type") for feature in root.feature)
    except (DecodeError, UnicodeError):
        raise UsageError("it is neither text nor a whole TensorFlow Metadata schema; it may be cut short") from None
    # A name that is not UTF-8 comes as bytes.
    if not is_schema or not all(isinstance(feature.name, str) for feature in root.feature):
        raise UsageError("it holds some other protobuf message than a TensorFlow Metadata schema")
    return from_message(root)


def _block(name: str, lines: list[str]) -> list[str]:
    return [f"{name} {{", *(f"  {line}" for line in lines), "}"]


def _quoted(text: bytes) -> str:
    return f'"{text_encoding.CEscape(text, False)}"'


def _domain_lines(rule: Rule) -> list[str]:
    """Format the constraints on a feature's values. The format has no set of integers, so a set becomes its range."""
    if rule.kind == "bytes":
        return _block("string_domain", [f"value: {_quoted(value)}" for value in rule.values]) if rule.values else []
    least, most = (min(rule.values), max(rule.values)) if rule.values else (rule.min, rule.max)
    fields = [f"{name}: {bound}" for name, bound in (("min", least), ("max", most)) if bound is not None]
    if rule.no_nan:
        fields.append("disallow_nan: true")
    if rule.no_infinity:
        fields.append("disallow_inf: true")
    name = "int_domain" if rule.kind == "int64" else "float_domain"
    return [f"{name} {{ {' '.join(fields)} }}"] if fields else []


def _feature_lines(name: str, rule: Rule) -> list[str]:
    type_ = next(key for key, kind in _KINDS.items() if kind == rule.kind)
    lines = [f"name: {_quoted(name.encode())}", f"type: {type_}"]
    if rule.required:
        lines.append("presence { min_fraction: 1.0 min_count: 1 }")
    elif rule.min_fraction == ANY_RECORD:
        lines.append("presence { min_count: 1 }")
    elif rule.min_fraction:
        lines.append(f"presence {{ min_fraction: {rule.min_fraction} }}")
    counts = [f"value_count {{ min: {count[0]} max: {count[1]} }}" for count in (rule.steps, rule.length) if count]
    if rule.steps:
        lines += _block("value_counts", counts)
    elif rule.required and rule.length and rule.length[0] == rule.length[1] != 0:
        lines.append(f"shape {{ dim {{ size: {rule.length[0]} }} }}")
    else:
        lines += counts
    return _block("feature", lines + _domain_lines(rule))


def with_kindless(schema: Schema, schema_stats: SchemaStats) -> Schema:
    """Widen an inferred schema for the features of no kind, which `infer` takes as missing and TFDV does not.

    A feature that never has a kind becomes optional bytes, as in the schemas that TFDV infers, but without any values.
    """
    rules = dict(schema.rules)
    for key, kinds in schema_stats.features.items():
        if NONE not in kinds:
            continue
        stats = kinds[NONE][0]
        rule = rules.get(key, Rule("bytes", length=(0, 0)))
        if stats.is_list:
            least, most = rule.steps or (stats.min_steps, stats.max_steps)
            rule = rule._replace(steps=(min(least, stats.min_steps), max(most or 0, stats.max_steps)))
        rules[key] = rule
    return schema._replace(rules=dict(sorted(rules.items())))


def to_pbtxt(schema: Schema) -> str:
    """Format an inferred schema as the text of a TensorFlow Metadata schema.pbtxt file."""
    context: list[str] = []
    lists: list[str] = []
    for (name, is_list), rule in schema.rules.items():
        section = lists if is_list else context
        section += _feature_lines(name, rule)
    if schema.is_sequence:
        context += _block("feature", [f'name: "{_SEQUENCE}"', "type: STRUCT", *_block("struct_domain", lists)])
    return "".join(line + "\n" for line in context)
