"""The records of several shards, numbered as one sequence, for the loader and `tfrtool.open`."""

from __future__ import annotations

import os
import threading
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.containers.shard_access import OpenShard, ShardAccess
from tfrtool.containers.shards import FilePool, LastingJob
from tfrtool.errors import Error
from tfrtool.job import Job, usable_cores
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import Payload, Rows, ints
from tfrtool.storage.cache import Cache, CacheTooSmall, hash_of
from tfrtool.storage.inputs import Input

T = TypeVar("T")

FETCHING_THREADS = 4
_INDEX_BYTES, _INDEX_BYTES_PER_RECORD = 1024, 8


class ShardSet:
    """The records of some files, numbered from 0 in the order of the files, whatever their container or place.

    Input `i` is `job.paths[i]`, and records have the origins that the plain reader gives them. Only an
    input's `part` is in the set, if it has one. If the job skips errors, only the sound records are.

    Remote and compressed shards are read from plain copies in the cache. Counts that no metadata states, and the
    records' offsets, are found once for each machine, and kept in the cache too. With `is_direct`, only what can't be
    read at random any other way goes through the cache, and stays leased while there is room.

    A set can be shared by threads, used after a fork, and pickled.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        job: LastingJob,
        cache: Cache,
        pool: FilePool,
        payload: Payload | None = None,
        is_direct: bool = False,
    ) -> None:
        self.inputs, self._job, self._cache = inputs, job, cache
        self._payload, self._is_direct = payload, is_direct
        self._shards = [
            ShardAccess(item, index, job, cache, pool, payload, is_direct) for index, item in enumerate(inputs)
        ]
        self._in_place: list[OpenShard | None] = [None] * len(inputs)
        self._leases = _Leases()
        if not is_direct or any(shard.is_named_as_packed for shard in self._shards):
            cache.join()
        self._rows = self._count()  # For each shard, which of its sound records are in the set.
        self.counts = np.array(list(map(len, self._rows)), np.int64)
        self.firsts = np.append(0, self.counts.cumsum())  # Each shard's first number, followed by the total.
        self._firsts: list[int] = self.firsts.tolist()
        # Added to a record's number in the set, these give its row in its shard.
        self.row_shifts = np.array([rows.start for rows in self._rows], np.int64) - self.firsts[:-1]

    def _count(self) -> list[range]:
        """Count the shards. Each rank first takes those that no other is counting, and then waits for the rest."""
        threads = Threads(1 if self._is_direct else min(usable_cores(), FETCHING_THREADS))
        with closing(threads):
            found = list(threads.map(partial(ShardAccess.rows, waits=False), self._shards))
        rows = [
            shard.rows(waits=True) if rows is None else rows for shard, rows in zip(self._shards, found, strict=True)
        ]
        with Job(self._job.options) as job:
            for shard in self._shards:
                shard.report_damage(job)
            job.tell_skipped()
        return [found or range(0) for found in rows]

    def __len__(self) -> int:
        return self._firsts[-1]

    @cached_property
    def version(self) -> str:
        """A text for keys of the cache, which changes whenever the set's records may have."""
        parts = [(shard.key, rows.start, rows.stop) for shard, rows in zip(self._shards, self._rows, strict=True)]
        return hash_of([*parts, self._payload])

    def is_unchanged(self, shard: int) -> bool:
        """Whether a shard is still the one that `version` stands for. A remote one is not asked about."""
        return self._shards[shard].is_unchanged

    @cached_property
    def is_cached(self) -> Any:
        """For each shard, whether it is read from a copy in the cache."""
        return np.array([shard.is_copied for shard in self._shards], bool)

    @cached_property
    def sizes(self) -> Any:
        """The bytes of each whole shard, once it is decompressed. They depend only on the data.

        A compressed shard whose count is stated has not been read, and is taken to expand as the first such shard does.
        """
        unread = [index for index, shard in enumerate(self._shards) if shard.plain_size is None]
        expansion = 1.0
        if unread:
            self._leases.here().sample = self._leased(unread[0])  # So that reading it later takes no second download.
            shard = self._shards[unread[0]]
            expansion = shard.measure() / max(1, shard.input.size or 0)
        sizes = [shard.plain_size or (shard.input.size or 0) * expansion for shard in self._shards]
        return np.array(sizes, np.int64)

    @cached_property
    def cache_bytes(self) -> Any:
        """What each shard's copy and index take in the cache, or 0 for a shard that is read where it is."""
        records = np.array([rows.stop for rows in self._rows], np.int64)
        return np.where(self.is_cached, self.sizes + _INDEX_BYTES + _INDEX_BYTES_PER_RECORD * records, 0)

    def lease(self, shards: Iterable[int], fetch: bool = True) -> object:
        """Keep these shards in the cache for as long as the result is referenced.

        With `fetch`, those that are missing are fetched in the background, in this order.
        """
        leased = [self._leased(index) for index in map(int, shards) if self._shards[index].is_copied]
        leases = self._leases.here()
        if leases.sample in leased:
            leases.sample = None
        if fetch:
            leases.fetch_ahead(leased)
        return leased

    def _leased(self, index: int) -> OpenShard:
        leases = self._leases.here()
        with leases.lock:
            if (shard := leases.shards.get(index)) is None:
                shard = leases.shards[index] = self._shards[index].open()
        return shard

    def _read(self, index: int, read: Callable[[OpenShard], T]) -> T:
        """Call `read` with one shard, which is leased meanwhile."""
        if shard := self._in_place[index]:
            return read(shard)
        shard = self._leased(index)
        if not self._shards[index].is_copied:
            self._in_place[index] = shard
        elif self._is_direct:
            kept = self._leases.here().kept
            try:
                shard.prepare()
            except CacheTooSmall:
                kept.clear()
            kept[index] = shard
        return read(shard)

    def frame(self, number: int) -> tuple[bytes, Payload]:
        """One record's frame and type. This is `take` for one number, without the cost of arrays."""
        index = bisect_right(self._firsts, number) - 1
        row = number - self._firsts[index] + self._rows[index].start
        if shard := self._in_place[index]:
            return shard.frame(row)
        return self._read(index, lambda shard: shard.frame(row))

    def take(self, numbers: Any) -> Chunk:
        """The records with an array of valid numbers, in that order. Each file is visited once."""
        origins = np.empty((len(numbers), 3), np.int64)  # `Chunk` describes the three columns.
        if not len(numbers):
            return Chunk(Rows.of([]), Rows(b"", 24), self._job.paths, self._payload or Payload.LIKELY_EXAMPLE)
        parts, payloads, groups = [], [], self._by_shard(numbers)
        for index, places in groups:
            rows = numbers[places] + self.row_shifts[index]
            frames, payload, records, offsets = self._read(index, partial(OpenShard.take, rows=rows))
            origins[places, 1], origins[places, 2] = records | index << RECORD_BITS, offsets
            parts.append(frames)
            payloads.append(payload)
        origins[:, 0] = origins[:, 1]
        if len(parts) > 1:
            picks = np.empty(len(numbers), np.int64)
            picks[np.concatenate([places for _, places in groups])] = kernel.all_indexes(ints(map(len, parts)))
            frames = kernel.gather(parts, picks)
        # LIKELY_RAW is the largest, so a file of other messages is not taken for Examples beside one that has them.
        return Chunk(frames, Rows(origins, 24), self._job.paths, max(payloads))

    def _by_shard(self, numbers: Any) -> list[tuple[int, Any]]:
        """Each shard that has some of these records, with an index that selects them from `numbers`."""
        if len(self._shards) == 1:
            return [(0, slice(None))]
        indexes = self.firsts.searchsorted(numbers, "right") - 1
        order = indexes.astype(np.min_scalar_type(len(self._shards))).argsort(kind="stable")  # Narrow ones sort faster.
        groups = np.split(order, np.flatnonzero(np.diff(indexes[order])) + 1)
        return [(int(indexes[places[0]]), places) for places in groups]

    def record_ids(self, numbers: Any) -> Any:
        """The record IDs that `take` would give these records. No record is read."""
        indexes = self.firsts.searchsorted(numbers, "right") - 1
        records = numbers + self.row_shifts[indexes]
        for index, shard in enumerate(self._shards):
            if shard.record_numbers is not None:
                records[indexes == index] = shard.record_numbers[records[indexes == index]]
        return indexes << RECORD_BITS | records

    def chunks(self, shard: int) -> Iterator[Chunk]:
        """One shard's records, in order."""
        _lease = self.lease([shard], fetch=False)
        start, stop, step = self._firsts[shard], self._firsts[shard + 1], 1
        while start < stop:
            chunk = self.take(np.arange(start, min(start + step, stop)))
            start += len(chunk)
            step = max(1, min(16 * step, len(chunk) * self._job.chunk_bytes // chunk.size))
            yield chunk


class _ProcessLeases:
    """The shards of a set that one process has leased, and the threads that fetch them ahead."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.shards: weakref.WeakValueDictionary[int, OpenShard] = weakref.WeakValueDictionary()
        self.kept: dict[int, OpenShard] = {}
        self.sample: OpenShard | None = None
        self._waiting: deque[weakref.ref[OpenShard]] = deque()  # A shard that is released is no longer fetched.
        self._fetching: weakref.WeakSet[OpenShard] = weakref.WeakSet()  # Those that wait, or that a thread has.
        self._threads = 0

    def fetch_ahead(self, shards: list[OpenShard]) -> None:
        with self.lock:
            for shard in shards:
                if shard.is_prepared or shard in self._fetching:
                    continue
                self._fetching.add(shard)
                self._waiting.append(weakref.ref(shard))
                if self._threads < FETCHING_THREADS:  # The others are busy, since a thread ends when nothing waits.
                    threading.Thread(target=self._fetch, daemon=True).start()
                    self._threads += 1

    def _fetch(self) -> None:
        shard = None
        while True:
            with self.lock:
                if shard:
                    self._fetching.discard(shard)
                if not self._waiting:
                    self._threads -= 1
                    return
                shard = self._waiting.popleft()()
            try:
                if shard:
                    shard.prepare(waits=False)
            except CacheTooSmall:
                with self.lock:
                    self._waiting.clear()
                    self._fetching.clear()
            except (Error, RuntimeError):
                pass  # The reader meets the same error when it comes to the shard, unless Python is ending.


class _Leases:
    """Gives each process its own leases. A forked or unpickled copy starts with none."""

    def __init__(self) -> None:
        self._by_process: dict[int, _ProcessLeases] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Leases, ()

    def here(self) -> _ProcessLeases:
        return self._by_process.get(os.getpid()) or self._by_process.setdefault(os.getpid(), _ProcessLeases())
