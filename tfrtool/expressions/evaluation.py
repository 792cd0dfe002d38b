"""Evaluates a parsed expression for all the records of a chunk at once.

Each node is computed for the whole chunk, so `and`, `or` and `if` can't skip an operand as Python does. Instead, a
`Needed` marks the records and items for which Python would have evaluated the node, and only those can raise an error.
That makes `n != 0 and 10 // n > 1` safe. A NumPy mask called `active` does the same for single values.
"""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.chunks.chunk import Chunk
from tfrtool.expressions import functions, maths, shapes, text, whole_lists
from tfrtool.expressions.classes import class_names, with_class_names
from tfrtool.expressions.hashing import hash_of
from tfrtool.expressions.inspection import feature_compared
from tfrtool.expressions.items import Needed, Operation, combine, convert, repeated, restricted, without_items
from tfrtool.expressions.result_types import is_encoded_numbers
from tfrtool.expressions.single_texts import Met, Sighting, feature_behind, is_item
from tfrtool.expressions.syntax import (
    CONVERSIONS,
    NUMBER_FUNCTIONS,
    REDUCTIONS,
    TEXT_FUNCTIONS,
    TEXT_TESTS,
    axes_of,
    index_parts,
    listed_positions,
    source_text,
)
from tfrtool.expressions.typed_features import typed_value
from tfrtool.expressions.values import (
    LONG_TEXT,
    Shape,
    Value,
    alike_integers,
    as_float64,
    as_integers,
    bytes_of,
    comparable,
    fail_at,
    flat,
    item_at,
    mask_of,
    only,
    scalar,
    texts_from,
    truth,
    with_items,
)
from tfrtool.expressions.vocabulary import Vocabulary
from tfrtool.features.arrow import TYPES, is_feature_list, kind_of, lengths_of, lists, validity
from tfrtool.features.ragged import count_true
from tfrtool.kernel.values import INT64, KIND_NAMES, NONE
from tfrtool.types.feature_type import Types
from tfrtool.types.unsigned import is_uint64

_COMPARISONS = {
    ast.Eq: pc.equal,
    ast.NotEq: pc.not_equal,
    ast.Lt: pc.less,
    ast.LtE: pc.less_equal,
    ast.Gt: pc.greater,
    ast.GtE: pc.greater_equal,
}


def _constants(values: tuple[Any, ...]) -> Any:
    """Convert literal values to one Arrow array, of float64 if any of them is a float."""
    types = set(map(type, values))
    if float in types:
        return pa.array(map(float, values), pa.float64())
    if bytes in types:
        return pa.array(values, pa.large_binary())
    if not values:
        return pa.array([], pa.null())
    return pa.array(map(int, values), pa.int64() if max(values) < 2**63 else pa.uint64())


_source_text = lru_cache(1024)(source_text)


@lru_cache(1024)
def _display_text(node: ast.expr) -> str:
    """Return how error messages refer to a node: its source text, or "the value" if that text is long."""
    source = source_text(node)
    return source if len(source) < 60 or isinstance(node, ast.Name) else LONG_TEXT


_seconds_at = lru_cache(1024)(text.seconds_at)


