"""Keeps the ranks of any number of numbers to within a known error, for measuring drift.

A t-digest would blur a value that occurs very often, such as zero, by several percent of the ranks. This sketch keeps
only values that occurred, and uses no random numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

SIZE = 1000  # A table is cut down to this many numbers, which moves a rank by about 1 / (2 * SIZE) of the total.

Table = tuple[Any, Any]  # Numbers, and how many values each stands for.


def _joined(tables: list[Table]) -> Table:
    return np.concatenate([numbers for numbers, _ in tables]), np.concatenate([counts for _, counts in tables])


def _compacted(numbers: Any, counts: Any) -> Table:
    """Replace each of `SIZE` equal slices of the sorted values with its middle value. The two extremes stay."""
    if len(numbers) <= SIZE:
        return numbers, counts
    order = np.argsort(numbers, kind="stable")  # This sort is quick on runs that are in order already.
    ends = counts[order].cumsum()
    cuts = np.arange(SIZE + 1) * int(ends[-1]) // SIZE
    picked = ends.searchsorted((cuts[:-1] + cuts[1:]) // 2, "right")
    picked[0], picked[-1] = 0, len(ends) - 1
    return numbers[order[picked]], np.diff(cuts)


class RankSketch:
    """A few small tables of numbers and counts, which stand for all the numbers that were added.

    Two tables of one level are compacted into one of the next level. So the memory and the error grow only with the
    logarithm of the number of tables added.
    """

    def __init__(self) -> None:
        self._levels: dict[int, Table] = {}

    def add(self, numbers: Any, counts: Any, level: int = 0) -> None:
        table = _compacted(numbers, counts)
        while level in self._levels:
            table = _compacted(*_joined([self._levels.pop(level), table]))
            level += 1
        self._levels[level] = table

    def merge(self, other: RankSketch) -> None:
        for level, table in sorted(other._levels.items()):
            self.add(*table, level)

    def table(self) -> Table:
        """Return at most `SIZE` numbers, in any order and perhaps repeated, with their counts."""
        return _compacted(*_joined(list(self._levels.values())))
