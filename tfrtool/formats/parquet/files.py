"""Encodes records as one Parquet file, or as several at once, when the table's columns are known."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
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
from tfrtool.formats.parquet.hugging_face import Layout
from tfrtool.formats.parquet.table import PIECE_BYTES, batch_rows, record_batch, table_fields
from tfrtool.job.threads import Threads, in_order
from tfrtool.kernel.values import Payload, Rows, int64s
from tfrtool.run.output.format import FilePiece
from tfrtool.run.output.sharding import Sharding
from tfrtool.types.feature_type import Types
from tfrtool.types.schema_stats import WIDE_FEATURES, SchemaStats

ROW_GROUP_BYTES = 40_000_000  # A row group ends once its Arrow arrays take this much memory,
SHARED_BYTES = 64_000_000  # or once the row groups of all open files together take this much.
_CELL_BYTES = 8  # The memory that Arrow needs for an int64, an offset or a missing value.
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


def _row_group_bytes(schema_stats: SchemaStats, files: int) -> int:
    """The memory at which the row groups of this many open files end, for all of them together.

    Smaller row groups make a larger footer, which also stays in memory. For a table with thousands of columns, the sum
    of the two is least when the row groups take as much memory as the whole footers.
    """
    balanced = len(schema_stats.features) * math.isqrt(files * schema_stats.records * _CELL_BYTES * _FOOTER_BYTES)
    return max(min(files * ROW_GROUP_BYTES, SHARED_BYTES), balanced)


def _in_every_record(schema_stats: SchemaStats) -> set[str]:
    found = (stats for kinds in schema_stats.features.values() for stats, _ in kinds.values())
    return {stats.name for stats in found if stats.records == schema_stats.records and stats.least}


def _dealt(batch: Any, hands: int) -> list[Any]:
    """Deal a record batch's rows in turn to this many record batches."""
    if hands == 1:
        return [batch]
    turns = int64s(Sharding(hands).turns(0, len(batch)))
    batch, counts = batch.take(turns.argsort(kind="stable")), np.bincount(turns, minlength=hands)
    return [batch.slice(end - count, count) for end, count in zip(counts.cumsum(), counts, strict=True)]


def _row_groups(deals: Iterator[list[Any]], files: int, size: int) -> Generator[list[list[Any]]]:
    """Collect the results of `_dealt` into a row group for each file, where a row group is a list of record batches.

    The row groups end together: at 16 whole batches for each file, or once they take `size` bytes in all.
    """
    groups: list[list[Any]] = [[] for _ in range(files)]
    room, rows = size, 0
    for hands in deals:
        for file, batch in enumerate(hands, rows):  # Each deal goes on at the file where the last one stopped.
            groups[file % files].append(batch)
        rows += sum(map(len, hands))
        room -= hands[0].get_total_buffer_size()  # All the hands are slices of the same buffers.
        if room <= 0 or len(groups[0]) == 16 * files:
            yield groups
            groups, room = [[] for _ in range(files)], size
    if groups[0]:
        yield groups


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

    def row_group(self, batches: list[Any]) -> Chunk:
        """Encode the record batches as a row group, and empty the list to free them."""
        table = pa.Table.from_batches(batches)
        batches.clear()
        if len(table):
            self.writer.write_table(table)
        return self._pending.chunk(FilePiece(self._shard, len(table)))

    def footer(self) -> Chunk:
        self.writer.close()
        return self._pending.chunk(FilePiece(self._shard, 0, is_last=True))


def _abandon(files: list[_File]) -> None:
    for file in files:
        file.writer.close()


def _at_once(threads: Threads, work: Callable[..., Chunk], files: list[_File], *more: Iterable[Any]) -> Iterator[Chunk]:
    """Like `map`, with the files on the job's threads. `Threads.map` would finish the first before the others."""
    if threads.count == 1 or len(files) == 1:
        return map(work, files, *more)
    return in_order(lambda given: threads.submit(work, *given), zip(files, *more, strict=True), len(files))


class ParquetEncoder:
    """Encodes the records that `schema_stats` describes. All the files that it makes have the same columns."""

    def __init__(self, schema_stats: SchemaStats, types: Types, codec: str, context: StageContext) -> None:
        self._schema_stats, self._types, self._codec, self._context = schema_stats, types, codec, context
        fields = table_fields(schema_stats, types)
        if schema_stats.records and not fields:
            raise Error("the records have no features, and Parquet can't hold rows without columns")
        if not fields:
            context.job.warn("there are no records, so the file has no columns, and some readers refuse that")
        self._keys, self._schema = list(fields), pa.schema(fields.values())
        self._layout = Layout(self._schema, types, _in_every_record(schema_stats))
        # A very wide table is converted one batch at a time (which marking its chunks as stalled asks for), and its
        # next row group is not collected while one is written.
        self._is_wide = len(fields) > WIDE_FEATURES
        self._most_rows = batch_rows(schema_stats, types)

    def _batch(self, chunk: Chunk) -> Any:
        try:
            return self._layout.batch(record_batch(self._keys, self._schema, self._types, chunk))
        except RowError as error:
            raise chunk.error(error.row, error.message, skippable=True) from None

    def _deals(self, chunks: Iterable[Chunk], hands: int) -> Iterator[list[Any]]:
        pieces = rechunk(chunks, PIECE_BYTES, self._most_rows, self._context.job.threads)
        paced = (piece.replace(stalled=self._is_wide) for piece in pieces)
        convert = Convert(lambda chunk: _dealt(self._batch(chunk), hands))
        return (chunk.result for chunk in self._context.through(convert, paced, quiet=not self._types))

    def encode(self, chunks: Iterable[Chunk], shards: range) -> Iterator[Chunk]:
        """Deal the records in turn to these shards, and yield the files' bytes, with a `FilePiece` as each `result`."""
        threads, count = self._context.job.threads, len(shards)
        rounds = _row_groups(self._deals(chunks, count), count, _row_group_bytes(self._schema_stats, count))
        files = [_File(shard, self._layout, self._codec) for shard in shards]
        # A file must be closed even after a failure, but not while a thread is still writing to it.
        self._context.job.cleanup.callback(_abandon, files)
        with closing(rounds) if self._is_wide else threads.ahead(rounds) as ready:
            for groups in ready:
                yield from _at_once(threads, _File.row_group, files, groups)
        yield from _at_once(threads, _File.footer, files)
        files.clear()
