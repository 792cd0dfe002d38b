"""Counts how often each value of a feature occurs, exactly, however many different values there are.

The counts travel as *tallies*: `KeyedRows` with a feature's values as keys, in an encoding that sorts as they do, and
with their counts. Each chunk of records gives a tally, and tallies are added up in memory while they are small. An
external sort by value then brings together what is left, and a second one puts the commonest values first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk, concat, concat_and_clear
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import WHOLE_KEY, Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.features.columns import frames_of
from tfrtool.kernel.values import BYTES, FLOAT, INT64, Column, Payload, Rows, int64s
from tfrtool.stages.finishing import with_starts
from tfrtool.stages.raw_numbers import as_numbers, from_numbers
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.unsigned import is_uint64, raw_key_dtype

COUNT = "count"
_ADDING_BYTES = 1 << 24  # Tallies are added up whenever this much of them has arrived.
_ENTRY_BYTES = 64  # The memory for each entry of a tally, apart from its value.
_INT_SIGN, _FLOAT_SIGN = np.uint64(1 << 63), np.uint32(1 << 31)


def _sortable_values(column: Column, sign: np.uint64) -> Rows:
    """Encode each of a column's values as bytes that sort as the values do. -0.0 becomes 0.0, and all NaNs the same.

    `sign` is the sign bit of integers, or 0 if they are unsigned.
    """
    if column.kind == BYTES:
        return Rows(column.values, column.ends)
    if column.kind == INT64:
        return Rows((column.value_array.view(np.uint64) ^ sign).byteswap(), 8)
    floats = column.value_array
    floats = np.where(floats == 0, np.float32(0), floats)
    bits = np.where(np.isnan(floats), np.float32("nan"), floats).view(np.uint32)
    # The bits of negative floats grow as the floats fall, so they are inverted. Positive floats must come after them.
    return Rows(np.where(bits & _FLOAT_SIGN, ~bits, bits | _FLOAT_SIGN).byteswap(), 4)


def _value_column(name: str, kind: int, values: Rows, sign: np.uint64) -> Column:
    """Decode the result of `_sortable_values` into a column with one value for each record."""
    offsets = np.arange(len(values) + 1)
    if kind == BYTES:
        return Column(name, kind, offsets[:-1], offsets, values.data, values.offsets)
    if kind == FLOAT:
        bits = values.array(np.uint32).byteswap()
        return Column(name, kind, offsets[:-1], offsets, np.where(bits & _FLOAT_SIGN, bits ^ _FLOAT_SIGN, ~bits))
    return Column(name, kind, offsets[:-1], offsets, values.array(np.uint64).byteswap() ^ sign)


def _commonest_first(counts: Any) -> Rows:
    """Encode counts as keys that sort from the highest to the lowest: inverted, and most significant byte first."""
    return Rows((~counts).byteswap(), 8)


def _counts_in(keys: Rows) -> Any:
    """Decode the result of `_commonest_first`."""
    return ~keys.array(np.int64).byteswap()


class _Tally(Stage):
    """Stores a chunk's tally, or None, in its `result`. Each value gets the origin of the first record that has it."""

    def __init__(self, name: str, sign: np.uint64, raw_dtype: str | None) -> None:
        self.name, self.sign, self.raw_dtype = name, sign, raw_dtype

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        tallies, first_rows = [], []
        for stored in stats.columns(chunk, self.name):
            column = as_numbers(stored, self.raw_dtype, chunk) if self.raw_dtype else stored
            rows, bounds = column.row_array, column.record_offsets
            if not bounds[-1]:
                continue
            values = _sortable_values(column, self.sign)
            codes, firsts = map(int64s, kernel.distinct(values))
            first_rows.append(rows[bounds.searchsorted(firsts, "right") - 1])
            stats.see_kind(self.name, column.kind, chunk, int(first_rows[-1][0]))
            origins = kernel.gather([chunk.element_origins()], first_rows[-1])
            keys = kernel.gather([values], firsts)
            tallies.append(KeyedRows(keys, Rows(np.bincount(codes), 8), origins))
        if len(tallies) > 1:  # The name is that of a feature and also of a feature list.
            tallies = [concat(tallies).take(np.argsort(np.concatenate(first_rows), kind="stable"))]
        return chunk.replace(result=tallies[0] if tallies else None)


def _added_up(tally: KeyedRows) -> KeyedRows:
    """Merge a tally's entries that have the same value. The values stay in the order of their first entries."""
    codes, firsts = map(int64s, kernel.distinct(tally.keys))
    if len(firsts) == len(tally):
        return tally
    counts = np.zeros(len(firsts), np.int64)
    np.add.at(counts, codes, tally.values.array(np.int64))
    merged = tally.take(firsts)
    return KeyedRows(merged.keys, Rows(counts, 8), merged.origins)


def _weight(tally: KeyedRows) -> int:
    return tally.keys.size + _ENTRY_BYTES * len(tally) + 2000


