"""The stage that splits windows and batches into their members, and SequenceExamples into their steps."""

from collections.abc import Iterator

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StageContext, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.features.ragged import ranks_in
from tfrtool.kernel.values import Payload, int64s
from tfrtool.stages.explode import type_of_item
from tfrtool.types.feature_type import Types


class _CheckSteps(Stage):
    """Fails on a record that can't be split into steps, and otherwise passes the chunk on unchanged.

    Run before the splitting, it lets the runner report or skip bad records, so that the splitting meets none.
    """

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        with kernel_errors(chunk):
            kernel.unstack(chunk.frames, chunk.payload, 0, 0, self.settings.lossy)
        return chunk


class Unbatch(Stage):
    """Replaces each window or batch with its members or, in a stream of records, each SequenceExample with its steps.

    Each step becomes an Example that also has all the context features. The stage holds one chunk at a time.
    """

    mode = Mode.ITEMS
    label = "unbatch"

    def __init__(self, takes_groups: bool) -> None:
        self.takes_groups = takes_groups

    def types_after(self, types: Types) -> Types:
        """Taking a SequenceExample apart removes the axis of its steps."""
        if self.takes_groups:
            return types
        return {name: type_of_item(type_) if type_.is_feature_list else type_ for name, type_ in types.items()}

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(depth=max(0, before.depth - 1))

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        for chunk in context.upstream:
            if chunk.groups:
                yield _members(chunk)
            else:
                for checked in context.through(_CheckSteps(), [chunk]):
                    yield from self._steps(checked, context.job.chunk_bytes)

    def _steps(self, chunk: Chunk, byte_limit: int) -> Iterator[Chunk]:
        """Yield an Example for each step of the chunk's SequenceExamples, in chunks of about `byte_limit` bytes.

        The context is copied into every step, so the whole result can be far larger than the input.
        """
        step = 0
        while True:
            with kernel_errors(chunk):
                frames, rows, steps = kernel.unstack(chunk.frames, chunk.payload, step, byte_limit, self.settings.lossy)
            if not frames:
                return
            origins = kernel.gather([chunk.element_origins()], rows)
            examples = chunk.replace(frames=frames, origins=origins, keys=None, payload=Payload.LIKELY_EXAMPLE)
            yield examples.with_derived_ids(int64s(steps))
            chunk, step = chunk.slice(rows[-1], len(chunk)), steps[-1] + 1


def _members(chunk: Chunk) -> Chunk:
    """Replace each group with its members, and give the records new IDs for sampling and shuffling.

    Overlapping windows hold a record more than once, and its copies must not all be kept or dropped together.
    """
    return chunk.with_derived_ids(ranks_in(chunk.record_bounds())).members()
