"""Estimates how many different values a feature has, and which are the commonest, in bounded memory.

Each sketch takes whole arrays, uses no random numbers, and can be pickled and merged with another of its class.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfrtool.checks.value_arrays import Values, taken, tally

REGISTER_BITS = 14  # With 2 ** 14 registers, the distinct count has a standard error of 0.8%.
CANDIDATES = 256  # This many of each table's commonest values are offered to a `CommonestSketch`,
TRACKED = 1024  # which keeps at most this many.


class DistinctSketch:
    """A HyperLogLog, which estimates the number of different values from their 64-bit hashes.

    A hash's low bits choose a register. The register keeps one more than the longest run of leading zeros among its
    hashes, or 0 if it has had none. The more different hashes there are, the longer those runs become.
    """

    def __init__(self) -> None:
        self._registers = np.zeros(1 << REGISTER_BITS, np.uint8)

    def add(self, hashes: Any) -> None:
        """Add an array of uint64 hashes."""
        _, bit_lengths = np.frexp((hashes >> REGISTER_BITS).view(np.int64))
        runs = (64 - REGISTER_BITS + 1 - bit_lengths).astype(np.uint8)
        np.maximum.at(self._registers, hashes.view(np.int64) & (len(self._registers) - 1), runs)

    def merge(self, other: DistinctSketch) -> None:
        self._registers = np.maximum(self._registers, other._registers)

    def estimate(self) -> int:
        """Estimate the count by Otmar Ertl's formula (2017), which holds for small counts as well as large ones."""
        size = len(self._registers)
        empty, *filled = (np.bincount(self._registers) / size).tolist()
        # An empty register stands for runs too short to record, so it gets more weight the more of them there are.
        empty_weight: float = empty + sum(empty ** (2**power) * 2 ** (power - 1) for power in range(1, 64))
        filled_weight: float = sum(share / 2**run for run, share in enumerate(filled, 1))
        return round(size / (2 * math.log(2) * (empty_weight + filled_weight)))


class CommonestSketch:
    """A Misra-Gries summary, which tracks the values that may be the commonest.

    Each tracked value has a count of its occurrences since tracking began, which is a lower bound of its true count.
    It also has a credit, which grows with the count. When too many values are tracked, all lose the same amount of
    credit, and those with none left are forgotten. So a value that becomes common late still finds room.
    """

    def __init__(self, empty: Values) -> None:
        """`empty` is an array of no values, of the feature's type."""
        self.values = empty
        self.counts: Any = np.zeros(0, np.int64)
        self._credits: Any = np.zeros(0, np.int64)

    def add(self, values: Any, counts: Any) -> None:
        """Add the commonest of some distinct values, which each occurred `counts` times."""
        picked = np.argsort(-counts, kind="stable")[:CANDIDATES]
        self._track(taken(values, picked), counts[picked], counts[picked])

    def merge(self, other: CommonestSketch) -> None:
        self._track(other.values, other.counts, other._credits)

    def _track(self, values: Any, counts: Any, credits: Any) -> None:
        parts = [self.values, values]
        values, counts = tally(parts, np.append(self.counts, counts))
        _, credits = tally(parts, np.append(self._credits, credits))
        if len(credits) > TRACKED:
            credits = credits - np.sort(credits)[-TRACKED - 1]
        kept = np.flatnonzero(credits > 0)
        self.values, self.counts, self._credits = taken(values, kept), counts[kept], credits[kept]
