"""The columns of a Parquet table, and the conversion of records to its rows."""

from __future__ import annotations

import math
from typing import Any

import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.features.arrow import TYPES, one_kind_columns, to_array, to_scalars
from tfrtool.formats.csv.columns import needs_list
from tfrtool.formats.parquet.typed import column_type, parquet_columns
from tfrtool.kernel.values import BYTES, Content, FeatureStats
from tfrtool.types.feature_type import Types
from tfrtool.types.schema_stats import Key, SchemaStats

PIECE_BYTES = 1 << 22  # The size of the records that are converted to one record batch.


def _type_of(feature_stats: FeatureStats) -> Any:
    """The Arrow type of a feature's column: a plain value if it always has one, else a list, or a list of lists."""
    is_text = feature_stats.kind == BYTES and not feature_stats.contents & Content.NOT_TEXT
    type_ = pa.large_string() if is_text else TYPES[feature_stats.kind]
    type_ = pa.large_list(type_) if needs_list(feature_stats) or feature_stats.is_list else type_
    return pa.large_list(type_) if feature_stats.is_list else type_


def table_fields(schema_stats: SchemaStats, types: Types) -> dict[Key, Any]:
    """The table's columns, sorted by name. A typed feature has one column, however many stored features hold it."""
    taken = {stored for name, type_ in types.items() for stored in (name, *type_.stored_names(name))}
    fields = {(name, type_.is_feature_list): pa.field(name, column_type(type_)) for name, type_ in types.items()}
    for key in sorted(schema_stats.features):
        if key[0] not in taken:
            fields[key] = pa.field(schema_stats.title(key), _type_of(schema_stats.column(key)))
    return {key: fields[key] for key in sorted(fields)}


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
