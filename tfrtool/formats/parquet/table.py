"""The columns of a Parquet table, and the conversion of records to its rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.features.arrow import TYPES, one_kind_columns, to_array, to_scalars, validity
from tfrtool.formats.csv.columns import needs_list
from tfrtool.formats.parquet.typed import column_type, parquet_columns
from tfrtool.kernel.values import BYTES, Content, FeatureStats
from tfrtool.types.feature_type import Types
from tfrtool.types.schema_stats import Key, SchemaStats

PIECE_BYTES = 1 << 22  # The size of the records that are converted to one record batch.
_LEAST_GAP = 32  # Below this many rows for each value, an array for each value would take more memory than the nulls.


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


def _arrays(keys: list[Key], schema: Any, types: Types, chunk: Chunk) -> Iterator[Any]:
    """Yield the array of each column. Only one is made at a time."""
    typed = parquet_columns(chunk, {name: types[name] for name, _ in keys if name in types})
    untyped = {name for name, _ in keys if name not in types} if types else None
    found = one_kind_columns(chunk, untyped) if untyped or not types else {}
    for key, type_ in zip(keys, schema.types, strict=True):
        columns = found.get(key)
        if key[0] in types:
            yield next(typed)
        elif not columns or not (columns[0].kind or key[1]):
            yield pa.nulls(len(chunk), type_)
        else:
            is_list = pa.types.is_large_list(type_)
            array = to_array(columns, len(chunk)) if is_list else to_scalars(columns[0], len(chunk))
            yield array.view(type_) if columns[0].kind else array.cast(type_)  # The survey saw that text is UTF-8.


def record_batch(keys: list[Key], schema: Any, types: Types, chunk: Chunk) -> Any:
    """The chunk's records as an Arrow record batch with this schema."""
    return pa.RecordBatch.from_arrays(list(_arrays(keys, schema, types, chunk)), schema=schema)


class _Nulls(dict[int, Any]):
    """Arrays of nulls of one type by their lengths, which share one buffer."""

    def __init__(self, type_: Any, longest: int) -> None:
        self[longest] = self._longest = pa.nulls(longest, type_)

    def __missing__(self, length: int) -> Any:
        return self.setdefault(length, self._longest.slice(0, length))


def _without_gaps(array: Any, nulls: _Nulls) -> Any:
    """An array as a chunked one, in which long runs of nulls take no memory of their own."""
    if len(array) - array.null_count > len(array) // _LEAST_GAP:
        return array
    rows = np.flatnonzero(validity(array))
    values, parts, end = array.take(rows), list[Any](), 0
    for number, row in enumerate(rows.tolist()):
        parts += nulls[row - end], values.slice(number, 1)
        end = row + 1
    return pa.chunked_array([*parts, nulls[len(array) - end]])


def sparse_table(keys: list[Key], schema: Any, types: Types, chunk: Chunk) -> Any:
    """Like `record_batch`, but gives a table whose memory grows with the number of values, and not of cells."""
    nulls = {type_: _Nulls(type_, len(chunk)) for type_ in set(schema.types)}
    columns = [_without_gaps(array, nulls[array.type]) for array in _arrays(keys, schema, types, chunk)]
    return pa.Table.from_arrays(columns, schema=schema)


def rows_by_cells(columns: int) -> int:
    """The most rows in a record batch. A missing feature takes no room in a record, but 8 bytes in a batch.

    Wide tables get more cells, because each column adds a fixed cost to each batch.
    """
    columns = max(1, columns)
    return max(1, (1 << 18) // columns, min(512, (1 << 21) // columns))


def batch_rows(most: int, types: Types) -> int:
    """Up to `most` rows, or fewer if their values inflate to many numbers. An unknown size is a guess."""
    values = sum(math.prod(size or 64 for size in type_.shape) for type_ in types.values() if type_.encoding == "zlib")
    return max(1, min(most, (1 << 19) // max(1, values)))
