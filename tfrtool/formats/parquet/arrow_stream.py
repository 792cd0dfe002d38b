"""Runs a plan as a stream of Arrow record batches, for DuckDB, Polars and other users of Arrow's C stream interface.

A stream must state its columns before its first row. They are those of Parquet output, except that float16 becomes
float32, since DuckDB can't read it from Arrow.
"""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any
from weakref import finalize

import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.rechunk import rechunk
from tfrtool.chunks.spool import Spool
from tfrtool.engine.convert import Convert
from tfrtool.engine.plan import Plan, Source, SourceReader, require_finite
from tfrtool.engine.runner import Execution, running
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext, StreamProperties
from tfrtool.errors import Error
from tfrtool.features.columns import columns_of
from tfrtool.formats.parquet.table import PIECE_BYTES, batch_rows, record_batch, rows_by_cells, table_fields
from tfrtool.formats.parquet.typed import file_metadata
from tfrtool.job import Job, Options
from tfrtool.job.forking import only_in_this_process
from tfrtool.kernel.values import Payload, Rows
from tfrtool.stages.schema_stats import schema_stats_of
from tfrtool.types.feature_type import Types, stored_names_of
from tfrtool.types.schema_stats import Key, SchemaStats, names_in


class _Copy(Source, SourceReader):
    """A plan's output in a temporary file, which is deleted with this object. Any number of jobs may read it."""

    label, is_cheap_to_replay = "a copy of an input that can be read only once", True

    def __init__(self) -> None:
        self.is_started = False
        self.failure: str | None = "reading it was interrupted"  # None once the copy is known to be whole.
        self._positions: list[int] = []

    def fill(self, chunks: Iterable[Chunk], job: Job, types: Types) -> None:
        self.is_started, self._spool, self._types = True, Spool(job), types
        finalize(self, self._spool.close)
        self._positions = [self._spool.add(chunk.replace(stalled=False)) for chunk in chunks]

    def types(self, options: Options) -> Types:
        return self._types

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        if self.failure is not None:
            raise Error(f"the input can be read only once, and that failed: {self.failure}")
        return self

    def chunks(self, epoch: int) -> Generator[Chunk]:
        yield from map(self._spool.load, self._positions)


def _checked_batch(keys: list[Key], schema: Any, types: Types, stored: frozenset[str], chunk: Chunk) -> Any:
    """Make a record batch, and fail if a record has a feature that is not among the `stored` ones of the columns."""
    if others := names_in(chunk) - stored:
        column = columns_of(chunk, others)[0]
        message = f"{column.name!r} has no type and is not in the first records, so the Arrow stream has no such column"
        raise chunk.error(int(column.row_array[0]), f"{message}; drop it, or give its type in a schema")
    return record_batch(keys, schema, types, chunk)


def _without_float16(type_: Any) -> Any:
    if pa.types.is_large_list(type_):
        return pa.large_list(_without_float16(type_.value_type))
    return pa.float32() if pa.types.is_float16(type_) else type_


class _FirstPass:
    """Holds what a first pass found, for later streams over the same records."""

    schema_stats: SchemaStats | None = None


def _version_of(execution: Execution) -> Any:
    """A value that is equal for two runs of a plan only if they give the same records, or None if there is none."""
    files = [(item.name, item.info) for item in execution.reader.inputs]
    are_dated = bool(files) and all(info.modified or info.version for _, info in files)
    if not (are_dated and execution.reader.is_cheap_to_replay) or any(stage.runs_python for stage in execution.stages):
        return None
    return files, [stage.settings.types for stage in execution.stages]


