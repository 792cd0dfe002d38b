"""Orders any number of elements by their keys, within a memory budget: sorted runs on disk, then a merge."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.job import Job
from tfrtool.records.chunk import HUGE, Chunk, concat, gather

_SORT_BYTES = 48  # What sorting takes for each element, with the offsets of its frame.
_BLOCKS = 256  # A run is read back in blocks of this share of the budget.


def _weight(chunk: Chunk) -> int:
    """A slice keeps all of its buffer alive."""
    assert chunk.keys is not None
    origins = 0 if chunk.origins is None else 24 * len(chunk.frames)
    return len(chunk.frames.data) + chunk.keys.size + origins + _SORT_BYTES * len(chunk)


class _Piece(NamedTuple):
    parts: list[Chunk]
    order: memoryview
    is_huge: bool


class _Head:
    """The start of a sorted run. It holds up to two blocks, so that each step of a merge can take about one."""

    def __init__(self, blocks: Iterator[Chunk]) -> None:
        self._blocks, self.last_key = blocks, b""
        self._held: list[Any] = []

    def fill(self) -> bool:
        """Whether anything is left."""
        while len(self._held) < 2 and (block := next(self._blocks, None)):
            assert block.keys is not None
            self._held.append(block)
            self.last_key = block.keys[len(block) - 1]
        return bool(self._held)

    def take(self, bound: bytes, with_equal: bool) -> list[Chunk]:
        cuts = [(block, (bisect_right if with_equal else bisect_left)(block.keys, bound)) for block in self._held]
        self._held = [block.slice(cut, len(block)) for block, cut in cuts if cut < len(block)]
        return [block.slice(0, cut) for block, cut in cuts if cut]


class ExternalSort:
    """Elements with equal keys keep the order that they were added in."""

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
        if 2 * chunk.frames.size < len(chunk.frames.data):
            chunk = chunk.take(kernel.all_indexes(len(chunk).to_bytes(8, "little")))
        if chunk.frames.size < 1 << 17:  # Each part has a cost in every gather.
            self._small.append(chunk)
            self._small_weight += _weight(chunk) + 2000
            if self._small_weight > min(1 << 20, self._memory // 4):
                self._hold_small()
        else:
            self._hold_small()
            self._hold(chunk)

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
        held, self._held, self._weight = self._held, [], 0
        self._runs.append(self._store([held]))

    def _store(self, batches: Iterable[list[Chunk]]) -> list[int]:
        from tfrtool.records.spool import Spool

        if self._spool is None:
            self._spool = self._job.cleanup.enter_context(closing(Spool(self._job)))
        positions = []
        for block in self._ordered(batches, min(max(self._memory // _BLOCKS, 1 << 12), 1 << 22)):
            self._largest_block = max(self._largest_block, _weight(block))
            positions.append(self._spool.add(block))
        return positions

    def _ordered(self, batches: Iterable[list[Chunk]], size: int) -> Generator[Chunk]:
        """Each batch sorted, in chunks of about `size` bytes."""

        def pieces(parts: list[Any]) -> Iterator[_Piece]:
            order = kernel.sort([part.keys for part in parts])
            mean = sum(part.frames.size + 64 * len(part) for part in parts) / len(order)
            step = max(1, int(size / mean))
            return (_Piece(parts, order[start : start + step], mean > HUGE) for start in range(0, len(order), step))

        work = chain.from_iterable(map(pieces, batches))
        return self._job.threads.map(lambda piece: gather(piece.parts, piece.order), work, lambda piece: piece.is_huge)

    def _merge(self, runs: list[list[int]]) -> Generator[list[Chunk]]:
        """Batches that hold, in the order of the runs, all that sorts before what is still on disk."""
        heads = [_Head(map(self._spool.load, run)) for run in runs]
        while heads := [head for head in heads if head.fill()]:
            bound, first = min((head.last_key, number) for number, head in enumerate(heads))
            yield [piece for number, head in enumerate(heads) for piece in head.take(bound, number <= first)]

    def _batches(self) -> Generator[list[Chunk]]:
        """All that was added, as batches that follow each other in the order of the keys."""
        if not self._runs:
            held, self._held = self._held, []
            yield from [held] if held else []
            return
        if self._held:
            self._spill()
        # A merge holds two blocks of each run, and one more for each of two batches under way.
        runs, room = self._runs, self._memory // self._largest_block // 4
        while len(runs) > (width := max(2, room)):
            runs = [self._store(self._merge(runs[at : at + width])) for at in range(0, len(runs), width)]
        if room < 2:
            yield from self._merge(runs)
        else:
            with self._job.threads.ahead(self._merge(runs)) as batches:
                yield from batches

    def drain(self) -> Generator[Chunk]:
        self._hold_small()
        with closing(self._batches()) as batches:
            for chunk in self._ordered(batches, min(4 * self._job.chunk_bytes, 1 << 21)):
                yield chunk.replace(total=self.total)
        if self._spool:
            self._spool.close()


def ordered(chunks: Iterable[Chunk], job: Job, memory: int) -> Generator[Chunk]:
    exchange = ExternalSort(job, memory)
    for chunk in filter(len, chunks):
        exchange.add(chunk)
    yield from exchange.drain()
