"""Keeps a loader's decoded records in the cache, so that later epochs only copy and widen them.

The stored records are cut into blocks, each a file of `array_blocks`. While an epoch decodes records in its own order,
it also converts the blocks that it found missing, a few times as fast as it goes itself. Ranks and workers divide that
work through the cache's locks. Whenever arrays are missing or in doubt, the caller decodes the records instead, and so
the arrays never decide what a batch holds or which error is raised.
"""

from __future__ import annotations

import random
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import numpy as np

from tfrtool import __version__
from tfrtool.chunks.chunk import RECORD_BITS
from tfrtool.containers.shard_set import ShardSet
from tfrtool.errors import Error, FileError
from tfrtool.job import CHUNK_BYTES
from tfrtool.job.threads import Threads, stop_if_abandoned
from tfrtool.kernel.values import OVERHEAD, KernelError
from tfrtool.loader.array_blocks import Arrays, Block, Layout, TooNarrow
from tfrtool.loader.arrays import Batcher
from tfrtool.loader.selection.examples import Backing
from tfrtool.storage.cache import Cache, CacheWriter, Lease
from tfrtool.storage.cache_folder import remove

BLOCK_BYTES = 32 << 20  # The least that a block's records take in batches.
MOST_BLOCKS = 64  # Each takes a file descriptor. Every input of a concat or mix may add one.
PACE = 4  # How many records are converted for each that had to be decoded for a batch.
SHARE_OF_CACHE = 0.8  # The arrays and all copies of shards must fit in this part, so that no copy lacks room.
_LAYOUT_VERSION = 1
_READ_AROUND_BYTES = 4 << 30  # Arrays up to this size stay in memory, so the disk may read more than a row at a time.


class _Span:
    """The records of one block."""

    def __init__(self, shards: ShardSet, numbers: range) -> None:
        self.shards, self.numbers = shards, numbers
        self.lease: Lease | None = None
        self.block: Block | None = None
        self.is_tried = False  # Whether this pass has set out to make it.


