"""The stage behind the `stats` command, which computes partial statistics to be merged later.

Approximate statistics (sketches) depend on how their input is batched. So batch boundaries are chosen from the records'
sizes and contents, not from how the file was read. The result is then the same for any read size or number of threads.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.rechunk import rechunk
from tfrtool.engine.convert import Convert
from tfrtool.engine.stage import Mode, Placement, Resources, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError
from tfrtool.job.threads import Threads
from tfrtool.stages.type_warnings import contradiction_warning
from tfrtool.statistics import features
from tfrtool.statistics.dimensions import dimensions_in
from tfrtool.statistics.slices import Divided, divided
from tfrtool.statistics.summaries import Summaries, Summariser
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.schema_stats import WIDE_FEATURES, is_from_raw_file


def _pieces(chunks: Iterable[Chunk], threads: Threads) -> Iterator[Chunk]:
    """Cut the stream into pieces. Raw files get their own, because a mixed piece would be taken for Examples."""
    for _, run in groupby(chunks, is_from_raw_file):
        yield from rechunk(run, features.PIECE_BYTES, threads=threads)


class Measured(NamedTuple):
    """The `result` of each chunk that `Measuring` gives: the counts of a batch, or else what is known of a piece."""

    counts: Any  # What `features.counted` returns, or None.
    summaries: Summaries
    divided: Divided | None  # The piece itself, if it is to be sliced.
    types: Types  # After a `map`, they are known only once the job runs.


def _batched(pieces: Iterable[Chunk]) -> Iterator[Chunk]:
    """Collect decoded pieces into batches, and yield a chunk for each batch, with that and no summaries as `result`.

    A piece's summaries and slices may be large, so they go on at once, in a chunk with an empty batch.
    """
    batcher = features.Batcher()
    for piece in pieces:
        decoded, summaries, slices = piece.result
        if summaries or slices:
            yield piece.replace(result=([], summaries, slices))
        for batch in batcher.add(decoded, piece.frames.size):
            yield piece.replace(result=(batch, [], None))
    if batcher.rest:
        yield piece.replace(result=(batcher.rest, [], None))


class _Decoding(Stage):
    """Gives each piece its decoded values, its summaries and its slices as `result`."""

    placement, reads = Placement.THREADS, None

    def __init__(self, summarisers: Sequence[Summariser], as_stored: bool, slice_by: str | None) -> None:
        self.summarisers, self.as_stored, self.slice_by = summarisers, as_stored, slice_by

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        def warn(error: DataError) -> None:
            stats.warn(*contradiction_warning(error))

        decoded = features.decoded(chunk, NO_TYPES if self.as_stored else self.settings.types)
        summaries: Summaries = []
        if not is_from_raw_file(chunk):
            for summarise in self.summarisers:
                summaries += summarise(chunk, self.settings.types, decoded.schema_stats, warn)
        slices = None if self.slice_by is None else divided(chunk, self.slice_by)
        return chunk.replace(result=(decoded, summaries, slices))


class Measuring(Stage):
    """Turns the stream into chunks whose `result` is a `Measured`, which holds partial statistics.

    Records are decoded in pieces small enough for a processor's cache. Their values are counted in larger batches,
    which is cheaper because more values repeat. The stage holds only the batches in progress, each of about 16 MB at
    most. `summarisers` add further summaries to those of the features' dimensions. With `as_stored`, the types
    are only reported and given to the `summarisers`, and the stored values are measured. With `slice_by`, each piece
    is also passed on, divided by the values of that feature.
    """

    mode, label, reads = Mode.PER_FILE, "stats", None
    resources = Resources(preferred_chunk_bytes=features.PIECE_BYTES)

    def __init__(
        self,
        typed: bool = False,
        summarisers: Sequence[Summariser] = (),
        as_stored: bool = False,
        slice_by: str | None = None,
    ) -> None:
        self.wants_types, self.as_stored, self.slice_by = typed, as_stored, slice_by
        self.summarisers = summarisers if as_stored else (dimensions_in, *summarisers)

    @property
    def takes_any_part(self) -> bool:
        return True

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        is_wide = False

        def watched(pieces: Iterable[Chunk]) -> Iterator[Chunk]:
            nonlocal is_wide
            for piece in pieces:
                is_wide = len(piece.result[0].values) > WIDE_FEATURES
                yield piece

        def paced(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
            """Mark wide data as stalled, so that the runner finishes each chunk before it starts the next."""
            return (chunk.replace(stalled=is_wide) for chunk in chunks)

        def counted(chunk: Chunk) -> Measured:
            batch, summaries, slices = chunk.result
            return Measured(features.counted(batch) if batch else None, summaries, slices, self.settings.types)

        decoding = _Decoding(self.summarisers, self.as_stored, self.slice_by)
        pieces = context.through(decoding, paced(_pieces(context.upstream, context.job.threads)))
        return context.through(Convert(counted), paced(_batched(watched(pieces))))
