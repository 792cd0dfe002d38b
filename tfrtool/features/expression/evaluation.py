"""Evaluates a parsed expression for all the records of a chunk at once.

Each node is computed for the whole chunk, so `and`, `or` and `if` can't skip an operand as Python does. Instead, a
NumPy mask called `active` marks the records for which Python would have evaluated the node, and only those records can
raise an error. That makes `len(x) == 1 and x > 0` safe when some records have several values.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.features.arrow import TYPES, kind_of, lengths_of, lists
from tfrtool.features.expression import functions
from tfrtool.features.expression.classes import class_names, feature_compared, with_class_names
from tfrtool.features.expression.syntax import TEXT_TESTS
from tfrtool.features.expression.values import (
    Value,
    as_float64,
    comparable,
    fail_at,
    flat,
    item_at,
    mask_of,
    scalar,
    truth,
)
from tfrtool.features.types import Types
from tfrtool.kernel.values import BYTES, FLOAT, INT64, NONE

_COMPARISONS = {
    ast.Eq: pc.equal,
    ast.NotEq: pc.not_equal,
    ast.Lt: pc.less,
    ast.LtE: pc.less_equal,
    ast.Gt: pc.greater,
    ast.GtE: pc.greater_equal,
}
_KIND_BY_NAME = {"none": NONE, "bytes": BYTES, "float": FLOAT, "int64": INT64}


def _constants(values: tuple[Any, ...]) -> Any:
    """Convert literal values to one Arrow array, of float64 if any of them is a float."""
    types = set(map(type, values))
    if float in types:
        return pa.array(map(float, values), pa.float64())
    if bytes in types:
        return pa.array(values, pa.large_binary())
    return pa.array(map(int, values), pa.int64() if values else pa.null())


def bytes_per_record(node: ast.AST) -> int:
    """Estimate the memory that an expression's constants take for each record, since most are repeated for each."""

    def size(value: object) -> int:
        return 8 + len(value) if isinstance(value, bytes) else 8

    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Constant(tuple() as values):
            return sum(map(size, values))
        case ast.Constant(value):
            return size(value)
        case ast.Subscript(ast.Constant(tuple() as values), index):
            return max(map(size, values), default=0) + bytes_per_record(index)
        case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.Constant(tuple())]):
            children = [left]
    return sum(map(bytes_per_record, children))


@lru_cache(1024)
def _display_text(node: ast.expr) -> str:
    """Return how error messages refer to a node: its source text, or "the value" if that text is long."""
    if isinstance(node, ast.Name) and not node.id.isidentifier():
        return f"`{node.id}`"
    text = ast.unparse(node).replace("b'", "'")
    return text if len(text) < 40 else "the value"


