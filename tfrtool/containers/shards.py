"""Fetches a file's records by their numbers, for `pick` and for `shard_set`.

A `Shard` is one file of any container. It remembers where the records lie, but holds no open file: those are in a
`FilePool`, which the shards of one reader share. Both can be pickled, and used after a fork.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator, Iterator
from functools import lru_cache
from operator import methodcaller
from typing import Any

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.cursor import Cursor
from tfrtool.containers import container_of
from tfrtool.containers.base import ForkSafeLock, Layout, OpenFile
from tfrtool.containers.tfrecord.damage import miscount
from tfrtool.containers.tfrecord.scanner import likely_payload
from tfrtool.job import InputRule, Job, Options
from tfrtool.kernel.values import Payload, Rows
from tfrtool.storage.inputs import Input


class FilePool:
    """Keeps the `size` files that were used last open. By default that is a quarter of what the process may open.

    A file closes when the last reference to it is gone, so one thread can push it out while another still reads it.
    The pool's files close with the pool, and a pickled pool has none.
    """

    def __init__(self, size: int | None = None) -> None:
        self._size = size
        most_files = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
        cached: Any = lru_cache(size or max(16, most_files // 4))(methodcaller("open"))
        self.open: Callable[[Layout], OpenFile] = cached
        self.close_all: Callable[[], None] = cached.cache_clear

    def __reduce__(self) -> tuple[Any, ...]:
        return FilePool, (self._size,)


class LastingJob(Job):
    """The job of shards that outlive a run. It has no threads and nothing to clean up, and can be pickled."""

    def __init__(self, options: Options, paths: list[str]) -> None:
        super().__init__(options._replace(jobs=1, searches=None))
        self.paths = paths

    def __reduce__(self) -> tuple[Any, ...]:
        return LastingJob, (self.options, self.paths)


class Shard:
    """One file's records, numbered from 0. `number` is the file's index in `job.paths`.

    The file is not opened until it is needed. Damage raises a DataError, and so does a number of records other than
    the stated one, as soon as the file's end is found. A file that has changed raises a FileError.

    A compressed file or a pipe can only be read from its start. It needs `from_start`, which gives its chunks.
    Such a shard serves one thread, has no `take` or `frame`, and can't be pickled. Any other can be shared by threads.
    A caller that knows where the records lie passes their `layout`.
    """

    def __init__(
        self,
        item: Input,
        number: int,
        job: Job,
        pool: FilePool,
        payload: Payload | None = None,
        from_start: Callable[[], Generator[Chunk]] | None = None,
        layout: Layout | None = None,
    ) -> None:
        self.input, self._number, self._job, self._pool = item, number, job, pool
        self._payload, self._from_start = payload, from_start
        self._checks_count = job.options.input_rule is not InputRule.ANY
        self._lock = ForkSafeLock()
        self._layout = layout
        self._counted_layout: Layout | None = None  # The same, once the number of records has been checked.

    def _found_layout(self) -> Layout:
        if self._layout:
            return self._layout
        with self._lock:
            item = self.input
            if not self._layout and item.size is not None:
                self._layout = container_of(item).layout(item, self._number, self._job)
            if not self._layout and self._from_start:
                self._layout = _Stream(self._from_start)
        assert self._layout, "a file that can only be read from its start needs `from_start`"
        return self._layout

    @property
    def payload(self) -> Payload:
        """The type of the records: the given one, or else a guess from the file's first records."""
        if self._payload is None:
            frames = self._pool.open(self._found_layout()).first_frames()
            self._payload = likely_payload(frames) if len(frames) else Payload.LIKELY_EXAMPLE
        return self._payload

    def count(self, enough: int = sys.maxsize) -> int:
        """The number of records, counting no further than `enough`."""
        layout = self._found_layout()
        if (found := layout.records) is None:
            with self._lock:  # So that only one of several threads looks for the offsets.
                found = self._pool.open(layout).count(enough)
        if found < enough:
            if self._checks_count and (damage := miscount(self.input, found)):
                raise damage.error()
            self._counted_layout = layout
        return min(found, enough)

    def read(self, records: range) -> Iterator[Chunk]:
        """The records with these consecutive numbers, or as many of them as the file has."""
        layout, end = self._found_layout(), records.start
        if layout.records is not None and layout.records <= records.start:
            chunks: Iterator[Chunk] = iter(())  # There is no need to open the file.
        else:
            self.input.require_unchanged()
            chunks = self._pool.open(layout).read(records, lambda: self.payload)
        for chunk in chunks:
            end += len(chunk)
            if self._checks_count and end == self.input.stated_records:
                self.count()  # Before giving the last records, because the caller may ask for nothing after them.
            yield chunk
        if end < records.stop:
            self.count()

    def take(self, indices: Any) -> tuple[Rows, Any]:
        """The frames of an array of valid record numbers, in that order, and their byte offsets for error messages."""
        return self._pool.open(self._counted_layout or self._count_layout()).take(indices)

    def frame(self, index: int) -> bytes:
        """One record's frame. This is `take` for one number, without the cost of arrays."""
        return self._pool.open(self._counted_layout or self._count_layout()).frame(index)

    def _count_layout(self) -> Layout:
        self.count()
        return self._found_layout()


class _Stream:
    """The layout of a file that can only be read from its start. All that can be known is how many records it has."""

    def __init__(self, from_start: Callable[[], Generator[Chunk]]) -> None:
        self.from_start = from_start
        self.records: int | None = None
        self.seen = 0  # It has at least this many.

    def open(self) -> _OpenStream:
        return _OpenStream(self)


class _OpenStream(OpenFile):
    """Reaches a record by reading up to it. To go back, it reads from the start. Its chunks know their own type."""

    def __init__(self, stream: _Stream) -> None:
        self._stream, self._cursor, self._at = stream, Cursor(stream.from_start()), 0

    def count(self, enough: int) -> int:
        if self._stream.seen < enough:
            for _ in self.read(range(enough - 1, enough)):
                pass
        return min(self._stream.seen, enough)

    def read(self, records: range, payload: Callable[[], Payload] | None = None) -> Iterator[Chunk]:
        if records.start < self._at:
            self._cursor, self._at = Cursor(self._stream.from_start()), 0
        while self._at < records.stop:
            if not self._cursor.fill():
                self._stream.records = self._at
                return
            is_wanted = self._at >= records.start
            chunk = self._cursor.take((records.stop if is_wanted else records.start) - self._at)
            self._at += len(chunk)
            self._stream.seen = max(self._stream.seen, self._at)
            if is_wanted:
                yield chunk
