"""Gets at one shard of a `shard_set.ShardSet`: counts it, and reads it where it is or from a copy in the cache."""

from __future__ import annotations

import os
import time
import weakref
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tfrtool.chunks.chunk import NO_OFFSET
from tfrtool.containers import TFRECORD, container_and_compression
from tfrtool.containers.base import ForkSafeLock
from tfrtool.containers.shard_index import ShardIndex, Summary, index_by_headers, index_by_reading
from tfrtool.containers.shards import FilePool, Shard
from tfrtool.containers.tfrecord.damage import miscount
from tfrtool.containers.tfrecord.index import indexed_count
from tfrtool.containers.tfrecord.seeking import Layout
from tfrtool.errors import DataError, FileError, UsageError, file_errors
from tfrtool.job import InputRule, Job
from tfrtool.kernel.values import Payload, Rows
from tfrtool.storage.cache import Cache, CacheTooSmall, CacheWriter, Lease
from tfrtool.storage.cache_folder import remove
from tfrtool.storage.inputs import Input
from tfrtool.storage.names import is_array_record, split_compression

_LAYOUT_VERSION = 1  # Of the copies and indexes, which a later release may find in a user's cache.
# How long a fetch waits for room in the cache. Readers that lag behind release their shards a little later.
PATIENCE_SECONDS = 30


def version_of(item: Input, is_kept: bool) -> tuple[object, ...]:
    """What tells this content of a file from any other. `is_kept` says that later runs will rely on it."""
    if item.is_remote:
        # If a server names no version, the file may have changed since any other reader fetched it.
        return item.name, item.size, item.modified, item.info.version or os.urandom(16)
    with file_errors("read", item.path):
        status = os.stat(item.name)
    item.require_unchanged()
    if is_kept:
        _wait_for_next_tick(status.st_mtime_ns)
        _wait_for_next_tick(status.st_ctime_ns)
    return os.path.realpath(item.name), *_stamp_of(status)


def _stamp_of(status: os.stat_result) -> tuple[int, ...]:
    # Unlike the time of modification, the time of the last change can't be set back, as `cp -p` does.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _wait_for_next_tick(changed_ns: int) -> None:
    """Wait until a file that changed at this time would get another time if it changed again.

    File systems count time in ticks, of up to 2 seconds if they give no fractions. What is read within the tick of the
    last change could be replaced with no trace in the file's version.
    """
    tick = 0.02 if changed_ns % 10**9 else 2
    if 0 < (left := changed_ns / 1e9 + tick - time.time()) <= 2 * tick:  # Any more, and the time was set by hand.
        time.sleep(left)


