"""Stores chunks in a temporary file, to be read back later. The file has no name, so no crash can leave it behind."""

import pickle
import tempfile
import threading
from collections.abc import Generator, Iterator
from itertools import count
from typing import IO, Generic

from tfrtool.chunks.chunk import Chunk, Part
from tfrtool.errors import file_errors
from tfrtool.job import Job


class Spool(Generic[Part]):
    """A temporary file to which chunks or keyed rows are appended, to be loaded by position. Thread-safe."""

    def __init__(self, job: Job) -> None:
        self._job, self._end, self._count = job, 0, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._name = f"a temporary file in {job.options.tmp_dir or tempfile.gettempdir()} (see --tmp-dir)"

    def add(self, chunk: Part) -> int:
        """Append a chunk, and return the position to pass to `load` or `take`."""
        if isinstance(chunk, Chunk):
            chunk = chunk.with_frames(chunk.frames, paths=())
        with self._lock, file_errors("write", self._name):
            self._file = self._file or tempfile.TemporaryFile(dir=self._job.options.tmp_dir)  # noqa: SIM115
            position = self._file.seek(self._end)
            pickle.dump(chunk, self._file, protocol=5)  # It writes large buffers without a copy, and without the GIL.
            self._file.flush()
            self._end, self._count = self._file.tell(), self._count + 1
        return position

    def load(self, position: int) -> Part:
        assert self._file
        with self._lock, file_errors("read", self._name):
            self._file.seek(position)
            chunk: Part = pickle.load(self._file)
        return chunk.replace(paths=self._job.paths) if isinstance(chunk, Chunk) else chunk

    def take(self, position: int) -> Part:
        """Load a chunk for the last time. Once all chunks have been taken, the file's space is freed."""
        chunk = self.load(position)
        with self._lock:
            self._count -= 1
            if not self._count:
                self.close()
                self._file, self._end = None, 0
        return chunk

    def close(self) -> None:
        if self._file:
            # Close without flushing, so that a write that failed on a full disk is not tried again.
            self._file.raw.close()  # type: ignore[attr-defined]


class Replay:
    """Makes a one-shot stream of chunks, such as a pipe, readable many times, by saving the chunks to disk.

    Each call of `read` starts from the first chunk, and may stop anywhere. The original stream is consumed only as far
    as needed.
    """

    def __init__(self, chunks: Iterator[Chunk], job: Job) -> None:
        self._chunks, self._spool = chunks, Spool[Chunk](job)
        self._positions: list[int] = []
        job.cleanup.callback(self._spool.close)

    def __iter__(self) -> Iterator[Chunk]:
        return self.read()

    def read(self) -> Generator[Chunk]:
        for number in count():
            if number < len(self._positions):
                saved = self._spool.load(self._positions[number])
                yield saved.replace(stalled=False) if isinstance(saved, Chunk) else saved
            elif (chunk := next(self._chunks, None)) is None:
                return
            else:
                self._positions.append(self._spool.add(chunk))
                yield chunk
