"""The stage that shuffles a stream approximately, through a buffer of fixed size."""

from collections.abc import Iterator

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk, coalesce, concat
from tfrtool.engine.stage import Mode, Stage, StageContext, StreamProperties, at_least
from tfrtool.kernel.values import Buffer, Rows


class ShuffleBuffer(Stage):
    """Shuffles the stream through a buffer of `size` elements, like tf.data's `shuffle`.

    Once the buffer is full, each new element takes a random slot, and the element that was in that slot is passed on.
    At the end, the rest follow in random order. The stage holds the buffer and about as many new elements, whatever
    `--memory` is.
    """

    mode = Mode.SEQUENTIAL
    picks_elements = keeps_all_elements = True
    buffers_records = True
    random_name = "shuffle-buffer"

    def __init__(self, size: int, seed: int | None) -> None:
        self.size, self.seed = at_least(1, "the size of the buffer", size), seed
        self.label, self.is_noop = f"shuffle-buffer {size}", size == 1

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=before.by_file and self.is_noop)

    def _draws(self, chunk: Chunk) -> Rows:
        """Return a pseudo-random uint64 for each element, from its ID and the seed."""
        return kernel.scramble(chunk.element_origins(), self.settings.salt)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        held: list[Chunk] = []  # The buffer: one element for each slot, in the order of the slots.
        # Each step copies the buffer, so it waits for as many new elements as the buffer holds.
        for arrived in coalesce(context.upstream, lambda count, _: count >= self.size):
            chunk = concat(held + arrived)
            held = [chunk]
            del arrived[:]
            if len(chunk) <= self.size:
                continue
            draws = self._draws(chunk.slice(self.size, len(chunk))).array(np.uint64)
            slots = np.concatenate([np.arange(self.size), (draws % np.uint64(self.size)).astype(np.int64)])
            # Sorted by slot, the elements that take one slot are adjacent, and each pushes out the one before it.
            order = np.argsort(slots, kind="stable")
            is_last = np.append(np.diff(slots[order]) != 0, True)
            pushed_out = np.empty(len(chunk), np.int64)
            pushed_out[order[1:]] = order[:-1]
            held = [chunk.take(order[is_last])]
            yield from _in_chunks(chunk, pushed_out[self.size :], context)
        for chunk in held:
            yield from _in_chunks(chunk, kernel.sort([kernel.scramble(self._draws(chunk), 1)]), context)


def _in_chunks(chunk: Chunk, indexes: Buffer, context: StageContext) -> Iterator[Chunk]:
    """Yield the chunk's elements at `indexes`, in that order, as chunks of about the job's chunk size."""
    chunk = chunk.with_frames(chunk.frames)
    step = max(1, context.job.chunk_bytes * len(chunk) // chunk.frames.size)
    return (chunk.take(indexes[start : start + step]) for start in range(0, len(indexes), step))
