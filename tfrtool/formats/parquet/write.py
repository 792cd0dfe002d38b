"""The Parquet encoder. A survey finds one schema for all records, and then each file is encoded from its own.

Records are dealt to the shards in turn, or fill one after another after a full shuffle. Shards that are encoded at once
share the memory for row groups, so theirs are smaller than a single file's. With more than 16 shards, the records first
pass through a temporary file.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, pairwise
from operator import itemgetter
from typing import TYPE_CHECKING

from tfrtool.chunks.chunk import Chunk, equal_runs
from tfrtool.engine.flow import Flow
from tfrtool.engine.stage import Mode, Resources, Stage, StageContext
from tfrtool.errors import UsageError
from tfrtool.formats.columns import Survey, TableEncoder, in_every_record
from tfrtool.job import Job
from tfrtool.kernel.values import Rows, int64s
from tfrtool.run.output.format import EachFile, OutputFormat
from tfrtool.run.output.routing import OVERFLOW_MEMORY, Turns
from tfrtool.run.output.sharding import OpenShard, Sharding

if TYPE_CHECKING:
    from tfrtool.formats.parquet.files import ParquetEncoder


def _encoder_class() -> type[ParquetEncoder]:
    from tfrtool.formats.parquet.files import ParquetEncoder

    return ParquetEncoder


class _OneFile(Stage):
    """Turns the stream into the bytes of one Parquet file."""

    mode, label, reads = Mode.SEQUENTIAL, "write parquet", None

    def __init__(self, encoder: ParquetEncoder) -> None:
        self.encoder = encoder

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return self.encoder.encode(context, context.upstream)


class ToParquet(TableEncoder):
    """Turns the stream into the bytes of one or more Parquet files, which all have the same columns.

    On this machine the shards are encoded in waves, where a wave is a range of shards that are open together.
    """

    label, resources = "write parquet", Resources(preferred_chunk_bytes=1 << 21)
    sharding: Sharding | None = Sharding(shards=1)  # None leaves it to the sink to divide the records.

    def __init__(self, codec: str) -> None:
        self.codec = codec

    def outline(self, survey: Survey) -> set[str] | None:
        """The optional features of Hugging Face columns that every record has. The types decide all else."""
        if self.sharding and not self.sharding.takes_turns:  # Such shards need the number of records.
            return None
        optional = {name for name, type_ in self.types.items() if type_.hugging_face and type_.is_optional}
        return optional and optional & in_every_record(survey.schema_stats)

    def is_settled(self, survey: Survey) -> bool:
        return not self.outline(survey)

    def _encoder(self, survey: Survey, job: Job) -> ParquetEncoder:
        in_turn = self.sharding.shards if self.sharding and self.sharding.takes_turns else None
        return _encoder_class()(survey.schema_stats, self.types, self.codec, in_turn or 1, job)

    def encoded(self, survey: Survey, records: Flow) -> tuple[EachFile, Flow]:
        return EachFile(last_stage=_OneFile(self._encoder(survey, records.job))), records

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        if context.job.threads.count > 1:  # The survey needs no Arrow, which can load meanwhile.
            context.job.threads.submit(_encoder_class)
        survey, records = self.surveyed(context)
        encoder, chunks = self._encoder(survey, context.job), records.collect()
        if (sharding := self.sharding) is None:
            yield EachFile(encode=partial(encoder.encode, context)).chunk()
            yield from chunks
            return
        shards, width = sharding.shards or 1, encoder.open_files
        waves: Iterator[Iterable[Chunk]] = iter([chunks])
        if shards > width and sharding.takes_turns:
            waves = _waves(_sorted_by_wave(sharding, width, chunks, context.job))
        elif shards > width:
            waves = _waves(_cut(sharding, chunks, survey.schema_stats.records))
        for start in range(0, shards, width):
            yield from encoder.encode(context, next(waves, ()), range(start, min(start + width, shards)))


def _waves(pieces: Iterable[tuple[object, Chunk]]) -> Iterator[Iterable[Chunk]]:
    """Yield the records of each wave that has any. Only the last waves can have none."""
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


def _sorted_by_wave(
    sharding: Sharding, width: int, chunks: Iterable[Chunk], job: Job
) -> Iterator[tuple[object, Chunk]]:
    """Bring each wave's records together, and yield them in pieces, each with its wave's key."""
    from tfrtool.chunks.external_sort import ordered

    for chunk in ordered(_keyed_by_wave(sharding, width, chunks), job, min(job.options.memory, OVERFLOW_MEMORY)):
        assert chunk.keys is not None
        for start, stop in pairwise(equal_runs(chunk.keys)):
            yield chunk.keys[start], chunk.slice(start, stop).replace(keys=None)


def _keyed_by_wave(sharding: Sharding, width: int, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    turns = Turns(sharding)
    for chunk in chunks:
        waves = int64s(turns(chunk)) // width
        yield chunk.replace(keys=Rows(waves.astype(">u8").tobytes(), 8))


def parquet_format(codec: str) -> OutputFormat:
    if codec not in ("snappy", "zstd", "gzip", "none"):
        raise UsageError(f"the codec must be snappy, zstd, gzip or none, not {codec!r}")
    encoder = ToParquet(codec)
    return OutputFormat("Parquet", ".parquet", encoder, is_binary=True, makes_shards=True, compresses_itself=True)
