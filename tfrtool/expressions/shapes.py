"""NumPy's broadcasting, indexing and reductions along an axis, for values whose sizes differ from record to record.

An array stays what every other list is, one flat list for each record, and its `Shape` is kept beside it. Each
operation here only picks items by their positions, and leaves the computing to the operations on lists.

A feature list without a type has no shape, since its steps may differ in length. A result that is computed from it
keeps those lengths in `Value.steps`.

With one answer for the record, `a if test else b` chooses a whole array, and a single value is broadcast to the other's
shape. `concat` joins arrays along the first axis if they have equally many axes. Otherwise it gives a flat list, as
`coalesce` does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool.expressions.items import Needed, Operation, combine, repeated, restricted
from tfrtool.expressions.values import RowError, Shape, Value, fail_at, flat, only, regrouped, row_of
from tfrtool.expressions.whole_lists import as_list, slice_range
from tfrtool.features.arrow import is_feature_list, lengths_of, lists, validity
from tfrtool.features.ragged import count_true, offsets_of, positions_in


class Slice(NamedTuple):
    """A slice of one axis. Each bound is an integer for each record, or None where it was left out."""

    start: Value | None = None
    stop: Value | None = None
    step: int = 1


Index = Value | list[int] | Slice | None  # One position, several, a slice, or a new axis.


def step_lengths(value: Value) -> Any:
    """For a feature list, or a result computed from one, each record's list of step lengths. Otherwise None."""
    if value.is_list and is_feature_list(value.array):
        return regrouped(pa.array(lengths_of(value.array.flatten())), value.array)
    return value.steps


def first_steps(candidates: Sequence[Any]) -> Any:
    """For each record, the first of some results of `step_lengths` that it has."""
    found = [steps for steps in candidates if steps is not None]
    return reduce(lambda first, later: first.fill_null(later), found) if found else None


def _totals(steps: Any) -> Any:
    return count_true(steps.flatten().to_numpy(), lengths_of(steps))


def _filled(value: Value, totals: Any, rows: Any) -> tuple[Any, Any]:
    """The items of a value that should have `totals` of them in these rows, and a mask of the rows where it has.

    One item stands for all, as where `and` did not need its second operand.
    """
    listed = flat(value)
    lengths = lengths_of(listed.array)
    rows = rows & ((lengths == totals) | (lengths == 1) | (totals == 0))
    return repeated(listed.with_array(only(listed.array, rows & (totals > 0))), totals * rows).array, rows


def in_steps(value: Value) -> tuple[Any, Any]:
    """Divide a result that has `steps` into them. Also return a mask of the records in which it fits its steps.

    In any other record, each value is a step.
    """
    items, fits = _filled(value, _totals(value.steps), validity(value.steps))
    steps = only(value.steps, fits)
    nested = regrouped(lists(offsets_of(steps.flatten().to_numpy()), items), steps)
    others = only(as_list(value).array, ~fits)
    if others.null_count < len(others):
        nested = nested.fill_null(regrouped(flat(Value(others.flatten(), "")).array, others))
    return nested, fits


def arranged(value: Value) -> Value:
    """Give the result of an operator the form of a feature: exactly the items of its shape, or a list of steps."""
    if value.shape:
        totals = value.shape.totals
        items, rows = _filled(value, totals, value.shape.present)
        return value._replace(array=lists(offsets_of(totals * rows), items, rows), no_items=None)
    if value.steps is not None:
        return value._replace(array=in_steps(value)[0], no_items=None, steps=None)
    return value


def shape_of(value: Value, active: Any) -> Shape:
    """A value's shape. Without a type, a list has one axis and a feature list two, so its steps must be alike."""
    if value.shape:
        return value.shape
    if not value.rank:
        return Shape((), value.valid)
    if (steps := step_lengths(value)) is None:
        listed = as_list(value)
        return Shape((lengths_of(listed.array),), listed.valid)
    counts = lengths_of(steps)
    widths = _totals(steps) // np.maximum(counts, 1)
    uneven = count_true(steps.flatten().to_numpy() != widths.repeat(counts), counts) > 0
    fail_at(active & uneven, f"the steps of {value.text} differ in length, so it has no second axis")
    return Shape((counts, widths), validity(steps) & ~uneven)


def _as_array(value: Value, active: Any) -> tuple[Value, Shape]:
    shape = shape_of(value, active)
    value = arranged(value._replace(shape=shape))
    return value, shape._replace(present=value.valid)


def _strides(sizes: Sequence[Any]) -> list[Any]:
    """For each axis, how many items lie between one position and the next."""
    return [reduce(np.multiply, sizes[axis + 1 :], np.ones_like(size)) for axis, size in enumerate(sizes)]


