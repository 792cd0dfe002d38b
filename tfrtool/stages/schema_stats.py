"""Finds which features a stream has, with their kinds and lengths, for a schema or for the columns of a table."""

from collections.abc import Iterable

from tfrtool.features.coding import columns_of
from tfrtool.features.schema_stats import SchemaStats, without_raw
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import StageContext
from tfrtool.stages.convert import Convert
from tfrtool.stages.stats import StageStats

CHUNK_BYTES_PER_FEATURE = 1 << 11


def _counting_raw(chunk: Chunk) -> SchemaStats:
    examples, raw = without_raw(chunk)
    schema_stats = SchemaStats(examples)
    schema_stats.add_raw(raw)
    if names := schema_stats.tensor_names():
        schema_stats.add_tensors(columns_of(examples, names))
    return schema_stats


class CollectSchemaStats(Convert):
    """Stores in each chunk's `result` a `SchemaStats`: the names, kinds and lengths of the chunk's features.

    Each feature has a fixed cost in every chunk, so the stage asks for larger chunks when records have many features.
    It holds one chunk at a time. The records of a raw file are an error, unless `counts_raw` is true.
    """

    def __init__(self, counts_raw: bool = False) -> None:
        super().__init__(_counting_raw if counts_raw else SchemaStats, "schema")

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        stats.preferred_chunk_bytes = CHUNK_BYTES_PER_FEATURE * len(chunk.result.features)
        return chunk


def schema_stats_of(chunks: Iterable[Chunk], context: StageContext, quiet: bool = False) -> SchemaStats:
    """Read all the chunks, and return the names, kinds and lengths of their features.

    With `quiet`, skipped records are not counted, because another pass counts them.
    """
    schema_stats = SchemaStats()
    for chunk in context.through(CollectSchemaStats(), chunks, quiet):
        schema_stats.merge(chunk.result)
    return schema_stats
