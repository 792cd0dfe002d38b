"""Reads and writes schemas in TensorFlow Metadata's text format (schema.pbtxt).

The text is parsed into a generic tree of fields instead of the Schema protobuf message. Any field that tfrtool doesn't
check, even an unknown one, can then be reported by name.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from google.protobuf import text_encoding, text_format

from tfrtool.errors import UsageError
from tfrtool.features.schema import Range, Rule, Schema
from tfrtool.features.schema_stats import Key

MAX_DEPTH = 100

_KINDS = {"BYTES": "bytes", "INT": "int64", "FLOAT": "float", "1": "bytes", "2": "int64", "3": "float"}
_SEQUENCE = "##SEQUENCE##"  # The name of the struct feature that holds a SequenceExample's feature lists.
_NOT_IN_USE = ("DEPRECATED", "PLANNED", "ALPHA", "DEBUG_ONLY", "DISABLED")
_NO_CONSTRAINT = ("name", "is_categorical", "annotation", "tensor_representation_group", "lifecycle_stage")


class Node:
    """One parsed protobuf message, as lists of values by field name.

    Reading a field removes it from the node, so the fields that remain at the end are the unchecked constraints.
    """

    def __init__(self) -> None:
        self.fields: dict[str, list[Any]] = {}
        self.children: list[tuple[str, Node]] = []

    def pop_all(self, name: str, expected_type: type = str) -> list[Any]:
        """Remove a field and return all its values, each of which must be of `expected_type`."""
        values = self.fields.pop(name, [])
        if not all(isinstance(value, expected_type) for value in values):
            raise UsageError(f"its field {name!r} has the wrong form")
        self.children += [(name, value) for value in values if isinstance(value, Node)]
        return values

    def pop(self, name: str, expected_type: type = str) -> Any:
        """Remove a field and return its last value, or None if the field is absent."""
        return next(reversed(self.pop_all(name, expected_type)), None)

    def flag(self, name: str) -> bool:
        return self.pop(name) in ("true", "True", "t", "1")

    def number(self, name: str, convert: Any) -> Any:
        text = self.pop(name)
        return None if text is None else convert(text)

    def unread_fields(self, prefix: str = "") -> Iterator[str]:
        """Yield the dotted names of the constraints that were never read, in this message and those read from it."""
        yield from (prefix + name for name in self.fields if name not in _NO_CONSTRAINT)
        for name, child in self.children:
            yield from child.unread_fields("" if name in ("feature", "struct_domain") else f"{prefix}{name}.")


def _parse_message(tokens: Any, end: str, depth: int) -> Node:
    """Parse fields up to the closing bracket `end`, or up to the end of the text if `end` is empty."""
    if depth > MAX_DEPTH:
        raise UsageError(f"it is nested over the limit of {MAX_DEPTH} deep")
    node = Node()
    while not (tokens.TryConsume(end) if end else tokens.AtEnd()):
        name = tokens.token
        if tokens.TryConsume("["):  # Skip the bracketed name of a protobuf extension.
            while not (tokens.AtEnd() or tokens.TryConsume("]")):
                tokens.NextToken()
        else:
            tokens.ConsumeIdentifier()
        tokens.TryConsume(":")
        values = node.fields.setdefault(name, [])
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_parse_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_parse_value(tokens, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return node


def _parse_value(tokens: Any, depth: int) -> Any:
    """Parse one field value: a nested message as a `Node`, a quoted string as bytes, and anything else as str."""
    for opening, closing in ("{}", "<>"):
        if tokens.TryConsume(opening):
            return _parse_message(tokens, closing, depth + 1)
    if tokens.token[:1] in ("'", '"'):
        return tokens.ConsumeByteString()
    if tokens.AtEnd():
        raise UsageError("it ends in the middle of a field")
    token = tokens.token
    tokens.NextToken()
    return token


def _count_range(node: Node | None) -> Range | None:
    """Convert a `value_count` message to its minimum and maximum."""
    return (node.number("min", int) or 0, node.number("max", int)) if node else None


def _domain(feature: Node, domains: dict[bytes, list[bytes]]) -> dict[str, Any]:
    """Return a feature's constraints on its values, as keyword arguments for `Rule`.

    `domains` holds the values of the schema's top-level string domains, which a feature can refer to by name.
    """
    if numbers := feature.pop("int_domain", Node):
        return {bound: numbers.number(bound, int) for bound in ("min", "max")}
    if numbers := feature.pop("float_domain", Node):
        bounds = {bound: numbers.number(bound, text_format.ParseFloat) for bound in ("min", "max")}
        return bounds | {"no_nan": numbers.flag("disallow_nan"), "no_infinity": numbers.flag("disallow_inf")}
    name = feature.pop("domain", bytes)
    if name is not None and name not in domains:
        feature.fields["domain (when it doesn't name a string_domain)"] = []
    own = feature.pop("string_domain", Node)
    values = own.pop_all("value", bytes) if own else domains.get(name)
    constraints = feature.pop("distribution_constraints", Node)
    mass = constraints.number("min_domain_mass", text_format.ParseFloat) if constraints else None
    if mass is not None and mass < 1:  # Some values may lie outside the domain, so no single one is wrong.
        constraints.fields["min_domain_mass"] = []
        return {}
    return {} if values is None else {"values": tuple(values)}


def _rule(feature: Node, is_list: bool, domains: dict[bytes, list[bytes]]) -> Rule:
    """Convert a `feature` message to a `Rule`. Constraints that a `Rule` can't express stay in the node, unread."""
    if feature.flag("deprecated") or feature.pop("lifecycle_stage") in _NOT_IN_USE:
        feature.fields.clear()
        return Rule(None)
    type_, required = feature.pop("type"), False
    if not (kind := _KINDS.get(type_)):
        if type_ not in (None, "STRUCT", "TYPE_UNKNOWN"):
            raise UsageError(f"it has a feature of the unknown type {type_}")
        feature.fields = {"all constraints of a feature whose type is not INT, FLOAT or BYTES": []}
        return Rule(None)
    if presence := feature.pop("presence", Node):
        fraction = presence.number("min_fraction", text_format.ParseFloat) or 0
        # A feature that is required only in some environments (such as training) is treated as optional.
        required = fraction >= 1 and not {"in_environment", "not_in_environment"} & feature.fields.keys()
        if 0 < fraction < 1:
            presence.fields["min_fraction"] = []  # Put back, to be reported as unchecked.
        if required and presence.fields.get("min_count") == ["1"]:
            presence.pop("min_count")
    steps = shape = None
    length = _count_range(feature.pop("value_count", Node)) if not is_list else None
    if levels := feature.pop("value_counts", Node):
        *_, steps, length = [None, None, *map(_count_range, levels.pop_all("value_count", Node))]
    if not is_list and (fixed := feature.pop("shape", Node)):
        shape = tuple(max(dim.number("size", int) or 1, 0) or None for dim in fixed.pop_all("dim", Node))
    domain = _domain(feature, domains)
    if domain and kind and ("values" in domain) != (kind == "bytes"):
        feature.fields["a domain that doesn't match its feature's type"], domain = [], {}
    return Rule(kind, required, length, steps if is_list else None, shape=shape, **domain)