def _picked(array: Any, starts: Any, shape: Shape, strides: Sequence[Any]) -> Any:
    """Pick from each record's list as a NumPy view does: from the item at `starts`, with a stride for each axis.

    In place of a stride, an axis may have a row for each record, with the offset of each of its positions.
    """
    totals = shape.totals * shape.present
    rows = np.flatnonzero(totals)
    positions, counts = (offsets_of(lengths_of(array))[:-1] + starts)[rows], np.ones(len(rows), np.int64)
    for all_sizes, all_strides in zip(shape.sizes, strides, strict=True):
        size, stride = all_sizes[rows], all_strides[rows]
        if stride.ndim == 2:
            positions = (positions[:, None] + stride.repeat(counts, axis=0)).ravel()
        elif len(rows) and (size == size[0]).all() and (stride == stride[0]).all():  # This is several times as fast.
            positions = (positions[:, None] + np.arange(size[0]) * stride[0]).ravel()
        else:
            positions = positions_in(positions, size.repeat(counts), stride.repeat(counts * size))
        counts = counts * size
    return lists(offsets_of(totals), array.flatten().take(positions), shape.present)


def _padded(value: Value, shape: Shape, rank: int) -> list[Any]:
    """An operand's sizes, with axes of 1 added in front. The items that `--keep-items` tests stay the first axis."""
    kept = int(value.by_item)
    ones = [np.ones(len(shape.present), np.int64)] * (rank - len(shape.sizes))
    return [*shape.sizes[:kept], *ones, *shape.sizes[kept:]]


def _stretched(value: Value, shape: Shape, sizes: Sequence[Any], active: Any) -> Value:
    """Repeat a value along its axes of size 1, so that it has these sizes. Any other difference is an error."""
    value = restricted(value, shape.present) if value.shape else value
    own = _padded(value, shape, len(sizes))
    rows = active & shape.present & value.valid & ((shape.totals > 0) | bool(value.shape))
    wanted = Shape(tuple(sizes), rows)
    fail_at(
        rows & np.logical_or.reduce([(mine != size) & (mine != 1) for mine, size in zip(own, sizes, strict=True)]),
        lambda row: f"{value.text} has the shape {shape.at(row)}, which can't be broadcast to {wanted.at(row)}",
    )
    if (shape.totals == wanted.totals)[rows].all():
        return value
    array = arranged(value._replace(shape=shape)).array
    strides = [stride * (size != 1) for stride, size in zip(_strides(own), own, strict=True)]
    array = _picked(array, 0, wanted._replace(present=rows & validity(array)), strides)
    # A test such as `not x` has one answer where `x` is missing, which goes with every item as it is.
    others = only(flat(value).array, ~rows & (shape.totals == 0) & (value.shape is None))
    return value._replace(array=array.fill_null(others) if others.null_count < len(others) else array, no_items=None)


def _broadcast(operands: Sequence[Value], active: Any) -> tuple[list[Value], Shape]:
    """Bring operands to one shape by NumPy's rules. Single values and flat lists are left to `combine`."""
    rank, shapes = max(value.rank for value in operands), [shape_of(value, active) for value in operands]
    sizes = [np.ones(len(active), np.int64)] * rank
    for value, shape in zip(operands, shapes, strict=True):
        counts = shape.present if value.shape else shape.present & (shape.totals > 0)
        for axis, size in enumerate(_padded(value, shape, rank) if shape.sizes else ()):
            is_larger = (sizes[axis] == 1) | ((rank == 1) & (size > np.maximum(sizes[axis], 1)))
            sizes[axis] = np.where(counts & is_larger, size, sizes[axis])
    result = Shape(tuple(sizes), np.logical_and.reduce([value.shape.present for value in operands if value.shape]))
    if rank == 1:
        return list(operands), result
    pairs = zip(operands, shapes, strict=True)
    return [_stretched(value, shape, sizes, active) if shape.sizes else value for value, shape in pairs], result


def _for_each_step(value: Value, steps: Any) -> Value:
    """Repeat a list for each step of a feature list, in the records where it is as long as every step."""
    if value.rank != 1 or not value.is_list:
        return value
    value = flat(value)
    lengths, counts = lengths_of(value.array), lengths_of(steps)
    differs = count_true(steps.flatten().to_numpy() != lengths.repeat(counts), counts) > 0
    fits = validity(steps) & (lengths > 1) & ~differs
    if not fits.any():
        return value
    shape = Shape((np.where(fits, counts, 1), lengths), value.valid)
    return value.with_array(_picked(value.array, 0, shape, [np.zeros_like(lengths), np.ones_like(lengths)]))


