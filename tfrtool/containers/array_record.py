"""The ArrayRecord container, read and written through Google's `array_record` package.

An ArrayRecord file holds groups of records, each compressed and hashed on its own, and ends with an index of the
groups. The package opens files only by a local path, and must be able to seek. It is given `/dev/fd/N`, so a pipe or a
URL can pass through a temporary file that has no name.
"""

from __future__ import annotations

import os
import re
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from typing import IO, Any

from tfrtool import kernel
from tfrtool.chunks.chunk import HUGE, NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin
from tfrtool.containers.base import ForkSafeLock
from tfrtool.containers.streams import temporary_copy, temporary_file
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.scanner import Tally, likely_payload
from tfrtool.containers.tfrecord.writer import OutputBacklog, Writer
from tfrtool.errors import DataError, FileError, Location, UsageError
from tfrtool.extras import install_command
from tfrtool.format_table import ARRAY_RECORD
from tfrtool.job import Job
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import Buffer, Payload, Rows
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader
from tfrtool.storage.staging import Target
from tfrtool.storage.stores import is_url

_SIGNATURE_BYTES = 8
BLOCK_BYTES = 1 << 16  # A file's size is a multiple of this.
# Without threads of its own, the package is safe after a fork. It releases the GIL, so our own threads can share it.
_READ_OPTIONS = "readahead_buffer_size:4M,max_parallelism:0"
_FETCH_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"  # For scattered records.
_LONG_RANGE = 4096  # More records than this are worth opening the file again, to read ahead.


def _package(path: str) -> Any:
    try:
        from array_record.python import array_record_module
    except ModuleNotFoundError:
        raise UsageError(
            f"{path} is an ArrayRecord file, which needs another package; run `{install_command('array-record')}`"
        ) from None
    return array_record_module


def _cause(error: RuntimeError) -> str:
    """The package's message, without its context and the name of our file descriptor."""
    return str(error).partition("; ")[0]


