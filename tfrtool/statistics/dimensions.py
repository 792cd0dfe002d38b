"""Computes statistics for each position of a feature's last axis, such as each of an action's seven dimensions.

The feature's arrays are taken as *rows* of that axis, so an episode of shape (10, 7) gives ten rows. Rows are held as
they are up to a limit, which keeps the quantiles exact. Beyond it they are moved into a sketch for each dimension.

The quantiles q01 and q99 are those of `np.quantile` while they are exact, and their ranks are typically within 0.05%
afterwards. The other figures are computed in float64 and are never estimates. If the features have too many dimensions
in all, the widest get no figures. Nor does a feature with a value that contradicts its type, which gives a warning.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.rechunk import rechunk
from tfrtool.job.threads import Threads
from tfrtool.stages.array_values import flat_values, has_real_numbers
from tfrtool.statistics.distribution import Moments
from tfrtool.statistics.ranks import RankSketch
from tfrtool.statistics.summaries import Warn
from tfrtool.types.codecs import numpy_dtype
from tfrtool.types.decoding import decode_leniently
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.schema_stats import Key, SchemaStats

MAX_DIMENSIONS, MAX_DIMENSIONS_IN_ALL = 256, 2048  # For one feature, and for all features together.
EXACT_ROWS = 1 << 20  # A feature holds at most this many rows,
EXACT_BYTES = 1 << 26  # and fewer if those of all features would take more memory than this.
ZLIB_BYTES = 1 << 16  # Compressed arrays are inflated from this many bytes of records at a time.


def has_fixed_last_axis(type_: FeatureType) -> bool:
    counts_steps = len(type_.shape) == 1 and (type_.is_feature_list or type_.dataset)
    return bool(type_.shape and type_.shape[-1]) and not counts_steps


def _has_dimensions(type_: FeatureType) -> bool:
    """Encoded numbers without a fixed last axis count as one dimension, since their bytes would give no figures."""
    return has_real_numbers(type_) and (has_fixed_last_axis(type_) or bool(type_.encoding))


def _width(type_: FeatureType) -> int:
    return (type_.shape[-1] or 1) if has_fixed_last_axis(type_) else 1


class Figures(NamedTuple):
    """The statistics of one dimension's finite values."""

    min: Any
    max: Any
    mean: float
    std: float
    q01: float
    q99: float


class _Dimension:
    """The range, moments and ranks of the finite values at one position."""

    def __init__(self) -> None:
        self.least: Any = math.inf
        self.most: Any = -math.inf
        self.moments, self.ranks = Moments(), RankSketch(fine_tails=True)

    def add(self, numbers: Any, counts: Any) -> None:
        """Add ascending numbers that each occur `counts` times."""
        if len(numbers):
            with np.errstate(over="ignore", invalid="ignore"):  # The square of a float64 may be too large.
                self._widen(numbers[0], numbers[-1], Moments.of(numbers, counts))
            self.ranks.add(numbers, counts)

    def merge(self, later: _Dimension) -> None:
        self._widen(later.least, later.most, later.moments)
        self.ranks.merge(later.ranks)

    def _widen(self, least: Any, most: Any, moments: Moments) -> None:
        self.least, self.most = min(self.least, least), max(self.most, most)
        self.moments = self.moments.merged(moments)


def _quantile(numbers: Any, ends: Any, share: float) -> float:
    """Interpolate between the two nearest values, as `np.quantile` does. `ends` has the numbers' cumulative counts."""
    last = int(ends[-1]) - 1
    rank, fraction = divmod(share * last, 1)
    below, above = numbers[ends.searchsorted([int(rank), min(int(rank) + 1, last)], "right")].tolist()
    return float(below + (above - below) * fraction)


