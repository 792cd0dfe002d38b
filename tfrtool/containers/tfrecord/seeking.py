"""Reads chosen records of an uncompressed file by seeking to their offsets. `shards.Shard` is the caller."""

from __future__ import annotations

import mmap
import weakref
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import IO, Any

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord import scanner
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.index import Offsets
from tfrtool.containers.tfrecord.inflate import claimed_length
from tfrtool.errors import DataError, Location, file_errors
from tfrtool.job import Job
from tfrtool.kernel.values import OVERHEAD, Payload, Rows
from tfrtool.storage.inputs import Input
from tfrtool.storage.local import read_at
from tfrtool.storage.mapping import count_as_kept, expect_random_reads, has_room_to_keep, mapped
from tfrtool.storage.reader import Reader

_LONGEST_READ = 1 << 26  # Adjacent records are read together, up to about this many bytes.
# More reads than these, of less than a page each, are slower than a mapping that is kept, or one that is used once.
_FEW_READS, _MANY_READS = 4, 256


class Layout:
    """The offsets of a file's records, as far as they have been found.

    With `is_for_taking`, they are found through the mapping that `take` will use.
    """

    def __init__(
        self, item: Input, number: int, job: Job, known: array[int] | None = None, is_for_taking: bool = False
    ) -> None:
        self.offsets, self.number, self._is_for_taking = Offsets(item, job, known), number, is_for_taking

    @property
    def records(self) -> int | None:
        known = self.offsets.known
        return len(known) - 1 if known[-1] == self.offsets.input.size else None

    def open(self) -> OpenFile:
        return OpenFile(self.offsets, self.number, self._is_for_taking)


