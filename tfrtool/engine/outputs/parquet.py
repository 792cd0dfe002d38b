"""The Parquet encoder. It makes two passes: the first finds one schema for all records, and the second writes them."""

from __future__ import annotations

import io
import math
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfrtool.engine.outputs.format import NO_TYPES_WARNING, OutputFormat
from tfrtool.engine.outputs.typed_parquet import column_type, hugging_face_metadata, parquet_columns
from tfrtool.errors import Error, UsageError
from tfrtool.features.arrow import TYPES, one_kind_columns, to_array, to_scalars
from tfrtool.features.schema_stats import WIDE_FEATURES, Key, SchemaStats
from tfrtool.features.types import Types
from tfrtool.kernel.values import BYTES, Content, FeatureStats, Payload, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.records.rechunk import rechunk
from tfrtool.stages.base import Mode, Resources, Stage, StageContext
from tfrtool.stages.convert import Convert
from tfrtool.stages.schema_stats import schema_stats_of

PIECE_BYTES = 1 << 22  # The size of the records that are converted to one record batch.
ROW_GROUP_BYTES = 40_000_000  # A row group ends once its Arrow arrays take this much memory.
_CELL_BYTES = 8  # The memory that Arrow needs for an int64, an offset or a missing value.
_FOOTER_BYTES = 1000  # About what the writer keeps until the end of the file, for each column of each row group.


def _type_of(feature_stats: FeatureStats) -> Any:
    """The Arrow type of a feature's column: a plain value if it never has several, else a list, or a list of lists."""
    is_text = feature_stats.kind == BYTES and not feature_stats.contents & Content.NOT_TEXT
    type_ = pa.large_string() if is_text else TYPES[feature_stats.kind]
    type_ = pa.large_list(type_) if feature_stats.most > 1 or feature_stats.is_list else type_
    return pa.large_list(type_) if feature_stats.is_list else type_


def table_fields(schema_stats: SchemaStats, types: Types) -> dict[Key, Any]:
    """The table's columns, sorted by name. A typed feature has one column, however many stored features hold it."""
    taken = {stored for name, type_ in types.items() for stored in (name, *type_.stored_names(name))}
    fields = {(name, type_.is_feature_list): pa.field(name, column_type(type_)) for name, type_ in types.items()}
    for key in sorted(schema_stats.features):
        if key[0] not in taken:
            fields[key] = pa.field(schema_stats.title(key), _type_of(schema_stats.column(key)))
    return {key: fields[key] for key in sorted(fields)}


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


