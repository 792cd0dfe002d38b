"""Makes the records of `dedup --rejects`: each removed record, with the features of the record that it matched."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import Flow, Partition
from tfrtool.features.columns import columns_of, with_columns
from tfrtool.kernel.values import BYTES, INT64, Column, Rows
from tfrtool.redaction import redacted
from tfrtool.stages.duplicates.matching import NO_MATCH, keys_from, numbers_in, rows_from
from tfrtool.stages.duplicates.unique import found_in

PREFIX = "matched/"


def rejected(records: Flow, matches: Flow) -> Flow:
    """The records that have these matches, in their order.

    One pass fetches the matched records, which are then sorted to meet the removed ones in a second pass.
    """
    first, second = records.twice()
    return second.beside(first.beside(matches.each(_by_matched), _matched_records), _removed_records)


def _by_matched(matches: Iterable[KeyedRows], partition: Partition) -> Iterator[KeyedRows]:
    for batch in matches:
        own, matched = numbers_in(batch).T
        is_match = matched != NO_MATCH
        yield rows_from(matched[is_match], own[is_match])


def _matched_records(chunks: Iterable[Chunk], requests: Iterable[KeyedRows], partition: Partition) -> Iterator[Chunk]:
    """Yield a matched record for each request, with the removed record's position as its key."""
    for chunk, rows, batch in found_in(chunks, requests, partition):
        yield chunk.take(rows).replace(keys=keys_from(numbers_in(batch)[:, 1]))


def _removed_records(chunks: Iterable[Chunk], matched: Iterable[Chunk], partition: Partition) -> Iterator[Chunk]:
    return partition.job.threads.map(_with_matched, found_in(chunks, matched, partition))


def _with_matched(found: tuple[Chunk, Any, Chunk]) -> Chunk:
    chunk, rows, matched = found
    files, numbers = np.divmod(matched.element_origins().array(np.int64)[1::3], 1 << RECORD_BITS)
    distinct_files, codes = np.unique(files, return_inverse=True)
    names = Rows.of(redacted(matched.paths[file]).encode(errors="backslashreplace") for file in distinct_files)
    paths, offsets = kernel.gather([names], codes), np.arange(len(rows) + 1)
    columns = [
        *(column for column in columns_of(matched) if column.name not in ("_file", "_record")),
        Column("_file", BYTES, offsets[:-1], offsets, paths.data, paths.offsets),
        Column("_record", INT64, offsets[:-1], offsets, numbers),
    ]
    columns = [column._replace(name=PREFIX + column.name) for column in columns]
    return with_columns(chunk.replace(keys=None).take(rows), columns, [column.name for column in columns], lossy=False)