def broadcast(operation: Operation, operands: Sequence[Value], needed: Needed) -> Value:
    """Apply an operator as `combine` does, and also broadcast its operands and keep their shape or steps."""
    steps, shape, stretched = first_steps(list(map(step_lengths, operands))), None, operands
    # A feature list without a type need not be rectangular, unless it meets an array of several axes.
    least_rank = 2 if any(value.rank == 2 and not value.shape for value in operands) else 1
    if any(value.shape and value.rank >= least_rank for value in operands):
        stretched, shape = _broadcast(operands, needed.rows)
    elif steps is not None:
        stretched = [_for_each_step(value, steps) for value in operands]
    return combine(operation, stretched, needed)._replace(
        shape=shape,
        steps=steps,
        is_single=not any(value.rank for value in operands),
        by_item=any(value.by_item for value in operands),
    )


def computed(operation: Operation, operands: Sequence[Value], needed: Needed) -> Value:
    """`broadcast` for arithmetic. It has no result where a list is missing, even beside an empty array."""
    result = broadcast(operation, operands, needed)
    if not result.shape:
        return result
    masks = [value.valid for value in operands if value.rank and not value.shape]
    return result._replace(shape=result.shape._replace(present=reduce(np.logical_and, masks, result.shape.present)))


def alike_branches(body: Value, orelse: Value, chosen: Any, active: Any) -> tuple[Value, Value, Shape]:
    """Prepare the branches of an `if` that chooses whole arrays. The one with fewer axes is broadcast to the other.

    `chosen` marks the records that take `body`. Also returns the shape of the result.
    """
    sides, rows = [body, orelse], [active & chosen, active & ~chosen]
    shapes = [shape_of(side, mask) for side, mask in zip(sides, rows, strict=True)]
    low, high = (0, 1) if body.rank < orelse.rank else (1, 0)
    if body.rank != orelse.rank:
        own = _padded(sides[low], shapes[low], sides[high].rank)
        # A missing array has no sizes, except those that its type fixes.
        sizes = [
            np.where(shapes[high].present | (size > 0), size, mine)
            for size, mine in zip(shapes[high].sizes, own, strict=True)
        ]
        sides[low] = _stretched(sides[low], shapes[low], sizes, rows[low])
        shapes[low] = shapes[low]._replace(sizes=tuple(sizes))
    sizes = [np.where(chosen, a, b) for a, b in zip(shapes[0].sizes, shapes[1].sizes, strict=True)]
    return sides[0], sides[1], Shape(tuple(sizes), np.where(chosen, shapes[0].present, shapes[1].present))


def _with_shape(array: Any, sizes: Sequence[Any], by_item: bool) -> Value:
    """Make a value of lists that have these sizes. With no axes, it is a single value."""
    if sizes:
        return Value(array, "", shape=Shape(tuple(sizes), validity(array)), by_item=by_item)
    return Value(array.flatten().take(pa.array(array.offsets.to_numpy()[:-1], mask=~validity(array))), "")


def _kept_steps(source: Value, result: Value) -> Value:
    """Let a result whose first axis is that of a feature list be divided into steps too."""
    if step_lengths(source) is None or not result.shape:
        return result
    counts = result.shape.sizes[0] * result.valid
    widths = _strides(result.shape.sizes)[0].repeat(counts)
    return result._replace(steps=lists(offsets_of(counts), pa.array(widths), result.valid))


def indexed(target: Value, indexes: Sequence[Index], active: Any) -> Value:
    """Compute `target[i, [j, k], a:b, None]`. A position beyond either end of its axis gives a missing value."""
    value, shape = _as_array(target, active)
    rank, used = len(shape.sizes), sum(index is not None for index in indexes)
    if used > rank:
        axes = "1 axis" if rank == 1 else f"{rank} axes"
        advice = "" if target.shape else "; --schema can give it a shape"
        fail_at(active & value.valid, f"{target.text} has {axes}, but the index has {used}{advice}")
        return Value(pa.nulls(len(active)), "")
    starts, present, sizes, strides = np.zeros(len(active), np.int64), shape.present, [], []
    remaining = zip(shape.sizes, _strides(shape.sizes), strict=True)
    for index in [*indexes, *[Slice()] * (rank - used)]:
        if index is None:
            sizes.append(np.ones_like(starts))
            strides.append(np.zeros_like(starts))
            continue
        size, stride = next(remaining)
        has_no_rows = sizes[0] == 0 if sizes else False  # An array without rows may not show its other sizes.
        if isinstance(index, list):
            listed = np.array(index) + size[:, None] * (np.array(index) < 0)
            present = present & (((listed >= 0) & (listed < size[:, None])).all(axis=1) | has_no_rows)
            sizes.append(np.full_like(starts, len(index)))
            strides.append(listed * stride[:, None])
            continue
        if isinstance(index, Slice):
            first, count, has_bounds = slice_range(size, *index)
            present = present & has_bounds
            sizes.append(count)
            strides.append(stride * index.step)
        else:
            first = index.array.fill_null(0).to_numpy()
            first = np.where(first < 0, first + size, first)
            present = present & index.valid & ((first >= 0) & (first < size) | has_no_rows)
        starts = starts + first * stride
    keeps_first = not indexes or isinstance(indexes[0], Slice | list)
    array = _picked(value.array, starts, Shape(tuple(sizes), present), strides)
    result = _with_shape(array, sizes, target.by_item and keeps_first)
    return _kept_steps(target, result) if keeps_first else result