class ArrayCache:
    """The arrays of the stored records in `backing`, for one pass of one process. Threads can share it.

    `batcher` must have a `key`. `is_random` says that the records will be asked for in a random order.
    """

    def __init__(self, cache: Cache, backing: Backing, batcher: Batcher, is_random: bool, thread_count: int) -> None:
        self._cache, self._backing, self._batcher = cache, backing, batcher
        self._layout = Layout(batcher.empty())
        self._total = sum(len(shards) for _, shards in backing.shard_sets)
        self._bits = max(BLOCK_BYTES // sum(self._layout.sizes), self._total // MOST_BLOCKS).bit_length()
        self._is_random = is_random and self._total * sum(self._layout.sizes) > _READ_AROUND_BYTES
        self._spans: list[_Span] = []
        self._files: dict[int, tuple[ShardSet, int]] = {}  # By its number in `backing`, a file's set and index there.
        # Added to a record's number in its file, these give `block << bits | row`.
        self._shifts, size = np.zeros(len(backing.paths), np.int64), 1 << self._bits
        for first, shards in backing.shard_sets:
            self._shifts[first : first + len(shards.inputs)] = len(self._spans) * size - shards.row_shifts
            self._files |= {first + index: (shards, index) for index in range(len(shards.inputs))}
            numbers = range(len(shards))
            self._spans += [_Span(shards, numbers[start : start + size]) for start in numbers[::size]]
        # How many records may be converted now. With a random start, passes that are too short to earn a whole block,
        # such as those of many workers, still convert their share on average.
        self._allowance = random.SystemRandom().random() * min(size, self._total)
        self._lock, self._threads, self._makes_blocks = threading.Lock(), Threads(thread_count), True
        self._making: list[Future[None]] = []

    def fetch(self, record_ids: Any) -> dict[str, Any] | None:
        """New arrays with a row for each of these records, or None if the records must be decoded."""
        files = record_ids >> RECORD_BITS
        places = (record_ids & (1 << RECORD_BITS) - 1) + self._shifts[files]
        numbers = places >> self._bits
        is_used = np.bincount(numbers) > 0
        spans = [self._spans[number] for number in np.flatnonzero(is_used).tolist()]
        blocks = [block for span in spans if (block := self._opened(span))]
        if len(blocks) < len(spans):
            self._convert_some(spans, PACE * len(record_ids))
            return None
        sources = map(self._files.__getitem__, np.flatnonzero(np.bincount(files)).tolist())
        if not all(shards.is_unchanged(index) for shards, index in sources):
            return None
        used = (is_used.cumsum() - 1)[numbers]
        try:
            return self._layout.gather(blocks, used << 32 | places & (1 << self._bits) - 1)
        except KernelError as damage:
            self._discard(spans[used[damage.row]])
            return None

    def finish(self) -> None:
        """Wait for the blocks that are being made."""
        for future in self._making:
            future.result()

    def close(self) -> None:
        """Abandon the blocks that are being made, and release the others. No `fetch` may be running."""
        self._threads.close()
        self._spans.clear()

    def _lease(self, span: _Span) -> Lease:
        with self._lock:
            if span.lease is None:
                key = "arrays", _LAYOUT_VERSION, __version__, self._batcher.key, span.shards.version, span.numbers
                span.lease = self._cache.lease(key, is_shard=True)
            return span.lease

    def _opened(self, span: _Span) -> Block | None:
        """The block, if it has been made and is safe to read now."""
        try:
            block = span.block = span.block or Block(
                self._lease(span), self._layout, len(span.numbers), self._is_random
            )
            if block.is_whole:
                return block
        except (OSError, FileError):
            return None
        except ValueError:
            pass
        self._discard(span)
        return None

    def _discard(self, span: _Span) -> None:
        span.block, path = None, self._lease(span).path
        if remove(path):
            self._batcher.warn(f"the cache's file {path} is damaged, so its records are decoded again")

    def _convert_some(self, spans: list[_Span], earned: int) -> None:
        """Start to make as many of the missing blocks as the allowance covers."""
        with self._lock:
            self._allowance += earned
            chosen = []
            for span in spans:
                if self._makes_blocks and not (span.block or span.is_tried) and len(span.numbers) <= self._allowance:
                    span.is_tried, self._allowance = True, self._allowance - len(span.numbers)
                    chosen.append(span)
        for span in chosen:
            if self._threads.count == 1:
                self._convert(span)
            else:
                self._making.append(self._threads.submit(self._convert, span))

    def _convert(self, span: _Span) -> None:
        lease, layout, is_made_here = self._lease(span), Layout(self._batcher.empty()), False

        def write(file: CacheWriter) -> None:
            nonlocal is_made_here
            is_made_here = True
            self._require_room(layout)  # Before any shard is fetched for it.
            layout.note(next(self._decoded(span)))
            self._require_room(layout)
            layout.write(self._decoded(span), len(span.numbers), lease, file)

        try:
            while self._makes_blocks:
                with suppress(TooNarrow):
                    self._cache.fill(lease, write, waits=False)
                    break
        except Error:  # There is no room, or a record doesn't fit. The caller meets that record if it needs it.
            self._makes_blocks = False
        if not is_made_here:
            with self._lock:
                self._allowance += len(span.numbers)

    def _require_room(self, layout: Layout) -> None:
        needed = self._total * (layout.row_type(layout.forms).itemsize + OVERHEAD) + self._backing.cached_sizes().sum()
        self._cache.require_room(int(needed / SHARE_OF_CACHE), "for the arrays")

    def _decoded(self, span: _Span) -> Iterator[Arrays]:
        """The block's records as arrays, a piece at a time. Fails at the end if their files have changed."""
        shards, rest, step = span.shards, span.numbers, 16
        first, last = (shards.firsts.searchsorted([rest[0], rest[-1]], "right") - 1).tolist()
        _lease = shards.lease(range(first, last + 1), fetch=False)
        while rest:
            stop_if_abandoned()
            chunk, rest = shards.take(np.arange(rest.start, rest[:step].stop)), rest[step:]
            yield self._batcher.arrays_of(chunk)
            record_bytes = max(chunk.size // len(chunk), sum(self._layout.sizes))
            step = max(1, min(16 * step, 2 * CHUNK_BYTES // record_bytes))
        if not all(map(shards.is_unchanged, range(first, last + 1))):
            raise FileError("a file has changed while its arrays were made")
