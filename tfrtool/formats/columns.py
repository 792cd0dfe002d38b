"""What the encoders of CSV, Parquet and WebDataset share: the survey, which finds the columns.

A survey is usually a pass of its own. If the first records have only typed features, an encoder may take the columns
from those instead, and survey the rest as it writes them, to make sure that the columns would be the same.

If a later record needs other columns than the first 4 MB, a job from files to files starts again with two passes. A
pipe can't, so it gets one pass only with `--schema`, and a later feature that the schema lacks is an error. For CSV,
the types must also leave no doubt about the columns: `text` does, but `bytes` could turn out to be binary.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import Self

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.rechunk import rechunk
from tfrtool.engine.flow import Flow, LocalFlow, Partition
from tfrtool.engine.stage import Mode, Stage, StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.run.output.format import EachFile, StartAgain
from tfrtool.run.output.unknown_fields import refuse_unknown_fields
from tfrtool.stages.finishing import without_results
from tfrtool.stages.schema_stats import CollectSchemaStats
from tfrtool.types.feature_type import NO_TYPES, Types, stored_names_of
from tfrtool.types.schema_stats import SchemaStats

SAMPLE_BYTES = 1 << 22  # The size of the first records, from which one pass takes its columns.


class Survey:
    """What an encoder must know of all the records before it writes the first."""

    def __init__(self) -> None:
        self.schema_stats = SchemaStats()
        self.is_whole = False  # True once it has seen the last record.

    def see(self, chunk: Chunk) -> None:
        """Add the next records, whose `result` is their `SchemaStats`."""
        self.schema_stats.merge(chunk.result)

    def merge(self, later: Self) -> None:
        self.schema_stats.merge(later.schema_stats)


def in_every_record(schema_stats: SchemaStats) -> set[str]:
    found = (stats for kinds in schema_stats.features.values() for stats, _ in kinds.values())
    return {stats.name for stats in found if stats.records == schema_stats.records and stats.least}


class _Measure(CollectSchemaStats):
    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if not self.settings.lossy:
            refuse_unknown_fields(chunk)
        return super().apply(chunk, stats)


class TableEncoder(Stage):
    """An encoder that writes each feature in its type, if that is known, unless it `is_stored`.

    Its `exchange` leaves the `EachFile` in the summary of the stage's stats, where a job on Ray finds it.
    """

    mode, reads = Mode.EXCHANGE, None
    wants_types, is_stored = True, False
    may_start_again = False  # True if the job can answer `StartAgain`, should the first records prove misleading.

    @property
    def types(self) -> Types:
        return NO_TYPES if self.is_stored else self.settings.types

    def new_survey(self) -> Survey:
        return Survey()

    def prepared(self, records: Flow, quiet: bool) -> Flow:
        """The records as they are surveyed and encoded. With `quiet`, those that are skipped are not counted."""
        return records

    def encoded(self, survey: Survey, records: Flow) -> tuple[EachFile, Flow]:
        """How to make each file, and the chunks to write."""
        raise NotImplementedError

    def outline(self, survey: Survey) -> object:
        """A value that is equal for two surveys of typed features if they lead to the same output.

        None means that the encoder always makes two passes.
        """
        return None

    def is_settled(self, survey: Survey) -> bool:
        """Whether no further record that fits the types can change the `outline`."""
        return False

    def exchange(self, flow: Flow) -> Flow:
        each_file, encoded = self.encoded(*self._two_passes(flow))
        flow.stats.summary = each_file
        return encoded

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        each_file, encoded = self.encoded(*self.surveyed(context))
        yield each_file.chunk()
        yield from encoded.collect()

    def surveyed(self, context: StageContext) -> tuple[Survey, Flow]:
        """On this machine: a survey that gives the right columns, and the records to encode."""
        chunks, job = context.upstream, context.job
        can_start_again = self.may_start_again and not job.has_one_shot_input
        # Only a schema file promises to name every feature, so nothing else is relied on where there is no way back.
        if self.types and (can_start_again or (job.has_one_shot_input and job.options.schema)):
            first_records, chunks = _sample_of(chunks)
            sample = self._survey(LocalFlow(context, first_records, [], False), is_sample=True)
            is_typed = self._untyped(sample) is None and self.outline(sample) is not None
            if sample.schema_stats.records and is_typed and (can_start_again or self.is_settled(sample)):
                measured = self.prepared(LocalFlow(context, chunks, [], False), quiet=False).through(_Measure())
                return sample, LocalFlow(context, self._held_to(sample, measured.collect(), can_start_again), [], False)
        return self._two_passes(LocalFlow(context, chunks, [], is_input=True))

    def _two_passes(self, flow: Flow) -> tuple[Survey, Flow]:
        first, second = flow.twice()
        survey, second = self._survey(first, is_sample=False), self.prepared(second, quiet=True)
        if self.settings.skip_errors:  # The records that the survey skipped must not take a place in a shard.
            second = second.through(_Measure(), quiet=True).each(without_results)
        return survey, second

    def _survey(self, records: Flow, is_sample: bool) -> Survey:
        total = self.new_survey()
        for survey in self.prepared(records, is_sample).through(_Measure(), is_sample).each(self._see_all).collect():
            total.merge(survey)
        total.is_whole = not is_sample
        return total

    def _see_all(self, chunks: Iterator[Chunk], partition: Partition) -> Iterator[Survey]:
        survey = self.new_survey()
        for chunk in chunks:
            survey.see(chunk)
        yield survey

    def _untyped(self, survey: Survey) -> tuple[str, bool] | None:
        """The first feature that has no type."""
        typed = stored_names_of(self.types).union(self.types)
        return next((key for key in survey.schema_stats.features if key[0] not in typed), None)

    def _held_to(self, sample: Survey, chunks: Iterator[Chunk], can_start_again: bool) -> Iterator[Chunk]:
        """Pass on the measured chunks, but stop before any that would have led to other columns than the sample's."""
        survey, outline = self.new_survey(), self.outline(sample)
        survey.merge(sample)  # Its records are counted twice, which changes no outline.
        for chunk in chunks:
            survey.see(chunk)
            if self._untyped(survey) or self.outline(survey) != outline:
                raise StartAgain if can_start_again else self._outside_schema(survey)
            yield chunk.replace(result=None)
        survey.is_whole = True
        if can_start_again and self.outline(survey) != outline:
            raise StartAgain

    def _outside_schema(self, survey: Survey) -> Error:
        problem = "a record contradicts the schema (`verify --schema` finds it)"
        if key := self._untyped(survey):
            _, location = next(iter(survey.schema_stats.features[key].values()))
            problem = f"{location}: the schema has no feature {key[0]!r}"
        return Error(
            f"{problem}, and the columns can't change, since the input is read only once; "
            "correct the schema, or save the input as a file first"
        )


def _sample_of(chunks: Iterator[Chunk]) -> tuple[list[Chunk], Iterator[Chunk]]:
    """The first records, which don't depend on where chunks end, and all the chunks."""
    start, size = deque[Chunk](), 0
    while size <= SAMPLE_BYTES and (chunk := next(chunks, None)):
        start.append(chunk)
        size += chunk.size
    return list(islice(rechunk(start, SAMPLE_BYTES), 1)), chain((start.popleft() for _ in range(len(start))), chunks)