class _ToArrow(Stage):
    """Gives a chunk whose `result` is the Arrow schema, and then chunks whose results are record batches.

    If the job's input can be read only once, the stage fills `copy` instead, and gives nothing.
    """

    mode, label, reads = Mode.SEQUENTIAL, "to Arrow", None
    resources = Resources(preferred_chunk_bytes=1 << 21)

    def __init__(self, properties: StreamProperties, copy: _Copy, first_pass: _FirstPass, is_stored: bool) -> None:
        self.properties, self.copy, self.first_pass = properties, copy, first_pass
        self.needs_types = not is_stored

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        types = self.settings.types
        if context.job.has_one_shot_input:
            require_finite(self.properties, "copying a pipe or iterator for an Arrow stream")
            self.copy.fill(context.upstream, context.job, types)
            return
        stored = stored_names_of(types)
        schema_stats, chunks, is_complete = self._survey(context, stored)
        fields = table_fields(schema_stats, types)
        if schema_stats.records and not fields:
            raise Error("the records have no features, and an Arrow stream can't hold rows without columns")
        if not fields:
            context.check_names()  # A misspelt name in a filter is the likely cause, and DuckDB would read no further.
        keys, schema = list(fields), pa.schema((field.name, _without_float16(field.type)) for field in fields.values())
        if types:  # `from_arrow` reads them back. Each feature has its own column here, whatever it had in `datasets`.
            schema = schema.with_metadata(file_metadata({n: t._replace(hugging_face=None) for n, t in types.items()}))
        yield Chunk(Rows.of([b""]), None, (), Payload.RAW, result=schema)
        if is_complete:
            convert = Convert(partial(record_batch, keys, schema, types))
        else:
            convert = Convert(partial(_checked_batch, keys, schema, types, stored))
        yield from context.through(convert, rechunk(chunks, PIECE_BYTES, batch_rows(rows_by_cells(len(keys)), types)))

    def _survey(self, context: StageContext, typed: frozenset[str]) -> tuple[SchemaStats, Iterable[Chunk], bool]:
        """Find the features. Return their statistics, the whole input, and whether the statistics cover all of it.

        If the first records have only `typed` features, the rest are not read. Skipped records are not counted here,
        because the conversion counts them.
        """
        if known := self.first_pass.schema_stats:
            return known, context.upstream, True
        chunks = context.upstream
        if typed:
            pieces = rechunk(chunks, PIECE_BYTES)
            start = list(islice(pieces, 1))
            schema_stats, chunks = schema_stats_of(start, context, quiet=True), chain(start, pieces)
            if all(name in typed for name, _ in schema_stats.features):
                return schema_stats, chunks, False
        require_finite(self.properties, "finding the Arrow columns of features that have no type")
        first, second = context.twice(chunks)
        self.first_pass.schema_stats = schema_stats_of(first, context, quiet=True)
        return self.first_pass.schema_stats, second, True


class ArrowStreams:
    """Opens any number of Arrow streams over one plan. Each stream is a job of its own, which any thread may pull from.

    DuckDB opens several streams for one query. So if the plan reads a pipe or an iterator, the first stream saves the
    plan's output to a temporary file, and all streams read that. A first pass over files is not repeated while the
    files stay unchanged.
    """

    def __init__(self, plan: Plan, is_stored: bool = False) -> None:
        self._is_stored = is_stored
        self._plan, self._copy, self._lock = plan, _Copy(), threading.Lock()
        self._first_pass, self._version = _FirstPass(), None

    def open(self) -> Any:
        """Find the columns, and return a `pyarrow.RecordBatchReader`. Its job ends when the reader is freed."""
        results = only_in_this_process(self._results())
        with self._lock:
            schema = next(results)
        return pa.RecordBatchReader.from_batches(schema, results)

    def table(self) -> Any:
        """Read one stream to its end, and return a `pyarrow.Table`."""
        require_finite(self._plan.properties, "arrow()")
        return self.open().read_all()

    def _results(self) -> Generator[Any]:
        if not self._copy.is_started:
            try:
                yield from self._run(self._plan)
            except Exception as error:
                self._copy.failure = str(error)
                raise
            if not self._copy.is_started:
                return
            self._copy.failure = None
        yield from self._run(Plan(self._copy, options=self._plan.options._replace(schema=None)))

    def _run(self, plan: Plan) -> Generator[Any]:
        with running(plan.then(_ToArrow(plan.properties, self._copy, self._first_pass, self._is_stored))) as execution:
            version = _version_of(execution)
            if version is None or version != self._version:
                self._first_pass.schema_stats, self._version = None, version
            yield from (chunk.result for chunk in execution.chunks())
