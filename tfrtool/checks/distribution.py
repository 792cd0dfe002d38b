"""Summarises the distribution of one feature's values, in bounded memory.

Values are counted exactly, in a table of each distinct value and its count. When the table grows too large, it is moved
into sketches, which are summaries of bounded size. From then on the quantiles, histogram, distinct count and commonest
values are approximate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.checks.ranks import RankSketch
from tfrtool.checks.sketches import CommonestSketch, DistinctSketch
from tfrtool.checks.value_arrays import Values, ascending_order, taken, tally
from tfrtool.kernel.values import Rows

MAX_TABLES = 32  # More pending tables than this are combined, since even a small table costs memory.
QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
HASH_SALT = 0x9E3779B97F4A7C15  # For hashing numbers. Any fixed mix of bits would do.
HASH_BITS = 40  # Drift tells bytes values apart by this many bits of a hash.
BUCKET_SHIFT = 28  # Dropping this many of them leaves the number of a bucket, one of 4,096.

_FLOAT_BOUNDS = np.array([np.finfo(np.float32).min, np.inf, np.nan], np.float32)


def _full_hashes(values: Values) -> Any:
    """Return a uint64 hash of each value."""
    if not len(values):
        return np.zeros(0, np.uint64)
    if isinstance(values, Rows):
        return np.frombuffer(kernel.fingerprint(values).data, "<u8")[::2]
    bits = values.view(f"u{values.itemsize}").astype(np.uint64, copy=False)
    return np.frombuffer(kernel.scramble(Rows(bits.view(np.uint8).data, 8), HASH_SALT).data, "<u8")


def _for_drift(full_hashes: Any) -> Any:
    return full_hashes.view(np.int64) & ((1 << HASH_BITS) - 1)


def hashes_of(values: Rows) -> Any:
    """Return a hash of `HASH_BITS` bits for each bytes value. Saved baselines depend on it."""
    return _for_drift(_full_hashes(values))


class Moments(NamedTuple):
    """The mean and spread of `size` numbers, in a form that can be merged.

    A float64 can't hold a large int64 such as a timestamp in nanoseconds. So the mean is kept as an `offset` from an
    integer `origin` that lies near the numbers.
    """

    size: int = 0
    origin: int = 0
    offset: float = 0.0
    squared_deviations: float = 0.0

    @classmethod
    def of(cls, values: Any, counts: Any) -> Moments:
        """Compute the moments of ascending `values` that each occur `counts` times."""
        origin = 0
        if values.dtype.kind in "iu" and (int(values[0]) > 2**32 or int(values[-1]) < -(2**32)):
            origin = int(values[0])  # All the values have one sign, so subtracting this can't overflow.
        numbers = (values - origin if origin else values).astype(float)
        size, weights = counts.sum(), counts.astype(float)
        offset = float((numbers * weights).sum() / size)
        return cls(int(size), origin, offset, float(((numbers - offset) ** 2 * weights).sum()))

    def merged(self, later: Moments) -> Moments:
        if not self.size or not later.size:
            return self if self.size else later
        size, shift = self.size + later.size, later.origin - self.origin + later.offset - self.offset
        added = later.squared_deviations + shift * shift * self.size * later.size / size
        return Moments(size, self.origin, self.offset + shift * later.size / size, self.squared_deviations + added)

    @property
    def mean(self) -> float:
        """The mean. For integers too large for a float64 to hold, it is the nearest integer."""
        return self.origin + (round(self.offset) if abs(self.origin) > 2**53 else self.offset)

    @property
    def std(self) -> float:
        """The population standard deviation."""
        return math.sqrt(self.squared_deviations / self.size)


class Sketches:
    """The approximate summaries of one feature's values, which can be merged and pickled.

    Numbers go into `ranks`, which gives their quantiles, histogram and drift. For the drift of bytes values, those are
    counted in `buckets` chosen by their hashes.
    """

    def __init__(self, empty: Values) -> None:
        """`empty` is an array of no values, of the feature's type."""
        self.ranks = RankSketch()
        self.buckets: Any = 0  # An array of counts, or 0 until there are any.
        self.distinct = DistinctSketch()
        self.commonest = CommonestSketch(empty)

    def add(self, values: Values, counts: Any) -> None:
        """Add distinct values, which each occurred `counts` times."""
        hashes = _full_hashes(values)
        self.distinct.add(hashes)
        self.commonest.add(values, counts)
        if isinstance(values, Rows):
            added = np.bincount(_for_drift(hashes) >> BUCKET_SHIFT, counts, 1 << (HASH_BITS - BUCKET_SHIFT))
            self.buckets = self.buckets + added.astype(np.int64)
        else:
            self.ranks.add(values, counts)

    def merge(self, other: Sketches) -> None:
        self.buckets = self.buckets + other.buckets
        self.ranks.merge(other.ranks)
        self.distinct.merge(other.distinct)
        self.commonest.merge(other.commonest)


