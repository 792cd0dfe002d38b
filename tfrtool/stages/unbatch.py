"""Takes groups apart, and SequenceExamples too."""

from collections.abc import Iterator

import numpy as np

from tfrtool import kernel
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.features.ragged import ranks_in
from tfrtool.kernel.values import Payload
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Mode, Stage, StageContext, StreamProperties
from tfrtool.stages.stats import StageStats


class _CheckSteps(Stage):
    """Meets the records that can't be taken apart, so that `Unbatch` has none."""

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        with kernel_errors(chunk):
            kernel.unstack(chunk.frames, chunk.payload, 0, 0, self.settings.lossy)
        return chunk


class Unbatch(Stage):
    """A SequenceExample gives an Example for each step, with the context in each."""

    mode = Mode.SEQUENTIAL
    label = "unbatch"

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(depth=max(0, before.depth - 1))

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        for chunk in context.upstream:
            if chunk.groups:
                yield _members(chunk)
            else:
                for sound in context.through(_CheckSteps(), [chunk]):
                    yield from self._steps(sound, context.job.chunk_bytes)

    def _steps(self, chunk: Chunk, enough: int) -> Iterator[Chunk]:
        """The context is copied into every step, so the result can be far larger, and comes in pieces."""
        step = 0
        while True:
            with kernel_errors(chunk):
                frames, rows, steps = kernel.unstack(chunk.frames, chunk.payload, step, enough, self.settings.lossy)
            if not frames:
                return
            origins = kernel.gather([chunk.element_origins()], rows)
            made = chunk.replace(frames=frames, origins=origins, keys=None, payload=Payload.LIKELY_EXAMPLE)
            yield made.with_derived_ids(np.frombuffer(steps, np.int64))
            chunk, step = chunk.slice(rows[-1], len(chunk)), steps[-1] + 1


def _members(chunk: Chunk) -> Chunk:
    """Windows that overlap hold a record more than once, and each copy gets an identity of its own."""
    return chunk.with_derived_ids(ranks_in(chunk.record_bounds())).members()
