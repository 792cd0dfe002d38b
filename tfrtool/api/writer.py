"""Writes records one at a time from Python."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Unpack

from tfrtool.api.dataset import Path
from tfrtool.catalog.manifest import Written
from tfrtool.chunks.chunk import NO_OFFSET, Chunk, ContiguousOrigin
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, Location, UsageError
from tfrtool.features.columns import RecordEncoder
from tfrtool.formats.preparing import choose_format
from tfrtool.job import Job, Options
from tfrtool.kernel.values import Payload, Rows
from tfrtool.redaction import redacted
from tfrtool.run.output.format import Content
from tfrtool.run.output.options import Output, OutputOptions, output_of
from tfrtool.run.output.sink import Sink
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.types.spec import Spec

# The numbers are those of `tf.compat.v1.io.TFRecordCompressionType`.
_TENSORFLOW_COMPRESSIONS: dict[Any, Any] = {"": "none", "ZLIB": "zlib", "GZIP": "gzip", 0: "none", 1: "zlib", 2: "gzip"}
_LIKE_BYTES = (bytearray, memoryview, str)  # TensorFlow's writer takes text too.


class _OpenFiles:
    """A Writer's files and its unwritten records. They outlive the Writer, so that a dropped one can be closed."""

    def __init__(self, path: str, output: Output, types: Types) -> None:
        self._types = types
        self.path, self.process_id, self.count = path, os.getpid(), 0
        self._format = choose_format(output.path)
        self._frames: list[bytes] = []
        self._size = 0
        self._earlier_failure = _uncaught_exception()  # An interactive session goes on after one.
        with ExitStack() as stack:
            self._job = stack.enter_context(Job(Options()))
            # A Writer may be used while the program exits, when a thread pool takes no more work.
            sink = Sink(output.anchored(), Content(self._format), None, self._job, in_background=False)
            self._sink = stack.enter_context(sink)
            self._sink.open([])
            self._resources = stack.pop_all()

    def add(self, frame: bytes) -> None:
        self._frames.append(frame)
        self.count, self._size = self.count + 1, self._size + len(frame)
        if self._size >= self._job.chunk_bytes:
            self.flush()

    def flush(self) -> None:
        frames, self._frames, self._size = self._frames, [], 0
        if frames:
            origin = ContiguousOrigin(self.count - len(frames), NO_OFFSET)
            chunk = Chunk(Rows.of(frames), origin, [self.path], Payload.LIKELY_EXAMPLE)
            encoder = self._format.encoder
            self._sink.write(encoder.apply(chunk, StageStats()) if encoder else chunk)

    def commit(self) -> list[Written]:
        with self._resources:
            self.flush()
            written = self._sink.close()
            self._sink.state_types(lambda: self._types)
            return self._sink.commit(written)

    def discard(self, error: BaseException) -> None:
        self._resources.__exit__(type(error), error, None)

    def close_unclosed(self) -> None:
        """Finish the files of a Writer that nobody closed, unless the program is ending with an exception."""
        if os.getpid() != self.process_id:  # A forked child must leave its parent's files alone.
            return
        if (failure := _uncaught_exception()) and failure is not self._earlier_failure:
            self.discard(failure)
            return
        try:
            self.commit()
        except Error as error:
            print(f"the Writer of {redacted(self.path)} was never closed, and then failed: {error}", file=sys.stderr)
            if threading.main_thread().is_alive():
                atexit.register(_exit_with_failure)
            else:
                _exit_with_failure()


