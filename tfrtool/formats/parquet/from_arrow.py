"""The source that reads an Arrow stream, with the conversion that Parquet files get."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any

import pyarrow as pa

from tfrtool.engine.sources.importer import remember_types, types_found_by
from tfrtool.engine.sources.objects import Generated
from tfrtool.errors import Error, UsageError
from tfrtool.formats.parquet.conversion import rows_at_once, to_frames
from tfrtool.formats.parquet.study import Study, Table
from tfrtool.job import Job, Options
from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import Types
from tfrtool.types.given_types import parse_type, require_known, rounding_for

_LABEL = "Arrow stream"
_ADVICE = 'to round it, give types={{"{name}": "float"}}; to keep it, give types={{"{name}": "float64"}}'
_UNNAMED_INDEX = r"__index_level_\d+__"  # pandas adds such a column to a DataFrame that was filtered or sorted.


def _unreadable(cause: Exception) -> Error:
    return Error(f"the Arrow stream can't be read: {cause}")


def _open(table: Any) -> Any:
    try:
        return pa.RecordBatchReader.from_stream(table)
    except (pa.ArrowException, OSError, ValueError) as cause:
        raise _unreadable(cause) from cause


class ArrowSource(Generated):
    """The rows of an object that has `__arrow_c_stream__`.

    Arrow's interface doesn't say whether a second stream starts again or goes on where the first stopped. Tables,
    DataFrames and DuckDB's relations start again, and have a length. Anything without one is read only once.
    """

    second_run_error = (
        "the Arrow stream has been read, and can be read only once; for several passes, give from_arrow a table, "
        "as from reader.read_all(), or write the records to a file first"
    )

    def __init__(self, table: Any, columns: Sequence[str] | None, types: Mapping[str, str]) -> None:
        super().__init__(_LABEL, self._frames, is_once=not isinstance(table, Sized))
        self._table = _open(table) if self.is_once else table
        self._columns, self._given = columns, {name: parse_type(text) for name, text in types.items()}

    def __getstate__(self) -> dict[str, Any]:
        if self.is_once:
            raise UsageError("an Arrow stream that can be read only once can't be pickled; give from_arrow a table")
        return vars(self)

    def _reader(self) -> AbstractContextManager[Any]:
        """A reader that is closed on leaving, if it is our own. A DuckDB connection is busy while one is open."""
        return nullcontext(self._table) if self.is_once else closing(_open(self._table))

    def _titles(self, schema: Any) -> list[str]:
        require_known(self._columns or (), schema.names, "column")
        titles = list(self._columns or (title for title in schema.names if not re.fullmatch(_UNNAMED_INDEX, title)))
        if doubled := [title for title in titles if len(schema.get_all_field_indices(title)) > 1]:
            raise Error(f"the Arrow stream has two columns named {doubled[0]!r}")
        return titles

    def _read(self, titles: list[str], job: Job) -> Iterator[Any]:
        with self._reader() as reader:
            yield from (batch for _, batch in _batches(reader, titles, job))

    def _study(self, schema: Any, job: Job) -> Study:
        read = None if self.is_once else partial(self._read, job=job)
        return Study([Table(_LABEL, schema, None, self._titles(schema), read)], self._given, (), job)

    def _schema(self) -> Any:
        with self._reader() as reader:
            return reader.schema

    def types(self, options: Options) -> Types:
        return types_found_by(lambda job: self._study(self._schema(), job).types, self, options)

    def _frames(self, job: Job) -> Iterator[Rows]:
        schema = self._schema()
        study = self._study(schema, job)
        remember_types(study.types, self, job.options)
        convert = partial(to_frames, _LABEL, study.conversion, rounding_for(self._given, job, _ADVICE))
        try:
            with self._reader() as reader:
                yield from job.threads.map(convert, _batches(reader, self._titles(schema), job))
        except (pa.ArrowException, OSError) as cause:
            raise _unreadable(cause) from cause


def _batches(reader: Any, titles: list[str], job: Job) -> Iterator[tuple[int, Any]]:
    """Yield the named columns in batches of bounded size, each with the number of its first row."""
    start = 0
    for whole in reader:
        batch = whole.select(titles)
        rows = rows_at_once(batch.nbytes // max(1, len(batch)), len(titles), job)
        for first in range(0, len(batch), rows):
            yield start + first, batch.slice(first, rows)
        start += len(batch)
