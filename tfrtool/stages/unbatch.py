"""Takes groups apart, and SequenceExamples too."""

from collections.abc import Iterator

import numpy as np

from tfrtool import kernel
from tfrtool.features.ragged import ranks_in
from tfrtool.features.refusals import refusals
from tfrtool.kernel.values import Payload
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Feed, Log, Mode, Shape, Stage


class _CheckSteps(Stage):
    """Meets the records that can't be taken apart, so that `Unbatch` has none."""

    def apply(self, chunk: Chunk, log: Log) -> Chunk:
        with refusals(chunk):
            kernel.unjoin(chunk.frames, chunk.payload, 0, 0, self.lossy)
        return chunk


class Unbatch(Stage):
    """A SequenceExample gives an Example for each step, with the context in each."""

    mode = Mode.SEQUENTIAL
    label = "unbatch"

    def shape(self, before: Shape) -> Shape:
        return before._replace(depth=max(0, before.depth - 1))

    def stream(self, feed: Feed) -> Iterator[Chunk]:
        for chunk in feed:
            if chunk.groups:
                yield _members(chunk)
            else:
                for sound in feed.through(_CheckSteps(), [chunk]):
                    yield from self._steps(sound, feed.job.chunk_bytes)

    def _steps(self, chunk: Chunk, enough: int) -> Iterator[Chunk]:
        """The context is copied into every step, so the result can be far larger, and comes in pieces."""
        step = 0
        while True:
            with refusals(chunk):
                frames, rows, steps = kernel.unjoin(chunk.frames, chunk.payload, step, enough, self.lossy)
            if not frames:
                return
            origins = kernel.gather([chunk.element_origins()], rows)
            made = chunk.but(frames=frames, origins=origins, keys=None, payload=Payload.LIKELY_EXAMPLE)
            yield made.varied(np.frombuffer(steps, np.int64))
            chunk, step = chunk.slice(rows[-1], len(chunk)), steps[-1] + 1


def _members(chunk: Chunk) -> Chunk:
    """Windows that overlap hold a record more than once, and each copy gets an identity of its own."""
    return chunk.varied(ranks_in(chunk.record_bounds())).members()
