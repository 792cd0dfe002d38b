"""Answers questions about a parsed expression without evaluating it, and so without importing NumPy or Arrow."""

import ast
from collections.abc import Iterator

from tfrtool.kernel.values import Comparison, Order

_ACCEPTED_ORDERS = {
    ast.Eq: Order.EQUAL,
    ast.NotEq: Order.LESS | Order.GREATER | Order.UNORDERED,
    ast.Lt: Order.LESS,
    ast.LtE: Order.LESS | Order.EQUAL,
    ast.Gt: Order.GREATER,
    ast.GtE: Order.GREATER | Order.EQUAL,
}
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


def _as_comparison(left: ast.expr, op: type[ast.cmpop], right: ast.expr) -> Comparison | None:
    if isinstance(left, ast.Constant):
        left, op, right = right, _MIRRORED.get(op, op), left
    if not (op in _ACCEPTED_ORDERS and isinstance(left, ast.Name) and isinstance(right, ast.Constant)):
        return None
    constant = right.value
    if isinstance(constant, bytes) or (isinstance(constant, int | float) and abs(constant) < 2**53):
        # `!=` is true for a missing value, but `kernel.compare` passes no record without one.
        return Comparison(left.id, _ACCEPTED_ORDERS[op], constant, needs_value=op is ast.NotEq)
    return None


def plain_comparisons(tree: ast.expr) -> list[Comparison]:
    """If an expression only compares features with constants, joined by `and`, return those comparisons.

    `label == 1 and 0 <= score < 0.5` has three. Any other kind of expression gives an empty list.
    """
    match tree:
        case ast.BoolOp(ast.And(), operands):
            parts = list(map(plain_comparisons, operands))
            return [comparison for part in parts for comparison in part] if all(parts) else []
        case ast.Compare(first, ops, others):
            found = list(map(_as_comparison, [first, *others], map(type, ops), others))
            return list(filter(None, found)) if all(found) else []
    return []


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
