"""Makes the records of `dedup --rejects`: each removed record, with the features of the record that it matched."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.chunks.external_sort import ordered
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.chunks.spool import Replay
from tfrtool.engine.stage import StageContext
from tfrtool.features.columns import columns_of, with_columns
from tfrtool.kernel.values import BYTES, INT64, Column, Rows
from tfrtool.redaction import redacted
from tfrtool.stages.duplicates.matching import keys_from, numbers_in, rows_from
from tfrtool.stages.duplicates.unique import found_in

PREFIX = "matched/"


def rejected(records: Replay, matches: Iterable[KeyedRows], context: StageContext) -> Iterator[Chunk]:
    """Yield the records that have these matches, in their order.

    One pass fetches the matched records, which are then sorted to meet the removed ones in a second pass.
    """
    job = context.job
    requests = ordered(map(_by_matched, matches), job, context.memory)
    matched = (
        chunk.take(rows).replace(keys=keys_from(numbers_in(batch)[:, 1]))
        for chunk, rows, batch in found_in(records.read(), requests)
    )
    pairs = found_in(records.read(), ordered(matched, job, context.memory))
    return job.threads.map(_with_matched, pairs)


def _by_matched(matches: KeyedRows) -> KeyedRows:
    own, matched = numbers_in(matches).T
    is_duplicate = own != matched  # The others are bad records that were skipped.
    return rows_from(matched[is_duplicate], own[is_duplicate])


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
    return with_columns(chunk.take(rows), columns, [column.name for column in columns], lossy=False)
