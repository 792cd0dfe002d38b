"""Encodes records as one Parquet file, or as several at once, when the table's columns are known.

A file's bytes depend only on its own records, so that it can also be made alone, in a task on Ray.
"""

from __future__ import annotations

import io
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.rechunk import rechunk
from tfrtool.engine.convert import Convert
from tfrtool.engine.stage import StageContext
from tfrtool.errors import Error
from tfrtool.expressions.values import RowError
from tfrtool.formats.columns import in_every_record
from tfrtool.formats.parquet.hugging_face import Layout
from tfrtool.formats.parquet.table import (
    PIECE_BYTES,
    batch_rows,
    record_batch,
    rows_by_cells,
    sparse_table,
    table_fields,
)
from tfrtool.job import Job
from tfrtool.job.threads import Threads, in_order
from tfrtool.kernel.values import Payload, Rows
from tfrtool.run.output.format import FilePiece
from tfrtool.types.feature_type import Types
from tfrtool.types.schema_stats import WIDE_FEATURES, SchemaStats

ROW_GROUP_BYTES = 40_000_000  # A row group ends once its Arrow arrays take this much memory,
SHARED_BYTES = 64_000_000  # or once the row groups of all open files together take this much.
OPEN_SHARDS = 16  # The most shards that are encoded at once. The size of their row groups depends on it.
_MOST_PIECES = 32  # In a row group.
_SPARSE_ROWS = 1 << 14  # The most rows in a piece of a very wide table.
_ARRAY_BYTES = 150  # About what Arrow needs for each array, besides its values.
_FOOTER_BYTES = 1000  # About what the writer keeps until the end of the file, for each column of each row group.


def _dictionary_columns(schema: Any) -> list[str]:
    """The dotted paths of the columns to store with a dictionary. Floats seldom repeat enough to pay for one."""
    paths = []
    for field in schema:
        path, type_ = field.name, field.type
        while pa.types.is_large_list(type_):
            path, type_ = f"{path}.list.element", type_.value_type
        if not pa.types.is_floating(type_):
            paths.append(path)
    return paths


def _dealt(chunks: Iterable[Chunk], files: int, size: int, rows: int, threads: Threads) -> Iterator[Chunk]:
    """Deal the records in turn to the files, and `rechunk` those of each. A piece's `result` is its file's number."""
    if files == 1:
        yield from (piece.replace(result=0) for piece in rechunk(chunks, size, rows, threads))
        return
    held: list[list[Chunk]] = [[] for _ in range(files)]
    position = 0
    for chunk in rechunk(chunks, 2 * size * files):
        for file in range(files):
            held[file].append(chunk.take(np.arange((file - position) % files, len(chunk), files)))
            pieces = list(rechunk(held[file], size, rows))
            held[file] = pieces[-1:]
            yield from (piece.replace(result=file) for piece in pieces[:-1])
        position += len(chunk)
    yield from (piece.replace(result=file) for file in range(files) for piece in held[file])


def _row_groups(pieces: Iterator[tuple[int, Any]], files: int, size: int) -> Generator[tuple[int, list[Any]]]:
    """Collect each file's tables into row groups of about `size` bytes of memory, and yield those with their file.

    A file's footer stays in memory, and grows with each row group. In a table with thousands of columns it would soon
    be the larger part, so the row groups grow with it.
    """
    groups: list[list[Any]] = [[] for _ in range(files)]
    held, footers = [0] * files, [0] * files
    for file, table in pieces:
        groups[file].append(table)
        held[file] += table.get_total_buffer_size() + _ARRAY_BYTES * sum(c.num_chunks for c in table.columns)
        if held[file] >= max(size, footers[file]) or len(groups[file]) == _MOST_PIECES:
            footers[file] += _FOOTER_BYTES * table.num_columns
            del table  # The writer frees the row group as soon as it can.
            yield file, groups[file]
            groups[file], held[file] = [], 0
    yield from ((file, group) for file, group in enumerate(groups) if group)


