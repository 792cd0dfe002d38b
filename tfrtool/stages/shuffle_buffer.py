"""A shuffle that streams, as tf.data's does: each new element takes a random slot, whose holder comes out."""

from collections.abc import Iterator

import numpy as np

from tfrtool import kernel
from tfrtool.kernel.values import Buffer, Rows
from tfrtool.records.chunk import Chunk, coalesce, concat
from tfrtool.stages.base import Behaviour, Mode, Stage, StageContext, StreamProperties, at_least


class ShuffleBuffer(Stage):
    mode = Mode.SEQUENTIAL
    behaviour = Behaviour.BUFFERS_RECORDS
    random_name = "shuffle-buffer"

    def __init__(self, size: int, seed: int | None) -> None:
        self.size, self.seed = at_least(1, "the size of the buffer", size), seed
        self.label, self.is_noop = f"shuffle-buffer {size}", size == 1

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(by_file=before.by_file and self.is_noop)

    def _draws(self, chunk: Chunk) -> Rows:
        return kernel.scramble(chunk.element_origins(), self.settings.salt)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        held: list[Chunk] = []  # The slots' holders, in order.
        # Each step copies the buffer, so it waits for as many new elements as the buffer holds.
        for fresh in coalesce(context.upstream, lambda count, _: count >= self.size):
            chunk = concat(held + fresh)
            held = [chunk]
            del fresh[:]
            if len(chunk) <= self.size:
                continue
            draws = np.frombuffer(self._draws(chunk.slice(self.size, len(chunk))).data, np.uint64)
            slots = np.concatenate([np.arange(self.size), (draws % np.uint64(self.size)).astype(np.int64)])
            # In this order, each slot's holders follow each other, and each pushes out the one before.
            order = np.argsort(slots, kind="stable")
            is_last = np.append(np.diff(slots[order]) != 0, True)
            pushed_out = np.empty(len(chunk), np.int64)
            pushed_out[order[1:]] = order[:-1]
            held = [chunk.take(order[is_last])]
            yield from _picked(chunk, pushed_out[self.size :], context)
        for chunk in held:
            yield from _picked(chunk, kernel.sort([kernel.scramble(self._draws(chunk), 1)]), context)


def _picked(chunk: Chunk, indexes: Buffer, context: StageContext) -> Iterator[Chunk]:
    chunk = chunk.with_frames(chunk.frames)
    step = max(1, context.job.chunk_bytes * len(chunk) // chunk.frames.size)
    return (chunk.take(indexes[start : start + step]) for start in range(0, len(indexes), step))