class _OpenFile:
    """An ArrayRecord file that the package has opened. If it could not, `damage` says why."""

    def __init__(self, file: IO[bytes], item: Input, number: int, job: Job, options: str) -> None:
        self.file, self.input, self.number, self.job = file, item, number, job
        self.size = os.fstat(file.fileno()).st_size
        self.damage: Damage | None = None
        self.records, self.group_size = 0, 1
        self._reader = _package(item.path).ArrayRecordReader(f"/dev/fd/{file.fileno()}", options)
        if self._reader.ok():
            self.records = self._reader.num_records()
            if option := re.search(r"group_size:(\d+)", self._reader.writer_options_string() or ""):
                self.group_size = max(1, int(option[1]))
        else:
            try:
                self._reader.close()  # Only this tells why opening failed.
            except RuntimeError as error:
                self.damage = self._bad_index(_cause(error))

    def _bad_index(self, cause: str) -> Damage:
        location = Location(self.input.path, 0)
        if self.size % BLOCK_BYTES:
            message = "the ArrayRecord file is cut short, or has other bytes at its end, so its index can't be read"
            return Damage(location, "truncated", "cut", f"{message}; copy the file again")
        message = (
            f"the file is cut short or damaged, or is Riegeli but not ArrayRecord: it has no valid index ({cause})"
        )
        return Damage(location, "bad-index", "unknown", message)

    def close(self) -> None:
        """Let go of the package's reader, which closes itself once no thread of an abandoned `read` is using it."""
        del self._reader

    def concatenation(self) -> Damage | None:
        """The damage if a second file starts inside this one. The package may then read one, and report no error."""
        for start in range(BLOCK_BYTES, self.size, BLOCK_BYTES):
            if ARRAY_RECORD.starts(os.pread(self.file.fileno(), _SIGNATURE_BYTES, start)):
                message = "another ArrayRecord file was concatenated to this one, and can't be read there"
                location = Location(self.input.path, self.records, start)
                return Damage(location, "bad-index", "unknown", f"{message}; merge such files with `tfrtool cat`")
        return None

    def read(self, start: int, stop: int, payload: Payload | None) -> Generator[Chunk | Damage]:
        """The records in this range, in chunks of about the job's chunk size, and a Damage for each bad group."""
        groups, group_bytes = 1, 0  # How many groups to read at once, and their size, which is not known yet.

        def ranges() -> Iterator[range]:
            at = start
            while at < stop:
                yield range(at, at := min(stop, (at // self.group_size + groups) * self.group_size))

        threads = self.job.threads if self.job.has_spare_cores else Threads(1)
        with closing(threads.map(partial(self._decode, self._reader), ranges(), lambda _: group_bytes > HUGE)) as found:
            for event in chain.from_iterable(found):
                if isinstance(event, Damage):
                    yield event
                    continue
                records, frames = event
                if payload is None:
                    payload = likely_payload(frames)
                origin = ContiguousOrigin(self.number << RECORD_BITS | records.start, NO_OFFSET)
                yield from Chunk(frames, origin, self.job.paths, payload).pieces(2 * self.job.chunk_bytes)
                groups_read = len(self._groups_of(records))
                group_bytes = frames.size // groups_read
                groups = max(1, min(8 * groups_read, self.job.chunk_bytes // group_bytes))
        self.input.require_unchanged(self.file)

    def _groups_of(self, records: range) -> range:
        return range(records.start // self.group_size, (records.stop - 1) // self.group_size + 1)

    def _decode(self, reader: Any, records: range) -> list[tuple[range, Rows] | Damage]:
        """Read a range of records. If it has damage, halve it until each bad group stands alone.

        Several threads may do this at once, since the package's reader changes no state when it reads a range.
        """
        try:
            return [(records, kernel.frame(Rows.of(reader.read(records.start, records.stop))))]
        except RuntimeError as error:
            if len(groups := self._groups_of(records)) == 1:
                return [self._bad_group(records.start, records.stop, _cause(error))]
        middle = groups[len(groups) // 2] * self.group_size
        return self._decode(reader, range(records.start, middle)) + self._decode(reader, range(middle, records.stop))

    def fetch(self, records: list[int]) -> Rows:
        """The frames of these records, in this order. A bad group raises `DataError`."""
        try:
            return kernel.frame(Rows.of(self._reader.read(records)))
        except RuntimeError as error:
            if len(records) > 1:  # Find the record at fault.
                return Rows.of(self.fetch([record])[0] for record in records)
            raise self._bad_group(records[0], records[0] + 1, _cause(error)).error() from None

    def _bad_group(self, start: int, end: int, cause: str) -> Damage:
        what = "the record" if end - start == 1 else f"the group of records {start} to {end - 1}"
        advice = "--skip-errors reads past it, and `tfrtool repair` keeps the sound records"
        damage = Damage(
            Location(self.input.path, start), "bad-data-crc", "unknown", f"{what} is damaged ({cause}); {advice}"
        )
        damage.records = end - start
        return damage


@contextmanager
def _local_file(reader: Reader, job: Job) -> Iterator[IO[bytes]]:
    """The reader's own file if the package can use it, and otherwise a temporary copy."""
    _package(reader.input.path)  # Fail before a long download.
    if reader.seekable and not reader.input.is_remote:
        yield reader.file
    else:
        with temporary_copy(reader, job) as file:
            yield file


class _Layout:
    """The file holds its own index, so only the number of its records is remembered."""

    def __init__(self, item: Input, number: int, job: Job) -> None:
        self.input, self.number, self.job = item, number, job
        self.records: int | None = None

    def open(self) -> _Indexed:
        """A remote file is downloaded each time. A file without a valid index raises `DataError`."""
        with ExitStack() as cleanup:
            reader = cleanup.enter_context(closing(Reader(self.input, self.job.options.reporter.advance)))
            local = cleanup.enter_context(_local_file(reader, self.job))
            if local is not reader.file:
                reader.close()
            file = cleanup.enter_context(closing(_OpenFile(local, self.input, self.number, self.job, _FETCH_OPTIONS)))
            if damage := file.damage or (file.concatenation() if self.records is None else None):
                raise damage.error()
            self.records = file.records
            return _Indexed(file, cleanup.pop_all())


class _Indexed:
    """Reads records by number, through the file's own index."""

    def __init__(self, file: _OpenFile, cleanup: ExitStack) -> None:
        self._file, self._lock = file, ForkSafeLock()
        weakref.finalize(self, cleanup.close)

    def count(self, enough: int) -> int:
        return min(self._file.records, enough)

    def read(self, records: range, payload: Callable[[], Payload]) -> Iterator[Chunk]:
        with ExitStack() as cleanup:
            file, stop = self._file, self.count(records.stop)
            if stop - records.start > _LONG_RANGE:
                ahead = _OpenFile(file.file, file.input, file.number, file.job, _READ_OPTIONS)
                file = cleanup.enter_context(closing(ahead))
            for event in file.read(records.start, stop, payload()):
                if isinstance(event, Damage):
                    raise event.error()
                yield event

    def take(self, records: Any) -> tuple[Rows, Any]:
        return self._fetch(records.tolist()), NO_OFFSET

    def frame(self, record: int) -> bytes:
        return self._fetch([record])[0]

    def first_frames(self) -> Rows:
        try:
            return self._fetch([0]) if self._file.records else Rows.of([])
        except DataError:
            return Rows.of([])

    def _fetch(self, records: list[int]) -> Rows:
        with self._lock:
            frames = self._file.fetch(records)
        self._file.input.require_unchanged(self._file.file)
        return frames


class _Writer(Writer):
    """Writes each record as a group of its own, which is what Grain needs for random access."""

    def __init__(self, target: Target, codec: str, job: Job) -> None:
        super().__init__(target)
        package = _package(target.path)
        is_local_file = target.temporary and not is_url(target.path)
        self._copy = None if is_local_file else job.cleanup.enter_context(temporary_file(job))
        file = self._copy or target.file
        assert file
        self._writer = package.ArrayRecordWriter(f"/dev/fd/{file.fileno()}", f"group_size:1,{codec},max_parallelism:1")

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            where = " through a temporary file (see --tmp-dir)" if self._copy else ""
            raise FileError(f"can't write {self.target.path}{where}: {_cause(error)}") from None

    def write(self, data: Buffer) -> None:
        payloads = kernel.unframe(Rows(data, kernel.scan(data, False)), b"")
        with self._errors():
            deque(map(self._writer.write, kernel.to_bytes(payloads)), maxlen=0)  # Calls it with no loop in Python.

    def close(self) -> None:
        with self._errors():
            self._writer.close()
        if self._copy:
            with self._copy:
                self._copy.seek(0)
                while data := self._copy.read(1 << 22):
                    self.target.write(data)
        self.target.close()


class ArrayRecord:
    name = "array-record"

    def scan(
        self, reader: Reader, number: int, job: Job, payload: Payload | None, tally: Tally | None
    ) -> Generator[Chunk | Damage]:
        item = reader.input
        item.compression = "none"  # The compression of each group is the container's own affair.
        with _local_file(reader, job) as local, closing(_OpenFile(local, item, number, job, _READ_OPTIONS)) as file:
            if not file.damage:
                for event in file.read(0, file.records, payload):
                    yield event
                    if isinstance(event, Chunk):  # The package does not tell its position, so estimate it.
                        reader.count_as_read(file.size * (event.location(0).record + len(event)) // file.records)
            if damage := file.concatenation() or file.damage:
                yield damage
            reader.count_as_read(file.size)

    def layout(self, item: Input, number: int, job: Job) -> _Layout:
        return _Layout(item, number, job)

    def open_writer(
        self, target: Target, compression: str | None, level: int | None, backlog: OutputBacklog, job: Job
    ) -> Writer:
        """The default codec is Snappy: for single records, the package's Zstandard takes about three times as long."""
        if compression == "none" or level == 0:
            return _Writer(target, "uncompressed", job)
        return _Writer(target, f"zstd:{level}" if level else "snappy", job)
