"""Lets an expression compare a class label, which is stored as a number, with a class's name: `label == "dog"`.

For such a comparison, the numbers are replaced with their names, so it also works where several classes share a name.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool.errors import UsageError
from tfrtool.features.arrow import lengths_of, lists
from tfrtool.features.expression.values import Value
from tfrtool.features.ragged import offsets_of
from tfrtool.features.types import Types
from tfrtool.wording import nearest

_NO_NAME = b"\xff"  # Stands for a number without a name. It is not UTF-8, so it equals no class's name.


def _texts(node: ast.expr) -> tuple[bytes, ...]:
    """The values of a text constant, or of a list of them. Any other node has none."""
    value = node.value if isinstance(node, ast.Constant) else None
    return tuple(item for item in (value if isinstance(value, tuple) else [value]) if isinstance(item, bytes))


def feature_compared(operand: ast.expr, op: ast.cmpop, other: ast.expr) -> str | None:
    """The feature's name, if `operand` is a feature or an item of one, and is tested for equality with quoted text."""
    while isinstance(operand, ast.Subscript):
        operand = operand.value
    if isinstance(operand, ast.Name) and isinstance(op, ast.Eq | ast.NotEq | ast.In | ast.NotIn) and _texts(other):
        return operand.id
    return None


def text_comparisons(tree: ast.expr) -> Iterator[tuple[str, bytes]]:
    """Each feature that an expression tests for equality with quoted text, paired with that text."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            for left, op, right in zip([node.left, *node.comparators], node.ops, node.comparators, strict=False):
                for operand, other in ((left, right), (right, left)):
                    if (name := feature_compared(operand, op, other)) is not None:
                        yield from ((name, text) for text in _texts(other))


def class_names(types: Types, name: str | None) -> tuple[str | None, ...]:
    """The class names of a feature that is stored as integers. Any other feature has none."""
    return types[name].classes if name is not None and name in types and types[name].kind == "int64" else ()


def check_class_names(tree: ast.expr, types: Types, label: str) -> None:
    """Raise a UsageError, which starts with `label`, if a class label is compared with text that names no class."""
    known = {name: set(class_names(types, name)) for name in dict(text_comparisons(tree))}
    for name, text in text_comparisons(tree):
        wanted = text.decode(errors="backslashreplace")
        if known[name] and wanted not in known[name]:
            raise UsageError(f"{label}: {name!r} has no class {wanted!r}{nearest(wanted, filter(None, known[name]))}")


def with_class_names(value: Value, names: tuple[str | None, ...]) -> Value:
    """Replace class numbers, one or a flat list for each record, with their names. Missing values stay missing."""
    if not names or value.kind != "int64":
        return value
    table = pa.array([*names, None], pa.large_binary()).fill_null(_NO_NAME)

    def named(numbers: Any) -> Any:
        at = numbers.fill_null(0).to_numpy()
        at = np.where((at >= 0) & (at < len(names)), at, len(names))
        return table.take(pa.array(at, mask=numbers.is_null().to_numpy(zero_copy_only=False)))

    if not value.is_list:
        return value.with_array(named(value.array))
    return value.with_array(lists(offsets_of(lengths_of(value.array)), named(value.array.flatten()), value.valid))
