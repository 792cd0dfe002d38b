"""Chunks set aside on disk, in a file with no name, so that no failure can leave it behind."""

import pickle
import tempfile
import threading
from collections.abc import Generator
from itertools import count
from typing import IO

from tfrtool.errors import file_errors
from tfrtool.job import Job
from tfrtool.records.chunk import Chunk


class Spool:
    def __init__(self, job: Job) -> None:
        self._job, self._end = job, 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._name = f"a temporary file in {job.options.tmp_dir or tempfile.gettempdir()} (see --tmp-dir)"

    def add(self, chunk: Chunk) -> int:
        """Returns the position to `load` it from."""
        with self._lock, file_errors("write", self._name):
            self._file = self._file or tempfile.TemporaryFile(dir=self._job.options.tmp_dir)  # noqa: SIM115
            position = self._file.seek(self._end)
            pickle.dump(chunk.with_frames(chunk.frames, paths=()), self._file, protocol=5)
            self._file.flush()
            self._end = self._file.tell()
        return position

    def load(self, position: int) -> Chunk:
        assert self._file
        with self._lock, file_errors("read", self._name):
            self._file.seek(position)
            chunk: Chunk = pickle.load(self._file)
        return chunk.replace(paths=self._job.paths)

    def close(self) -> None:
        if self._file:
            self._file.raw.close()  # type: ignore[attr-defined]  # What a full disk refused is not tried again.


class Replay:
    """Lets a stream that can be read only once be read many times, each as far as its reader likes."""

    def __init__(self, chunks: Generator[Chunk], job: Job) -> None:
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
