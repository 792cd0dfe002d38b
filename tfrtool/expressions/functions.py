"""The arithmetic, reductions, conversions and text tests of expressions, computed for a whole chunk at once.

The functions take `Value`s and return an Arrow array. Only records in the mask `active` can raise `RowError`.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.errors import UsageError
from tfrtool.expressions.values import Value, alike_integers, as_float64, attempt, fail_at, flat, mask_of, whole_numbers
from tfrtool.features.arrow import lengths_of
from tfrtool.features.ragged import offsets_of
from tfrtool.features.searching import pattern_problem

_OVERFLOW = "the result doesn't fit in an int64"
_FLOAT32 = pa.float32()
_CHECKED = {
    ast.Add: pc.add_checked,
    ast.Sub: pc.subtract_checked,
    ast.Mult: pc.multiply_checked,
    ast.Pow: pc.power_checked,
}
_UNCHECKED = {ast.Add: pc.add, ast.Sub: pc.subtract, ast.Mult: pc.multiply, ast.Div: pc.divide, ast.Pow: pc.power}
_TEXT_TESTS = {
    "startswith": pc.starts_with,
    "endswith": pc.ends_with,
    "contains": pc.match_substring,
    "matches": pc.match_substring_regex,
}


def check_kind(value: Value, is_text: bool, what: str, active: Any) -> bool:
    """Return whether a value is text (if `is_text`) or numbers (if not).

    A value of the wrong kind raises `RowError` if an active record has it. `what` names the operation in that error.
    """
    if value.kind != "none" and (value.kind == "bytes") != is_text:
        fail_at(
            active & value.valid, f"{what} needs {'text' if is_text else 'numbers'}, and {value.text} is {value.kind}"
        )
    return value.kind != "none" and (value.kind == "bytes") == is_text


def check_numbers(values: Sequence[Value], what: str, active: Any) -> bool:
    """Return whether all the values are numbers. Each is checked, so that any text among them raises its error."""
    are_numbers = [check_kind(value, False, what, active) for value in values]
    return all(are_numbers)


def _apply_numpy(function: Any, a: Any, b: Any) -> Any:
    """Apply a NumPy function to two Arrow arrays. The result is null where either input is null."""
    missing = ~mask_of(pc.and_(a.is_valid(), b.is_valid()))
    with np.errstate(all="ignore"):
        return pa.array(function(a.fill_null(1).to_numpy(), b.fill_null(1).to_numpy()), mask=missing)


def arithmetic(operator: type[ast.operator], left: Value, right: Value, active: Any) -> Any:
    """Apply a binary operator such as `+` to two scalar values. `+` also joins text. Integer overflow is an error."""
    both = active & left.valid & right.valid
    if operator is ast.Add and left.kind == right.kind == "bytes":
        return pc.binary_join_element_wise(left.array, right.array, pa.scalar(b"", pa.large_binary()))
    if not check_numbers([left, right], "arithmetic", both):
        return pa.nulls(len(active))
    is_integer = left.kind == right.kind == "int64" and operator is not ast.Div
    if is_integer:
        left, right = alike_integers([left, right], both)
    a, b = (left.array, right.array) if is_integer else (as_float64(left), as_float64(right))
    if operator in (ast.FloorDiv, ast.Mod):
        if is_integer:
            fail_at(both & mask_of(pc.equal(b, pa.scalar(0, b.type))), "an integer is divided by zero")
            if operator is ast.FloorDiv and not left.is_uint64:
                fail_at(both & mask_of(pc.and_(pc.equal(a, -(2**63)), pc.equal(b, -1))), _OVERFLOW)
        return _apply_numpy(np.floor_divide if operator is ast.FloorDiv else np.mod, a, b)
    if not is_integer:
        return _UNCHECKED[operator](a, b)
    problem = "the result is negative or too large for a uint64" if left.is_uint64 else _OVERFLOW
    return attempt(_CHECKED[operator], [a, b], active, f"{problem}; use float()")


def length(value: Value, active: Any) -> Any:
    """Compute `len()` of anything but a text: the size of the first axis. A missing value has length 0."""
    if value.shape:
        return pa.array(value.shape.sizes[0] * value.shape.present)
    if value.no_items is not None:
        return pa.array(np.where(value.no_items, 0, lengths_of(flat(value).array)))
    if value.is_list:
        return pa.array(lengths_of(value.array))
    check_kind(value, True, "len() of one value", active)
    return pa.array(np.zeros(len(active), np.int64))


def reduction(name: str, value: Value, active: Any) -> Any:
    """Compute `sum`, `mean`, `min` or `max` over each record's list.

    A missing list gives a missing result. So does an empty list, except that its sum is 0.
    """
    if not check_kind(value, False, f"{name}()", active):
        return pa.nulls(len(active))
    array = flat(value).array
    lengths, is_integer = lengths_of(array), value.kind == "int64" and name != "mean"
    integer_type = pa.uint64() if value.is_uint64 else pa.int64()
    items = array.flatten().cast(integer_type if is_integer else pa.float64(), safe=False).to_numpy()
    starts, result = offsets_of(lengths)[:-1][lengths > 0], np.zeros(len(lengths), items.dtype)
    with np.errstate(all="ignore"):
        result[lengths > 0] = {"min": np.minimum, "max": np.maximum}.get(name, np.add).reduceat(items, starts)
        if name == "sum" and is_integer:
            # An int64 sum wraps around silently. If it did, it is far from the same sum computed in floats.
            float_sums = np.zeros(len(lengths))
            float_sums[lengths > 0] = np.add.reduceat(items.astype(float), starts)
            fail_at(active & (abs(float_sums - result) > 2.0**63), _OVERFLOW)
        return pa.array(
            result / lengths if name == "mean" else result, mask=~value.valid if name == "sum" else lengths == 0
        )


def min_or_max(name: str, *arguments: Any) -> Any:
    """Compute `min(a, b, ...)` or `max(a, b, ...)` of single values, which the mask `active` follows.

    The result is missing if any argument is.
    """
    *values, active = arguments
    if not check_numbers(values, f"{name}()", active):
        return pa.nulls(len(active))
    is_integer = all(value.kind == "int64" for value in values)
    values = alike_integers(values, active)
    function = pc.min_element_wise if name == "min" else pc.max_element_wise
    return function(*(value.array if is_integer else as_float64(value) for value in values), skip_nulls=False)


def _as_text(array: Any) -> Any:
    """View a binary array as strings, for Arrow's string functions, without checking that the bytes are UTF-8."""
    return array.view(pa.large_string())


