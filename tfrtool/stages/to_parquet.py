"""Parquet in two passes: the first finds one schema for the whole input, the second writes the row groups."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfrtool.errors import Error
from tfrtool.features.arrow import lengths_of, to_arrays, to_table
from tfrtool.features.expression.values import item
from tfrtool.features.survey import Survey
from tfrtool.kernel.values import BYTES, Content, Payload, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Feed, Mode, Stage
from tfrtool.stages.convert import Convert
from tfrtool.stages.recut import recut

ROW_GROUP_BYTES = 1 << 24


def _table(survey: Survey, chunk: Chunk) -> Any:
    table = to_table(survey, len(chunk), to_arrays(chunk))
    columns = []
    for key, column in zip(sorted(survey.features), table.columns, strict=True):
        tally, array = survey.column(key), column.chunk(0)
        if tally.most <= 1 and not tally.is_list:
            lengths = lengths_of(array)
            array = array.flatten() if lengths.all() else item(array, lengths * 0, lengths > 0)
        if tally.kind == BYTES and not tally.contents & Content.NOT_UTF8:  # The survey has checked it.
            array = array.view(_as_text(array.type))
        columns.append(array)
    return pa.table(columns, table.column_names)


def _as_text(type_: Any) -> Any:
    return pa.large_list(_as_text(type_.value_type)) if pa.types.is_large_list(type_) else pa.large_string()


class _Pending(io.RawIOBase):
    """What the Parquet writer has written since it was last asked."""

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
    mode, label, reads, suffix, is_binary = Mode.EXCHANGE, "write parquet", None, ".parquet", True

    def __init__(self, codec: str) -> None:
        self.codec = codec

    def stream(self, feed: Feed) -> Iterator[Chunk]:
        first, second = feed.twice()
        survey = Survey()
        for chunk in feed.through(Convert(Survey), first):
            survey.merge(chunk.made)
        if survey.records and not survey.features:
            raise Error("the records have no features, and Parquet can't hold rows without columns")
        schema = _table(survey, Chunk(Rows.of([]), None, (), Payload.LIKELY_EXAMPLE)).schema
        # A missing feature takes no room in a record, but some in a table.
        convert = Convert(partial(_table, survey))
        groups = recut(second, ROW_GROUP_BYTES, max(1, (1 << 22) // max(1, len(schema))))
        pending = _Pending()
        # Without Arrow's own schema in the file, readers see plain strings and lists, not the large types.
        with pq.ParquetWriter(pending, schema, compression=self.codec, store_schema=False) as writer:
            for chunk in feed.through(convert, groups, quiet=True):
                writer.write_table(chunk.made)
                yield pending.chunk()
        yield pending.chunk()