class Evaluation:
    """Evaluates expressions on the records of one chunk.

    `arrays` holds each feature as an Arrow array, and a name that it lacks is missing from every record. Hints for the
    user are added to `notes`. Only the records in the mask `rows` count, and the results for the others mean nothing. A
    record for which the expression can't be computed raises `RowError`. `types` gives the features' class names.
    """

    def __init__(self, arrays: Mapping[str, Any], rows: Any, notes: dict[str, str], types: Types) -> None:
        self.arrays, self.rows, self.count, self.notes = arrays, rows, len(rows), notes
        self.types = types
        # For each operand of `!=` and `not in`: a mask of the records for which the test was false for lack of it.
        self.missing: dict[ast.expr, Any] = defaultdict(lambda: np.zeros(self.count, bool))

    def mask(self, tree: ast.expr) -> Any:
        """Evaluate an expression as a condition, and return a NumPy mask of the records for which it is true."""
        return truth(self._value(tree, self.rows), self.rows)

    def feature(self, tree: ast.expr) -> Any:
        """Evaluate an expression as a new feature: an Arrow array with a list for each record.

        Floats are float64, which the caller narrows to float32.
        """
        value = self._value(tree, self.rows)
        array, type_ = value.array if value.is_list else flat(value).array, TYPES[_KIND_BY_NAME[value.kind]]
        type_ = pa.float64() if value.kind == "float" else type_
        is_steps = pa.types.is_large_list(array.type.value_type)
        return array.cast(pa.large_list(pa.large_list(type_) if is_steps else type_), safe=False)

    def _value(self, node: ast.expr, active: Any) -> Value:
        parts: list[Value] = []

        def inner(child: ast.expr, rows: Any = active) -> Value:
            parts.append(self._value(child, rows))
            return parts[-1]

        array = self._array(node, active, inner)
        is_float32 = kind_of(array) == FLOAT if isinstance(node, ast.Name) else any(part.is_float32 for part in parts)
        value = Value(array, _display_text(node), is_literal=isinstance(node, ast.Constant))
        return value._replace(is_float32=is_float32 and value.kind == "float")

    def _array(self, node: ast.expr, active: Any, inner: Any) -> Any:
        """Compute one node as an Arrow array. `inner` evaluates a child node, and remembers it as an operand."""
        match node:
            case ast.Name(name):
                return self.arrays[name] if name in self.arrays else pa.nulls(self.count, pa.large_list(pa.null()))
            case ast.Constant(tuple() as values):
                items = _constants(values)
                return lists(
                    np.arange(self.count + 1) * len(items), items.take(np.tile(np.arange(len(items)), self.count))
                )
            case ast.Constant(value):
                return pa.repeat(_constants((value,))[0], self.count)
            case ast.BoolOp(op, operands):
                undecided = active.copy()
                for operand in operands:
                    undecided &= truth(inner(operand, undecided), undecided) == isinstance(op, ast.And)
                return pa.array(undecided == isinstance(op, ast.And))
            case ast.UnaryOp(ast.Not(), operand):
                return pa.array(~truth(inner(operand), active))
            case ast.UnaryOp(op, operand):
                sign = inner(ast.Constant(-1 if isinstance(op, ast.USub) else 1))
                return functions.arithmetic(ast.Mult, sign, scalar(inner(operand), active), active)
            case ast.BinOp(left, op, right):
                return functions.arithmetic(type(op), scalar(inner(left), active), scalar(inner(right), active), active)
            case ast.Compare(first, ops, others):
                holds = active.copy()
                for comparison, left, right in zip(ops, [first, *others], others, strict=False):
                    holds &= self._compare(comparison, left, right, holds)
                return pa.array(holds)
            case ast.IfExp(test, body, orelse):
                chosen = truth(self._value(test, active), active)
                sides = (
                    scalar(inner(side, rows), rows)
                    for side, rows in ((body, active & chosen), (orelse, active & ~chosen))
                )
                return _if_else(chosen, active, *sides)
            case ast.Subscript(ast.Constant(tuple() as values), index):
                return _indexed_constants(_constants(values), scalar(self._value(index, active), active), active)
            case ast.Subscript(target, index):
                return _indexed(inner(target), scalar(self._value(index, active), active), active)
            case ast.Call(ast.Name(name), [argument, ast.Constant(bytes() as pattern)]) if name in TEXT_TESTS:
                return functions.text_test(name, inner(argument), pattern, active)
            case ast.Call(ast.Name("has"), [argument]):
                return inner(argument).array.is_valid()
            case ast.Call(ast.Name("len"), [argument]):
                return functions.length(inner(argument), active)
            case ast.Call(ast.Name("sum" | "mean" | "min" | "max" as name), [argument]):
                return functions.reduction(name, inner(argument), active)
            case ast.Call(ast.Name("min" | "max" as name), arguments):
                return functions.min_or_max(name, list(map(inner, arguments)), active)
            case ast.Call(ast.Name(name), [argument]):
                return functions.elementwise(name, inner(argument), active)
        raise AssertionError(f"the syntax check let {ast.dump(node)} through")

    def _compare(self, op: ast.cmpop, left_node: ast.expr, right_node: ast.expr, active: Any) -> Any:
        """Return a mask of the records for which one comparison holds. It is false where either side is missing."""
        left_names = class_names(self.types, feature_compared(left_node, op, right_node))
        right_names = class_names(self.types, feature_compared(right_node, op, left_node))
        left = with_class_names(scalar(self._value(left_node, active), active), left_names)
        if isinstance(op, ast.NotEq | ast.NotIn):
            self.missing[left_node] |= active & ~left.valid
        if not isinstance(op, ast.In | ast.NotIn):
            right = with_class_names(scalar(self._value(right_node, active), active), right_names)
            if isinstance(op, ast.NotEq):
                self.missing[right_node] |= active & ~right.valid
            pair = comparable(left, right, active)
            return mask_of(_COMPARISONS[type(op)](*pair)) if pair else False
        if isinstance(right_node, ast.Constant) and isinstance(right_node.value, tuple):
            found, known = _in_constants(left, right_node.value, active), left.valid
        else:
            among = self._value(right_node, active)
            if isinstance(op, ast.NotIn):
                self.missing[right_node] |= active & ~among.valid
            if not among.is_list:
                fail_at(
                    active & among.valid, f"`in` needs a list, and {among.text} is one value; for text, use contains()"
                )
                return False
            among = with_class_names(flat(among), right_names)
            found, known = _in_list(left, among, active), left.valid & among.valid
            if left.is_literal and not right_names and not found.any() and _is_substring(left, among):
                self.notes["in"] = f"`in` compares whole values; to look inside {among.text}, use contains()"
        return known & (found == isinstance(op, ast.In))


