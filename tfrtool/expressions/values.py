"""The values that expressions compute with, and conversions between lists, scalars and truth values.

Parameters called `active` are NumPy masks of the records that are allowed to raise an error.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.features.arrow import is_feature_list, lengths_of, lists, validity
from tfrtool.features.ragged import count_true, offsets_of
from tfrtool.kernel.values import int64s, uint8s

LONG_TEXT = "the value"  # How error messages refer to a value whose source text is long.
_FALSE = pa.scalar(False, pa.bool_())


class RowError(Exception):
    """An error in the record at position `row` of an array. The caller adds the file and the record's number."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(row, message)
        self.row, self.message = row, message


class Shape(NamedTuple):
    """The shape of an array in each record of a chunk. Its items are in row-major order."""

    sizes: tuple[Any, ...]  # For each axis, a NumPy array of its size in each record.
    present: Any  # A mask of the records that have the array.

    @property
    def totals(self) -> Any:
        """The number of items in each record."""
        return reduce(np.multiply, self.sizes) if self.sizes else np.ones(len(self.present), np.int64)

    def at(self, row: int) -> tuple[int, ...]:
        return tuple(int(size[row]) for size in self.sizes)


class Value(NamedTuple):
    """The result of part of an expression: an Arrow array with an item for each record, null where it is missing."""

    array: Any
    text: str  # How error messages refer to the value: roughly its source text.
    is_float32: bool = False  # True if computed from float features, which have only float32 precision.
    is_literal: bool = False
    # Set for the result of an operator on lists, such as `x > 0`. That is one value even where `x` is empty or missing,
    # so this NumPy mask marks those records, for `any` and `all`.
    no_items: Any = None
    is_float64: bool = False  # True if computed from a float64 feature, so that comparisons are exact.
    is_single: bool = False  # True if it is known to be one value, even where that lies in a list.
    shape: Shape | None = None  # Set for a typed feature that has axes, and for the results computed from one.
    steps: Any = None  # For a result computed from a feature list: each record's list of step lengths.
    by_item: bool = False  # True if the first axis holds the items that `--keep-items` tests.

    @property
    def rank(self) -> int:
        """The number of axes. Without a type, a list has one and a feature list two."""
        if self.shape:
            return len(self.shape.sizes)
        if self.steps is not None or (self.is_list and is_feature_list(self.array)):
            return 2
        return int(not self.is_single and (self.is_list or self.no_items is not None))

    @property
    def is_list(self) -> bool:
        return bool(pa.types.is_large_list(self.array.type))

    @property
    def item_type(self) -> Any:
        """The Arrow type of the single values."""
        type_ = self.array.type
        while pa.types.is_large_list(type_):
            type_ = type_.value_type
        return type_

    @property
    def kind(self) -> str:
        """The kind of the values: "int64", "float" or "bytes", or "none" if no record of the chunk gives it a kind."""
        if pa.types.is_floating(type_ := self.item_type):
            return "float"
        return {pa.null(): "none", pa.large_binary(): "bytes"}.get(type_, "int64")

    @property
    def is_uint64(self) -> bool:
        """Whether the values are of the kind int64, but unsigned."""
        return bool(self.item_type == pa.uint64())

    @property
    def is_one_text(self) -> bool:
        """Whether `len`, `in` and slices go by this value's characters, as for `x + "!"`, and not by its items."""
        is_flat = not self.shape and self.rank < 2
        return self.kind == "bytes" and is_flat and (not self.rank or self.no_items is not None)

    @property
    def valid(self) -> Any:
        """A NumPy mask of the records in which the value is not missing."""
        return validity(self.array)

    def with_array(self, array: Any) -> Value:
        return self._replace(array=array)


def mask_of(array: Any) -> Any:
    """Convert an Arrow boolean array to a NumPy mask, with null as false."""
    return (pc.coalesce(array, _FALSE) if array.null_count else array).to_numpy(zero_copy_only=False)


def fail_at(rows: Any, message: str | Callable[[int], str]) -> None:
    """Raise `RowError` for the first true row of a mask, if there is one. `message` may be a function of that row."""
    if rows.any():
        row = int(rows.argmax())
        raise RowError(row, message if isinstance(message, str) else message(row))


def row_of(item: int, lengths: Any) -> int:
    """Return which of the lists of these lengths holds an item, given its position among the items of all."""
    return int(offsets_of(lengths).searchsorted(item, "right")) - 1


