"""Sorts any number of elements by their keys, within a memory budget.

Elements are held in memory until they exceed the budget. They are then sorted and written to a temporary file as a run,
which is a sorted sequence of blocks. At the end, the runs are read back block by block and merged.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.job import Job
from tfrtool.records.chunk import HUGE, Chunk, concat, gather

_SORT_BYTES = 48  # The memory that sorting needs for each element, including the offsets of its frame.
_BLOCKS = 256  # A run is stored and read back in blocks of about the memory budget divided by this number.


def _weight(chunk: Chunk) -> int:
    """Estimate the bytes needed to hold and sort a chunk. A slice counts the whole buffer that it keeps alive."""
    assert chunk.keys is not None
    origins = 0 if chunk.origins is None else 24 * len(chunk.frames)
    return len(chunk.frames.data) + chunk.keys.size + origins + _SORT_BYTES * len(chunk)


class _Piece(NamedTuple):
    """The task of copying out one sorted chunk: the elements of `parts` at the indexes in `order`."""

    parts: list[Chunk]
    order: memoryview
    is_huge: bool  # True if the elements are so large that only one piece may be copied at a time.

    def gathered(self) -> Chunk:
        """Return the sorted chunk. A huge element that is alone in its part is not copied."""
        if self.is_huge and len(self.order) == 1 and len(part := self.parts[self.order[0] >> 32]) == 1:
            return part
        return gather(self.parts, self.order)


class _Head:
    """Reads one sorted run during a merge, and holds the elements at its front that are not merged yet.

    It holds up to `depth` blocks. With two, each step of the merge can take about a block from each run.
    """

    def __init__(self, blocks: Iterator[Chunk], depth: int) -> None:
        self._blocks, self._depth, self.last_key = blocks, depth, b""
        self._held: list[Any] = []

    def fill(self) -> bool:
        """Load blocks until `depth` are held or the run ends. Return whether the run has any elements left."""
        while len(self._held) < self._depth and (block := next(self._blocks, None)):
            assert block.keys is not None
            self._held.append(block)
            self.last_key = block.keys[len(block) - 1]
        return bool(self._held)

    def take(self, bound: bytes, with_equal: bool) -> list[Chunk]:
        """Remove and return the held elements whose keys are below `bound` or, if `with_equal`, at most `bound`."""
        cuts = [(block, (bisect_right if with_equal else bisect_left)(block.keys, bound)) for block in self._held]
        self._held = [block.slice(cut, len(block)) for block, cut in cuts if cut < len(block)]
        return [block.slice(0, cut) for block, cut in cuts if cut]


class ExternalSort:
    """Sorts elements by their keys, using a temporary file when they take more than `memory` bytes.

    Call `add` with each chunk, which must have keys and must not be empty. Then call `drain` once to get the elements
    in order. Keys are compared as bytes, and elements with equal keys keep the order in which they were added.
    """

    def __init__(self, job: Job, memory: int) -> None:
        self._job, self._memory = job, memory
        self._held: list[Chunk] = []
        self._small: list[Chunk] = []
        self._weight = self._small_weight = self._largest_block = self.total = 0
        self._runs: list[list[int]] = []
        self._spool: Any = None

    def add(self, chunk: Chunk) -> None:
        chunk = chunk.with_frames(chunk.frames, stalled=False)
        self.total += len(chunk)
        # Copy a small slice out of a large buffer, so that the buffer can be freed.
        if 2 * chunk.frames.size < len(chunk.frames.data):
            chunk = chunk.take(kernel.all_indexes(len(chunk).to_bytes(8, "little")))
        if chunk.frames.size < 1 << 17:  # Small chunks are joined, since each held chunk slows every `gather`.
            self._small.append(chunk)
            self._small_weight += _weight(chunk) + 2000
            if self._small_weight > min(1 << 20, self._memory // 4):
                self._hold_small()
        else:
            self._hold_small()
            self._hold(chunk)

    def take_unsorted(self) -> list[Chunk] | None:
        """Hand over all the added chunks in place of `drain`, if they fit in memory. Otherwise return None."""
        self._hold_small()
        if self._runs:
            return None
        held, self._held, self._weight = self._held, [], 0
        return held

    def shrink(self, memory: int) -> None:
        """Lower the budget, and spill at once if the elements in memory exceed the new one."""
        self._memory = memory
        if self._weight > memory:
            self._spill()

    def _hold_small(self) -> None:
        small, self._small, self._small_weight = self._small, [], 0
        if small:
            self._hold(concat(small))

    def _hold(self, chunk: Chunk) -> None:
        self._held.append(chunk)
        self._weight += _weight(chunk)
        if self._weight > self._memory:
            self._spill()

    def _spill(self) -> None:
        """Move the elements that are in memory to the temporary file, as one sorted run."""
        held, self._held, self._weight = self._held, [], 0
        self._runs.append(self._store([held]))

    def _store(self, batches: Iterable[list[Chunk]]) -> list[int]:
        """Sort each batch, write them all to the temporary file as one run, and return the positions of its blocks."""
        from tfrtool.records.spool import Spool

        if self._spool is None:
            self._spool = self._job.cleanup.enter_context(closing(Spool(self._job)))
        positions = []
        for block in self._ordered(batches, min(max(self._memory // _BLOCKS, 1 << 12), 1 << 22)):
            self._largest_block = max(self._largest_block, _weight(block))
            positions.append(self._spool.add(block))
            del block  # It may be huge, so it must not stay alive while the next one is made.
        return positions

    def _ordered(self, batches: Iterable[list[Chunk]], size: int) -> Generator[Chunk]:
        """Sort each batch (a list of chunks) on its own, and yield its elements in chunks of about `size` bytes."""

        def pieces(parts: list[Any]) -> Iterator[_Piece]:
            order = kernel.sort([part.keys for part in parts])
            mean = sum(part.frames.size + 64 * len(part) for part in parts) / len(order)
            step = max(1, int(size / mean))
            return (_Piece(parts, order[start : start + step], mean > HUGE) for start in range(0, len(order), step))

        work = chain.from_iterable(map(pieces, batches))
        return self._job.threads.map(_Piece.gathered, work, lambda piece: piece.is_huge)

    def _room(self) -> int:
        """Return how many runs can be merged at once within the budget.

        A merge holds two blocks of each run, and one more of each run for each of the two batches in progress.
        """
        return self._memory // self._largest_block // 4

    def _merge(self, runs: list[list[int]]) -> Generator[list[Chunk]]:
        """Read sorted runs together, and yield batches that each sort before everything not yet yielded.

        A batch is not itself sorted. Its chunks are in the order of the runs, so sorting it keeps equal keys in the
        order in which they were added.
        """
        depth = 2 if self._room() >= 2 else 1  # Blocks exceed their share of the budget if the elements are huge.
        heads = [_Head(map(self._spool.load, run), depth) for run in runs]
        while heads := [head for head in heads if head.fill()]:
            bound, first = min((head.last_key, number) for number, head in enumerate(heads))
            yield [piece for number, head in enumerate(heads) for piece in head.take(bound, number <= first)]

    def _batches(self) -> Generator[list[Chunk]]:
        """Yield all the added elements as batches which, once each is sorted, are in key order from first to last.

        If there are too many runs to merge at once within the budget, they are first merged into fewer, longer runs.
        """
        if not self._runs:
            held, self._held = self._held, []
            yield from [held] if held else []
            return
        if self._held:
            self._spill()
        runs, room = self._runs, self._room()
        while len(runs) > (width := max(2, room)):
            runs = [self._store(self._merge(runs[at : at + width])) for at in range(0, len(runs), width)]
        if room < 2:
            yield from self._merge(runs)
        else:
            with self._job.threads.ahead(self._merge(runs)) as batches:
                yield from batches

    def drain(self) -> Generator[Chunk]:
        """Yield all the added elements in key order. Each chunk's `total` is the number of elements that were added."""
        self._hold_small()
        with closing(self._batches()) as batches:
            for chunk in self._ordered(batches, min(4 * self._job.chunk_bytes, 1 << 21)):
                yield chunk.replace(total=self.total)
                del chunk
        if self._spool:
            self._spool.close()


def ordered(chunks: Iterable[Chunk], job: Job, memory: int) -> Generator[Chunk]:
    """Yield the chunks' elements sorted by key, using a temporary file if they take more than `memory` bytes."""
    exchange = ExternalSort(job, memory)
    for chunk in filter(len, chunks):
        exchange.add(chunk)
        del chunk  # It may be huge, so it must not stay alive while the next one is read.
    yield from exchange.drain()
