"""Stages that control how the earlier part of the pipeline runs: several times, or on a background thread."""

from collections.abc import Iterator
from contextlib import closing
from itertools import count

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.plan import Plan
from tfrtool.engine.stage import Mode, Stage, StageContext, StreamProperties, at_least
from tfrtool.errors import UsageError
from tfrtool.job.threads import PrefetchIterator

MAX_PREFETCHED_CHUNKS = 32


def cut_after_shuffle(plan: Plan) -> str:
    """The label of a `take` or `skip` that divides shuffled records, as when a test set is held out, or else ""."""
    is_shuffled = plan.source.is_random and not plan.source.plans
    for stage, before in zip(plan.stages, plan.all_properties(), strict=False):
        is_shuffled |= bool(stage.random_name) and stage.only_reorders and not stage.is_noop
        is_cut = stage.kept_positions is not None and not (stage.kept_positions.step or stage.is_noop)
        if is_shuffled and is_cut and not before.endless:
            return stage.label
    return next(filter(None, map(cut_after_shuffle, plan.source.plans)), "")


class Repeat(Stage):
    """Repeats the stream `rounds` times, by running the source and all earlier stages again for each round.

    If `rounds` is None or negative, it repeats forever. It stops early if a round has no elements. With `reshuffle`,
    the earlier stages make different random choices in each round. The stage holds one chunk at a time.
    """

    mode = Mode.SEQUENTIAL
    random_name = "repeat"
    repeats = True
    cut = ""  # The `cut_after_shuffle` of the earlier stages. Reshuffling would move records across it.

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
        if self.cut and self.reshuffle and self.rounds != 0:
            raise UsageError(
                f"`{self.label}` would shuffle again before `{self.cut}`, and so give the records that it held out; "
                "divide the records with `split` or `where`, or add --no-reshuffle (in Python, reshuffle=False). "
                "For another sample in each pass, use --sample-n"
            )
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
