"""The operations that take each record's list as a whole: `any`, `all`, slices, `concat`, `coalesce` and `join`.

They take `Value`s and return an Arrow array. Only records in the mask `active` can raise `RowError`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.expressions.functions import check_kind
from tfrtool.expressions.items import item_truths
from tfrtool.expressions.values import Value, alike_integers, fail_at, flat, only, regrouped
from tfrtool.features.arrow import lengths_of, lists, validity
from tfrtool.features.ragged import count_true, offsets_of, positions_in


def as_list(value: Value) -> Value:
    """Convert a value to one flat list for each record. Unlike with `flat`, `x > 0` has no items where `x` has none."""
    listed = flat(value)
    return listed if value.no_items is None else listed.with_array(only(listed.array, ~value.no_items))


def any_or_all(name: str, value: Value) -> Any:
    """Compute `any` or `all`. For an empty or missing list, `any` is false and `all` is true."""
    value = as_list(value)
    lengths = lengths_of(value.array)
    count = count_true(item_truths(value), lengths)
    return pa.array(count > 0 if name == "any" else count == lengths)


def slice_range(lengths: Any, start: Value | None, stop: Value | None, step: int) -> tuple[Any, Any, Any]:
    """For a slice of lists of these lengths, return each one's first position, its count, and whether it has bounds."""
    first, end = (np.zeros_like(lengths), lengths) if step > 0 else (lengths - 1, np.full_like(lengths, -1))
    lowest, highest, valid = np.minimum(first, end), np.maximum(first, end), np.ones(len(lengths), bool)

    def position(bound: Value) -> Any:
        at = bound.array.fill_null(0).to_numpy()
        return np.clip(np.where(at < 0, at + lengths, at), lowest, highest)

    if start is not None:
        first, valid = position(start), valid & start.valid
    if stop is not None:
        end, valid = position(stop), valid & stop.valid
    steps_to_end = -((first - end) // step)  # The division is rounded up.
    return first, np.maximum(0, steps_to_end), valid


def sliced(array: Any, start: Value | None, stop: Value | None, step: int) -> Any:
    """Compute `x[start:stop:step]` of each list in an array, as Python does.

    The bounds are single integers, or None where they were left out. A missing bound gives a missing result.
    """
    lengths = lengths_of(array)
    first, counts, valid = slice_range(lengths, start, stop, step)
    valid &= validity(array)
    positions = positions_in(offsets_of(lengths)[:-1] + first, counts * valid, step)
    return lists(offsets_of(counts * valid), array.flatten().take(positions), valid)


def _item_type(name: str, values: Sequence[Value], active: Any) -> Any:
    """Return the Arrow type that holds the items of all the values, or None if they mix text with numbers."""
    by_kind = {value.kind: value for value in values if value.kind != "none"}
    if "bytes" in by_kind and len(by_kind) > 1:
        text, number = by_kind.pop("bytes"), by_kind.popitem()[1]
        fail_at(active, f"{text.text} is bytes and {number.text} is {number.kind}, but {name}() needs one kind")
        return None
    integers = pa.uint64() if any(value.is_uint64 for value in values) else pa.int64()
    types = {"bytes": pa.large_binary(), "float": pa.float64(), "int64": integers}
    return next((type_ for kind, type_ in types.items() if kind in by_kind), pa.null())


def concat(values: Sequence[Value], active: Any, name: str = "concat") -> Any:
    """Join each record's values into one flat list. The result is missing only if all the arguments are."""
    type_ = _item_type(name, values, active)
    if type_ is None:
        return pa.nulls(len(active), pa.large_list(pa.null()))
    arrays = [as_list(value).array for value in alike_integers(values, active)]
    counts = np.stack([lengths_of(array) for array in arrays])  # By argument, then by record.
    items = pa.concat_arrays([array.flatten().cast(type_, safe=False) for array in arrays])
    starts = offsets_of(counts.ravel())[:-1].reshape(counts.shape)
    positions = positions_in(starts.T.ravel(), counts.T.ravel())  # By record, then by argument.
    valid = np.logical_or.reduce([validity(array) for array in arrays])
    return lists(offsets_of(counts.sum(0)), items.take(positions), valid)


def join(value: Value, separator: bytes, active: Any) -> Any:
    """Compute `join()`: each record's texts as one, with `separator` between them."""
    if not check_kind(value, True, "join()", active):
        return pa.nulls(len(active))
    return pc.binary_join(flat(value).array, pa.scalar(separator, pa.large_binary()))


def merge_innermost(array: Any) -> Any:
    """Join the lists that `split` or `chars` made from the values of each list, or of each step of a feature list."""
    inner = array.type.value_type
    if pa.types.is_large_list(inner) and pa.types.is_large_list(inner.value_type):
        return regrouped(merge_innermost(array.flatten()), array)
    return flat(Value(array, "")).array
