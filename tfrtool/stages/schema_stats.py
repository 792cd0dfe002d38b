"""Finds out which features there are, for a schema or for the columns of a table."""

from collections.abc import Iterable

from tfrtool.features.schema_stats import SchemaStats
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import StageContext
from tfrtool.stages.convert import Convert
from tfrtool.stages.stats import StageStats

CHUNK_BYTES_A_FEATURE = 1 << 11


class CollectSchemaStats(Convert):
    """Each feature has a cost in each chunk, so wide records ask for larger chunks."""

    def __init__(self) -> None:
        super().__init__(SchemaStats, "schema")

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        stats.preferred_chunk_bytes = CHUNK_BYTES_A_FEATURE * len(chunk.result.features)
        return chunk


def schema_stats_of(chunks: Iterable[Chunk], context: StageContext, quiet: bool = False) -> SchemaStats:
    schema_stats = SchemaStats()
    for chunk in context.through(CollectSchemaStats(), chunks, quiet):
        schema_stats.merge(chunk.result)
    return schema_stats
