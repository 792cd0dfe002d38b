"""Finds which features a stream has, with their kinds and lengths, for a schema or for the columns of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.convert import Convert
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.features.columns import columns_of
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.schema_stats import Key, SchemaStats, without_raw

if TYPE_CHECKING:
    from tfrtool.types.recognising import Recognised

CHUNK_BYTES_PER_FEATURE = 1 << 11


def _with_examples(chunk: Chunk) -> tuple[SchemaStats, Chunk]:
    """Summarise a chunk that may have raw records. Return the summary, and the chunk without those records."""
    examples, raw = without_raw(chunk)
    schema_stats = SchemaStats(examples)
    schema_stats.add_raw(raw)
    if names := schema_stats.tensor_names():
        schema_stats.add_tensors(columns_of(examples, names))
    return schema_stats, examples


def _counting_raw(chunk: Chunk) -> SchemaStats:
    return _with_examples(chunk)[0]


class CollectSchemaStats(Convert):
    """Stores in each chunk's `result` a `SchemaStats`: the names, kinds and lengths of the chunk's features.

    Each feature has a fixed cost in every chunk, so the stage asks for larger chunks when records have many features.
    It holds one chunk at a time. The records of a raw file are an error, unless `counts_raw` is true.
    """

    resources = Resources(preferred_chunk_bytes=1 << 22)

    def __init__(self, counts_raw: bool = False) -> None:
        super().__init__(_counting_raw if counts_raw else SchemaStats, "schema")

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        stats.preferred_chunk_bytes = CHUNK_BYTES_PER_FEATURE * len(chunk.result.features)
        return chunk


class CollectRarities(Convert):
    """Like `CollectSchemaStats` with `counts_raw`, but each `result` is what `Rarities.merge` takes."""

    resources, wants_types = CollectSchemaStats.resources, True

    def __init__(self) -> None:
        super().__init__(_with_examples, "schema")

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        chunk = super().apply(chunk, stats)
        stats.preferred_chunk_bytes = CHUNK_BYTES_PER_FEATURE * len(chunk.result[0].features)
        return chunk.replace(result=(*chunk.result, self.settings.types))


class TypedSchemaStats:
    """All that a typed schema is made from: the features, their known `types`, and what their values look like."""

    def __init__(self, schema_stats: SchemaStats | None = None, types: Types = NO_TYPES) -> None:
        self.schema_stats, self.types = schema_stats or SchemaStats(), types
        self.recognised: dict[Key, Recognised] = {}

    def merge(self, later: TypedSchemaStats) -> None:
        self.schema_stats.merge(later.schema_stats)
        self.types = self.types or later.types
        for key, found in later.recognised.items():
            if self.recognised.setdefault(key, found) is not found:
                self.recognised[key].merge(found)

    def part(self) -> TypedSchemaStats:
        return TypedSchemaStats()

    absorb = merge


class CollectTypedSchemaStats(CollectSchemaStats):
    """Like `CollectSchemaStats` with `counts_raw`, but each `result` is a `TypedSchemaStats`."""

    wants_types = True

    def __init__(self) -> None:
        super().__init__(counts_raw=True)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        from tfrtool.types.recognising import recognised_in

        found = TypedSchemaStats(super().apply(chunk, stats).result, self.settings.types)
        if not found.schema_stats.raw.records:
            found.recognised.update(recognised_in(chunk, found.types, found.schema_stats))
        return chunk.replace(result=found)


class WatchSchema(Stage):
    """Passes the records on unchanged, and adds their features to `total`, for a job that writes a schema as well.

    `check` is called after the last record, while an error can still keep the job's output from being committed.
    """

    mode, label, reads = Mode.SEQUENTIAL, "save-schema", None

    def __init__(self, total: SchemaStats, check: Callable[[], object]) -> None:
        self.total, self.check = total, check

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        for chunk in context.through(CollectSchemaStats(), context.upstream):
            self.total.merge(chunk.result)
            yield chunk.replace(result=None)
        self.check()


def schema_stats_of(chunks: Iterable[Chunk], context: StageContext, quiet: bool = False) -> SchemaStats:
    """Read all the chunks, and return the names, kinds and lengths of their features.

    With `quiet`, skipped records are not counted, because another pass counts them.
    """
    schema_stats = SchemaStats()
    for chunk in context.through(CollectSchemaStats(), chunks, quiet):
        schema_stats.merge(chunk.result)
    return schema_stats
