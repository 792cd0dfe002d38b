"""The stage that removes duplicates. It sorts only hashes and positions, and picks the records in a second pass."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk, Part
from tfrtool.chunks.external_sort import HELD_CHUNK_BYTES
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage import Mode, Resources, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.kernel.values import Rows, int64s
from tfrtool.stages.duplicates.matching import Equal, first_of_each, keys_from, numbers_in, rows_from
from tfrtool.stages.finishing import with_starts
from tfrtool.stages.keys import KeyByContent, has_value

_PROBED_KEYS = 64  # So many of a chunk's keys show whether it has many repeats.


class Hashed(NamedTuple):
    """The entries of the elements from position `start` up to `stop`, and the positions of those that have none."""

    start: int
    stop: int
    without_key: Any
    entries: KeyedRows


class Hash(Stage):
    """Stores `Hashed` in a chunk's `result`. Positions arrive as keys, so they stay right if a record is skipped.

    With `drops_repeats`, an element may get no entry if its chunk has an earlier one with the same key.
    """

    def __init__(self, key: Stage, rule: Equal, drops_repeats: bool = False) -> None:
        self.key, self.rule, self.reads, self.drops_repeats = key, rule, key.reads, drops_repeats

    def for_fields(self) -> Self | None:
        return self if self.key.for_fields() else None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        positions, keys = numbers_in(chunk)[:, 0], self.key.apply(chunk, stats).keys
        assert keys is not None
        start, has_key = int(positions[0]), has_value(keys)
        if len(without_key := positions[~has_key]):
            keys, positions = kernel.gather([keys], np.flatnonzero(has_key)), positions[has_key]
        if self.drops_repeats and len(keys) > _PROBED_KEYS and _has_many_repeats(keys.slice(0, _PROBED_KEYS)):
            firsts = int64s(kernel.distinct(keys)[1])
            keys, positions = kernel.gather([keys], firsts), positions[firsts]
        entries, _ = self.rule.entries(keys, positions)
        return chunk.replace(result=Hashed(start, start + len(chunk), without_key, entries))


def _has_many_repeats(keys: Rows) -> bool:
    return 2 * len(kernel.distinct(keys)[1]) <= len(keys)


def keyed_by_position(chunk: Chunk, start: int) -> Chunk:
    return chunk.replace(keys=keys_from(np.arange(start, start + len(chunk))))


class Unique(Stage):
    """Removes each element that equals an earlier one. The others keep their order.

    Elements are compared by their whole content or, given `key`, by its features. One that lacks a part of the key
    is always kept. The input is held for the second pass if it fits in one memory share. Otherwise the files are read
    again or, if that is impossible or costly, as with a pipe or after a map, a copy is kept in a temporary file.
    """

    mode, picks_elements = Mode.EXCHANGE, True
    # The shares are for the input, the sort by hash and the sort by position. Large chunks are cheaper to hold.
    resources = Resources(memory_shares=3, preferred_chunk_bytes=HELD_CHUNK_BYTES)
    rule = Equal()

    def __init__(self, key: FeatureKey | None) -> None:
        self.key = KeyByContent() if key is None else self.rule.key_stage(key)
        self.label = "unique" if key is None else f"unique-by {key}"
        self.reads, self.needs = self.key.reads, self.key.needs

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return self.key.properties_after(before)

    def exchange(self, flow: Flow) -> Flow:
        first, second = flow.twice(hold=True)
        by_hash = first.each(self._entries, positions=True).sorted(self.rule.hash_bytes)
        return second.beside(by_hash.each(_first_positions), _picked_elements)

    def _entries(self, chunks: Iterable[Chunk], partition: Partition) -> Iterator[KeyedRows]:
        numbered = (keyed_by_position(chunk, start) for start, chunk in with_starts(chunks, partition))
        for chunk in partition.through(Hash(self.key, self.rule, drops_repeats=True), numbered):
            yield chunk.result.entries
            if len(positions := chunk.result.without_key):  # With its position as its hash, each has its own bucket.
                yield rows_from(np.zeros(len(positions)), positions, positions)


def _first_positions(by_hash: Iterable[KeyedRows], partition: Partition) -> Iterator[KeyedRows]:
    """Nobody asks what matched, so it is enough to know the first of each bucket."""
    return (rows_from(numbers_in(batch)[:, -1]) for batch in first_of_each(by_hash))


def _picked_elements(chunks: Iterable[Chunk], kept: Iterable[KeyedRows], partition: Partition) -> Iterator[Chunk]:
    return partition.job.threads.map(picked, found_in(chunks, kept, partition), lambda pick: pick[0].must_drain())


def input_changed(how: str) -> Error:
    return Error(f"an input changed while it was being read: it had {how} records the second time")


def found_in(
    chunks: Iterable[Chunk], batches: Iterable[Part], partition: Partition
) -> Iterator[tuple[Chunk, Any, Part]]:
    """Find the positions that the batches' keys start with, which must ascend, in a partition. Read no further.

    Yield a chunk, some rows of it, and the slice of a batch that names them. The rows are few enough to copy at once,
    even if one record is asked for very often.
    """
    unread, stop = with_starts(chunks, partition), 0
    for batch in batches:
        positions, at = numbers_in(batch)[:, 0].astype(np.int64), 0
        while at < len(batch):
            while positions[at] >= stop:
                if (found := next(unread, None)) is None:
                    raise input_changed("fewer")
                start, chunk = found
                stop = start + len(chunk)
            rows = positions[at : positions.searchsorted(stop)] - start
            if (rows[1:] == rows[:-1]).any():
                sizes = np.diff(chunk.frames.offsets)[rows]
                rows = rows[: sizes.cumsum().searchsorted(HELD_CHUNK_BYTES) + 1]
            yield chunk, rows, batch.slice(at, at + len(rows))
            at += len(rows)


def picked(pick: tuple[Any, ...]) -> Chunk:
    """Given a chunk and some of its rows, each once and in order, return those elements."""
    chunk: Chunk = pick[0].replace(keys=None, total=None)
    return chunk if len(pick[1]) == len(chunk) else chunk.take(pick[1])