def _negated_tests(node: ast.expr, is_negated: bool = False) -> Iterator[ast.expr]:
    """Yield the tests in a condition that stand under an odd number of `not`s."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _negated_tests(operand, not is_negated)
        case ast.BoolOp(_, operands) | ast.Call(ast.Name("any" | "all"), operands):
            for operand in operands:
                yield from _negated_tests(operand, is_negated)
        case _ if is_negated:
            yield node


def _true_if_missing(value: Value, active: Any) -> Any:
    return pa.array(truth(value, active) | ~value.valid)


class Evaluation:
    """Evaluates expressions on the records of one chunk.

    `arrays` holds each stored feature of `records` as an Arrow array, and a name that it lacks is missing from every
    record. Only the records in the mask `rows` count, and the results for the others mean nothing. A record for which
    the expression can't be computed raises `RowError`. `vocabularies` are the files that `lookup` reads, by path.
    `known_lists` are features without a type that are lists in other records, and so are no single texts. With
    `missing_fails`, `!=`, `not in` and `not` are false for a missing value. What `single_texts` needs to know is kept
    in `sightings`.
    """

    def __init__(
        self,
        records: Chunk,
        arrays: Mapping[str, Any],
        rows: Any,
        types: Types,
        vocabularies: Mapping[str, Vocabulary],
        known_lists: Collection[str] = (),
        missing_fails: bool = False,
    ) -> None:
        self.records, self.arrays, self.rows, self.count = records, arrays, rows, len(rows)
        self.types, self.vocabularies, self.known_lists = types, vocabularies, known_lists
        self.missing_fails = missing_fails
        self._features: dict[str, Value] = {}  # Those that have been decoded.
        self._item_names: Collection[str] = ()  # The features whose items `item_mask` tests.
        self._negated: set[ast.expr] = set()  # Tests that are true for a missing value, so that their `not` is false.
        self.sightings: set[Sighting] = set()
        self._byte_slices: list[tuple[str, Any, Any]] = []  # For each: the operand's text, its values and the result.

    def mask(self, tree: ast.expr) -> Any:
        """Evaluate an expression as a condition, and return a NumPy mask of the records for which it is true."""
        self._negated = set(_negated_tests(tree)) if self.missing_fails else set()
        return truth(self._value(tree, Needed(self.rows)), self.rows)

    def item_mask(self, tree: ast.expr, counts: Any, names: Collection[str]) -> Any:
        """Evaluate an expression as a condition on the items of the features `names`. Each record has `counts` items.

        Return a NumPy mask of all the records' items in order. One answer for a record applies to all its items.
        """
        self._item_names = names
        value = self._value(tree, Needed(self.rows))
        answers = restricted(flat(value), self.rows)
        lengths = lengths_of(answers.array)
        advice = "; for one answer for each item, use any() or all()" if value.rank > 1 else ""
        fail_at(
            (lengths > 1) & (lengths != counts),
            lambda row: f"the test gives {lengths[row]:,} answers, but the number of items is {counts[row]:,}{advice}",
        )
        return truth(repeated(answers, counts), np.ones(counts.sum(), bool))

    def feature(self, tree: ast.expr) -> Value:
        """Evaluate an expression whose result is to be stored."""
        value = self._value(tree, Needed(self.rows))
        if value.kind == "bytes":
            self._see_byte_slices(only(flat(value).array, self.rows).flatten())
        return value

    def _see_byte_slices(self, results: Any) -> None:
        """Note whether the slices of single texts took UTF-8, and whether they spoilt it in the `results` to store."""
        for operand, whole, part in self._byte_slices:
            if not _is_utf8(whole):
                self.sightings.add(Sighting(operand, Met.BINARY))
            elif not (_is_utf8(part) or _is_utf8(results)):
                self.sightings.add(Sighting(operand, Met.CUT_CHARACTER))

    def _text_or_list(self, node: ast.expr, value: Value) -> Value:
        """Return the operand of `len`, `in` or a slice, which is marked `is_single` if its feature is one text."""
        name = feature_behind(node)
        if not value.is_list or value.rank != 1 or value.kind not in ("bytes", "none") or value.is_one_text:
            return value
        if name is None or name in self.types or name in self.known_lists:
            return value
        stored = self._stored(name)
        lengths = lengths_of(stored)[validity(stored)]
        if is_feature_list(stored) or (lengths != 1).any():
            self.sightings.add(Sighting(name, Met.LIST))
            return value
        if len(lengths) or value.kind == "bytes":
            self.sightings.add(Sighting(name, Met.ONE_TEXT))
        return value._replace(is_single=True)

    def _stored(self, name: str) -> Any:
        """Return a feature's array, which is all null if no record has the feature."""
        array = self.arrays[name] if name in self.arrays else pa.nulls(self.count, pa.large_list(pa.null()))
        if name in self.types and kind_of(array) == NONE:
            array = with_items(array, TYPES[KIND_NAMES.index(self.types[name].kind)])
        return with_items(array, pa.uint64()) if is_uint64(self.types, name) and kind_of(array) == INT64 else array

    def _feature(self, name: str) -> Value:
        if name not in self._features:
            stored = self._stored(name)
            value = (
                typed_value(self.records, name, self.types[name], stored) if name in self.types else Value(stored, "")
            )
            self._features[name] = value._replace(by_item=name in self._item_names and value.rank > 0)
        return self._features[name]

    def _is_encoded(self, name: str) -> bool:
        return name in self.types and is_encoded_numbers(self.types[name])

    def _for_each_record(self, constant: Any) -> Any:
        return pa.repeat(_constants((constant,))[0], self.count)

    def _position(self, node: ast.expr, needed: Needed) -> Value:
        """Compute an index, or a bound of a slice."""
        return as_integers(self._value(node, needed), False, needed.rows)

    def _value(self, node: ast.expr, needed: Needed) -> Value:
        parts: list[Value] = []

        def inner(child: ast.expr, needed: Needed = needed) -> Value:
            parts.append(self._value(child, needed))
            return parts[-1]

        value = (
            self._by_item(node, needed, inner)
            or self._by_axis(node, Needed(needed.rows), inner)
            or Value(self._by_record(node, needed.rows, inner), "")
        )
        if node in self._negated:
            value = shapes.broadcast(_true_if_missing, [value._replace(text=_display_text(node))], needed)
        is_float32 = isinstance(node, ast.Name) or any(part.is_float32 for part in parts)
        return value._replace(
            text=_display_text(node),
            is_float32=is_float32 and value.kind == "float",
            is_float64=(value.is_float64 or any(part.is_float64 for part in parts)) and value.kind == "float",
            is_literal=isinstance(node, ast.Constant),
        )

    def _by_item(self, node: ast.expr, needed: Needed, inner: Any) -> Value | None:
        """Compute a node that works item by item, or return None for any other.

        `inner` evaluates a child node, and remembers it as an operand.
        """
        match node:
            case ast.BoolOp(op, operands):
                return self._logic(isinstance(op, ast.And), [partial(inner, operand) for operand in operands], needed)
            case ast.UnaryOp(ast.Not(), operand):
                return shapes.broadcast(_not, [inner(operand)], needed)
            case ast.UnaryOp(op, operand):
                sign = Value(self._for_each_record(-1 if isinstance(op, ast.USub) else 1), "the sign")
                return shapes.broadcast(partial(functions.arithmetic, ast.Mult), [sign, inner(operand)], needed)
            case ast.BinOp(left, op, right):
                return shapes.computed(partial(functions.arithmetic, type(op)), [inner(left), inner(right)], needed)
            case ast.Compare(first, ops, others):
                compare = partial(self._compare, node in self._negated)
                tests = [partial(compare, *test) for test in zip(ops, [first, *others], others, strict=False)]
                return tests[0](needed) if len(tests) == 1 else self._logic(True, tests, needed)
            case ast.IfExp(test, body, orelse):
                return self._choice(self._value(test, needed), partial(inner, body), partial(inner, orelse), needed)
            case ast.Subscript(ast.Constant(tuple() as values), index) if not isinstance(index, ast.Slice | ast.Tuple):
                operation = partial(_indexed_constants, _constants(values))
                return shapes.broadcast(operation, [self._position(index, needed)], needed)
            case ast.Call(ast.Name(name), [argument, ast.Constant(bytes() as pattern)]) if name in TEXT_TESTS:
                text_test = partial(functions.text_test, name, pattern, node in self._negated)
                return shapes.broadcast(text_test, [inner(argument)], needed)
            case ast.Call(ast.Name("min" | "max" as name), [_, _, *_] as arguments):
                return shapes.computed(partial(functions.min_or_max, name), list(map(inner, arguments)), needed)
            case ast.Call(ast.Name("clip"), [argument, *limits]):
                value, low, high = inner(argument), *(inner(limit, Needed(needed.rows)) for limit in limits)
                if value.shape or any(limit.shape or (limit.is_literal and limit.rank) for limit in (low, high)):
                    return shapes.computed(maths.clip, [value, low, high], needed)
                return convert(maths.clip, value, [low, high], needed)
            case ast.Call(ast.Name("hash"), [ast.Name(name)]) if self._is_encoded(name):
                # The result must be the same with and without the type.
                return convert(hash_of, Value(self._stored(name), name), [], needed)
            case ast.Call(ast.Name(name), [argument, *more]) if function := self._item_function(name, argument, more):
                operation, others = function
                value = shapes.arranged(inner(argument))
                value = convert(operation, value, [inner(other, Needed(needed.rows)) for other in others], needed)
                if name in ("split", "chars"):
                    return Value(whole_lists.merge_innermost(value.array), "")
                return value
        return None

    def _item_function(self, name: str, first: ast.expr, more: list[Any]) -> tuple[Operation, list[ast.expr]] | None:
        """If a function converts each item of its first argument, return it and the other arguments to evaluate."""
        if name in CONVERSIONS:
            return partial(functions.elementwise, name), []
        if name in NUMBER_FUNCTIONS:
            return partial(maths.round_to, more[0].value) if more else partial(maths.of_number, name), []
        if name in TEXT_FUNCTIONS or (name == "time" and not _is_quoted_text(first)):
            return partial(text.of_text, name, [constant.value for constant in more]), []
        if name == "lookup":
            lookup = self.vocabularies[os.fsdecode(more[0].value)].lookup
            return lookup if more[1:] else lambda value, active: lookup(value, None, active), more[1:]
        return (hash_of, []) if name == "hash" else None

    def _by_axis(self, node: ast.expr, needed: Needed, inner: Any) -> Value | None:
        """Compute a node that takes its operands whole and whose result may have a shape, or return None for any other.

        In `--keep-items`, where each item has several values, `len`, an index and a reduction apply to each item,
        unless they name the axes.
        """
        active = needed.rows
        match node:
            case ast.Name(name):
                return self._feature(name)
            case ast.Constant(tuple() as values):
                items = _constants(values)
                copies = items.take(np.tile(np.arange(len(items)), self.count))
                array = lists(np.arange(self.count + 1) * len(items), copies)
                is_array = self.types and len(items)  # Beside typed features, it broadcasts as one of them does.
                return Value(array, "", shape=Shape((lengths_of(array),), validity(array)) if is_array else None)
            case ast.Subscript(target, index):
                return self._subscript(target, inner(target, needed), index, active)
            case ast.Call(ast.Name("len"), [ast.Name(name)]) if (
                self._is_encoded(name) and self.types[name].sequence_axes and name not in self._item_names
            ):
                return Value(pa.array(lengths_of(self._stored(name))), "")  # The items need no decoding.
            case ast.Call(ast.Name("len"), [argument]):
                return self._length(argument, self._text_or_list(argument, inner(argument, needed)), active)
            case ast.Call(ast.Name("values"), [argument]):
                value = shapes.arranged(inner(argument, needed))
                array = value.array if value.is_list and value.no_items is None else whole_lists.as_list(value).array
                return value._replace(array=array, no_items=None, is_single=False)
            case ast.Call(ast.Name(name), [argument]) if name in REDUCTIONS:
                return _reduced(name, inner(argument, needed), axes_of(node), active)
            case ast.Call(ast.Name("concat"), arguments):
                parts = [shapes.arranged(inner(argument, needed)) for argument in arguments]
                array = whole_lists.concat(parts, active)
                is_typed = any(part.shape for part in parts)
                return Value(array, "", shape=shapes.concatenated_shape(parts, array, active) if is_typed else None)
            case ast.Call(ast.Name("coalesce"), arguments):
                return _coalesce([partial(inner, argument) for argument in arguments], active)
        return None

    def _by_record(self, node: ast.expr, active: Any, inner: Any) -> Any:
        """Compute any other node as an Arrow array."""
        needed = Needed(active)
        match node:
            case ast.Constant(value):
                return self._for_each_record(value)
            case ast.Call(ast.Name("time"), [ast.Constant(bytes() as date)]):
                return self._for_each_record(_seconds_at(date))
            case ast.Call(ast.Name("has"), [ast.Name(name)]):
                return self._stored(name).is_valid()
            case ast.Call(ast.Name("join"), [argument, *separator]):
                between = separator[0].value if separator else b""  # type: ignore[attr-defined]
                return whole_lists.join(shapes.arranged(inner(argument, needed)), between, active)
        raise AssertionError(f"the syntax check let {ast.dump(node)} through")

    def _length(self, node: ast.expr, value: Value, active: Any) -> Value:
        if value.by_item and value.rank > 1:
            return shapes.item_lengths(value, active)
        if not value.is_one_text:
            return Value(functions.length(value if value.shape else shapes.arranged(value), active), "")
        value = scalar(value, active, "len() of joined or chosen text counts the characters of one value")
        counts = pc.binary_length(value.array).fill_null(0) if is_item(node) else text.character_counts(value, active)
        return Value(counts, "")

    def _index(self, part: ast.expr | None, active: Any) -> tuple[shapes.Index, bool]:
        """Compute one part of an index. Also return whether it has integers, which it lacks if they are all missing."""
        if part is None:
            return None, True
        if positions := listed_positions(part):
            return positions, True
        if not isinstance(part, ast.Slice):
            position = scalar(self._position(part, Needed(active)), active)
            return position, _check_index(position, active)
        start, stop = (
            scalar(self._position(end, Needed(active)), active) if end else None for end in (part.lower, part.upper)
        )
        are_integers = [_check_index(bound, active) for bound in (start, stop) if bound]  # Either may raise.
        step = part.step.value if isinstance(part.step, ast.Constant) else 1
        assert isinstance(step, int)
        return shapes.Slice(start, stop, step), all(are_integers)

    def _subscript(self, node: ast.expr, target: Value, index: ast.expr, active: Any) -> Value:
        """Compute an index or a slice. One beyond either end of a list gives a missing value."""
        parts = index_parts(index, target.rank)
        names_items = len(parts) > 1 and isinstance(parts[0], ast.Slice)
        if target.by_item and target.rank > 1 and not names_items:
            parts = [ast.Slice(), *index_parts(index, target.rank - 1)]
        found = [self._index(part, active) for part in parts]
        if not all(has_integers for _, has_integers in found):
            return Value(pa.nulls(self.count), "")
        indexes = [index for index, _ in found]
        if target.shape or isinstance(index, ast.Tuple) or len(parts) > 1 or listed_positions(index):
            return shapes.indexed(target, indexes, active)
        target = shapes.arranged(target)
        array = target.array if target.is_list else flat(target).array
        if isinstance(first := indexes[0], Value):
            return Value(item_at(array, first.array.fill_null(0).to_numpy(), first.valid), "")
        assert isinstance(first, shapes.Slice)
        if not (target := self._text_or_list(node, target)).is_one_text:
            return Value(whole_lists.sliced(array, *first), "", is_single=target.is_single and target.kind == "none")
        whole = scalar(target, active)
        if not is_item(node):
            characters = whole_lists.sliced(text.characters(whole, active), *first)
            return Value(whole_lists.join(Value(characters, ""), b"", active), "")
        result = texts_from(whole_lists.sliced(bytes_of(whole.array), *first))
        self._byte_slices.append((_source_text(node), only(whole.array, active), only(result, active)))
        return Value(result, "")

    def _logic(self, is_and: bool, operands: Sequence[Callable[[Needed], Value]], needed: Needed) -> Value:
        """Compute `and` or `or`, item by item. Each operand is evaluated where earlier ones left the result open."""

        def merge(earlier: Value, later: Value, active: Any) -> Any:
            return pa.array((np.logical_and if is_and else np.logical_or)(truth(earlier, active), truth(later, active)))

        result, undecided = Value(pa.array(np.full(self.count, is_and)), ""), needed
        # The result has no items where it depends on lists, and none of those has any.
        uses_lists, has_items, any_list = np.zeros(self.count, bool), np.zeros(self.count, bool), False
        is_single = True
        for operand in operands:
            value = operand(undecided)
            if (no_items := without_items(value)) is not None:
                any_list = True
                uses_lists |= undecided.rows
                has_items |= undecided.rows & ~no_items
            if any(side.is_list or side.shape or side.steps is not None for side in (value, result)):
                result = shapes.broadcast(merge, [result, restricted(value, undecided.rows)], needed)
            else:
                result = result.with_array(merge(result, value, undecided.rows))
            is_single = is_single and not value.rank
            result = result._replace(text=value.text, is_single=is_single)
            undecided = needed.where(result, is_and)
        return result._replace(no_items=uses_lists & ~has_items if any_list else None)

    def _choice(self, test: Value, body: Any, orelse: Any, needed: Needed) -> Value:
        """Compute `body if test else orelse`. One answer chooses a whole list, and several choose item by item."""
        answers = shapes.broadcast(lambda value, active: pa.array(truth(value, active)), [test], needed)
        answers, masks = answers._replace(text=test.text), [needed.where(answers, answer) for answer in (True, False)]
        sides, shape = [body(masks[0]), orelse(masks[1])], None
        all_steps = list(map(shapes.step_lengths, sides))
        if not test.shape and not answers.is_list and any(side.shape for side in sides):
            *sides, shape = shapes.alike_branches(sides[0], sides[1], masks[0].rows, needed.rows)
        operands, chosen_steps = [answers], [answers.steps]
        for value, chosen, steps in zip(sides, masks, all_steps, strict=True):
            no_items = without_items(value)
            no_items = None if no_items is None else no_items & chosen.rows
            operands.append(restricted(value, chosen.rows)._replace(no_items=no_items))
            chosen_steps.append(None if steps is None else only(steps, chosen.rows))
        if shape:
            by_item = any(side.by_item for side in sides)
            result = combine(_if_else, operands, needed)._replace(shape=shape, by_item=by_item)
        else:
            result = shapes.broadcast(_if_else, operands, needed)
        return result._replace(steps=shapes.first_steps([*chosen_steps, *all_steps]))

    def _compare(
        self, is_negated: bool, op: ast.cmpop, left_node: ast.expr, right_node: ast.expr, needed: Needed
    ) -> Value:
        """Compute one comparison. Where either side is missing, `==`, `in` and the orderings are false."""
        left_names = class_names(self.types, feature_compared(left_node, op, right_node))
        right_names = class_names(self.types, feature_compared(right_node, op, left_node))
        left = self._value(left_node, needed)
        if_missing = is_negated if self.missing_fails else isinstance(op, ast.NotEq | ast.NotIn)

        def compare(left: Value, right: Value, active: Any) -> Any:
            pair = comparable(with_class_names(left, left_names), with_class_names(right, right_names), active)
            return _COMPARISONS[type(op)](*pair).fill_null(if_missing) if pair else pa.repeat(if_missing, len(active))

        def search(constants: tuple[Any, ...], left: Value, active: Any) -> Any:
            found = _in_constants(with_class_names(left, left_names), constants, active)
            return pa.array(np.where(left.valid, found == isinstance(op, ast.In), if_missing))

        if not isinstance(op, ast.In | ast.NotIn):
            right = self._value(right_node, needed)
            result = shapes.broadcast(compare, [left, right], needed)
        elif isinstance(right_node, ast.Constant) and isinstance(right_node.value, tuple):
            result = shapes.broadcast(partial(search, right_node.value), [left], needed)
        else:
            result = self._membership(op, left_node, left, left_names, right_node, right_names, if_missing, needed)
        return result._replace(text=left.text)

    def _membership(
        self,
        op: ast.cmpop,
        left_node: ast.expr,
        left: Value,
        left_names: Any,
        right_node: ast.expr,
        right_names: Any,
        if_missing: bool,
        needed: Needed,
    ) -> Value:
        """Compute `left in right` or `left not in right`, where each record has its own list on the right."""
        active = needed.rows
        among = self._text_or_list(right_node, shapes.arranged(self._value(right_node, Needed(active))))
        if among.is_one_text:
            among, no_items = scalar(among, active), without_items(left)
            left = scalar(left, active, "`in` looks for one text in another")
            answers = np.where(
                left.valid & among.valid, text.has_part(among, left, active) == isinstance(op, ast.In), if_missing
            )
            return Value(pa.array(answers), "", no_items=no_items, is_single=not left.rank)
        if not (among.is_list or among.no_items is not None):
            fail_at(active & among.valid, f"`in` needs a list or a text, and {among.text} is one number")
            return Value(pa.repeat(if_missing, self.count), "")
        if among.by_item and among.rank > 1:
            equal = self._compare(False, ast.Eq(), left_node, right_node, needed)
            found = _reduced("any", equal, None, active)
            return found if isinstance(op, ast.In) else shapes.broadcast(_not, [found], needed)
        among = flat(among)
        if pa.types.is_boolean(among.array.type.value_type):
            among = among.with_array(among.array.cast(pa.large_list(pa.int64())))
        among, no_items = with_class_names(among, right_names), without_items(left)
        left = with_class_names(
            scalar(left, active, "`in` looks for one value, unless the list is written out"), left_names
        )
        found = _in_list(left, among, active)
        answers = np.where(left.valid & among.valid, found == isinstance(op, ast.In), if_missing)
        return Value(pa.array(answers), "", no_items=no_items, is_single=not left.rank)


