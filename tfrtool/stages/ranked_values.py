"""Finds a feature's median and its number of distinct values for each key, exactly and within a memory budget.

The values of all records go through one external sort, by key and then by value. The caller knows how many values each
key has, and so where that key's values lie in the sorted order. It then only has to look up a few positions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool import kernel
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.features.arrow import kind_of, lengths_of, lists, to_column
from tfrtool.features.columns import frames_of
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import BYTES, Payload, Rows, int64s
from tfrtool.stages.keys import joined_keys

_ENTRY = np.dtype([("count", "i8"), ("value", "i8")])  # The value is an integer, or the bits of a float64.


def _value_keys(values: Any) -> Rows:
    """Return a key for each of an Arrow array's values. Those of numbers sort as the numbers do, with NaN last."""
    if pa.types.is_float64(values.type):  # No feature can hold these, so the kernel has no keys for them.
        numbers = values.to_numpy()
        bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
        return Rows((bits ^ (bits >> 63 | np.iinfo(np.int64).min)).astype(">i8").view(np.uint8), 8)
    singles = lists(np.arange(len(values) + 1), values)
    keys, _ = kernel.keys(frames_of([to_column("value", singles)], len(values)), Payload.EXAMPLE, "value", False)
    return kernel.fingerprint(keys) if kind_of(singles) == BYTES else keys


def counted_values(keys: Rows, mark: bytes, array: Any, positions: int) -> KeyedRows:
    """Make a row to sort for each distinct pair of key and value, which says how often it occurs.

    `keys` has each record's key, and the Arrow `array` has each record's list of values. Bytes values are compared by a
    128-bit hash. If the lists hold arrays with several `positions`, each position counts as a key of its own. `mark`
    goes between each key and its value.
    """
    values = array.flatten()
    if mark:
        keys = joined_keys([keys, Rows(mark * len(keys), len(mark))])
    parts = [kernel.gather([keys], np.repeat(np.arange(len(keys)), lengths_of(array)))]
    if positions > 1:
        parts.append(Rows((np.arange(len(values)) % positions).astype(">u4").view(np.uint8), 4))
    pairs = joined_keys([*parts, _value_keys(values)])
    codes, firsts = map(int64s, kernel.distinct(pairs))
    entries = np.zeros(len(firsts), _ENTRY)
    entries["count"] = np.bincount(codes)
    if pa.types.is_primitive(values.type):
        numbers = values.to_numpy()[firsts]
        entries["value"] = numbers.astype(np.float64).view(np.int64) if numbers.dtype.kind == "f" else numbers
    rows = Rows(entries.view(np.uint8), _ENTRY.itemsize)
    return KeyedRows(kernel.gather([pairs], firsts), rows)


class RankedValues:
    """Reads the sorted chunks of `counted_values` from start to end, for one batch of keys after another."""

    def __init__(self, chunks: Iterator[KeyedRows]) -> None:
        self._chunks, self._last_key, self._position = chunks, b"", 0
        # For each element of the current chunk: the position after its last occurrence, its value, and the number of
        # distinct pairs up to and including it.
        self._ends, self._values, self._ranks = np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1, np.int64)

    def measure(self, counts: Any) -> dict[str, Any]:
        """Return `distinct` and `middle` for the next keys, which have these numbers of values.

        `middle` has a row for each key: its two middle values and its last value, as `_ENTRY` holds them.
        """
        bounds = self._position + offsets_of(counts)
        self._position, has_values = int(bounds[-1]), counts > 0
        starts, sizes = bounds[:-1][has_values], counts[has_values]
        # The first value of each key, the two in the middle, and the last.
        positions = starts[:, None] + np.column_stack([np.zeros_like(sizes), (sizes - 1) // 2, sizes // 2, sizes - 1])
        values, ranks = (found.reshape(-1, 4) for found in self._look_up(positions.ravel()))
        middle, distinct = np.zeros((len(counts), 3), np.int64), np.zeros(len(counts), np.int64)
        middle[has_values] = values[:, 1:]
        distinct[has_values] = ranks[:, 3] - ranks[:, 0] + 1
        return {"middle": middle, "distinct": distinct}

    def _look_up(self, positions: Any) -> tuple[Any, Any]:
        """Return the value and the rank at each of the ascending positions."""
        values, ranks, done = np.zeros(len(positions), np.int64), np.zeros(len(positions), np.int64), 0
        while True:
            reached = int(positions.searchsorted(self._ends[-1]))
            elements = self._ends.searchsorted(positions[done:reached], "right")
            values[done:reached], ranks[done:reached] = self._values[elements], self._ranks[elements]
            if (done := reached) == len(positions):
                return values, ranks
            self._load(next(self._chunks))

    def _load(self, chunk: KeyedRows) -> None:
        entries = chunk.values.array(_ENTRY)
        first_rank = self._ranks[-1] + (chunk.keys[0] != self._last_key)
        self._ends, self._values = self._ends[-1] + entries["count"].cumsum(), entries["value"]
        self._ranks = first_rank + int64s(kernel.distinct(chunk.keys)[0])
        self._last_key = chunk.keys[len(chunk) - 1]