class ShardAccess:
    """What is known about one shard for as long as its set lasts. `ShardSet` describes the arguments."""

    def __init__(
        self, item: Input, number: int, job: Job, cache: Cache, pool: FilePool, payload: Payload | None, is_direct: bool
    ) -> None:
        if item.size is None and not item.is_remote:
            if not item.exists and item.path != "-":
                item.open().close()  # Raises an error that names the cause.
            raise UsageError(
                f"{item.path} can only be read from its start, so its records can't be fetched by number; "
                "copy it to a file, or stream it with tfrtool.Loader"
            )
        self.input = item = item.copy()
        if not item.is_remote:  # The file is opened later, perhaps after the program has changed its working folder.
            item.name = os.path.join(os.getcwd(), item.name)
        self.number, self.job, self.cache, self.pool, self.payload = number, job, cache, pool, payload
        self._is_direct, self._patience = is_direct, 0 if is_direct else PATIENCE_SECONDS
        self._summary: Summary | None = None  # Only if the shard had to be read to be counted.
        self.record_numbers: Any = None  # Those of the sound records, if damage was skipped.
        self._found_kind: tuple[str, str] | None = None
        self.direct = Shard(item, number, job, pool, payload)  # For a shard that has no index.
        options = job.options
        self._version = version_of(item, cache.is_kept)
        self.key = _LAYOUT_VERSION, *self._version, options.skip_errors, options.verify

    @property
    def is_unchanged(self) -> bool:
        try:
            return self.input.is_remote or _stamp_of(os.stat(self.input.name)) == self._version[1:]
        except OSError:
            return False

    @property
    def is_named_as_packed(self) -> bool:
        """Whether the name suggests that a copy will be needed, and that its size will differ from the shard's."""
        path = self.input.path
        return split_compression(path)[1] != "none" or (self.input.is_remote and is_array_record(path))

    @property
    def _kind(self) -> tuple[str, str]:
        self._found_kind = self._found_kind or container_and_compression(self.input)
        return self._found_kind

    @property
    def is_copied(self) -> bool:
        if self._summary:
            return self._summary.is_copied
        if self.input.is_remote:
            return not self._is_direct or self.input.size is None or self._kind != (TFRECORD.name, "none")
        return self._kind[1] != "none"

    @property
    def has_index(self) -> bool:
        """Whether the shard gets an index in the cache. Otherwise a `Shard` finds its records alone."""
        if self.is_copied or self.job.options.skip_errors:
            return True
        return not self._is_direct and self._kind[0] == TFRECORD.name

    @property
    def plain_size(self) -> int | None:
        """The bytes of the shard once it is decompressed, or None if that would take reading it."""
        if self._summary:
            return self._summary.size
        is_packed = self.is_named_as_packed if self.input.is_remote else self.is_copied
        return None if is_packed else self.input.size

    def rows(self, waits: bool) -> range | None:
        """Which of the shard's sound records are wanted. Without `waits`, None if another reader is counting them."""
        item, part = self.input, self.input.part or range(1 << 62)
        if not self.job.options.skip_errors and item.size is not None:
            if item.stated_records is None and not (self._is_direct or self.is_named_as_packed):
                if (count := self._indexed_count(waits)) is None:
                    return None
                if count:  # If the index file is stale, reading the shard will tell.
                    item.stated_records, item.stated_in = count, "its index file"
            if item.stated_records:  # A file that is said to be empty would never be read, and so never checked.
                return range(item.stated_records)[part.start : part.stop]
        if not self.has_index:
            if self._kind[0] == TFRECORD.name:
                layout = Layout(item, self.number, self.job, is_for_taking=True)
                self.direct = Shard(item, self.number, self.job, self.pool, self.payload, layout=layout)
            return range(self.direct.count())[part.start : part.stop]
        if not (index := self.index(waits)):
            return None
        self._summary = index.summary
        if len(index.places):
            self.record_numbers = index.places[:, 1].copy()
        return index.rows_of(part)

    def _indexed_count(self, waits: bool) -> int | None:
        """The count in an index file beside the shard, or 0. Without `waits`, None if another reader is looking."""
        if not self.input.is_remote:
            return indexed_count(self.input) or 0
        lease = self._lease_indexed_count()  # Looking takes several requests, so one rank does it for all.
        if not self.cache.fill(lease, lambda file: file.write(b"%d" % (indexed_count(self.input) or 0)), waits):
            return None
        with from_cache(lease, self.input), open(lease.path, "rb") as file:
            return int(file.read())

    def _lease_indexed_count(self) -> Lease:
        return self.cache.lease([*self.key, "indexed count"])

    def measure(self) -> int:
        """The bytes of the shard once it is decompressed."""
        index = self.index(waits=True)
        assert index
        return index.summary.size

    def report_damage(self, job: Job) -> None:
        """Tell the job what was skipped when the shard was counted."""
        if not (summary := self._summary):
            return
        if summary.damage:
            job.skip(summary.damage, summary.skipped_records, summary.skipped_bytes)
        elif self._checks_count and (damage := miscount(self.input, summary.records)):
            job.skip(str(damage.error()), damage.records)

    @property
    def _checks_count(self) -> bool:
        return self.job.options.input_rule is not InputRule.ANY

    def open(self) -> OpenShard:
        return OpenShard(self)

    def index(self, waits: bool, needs_copy: bool = False) -> ShardIndex | None:
        """Get the index from the cache, or make it. Without `waits`, return None if another reader is making it."""
        made: list[ShardIndex] = []

        def make(file: CacheWriter) -> None:
            made.append(self._make_index(needs_copy))
            made[0].save(file)

        lease = self.cache.lease(self.key)
        try:
            if not self.cache.fill(lease, make, waits, self._patience if needs_copy else 0):
                return None
        except CacheTooSmall:
            if not made:  # An index that has no room is still good for this process.
                raise
        with from_cache(lease, self.input):
            index = made[0] if made else ShardIndex.load(lease.path)
        is_checked = self._checks_count and not self.job.options.skip_errors
        if is_checked and (damage := miscount(self.input, index.summary.records)):
            remove(self._lease_indexed_count().path)  # The user may now mend the index file.
            raise damage.error()
        return index

    def _make_index(self, needs_copy: bool) -> ShardIndex:
        """Go through the shard. If it needs a copy, and there is room, that is made in the same pass."""
        made: list[ShardIndex] = []
        if needs_copy:
            self.fill_copy(self.lease_copy(), lambda file: made.append(self.read_into(file)))
        elif self.is_copied:
            with suppress(CacheTooSmall):
                self.cache.fill(self.lease_copy(), lambda file: made.append(self.read_into(file)))
        elif not self.job.options.skip_errors:
            unstated = self.input.copy()
            unstated.stated_records = None
            return index_by_headers(unstated, self.number, self.job)
        return made[0] if made else self.read_into(None)

    def lease_copy(self) -> Lease:
        return self.cache.lease(self.key, is_shard=True)

    def fill_copy(self, lease: Lease, make: Callable[[CacheWriter], object], waits: bool = True) -> bool:
        return self.cache.fill(lease, make, waits, self._patience)

    def read_into(self, copy: CacheWriter | None) -> ShardIndex:
        return index_by_reading(self.input, self.number, self.job, self.is_copied, copy)