class Partial:
    """The exact statistics of one batch of a feature's values: each distinct value's count, the range and the mean.

    Bytes must have been through `shortened`. NaNs and infinities are counted apart, and left out of all other figures.
    """

    def __init__(self, parts: Sequence[Values]) -> None:
        self.is_numeric = not isinstance(parts[0], Rows)
        self.nans = self.infinities = self.zeros = 0
        self.moments = Moments()
        self.least, self.most = math.inf, -math.inf
        self.values: Values
        self.counts: Any
        if not self.is_numeric:
            self.count, (self.values, self.counts) = sum(map(len, parts)), tally(parts)
            return
        numbers = np.concatenate(parts)
        numbers.sort()  # The moments need the numbers in order, and sorting is as fast a way to count them as hashing.
        if numbers.dtype.kind == "f":
            # NaNs sort last, after the infinities.
            start, stop, first_nan = numbers.searchsorted(_FLOAT_BOUNDS).tolist()
            self.nans, self.infinities = len(numbers) - first_nan, start + first_nan - stop
            numbers = numbers[start:stop] + np.float32(0)  # Adding zero turns -0.0 into 0.0.
        is_bound = np.ones(len(numbers) + 1, bool)
        np.not_equal(numbers[1:], numbers[:-1], out=is_bound[1:-1])
        (bounds,) = is_bound.nonzero()
        self.count, self.values, self.counts = len(numbers), numbers.take(bounds[:-1]), bounds[1:] - bounds[:-1]
        if self.count:
            zero = numbers.dtype.type(0)
            self.zeros = int(numbers.searchsorted(zero, "right") - numbers.searchsorted(zero))
            self.least, self.most, self.moments = numbers[0], numbers[-1], Moments.of(self.values, self.counts)


