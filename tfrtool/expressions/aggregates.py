"""Parses an expression about a whole data set, such as `mean(len(tokens)) > 100 and count() >= 1000`."""

from __future__ import annotations

import ast
from copy import deepcopy
from typing import TypeGuard

from tfrtool.expressions.syntax import FUNCTIONS, Expression, source_text

AGGREGATES = ("count", "sum", "mean", "std", "min", "max")


def _is_aggregate(node: ast.AST) -> TypeGuard[ast.Call]:
    """With several arguments, `min` and `max` only choose among those."""
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in AGGREGATES and len(node.args) < 2


def replaced(tree: ast.expr, replacements: dict[str, ast.expr]) -> ast.expr:
    """Return a copy of a tree in which the outermost aggregates are replaced, going by their source text."""

    class Replace(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            return replacements[source_text(node)] if _is_aggregate(node) else self.generic_visit(node)

    result: ast.expr = Replace().visit(deepcopy(tree))
    return result


class AggregateExpression(Expression):
    """An expression in which the outermost `sum`, `mean`, `min` and `max` go over all records, as `count` and `std` do.

    `aggregates` has those calls, by their source text. Inside them is an ordinary expression about one record.
    """

    functions = (*FUNCTIONS, "count", "std")

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.aggregates: dict[str, ast.Call] = {}
        self._find_aggregates(self.tree)

    def _call(self, name: str, arguments: list[ast.expr]) -> ast.expr:
        if name != "count":
            return super()._call(name, arguments)
        if arguments:
            raise self._error("count() takes nothing; to count some records, write sum(label == 1) or sum(has(score))")
        return ast.Call(ast.Name(name), [], [])

    def _find_aggregates(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            name = source_text(node)
            raise self._error(
                f"{name} has a value in each record, and --expect tests the whole data set; put it in an aggregate, "
                f"as in mean({name}), or test each record with --assert"
            )
        if not _is_aggregate(node):
            for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
                self._find_aggregates(child)
            return
        if node.keywords:
            raise self._error("an aggregate over the data set has no axis; pick a position, as in mean(x[..., 0])")
        for inner in (inner for argument in node.args for inner in ast.walk(argument)):
            match inner:
                case ast.Call(ast.Name("count" | "std" as name)):
                    raise self._error(f"{name}() goes over the whole data set, so it can't be inside another aggregate")
        self.aggregates[source_text(node)] = node