def _to_int(array: Any) -> Any:
    if pa.types.is_large_binary(array.type):
        return whole_numbers(pc.ascii_trim_whitespace(_as_text(array)))
    return (pc.trunc(array) if pa.types.is_floating(array.type) else array).cast(pa.int64())


def _to_float(array: Any) -> Any:
    is_text = pa.types.is_large_binary(array.type)
    return (pc.ascii_trim_whitespace(_as_text(array)) if is_text else array).cast(pa.float64(), safe=False)


def to_text(array: Any, floats: Any = _FLOAT32) -> Any:
    """Convert values to text, as `str()` does. A float gets the fewest digits that identify it in the type `floats`."""
    if pa.types.is_floating(array.type):
        text = array.cast(floats, safe=False).cast(pa.large_string())
        array = pc.replace_substring_regex(text, r"^(-?\d+)$", r"\1.0")
    return (array if pa.types.is_large_binary(array.type) else array.cast(pa.large_string())).cast(pa.large_binary())


_ELEMENTWISE = {"int": _to_int, "float": _to_float, "str": to_text, "abs": pc.abs_checked}


def elementwise(name: str, value: Value, active: Any) -> Any:
    """Apply `int`, `float`, `str` or `abs` to single values."""
    if value.kind == "none" or (name == "abs" and not check_kind(value, False, "abs()", active)):
        return pa.nulls(len(active))
    if name == "str" and value.is_float64:
        return to_text(value.array, pa.float64())
    return attempt(_ELEMENTWISE[name], [value.array], active, f"{name}() can't take this value of {value.text}")


def check_pattern(pattern: bytes) -> None:
    """Raise `UsageError` if the pattern given to `matches()` is not a valid regular expression."""
    if problem := pattern_problem(pattern):
        raise UsageError(f"matches(): {problem}")


def text_test(name: str, pattern: bytes, if_missing: bool, value: Value, active: Any) -> Any:
    """Compute `startswith`, `endswith`, `contains` or `matches` of single values. A missing one gives `if_missing`."""
    if not check_kind(value, True, f"{name}()", active):
        return pa.array(np.full(len(active), if_missing))
    return _TEXT_TESTS[name](_as_text(value.array), pattern).fill_null(if_missing)
