"""Adds up numbers and their squares without rounding, so that a sum doesn't depend on the order of its terms.

A sum is a fixed-point number, long enough for the smallest and the largest float32. It is a row of `DIGITS` int64
values, each a digit in base 2**32, lowest first. Rows can be added like any arrays, since a digit has room for carries.
A sum of squares has `SQUARE_DIGITS`. A float64 must be within the range of float32, and loses its bits below 2**-149.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

DIGITS, SQUARE_DIGITS = 10, 22
_LOW_BITS = 0xFFFFFFFF
_UNITS = DIGITS // 2  # The digit that counts ones. In either kind of sum, the lower half of the digits is the fraction.
_TERM_BITS = 24  # The significant bits of a float32.


def _carried(sums: Any) -> Any:
    """The same sums with every digit below 2**32. The last digit holds the sign."""
    digits = sums.T.copy()
    for place in range(len(digits) - 1):
        digits[place + 1] += digits[place] >> 32
        digits[place] &= _LOW_BITS
    return digits.T


def _add(sums: Any, codes: Any, places: Any, values: Any) -> None:
    """Add each 64-bit integer to the sum that its code numbers, starting at the digit that `places` gives."""
    digits, targets = sums.reshape(-1), codes * sums.shape[1] + places
    np.add.at(digits, targets, (values & _LOW_BITS).astype(np.int64))
    np.add.at(digits, targets + 1, (values >> 32).astype(np.int64))


def _terms(values: Any) -> list[Any]:
    """Split numbers into up to three arrays of float32, which add up to them. NaN and infinities become 0."""
    if values.dtype.kind == "f":
        rest, terms = np.where(np.isfinite(values), values, 0), []
        for _ in range(1 if values.dtype == np.float32 else 3):
            terms.append(rest.astype(np.float32, copy=False))
            rest = rest - terms[-1]
    else:
        mask = (1 << _TERM_BITS) - 1
        parts = values & mask, values >> _TERM_BITS & mask, values >> 2 * _TERM_BITS
        terms = [np.ldexp(part.astype(np.float32), _TERM_BITS * at) for at, part in enumerate(parts)]
    return [term for term in terms if term.any()]


def sums_of(values: Any, codes: Any, count: int) -> Any:
    """Add each value to the sum that its code numbers, and return `count` sums. NaN and infinities are left out."""
    sums = np.zeros((count, DIGITS), np.int64)
    if values.dtype.kind != "f":
        _add(sums, codes, _UNITS, values)
        return _carried(sums)
    for term in _terms(values):
        bits = term.view(np.int32).astype(np.int64)
        exponents = bits >> 23 & 255
        mantissas = bits & 0x7FFFFF | (exponents > 0) << 23
        # The float is its mantissa times 2**(exponent - 150), and an exponent of 0 counts as 1.
        positions = np.maximum(exponents, 1) - 150 + 32 * _UNITS
        _add(sums, codes, positions >> 5, np.where(bits < 0, -mantissas, mantissas) << (positions & 31))
    return _carried(sums)


def squares_of(values: Any, codes: Any, count: int) -> Any:
    """Like `sums_of`, for the squares of the values."""
    sums = np.zeros((count, SQUARE_DIGITS), np.int64)
    for a, b in combinations_with_replacement(_terms(values), 2):
        fractions, exponents = np.frexp(a.astype(np.float64) * b * (1 if a is b else 2))  # No bit is rounded off.
        mantissas = np.ldexp(fractions, 2 * _TERM_BITS).astype(np.int64)
        lowest = exponents.astype(np.int64) - 2 * _TERM_BITS + 32 * (SQUARE_DIGITS // 2)
        low, high = mantissas & (1 << _TERM_BITS) - 1, mantissas >> _TERM_BITS  # Halves have room to be shifted.
        for half, positions in ((low, lowest), (high, lowest + _TERM_BITS)):
            _add(sums, codes, positions >> 5, half << (positions & 31))
    return _carried(sums)


def widened(stored: Any) -> Any:
    """Restore sums that were stored as uint32, which holds each of their digits."""
    sums = stored.astype(np.int64)
    sums[..., -1] = stored[..., -1].astype(np.int32)  # The last digit has a sign.
    return sums


def as_floats(sums: Any) -> Any:
    """Round sums, or sums of squares, to float64."""
    signs, length = np.where(_carried(sums)[:, -1] < 0, -1, 1), sums.shape[1]
    digits = _carried(sums * signs[:, None])
    return signs * sum(digits[:, place] * 2.0 ** (32 * (place - length // 2)) for place in range(length))


def _in_last_places(sums: Any) -> Any:
    """Convert sums to Python integers, which count in units of the lowest digit."""
    used = np.flatnonzero(sums.any(axis=0)).tolist()
    return sum((sums[:, place].astype(object) << 32 * place for place in used), np.zeros(len(sums), object))


def deviations(counts: Any, sums: Any, squares: Any) -> Any:
    """Return the population standard deviations, as float64, of values with these counts, sums and sums of squares."""
    mean_squares = as_floats(squares) / counts
    variances = np.where(counts > 1, mean_squares - (as_floats(sums) / counts) ** 2, 0)
    # Where the values lie close together, as timestamps do, that subtraction leaves few digits. Integers lose none.
    close = np.flatnonzero((variances < mean_squares / 1000) & (counts > 1))
    sizes, square_bits = counts[close].astype(object), 32 * (SQUARE_DIGITS // 2)
    squared_sums = _in_last_places(sums[close]) ** 2 << square_bits - 2 * 32 * _UNITS
    variances[close] = (sizes * _in_last_places(squares[close]) - squared_sums) / (sizes**2 << square_bits)
    return np.sqrt(variances)


def as_integers(sums: Any) -> Any:
    """Convert sums of integers to an int64 array or, if one is too large for that, to an array of Python integers."""
    digits = _carried(sums)
    if (np.abs(as_floats(sums)) < 2.0**62).all():
        return digits[:, _UNITS + 1] << 32 | digits[:, _UNITS]
    return sum(digits[:, place].astype(object) << 32 * (place - _UNITS) for place in range(_UNITS, DIGITS))
