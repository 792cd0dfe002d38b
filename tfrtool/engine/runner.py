"""Runs a plan on this machine.

Each stage is a generator that pulls chunks from the one before it. Record-by-record stages send each chunk to the job's
threads or worker processes as a task, and take the results back in order. With `-j 1` and no worker processes,
everything runs on the calling thread.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine import applying
from tfrtool.engine.limits import Take
from tfrtool.engine.optimiser import learning_in_time, optimise
from tfrtool.engine.plan import Plan, SourceReader
from tfrtool.engine.stage import SAMPLE_RECORDS, Mode, Placement, RunSettings, Stage, given_types, with_settled
from tfrtool.engine.stage_stats import StageStats
from tfrtool.job import Job, Options, salt_of
from tfrtool.job.threads import in_order
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.job.workers import Workers

# Chunks are cut so that a user's function takes about this long on each, and returns about this much at most.
TASK_SECONDS, TASK_BYTES = 0.05, 8 << 20


@contextmanager
def running(plan: Plan, lossy: bool = True) -> Iterator[Execution]:
    """Start a job for the plan, and give its Execution. Every way of running a plan goes through here.

    If the block ends normally, the final checks run. However it ends, reading stops, and the job's threads, workers and
    temporary files are cleaned up. Pass `lossy=False` if records will be written or compared, so that a stage fails
    instead of dropping unknown protobuf fields.
    """
    plan = plan.searching_once()
    with Job(plan.options) as job, closing(Execution(plan, job, lossy)) as execution:
        yield execution
        execution.finish()


def output_types(plan: Plan) -> Types:
    """The types of the features in the plan's output. If they depend on a map's results, this runs the plan."""
    plan = plan.searching_once()
    if not plan.learns_types:
        return plan.types()
    if plan.properties.endless:
        plan = plan.then(Take(SAMPLE_RECORDS))
    with running(plan) as execution:
        deque(execution.chunks(), maxlen=0)
    return execution.types()


def results(plan: Plan) -> Generator[Chunk]:
    """Run the plan and give its chunks, for a caller that writes no records."""
    with running(plan) as execution:
        yield from execution.chunks()


def with_settings(stage: Stage, options: Options, epoch: int, lossy: bool) -> Stage:
    """The stage, told what it needs to know about its job."""
    seed = options.seed if stage.seed is None else stage.seed
    salt = salt_of(seed, stage.random_name, stage.ordinal, epoch) if stage.random_name else 0
    settings = RunSettings(salt, lossy, options.skip_errors, stage.settings.types, options.float32, options.proto)
    return stage.replace(settings=settings)


def epoch_of_round(repeating: Stage, epoch: int, round_number: int) -> int:
    """The epoch with which the stages before a repeat run in one of its rounds."""
    return salt_of(epoch, repeating.ordinal, round_number) if round_number else epoch


def _started(chunks: Generator[Chunk]) -> Generator[Chunk]:
    """The same chunks, once the first has been made."""
    first = list(islice(chunks, 1))

    def all_chunks() -> Generator[Chunk]:
        if first:
            yield first.pop()
            yield from chunks

    return all_chunks()


class _AskingForTypes(Stage):
    """Passes the records on. As a last stage, it has the maps before it learn their types before they give any."""

    mode, needs_types, reads = Mode.ONE_FOR_ONE, True, None

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk


class Execution:
    """A plan that is being run within a job. It holds the opened source, and what each stage has seen so far.

    `repeated` says that `chunks` will be called more than once. For `lossy`, see `running`.
    """

    task_seconds = TASK_SECONDS

    def __init__(self, plan: Plan, job: Job, lossy: bool, repeated: bool = False) -> None:
        self.job, self.lossy, self.stages = job, lossy, optimise(plan).stages
        self._plan, self.source_learns_types = plan, plan.source_learns_types
        self._started: dict[int, Generator[Chunk]] = {}  # By epoch, an output that `types_in_advance` has started.
        self._learning = [index for index, stage in enumerate(self.stages) if stage.learns_types]
        self.stage_stats = [StageStats() for _ in self.stages]
        resources = [stage.resources for stage in self.stages]
        shares = plan.source.memory_shares + sum(asked.memory_shares for asked in resources)
        self.memory = job.options.memory // max(1, shares)
        self._prefer_chunks(max((asked.preferred_chunk_bytes for asked in resources), default=0))
        self.source = plan.source.with_memory(self.memory).followed_by(self.stages)
        self._repeated = repeated or any(stage.repeats for stage in self.stages)
        self._open_streams, self._is_finished = ExitStack(), False

    @cached_property
    def reader(self) -> SourceReader:
        """The opened source. It is opened on first use, so that a sink that is set up before can report a failure."""
        reader = self.source.open(self.job, self._repeated, self.lossy)
        if any(stage.texts_or_lists for stage in self.stages):
            from tfrtool.engine.lookahead import knowing_lists

            self.stages = knowing_lists(self.stages, reader, self.job.options.epoch)
        if for_workers := [stage for stage in self.stages if stage.placement is Placement.WORKERS]:
            from tfrtool.job.workers import can_start

            if can_start():
                list(self._in_workers(applying.prepare, [for_workers]))
            else:
                self.job.note("no worker process can start from here, so functions run in this one")
                self.stages = tuple(s.replace(placement=Placement.CALLER) if s.runs_python else s for s in self.stages)
        return reader

    def chunks(self, epoch: int | None = None) -> Generator[Chunk]:
        """The output of the last stage. The default `epoch` is the job's."""
        epoch = self.job.options.epoch if epoch is None else epoch
        _ = self.reader  # A missing input is an error even if no stage asks for a record.
        return self._open_streams.enter_context(closing(self.stream(len(self.stages), epoch)))

    def types(self) -> Types:
        """The types of the features in the output. They are final once the job has finished."""
        if self._learning:
            pairs = list(zip(self.stages, self.stage_stats, strict=True))[self._learning[0] :]
            stages = [stage.after_running(stats) for stage, stats in pairs]
            types = stages[0].settings.types
        elif self.source_learns_types:
            stages, types = list(self.stages), self.source.types_from(self.reader.types_of_plans(), self._plan.options)
        else:
            return self._plan.types()
        return reduce(lambda before, stage: stage.types_after(before), stages, types)

    def types_in_advance(self, epoch: int, stops_early: bool) -> Types:
        """The types of the output, before it is streamed. If they depend on a map's results, this starts the stream."""
        if not (self._learning or self.source_learns_types):
            return self._plan.types()
        _ = self.reader
        stages = [*self.stages, _AskingForTypes().replace(stops_early=stops_early)]
        stages = [stage.replace(fused=False) for stage in stages]
        self.stages = learning_in_time(self._plan._replace(stages=tuple(stages))).stages
        self.stage_stats.append(StageStats())
        self._started[epoch] = _started(self.job.cleanup.enter_context(closing(self.stream(len(stages), epoch))))
        return self.stages[-1].settings.types

    def close(self) -> None:
        """Stop reading."""
        self._open_streams.close()

    def finish(self) -> None:
        """Stop reading, make the final checks, and report skipped records. Call this before committing any output."""
        if not self._is_finished:
            self._is_finished = True
            self.close()
            self.conclude()
            self.job.tell_skipped()

    def conclude(self) -> None:
        """Let the source and each stage make their checks on the records so far, such as for a misspelt name."""
        self.reader.conclude()
        for index, stage in enumerate(self.stages):
            stage.conclude(self.stage_stats[index], partial(self.names_before, index), self.job)

    @cached_property
    def _source_names(self) -> set[str]:
        return self.reader.names()

    def names_before(self, index: int) -> set[str]:
        """Feature names that are known to be in the input of the stage with this index."""
        return reduce(lambda names, stage: stage.names_after(names), self.stages[:index], self._source_names)

    def stream(self, end: int, epoch: int, quiet: bool = False) -> Generator[Chunk]:
        """The output of the first `end` stages. With `quiet`, skipped records are not counted again."""
        if end == len(self.stages) and epoch in self._started:
            yield from self._started.pop(epoch)
            return
        if not end:
            if self.source_learns_types and any(stage.asks_for_types for stage in self.stages):
                stated = self.reader.types_in_advance(epoch, any(stage.stops_early for stage in self.stages))
                self.stages = given_types(self.stages, self.source.types_from(stated, self._plan.options))
            yield from self.reader.chunks(epoch)
            return
        start = end - 1
        while self.stages[start].fused:
            start -= 1
        with closing(self.stream(start, epoch, quiet)) as chunks:
            if any(stage.asks_for_types for stage in self.stages[start:end]):
                chunks = _started(chunks)  # An earlier map knows its types once it has given a chunk.
            stages = [with_settings(stage, self.job.options, epoch, self.lossy) for stage in self.stages[start:end]]
            if stages[0].is_parallel:
                yield from self.through(stages, self.stage_stats[start:end], chunks, quiet)
                return
            results = filter(len, stages[0].stream(_StageContext(self, start, stages[0], epoch, chunks)))
            if stages[0].is_exchange and (first := next(results, None)):
                # The stage has now seen all its input. Report a misspelt name before printing a wrong result.
                stages[0].check_names(self.stage_stats[start], partial(self.names_before, start))
                yield first
                del first
            yield from results

    @cached_property
    def _workers(self) -> Workers:
        from tfrtool.job.workers import Workers

        return self.job.cleanup.enter_context(Workers(self.job.threads.count))

    def _in_workers(
        self, work: Callable[[Any], Any], items: Iterable[Any], must_drain: Callable[[Any], bool] | None = None
    ) -> Generator[Any]:
        return in_order(partial(self._workers.submit, work), items, 2 * self.job.threads.count + 1, must_drain)

    def through(
        self, stages: Sequence[Stage], stage_stats: Sequence[StageStats], chunks: Iterable[Chunk], quiet: bool
    ) -> Generator[Chunk]:
        """Apply record-by-record stages to the chunks in parallel, and merge what they saw into `stage_stats`."""
        runs_python = any(stage.runs_python for stage in stages)
        limit = min(stage.resources.max_elements or 1 << 32 for stage in stages)
        step = 1 if runs_python else limit  # A user's function starts with one record, since its speed is unknown.
        sent: deque[Chunk] = deque()

        def pieces() -> Iterator[Chunk]:
            for chunk in chunks:
                start = 0
                while start < len(chunk):
                    sent.append(chunk.slice(start, start + step) if start or step < len(chunk) else chunk)
                    start += len(sent[-1])
                    yield sent[-1].replace(stalled=False) if chunk.stalled and start < len(chunk) else sent[-1]
                del chunk  # It may be huge, so it must not stay alive while the next one is read.

        with closing(self._outcomes(stages, pieces())) as outcomes:
            for outcome in outcomes:
                piece = sent.popleft()
                if runs_python:
                    pace = int(len(piece) * self.task_seconds / max(outcome.seconds, 1e-6))
                    fitting = len(piece) * TASK_BYTES // max(1, sum(chunk.size for chunk in outcome.chunks))
                    step = max(1, min(pace, fitting, 4 * step, limit))
                if not all(map(StageStats.agrees_with, stage_stats, outcome.stage_stats)):
                    # A feature's kind differs from earlier chunks. Run the piece again to find the record at fault.
                    (outcome,) = self._outcomes(stages, iter([piece]), stage_stats)
                for stats, found in zip(stage_stats, outcome.stage_stats, strict=True):
                    self._merge_stats(stats, found, quiet)
                yield from outcome.chunks
                if outcome.error:
                    raise outcome.error
                del piece, outcome

    def _outcomes(
        self, stages: Sequence[Stage], chunks: Iterator[Chunk], stage_stats: Sequence[StageStats] = ()
    ) -> Generator[applying.Outcome]:
        work = partial(applying.apply_stages, stages, earlier=stage_stats)
        if any(stage.placement is Placement.WORKERS for stage in stages):
            # A chunk fresh from a file computes each record's file offset from its offset in the read buffer. Pickling
            # changes the buffer offsets, so `with_frames` first stores the file offsets explicitly.
            yield from self._in_workers(work, (chunk.with_frames(chunk.frames) for chunk in chunks), Chunk.must_drain)
        elif any(stage.runs_python for stage in stages):
            yield from map(work, chunks)
        else:
            yield from self.job.threads.map(work, chunks, Chunk.must_drain)

    def _prefer_chunks(self, size: int) -> None:
        self.job.prefer_chunks(min(size, self.memory // 64))

    def _merge_stats(self, stats: StageStats, found: StageStats, quiet: bool) -> None:
        if quiet:
            found.tallies.clear()
        stats.merge(found)
        self._prefer_chunks(found.preferred_chunk_bytes)
        for topic, message in found.notes.items():
            self.job.note(message, topic)
        for topic, message in found.warnings.items():
            self.job.warn(message, topic)
        if found.skipped and not quiet:
            self.job.skip(found.skipped[0], len(found.skipped))


class _StageContext:
    """The runner's implementation of `StageContext`, for the stage with this index."""

    def __init__(self, execution: Execution, index: int, stage: Stage, epoch: int, chunks: Generator[Chunk]) -> None:
        self._execution, self._index, self._stage, self._epoch, self._chunks = execution, index, stage, epoch, chunks
        self.upstream: Iterator[Chunk] = chunks
        self.job, self.stats, self.memory = execution.job, execution.stage_stats[index], execution.memory

    def again(self, round_number: int) -> Generator[Chunk]:
        return self._execution.stream(self._index, epoch_of_round(self._stage, self._epoch, round_number))

    def settle(self, stage: Stage) -> None:
        self._execution.stages = with_settled(self._execution.stages, self._index, stage)

    def check_names(self) -> None:
        self._execution.conclude()

    def other_names(self) -> set[str]:
        return self._execution.names_before(self._index)

    def exchanged(self) -> Iterator[Chunk]:
        from tfrtool.engine.flow import exchanged

        return exchanged(self._stage, self)

    def twice(self, chunks: Iterable[Chunk] | None = None) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
        first = self._chunks if chunks is None else iter(chunks)
        before = self._execution.stages[: self._index]
        is_cheap = all((s.is_parallel or s.mode is Mode.COUNTING) and not s.runs_python for s in before)
        if is_cheap and self._execution.reader.is_cheap_to_replay:
            return first, self._execution.stream(self._index, self._epoch, quiet=True)
        from tfrtool.chunks.spool import Replay

        replay = Replay(first, self.job)
        return replay, replay

    def through(self, stage: Stage, chunks: Iterable[Chunk], quiet: bool = False) -> Generator[Chunk]:
        return self._execution.through([stage.replace(settings=self._stage.settings)], [self.stats], chunks, quiet)
