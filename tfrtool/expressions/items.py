"""Applies an operation on single values to lists, item by item.

The items of all the records are laid end to end, and the operation is called once, as if each item were a record.

An operator takes an empty list for a missing value, while a function such as `log` or `lookup` leaves it empty. Both
keep a feature list's steps, and a list such as `[1, 2, 3]` goes with each step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool.expressions.values import RowError, Value, fail_at, flat, only, row_of, scalar, truth
from tfrtool.features.arrow import lengths_of, lists, validity
from tfrtool.features.ragged import count_true, offsets_of, ranks_in

# Takes a `Value` of single values for each operand, and then the mask `active`. Returns an Arrow array.
Operation = Callable[..., Any]


class Needed(NamedTuple):
    """The records, and the items of their lists, whose results are used. Only those can raise an error.

    In `h != 0 and w // h > 1`, the division is needed only for the items that pass the first test.
    """

    rows: Any  # A mask of the records.
    lengths: Any = None  # If an earlier test gave several answers: how many it gave for each record.
    items: Any = None  # A mask with an entry for each of those answers.

    def of_items(self, lengths: Any) -> Any:
        """Return a mask with an entry for each item of lists that have these lengths."""
        mask = np.repeat(self.rows, lengths)
        if self.lengths is not None:
            alike = self.lengths == lengths
            mask[np.repeat(alike, lengths)] &= self.items[np.repeat(alike, self.lengths)]
        return mask

    def where(self, test: Value, answer: bool = True) -> Needed:
        """Return the part of these records and items for which `test`, a result of `combine`, gives `answer`."""
        if not test.is_list:
            return self._replace(rows=self.rows & (truth(test, self.rows) == answer))
        lengths = lengths_of(test.array)
        items = self.of_items(lengths) & (item_truths(test) == answer)
        several = lengths > 1
        rows = count_true(items, lengths) > 0
        if self.lengths is None:
            return Needed(rows, lengths, items)
        # A record for which this test gave one answer keeps the items that earlier tests left it.
        merged_lengths = np.where(several, lengths, self.lengths)
        merged = np.empty(merged_lengths.sum(), bool)
        is_new = np.repeat(several, merged_lengths)
        merged[is_new] = items[np.repeat(several, lengths)]
        merged[~is_new] = self.items[np.repeat(~several, self.lengths)]
        return Needed(rows, merged_lengths, merged)


def item_truths(value: Value) -> Any:
    """Return a mask that says, for each item of a value's flat lists, whether it is true."""
    items = value.array.flatten()
    return truth(value.with_array(items), np.ones(len(items), bool))


def without_items(value: Value) -> Any:
    """Return a mask of the records in which a list, or a result computed from lists, has no items.

    For a single value, such as `x[0]`, return None.
    """
    if value.no_items is not None or not value.is_list:
        return value.no_items
    return lengths_of(flat(value).array) == 0


def restricted(value: Value, rows: Any) -> Value:
    """Leave out the lists of the records that are not in the mask `rows`, so that their lengths don't count."""
    return value.with_array(only(value.array, rows)) if value.is_list else value


def _on_items(operation: Operation, operands: Sequence[Value], lengths: Any, needed: Needed) -> tuple[Any, Any]:
    """Call an operation on items that are laid end to end.

    Return its result, and a mask of the needed records in which no needed item is missing from that result.
    """
    active = needed.of_items(lengths)
    try:
        result = operation(*(scalar(operand, active) for operand in operands), active)
    except RowError as error:
        raise RowError(row_of(error.row, lengths), error.message) from None
    if not result.null_count:
        return result, needed.rows
    return result, needed.rows & (count_true(active & ~validity(result), lengths) == 0)


def repeated(value: Value, lengths: Any) -> Value:
    """Give a value one item for each item of lists that have these lengths.

    A single value or a list of one is repeated, and an empty or missing list gives missing items.
    """
    if not value.is_list:
        if value.is_literal:
            return value.with_array(pa.repeat(value.array[0], int(lengths.sum())))
        return value.with_array(value.array.take(np.repeat(np.arange(len(lengths)), lengths)))
    own, items = lengths_of(value.array), value.array.flatten()
    if (own == lengths).all():
        return value.with_array(items)
    ranks = np.where(np.repeat(own > 1, lengths), ranks_in(offsets_of(lengths)), 0)
    positions = np.repeat(offsets_of(own)[:-1], lengths) + ranks
    return value.with_array(items.take(pa.array(positions, mask=np.repeat(own == 0, lengths))))


def combine(operation: Operation, operands: Sequence[Value], needed: Needed) -> Value:
    """Apply an operator, such as `+` or `<`, to operands that may be lists.

    In a record where some operands have several values, they must have equally many, and the result has that many.
    In any other record the result is one value, and an empty list counts as a missing one. The result's array holds
    lists only if some record has several values.
    """
    operands = [flat(operand) if operand.is_list else operand for operand in operands]
    counts = [(operand, lengths_of(operand.array) * needed.rows) for operand in operands if operand.is_list]
    lengths = reduce(np.maximum, (count for _, count in counts), np.ones(len(needed.rows), np.int64))
    masks = [mask for operand in operands if (mask := without_items(operand)) is not None]
    no_items = np.logical_or.reduce(masks) & (lengths == 1) if masks else None
    if not counts or lengths.max(initial=1) == 1:
        array = operation(*(scalar(operand, needed.rows) for operand in operands), needed.rows)
        return Value(array, "", no_items=no_items)

    def describe(row: int) -> str:
        sizes = " and ".join(f"{operand.text} has {count[row]:,}" for operand, count in counts if count[row] > 1)
        return f"lists that are combined item by item must have equally many values, but {sizes}"

    fail_at(np.logical_or.reduce([(count > 1) & (count != lengths) for _, count in counts]), describe)
    items, complete = _on_items(operation, [repeated(operand, lengths) for operand in operands], lengths, needed)
    return Value(lists(offsets_of(lengths), items, complete), "", no_items=no_items)


def convert(operation: Operation, value: Value, others: Sequence[Value], needed: Needed) -> Value:
    """Apply a function, such as `log` or `clip`, to each item of its first argument.

    The result has that argument's shape: an empty list stays empty, and a feature list keeps its steps. Each of the
    `others` is one value for the record, and the result is missing if one of them is.
    """
    others = [scalar(other, needed.rows) for other in others]
    rows = reduce(np.logical_and, (other.valid for other in others), needed.rows)
    if not value.is_list:
        result = operation(scalar(value, rows), *others, rows)
        return value.with_array(only(result, rows) if others else result)
    value = restricted(value, rows)
    lengths, items, levels = lengths_of(flat(value).array), value.array, []
    while pa.types.is_large_list(items.type):
        levels.append((offsets_of(lengths_of(items)), validity(items)))
        items = items.flatten()
    operands = [value.with_array(items), *(repeated(other, lengths) for other in others)]
    items, complete = _on_items(operation, operands, lengths, needed)
    for offsets, valid in reversed(levels[1:]):
        items = lists(offsets, items, valid)
    return value.with_array(lists(levels[0][0], items, value.valid & complete))
