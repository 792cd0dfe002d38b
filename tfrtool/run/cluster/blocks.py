"""Blocks, the form in which elements wait in Ray's object store between tasks. A block is a list of chunks."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import ray

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ordered
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.errors import Error
from tfrtool.job import Job
from tfrtool.kernel.values import Rows

SAMPLES = 32  # The number of keys that stand for a block when ranges of keys are chosen.
SAMPLE_BYTES = 256  # A longer key is cut short there.
_MAX_BLOCK_BYTES = 1 << 27
_ELEMENT_BYTES = 64  # What an element's offset, origin and key are taken to add to its size.


def block_bytes(memory: int) -> int:
    """The size of a block for this memory budget. It is a fraction of the budget, since a task holds several blocks."""
    return max(1, min(memory // 8, _MAX_BLOCK_BYTES))


class Block(NamedTuple):
    """A reference to a block, or to a slice of one. The driver fetches it only to print it."""

    ref: Any
    records: int
    size: int
    samples: Any = None  # Some of its keys.
    rows: range | None = None  # The elements of a slice.


def size_of(chunk: Any) -> int:
    """About how many bytes a chunk or a batch of `KeyedRows` takes in a block."""
    size: int = chunk.size + _ELEMENT_BYTES * len(chunk) + (0 if chunk.keys is None else chunk.keys.size)
    return size


def reuse_memory() -> None:
    """Have a worker keep the memory of one block for the next. Fresh memory costs more than the copy into it."""
    kernel.keep_freed_memory(2 * _MAX_BLOCK_BYTES)


def records_in(blocks: Iterable[Block]) -> int:
    return sum(block.records for block in blocks)


def packed(chunks: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """Collect chunks into blocks of about this size, with explicit file offsets and without the job's list of paths."""
    block, room = [], size
    for chunk in chunks:
        block.append(chunk.with_frames(chunk.frames, paths=(), stalled=False) if isinstance(chunk, Chunk) else chunk)
        if (room := room - size_of(chunk)) <= 0:
            yield block
            block, room = [], size
    if block:
        yield block


def sampled_keys(chunks: Sequence[Any]) -> Rows | None:
    """The keys of evenly spaced elements, or None if the elements have no keys."""
    if any(chunk.keys is None for chunk in chunks):
        return None
    starts = list(accumulate(map(len, chunks), initial=0))
    positions = np.unique((np.arange(SAMPLES) + 0.5) * starts[-1] // SAMPLES).astype(int).tolist()
    places = ((bisect_right(starts, position) - 1, position) for position in positions)
    return Rows.of(chunks[at].keys[position - starts[at]][:SAMPLE_BYTES] for at, position in places)


def unpacked(chunks: Sequence[Any], block: Block) -> Iterator[Any]:
    """The part of a fetched block that `block` stands for."""
    rows, total = block.rows or range(block.records), sum(map(len, chunks))
    if total < rows.stop or (block.rows is None and total != block.records):
        raise Error("a task that Ray ran again gave other records; a --map function must give the same results again")
    start = 0
    for chunk in chunks:
        low, high = max(rows.start - start, 0), min(rows.stop - start, len(chunk))
        start += len(chunk)
        if low < high:
            yield chunk if high - low == len(chunk) else chunk.slice(low, high)


def between(blocks: Sequence[Block], bounds: Sequence[int]) -> list[list[Block]]:
    """Cut the stream of blocks at the positions in `bounds`, and return the slices between each two bounds."""
    starts = list(accumulate((block.records for block in blocks), initial=0))

    def slices(low: int, high: int) -> Iterator[Block]:
        at = bisect_right(starts, low) - 1
        while low < high:
            block, stop = blocks[at], min(high, starts[at + 1])
            if rows := (block.rows or range(block.records))[low - starts[at] : stop - starts[at]]:
                yield block._replace(records=len(rows), size=block.size * len(rows) // block.records, rows=rows)
            low, at = stop, at + 1

    return [list(slices(low, high)) for low, high in pairwise(bounds)]


class Blocks(Source, SourceReader):
    """The source that reads blocks. Given `sort_memory`, it sorts them by key, as one part of `total` elements."""

    is_cheap_to_replay = True

    def __init__(self, blocks: Sequence[Block], sort_memory: int | None = None, total: int | None = None) -> None:
        self.blocks, self.sort_memory, self.total = blocks, sort_memory, total

    def open(self, job: Job, repeated: bool, lossy: bool) -> Blocks:
        self.job = job
        return self

    def _fetched(self) -> Iterator[Any]:
        for block in self.blocks:
            self.job.options.reporter.advance(0)
            for chunk in unpacked(ray.get(block.ref), block):
                yield chunk.replace(paths=self.job.paths) if isinstance(chunk, Chunk) else chunk

    def chunks(self, epoch: int = 0) -> Generator[Any]:
        if self.sort_memory is not None:
            for chunk in ordered(self._fetched(), self.job, self.sort_memory):
                yield chunk.replace(total=self.total) if isinstance(chunk, Chunk) else chunk
            return
        for chunk in self._fetched():
            step = max(1, len(chunk) * 4 * self.job.chunk_bytes // max(1, chunk.size))
            if step >= len(chunk):
                yield chunk
            else:
                yield from (chunk.slice(start, min(start + step, len(chunk))) for start in range(0, len(chunk), step))