def record_batch(keys: list[Key], schema: Any, types: Types, chunk: Chunk) -> Any:
    """The chunk's records as an Arrow record batch with this schema."""
    typed = parquet_columns(chunk, types) if types else {}
    found, arrays = one_kind_columns(chunk, {name for name, _ in keys if name not in types} if types else None), []
    for key, type_ in zip(keys, schema.types, strict=True):
        if key[0] in typed:
            arrays.append(typed[key[0]])
            continue
        columns = found.get(key)
        if not columns or not (columns[0].kind or key[1]):
            arrays.append(pa.nulls(len(chunk), type_))
            continue
        array = to_array(columns, len(chunk)) if pa.types.is_large_list(type_) else to_scalars(columns[0], len(chunk))
        # The first pass has checked that text is UTF-8.
        arrays.append(array.view(type_) if columns[0].kind else array.cast(type_))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def batch_rows(schema_stats: SchemaStats, types: Types) -> int:
    """The most rows in a record batch.

    Small integers and missing features take far more memory in a table than in records, so the numbers of values and of
    cells are limited. Wide tables get more cells, because each column adds a fixed cost to each batch.
    """
    columns = max(1, len(schema_stats.features))
    values = sum(stats.values for kinds in schema_stats.features.values() for stats, _ in kinds.values())
    for name, type_ in types.items():
        if type_.encoding == "zlib":  # One small value can inflate to many numbers. An unknown size is a guess.
            kinds = schema_stats.features.get((type_.stored_names(name)[0], type_.is_feature_list), {})
            values += sum(stats.values for stats, _ in kinds.values()) * math.prod(n or 256 for n in type_.item_shape)
    rows_by_cells = max((1 << 18) // columns, min(512, (1 << 21) // columns))
    rows_by_values = (1 << 19) * schema_stats.records // max(1, values)
    return max(1, min(rows_by_cells, rows_by_values))


def _row_group_bytes(schema_stats: SchemaStats) -> int:
    """The memory at which a row group ends.

    Smaller row groups make a larger footer, which also stays in memory. For a table with thousands of columns, the sum
    of the two is least when a row group takes as much memory as the whole footer.
    """
    balanced = len(schema_stats.features) * math.isqrt(schema_stats.records * _CELL_BYTES * _FOOTER_BYTES)
    return max(ROW_GROUP_BYTES, balanced)


def _row_groups(batches: Iterator[Any], size: int) -> Generator[Any]:
    """Collect record batches into tables, each ending at 16 batches or once it takes `size` bytes."""
    group, room = [], size
    for batch in batches:
        group.append(batch)
        room -= batch.get_total_buffer_size()
        if room <= 0 or len(group) == 16:
            yield pa.Table.from_batches(group)
            group, room = [], size
    if group:
        yield pa.Table.from_batches(group)


class _Pending(io.RawIOBase):
    """A file in memory that collects the Parquet writer's bytes until `chunk` takes them for the sink."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(self._pieces[-1])

    def chunk(self) -> Chunk:
        pieces, self._pieces = self._pieces, []
        return Chunk(Rows.of([b"".join(pieces)]), None, (), Payload.RAW)


class ToParquet(Stage):
    mode, label, reads = Mode.EXCHANGE, "write parquet", None
    resources = Resources(preferred_chunk_bytes=1 << 21)

    def __init__(self, codec: str, is_typed: bool) -> None:
        self.codec = codec
        self.is_typed = self.needs_types = is_typed

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        types = self.settings.types
        if self.is_typed and not types:
            context.job.warn(NO_TYPES_WARNING)
        first, second = context.twice()
        # Only one pass counts skipped records. With types it is the second, which also finds values that don't fit.
        schema_stats = schema_stats_of(first, context, quiet=bool(types))
        fields = table_fields(schema_stats, types)
        if schema_stats.records and not fields:
            raise Error("the records have no features, and Parquet can't hold rows without columns")
        keys, schema = list(fields), pa.schema(fields.values())
        if not keys:
            context.job.warn("there are no records, so the file has no columns, and some readers refuse that")
        group_bytes = _row_group_bytes(schema_stats)
        # A very wide table is converted one batch at a time (which marking its chunks as stalled asks for), and its
        # next row group is not collected while one is written.
        is_wide = len(keys) > WIDE_FEATURES
        most_rows = batch_rows(schema_stats, types)
        pieces = (piece.replace(stalled=is_wide) for piece in rechunk(second, PIECE_BYTES, most_rows))
        convert = Convert(partial(record_batch, keys, schema, types))
        batches = (chunk.result for chunk in context.through(convert, pieces, quiet=not types))
        pending, repeating = _Pending(), _dictionary_columns(schema)
        # Without Arrow's own schema in the file, readers see plain strings and lists, not the large types.
        writer = pq.ParquetWriter(pending, schema, compression=self.codec, store_schema=False, use_dictionary=repeating)
        if metadata := hugging_face_metadata(types):
            writer.add_key_value_metadata(metadata)
        tables = _row_groups(batches, group_bytes)
        with writer, closing(tables) if is_wide else context.job.threads.ahead(tables) as groups:
            for table in groups:
                writer.write_table(table)
                del table  # Free it before waiting for the next one.
                yield pending.chunk()
        yield pending.chunk()


def parquet_format(codec: str, is_typed: bool = False) -> OutputFormat:
    if codec not in ("snappy", "zstd", "gzip", "none"):
        raise UsageError(f"the codec must be snappy, zstd, gzip or none, not {codec!r}")
    return OutputFormat("Parquet", ".parquet", ToParquet(codec, is_typed), is_binary=True, can_shard=False)
