"""Divides records into slices by the values of one feature, and computes the statistics of each slice.

A record is in the slice of each value that it holds. A slice's key is that value as JSON text, and the records that
hold no value are the slice `MISSING`.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.rechunk import rechunk
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import Column, Rows
from tfrtool.statistics import features
from tfrtool.statistics.value_arrays import MAX_VALUE_BYTES, coded, taken, values_of
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.schema_stats import without_raw

WAITING_BYTES = 1 << 25  # Records wait until they fill this much, because counting a few at a time is slow.
MISSING = "null"


class Divided(NamedTuple):
    """A chunk, with the rows of each slice that it has records of."""

    chunk: Chunk
    rows: dict[str, Any]


def _key(value: bytes | float) -> str:
    shown = features.plain(value)
    if isinstance(value, bytes) and len(value) > MAX_VALUE_BYTES:  # It ends in a hash, which tells long values apart.
        shown = f"{shown if isinstance(shown, str) else shown['base64']} #{value[-4:].hex()}"
    elif isinstance(shown, float):
        shown = shown + 0.0 if math.isfinite(shown) else json.dumps(shown)  # Adding zero turns -0.0 into 0.0.
    return json.dumps(shown, ensure_ascii=False)


def divided(chunk: Chunk, feature: str, columns: Iterable[Column] | None = None) -> Divided:
    """Find the slices of a chunk's records. `columns` are those of the `feature`, if they are decoded already."""
    if columns is None:
        chunk = without_raw(chunk)[0]
        columns = kernel.decode(chunk.frames, chunk.payload, [feature])
    found: dict[str, Any] = {}
    is_missing = np.ones(len(chunk), bool)
    for column in columns:
        if not column.kind:
            continue
        candidates, codes = coded(values_of(column))
        holders = np.repeat(column.row_array, np.diff(column.record_offsets))
        is_missing[holders] = False
        counts = np.bincount(codes)
        used = np.flatnonzero(counts)
        features.check_slice_count(feature, len(used))
        values = taken(candidates, used)
        groups = np.split(holders[np.argsort(codes, kind="stable")], counts[used].cumsum())
        for value, rows in zip(values if isinstance(values, Rows) else values.tolist(), groups, strict=False):
            key = _key(value)
            rows = rows[np.diff(rows, prepend=-1) > 0]  # A list may hold a value twice.
            found[key] = np.union1d(found[key], rows) if key in found else rows
    if is_missing.any():
        found[MISSING] = np.flatnonzero(is_missing)
    return Divided(chunk, found)


class Slicer:
    """Fills in the `slices` of some statistics.

    Call `add` with each chunk in record order, and `measure` after the last. Memory grows with the number of slices
    times the number of features, and is bounded for each as in `Statistics`.
    """

    def __init__(self, whole: features.Statistics) -> None:
        self._whole = whole
        self._waiting: dict[features.Statistics, list[tuple[Chunk, Any]]] = defaultdict(list)
        self._waiting_bytes = 0

    def add(self, later: Divided, threads: Threads, types: Types = NO_TYPES) -> None:
        for key, rows in later.rows.items():
            self._waiting[self._whole.slice(key)].append((later.chunk, rows))
            self._waiting_bytes += rows.nbytes
        self._waiting_bytes += later.chunk.frames.size
        if self._waiting_bytes >= WAITING_BYTES:
            self.measure(threads, types)

    def measure(self, threads: Threads, types: Types = NO_TYPES) -> None:
        """Count the records that are waiting, with a task for each slice."""

        def measure_slice(statistics: features.Statistics) -> None:
            batcher = features.Batcher()
            chunks = (chunk.take(rows) for chunk, rows in self._waiting[statistics])
            for piece in rechunk(chunks, features.PIECE_BYTES):
                for batch in batcher.add(features.decoded(piece, types), piece.frames.size):
                    statistics.merge(features.counted(batch))
            statistics.merge(features.counted(batcher.rest))

        for _ in threads.map(measure_slice, self._waiting):
            pass
        self._waiting, self._waiting_bytes = defaultdict(list), 0