def only(array: Any, rows: Any) -> Any:
    """Return the array with nulls wherever the mask `rows` is false."""
    return array if rows.all() else array.take(pa.array(np.arange(len(array)), pa.int64(), mask=~rows))


def attempt(function: Callable[..., Any], arrays: list[Any], active: Any, message: str) -> Any:
    """Apply an Arrow function to the active rows of some arrays, and raise `RowError` for the first row it rejects.

    Arrow doesn't say which row failed, so the row is found by a binary search over prefixes of the arrays.
    """
    arrays = [only(array, active) for array in arrays]

    def fails(stop: int) -> bool:
        try:
            function(*(array[: stop + 1] for array in arrays))
        except pa.ArrowInvalid:
            return True
        return False

    try:
        return function(*arrays)
    except pa.ArrowInvalid:
        raise RowError(bisect_left(range(len(active) - 1), True, key=fails), message) from None


def whole_numbers(texts: Any) -> Any:
    """Parse an Arrow array of decimal strings as int64.

    Arrow's own cast is not enough: it rejects a plus sign, and accepts hexadecimal, reading 0xFFFFFFFFFFFFFFFF as -1.
    """
    without_plus = pc.replace_substring_regex(texts, r"^\+(\d)", r"\1")
    return pc.replace_substring_regex(without_plus, "[xX]", "?").cast(pa.int64())


def bytes_of(texts: Any) -> Any:
    """View an array of bytes values as an array of lists of uint8, without a copy."""
    _, offsets, data = texts.buffers()
    bounds = int64s(offsets)[texts.offset : texts.offset + len(texts) + 1] if len(texts) else np.zeros(1, np.int64)
    return lists(bounds, pa.array(uint8s(data or b"")), validity(texts))


def texts_from(array: Any) -> Any:
    """Convert an array of lists of uint8 to an array of bytes values. This reverses `bytes_of`."""
    buffers = [
        np.packbits(validity(array), bitorder="little"),
        offsets_of(lengths_of(array)),
        array.flatten().to_numpy(),
    ]
    return pa.Array.from_buffers(pa.large_binary(), len(array), list(map(pa.py_buffer, buffers)))


def regrouped(items: Any, like: Any) -> Any:
    """Divide flat items into lists as the array `like` is divided. Its missing lists stay missing."""
    return lists(offsets_of(lengths_of(like)), items, validity(like))


def flat(value: Value) -> Value:
    """Convert a value to one flat list for each record.

    A scalar becomes a list of one item, and a feature list has its steps concatenated.
    """
    array = value.array
    if not value.is_list:
        return value.with_array(lists(np.arange(len(array) + 1), array, value.valid))
    if not pa.types.is_large_list(array.type.value_type):
        return value
    steps = array.flatten()
    step_offsets, first_steps = offsets_of(lengths_of(steps)), offsets_of(lengths_of(array))
    return value.with_array(lists(step_offsets[first_steps], steps.flatten(), value.valid))


def item_at(array: Any, positions: Any, wanted: Any) -> Any:
    """Pick one item from each list of an array. A negative position counts from the end.

    The result is null where the position is out of range or the mask `wanted` is false.
    """
    lengths = lengths_of(array)
    positions = np.where(positions < 0, positions + lengths, positions)
    found = wanted & (positions >= 0) & (positions < lengths)
    return array.flatten().take(pa.array(offsets_of(lengths)[:-1] + positions, mask=~found))


def scalar(value: Value, active: Any, advice: str = "") -> Value:
    """Convert a value to a single item for each record. Booleans become 0 and 1.

    A list of one gives its item, and an empty list gives a missing value. A longer list in an active row is an error.
    """
    if value.is_list:
        array = flat(value).array
        lengths = lengths_of(array)
        advice = advice or "pick one with [0], or use one of len, sum, min, max and mean"
        fail_at(
            active & (lengths > 1), lambda row: f"{value.text} has {lengths[row]} values where one is needed; {advice}"
        )
        value = value.with_array(
            array.flatten() if (lengths == 1).all() else item_at(array, np.zeros_like(lengths), active)
        )
    return value.with_array(value.array.cast(pa.int64())) if pa.types.is_boolean(value.array.type) else value


