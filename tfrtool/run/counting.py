"""Counts the elements that a plan gives, in total and for each input file."""

from collections import Counter
from contextlib import closing
from typing import NamedTuple

from tfrtool.chunks import chunk as chunks
from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.files import FileReader
from tfrtool.engine.stage import Mode, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.job import InputRule
from tfrtool.run.reducing import in_parts


class FileCount(NamedTuple):
    path: str
    compression: str | None  # None for a file that was never opened.
    records: int
    bytes: int  # As stored.


class Counts(NamedTuple):
    records: int
    files: list[FileCount]


class _OnlyCounted(Stage):
    """Passes the records on, and so tells an importer that none of their features is used at the end."""

    mode, label, is_projection = Mode.ONE_FOR_ONE, "count", True

    def names_after(self, names: set[str]) -> set[str]:
        return set()

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk


def _by_file(chunk: Chunk) -> dict[int, int]:
    """How many of the chunk's elements come from each input. A group counts for the file of its first record."""
    if isinstance(chunk.origins, chunks.ContiguousOrigin):
        return {chunk.file_of(0): len(chunk)}
    import numpy as np

    record_ids = chunk.element_origins().array(np.int64)[1::3]
    files, counts = np.unique(record_ids >> RECORD_BITS, return_counts=True)
    return dict(zip(files.tolist(), counts.tolist(), strict=True))


def totals_of(execution: Execution) -> Counter[int]:
    """Run to the end, and return the number of elements from each input, by the input's position in the list."""
    totals: Counter[int] = Counter()
    tallied: Counter[int] = Counter()  # Apart from `totals`, because the files' own threads add to it.

    def tally(file: int, records: int) -> None:
        tallied[file] += records

    if isinstance(execution.reader, FileReader) and not execution.stages:
        # Counts are small, so no file waits for another.
        found = execution.reader.each(_by_file, depth=1 << 16, tally=tally)
    else:
        found = (_by_file(chunk) for chunk in execution.chunks())
    with closing(found):
        for counts in found:
            totals.update(counts)
    return totals + tallied


def count(plan: Plan) -> Counts:
    require_finite(plan.properties, "counting")
    totals: Counter[int] = Counter()
    if plan.options.input_rule is InputRule.ONE_SPLIT:
        plan = plan.reading(InputRule.WHOLE)
    if plan.source.is_foreign:
        plan = plan.then(_OnlyCounted())
    inputs = in_parts(plan, totals_of, totals.update)
    files = [
        FileCount(item.path, item.compression, totals[number], item.bytes_read if item.size is None else item.size)
        for number, item in enumerate(inputs)
    ]
    return Counts(totals.total(), files)
