"""Imports Parquet. Each row becomes an Example, or a SequenceExample if a column holds lists of lists."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from tfrtool.containers.streams import Stream
from tfrtool.engine.sources.importer import Importer
from tfrtool.errors import Error
from tfrtool.formats.parquet.conversion import Conversion, is_large, rows_at_once, to_frames
from tfrtool.formats.parquet.study import Study, Table
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.given_types import parse_type, require_known, rounding_for

_PLAIN_INTEGER = r"0|-?[1-9]\d{0,17}"  # It fits int64, and reads back as the same text.
_SAMPLE_ROWS = 16  # How many rows of a row group are converted to estimate the size of its records.


def _open(stored: Any, job: Job) -> Any:
    """Open a Parquet file for streaming.

    Spark's INT96 timestamps are read as microseconds. In Arrow's default unit, nanoseconds, dates outside the years
    1677 to 2262 would overflow.
    """
    checks = {"page_checksum_verification": job.options.verify, "coerce_int96_timestamp_unit": "us"}
    return pq.ParquetFile(stored, buffer_size=1 << 18, pre_buffer=False, **checks)


def _partitions(stream: Stream) -> dict[str, str]:
    """Return the Hive partition columns in the file's path: `label=1/part-0.parquet` gives `{"label": "1"}`.

    Arrow is asked for each value as text, because its own choice of types would turn `zip=007` into 7.
    """
    *folders, _ = stream.input.relative.split(os.sep)
    text_columns = {unquote(folder.split("=")[0]): pa.string() for folder in folders if "=" in folder}
    if not text_columns:
        return {}
    from pyarrow import dataset

    try:
        condition = dataset.HivePartitioning(pa.schema(text_columns)).parse("/".join(folders) + "/")
    except (pa.ArrowInvalid, UnicodeError) as error:
        raise Error(f"{stream.path}: a key=value folder has a name that can't be read: {error}") from None
    return {name: text for name, text in dataset.get_partition_keys(condition).items() if text is not None}


class _PageWanted(Exception):
    pass


class _NoPages(io.RawIOBase):
    """A file without end, which raises `_PageWanted` at the first read."""

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.tell()

    def tell(self) -> int:
        return 1 << 62

    def read(self, size: int = -1) -> bytes:
        raise _PageWanted


def _checked(footer: Any, columns: Sequence[str] | None) -> Any:
    """Return a file's metadata, or raise OSError if it describes one of the columns wrongly.

    Asked for such a column's statistics, Arrow would abort the process. Its reader makes the same check, with an
    ordinary error, before it reads a page. So start a reader on each row group, and stop it there.
    """
    file = pq.ParquetFile(_NoPages(), metadata=footer, buffer_size=1 << 10, pre_buffer=False)
    for number in range(footer.num_row_groups):
        with suppress(_PageWanted):
            next(file.iter_batches(1, row_groups=[number], columns=columns, use_threads=False), None)
    return footer


def _read_columns(stream: Stream, job: Job, titles: list[str]) -> Iterator[Any]:
    with stream.stored(is_ahead=False) as stored:
        yield from _open(stored, job).iter_batches(_SAMPLE_ROWS, columns=titles, use_threads=False)


class ParquetImporter(Importer):
    rereads = studies_types = True

    def __init__(self, columns: Sequence[str] | None, types: Mapping[str, str]) -> None:
        self.columns, self.given = columns, {name: parse_type(text) for name, text in types.items()}
        self._conversion, self._types = Conversion(), dict[str, FeatureType]()
        self._text_partitions: set[str] = set()  # Partition keys whose values are not all integers.

    def _tables(self, streams: Sequence[Stream], job: Job) -> Iterator[Table]:
        for stream in streams:
            # A file that can't be read is passed over here, because `frames` reports it.
            with suppress(pa.ArrowException, OSError), stream.stored(is_ahead=False) as stored:
                file, read = _open(stored, job), partial(_read_columns, stream, job)
                table = Table(stream.path, file.schema_arrow, _checked(file.metadata, self.columns), self.columns, read)
                for name in _partitions(stream).keys() - table.scalar_types.keys():
                    if name in (self.columns or [name]):
                        table.found.inferred[name] = FeatureType("text" if name in self._text_partitions else "int64")
                yield table

    def feature_types(self) -> Types:
        return self._types

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        partitions = [pair for stream in streams for pair in _partitions(stream).items()]
        self._text_partitions = {name for name, text in partitions if not re.fullmatch(_PLAIN_INTEGER, text)}
        study = Study(list(self._tables(streams, job)), self.given, dict(partitions), job)
        self._conversion, self._types = study.conversion, study.types

    def _with_partitions(self, batch: Any, partitions: Mapping[str, str]) -> Any:
        for name, text in partitions.items():
            if name not in batch.schema.names and name in (self.columns or [name]):
                batch = batch.append_column(
                    name, pa.repeat(text if name in self._text_partitions else int(text), len(batch))
                )
        return batch

    def _row_group(self, file: Any, number: int, rows: int) -> Iterator[Any]:
        for batch in file.iter_batches(rows, row_groups=[number], columns=self.columns, use_threads=False):
            # Asked for the column `a.b`, Arrow also returns a struct `a` with a field `b`, so keep exact names only.
            names = batch.schema.names
            yield batch.select([at for at, name in enumerate(names) if name in self.columns]) if self.columns else batch
            del batch

    def _batches(self, file: Any, stream: Stream, job: Job, convert: Any) -> Iterator[tuple[int, Any]]:
        """Yield the file's rows in batches of bounded size, each with the number of its first row."""
        partitions = _partitions(stream)
        known = [*file.schema_arrow.names, *partitions]
        require_known(self.columns or (), known, "column")
        start = 0
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            row_bytes = max(1, group.total_byte_size // max(1, group.num_rows))
            # The stored size counts a dictionary-encoded value once, however many rows have it, so also measure the
            # first rows. Leave out the largest of them, which may be an outlier.
            if group.num_rows > _SAMPLE_ROWS and (sample := next(self._row_group(file, number, _SAMPLE_ROWS), None)):
                sizes = [len(frame) for frame in convert((start, sample))]
                row_bytes = max(row_bytes, (sum(sizes) - max(sizes)) // _SAMPLE_ROWS)
            rows = rows_at_once(row_bytes, len(self.columns or known), job)
            for batch in self._row_group(file, number, rows):
                yield start, self._with_partitions(batch, partitions)
                start += len(batch)
                del batch  # It may be large, so it must not stay alive while the next one is read.
        if start != file.metadata.num_rows:
            raise pa.ArrowInvalid(f"its footer states {file.metadata.num_rows:,} rows, but {start:,} were found")

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        convert = partial(to_frames, stream.path, self._conversion, rounding_for(self.given, job))
        try:
            with stream.stored(is_ahead=False) as stored:
                batches = self._batches(_open(stored, job), stream, job, convert)
                yield from job.threads.map(convert, batches, is_large)
        except (pa.ArrowException, OSError) as error:
            raise Error(f"{stream.path} can't be read as Parquet: {str(error).splitlines()[0]}") from None
        job.options.reporter.advance(stream.input.size or 0)
