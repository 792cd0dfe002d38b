"""Reads and writes Parquet, and gives the same columns as a stream of Arrow batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfrtool.errors import Error

if TYPE_CHECKING:
    from tfrtool.engine.sources.importer import Importer
    from tfrtool.engine.stage import Stage
    from tfrtool.run.output.format import OutputFormat
    from tfrtool.storage.inputs import Input


def importer() -> Importer:
    from tfrtool.formats.parquet.read import ParquetImporter

    return ParquetImporter(columns=None, types={})


def output_format(path: str, stages: Sequence[Stage]) -> OutputFormat:
    from tfrtool.formats.parquet.write import parquet_format

    return parquet_format("snappy")


def stated_records(item: Input) -> int:
    """The number of rows that a file's footer states."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with item.open(is_ahead=False) as stored:
            return int(pq.read_metadata(stored).num_rows)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise Error(f"{item.path} can't be read as Parquet: {str(error).splitlines()[0]}") from None
