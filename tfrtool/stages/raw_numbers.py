"""Lets numbers that are stored as raw bytes, such as a float64, serve as keys that sort and compare by their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.kernel.values import BYTES, FLOAT, INT64, Column
from tfrtool.types.codecs import numpy_dtype

_NAN = 2**63 - 1  # It sorts last, as it does in a float feature. These are the bits of a NaN, too.


def as_numbers(column: Column, dtype: str, records: Chunk) -> Column:
    """Convert a column of raw numbers to int64 or floats. A float64 becomes an int64 that is in the same order."""
    if column.kind != BYTES:
        return column
    ends, size = column.end_array[column.record_offsets], numpy_dtype(dtype).itemsize
    if (is_cut := ends % size != 0).any():
        row = int(column.row_array[is_cut.argmax() - 1])
        raise records.error(row, f"{column.name!r} has bytes that are no whole number of {dtype}", skippable=True)
    numbers = column.value_array.view(numpy_dtype(dtype))
    if dtype == "float64":
        magnitudes = np.abs(numbers).view(np.int64)
        numbers = np.where(np.isnan(numbers), _NAN, np.where(numbers < 0, -magnitudes, magnitudes))
    elif "float" in dtype:
        return Column(column.name, FLOAT, column.rows, ends // size, numbers.astype(np.float32))
    return Column(column.name, INT64, column.rows, ends // size, numbers.astype(np.int64))


def from_numbers(numbers: Any, dtype: str) -> Any:
    """Convert the values of a column from `as_numbers` back to their dtype."""
    if dtype == "float64":
        return np.copysign(np.abs(numbers).view(np.float64), numbers)
    return numbers.astype(numpy_dtype(dtype))
