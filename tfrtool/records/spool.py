"""Stores chunks in temporary files, to be read back later. They have no names, so no crash can leave them behind."""

import pickle
import tempfile
import threading
from collections.abc import Generator, Iterator
from itertools import count, cycle
from typing import IO

from tfrtool.errors import file_errors
from tfrtool.job import Job
from tfrtool.records.chunk import Chunk

MAX_FILES = 8  # For one spool. A job can have several spools, and a process may open as few as 256 files.


class _File:
    """One temporary file, made on first use. Threads take turns with it."""

    def __init__(self, folder: str | None) -> None:
        self._folder, self._end = folder, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._name = f"a temporary file in {folder or tempfile.gettempdir()} (see --tmp-dir)"

    def add(self, chunk: Chunk) -> int:
        with self._lock, file_errors("write", self._name):
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            offset = self._file.seek(self._end)
            pickle.dump(chunk, self._file, protocol=5)  # It writes large buffers without a copy, and without the GIL.
            self._file.flush()
            self._end = self._file.tell()
        return offset

    def load(self, offset: int) -> Chunk:
        assert self._file
        with self._lock, file_errors("read", self._name):
            self._file.seek(offset)
            chunk: Chunk = pickle.load(self._file)
        return chunk

    def close(self) -> None:
        if self._file:
            # Close without flushing, so that a write that failed on a full disk is not tried again.
            self._file.raw.close()  # type: ignore[attr-defined]


class Spool:
    """Temporary storage to which chunks are added, and from which they are loaded by position. Thread-safe.

    Most file systems let only one thread write to a file at a time. So if several `threads` will use the spool at once,
    the chunks go to several files in turn.
    """

    def __init__(self, job: Job, threads: int = 1) -> None:
        self._job = job
        self._files = [_File(job.options.tmp_dir) for _ in range(min(threads, MAX_FILES))]
        self._turns, self._lock = cycle(range(len(self._files))), threading.Lock()

    def add(self, chunk: Chunk) -> int:
        """Store a chunk, and return the position to pass to `load`."""
        with self._lock:
            number = next(self._turns)
        return self._files[number].add(chunk.with_frames(chunk.frames, paths=())) * MAX_FILES + number

    def load(self, position: int) -> Chunk:
        offset, number = divmod(position, MAX_FILES)
        return self._files[number].load(offset).replace(paths=self._job.paths)

    def close(self) -> None:
        for file in self._files:
            file.close()

    def close_in_parallel(self) -> None:
        """Close the files on the job's threads, which must still run. Freeing a large file's space takes a while."""
        list(self._job.threads.map(_File.close, self._files))


class Replay:
    """Makes a one-shot stream of chunks, such as a pipe, readable many times, by saving the chunks to disk.

    Each call of `read` starts from the first chunk, and may stop anywhere. The original stream is consumed only as far
    as needed.
    """

    def __init__(self, chunks: Iterator[Chunk], job: Job) -> None:
        self._chunks, self._spool = chunks, Spool(job)
        self._positions: list[int] = []
        job.cleanup.callback(self._spool.close)

    def read(self) -> Generator[Chunk]:
        for number in count():
            if number < len(self._positions):
                yield self._spool.load(self._positions[number]).replace(stalled=False)
            elif (chunk := next(self._chunks, None)) is None:
                return
            else:
                self._positions.append(self._spool.add(chunk))
                yield chunk
