"""Opens an input that is not a TFRecord file, such as CSV or JSON, as a Python file, decompressing it if it is gzip."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from tfrtool.containers.tfrecord import foreign
from tfrtool.containers.tfrecord.inflate import Segment
from tfrtool.errors import Error, UsageError, file_errors
from tfrtool.job import Job
from tfrtool.job.threads import stop_if_abandoned
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader
from tfrtool.storage.text import open_text

_TEMPORARY = "a temporary file (see --tmp-dir)"


class _SegmentFile(io.RawIOBase):
    def __init__(self, segment: Segment) -> None:
        self._segment = segment

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._segment.readinto(memoryview(buffer))
        if not count and (fault := self._segment.fault):
            what = "cut short" if fault.reason == "cut" else "damaged"
            raise Error(f"{self._segment.reader.input.path}: the gzip stream is {what}; copy the file again")
        return count


def temporary_file(job: Job) -> IO[bytes]:
    """Open a file in `--tmp-dir`. It has no name, so it is gone once it is closed, even if the process is killed."""
    import tempfile

    with file_errors("write", _TEMPORARY):
        return tempfile.TemporaryFile(buffering=0, dir=job.options.tmp_dir)


@contextmanager
def temporary_copy(reader: Reader, job: Job) -> Iterator[IO[bytes]]:
    """Copy the rest of an input to a temporary file, in which one can seek."""
    with temporary_file(job) as copy:
        with file_errors("write", _TEMPORARY):
            while data := reader.read(1 << 20):
                stop_if_abandoned()
                while data:
                    data = data[copy.write(data) :]
        yield copy


class Stream:
    """An input for an importer, which can open it as stored bytes, as decompressed bytes or as text."""

    def __init__(self, item: Input, job: Job, rereads: bool) -> None:
        """Pass `rereads` to open the input more than once, or to seek. A pipe is then copied to a temporary file."""
        self.input, self.path, self._job = item, item.path, job
        self._copy: IO[bytes] | None = None
        if rereads and item.size is None:
            with closing(Reader(item, job.options.reporter.advance)) as reader:
                self._copy = job.cleanup.enter_context(temporary_copy(reader, job))

    def in_job(self, job: Job) -> Stream:
        """The stream for another job, which shares its copy of a pipe."""
        stream = Stream(self.input, job, rereads=False)
        stream._copy = self._copy
        return stream

    def stored(self, is_ahead: bool = True) -> IO[bytes]:
        """Open the input's bytes without decompressing them. The caller closes the file, and can seek if it set
        `rereads`.
        """
        if not self._copy:
            return self.input.open(is_ahead)
        self._copy.seek(0)
        return open(self._copy.fileno(), "rb", 0, closefd=False)

    @contextmanager
    def binary(self, may_be_gzip: bool = True) -> Iterator[io.BufferedReader[Any]]:
        """Open the input as a binary file. With `may_be_gzip`, decompress gzip, and reject other compression and zip
        files.
        """
        with closing(Reader(self.input, self._job.options.reporter.advance, self.stored())) as reader:
            self.input.compression = "gzip" if may_be_gzip and reader.peek(3) == b"\x1f\x8b\x08" else "none"
            head = reader.peek(128 if reader.peek(4) == b"PK\x03\x04" else 8)  # A zip file's first name tells its use.
            diagnosis = foreign.recognise(head, "") if may_be_gzip else None
            if diagnosis and diagnosis.cause in ("other-compression", "archive"):
                raise Error(f"{self.path}: {diagnosis.message}")
            yield io.BufferedReader(_SegmentFile(Segment(reader, self.input.compression)))

    @contextmanager
    def text(self, encoding: str | None) -> Iterator[io.TextIOWrapper]:
        """Open the input as text, as `open_text` does. Bytes that don't fit the encoding raise an Error."""
        with self.binary() as file:
            try:
                text = open_text(file, encoding)
            except LookupError:
                raise UsageError(f"there is no text encoding {encoding!r}") from None
            try:
                yield text
            except UnicodeError as error:
                cause, name = getattr(error, "reason", error), encoding or text.encoding.removesuffix("-sig").upper()
                raise Error(f"{self.path} is not {name} text ({cause}); {ENCODING_ADVICE}") from None


ENCODING_ADVICE = "name its --encoding, such as cp1252 or utf-16"