@contextmanager
def from_cache(lease: Lease, item: Input) -> Iterator[None]:
    """Blame a failure in the block on a file of the cache, which was sound when it was written, and remove that."""
    try:
        yield
    except (DataError, ValueError, FileNotFoundError) as error:
        remove(lease.path)
        raise FileError(
            f"can't read {item.path}: {lease.path}, which the cache made from it, was damaged or deleted; "
            "it will be made again in the next run"
        ) from error


class OpenShard:
    """Reads a shard's sound records, which are numbered by their `rows`. It leases the shard's copy while it lives.

    Nothing is fetched until `prepare` or the first read. Threads can share it. One that has a copy serves one process.
    """

    def __init__(self, access: ShardAccess) -> None:
        self._access, self._lock = access, ForkSafeLock()
        self._shard: Shard | None = None
        self._places: Any = None
        self._has_offsets = True
        self._copy: Lease | None = None
        if access.is_copied:
            self._copy, self._index_lease = access.lease_copy(), access.cache.lease(access.key)

    @property
    def is_prepared(self) -> bool:
        return self._shard is not None

    def prepare(self, waits: bool = True) -> Shard | None:
        """Fetch the shard if need be. Without `waits`, give up if another reader is doing so."""
        with self._lock:
            if not self._shard:
                self._shard = self._found(waits) if self._access.has_index else self._access.direct
            return self._shard

    def _found(self, waits: bool) -> Shard | None:
        access = self._access
        if not (index := access.index(waits, needs_copy=bool(self._copy))):
            return None
        file = access.input.copy()
        file.stated_records = None  # The index has been held to it.
        if self._copy:
            if not access.fill_copy(self._copy, access.read_into, waits):
                return None
            file = Input(self._copy.path)
            weakref.finalize(self, access.pool.close_all)  # An open file would keep its room after it was evicted.
        self._places = index.places.copy() if len(index.places) else None
        self._has_offsets = index.summary.has_offsets
        bounds = array("q", index.bounds.tobytes())
        layout = Layout(file, access.number, access.job, bounds) if bounds else None
        payload = Payload(index.summary.payload) if access.payload is None else access.payload
        return Shard(file, access.number, access.job, access.pool, payload, layout=layout)

    def take(self, rows: Any) -> tuple[Rows, Payload, Any, Any]:
        """The frames of an array of rows, their type, and their record numbers and byte offsets in the shard."""
        shard = self._shard or self.prepare()
        assert shard
        pieces = rows if self._places is None else self._places[rows, 0]
        if self._copy:
            self._access.input.require_unchanged()
            with from_cache(self._copy, self._access.input):
                frames, offsets = shard.take(pieces)
        else:
            frames, offsets = shard.take(pieces)
        if self._places is not None:
            return frames, shard.payload, self._places[rows, 1], self._places[rows, 2]
        return frames, shard.payload, rows, offsets if self._has_offsets else NO_OFFSET

    def frame(self, row: int) -> tuple[bytes, Payload]:
        """One row's frame, and its type."""
        shard = self._shard or self.prepare()
        assert shard
        piece = row if self._places is None else int(self._places[row, 0])
        if not self._copy:
            return shard.frame(piece), shard.payload
        self._access.input.require_unchanged()
        with from_cache(self._copy, self._access.input):
            return shard.frame(piece), shard.payload
