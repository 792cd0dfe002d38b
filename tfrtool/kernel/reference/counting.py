"""Counts how often each value of a feature occurs, for statistics."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from tfrtool.kernel.values import Buffer, Rows, ints


def count_rows(parts: Sequence[Rows], weights: Buffer | None) -> tuple[Rows, memoryview]:
    """Return the distinct rows of all the parts, in order of first appearance, and how often each occurs.

    `weights` has an int64 for each row, which says how many times that row counts. With None, each counts once.
    """
    rows = list(chain.from_iterable(parts))
    counts: Counter[bytes] = Counter()
    for row, weight in zip(rows, [1] * len(rows) if weights is None else weights.tolist(), strict=True):
        counts[row] += weight
    return Rows.of(counts), ints(counts.values())


def longest_row(rows: Rows) -> int:
    """Return the size of the longest row in bytes, or 0 if there are no rows."""
    return max(map(len, rows), default=0)
