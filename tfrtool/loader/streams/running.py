"""The parts that run stages on each stream, through the engine."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.cursor import Cursor
from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.runner import Execution
from tfrtool.engine.stage import Mode, Placement, Stage, StreamProperties, given_types
from tfrtool.job import Job, Options
from tfrtool.loader.streams.combining import has_waited_enough, no_records_error
from tfrtool.loader.streams.mixing import shuffled_in_windows
from tfrtool.loader.streams.reading import START, Items, Part, Place, Reader, Run, Settings
from tfrtool.loader.streams.segment import Segment
from tfrtool.stages.learning import is_type_used
from tfrtool.stages.mapping import Map, Misfit
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.job.workers import Workers

# The order depends on these numbers.
SEGMENT_BYTES = 32 * 10**6
SEGMENT_RECORDS, SEGMENT_RECORDS_IN_WORKERS = 256, 4096
SAMPLED_RECORDS = 256  # The types and the expected number of a function's results are taken from this many records.


class _Input(Source, SourceReader):
    """The source of one segment's run through the engine."""

    def __init__(self, chunks: Generator[Chunk], depth: int, types: Callable[[], Types]) -> None:
        self._chunks, self._types, self.properties = chunks, types, StreamProperties(depth, by_file=False)

    def types(self, options: Options) -> Types:
        return self._types()

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return self

    def chunks(self, epoch: int) -> Generator[Chunk]:
        return self._chunks


class _SharingExecution(Execution):
    """Runs one segment. A run's segments share their worker processes, and a part's share what its stages saw."""

    def __init__(self, plan: Plan, run: Run, part: Part) -> None:
        super().__init__(plan, run.job, lossy=True)
        self._run, self.stage_stats = run, run.stats.setdefault(part, self.stage_stats)

    @cached_property
    def _workers(self) -> Workers:
        self._run.workers = self._run.workers or super()._workers
        return self._run.workers