def _fewer_tallies(tallied: Iterable[Chunk], partition: Partition) -> Iterator[KeyedRows]:
    """Add up the tallies of consecutive chunks, within a part of the memory. If values are few, one tally is left."""
    held, weight, memory = [], 0, min(partition.memory // 8, _ADDING_BYTES)
    for tally in (chunk.result for chunk in tallied if chunk.result):
        held.append(tally)
        weight += _weight(tally)
        if weight > memory:
            held.append(_added_up(concat_and_clear(held)))
            if (weight := _weight(held[0])) > memory // 2:
                yield held.pop()
                weight = 0
    if held:
        yield _added_up(concat(held))


def _totals(by_value: Iterable[KeyedRows]) -> Iterator[KeyedRows]:
    """Given tallies that are sorted by value, yield tallies in which each value occurs once in all."""
    last: list[KeyedRows] = []  # The latest value, which may go on in the next tally.
    for tally in by_value:
        totals = _added_up(concat([*last, tally]))
        last = [totals.slice(len(totals) - 1, len(totals))]
        yield totals.slice(0, len(totals) - 1)
    yield from last


class Frequencies(Stage):
    """Replaces the stream with a record for each value of the feature `name`, which holds the value and its `count`.

    Every item of a list counts. The commonest value comes first, and ties are sorted by value. Values that occur fewer
    than `min_count` times are left out. What exceeds the stage's memory share goes to temporary files.
    """

    mode = Mode.EXCHANGE
    resources = Resources(memory_shares=1)
    wants_types = True  # A uint64 or a raw number sorts by its value.

    def __init__(self, name: str, min_count: int) -> None:
        if name == COUNT:
            raise UsageError(f"the values and their counts would both be named {COUNT!r}; --rename the feature")
        self.name, self.min_count, self.needs, self.reads = name, min_count, (name,), frozenset([name])
        self.label = f"freq by {name}" if min_count == 1 else f"freq by {name}, min-count {min_count}"

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=False)

    def changes(self, name: str) -> bool:
        return True

    def names_after(self, names: set[str]) -> set[str]:
        return {self.name, COUNT}

    def types_after(self, types: Types) -> Types:
        """A single item keeps its feature's dtype and class names, unless it is only a part of an encoded value."""
        type_ = types.get(self.name)
        if dtype := raw_key_dtype(types, self.name):
            return {self.name: FeatureType(dtype, encoding="raw")}
        if type_ is None or type_.encoding or type_.stored_names(self.name) != [self.name]:
            return {}
        return {self.name: FeatureType(type_.dtype, classes=type_.classes, class_count=type_.class_count)}

    def exchange(self, flow: Flow) -> Flow:
        memory = flow.memory // 2  # Both sorts hold data at the same time.
        raw_dtype = raw_key_dtype(self.settings.types, self.name)
        sign = np.uint64(0) if raw_dtype == "uint64" or is_uint64(self.settings.types, self.name) else _INT_SIGN
        by_value = flow.through(_Tally(self.name, sign, raw_dtype)).each(_fewer_tallies).sorted(WHOLE_KEY, memory)
        # The sort is stable, so values with the same count stay in the order of the first sort.
        by_count = by_value.each(self._all_keyed_by_count).sorted(memory=memory)
        return by_count.each(partial(self._records, sign, raw_dtype), positions=True)

    def _all_keyed_by_count(self, by_value: Iterable[KeyedRows], partition: Partition) -> Iterator[KeyedRows]:
        return map(self._keyed_by_count, _totals(by_value))

    def _keyed_by_count(self, totals: KeyedRows) -> KeyedRows:
        """Drop the rare values, and turn the tally round, so that the counts are the keys."""
        counts = totals.values.array(np.int64)
        by_count = KeyedRows(_commonest_first(counts), values=totals.keys, origins=totals.origins)
        return by_count.take(np.flatnonzero(counts >= self.min_count))

    def _records(
        self, sign: np.uint64, raw_dtype: str | None, by_count: Iterable[KeyedRows], partition: Partition
    ) -> Iterator[Chunk]:
        for rank, rows in with_starts(by_count, partition):
            offsets = np.arange(len(rows) + 1)
            counts = Column(COUNT, INT64, offsets[:-1], offsets, _counts_in(rows.keys))
            values = _value_column(self.name, partition.stats.kinds[self.name][0], rows.values, sign)
            if raw_dtype:
                raw = from_numbers(values.value_array, raw_dtype)
                values = Column(self.name, BYTES, offsets[:-1], offsets, raw.view(np.uint8), offsets * raw.itemsize)
            frames = frames_of([values, counts], len(rows))
            records = Chunk(frames, rows.origins, partition.job.paths, Payload.LIKELY_EXAMPLE)
            yield records.with_derived_ids(rank + offsets[:-1])  # One record may be the origin of many values.
