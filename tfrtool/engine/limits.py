"""Stages that keep or drop elements according to their position in the stream."""

from collections.abc import Iterator

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StageContext, StreamProperties, at_least
from tfrtool.errors import UsageError
from tfrtool.kernel.values import ints


class Take(Stage):
    """Keeps the first `count` elements, and then stops reading. The stage holds one chunk at a time.

    A negative count keeps every element, as in tf.data.
    """

    mode = Mode.COUNTING

    def __init__(self, count: int) -> None:
        self.count, self.label, self.is_noop = count, f"take {count}", count < 0
        self.stops_early, self.most_elements = count >= 0, count if count >= 0 else None
        self.kept_positions = slice(self.most_elements)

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
    """Drops the first `count` elements, and keeps the rest. The stage holds one chunk at a time.

    A negative count drops every element, as in tf.data.
    """

    mode = Mode.COUNTING

    def __init__(self, count: int) -> None:
        self.count, self.label, self.is_noop = count, f"skip {count}", count == 0
        self.kept_positions = slice(count, None) if count >= 0 else slice(0)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        if self.count < 0:
            return
        left = self.count
        for chunk in context.upstream:
            if left < len(chunk):
                yield chunk.slice(left, len(chunk))
            left = max(0, left - len(chunk))


class TakeShard(Stage):
    """Keeps one element in every `count`, starting at position `index`, like tf.data's `shard`.

    `same_seed` is the user's word that all shards are read with the same seeds. The stage holds one chunk at a time.
    """

    mode = Mode.COUNTING

    def __init__(self, index: int, count: int, same_seed: bool) -> None:
        if not 0 <= index < at_least(1, "the number of shards", count):
            raise UsageError(f"the shard must be from 0 to {count - 1}, not {index}")
        self.index, self.count, self.kept_positions = index, count, slice(index, None, count)
        self.label, self.is_noop = f"take-shard {index}/{count}", count == 1
        self.needs_common_order = not (self.is_noop or same_seed)

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        return before if self.is_noop else before._replace(is_shard=True)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        first = self.index
        for chunk in context.upstream:
            yield chunk.take(ints(range(first, len(chunk), self.count)))
            first = (first - len(chunk)) % self.count