def _not(value: Value, active: Any) -> Any:
    return pa.array(~truth(value, active))


def _reduced(name: str, value: Value, axes: Sequence[int] | None, active: Any) -> Value:
    """Compute one of `REDUCTIONS`, along some axes or over all the values."""

    def reduction(lists: Value, active: Any) -> Any:
        if name in ("any", "all"):
            return whole_lists.any_or_all(name, lists)
        return functions.reduction(name, lists, active)

    if axes is None and value.by_item and value.rank > 1:
        axes = range(1, value.rank)
    if axes is None:
        return Value(reduction(shapes.arranged(value), active), "")
    return shapes.reduced(reduction, value, axes, active)


def _coalesce(arguments: Sequence[Callable[[Needed], Value]], active: Any) -> Value:
    """Compute `coalesce`. Each argument is evaluated for the records in which the earlier ones have no value."""
    choices, undecided, is_single = [], active, True
    for argument in arguments:
        value = shapes.arranged(argument(Needed(undecided)))
        choice, is_single = whole_lists.as_list(value), is_single and not value.rank
        # The last argument is taken even if it is empty, so that an empty list can be the default.
        chosen = undecided if argument is arguments[-1] else undecided & (lengths_of(choice.array) > 0)
        choices.append(choice.with_array(only(choice.array, chosen)))
        undecided = undecided & ~chosen
    array = whole_lists.concat(choices, active, "coalesce")
    shape = Shape((lengths_of(array),), validity(array)) if any(choice.shape for choice in choices) else None
    return Value(
        array,
        "",
        is_single=is_single,
        shape=shape,
        by_item=all(choice.rank < 2 for choice in choices) and any(choice.by_item for choice in choices),
    )


