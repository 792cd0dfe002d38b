"""Joins by key when the right side is too large for memory. The output is the same as that of the hash join.

The left side's records are set aside, and only their keys and positions are sorted. Reading those
beside the sorted right side gives each position's match. The matches are then sorted by position, and added to the
left side's records as they are read back.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Generic

import numpy as np

from tfrtool.chunks.chunk import Chunk, Part, concat
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage_stats import StageStats
from tfrtool.features.ragged import offsets_of
from tfrtool.kernel.values import Payload, Rows
from tfrtool.stages.join.hash_join import KeyLeftSide
from tfrtool.stages.join.table import NO_MATCH, JoinTable

_POSITION = np.dtype(">u8")  # Big-endian, so that positions sort as bytes.


class _SortedStream(Generic[Part]):
    """A stream of chunks that is sorted by key, read up to one key at a time. Making it reads the first chunk."""

    def __init__(self, chunks: Iterator[Part]) -> None:
        self._chunks: Iterator[Part] = chunks
        self._next: Part | None = next(chunks, None)

    def up_to(self, last_key: bytes) -> Iterator[Part]:
        """Take the elements whose keys are at most `last_key`."""
        while chunk := self._next:
            assert chunk.keys is not None
            if not (count := bisect_right(chunk.keys, last_key)):
                return
            self._next = chunk.slice(count, len(chunk)) or next(self._chunks, None)
            yield chunk.slice(0, count)


class AddMatches(KeyLeftSide):
    """Finishes the join for chunks from `_paired`. As a stage, it stops at or skips a bad record as others do."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        assert chunk.keys is not None
        rows, matches = np.flatnonzero(np.diff(chunk.keys.offsets)), None
        if len(rows) and self.right.names:
            matches = Chunk(chunk.keys, None, (), Payload.SEQUENCE).take(rows)
        return self.joined(chunk, rows, matches, stats)


def joined_by_sorting(join: KeyLeftSide, left: Flow, right: Flow, right_paths: Sequence[str]) -> Flow:
    """The output of a join that knows its right side. `right` has that side's keyed records, sorted by whole keys.

    Three sorts are at work at once, the right side's among them, so each gets a third of the memory.
    """
    memory = left.memory // 3
    first, second = left.through(KeyLeftSide(join.needs, join.how).against(join.right)).twice()
    adding = AddMatches(join.needs, join.how).against(join.right)
    matches = right.beside_keys(first.each(_positions, positions=True), partial(_matches, adding, right_paths), memory)
    return second.beside(matches, _paired, memory).through(adding)


def _positions(left: Iterable[Chunk], partition: Partition) -> Iterator[KeyedRows]:
    """Yield the key and the position of each record of the left side."""
    start = partition.start or 0
    for chunk in left:
        numbers = np.arange(start, start + len(chunk)).astype(_POSITION)
        assert chunk.keys is not None
        yield KeyedRows(chunk.keys, Rows(numbers.view(np.uint8), _POSITION.itemsize))
        start += len(chunk)


def _matches(
    stage: KeyLeftSide, paths: Sequence[str], right: Iterable[Chunk], left: Iterator[KeyedRows], partition: Partition
) -> Iterator[Chunk]:
    """Yield a copy of the right side's record for each left position that matches it, with the position as its key."""
    positions = _SortedStream(left)
    step = stage.resources.max_elements or 1
    previous: list[Chunk] = []  # The last record so far, since the next chunk may start with a repeat of its key.
    for chunk in right:
        assert chunk.keys is not None
        parts = [part.replace(paths=paths) for part in (*previous, chunk)]
        table = JoinTable(parts, () if stage.only_filters else stage.needs)
        for wanted in positions.up_to(chunk.keys[len(chunk) - 1]):
            found, numbers = table.find(wanted.keys), wanted.values.array(_POSITION)
            matched = np.flatnonzero(found != NO_MATCH)
            for start in range(0, len(matched), step):
                rows = matched[start : start + step]
                keys = Rows(numbers[rows].view(np.uint8), _POSITION.itemsize)
                yield table.records(found[rows]).replace(keys=keys, origins=None)
        previous = [chunk.slice(len(chunk) - 1, len(chunk))]


def _paired(left: Iterable[Chunk], by_position: Iterator[Chunk], partition: Partition) -> Iterator[Chunk]:
    """Give each record of the left side its match as its key, or an empty key if it has none."""
    start, matches = partition.start or 0, _SortedStream(by_position)
    for chunk in left:
        sizes, frames = np.zeros(len(chunk), np.int64), memoryview(b"")
        if parts := list(matches.up_to((start + len(chunk) - 1).to_bytes(_POSITION.itemsize))):
            records = concat(parts)
            assert records.keys is not None
            rows = records.keys.array(_POSITION).astype(np.int64) - start
            sizes[rows], frames = np.diff(records.frames.offsets), records.frames.joined
        yield chunk.replace(keys=Rows(frames, offsets_of(sizes)))
        start += len(chunk)