class Distribution:
    """The distribution of one feature's values over any number of batches.

    Make one from each batch's `Partial`, `merge` them in order, and call `finish` before reading results. `total` holds
    the overall count, range and mean, which never come from sketches.
    """

    def __init__(self, first: Partial) -> None:
        self.total = first
        self._tables = [(first.values, first.counts)]
        self._table_rows = len(first.values)
        self._sketches: Sketches | None = None
        first.values = first.counts = None

    @property
    def is_approximate(self) -> bool:
        return self._sketches is not None

    def merge(self, other: Distribution, max_exact: int) -> None:
        """Add another distribution to this one. With over `max_exact` distinct values, it may switch to sketches."""
        self.append(other)
        self.compact(max_exact)

    def append(self, other: Distribution) -> None:
        """Do the quick half of `merge`. The other half is `compact`, which must come before the next `append`."""
        total, later = self.total, other.total
        count = total.count + later.count
        total.moments = total.moments.merged(later.moments)
        total.count, total.least, total.most = count, min(total.least, later.least), max(total.most, later.most)
        total.nans, total.infinities, total.zeros = (
            total.nans + later.nans,
            total.infinities + later.infinities,
            total.zeros + later.zeros,
        )
        self._tables += other._tables
        if self._sketches and other._sketches:
            self._sketches.merge(other._sketches)
        self._sketches = self._sketches or other._sketches
        self._table_rows += other._table_rows

    def needs_compacting(self, max_exact: int) -> bool:
        return self._table_rows > 2 * max_exact or len(self._tables) > MAX_TABLES

    def compact(self, max_exact: int) -> None:
        """Combine the pending tables if they are large or many, and move them into sketches if they stay large."""
        if self._table_rows > 2 * max_exact and len(self._merged_table()[0]) > max_exact:
            self._flush_to_sketches()
        elif len(self._tables) > MAX_TABLES:
            self._merged_table()

    def _merged_table(self) -> tuple[Any, Any]:
        """Combine the pending tables into one, and return its distinct values and their counts."""
        if len(self._tables) > 1:
            parts, weights = zip(*self._tables, strict=True)
            values, counts = tally(parts, np.concatenate(weights))
            self._tables = [(values, counts)]
            self._table_rows = len(counts)
        return self._tables[0]

    def _flush_to_sketches(self) -> None:
        """Move the exact counts into the sketches, leaving the table empty."""
        values, counts = self._merged_table()
        empty = taken(values, counts[:0])
        self._tables, self._table_rows = [(empty, counts[:0].copy())], 0
        self._sketches = self._sketches or Sketches(empty)
        self._sketches.add(values, counts)

    def finish(self) -> None:
        if self._sketches:
            self._flush_to_sketches()
        elif self.total.is_numeric and self.total.count:
            # Recompute from the exact counts, so that rounding errors don't depend on how the input was batched.
            values, ends = self._sorted()
            self.total.moments = Moments.of(values, np.diff(ends, prepend=0))
        else:
            self._merged_table()

    def exact_counts(self) -> tuple[Any, Any]:
        """Return the distinct values and their counts. Both are empty for a sketched feature."""
        return self._merged_table()

    def counts_for_drift(self) -> tuple[Any, Any]:
        """Return NumPy arrays of the numbers or of the bytes values' hashes, in any order, and of their counts.

        A sketched feature gives numbers at evenly spaced ranks, or the first hash of each bucket.
        """
        if not self._sketches:
            values, counts = self._merged_table()
            return values if self.total.is_numeric else hashes_of(values), counts
        if self.total.is_numeric:
            return self._sketches.ranks.table()
        filled = np.flatnonzero(self._sketches.buckets)
        return filled << BUCKET_SHIFT, self._sketches.buckets[filled]

    def distinct(self) -> int:
        if self._sketches:
            return min(self._sketches.distinct.estimate(), self.total.count)
        return len(self._merged_table()[0])

    def commonest(self, count: int) -> list[tuple[Any, int]]:
        """Return up to `count` of the commonest values, with their counts. Approximate counts are lower bounds."""
        values, counts = self._merged_table()
        if self._sketches:
            tracked = self._sketches.commonest
            repeated = np.flatnonzero(tracked.counts > 1)
            values, counts = taken(tracked.values, repeated), tracked.counts[repeated]
        if len(counts) > count:
            common = np.flatnonzero(counts >= np.partition(counts, -count)[-count])
            values, counts = taken(values, common), counts[common]
        order = ascending_order(values)
        order = order[np.argsort(-counts[order], kind="stable")[:count]]
        found = taken(values, order)
        return list(zip(found.tolist() if self.total.is_numeric else found, counts[order].tolist(), strict=True))

    def _sorted(self) -> tuple[Any, Any]:
        """Return the distinct numbers, or those that the sketch kept, in ascending order with cumulative counts."""
        if self._sketches:
            numbers, counts = self._sketches.ranks.ascending()
            return numbers, counts.cumsum()
        numbers, counts = self._merged_table()
        if (numbers[1:] < numbers[:-1]).any():
            order = np.argsort(numbers)
            numbers, counts = numbers[order], counts[order]
            self._tables = [(numbers, counts)]
        return numbers, counts.cumsum()

    def quantiles(self, shares: Any = QUANTILES) -> list[Any]:
        """For each fraction in `shares`, return the smallest value with at least that fraction at or below it."""
        values, ends = self._sorted()
        return list(values[ends.searchsorted(np.array(shares) * ends[-1] * (1 - 1e-12))])

    def shares_up_to(self, edges: Any) -> Any:
        """For each number in `edges`, return the fraction of the values that are less than or equal to it."""
        values, ends = self._sorted()
        return np.append(0, ends)[values.searchsorted(edges, "right")] / ends[-1]

    def histogram(self, edges: Any) -> Any:
        """Return the fraction of the values in each bin. The first and last bins include values beyond the edges."""
        return np.diff([0, *self.shares_up_to(edges[1:-1]), 1])


def edges_for(least: Any, most: Any, bins: int) -> list[float]:
    """Return the edges of up to `bins` histogram bins of equal width that cover `least` to `most`.

    For integers the width is a whole number, so that every bin spans equally many possible values. Their edges lie
    halfway between integers. Where a float64 is too coarse for that, each edge is the integer that ends a bin.
    """
    if isinstance(least, np.floating) or int(most) - int(least) > 2**50:
        return list(map(float, np.linspace(float(least), float(most), bins + 1 if most > least else 2)))
    span = int(most) - int(least) + 1
    width = -(-span // bins)
    start = int(least) - (0.5 if abs(int(least)) < 2**51 else 1)
    return [start + width * step for step in range(-(-span // width) + 1)]
