"""What CSV and Parquet output share, such as the first pass, which finds the columns."""

from collections.abc import Iterable, Iterator

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.run.output.unknown_fields import refuse_unknown_fields
from tfrtool.stages.schema_stats import CollectSchemaStats
from tfrtool.types.schema_stats import SchemaStats


class TableEncoder(Stage):
    """An encoder that writes each feature in its type, if that is known, unless it `is_stored`."""

    wants_types, is_stored = True, False


class _Survey(CollectSchemaStats):
    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if not self.settings.lossy:
            refuse_unknown_fields(chunk)
        return super().apply(chunk, stats)


def surveyed(
    chunks: Iterable[Chunk], total: SchemaStats, context: StageContext, quiet: bool = False
) -> Iterator[Chunk]:
    """Pass the chunks on, and add their features to `total`. Fail at a record that a table can't hold whole.

    With `quiet`, skipped records are not counted, because another pass counts them.
    """
    for chunk in context.through(_Survey(), chunks, quiet):
        total.merge(chunk.result)
        yield chunk
