"""Moves elements between blocks in Ray's object store, which spills to disk.

Elements are partitioned in rounds, and each round divides a block into at most FAN_OUT pieces. The number of Ray
objects therefore grows with the amount of data, not with the number of inputs times the number of outputs.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import ray

from tfrtool import kernel
from tfrtool.chunks.chunk import PART_SHIFT, Chunk, gather
from tfrtool.chunks.external_sort import HELD_CHUNK_BYTES
from tfrtool.kernel.values import int64s, ints
from tfrtool.run.cluster.blocks import Block, block_bytes, records_in, reuse_memory, size_of, unpacked
from tfrtool.run.cluster.connection import cores, remote

FAN_OUT = 32

# Each element's destination, from a chunk and the position of its first element in the whole.
Coder = Callable[[Chunk, int], Any]
# Divides some chunks into a piece for each range of destinations, given a position at or before their first element's.
_Divider = Callable[[list[Any], int], list[Any]]


class Cut(NamedTuple):
    """Where a range of keys starts. Of the elements that have this very key, it takes those from about `position`."""

    key: bytes
    position: int = 0


def _divide(divider: _Divider, position: int, blocks: Sequence[Block], *fetched: list[Any]) -> list[Any]:
    """The Ray task that divides some blocks. It returns the pieces' sizes, and then each piece as a block."""
    reuse_memory()
    chunks = [chunk for block, held in zip(blocks, fetched, strict=True) for chunk in unpacked(held, block)]
    pieces = divider(chunks, position)
    return [[(sum(map(len, piece)), sum(map(size_of, piece))) for piece in pieces], *pieces]


def _in_chunks(chunks: list[Any], order: Any, ends: Sequence[int]) -> list[list[Any]]:
    """Cut `order` at the `ends` of the pieces, and each piece into parts that are small enough to copy as one chunk."""
    step = max(1, len(order) * HELD_CHUNK_BYTES // sum(map(size_of, chunks)))
    return [[order[at : min(at + step, stop)] for at in range(start, stop, step)] for start, stop in pairwise(ends)]


_Placed = tuple[int, Block]  # A block, after the position in the whole of the first block that it has elements of.


def _runs(blocks: Sequence[_Placed], enough: int) -> list[tuple[int, list[Block]]]:
    """Group consecutive blocks, up to `enough` bytes in each group."""
    runs: list[tuple[int, list[Block]]] = []
    size = enough
    for position, block in blocks:
        if size + block.size > enough:
            runs.append((position, []))
            size = 0
        runs[-1][1].append(block)
        size += block.size
    return runs


def _in_rounds(
    blocks: Sequence[Block], divider: Callable[[list[int]], _Divider], count: int, memory: int
) -> list[list[Block]]:
    """Divide the blocks among `count` destinations. `divider` is given the bounds of some ranges of destinations."""
    positions = accumulate((block.records for block in blocks), initial=0)
    ranges = {(0, count): list(zip(positions, blocks, strict=False))} if count else {}
    enough = max(1, min(block_bytes(memory), sum(block.size for block in blocks) // cores()))
    while spans := [(low, high) for low, high in ranges if high - low > 1]:
        started = []
        for low, high in spans:
            ways = min(FAN_OUT, high - low)
            bounds = [low + (high - low) * way // ways for way in range(ways + 1)]
            task, divide = remote(_divide).options(num_returns=ways + 1), divider(bounds)
            for position, run in _runs(ranges.pop((low, high)), enough):
                # As arguments of their own, the blocks draw the task to the node that has them.
                slices = [block._replace(ref=None, samples=None) for block in run]
                started.append((bounds, position, task.remote(divide, position, slices, *(b.ref for b in run))))
            ranges |= {span: [] for span in pairwise(bounds)}
        for bounds, position, (sizes, *refs) in started:
            for span, ref, (records, size) in zip(pairwise(bounds), refs, ray.get(sizes), strict=True):
                if records:
                    ranges[span].append((position, Block(ref, records, size)))
    return [[block for _, block in ranges[low, low + 1]] for low in range(count)]


def _by_codes(coder: Coder | None, bounds: list[int], chunks: list[Chunk], position: int) -> list[Any]:
    """Each piece keeps its elements' destinations in `result`. The next round, which has no `coder`, uses those."""
    starts = accumulate(map(len, chunks), initial=position)
    codes = np.concatenate([int64s(coder(c, at)) if coder else c.result for c, at in zip(chunks, starts, strict=False)])
    order, ends = kernel.partition(np.searchsorted(bounds[1:-1], codes, "right"), len(bounds) - 2)
    indexes = int64s(kernel.all_indexes(ints(map(len, chunks))))
    pieces = _in_chunks(chunks, int64s(order), ends)
    return [[gather(chunks, indexes[at]).replace(result=codes[at]) for at in piece] for piece in pieces]


def partition(blocks: Sequence[Block], coder: Coder, count: int, memory: int) -> list[list[Block]]:
    """Divide the blocks' elements among `count` destinations, keeping their order, and return each one's blocks."""

    def divider(bounds: list[int]) -> _Divider:
        is_first_round = bounds[-1] - bounds[0] == count
        return partial(_by_codes, coder if is_first_round else None, bounds)

    return _in_rounds(blocks, divider, count, memory)


def _by_keys(cuts: Sequence[Cut], chunks: list[Any], position: int) -> list[Any]:
    order = kernel.sort([chunk.keys for chunk in chunks])

    def key_at(index: int) -> Any:
        number, row = divmod(index, 1 << PART_SHIFT)
        return chunks[number].keys[row]

    ends = [(bisect_left if position >= cut.position else bisect_right)(order, cut.key, key=key_at) for cut in cuts]
    return [[gather(chunks, at) for at in piece] for piece in _in_chunks(chunks, order, [0, *ends, len(order)])]


def in_ranges(blocks: Sequence[Block], cuts: Sequence[Cut], memory: int) -> list[list[Block]]:
    """Divide the blocks' elements among the ranges of keys that the cuts leave. Equal keys keep their order."""

    def divider(bounds: list[int]) -> _Divider:
        return partial(_by_keys, [cuts[bound - 1] for bound in bounds[1:-1]])

    return _in_rounds(blocks, divider, len(cuts) + 1, memory)


def even_cuts(blocks: Sequence[Block], together: int, memory: int) -> list[Cut]:
    """Choose ranges of keys that each hold about a block, and are enough for every core. See `Flow.sorted`."""
    if not blocks:
        return []
    size, samples = sum(block.size for block in blocks), [block.samples for block in blocks if block.samples]
    assert len(samples) == len(blocks), "elements without keys can't be sorted"
    count = min(records_in(blocks), cores() * -(-size // (cores() * block_bytes(memory))))
    numbers, rows = np.divmod(int64s(kernel.sort(samples)), 1 << PART_SHIFT)
    weights = np.array([block.size / len(keys) for block, keys in zip(blocks, samples, strict=True)])
    chosen = weights[numbers].cumsum().searchsorted(np.arange(1, count) * (size / count), "right")
    positions = list(accumulate((block.records for block in blocks), initial=0))
    cuts = (Cut(samples[numbers[at]][rows[at]], positions[numbers[at]]) for at in chosen.clip(max=len(rows) - 1))
    return sorted({Cut(cut.key[:together]) if together else cut for cut in cuts})
