"""TensorFlow Metadata's schema.pbtxt, in and out.

It is read as a tree of fields, not as its message, so that any field that we don't check can be named.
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
_SEQUENCE = "##SEQUENCE##"
_NOT_IN_USE = ("DEPRECATED", "PLANNED", "ALPHA", "DEBUG_ONLY", "DISABLED")
_NO_CONSTRAINT = ("name", "is_categorical", "annotation", "tensor_representation_group", "lifecycle_stage")


class _Node:
    """A message. Reading a field removes it, so what is left at the end was not checked."""

    def __init__(self) -> None:
        self.fields: dict[str, list[Any]] = {}
        self.children: list[tuple[str, _Node]] = []

    def all(self, name: str, sort: type = str) -> list[Any]:
        values = self.fields.pop(name, [])
        if not all(isinstance(value, sort) for value in values):
            raise UsageError(f"its field {name!r} has the wrong form")
        self.children += [(name, value) for value in values if isinstance(value, _Node)]
        return values

    def one(self, name: str, sort: type = str) -> Any:
        return next(reversed(self.all(name, sort)), None)

    def flag(self, name: str) -> bool:
        return self.one(name) in ("true", "True", "t", "1")

    def number(self, name: str, convert: Any) -> Any:
        text = self.one(name)
        return None if text is None else convert(text)

    def left(self, prefix: str = "") -> Iterator[str]:
        yield from (prefix + name for name in self.fields if name not in _NO_CONSTRAINT)
        for name, child in self.children:
            yield from child.left("" if name in ("feature", "struct_domain") else f"{prefix}{name}.")


def _message(tokens: Any, end: str, depth: int) -> _Node:
    if depth > MAX_DEPTH:
        raise UsageError(f"it is nested over the limit of {MAX_DEPTH} deep")
    node = _Node()
    while not (tokens.TryConsume(end) if end else tokens.AtEnd()):
        name = tokens.token
        if tokens.TryConsume("["):  # An extension's name.
            while not (tokens.AtEnd() or tokens.TryConsume("]")):
                tokens.NextToken()
        else:
            tokens.ConsumeIdentifier()
        tokens.TryConsume(":")
        values = node.fields.setdefault(name, [])
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        _ = tokens.TryConsume(",") or tokens.TryConsume(";")
    return node


def _value(tokens: Any, depth: int) -> Any:
    for opening, closing in ("{}", "<>"):
        if tokens.TryConsume(opening):
            return _message(tokens, closing, depth + 1)
    if tokens.token[:1] in ("'", '"'):
        return tokens.ConsumeByteString()
    if tokens.AtEnd():
        raise UsageError("it ends in the middle of a field")
    token = tokens.token
    tokens.NextToken()
    return token


def _count(node: _Node | None) -> Range | None:
    return (node.number("min", int) or 0, node.number("max", int)) if node else None


def _domain(feature: _Node, domains: dict[bytes, list[bytes]]) -> dict[str, Any]:
    if numbers := feature.one("int_domain", _Node):
        return {bound: numbers.number(bound, int) for bound in ("min", "max")}
    if numbers := feature.one("float_domain", _Node):
        bounds = {bound: numbers.number(bound, text_format.ParseFloat) for bound in ("min", "max")}
        return bounds | {"no_nan": numbers.flag("disallow_nan"), "no_infinity": numbers.flag("disallow_inf")}
    name = feature.one("domain", bytes)
    if name is not None and name not in domains:
        feature.fields["domain that is no string_domain"] = []
    own = feature.one("string_domain", _Node)
    values = own.all("value", bytes) if own else domains.get(name)
    constraints = feature.one("distribution_constraints", _Node)
    mass = constraints.number("min_domain_mass", text_format.ParseFloat) if constraints else None
    if mass is not None and mass < 1:  # Other values are allowed, up to a share.
        constraints.fields["min_domain_mass"] = []
        return {}
    return {} if values is None else {"values": tuple(values)}


def _rule(feature: _Node, is_list: bool, domains: dict[bytes, list[bytes]]) -> Rule:
    if feature.flag("deprecated") or feature.one("lifecycle_stage") in _NOT_IN_USE:
        feature.fields.clear()
        return Rule(None)
    type_, required = feature.one("type"), False
    if not (kind := _KINDS.get(type_)):
        if type_ not in (None, "STRUCT", "TYPE_UNKNOWN"):
            raise UsageError(f"it has a feature of the unknown type {type_}")
        feature.fields = {"all those of a feature with no plain type": []}
        return Rule(None)
    if presence := feature.one("presence", _Node):
        fraction = presence.number("min_fraction", text_format.ParseFloat) or 0
        # What is required in some environments alone is not required here.
        required = fraction >= 1 and not {"in_environment", "not_in_environment"} & feature.fields.keys()
        presence.fields |= {"min_fraction": []} if 0 < fraction < 1 else {}
        if required and presence.fields.get("min_count") == ["1"]:
            presence.one("min_count")
    steps = shape = None
    length = _count(feature.one("value_count", _Node)) if not is_list else None
    if levels := feature.one("value_counts", _Node):
        *_, steps, length = [None, None, *map(_count, levels.all("value_count", _Node))]
    if not is_list and (fixed := feature.one("shape", _Node)):
        shape = tuple(max(dim.number("size", int) or 1, 0) or None for dim in fixed.all("dim", _Node))
    domain = _domain(feature, domains)
    if domain and kind and ("values" in domain) != (kind == "bytes"):
        feature.fields["domain of another type"], domain = [], {}
    return Rule(kind, required, length, steps if is_list else None, shape=shape, **domain)


def from_pbtxt(text: str) -> Schema:
    try:
        root = _message(text_format.Tokenizer(text.splitlines()), "", 0)
    except text_format.ParseError as error:
        raise UsageError(f"it is neither JSON nor protobuf's text format: {str(error)[:100]}") from None
    if "feature" not in root.fields and root.fields:
        raise UsageError("it describes no feature, so it is no TensorFlow Metadata schema")
    domains = {node.one("name", bytes): node.all("value", bytes) for node in root.all("string_domain", _Node)}
    rules: dict[Key, Rule] = {}
    is_sequence = False
    for feature in root.all("feature", _Node):
        name = (feature.one("name", bytes) or b"").decode()
        if name != _SEQUENCE:
            rules[name, False] = _rule(feature, False, domains)
            continue
        is_sequence = True
        feature.one("type")
        for inner in (feature.one("struct_domain", _Node) or _Node()).all("feature", _Node):
            name = (inner.one("name", bytes) or b"").decode()
            rules[name, True] = _rule(inner, True, domains)
    return Schema(is_sequence, rules, tuple(sorted(set(root.left()))))


def _block(name: str, lines: list[str]) -> list[str]:
    return [f"{name} {{", *(f"  {line}" for line in lines), "}"]


def _feature_lines(name: str, rule: Rule) -> list[str]:
    type_ = next(key for key, kind in _KINDS.items() if kind == rule.kind)
    lines = [f'name: "{text_encoding.CEscape(name.encode(), False)}"', f"type: {type_}"]
    lines += ["presence { min_fraction: 1.0 min_count: 1 }"] * rule.required
    counts = [f"value_count {{ min: {count[0]} max: {count[1]} }}" for count in (rule.steps, rule.length) if count]
    if rule.steps:
        lines += _block("value_counts", counts)
    elif rule.required and rule.length and rule.length[0] == rule.length[1] != 0:
        lines.append(f"shape {{ dim {{ size: {rule.length[0]} }} }}")
    else:
        lines += counts
    return _block("feature", lines)


def to_pbtxt(schema: Schema) -> str:
    """An inferred schema."""
    context, lists = (
        [
            line
            for (name, is_list), rule in schema.rules.items()
            if is_list == wanted
            for line in _feature_lines(name, rule)
        ]
        for wanted in (False, True)
    )
    if schema.is_sequence:
        context += _block("feature", [f'name: "{_SEQUENCE}"', "type: STRUCT", *_block("struct_domain", lists)])
    return "".join(line + "\n" for line in context)