def parse_text(text: str) -> Node:
    """Parse any message in protobuf's text format. Raises `UsageError` if the syntax is wrong."""
    try:
        return _parse_message(text_format.Tokenizer(text.splitlines()), "", 0)
    except text_format.ParseError as error:
        raise UsageError(f"it is neither JSON nor protobuf's text format: {str(error)[:100]}") from None


def from_pbtxt(text: str) -> Schema:
    """Parse the text of a schema.pbtxt file. The result lists, in `unchecked`, the constraints that were ignored."""
    root = parse_text(text)
    if "feature" not in root.fields and root.fields:
        raise UsageError("it describes no feature, so it is not a TensorFlow Metadata schema")
    domains = {node.pop("name", bytes): node.pop_all("value", bytes) for node in root.pop_all("string_domain", Node)}
    rules: dict[Key, Rule] = {}
    is_sequence = False
    for feature in root.pop_all("feature", Node):
        name = (feature.pop("name", bytes) or b"").decode()
        if name != _SEQUENCE:
            rules[name, False] = _rule(feature, False, domains)
            continue
        is_sequence = True
        feature.pop("type")
        for inner in (feature.pop("struct_domain", Node) or Node()).pop_all("feature", Node):
            name = (inner.pop("name", bytes) or b"").decode()
            rules[name, True] = _rule(inner, True, domains)
    return Schema(is_sequence, rules, tuple(sorted(set(root.unread_fields()))))


def _block(name: str, lines: list[str]) -> list[str]:
    return [f"{name} {{", *(f"  {line}" for line in lines), "}"]


def _feature_lines(name: str, rule: Rule) -> list[str]:
    type_ = next(key for key, kind in _KINDS.items() if kind == rule.kind)
    lines = [f'name: "{text_encoding.CEscape(name.encode(), False)}"', f"type: {type_}"]
    if rule.required:
        lines.append("presence { min_fraction: 1.0 min_count: 1 }")
    counts = [f"value_count {{ min: {count[0]} max: {count[1]} }}" for count in (rule.steps, rule.length) if count]
    if rule.steps:
        lines += _block("value_counts", counts)
    elif rule.required and rule.length and rule.length[0] == rule.length[1] != 0:
        lines.append(f"shape {{ dim {{ size: {rule.length[0]} }} }}")
    else:
        lines += counts
    return _block("feature", lines)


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
