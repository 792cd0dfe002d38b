"""The Parquet encoder. It makes two passes: the first finds one schema for all records, and the second writes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import TYPE_CHECKING

from tfrtool.chunks.chunk import Chunk, equal_runs
from tfrtool.engine.stage import Mode, Resources, StageContext
from tfrtool.errors import UsageError
from tfrtool.formats.columns import TableEncoder, surveyed
from tfrtool.job import Job
from tfrtool.kernel.values import Rows, int64s
from tfrtool.run.output.format import EachFile, OutputFormat
from tfrtool.run.output.routing import OVERFLOW_MEMORY, Turns
from tfrtool.run.output.sharding import OpenShard, Sharding
from tfrtool.types.feature_type import NO_TYPES
from tfrtool.types.schema_stats import SchemaStats

if TYPE_CHECKING:
    from tfrtool.formats.parquet.files import ParquetEncoder

OPEN_SHARDS = 16  # The most shards that are encoded at once. The size of their row groups depends on it.


def _encoder_class() -> type[ParquetEncoder]:
    from tfrtool.formats.parquet.files import ParquetEncoder

    return ParquetEncoder


class ToParquet(TableEncoder):
    """Turns the stream into the bytes of one or more Parquet files, which all have the same columns.

    The shards are encoded in waves, where a wave is a range of shards that are open together.
    """

    mode, label, reads = Mode.EXCHANGE, "write parquet", None
    resources = Resources(preferred_chunk_bytes=1 << 21)
    sharding: Sharding | None = Sharding(shards=1)  # None leaves it to the sink to divide the records.

    def __init__(self, codec: str) -> None:
        self.codec = codec

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        if context.job.threads.count > 1:  # Only the second pass needs Arrow, so it can load during the first.
            context.job.threads.submit(_encoder_class)
        types = NO_TYPES if self.is_stored else self.settings.types
        first, second = context.twice()
        # Only one pass counts skipped records. With types it is the second, which also finds values that don't fit.
        schema_stats = SchemaStats()
        for _ in surveyed(first, schema_stats, context, quiet=bool(types)):
            pass
        encoder = _encoder_class()(schema_stats, types, self.codec, context)
        if (sharding := self.sharding) is None:
            yield EachFile(encode=lambda chunks: encoder.encode(chunks, range(1))).chunk()
            yield from second
            return
        shards, width = sharding.shards or 1, OPEN_SHARDS if sharding.takes_turns else 1
        waves = _waves(sharding, second, schema_stats.records, context.job) if shards > width else iter([second])
        for start in range(0, shards, width):
            yield from encoder.encode(next(waves, ()), range(start, min(start + width, shards)))


def _waves(sharding: Sharding, chunks: Iterable[Chunk], records: int, job: Job) -> Iterator[Iterable[Chunk]]:
    """Yield the records of each wave that has any. Only the last waves can have none."""
    pieces = _sorted_by_wave(sharding, chunks, job) if sharding.takes_turns else _cut(sharding, chunks, records)
    for _, wave in groupby(pieces, itemgetter(0)):
        yield map(itemgetter(1), wave)


def _cut(sharding: Sharding, chunks: Iterable[Chunk], records: int) -> Iterator[tuple[object, Chunk]]:
    """Cut the stream into pieces that each belong to one shard, and yield each with that shard's number."""
    shard = OpenShard()
    for chunk in chunks:
        first = shard.number
        cuts, shard = sharding.cuts(shard, len(chunk), records, None)
        for number, (start, stop) in enumerate(pairwise([0, *cuts, len(chunk)]), first):
            if start < stop:
                yield number, chunk.slice(start, stop).replace(keys=None)


def _sorted_by_wave(sharding: Sharding, chunks: Iterable[Chunk], job: Job) -> Iterator[tuple[object, Chunk]]:
    """Bring each wave's records together, and yield them in pieces, each with its wave's key."""
    from tfrtool.chunks.external_sort import ordered

    for chunk in ordered(_keyed_by_wave(sharding, chunks), job, min(job.options.memory, OVERFLOW_MEMORY)):
        assert chunk.keys is not None
        for start, stop in pairwise(equal_runs(chunk.keys)):
            yield chunk.keys[start], chunk.slice(start, stop).replace(keys=None)


def _keyed_by_wave(sharding: Sharding, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    turns = Turns(sharding)
    for chunk in chunks:
        waves = int64s(turns(chunk)) // OPEN_SHARDS
        yield chunk.replace(keys=Rows(waves.astype(">u8").tobytes(), 8))


def parquet_format(codec: str) -> OutputFormat:
    if codec not in ("snappy", "zstd", "gzip", "none"):
        raise UsageError(f"the codec must be snappy, zstd, gzip or none, not {codec!r}")
    encoder = ToParquet(codec)
    return OutputFormat("Parquet", ".parquet", encoder, is_binary=True, makes_shards=True, compresses_itself=True)
