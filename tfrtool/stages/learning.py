"""The base of the stages that take their output's types from their results."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Self

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.cursor import Cursor
from tfrtool.engine.applying import apply_stages
from tfrtool.engine.stage import SAMPLE_BYTES, SAMPLE_RECORDS, Mode, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError
from tfrtool.types.feature_type import FeatureType
from tfrtool.wording import counted


def is_type_used(name: str, stages: Sequence[Stage]) -> bool:
    """Whether any of the stages may depend on a feature's type."""

    def uses(stage: Stage) -> bool:
        is_read = stage.asks_for_types and (stage.reads is None or name in stage.reads)
        return is_read or (stage.changes(name) and not stage.is_projection)

    return any(map(uses, stages))


class LearningStage(Stage):
    """A record-by-record stage that `learns_types`. Its `apply` adds the number of results to `StageStats.count`.

    If a later stage needs the types, the results wait in a temporary file until all are there or, in a job that may
    stop early, until there is a sample of them. Later results must then fit the sample's types.
    """

    may_learn_types = True

    sample: int | None = None  # The number of records to take the types from. None means all of them.
    least_results = 1  # The sample grows until it has this many results, as the function may drop records.
    used: frozenset[str] | None = frozenset()  # The features whose types later stages may use. None means all.

    def names_used(self, users: Sequence[Stage]) -> frozenset[str] | None:
        """The value of `used`, given the later stages up to the last that asks for types."""
        raise NotImplementedError

    def describe_misfit(self, name: str, type_: FeatureType, results: int) -> str:
        """The error for a result that doesn't fit the type that was taken from a sample of `results`."""
        return (
            f"{self.label}: {name!r} no longer fits the type {type_}, which it has in the first "
            f"{counted(results, 'result')}, and which later steps already use; "
            "write the results to a file first, so that the types are taken from all of them"
        )

    def before(self, later: Sequence[Stage], is_endless: bool) -> Self:
        sample, least_results = SAMPLE_RECORDS if is_endless else None, 1
        for at, stage in enumerate(later):
            if stage.is_exchange:
                break
            if stage.stops_early:
                is_direct = all(between.mode is Mode.ONE_FOR_ONE for between in later[:at])
                sample = SAMPLE_RECORDS
                if is_direct and stage.most_elements:
                    sample = least_results = stage.most_elements
                break
        asking = [at for at, stage in enumerate(later) if stage.asks_for_types]
        has_end = any(stage.most_elements for stage in later)
        looks_ahead = bool(asking) or (has_end and sample is not None)
        users = later[: asking[-1] + 1] if asking else []
        used = self.names_used(users)
        return self.replace(sample=sample, least_results=least_results, looks_ahead=looks_ahead, used=used)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        from tfrtool.chunks.spool import Spool

        if not self.learns_types:  # An earlier stage has left no types for this one to keep.
            context.settle(plain := self.replace(looks_ahead=False))
            yield from context.through(plain, context.upstream)
            return
        spool, positions, failure = Spool[Chunk](context.job), [], None
        context.job.cleanup.callback(spool.close)
        cursor = Cursor(chunk for chunk in context.upstream)
        try:
            while context.stats.count < self.least_results and cursor.fill():
                for chunk in context.through(self.replace(looks_ahead=False), self._next_sample(cursor)):
                    positions.append(spool.add(chunk))
        except DataError as error:  # It comes after the results so far, and the job may stop before it.
            failure = error
        settled = self.after_running(context.stats)
        context.settle(settled)
        for position in positions:
            yield spool.take(position)
        if failure:
            raise failure
        yield from context.through(settled, cursor.rest())

    def _next_sample(self, cursor: Cursor) -> Generator[Chunk]:
        """The next records to take types from. Where they end depends on the records alone."""
        if self.sample is None:
            yield from cursor.rest()
            return
        records, room = self.sample, SAMPLE_BYTES
        while records and room > 0 and cursor.fill():
            chunk = cursor.take(min(records, cursor.starting_within(room)))
            records, room = records - len(chunk), room - chunk.size
            yield chunk

    def after_looking_at(self, chunks: Iterable[Chunk]) -> Self:
        stats, cursor = StageStats(), Cursor(chunk for chunk in chunks)
        sampling = self.replace(sample=self.sample or SAMPLE_RECORDS, settings=self.settings._replace(skip_errors=True))
        while cursor.fill() and not stats.count:
            for chunk in sampling._next_sample(cursor):
                stats.merge(apply_stages([sampling], chunk).stage_stats[0])
        return self.after_running(stats)