class Dimensions:
    """The statistics of each dimension of one feature.

    `add` rows or `merge` later parts in record order, and call `finish` before reading `figures`. It has an entry for
    each dimension, which is None if the dimension has no finite value.
    """

    def __init__(self, type_: FeatureType, max_rows: int) -> None:
        self.type, self._max_rows = type_, max_rows
        self.is_contradicted = False  # True if a value doesn't fit the type. The feature then gets no figures.
        self.is_approximate = False  # True if the quantiles come from sketches.
        self.figures: list[Figures | None] = []
        self._held: list[Any] = []  # Transposed arrays of rows, in which each dimension's values lie together.
        self._held_rows = 0
        self._dimensions: list[_Dimension] = []

    def add(self, values: Any) -> None:
        """Add an array whose values, in row-major order, are whole rows."""
        rows = values.reshape(-1, _width(self.type))
        if self.type.dtype in ("bool", "float16", "bfloat16"):  # NumPy can't subtract or quickly sort these.
            rows = rows.astype(np.uint8 if self.type.dtype == "bool" else np.float32)
        for start in range(0, len(rows), self._max_rows):
            self._hold([rows[start : start + self._max_rows].T.copy()], Threads(1))

    def merge(self, later: Dimensions, threads: Threads) -> None:
        self.is_contradicted |= later.is_contradicted
        if later.is_approximate:
            self.is_approximate = True
            for dimension, addition in zip(self._all_dimensions(), later._dimensions, strict=True):
                dimension.merge(addition)
        self._hold(later._held, threads)

    def _all_dimensions(self) -> list[_Dimension]:
        self._dimensions = self._dimensions or [_Dimension() for _ in range(_width(self.type))]
        return self._dimensions

    def _hold(self, parts: list[Any], threads: Threads) -> None:
        self._held += parts
        self._held_rows += sum(part.shape[1] for part in parts)
        if self._held_rows > self._max_rows:
            self.is_approximate = True
            self._release(self._count, threads)

    def _release(self, work: Callable[[int], Any], threads: Threads) -> list[Any]:
        """Call `work` with the number of each dimension, and then drop the rows that are held."""
        results = list(threads.map(work, range(len(self._all_dimensions()))))
        self._held, self._held_rows = [], 0
        return results

    def _count(self, at: int) -> tuple[Any, Any]:
        """Add the held values of a dimension to its summary. Return the distinct finite ones, with their counts."""
        values = np.concatenate([part[at] for part in self._held] or [np.zeros(0)])
        if values.dtype == np.uint8:  # Such as pixels, which are many. Counting them is far quicker than sorting.
            counts = np.bincount(values)
            numbers, counts = np.flatnonzero(counts), counts[counts > 0]
        else:
            numbers, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        self._dimensions[at].add(numbers + 0, counts)  # Adding zero turns -0.0 into 0.0.
        return numbers, counts

    def _figures(self, at: int) -> Figures | None:
        (numbers, counts), dimension = self._count(at), self._dimensions[at]
        if not dimension.moments.size:
            return None
        if self.is_approximate:
            numbers, counts = dimension.ranks.ascending()
        ends = counts.cumsum()
        quantiles = _quantile(numbers, ends, 0.01), _quantile(numbers, ends, 0.99)
        return Figures(dimension.least, dimension.most, dimension.moments.mean, dimension.moments.std, *quantiles)

    def finish(self, threads: Threads) -> None:
        if not self.is_contradicted:
            self.figures = self._release(self._figures, threads)


def _within_limits(types: Types) -> Types:
    """Return the features that get figures. If there are too many dimensions in all, those with the fewest do."""
    chosen, room = {}, MAX_DIMENSIONS_IN_ALL
    for width, name in sorted((_width(type_), name) for name, type_ in types.items() if _has_dimensions(type_)):
        if width <= min(room, MAX_DIMENSIONS):
            chosen[name], room = types[name], room - width
    return chosen


def _parts(chunk: Chunk, types: Types) -> Iterator[tuple[Chunk, Types]]:
    """Yield the records and the features to decode at once. Compressed arrays may be far larger than their chunk."""
    compressed = {name: type_ for name, type_ in types.items() if type_.encoding == "zlib"}
    if others := {name: type_ for name, type_ in types.items() if name not in compressed}:
        yield chunk, others
    if compressed:
        yield from ((part, compressed) for part in rechunk([chunk], ZLIB_BYTES))


def dimensions_in(chunk: Chunk, types: Types, _: SchemaStats, warn: Warn) -> Iterator[tuple[Key, Dimensions]]:
    """The `Summariser` of the features that have a fixed last axis."""
    types = _within_limits(types)
    row_bytes = sum(_width(type_) * max(4, numpy_dtype(type_.dtype).itemsize) for type_ in types.values())
    found = {name: Dimensions(type_, min(EXACT_ROWS, EXACT_BYTES // row_bytes)) for name, type_ in types.items()}
    for part, part_types in _parts(chunk, types):
        decoded = decode_leniently(part, part_types, warn)
        for name in part_types:
            if name in decoded:
                found[name].add(flat_values(decoded[name])[0])
            else:
                found[name].is_contradicted = True
    return (((type_.stored_names(name)[0], type_.is_feature_list), found[name]) for name, type_ in types.items())
