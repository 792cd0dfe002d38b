"""Writes records one at a time from Python."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, Unpack

from tfrtool.dataset import Path
from tfrtool.engine.outputs.output import OutputOptions, output_of
from tfrtool.engine.outputs.sink import Content, Sink, Written
from tfrtool.errors import Location, UsageError
from tfrtool.features.coding import frame_of
from tfrtool.job import Job, Options
from tfrtool.kernel.values import Payload, Rows
from tfrtool.records.chunk import Chunk


class Writer:
    """Writes records to a file, or to shards, with the options of `Dataset.write`.

    The files appear when `close` is called, or when a `with` block ends without an exception.
    """

    def __init__(self, path: Path, **options: Unpack[OutputOptions]) -> None:
        output = output_of(path, options)
        if output.is_per_input:
            raise UsageError("a Writer needs a file's name, not a folder's")
        self.written: list[Written] = []
        self._frames: list[bytes] = []
        self._count = self._size = 0
        with ExitStack() as stack:
            self._job = stack.enter_context(Job(Options()))
            self._sink = stack.enter_context(Sink(output, Content(), None, self._job))
            self._sink.open([])
            self._stack: ExitStack | None = stack.pop_all()

    def write(self, record: dict[str, Any] | bytes) -> None:
        """Add one record: a dict that maps feature names to values, or the bytes of a raw record."""
        if not self._stack:
            raise UsageError("the Writer is closed")
        self._frames.append(frame_of(record, Location(self._sink.output.path or "", self._count)))
        self._count, self._size = self._count + 1, self._size + len(self._frames[-1])
        if self._size >= self._job.chunk_bytes:
            try:
                self._flush()
            except BaseException as error:  # Records may be lost, so no later `close` may succeed.
                self.__exit__(type(error), error, None)
                raise

    def _flush(self) -> None:
        frames, self._frames, self._size = self._frames, [], 0
        if frames:
            self._sink.write(Chunk(Rows.of(frames), None, (), Payload.LIKELY_EXAMPLE))

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: Any) -> None:
        stack, self._stack = self._stack, None
        if stack and failure:
            stack.__exit__(failure, *details)
        elif stack:
            with stack:
                self._flush()
                self.written = self._sink.commit(self._sink.close())
