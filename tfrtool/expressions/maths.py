"""The mathematical functions of expressions, and those on times in seconds since 1970.

They take `Value`s of single values and return an Arrow array. Only rows in the mask `active` can raise `RowError`.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.expressions.functions import check_kind, check_numbers
from tfrtool.expressions.values import Value, as_float64, as_integers, attempt

_REAL = {"log": pc.ln, "log1p": pc.log1p, "exp": pc.exp, "sqrt": pc.sqrt}
_ROUNDING = {"floor": pc.floor, "ceil": pc.ceil, "round": partial(pc.round, round_mode="half_to_even")}
_THURSDAY = 3  # The weekday of 1 January 1970.


def _whole(name: str, rounding: str, value: Value, active: Any) -> Any:
    if value.kind == "int64":
        return value.array
    message = f"{name}() can't take this value of {value.text}: it is NaN, infinite or too large for an int64"
    return attempt(lambda array: _ROUNDING[rounding](array).cast(pa.int64()), [as_float64(value)], active, message)


def of_number(name: str, value: Value, active: Any) -> Any:
    """Compute a function of one number. As in NumPy, `log(0)` is -inf and `sqrt(-1)` is NaN."""
    if not check_kind(value, False, f"{name}()", active):
        return pa.nulls(len(active))
    if name in _REAL:
        return _REAL[name](as_float64(value))
    if name in _ROUNDING:
        return _whole(name, name, value, active)
    seconds = _whole(name, "floor", as_integers(value, False, active), active).fill_null(0).to_numpy()
    days, hour = np.divmod(seconds // 3600, 24)
    return pa.array(hour if name == "hour" else (days + _THURSDAY) % 7, mask=~value.valid)


def round_to(digits: int, value: Value, active: Any) -> Any:
    """Compute `round(x, digits)`. The result has the kind of `x`, and a half goes to the even neighbour."""
    if not check_kind(value, False, "round()", active):
        return pa.nulls(len(active))
    array = value.array if value.kind == "int64" else as_float64(value)
    message = f"round() overflows on this value of {value.text}"
    return attempt(partial(_ROUNDING["round"], ndigits=digits), [array], active, message)


def clip(value: Value, low: Value, high: Value, active: Any) -> Any:
    """Compute `clip(x, low, high)`, which is a float if any argument is one. NaN stays NaN."""
    arguments = value, low, high
    if not check_numbers(arguments, "clip()", active):
        return pa.nulls(len(active))
    is_integer = all(argument.kind == "int64" for argument in arguments)
    arrays = (
        as_integers(argument, False, active).array if is_integer else as_float64(argument) for argument in arguments
    )
    missing = ~(value.valid & low.valid & high.valid)
    return pa.array(np.clip(*(array.fill_null(0).to_numpy() for array in arrays)), mask=missing)