def truth(value: Value, active: Any) -> Any:
    """Return a NumPy mask of the records in which the value is true, meaning present and neither zero nor empty."""
    if pa.types.is_boolean(value.array.type):
        return mask_of(value.array)
    test = "..." if value.text == LONG_TEXT else value.text
    value = scalar(value, active, f"use any({test}) or all({test})")
    if value.kind == "none":
        return np.zeros(len(active), bool)
    return mask_of(pc.not_equal(value.array, pa.scalar(b"" if value.kind == "bytes" else 0, value.array.type)))


def as_float64(value: Value, rounded: bool = False) -> Any:
    """Cast a value's array to float64. If `rounded` is true, round the numbers to float32 first."""
    array = value.array.cast(pa.float32(), safe=False) if rounded else value.array
    return array.cast(pa.float64(), safe=False)


def with_items(array: Any, type_: Any) -> Any:
    """Cast the single values of an array, however deeply they are nested. Between int64 and uint64, the bits stay."""
    nested = array.type
    while pa.types.is_large_list(nested):
        nested, type_ = nested.value_type, pa.large_list(type_)
    return array.cast(type_, safe=False)


def as_integers(value: Value, unsigned: bool, active: Any) -> Value:
    """Convert integers to uint64 if `unsigned`, or else to int64. One that doesn't fit is an error in an active row."""
    if value.kind != "int64" or value.is_uint64 == unsigned:
        return value
    signed = value.with_array(with_items(value.array, pa.int64()))
    per_record = flat(signed).array
    misfits = count_true(mask_of(pc.less(per_record.flatten(), 0)), lengths_of(per_record)) > 0
    problem = "negative, so it can't go with a uint64" if unsigned else "too large for an int64, which is needed here"
    fail_at(active & misfits, f"{value.text} is {problem}; use float()")
    return value.with_array(with_items(value.array, pa.uint64())) if unsigned else signed


def alike_integers(values: Sequence[Value], active: Any) -> list[Value]:
    """If some of the values are uint64 and none is a float, convert the other integers to uint64 too."""
    if not any(value.is_uint64 for value in values) or any(value.kind == "float" for value in values):
        return list(values)
    return [as_integers(value, True, active) for value in values]


def comparable(left: Value, right: Value, active: Any) -> tuple[Any, Any] | None:
    """Convert two values to Arrow arrays of one type, so that they can be compared.

    Returns None if either has no kind, or if one is text and the other numbers; the second case is an error for an
    active row that has both. When one side comes from a float feature, floats and literals are rounded to float32, so
    that the literal 0.1 equals a stored 0.1. Any other int64 is compared with a float exactly, as in Python.
    """
    kinds = {left.kind, right.kind}
    if "none" in kinds or ("bytes" in kinds and len(kinds) > 1):
        if "none" not in kinds:
            message = f"{left.text} is {left.kind} and {right.text} is {right.kind}"
            fail_at(active & left.valid & right.valid, f"{message}; convert one with int(), float() or str()")
        return None
    if "float" not in kinds:
        if left.is_uint64 != right.is_uint64:  # Only a decimal holds both ranges.
            return left.array.cast(pa.decimal128(20)), right.array.cast(pa.decimal128(20))
        return left.array, right.array
    is_float32 = (left.is_float32 or right.is_float32) and not (left.is_float64 or right.is_float64)
    a, b = (as_float64(side, is_float32 and (side.kind == "float" or side.is_literal)) for side in (left, right))
    if left.kind == "int64" and not (is_float32 and left.is_literal):
        a = _without_false_ties(left.array, a, b)
    if right.kind == "int64" and not (is_float32 and right.is_literal):
        b = _without_false_ties(right.array, b, a)
    return a, b


def _without_false_ties(integers: Any, rounded: Any, others: Any) -> Any:
    """Adjust `rounded`, which is `integers` as float64, so that it compares with `others` as the integers do.

    Rounding keeps the order, except that an integer beyond 2**53 can become equal to a float that it differs from. Each
    such value is moved to the next float in the integer's direction.
    """
    ties = mask_of(pc.and_(pc.equal(rounded, others), pc.greater_equal(pc.abs(rounded), 2.0**53)))
    if not ties.any():
        return rounded
    exact, near = integers.filter(ties).to_numpy(), rounded.filter(ties).to_numpy()
    low_bits = exact & 0xFFFFFFFF
    lost = (exact - low_bits) - near + low_bits  # Each half of an int64 fits in a float64, so this is exact.
    moved = np.where(lost == 0, near, np.nextafter(near, np.copysign(np.inf, lost)))
    return pc.replace_with_mask(rounded, pa.array(ties), pa.array(moved))