class OpenFile:
    """Reads without a file position that threads or processes would share."""

    def __init__(self, offsets: Offsets, number: int, is_for_taking: bool) -> None:
        self.offsets, self.number, self.input, self.job = offsets, number, offsets.input, offsets.job
        self._file: IO[bytes] | None = None
        self._mapping: mmap.mmap | None = None
        self._is_for_taking = is_for_taking

    def _open(self) -> IO[bytes]:
        """Open the local file for scattered records. A range of records is read through a Reader of its own."""
        self._file = file = self.input.open()
        weakref.finalize(self, file.close)
        return file

    def count(self, enough: int) -> int:
        is_sound = self.offsets.reach(enough, lambda: self._mapped(is_random=False) if self._is_for_taking else None)
        if self._mapping:
            expect_random_reads(self._mapping)
        if not is_sound:
            damaged = len(self.offsets.known) - 1
            for _ in self._scan(damaged, None, Payload.RAW):  # Raises an error that names the damage.
                pass
        return min(len(self.offsets.known) - 1, enough)

    def first_frames(self) -> Rows:
        first_size = self.offsets.known[self.count(1)]
        with Reader.for_looking(self.input) as reader:
            head = reader.peek(max(first_size, scanner.SAMPLE_BYTES))
        return Rows(head, kernel.scan(head, False))

    def read(self, records: range, payload: Callable[[], Payload]) -> Iterator[Chunk]:
        if records.start < self.count(records.stop):
            self.offsets.confirm(records[:1])
        if records.start < (stop := self.count(records.stop)):  # It may differ, if the index has proved stale.
            yield from self._scan(records.start, self.offsets.known[stop], payload())

    def _scan(self, first: int, end_offset: int | None, payload: Payload) -> Iterator[Chunk]:
        part = first, self.offsets.known[first], end_offset
        with closing(Reader(self.input, self.job.options.reporter.advance, is_ahead=False)) as reader:
            for event in scanner.scan(reader, self.number, self.job, payload, part):
                if isinstance(event, Damage):
                    raise event.error()
                yield event

    def take(self, records: Any) -> tuple[Rows, Any]:
        import numpy as np

        offsets = np.asarray(self.offsets.known)
        starts, ends = offsets[records], offsets[1:][records]
        is_apart = starts[1:] != ends[:-1]
        reads = int(np.count_nonzero(is_apart)) + 1
        are_small = reads > (ends - starts).sum() // mmap.PAGESIZE
        if are_small and reads > _FEW_READS and (mapping := self._mapped(is_for_once=reads > _MANY_READS)):
            file, picks = Rows(mapping, offsets), np.ascontiguousarray(records, np.int64)
        else:
            is_apart |= starts[1:] // _LONGEST_READ != starts[:-1] // _LONGEST_READ
            read_starts, read_ends = starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]
            data = b"".join(self._read_ranges(read_starts.tolist(), (read_ends - read_starts).tolist()))
            return self._checked(data, records, np.append(0, (ends - starts).cumsum())), starts
        frames = kernel.gather_frames(file, picks, self.job.options.verify)
        self.input.require_unchanged(self._file)
        if len(frames) < len(records):
            damaged = int(records[len(frames)])
            raise self._error(damaged, file[damaged])
        return frames, starts

    def _checked(self, data: bytes, records: Any, expected: Any) -> Rows:
        """The frames of these records in the bytes that were read for them. They must start where it is `expected`."""
        import numpy as np

        bounds = kernel.scan(data, self.job.options.verify)
        if np.array_equal(bounds, expected):
            return Rows(data, bounds)
        shared = min(len(bounds), len(expected))
        is_sound = np.append(np.asarray(bounds)[1:shared] == expected[1:shared], False)
        at = int(is_sound.argmin())
        raise self._error(int(records[at]), data[expected[at] : expected[at + 1]])

    def _mapped(self, is_for_once: bool = False, is_random: bool = True) -> mmap.mmap | None:
        """A mapping of the file, which is safe to read now. One that can't be kept is made only if `is_for_once`."""
        mapping, size = self._mapping, self.input.size or 0
        if mapping is None:
            is_kept = has_room_to_keep(size)
            if self.input.is_remote or not (is_kept or is_for_once):
                return None
            with file_errors("read", self.input.path):
                mapping = mapped(self._file or self._open(), size, is_random)
            if mapping and is_kept:
                count_as_kept(mapping)
                self._mapping = mapping
        self.input.require_unchanged(self._file)
        return mapping

    def frame(self, record: int) -> bytes:
        known = self.offsets.known
        start = known[record]
        size = known[record + 1] - start
        if self.input.is_remote:
            [data] = self._read_ranges([start], [size])
        else:
            file = self._file or self._open()
            try:  # Not through `_read_ranges`, whose context manager costs as much as the read.
                data = read_at(file.fileno(), size, start)
            except OSError:
                [data] = self._read_ranges([start], [size])  # It tries again, and words the error.
            self.input.require_unchanged(file)
        bounds = kernel.scan(data, True)
        if len(bounds) != 2 or bounds[1] != size:
            raise self._error(record, data)
        return data

    def _read_ranges(self, starts: list[int], sizes: list[int]) -> list[bytes]:
        with file_errors("read", self.input.path):
            if not self.input.is_remote:
                file = self._file or self._open()
                pieces = list(map(read_at, [file.fileno()] * len(starts), sizes, starts))
                self.input.require_unchanged(file)
                return pieces
            from tfrtool.storage.remote import remote_for

            name = self.input.name
            return list(remote_for(name).read_ranges(name, self.input.info, zip(starts, sizes, strict=True)))

    def _error(self, record: int, data: bytes) -> DataError:
        """Say why the bytes that were read for a record are not its frame."""
        start, end = self.offsets.known[record : record + 2]
        if len(data) == end - start and claimed_length(data) == len(data) - OVERHEAD:
            try:
                list(self._scan(record, end, Payload.RAW))
            except DataError as error:
                return error
        return DataError(
            Location(self.input.path, record, start),
            "the record is not where it should be: the file is damaged or has changed, or its index file is stale; "
            "`tfrtool verify` checks the file, and `tfrtool index` rebuilds the index",
        )