def _of_same_kind(values: tuple[Any, ...], left: Value) -> tuple[Any, ...]:
    """Convert literal numbers to the kind of `left`, leaving out those that no value of that kind can equal."""
    if left.kind == "int64":
        return tuple(int(value) for value in values if -(2**63) <= value < 2**63 and value == int(value))
    return tuple(float(value) for value in values if left.is_float32 or value == float(value))


def _in_constants(left: Value, values: tuple[Any, ...], active: Any) -> Any:
    """Evaluate `x in [constants]`. This uses a hash set, so the time for each record doesn't grow with the list."""
    if values and not isinstance(values[0], bytes) and left.kind in ("int64", "float"):
        values = _of_same_kind(values, left)
    constants = _constants(values)
    right = Value(constants, "the list", is_literal=True)
    if len(constants):  # Called only to raise its error if text is compared with numbers.
        comparable(left, right.with_array(pa.repeat(constants[0], len(active))), active)
    if "none" in (left.kind, right.kind) or (left.kind == "bytes") != (right.kind == "bytes"):
        return np.zeros(len(active), bool)
    pair = comparable(left, right, active)
    assert pair
    # Adding zero turns -0.0 into 0.0. The hash set would otherwise treat the two as different.
    return mask_of(pc.is_in(*(pc.add(side, 0.0) if pa.types.is_floating(side.type) else side for side in pair)))


def _in_list(left: Value, among: Value, active: Any) -> Any:
    """Evaluate `x in feature`: for each record, whether its own list in `among` contains its value of `left`."""
    comparable(left, among.with_array(item_at(among.array, np.zeros(len(active), np.int64), active)), active)
    rows = np.repeat(np.arange(len(active)), lengths_of(among.array))
    items = among.with_array(among.array.flatten())
    pair = comparable(left.with_array(left.array.take(rows)), items, np.zeros(len(rows), bool))
    return np.bincount(rows[mask_of(pc.equal(*pair))] if pair else rows[:0], minlength=len(active)) > 0


def _is_substring(literal: Value, among: Value) -> bool:
    """Whether a text literal occurs inside some value of a feature that has at most one value in each record.

    If so, a user whose `in` found nothing probably wanted `contains()`.
    """
    if not literal.kind == among.kind == "bytes" or (lengths_of(among.array) > 1).any():
        return False
    return bool(pc.any(pc.match_substring(among.array.flatten(), literal.array[0].as_py())).as_py())


def _if_else(chosen: Any, active: Any, body: Value, orelse: Value) -> Any:
    """Evaluate `body if condition else orelse`, where the mask `chosen` marks the records that take `body`."""
    kinds = {body.kind, orelse.kind} - {"none"}
    if "bytes" in kinds and len(kinds) > 1:
        fail_at(
            active,
            f"{body.text} is {body.kind} and {orelse.text} is {orelse.kind}, but if and else must give the same kind",
        )
        return pa.nulls(len(active))
    return pc.if_else(chosen, *(as_float64(side) if "float" in kinds else side.array for side in (body, orelse)))


def _indexed(target: Value, index: Value, active: Any) -> Any:
    """Evaluate `target[index]` for each record. An index beyond either end of the list gives a missing value."""
    if not _check_index(index, active):
        return pa.nulls(len(active))
    array = target.array if target.is_list else flat(target).array
    return item_at(array, index.array.fill_null(0).to_numpy(), index.valid)


def _indexed_constants(items: Any, index: Value, active: Any) -> Any:
    """Evaluate `[constants][index]` as a table lookup, without a copy of the list for each record."""
    if not _check_index(index, active):
        return pa.nulls(len(active))
    positions = index.array.fill_null(0).to_numpy()
    positions = np.where(positions < 0, positions + len(items), positions)
    return items.take(pa.array(positions, mask=~index.valid | (positions < 0) | (positions >= len(items))))


def _check_index(index: Value, active: Any) -> bool:
    """Return whether an index is an integer. Any other kind raises `RowError` if an active record has it."""
    if index.kind != "int64":
        fail_at(active & index.valid, f"an index must be an integer, and {index.text} is {index.kind}")
    return index.kind == "int64"