class _Pending(io.RawIOBase):
    """A file in memory that collects the Parquet writer's bytes until `chunk` takes them for the sink."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(self._pieces[-1])

    def chunk(self, piece: FilePiece) -> Chunk:
        pieces, self._pieces = self._pieces, []
        return Chunk(Rows.of([b"".join(pieces)]), None, (), Payload.RAW, result=piece)


class _File:
    """One Parquet file that is being encoded. Its methods return its next bytes. One thread may use it at a time."""

    def __init__(self, shard: int, layout: Layout, codec: str) -> None:
        self._shard, self._pending = shard, _Pending()
        # Without Arrow's own schema in the file, readers see plain strings and lists, not the large types.
        self.writer = pq.ParquetWriter(
            self._pending,
            layout.schema,
            compression=codec,
            store_schema=False,
            use_dictionary=_dictionary_columns(layout.schema),
            write_page_checksum=True,
        )
        self.writer.add_key_value_metadata(layout.metadata())

    def row_group(self, tables: list[Any], earlier: Future[Chunk] | None = None) -> Chunk:
        """Once an `earlier` call has ended, encode the tables as a row group, and empty the list to free them."""
        if earlier:
            earlier.result()
        table = pa.concat_tables(tables)
        tables.clear()
        if len(table):
            self.writer.write_table(table)
        return self._pending.chunk(FilePiece(self._shard, len(table)))

    def footer(self) -> Chunk:
        self.writer.close()
        return self._pending.chunk(FilePiece(self._shard, 0, is_last=True))


def _abandon(files: list[_File]) -> None:
    for file in files:
        file.writer.close()


def _written(groups: Iterable[tuple[int, list[Any]]], files: list[_File], threads: Threads) -> Iterator[Chunk]:
    """Encode the row groups, those of different files at the same time."""
    if threads.count == 1 or len(files) == 1:
        return (files[file].row_group(tables) for file, tables in groups)
    latest: dict[int, Future[Chunk]] = {}

    def submit(group: tuple[int, list[Any]]) -> Future[Chunk]:
        file, tables = group
        latest[file] = threads.submit(files[file].row_group, tables, latest.get(file))
        return latest[file]

    return in_order(submit, groups, len(files))


class ParquetEncoder:
    """Encodes the records that `schema_stats` describes. All the files that it makes have the same columns.

    `shards` is the number of files that take records in turn, of which `open_files` can be encoded at once.
    """

    def __init__(self, schema_stats: SchemaStats, types: Types, codec: str, shards: int, job: Job) -> None:
        self._types, self._codec = types, codec
        fields = table_fields(schema_stats, types)
        if schema_stats.records and not fields:
            raise Error("the records have no features, and Parquet can't hold rows without columns")
        if not fields:
            job.warn("there are no records, so the file has no columns, and some readers refuse that")
        self._keys, self._schema = list(fields), pa.schema(fields.values())
        self._complete = in_every_record(schema_stats)
        # A very wide table is converted one piece at a time (which marking its chunks as stalled asks for), and its
        # next row group is not collected while one is written.
        self._is_wide = len(fields) > WIDE_FEATURES
        self._is_sparse = self._is_wide and not any(type_.hugging_face for type_ in types.values())
        self.open_files = 1 if self._is_wide else min(shards, OPEN_SHARDS)
        self._piece_bytes = PIECE_BYTES if self._is_wide else min(PIECE_BYTES // 2, 2 * PIECE_BYTES // self.open_files)
        self._most_rows = batch_rows(_SPARSE_ROWS if self._is_sparse else rows_by_cells(len(fields)), types)

    def _table(self, layout: Layout, piece: Chunk) -> tuple[int, Any]:
        if self._is_sparse:
            return piece.result, sparse_table(self._keys, self._schema, self._types, piece)
        try:
            batch = layout.batch(record_batch(self._keys, self._schema, self._types, piece))
        except RowError as error:
            raise piece.error(error.row, error.message, skippable=True) from None
        return piece.result, pa.Table.from_batches([batch])

    def encode(self, context: StageContext, chunks: Iterable[Chunk], shards: range = range(1)) -> Iterator[Chunk]:
        """Deal the records in turn to these shards, and yield the files' bytes, with a `FilePiece` as each `result`."""
        threads, layout = context.job.threads, Layout(self._schema, self._types, self._complete)
        pieces = _dealt(chunks, len(shards), self._piece_bytes, self._most_rows, threads)
        paced = (piece.replace(stalled=self._is_wide) for piece in pieces)
        tables = map(_take_result, context.through(Convert(partial(self._table, layout)), paced))
        groups = _row_groups(tables, len(shards), min(ROW_GROUP_BYTES, SHARED_BYTES // self.open_files))
        files = [_File(shard, layout, self._codec) for shard in shards]
        # A file must be closed even after a failure, but not while a thread is still writing to it.
        context.job.cleanup.callback(_abandon, files)
        with closing(groups) if self._is_wide else threads.ahead(groups) as ready:
            yield from _written(ready, files, threads)
        yield from map(_File.footer, files)
        files.clear()


def _take_result(chunk: Chunk) -> Any:
    """Take the result out of a chunk that the runner still holds, so that it can be freed before the next is made."""
    result, chunk.result = chunk.result, None
    return result
