"""Stages that control how the earlier part of the pipeline runs: several times, or on a background thread."""

from collections.abc import Iterator
from contextlib import closing
from itertools import count

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StageContext, StreamProperties, at_least
from tfrtool.job.threads import PrefetchIterator

MAX_PREFETCHED_CHUNKS = 32


class Repeat(Stage):
    """Repeats the stream `rounds` times, by running the source and all earlier stages again for each round.

    If `rounds` is None or negative, it repeats forever. It stops early if a round has no elements. With `reshuffle`,
    the earlier stages make different random choices in each round. The stage holds one chunk at a time.
    """

    mode = Mode.SEQUENTIAL
    random_name = "repeat"
    repeats = True

    def __init__(self, rounds: int | None, reshuffle: bool) -> None:
        self.rounds, self.reshuffle = None if rounds is None or rounds < 0 else rounds, reshuffle
        self.label, self.is_noop = f"repeat {'forever' if self.rounds is None else rounds}", rounds == 1

    def describe(self) -> list[object]:
        return [*super().describe(), self.reshuffle]

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        endless = self.rounds != 0 and (before.endless or self.rounds is None)
        return before._replace(endless=endless, by_file=before.by_file and self.is_noop)

    def copy_number(self, round_number: int) -> int:
        """What the records of a later round derive their IDs with."""
        return self.ordinal << 48 | round_number

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        for number in count() if self.rounds is None else range(self.rounds):
            is_empty = True
            with closing(context.again(number if self.reshuffle else 0)) as chunks:
                for chunk in chunks:
                    is_empty = False
                    yield chunk.with_derived_ids(self.copy_number(number)) if number else chunk
            if is_empty:
                return
            # An endless stream never reaches the final check for misspelt names, so check after rounds 1, 2, 4, 8...
            if self.rounds is None and number.bit_count() == 1:
                context.check_names()


class Prefetch(Stage):
    """Runs the source and all earlier stages on a background thread, and passes their elements on unchanged.

    The stage holds up to `chunks` chunks ready for the next stage, but never more than MAX_PREFETCHED_CHUNKS.
    """

    mode = Mode.ONE_FOR_ONE
    looks_ahead = True

    def __init__(self, chunks: int) -> None:
        self.chunks, self.is_noop = at_least(0, "the number to prefetch", chunks), chunks == 0
        self.label = f"prefetch {chunks}"

    def for_any_chunk(self, context: StageContext) -> Stage:
        return Prefetch(0)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        if self.is_noop:
            yield from context.upstream
            return
        ahead = PrefetchIterator(context.again(0), min(self.chunks, MAX_PREFETCHED_CHUNKS))
        try:
            yield from ahead
        finally:
            ahead.close(wait=1)  # Wait only briefly, because the thread may be blocked reading a pipe.