class Running(Part):
    """Runs the stages of `plan` from number `start` on, on the input's streams."""

    def __init__(self, part: Part, plan: Plan, start: int) -> None:
        self.inputs, self.plan, self.start, self.is_endless = [part], plan, start, part.is_endless
        self.stages = plan.stages[start:]
        self._depth = plan.all_properties()[start].depth
        self._results_per_record: float | None = None

    def expected_records(self, settings: Settings) -> float:
        if self._results_per_record is None:
            with Job(self.plan.options._replace(jobs=1)) as job:
                place = Place(Run(job, settings, epoch=0), stream=0)
                with closing(Reader(self.inputs[0], place)) as reader:
                    sample = Segment(reader, SEGMENT_BYTES, least_size=SEGMENT_BYTES // SAMPLED_RECORDS)
                    results = sum(map(len, self._results(self.stages, sample.chunks(), place.run)))
            self._results_per_record = max(1, results) / max(1, sample.records)
        return self._results_per_record * super().expected_records(settings)

    def _input_types(self) -> Types:
        return self._usual_input_types

    @cached_property
    def _usual_input_types(self) -> Types:
        return self.inputs[0].types({})

    def _results(self, stages: Sequence[Stage], chunks: Generator[Chunk], run: Run) -> Generator[Chunk]:
        source = _Input(chunks, self._depth, self._input_types)
        plan = Plan(source, tuple(stages), run.job.options._replace(schema=None))
        with closing(_SharingExecution(plan, run, self)) as execution:
            run.checks[self] = execution.conclude
            for chunk in filter(len, execution.chunks()):
                self._see(execution, run)
                yield chunk

    def _see(self, execution: Execution, run: Run) -> None:
        """Called before each chunk of results is passed on."""

    def types(self, misfits: dict[Part, Any]) -> Types:
        return reduce(lambda types, stage: stage.types_after(types), self.stages, self.inputs[0].types(misfits))


class Segmented(Running):
    """Runs stages that work record by record. It cuts each stream into segments, which it runs independently.

    A mark is a state of the input, and the room that is left in the segment there.
    """

    def items(self, place: Place, mark: Any) -> Items:
        run, stages = place.run, self._to_run(place.varied(self.plan).stages[self.start :])
        most = SEGMENT_RECORDS_IN_WORKERS if stages[0].placement is Placement.WORKERS else SEGMENT_RECORDS
        state, room = mark or (START, SEGMENT_BYTES)
        unanswered = 0  # The records that were read since the last segment that gave any.
        with closing(Reader(self.inputs[0], place, state)) as reader:
            while reader.fill():
                segment, room = Segment(reader, room, least_size=SEGMENT_BYTES // most), SEGMENT_BYTES
                with closing(self._results(stages, segment.chunks(), run)) as chunks:
                    yield from self._with_progress(segment, chunks, place)
                unanswered = 0 if segment.results else unanswered + segment.records
                if self.is_endless and has_waited_enough(unanswered, self, run):
                    raise no_records_error(run)

    def _to_run(self, stages: Sequence[Stage]) -> Sequence[Stage]:
        return stages

    def _with_progress(self, segment: Segment, chunks: Generator[Chunk], place: Place) -> Items:
        """Pass the results on in order or, when shuffling, only until one is not the first from its stored record.

        The rest are shuffled in windows. So nothing is held after a function that gives one result for each record.
        """
        results = Cursor(chunks)
        may_mix = place.run.settings.shuffle and any(stage.mode in (Mode.RECORD, Mode.ITEMS) for stage in self.stages)
        while results.fill():
            count = segment.before_sibling(results.peek()) if may_mix else results.ready()
            if not count:
                yield segment.progress_from_start()
                yield from shuffled_in_windows(results.rest(), place.salt("siblings"))
                return
            chunk = results.take(count)
            yield segment.progress_through(chunk)
            yield chunk


class Mapped(Segmented):
    """Runs a single map, whose results decide their own types.

    If the types are wanted, they are taken from a sample that is the same on every rank and in every epoch. `users` are
    the later stages that may depend on them. A result that doesn't fit is an error only if one of those does.
    """

    def __init__(
        self, part: Part, plan: Plan, start: int, settings: Settings, wants_types: bool, users: Sequence[Stage]
    ) -> None:
        super().__init__(part, plan, start)
        self._settings, self._wants_types, self._users = settings, wants_types, users
        self._known_evidence: dict[Any, Any] = {}  # Many misfits are alike, and share one copy.

    @cached_property
    def _settled(self) -> Map:
        """The stage, once it knows the types of its results."""
        (stage,) = given_types(self.stages, self._usual_input_types)
        assert isinstance(stage, Map)
        if not stage.learns_types:
            return stage
        with Job(self.plan.options._replace(jobs=1)) as job:
            place = Place(Run(job, self._settings, epoch=0), stream=0)
            with closing(self._sample(place)) as chunks:
                sampling = stage.replace(
                    sample=SAMPLED_RECORDS, settings=stage.settings._replace(float32=job.options.float32)
                )
                stage = sampling.after_looking_at(chunks).replace(settings=stage.settings)
        names = stage.types_after(self._usual_input_types)
        used = frozenset(name for name in names if is_type_used(name, self._users))
        return stage.replace(used=used, notes_misfits=True)

    def _sample(self, place: Place) -> Generator[Chunk]:
        """The records of one stream after another. Of an endless input, enough to be sure that it gives no results."""
        records = 0
        for stream in range(self._settings.streams):
            with closing(Reader(self.inputs[0], place._replace(stream=stream))) as reader:
                for chunk in reader.rest():
                    yield chunk
                    records += len(chunk)
                    if self.is_endless and has_waited_enough(records, self, place.run):
                        raise no_records_error(place.run)

    def _to_run(self, stages: Sequence[Stage]) -> Sequence[Stage]:
        return [self._settled] if self._wants_types else stages

    def _see(self, execution: Execution, run: Run) -> None:
        """Move the misfits from what the stage has seen to the run, where the batches that have them will look."""
        sightings = execution.stage_stats[0].sightings
        for misfit in [fact for fact in sightings if isinstance(fact, Misfit)]:
            by_record = run.misfits.setdefault(self, {})
            evidence = by_record.get(misfit.record_id, frozenset()) | {misfit.evidence}
            by_record[misfit.record_id] = self._known_evidence.setdefault(evidence, evidence)
            sightings.remove(misfit)

    def types(self, misfits: dict[Part, Any]) -> Types:
        stage = self._settled.also_fitting(misfits[self]) if self in misfits else self._settled
        return stage.types_after(self.inputs[0].types(misfits))
