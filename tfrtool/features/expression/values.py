"""An expression's values: an Arrow array with an item for each record, null where it is missing."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.features.arrow import lengths_of, lists, validity
from tfrtool.features.ragged import offsets_of

_FALSE = pa.scalar(False, pa.bool_())


class RowError(Exception):
    def __init__(self, row: int, message: str) -> None:
        super().__init__(row, message)
        self.row, self.message = row, message


class Value(NamedTuple):
    array: Any
    text: str  # As the user wrote it, more or less.
    is_single: bool = False  # It comes from float features, which have only the precision of a float32.
    is_literal: bool = False

    @property
    def is_list(self) -> bool:
        return bool(pa.types.is_large_list(self.array.type))

    @property
    def kind(self) -> str:
        """`none` where no record of the chunk has a value."""
        type_ = self.array.type
        while pa.types.is_large_list(type_):
            type_ = type_.value_type
        if pa.types.is_floating(type_):
            return "float"
        return {pa.null(): "none", pa.large_binary(): "bytes"}.get(type_, "int64")

    @property
    def valid(self) -> Any:
        return validity(self.array)

    def holding(self, array: Any) -> Value:
        return self._replace(array=array)


def mask_of(array: Any) -> Any:
    """Null counts as false."""
    return (pc.coalesce(array, _FALSE) if array.null_count else array).to_numpy(zero_copy_only=False)


def fail_at(rows: Any, message: str | Callable[[int], str]) -> None:
    if rows.any():
        row = int(rows.argmax())
        raise RowError(row, message if isinstance(message, str) else message(row))


def only(array: Any, rows: Any) -> Any:
    """Null outside the rows."""
    return array if rows.all() else array.take(pa.array(np.arange(len(array)), pa.int64(), mask=~rows))


def attempt(function: Callable[..., Any], arrays: list[Any], active: Any, message: str) -> Any:
    """Run an Arrow function that can fail, and blame the first active row that makes it."""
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
    """Decimal digits as int64. Arrow's cast refuses a plus sign, and reads 0xFFFFFFFFFFFFFFFF as -1."""
    return pc.replace_substring_regex(pc.replace_substring_regex(texts, r"^\+(\d)", r"\1"), "[xX]", "?").cast(
        pa.int64()
    )


def flat(value: Value) -> Value:
    """One list a record: a scalar as a list of one, and a feature list with its steps joined."""
    array = value.array
    if not value.is_list:
        return value.holding(lists(np.arange(len(array) + 1), array, value.valid))
    if not pa.types.is_large_list(array.type.value_type):
        return value
    steps = array.flatten()
    return value.holding(
        lists(offsets_of(lengths_of(steps))[offsets_of(lengths_of(array))], steps.flatten(), value.valid)
    )


def item(array: Any, positions: Any, wanted: Any) -> Any:
    """Each list's item at its position, which counts from the end if negative. Null where there is none."""
    lengths = lengths_of(array)
    positions = np.where(positions < 0, positions + lengths, positions)
    found = wanted & (positions >= 0) & (positions < lengths)
    return array.flatten().take(pa.array(offsets_of(lengths)[:-1] + positions, mask=~found))


def scalar(value: Value, active: Any) -> Value:
    """A list of one is its item, and an empty list is missing."""
    if value.is_list:
        array = flat(value).array
        lengths = lengths_of(array)
        advice = f"use {value.text}[0], `in`, or one of len, sum, min, max and mean"
        fail_at(
            active & (lengths > 1), lambda row: f"{value.text} has {lengths[row]} values where one is needed; {advice}"
        )
        value = value.holding(array.flatten() if (lengths == 1).all() else item(array, lengths * 0, active))
    return value.holding(value.array.cast(pa.int64())) if pa.types.is_boolean(value.array.type) else value


def truth(value: Value, active: Any) -> Any:
    if pa.types.is_boolean(value.array.type):
        return mask_of(value.array)
    value = scalar(value, active)
    if value.kind == "none":
        return np.zeros(len(active), bool)
    return mask_of(pc.not_equal(value.array, b"" if value.kind == "bytes" else 0))


def doubles(value: Value, rounded: bool = False) -> Any:
    array = value.array.cast(pa.float32(), safe=False) if rounded else value.array
    return array.cast(pa.float64(), safe=False)


def comparable(left: Value, right: Value, active: Any) -> tuple[Any, Any] | None:
    """Two arrays of one type, or None where nothing can be compared.

    Beside a float feature, numbers are rounded as it was, so that 0.1 equals the float32 that prints as 0.1.
    """
    kinds = {left.kind, right.kind}
    if "none" in kinds or ("bytes" in kinds and len(kinds) > 1):
        if "none" not in kinds:
            message = f"{left.text} is {left.kind} and {right.text} is {right.kind}"
            fail_at(active & left.valid & right.valid, f"{message}; convert one with int(), float() or str()")
        return None
    if "float" not in kinds:
        return left.array, right.array
    is_single = left.is_single or right.is_single
    a, b = (doubles(side, is_single and (side.kind == "float" or side.is_literal)) for side in (left, right))
    return a, b
