"""Makes the partials of statistics. They end where the records alone say, since sketches would show the cuts."""

from collections.abc import Iterable, Iterator

from tfrtool.checks import statistics
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Mode, Stage, StageContext
from tfrtool.stages.convert import Convert
from tfrtool.stages.rechunk import rechunk

PIECE_BYTES = 3 << 20
BATCH_BYTES, BATCH_VALUES = 1 << 24, 1 << 16  # In all, and of one feature.


def _batched(pieces: Iterable[Chunk]) -> Iterator[Chunk]:
    """Each batch of decoded pieces travels with the last one's frames."""
    batch: list[statistics.Decoded] = []
    weight = values = 0
    for piece in pieces:
        batch.append(piece.result)
        weight, values = weight + piece.result.weight, values + max(map(len, piece.result.values.values()))
        if weight >= BATCH_BYTES or values >= BATCH_VALUES:
            yield piece.replace(result=batch)
            batch, weight, values = [], 0, 0
    if batch:
        yield piece.replace(result=batch)


class Measuring(Stage):
    """Pieces are decoded while they fit a processor's cache, and counted in batches, in which more values repeat."""

    mode, label, reads, is_per_file = Mode.SEQUENTIAL, "stats", None, True

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        pieces = context.through(Convert(statistics.decoded), rechunk(context.upstream, PIECE_BYTES))
        return context.through(Convert(lambda chunk: statistics.counted(chunk.result)), _batched(pieces))
