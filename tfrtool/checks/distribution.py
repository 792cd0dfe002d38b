"""How one feature's values are spread, in bounded memory.

Values are counted exactly in a table. A table that outgrows its share is poured into sketches (Apache
DataSketches: t-digest, HyperLogLog, frequent items), and from then on the figures that need them are approximate.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool import kernel
from tfrtool.errors import Error
from tfrtool.kernel.values import Rows

LONGEST_KEPT = 80  # A longer value is counted by its start and a hash.
MOST_TABLES = 32  # Each costs memory, however few values it has.
QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)


def _rows(array: Any) -> Rows:
    _, offsets, data = array.buffers()
    return Rows(data or b"", np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1])


def shortened(array: Any) -> Any:
    if array.type != pa.large_binary() or not (is_long := np.diff(_rows(array).offsets) > LONGEST_KEPT).any():
        return array
    is_long = pa.array(is_long, pa.bool_())
    long = array.filter(is_long)
    hashes = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(16), len(long), [None, pa.py_buffer(kernel.fingerprint(_rows(long)).data)]
    )
    parts = pc.binary_slice(long, 0, LONGEST_KEPT), hashes.cast(array.type), pa.scalar(b"", array.type)
    return pc.replace_with_mask(array, is_long, pc.binary_join_element_wise(*parts))


def _moments(values: Any, counts: Any) -> tuple[float, float]:
    """The mean, and the sum of the squared distances from it."""
    mean = float((values.astype(float) * counts).sum() / counts.sum())
    return mean, float(((values.astype(float) - mean) ** 2 * counts).sum())


def _library() -> Any:
    try:
        import datasketches
    except ModuleNotFoundError:
        advice = "run `pip install datasketches`, or --drop features such as ids"
        raise Error(f"a feature has too many different values to count exactly; {advice}") from None
    return datasketches


class Sketches:
    def __init__(self, stored: tuple[bytes, bytes, bytes] | None = None) -> None:
        library = _library()
        sorts = library.tdigest_double, library.hll_sketch, library.frequent_strings_sketch
        made = [sort.deserialize(data) for sort, data in zip(sorts, stored, strict=True)] if stored else None
        self.digest, self.distinct, self.frequent = made or (sorts[0](200), sorts[1](13), sorts[2](10))

    def __reduce__(self) -> tuple[Any, ...]:
        return Sketches, ((self.digest.serialize(), self.distinct.serialize_compact(), self.frequent.serialize()),)

    def merge(self, other: Sketches) -> None:
        self.digest.merge(other.digest)
        self.frequent.merge(other.frequent)
        union = _library().hll_union(13)
        for sketch in (self.distinct, other.distinct):
            union.update(sketch)
        self.distinct = union.get_result()


class Partial:
    """Some values, `shortened`, counted. Moments and counts are of the finite ones."""

    def __init__(self, array: Any) -> None:
        self.is_numeric = not pa.types.is_large_binary(array.type)
        self.nans = self.infinities = self.zeros = 0
        self.mean = self.squares = 0.0
        self.least, self.most = math.inf, -math.inf
        self.values: Any
        self.counts: Any
        if not self.is_numeric:
            counted = pc.value_counts(array)
            self.count, self.values, self.counts = len(array), counted.field(0), counted.field(1).to_numpy()
            return
        numbers = array.to_numpy()
        if numbers.dtype.kind == "f":
            self.nans, self.infinities = int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum())
            numbers = numbers[np.isfinite(numbers)] + np.float32(0)  # One zero.
        values, self.counts = np.unique(numbers, return_counts=True)  # NumPy sorts faster than Arrow hashes.
        self.count, self.values = len(numbers), pa.array(values)
        if self.count:
            self.least, self.most, self.zeros = values[0], values[-1], int(self.counts[values == 0].sum())
            self.mean, self.squares = _moments(values, self.counts)


class Distribution:
    def __init__(self, first: Partial) -> None:
        self.total = first
        self._tables = [(first.values, first.counts)]
        self._held = len(first.values)
        self._sketches: Sketches | None = None
        first.values = first.counts = None

    @property
    def is_approximate(self) -> bool:
        return self._sketches is not None

    def merge(self, other: Distribution, room: int) -> None:
        """`room` is how many different values it may count exactly."""
        t, later = self.total, other.total
        count = t.count + later.count
        shift = later.mean - t.mean
        t.squares += later.squares + shift * shift * t.count * later.count / max(count, 1)
        t.mean += shift * later.count / max(count, 1)
        t.count, t.least, t.most = count, min(t.least, later.least), max(t.most, later.most)
        t.nans, t.infinities, t.zeros = t.nans + later.nans, t.infinities + later.infinities, t.zeros + later.zeros
        self._tables += other._tables
        if self._sketches and other._sketches:
            self._sketches.merge(other._sketches)
        self._sketches = self._sketches or other._sketches
        self._held += other._held
        if self._held > 2 * room and len(self._table()[0]) > room:
            self._pour()
        elif len(self._tables) > MOST_TABLES:
            self._table()

    def _table(self) -> tuple[Any, Any]:
        """Makes one table of all."""
        if len(self._tables) > 1:
            codes = pc.dictionary_encode(pa.concat_arrays([values for values, _ in self._tables]))
            counts = np.bincount(codes.indices.to_numpy(), np.concatenate([counts for _, counts in self._tables]))
            self._tables = [(codes.dictionary, counts.astype(np.int64))]
            self._held = len(counts)
        return self._tables[0]

    def _pour(self) -> None:
        values, counts = self._table()
        self._tables, self._held = [(values.take(counts[:0]), counts[:0].copy())], 0
        sketches = self._sketches = self._sketches or Sketches()
        if self.total.is_numeric:
            numbers, ends = values.to_numpy(), counts.cumsum()
            for start in range(0, int(counts.sum()), 1 << 20):
                sketches.digest.update(
                    numbers[ends.searchsorted(np.arange(start, min(start + (1 << 20), ends[-1])), "right")].astype(
                        float
                    )
                )
            items = (numbers if numbers.dtype.kind == "i" else numbers.view(np.int32)).tolist()
        else:
            items = list(map(bytes.hex, kernel.to_bytes(_rows(values))))
        deque(map(sketches.distinct.update, items), 0)
        for at in np.argsort(-counts, kind="stable")[:256]:  # The rest are too rare here to be among the commonest.
            sketches.frequent.update(str(items[at]), int(counts[at]))

    def finish(self) -> None:
        if self._sketches:
            self._pour()
        elif self.total.is_numeric and self.total.count:  # Anew, so that no rounding shows how it was read.
            values, ends = self._sorted()
            self.total.mean, self.total.squares = _moments(values, np.diff(ends, prepend=0))

    def distinct(self) -> int:
        return (
            min(round(self._sketches.distinct.get_estimate()), self.total.count)
            if self._sketches
            else len(self._table()[0])
        )

    def commonest(self, count: int) -> list[tuple[Any, int]]:
        """Values with their counts, which once approximate are lower bounds."""
        values, counts = self._table()
        if not self._sketches:
            if len(counts) > count:
                is_common = counts >= np.partition(counts, -count)[-count]
                values, counts = values.filter(is_common), counts[is_common]
            order = pc.sort_indices(pa.table({"n": -counts, "v": values}), [("n", "ascending"), ("v", "ascending")])
            return [(values[at].as_py(), int(counts[at])) for at in order[:count].to_pylist()]

        def value(item: str) -> Any:
            if not self.total.is_numeric:
                return bytes.fromhex(item)
            return float(np.int32(item).view(np.float32)) if pa.types.is_floating(values.type) else int(item)

        found = self._sketches.frequent.get_frequent_items(_library().NO_FALSE_POSITIVES)
        return sorted(
            ((value(item), least) for item, _, least, _ in found if least > 1), key=lambda pair: (-pair[1], pair[0])
        )[:count]

    def _sorted(self) -> tuple[Any, Any]:
        values, counts = self._table()
        if ((numbers := values.to_numpy())[1:] < numbers[:-1]).any():
            order = np.argsort(numbers)
            numbers, counts = numbers[order], counts[order]
            self._tables = [(pa.array(numbers), counts)]
        return numbers, counts.cumsum()

    def quantiles(self, shares: Any = QUANTILES) -> list[Any]:
        """For each share, the least value that so many of the values don't pass."""
        if self._sketches:
            found = np.array([self._sketches.digest.get_quantile(share) for share in shares])
            return (
                list(found.astype(np.float32))
                if isinstance(self.total.least, np.floating)
                else list(map(round, found.tolist()))
            )
        values, ends = self._sorted()
        return list(values[ends.searchsorted(np.array(shares) * ends[-1] * (1 - 1e-12))])

    def shares_up_to(self, edges: Any) -> Any:
        if self._sketches:
            return np.array(
                [1.0 if e >= self.total.most else self._sketches.digest.get_rank(e) for e in map(float, edges)]
            )
        values, ends = self._sorted()
        return np.append(0, ends)[values.searchsorted(edges, "right")] / ends[-1]

    def histogram(self, edges: Any) -> Any:
        """The share of the values between each two edges. The outer bins take in what lies beyond them."""
        return np.diff([0, *self.shares_up_to(edges[1:-1]), 1])


def edges_for(least: Any, most: Any, bins: int) -> Any:
    """Bins of equal width. Integers get the same number of values in each."""
    if isinstance(least, np.floating) or int(most) - int(least) > 2**50:
        return np.linspace(float(least), float(most), bins + 1 if most > least else 2)
    span = int(most) - int(least) + 1
    width = -(-span // bins)
    return float(least) - 0.5 + width * np.arange(-(-span // width) + 1.0)
