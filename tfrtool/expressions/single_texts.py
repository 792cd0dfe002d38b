"""`len`, `in` and slices of a single text, which go by its characters.

Every feature is stored as a list, so without a type only the data can show whether it is one text or a list of texts.
The stage judges that by its first records. `Evaluation` notes what it meets as `Sighting`s, and `mistake_in` refuses
the job at its end if a later record showed that judgement to be wrong.
"""

import ast
from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from tfrtool.expressions.syntax import source_text


class Met(Enum):
    """What some records held at a place in the expression."""

    ONE_TEXT = auto()  # A list of exactly one bytes value, which was taken as a text.
    LIST = auto()  # A list of another length.
    CUT_CHARACTER = auto()  # UTF-8 that a slice of bytes spoilt, in a result that is stored.
    BINARY = auto()  # Bytes that were not UTF-8 before the slice.


class Sighting(NamedTuple):
    operand: str  # The feature that is measured, searched or sliced, or the source text of a slice's operand.
    met: Met


def feature_behind(node: ast.expr) -> str | None:
    """The feature's name, if a node is a feature, or has a value for each of a feature's, as `lower(text)` does."""
    match node:
        case ast.Name(name):
            return name
        case ast.Call(ast.Name("lower" | "upper" | "strip" | "replace" | "str" | "coalesce"), [first, *_]):
            return feature_behind(first)
    return None


def is_item(node: ast.expr) -> bool:
    """Whether a node picks one item of a list, as `x[0]` does. `len` and slices of such a text go by its bytes."""
    return isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice)


def _list_operands(tree: ast.expr) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("len"), [operand]) | ast.Subscript(operand, ast.Slice()):
                yield operand
            case ast.Compare(_, ops, others):
                yield from (other for op, other in zip(ops, others, strict=True) if isinstance(op, ast.In | ast.NotIn))


def texts_or_lists(tree: ast.expr) -> frozenset[str]:
    """The features of which an expression takes `len`, `in` or a slice."""
    return frozenset(filter(None, map(feature_behind, _list_operands(tree))))


def features_that_met(met: Met, sightings: Collection[object]) -> set[str]:
    return {sighting.operand for sighting in sightings if isinstance(sighting, Sighting) and sighting.met is met}


def mistake_in(tree: ast.expr, sightings: Collection[object]) -> str | None:
    """Describe the first mistake that the sightings show, if any."""
    if both := features_that_met(Met.ONE_TEXT, sightings) & features_that_met(Met.LIST, sightings):
        x = source_text(ast.Name(min(both)))
        return (
            f"{x} was taken for a single text, but is a list in other records; "
            f"for the list, write values({x}); for its texts as one, write join({x})"
        )
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
            text = source_text(node.value)
            if Sighting(text, Met.CUT_CHARACTER) in sightings and Sighting(text, Met.BINARY) not in sightings:
                return (
                    f"{source_text(node)} counts bytes, and cuts through a character; to count characters, write "
                    f"join({text})[{source_text(node.slice)}]"
                )
    return None