def _is_quoted_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, bytes)


def _is_utf8(values: Any) -> bool:
    try:
        values.cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def _of_same_kind(values: tuple[Any, ...], left: Value) -> tuple[Any, ...]:
    """Convert literal numbers to the kind of `left`, leaving out those that no value of that kind can equal."""
    if left.kind == "int64":
        least = 0 if left.is_uint64 else -(2**63)
        return tuple(int(value) for value in values if least <= value < least + 2**64 and value == int(value))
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
    if not pair:
        return np.zeros(len(active), bool)
    return count_true(mask_of(pc.equal(*pair)), lengths_of(among.array)) > 0


def _if_else(test: Value, body: Value, orelse: Value, active: Any) -> Any:
    """Evaluate `body if test else orelse` for single values."""
    kinds = {body.kind, orelse.kind} - {"none"}
    if "bytes" in kinds and len(kinds) > 1:
        fail_at(
            active,
            f"{body.text} is {body.kind} and {orelse.text} is {orelse.kind}, but if and else must give the same kind",
        )
        return pa.nulls(len(active))
    chosen = truth(test, active)
    if body.is_uint64 or orelse.is_uint64:  # A negative number is an error only where it is chosen.
        sides = body.with_array(only(body.array, chosen)), orelse.with_array(only(orelse.array, ~chosen))
        body, orelse = alike_integers(sides, active)
    return pc.if_else(chosen, *(as_float64(side) if "float" in kinds else side.array for side in (body, orelse)))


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
