"""Stages that pick elements by their position."""

from collections.abc import Iterator

from tfrtool.errors import UsageError
from tfrtool.kernel.values import ints
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Mode, Stage, StageContext, StreamProperties, at_least


class Take(Stage):
    """A negative count takes everything, as in tf.data."""

    mode = Mode.COUNTING

    def __init__(self, count: int) -> None:
        self.count, self.label, self.is_noop = count, f"take {count}", count < 0

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before._replace(endless=before.endless and self.count < 0)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        if self.count < 0:
            yield from context.upstream
        elif left := self.count:
            for chunk in context.upstream:
                yield chunk.slice(0, left)
                if (left := left - len(chunk)) <= 0:
                    return


class Skip(Stage):
    """A negative count skips everything, as in tf.data."""

    mode = Mode.COUNTING

    def __init__(self, count: int) -> None:
        self.count, self.label, self.is_noop = count, f"skip {count}", count == 0

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        left = self.count
        for chunk in context.upstream if left >= 0 else ():
            if left < len(chunk):
                yield chunk.slice(left, len(chunk))
            left = max(0, left - len(chunk))


class TakeShard(Stage):
    mode = Mode.COUNTING

    def __init__(self, index: int, count: int) -> None:
        if not 0 <= index < at_least(1, "the number of shards", count):
            raise UsageError(f"the shard must be from 0 to {count - 1}, not {index}")
        self.index, self.count = index, count
        self.label, self.is_noop = f"take-shard {index}/{count}", count == 1

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        first = self.index
        for chunk in context.upstream:
            yield chunk.take(ints(range(first, len(chunk), self.count)))
            first = (first - len(chunk)) % self.count