def _exit_with_failure() -> None:
    """Python ignores an exception from a finalizer, and would end with exit code 0 though records are lost."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def _uncaught_exception() -> BaseException | None:
    return getattr(sys, "last_value", None)


def _at_end_of_process(reference: weakref.ref[Writer]) -> None:
    """Close a Writer that is still open when a process of `multiprocessing` ends, unless its function has failed."""
    if (writer := reference()) and writer._if_unclosed.alive and sys.modules["multiprocessing"].parent_process():
        failure = sys.exception()
        has_failed = failure is not None and not (isinstance(failure, SystemExit) and not failure.code)
        writer.__exit__(None, failure if has_failed else None, None)


def _with_tensorflow_options(given: Any, options: OutputOptions) -> OutputOptions:
    """Add the second argument of `tf.io.TFRecordWriter` to the output options, and accept its names in `compression`.

    Of a `TFRecordOptions`, only the compression and its level count. The rest tune zlib, and no reader needs them.
    """
    if given is not None and options.get("compression") is not None:
        raise UsageError("give the compression only once, as the second argument or as compression=")
    compression: Any = options.get("compression") if given is None else given
    if hasattr(given, "compression_type"):
        compression = given.compression_type or ""
        if compression and given.compression_level not in (None, -1):  # -1 is zlib's name for its default.
            options = {"level": given.compression_level, **options}
    if isinstance(compression, str | int):
        compression = _TENSORFLOW_COMPRESSIONS.get(compression, compression)
    return {**options, "compression": compression}


class Writer:
    """Writes records to a file, or to shards, with the options of `Dataset.write`.

    The files appear when `close` is called, or when a `with` block ends without an exception. A Writer that is never
    closed writes its files when it is dropped or the program ends, unless that is by an exception. Several threads may
    share a Writer, but several processes may not. A Writer can't know what the program reads, so it replaces a file of
    records even if they came from there.

    It can stand in for `tf.io.TFRecordWriter`: `options` is "GZIP", "ZLIB", "" or a `tf.io.TFRecordOptions`, and
    `compression` takes those names too.

    With a `spec`, as for `Dataset.numpy`, each record is a dict of arrays. They are checked against the spec, and
    stored with its dtypes and encodings, so that the same spec reads them back. Their types are saved beside the
    files, unless `stored` is true, so they can also be read with no spec.
    """

    def __init__(
        self, path: Path, options: Any = None, *, spec: Spec | None = None, **output_options: Unpack[OutputOptions]
    ) -> None:
        path = os.fsdecode(path)
        output = output_of(path, _with_tensorflow_options(options, output_options))
        if output.is_per_input:
            raise UsageError("a Writer needs a file's name, not a folder's")
        self._encoder, self._spec_encoder = RecordEncoder(), None
        types: Types = {}
        if spec is not None:
            from tfrtool.types.spec import features_of, types_of
            from tfrtool.types.storing import SpecEncoder

            types = types_of(spec)
            self._spec_encoder = SpecEncoder(features_of(spec), types)
        self.written: list[Written] = []
        self._was_closed_by_caller, self._lock = False, threading.RLock()
        self._files = _OpenFiles(path, output, types)
        self._if_unclosed = weakref.finalize(self, self._files.close_unclosed)
        if processes := sys.modules.get("multiprocessing.util"):  # A forked process ends with no other clean-up.
            processes.Finalize(None, _at_end_of_process, [weakref.ref(self)], exitpriority=0)

    def write(self, record: Any) -> None:
        """Add one record: a dict of features, a protobuf message such as a `tf.train.Example`, or a record's bytes.

        A feature's value is a number, text, bytes, a list of those, or anything that NumPy can make an array of.
        An array is flattened in row-major order. A feature keeps one kind in all records, so integers may follow floats
        but floats may not follow integers. None, or an array that is all masked, leaves the feature out. A list with
        only some values missing is an error, and so is a list of lists, except under the key `feature_lists`.

        With a spec, the dict is flat, and a `sequence` feature is a list of steps. An array must have the spec's shape,
        or be a flat list that fills it. Floats are rounded to the spec's dtype, and a number that doesn't fit is an
        error. So is float64 without an encoding, a feature that the spec lacks, and a missing one that reading needs.
        An image, which may be a PIL image, becomes a PNG file, and audio a WAV file. For an encoded feature of numbers,
        `bytes` are taken as already encoded, and are checked. `max_length` applies only to reading.
        """
        self._require_own_process()
        with self._lock:
            self._require_open()
            location = Location(self._files.path, self._files.count)
            if self._spec_encoder:
                record = self._spec_encoder.stored(record, location)
            elif isinstance(record, _LIKE_BYTES):
                record = record.encode() if isinstance(record, str) else bytes(record)
            self._change_files(self._files.add, self._encoder.frame(record, location))

    def flush(self) -> None:
        """Pass on the records that wait in memory, as to a pipe. A file still gets its name only from `close`."""
        self._require_own_process()
        with self._lock:
            self._require_open()
            self._change_files(self._files.flush)

    def _change_files(self, change: Callable[..., None], *arguments: Any) -> None:
        """Call `change`. If it fails, the files may lack records, so they are discarded."""
        try:
            change(*arguments)
        except BaseException as error:
            self._if_unclosed.detach()
            self._files.discard(error)
            raise

    def _require_open(self) -> None:
        if not self._if_unclosed.alive:
            raise UsageError("the Writer is closed")

    def _require_own_process(self) -> None:
        if os.getpid() != self._files.process_id:
            raise UsageError("this Writer was opened before the process forked; give each process its own Writer")

    def close(self) -> None:
        """Finish the files and give them their names. Afterwards, `written` lists them."""
        self.__exit__(None, None, None)

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        if failure and os.getpid() != self._files.process_id:
            return
        self._require_own_process()
        with self._lock:
            was_open = self._if_unclosed.detach()
            if not (was_open or failure or self._was_closed_by_caller):  # The error may have gone to another thread.
                raise Error(f"{self._files.path} was not written, because a write failed or the program is exiting")
            self._was_closed_by_caller = True
            if failure:
                self._files.discard(failure)
            elif was_open:
                self.written = self._files.commit()