# Takes a value with a list for each row and the mask `active`, and returns an Arrow array with one value for each row.
Reduction = Callable[[Value, Any], Any]


def _each_list(reduction: Reduction, inner: Value, counts: Any, present: Any, active: Any) -> Any:
    """Reduce lists of which each record has `counts`. A record's result is missing if that of one of its lists is."""
    try:
        items = reduction(Value(inner.array, inner.text), active.repeat(counts))
    except RowError as error:
        raise RowError(row_of(error.row, counts), error.message) from None
    return lists(offsets_of(counts), items, present & (count_true(~validity(items), counts) == 0))


def each_step(reduction: Reduction, value: Value, active: Any) -> Value:
    """Reduce each step of a feature list that has no type. The steps may differ in length."""
    nested = arranged(value).array
    counts = lengths_of(nested)
    array = _each_list(reduction, value.with_array(nested.flatten()), counts, validity(nested), active)
    return _kept_steps(value, _with_shape(array, [counts], value.by_item))


def reduced(reduction: Reduction, operand: Value, axes: Sequence[int], active: Any) -> Value:
    """Compute a reduction along some axes, as in `mean(x, axis=0)`."""
    rank = max(operand.rank, 1)
    if wrong := [axis for axis in axes if not -rank <= axis < rank]:
        advice = "" if operand.shape else "; --schema can give it a shape"
        fail_at(active & as_list(operand).valid, f"{operand.text} has no axis {wrong[0]}{advice}")
        return Value(pa.nulls(len(active)), "")
    gone = sorted({axis % rank for axis in axes})
    kept = [axis for axis in range(rank) if axis not in gone]
    if not kept:
        result = reduction(arranged(operand), active)
        # Without a type, a missing feature may have been a feature list, whose result would be missing.
        return Value(result if operand.shape or not operand.rank else only(result, as_list(operand).valid), "")
    if not operand.shape and kept == [0]:
        return each_step(reduction, operand, active)
    value, shape = _as_array(operand, active)
    array, order, strides = value.array, kept + gone, _strides(shape.sizes)
    if order != sorted(order):
        moved = shape._replace(sizes=tuple(shape.sizes[axis] for axis in order))
        array = _picked(array, 0, moved, [strides[axis] for axis in order])
    sizes = [shape.sizes[axis] for axis in kept]
    counts = reduce(np.multiply, sizes) * shape.present
    lengths = reduce(np.multiply, [shape.sizes[axis] for axis in gone]).repeat(counts)
    inner = value.with_array(lists(offsets_of(lengths), array.flatten()))
    result = _with_shape(_each_list(reduction, inner, counts, shape.present, active), sizes, False)
    return _kept_steps(operand, result._replace(by_item=operand.by_item)) if kept[0] == 0 else result


def item_lengths(value: Value, active: Any) -> Value:
    """Compute `len()` of each item along the first axis."""
    if not value.shape:
        return each_step(lambda steps, _: pa.array(lengths_of(steps.array)), value, active)
    counts = value.shape.sizes[0] * value.shape.present
    array = lists(offsets_of(counts), pa.array(value.shape.sizes[1].repeat(counts)), value.shape.present)
    return _with_shape(array, [counts], True)


def concatenated_shape(parts: Sequence[Value], result: Any, active: Any) -> Shape:
    """The shape of `concat` of typed values. Arrays with equally many axes are joined along the first."""
    shapes = [part.shape for part in parts if part.shape and len(part.shape.sizes) == parts[0].rank > 1]
    if len(shapes) < len(parts):
        return Shape((lengths_of(result),), validity(result))
    inner = [
        reduce(np.maximum, [shape.sizes[axis] * shape.present for shape in shapes]) for axis in range(1, parts[0].rank)
    ]
    for part, shape in zip(parts, shapes, strict=True):
        differs = np.logical_or.reduce([mine != size for mine, size in zip(shape.sizes[1:], inner, strict=True)])
        fail_at(
            active & shape.present & differs, f"concat() needs the same shape for each row, and {part.text} differs"
        )
    return Shape((sum(shape.sizes[0] * shape.present for shape in shapes), *inner), validity(result))
