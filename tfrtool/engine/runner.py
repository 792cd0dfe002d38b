"""Runs a plan on this machine. With one job, and no worker process, all of it is on the calling thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial, reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

from tfrtool.engine import applying
from tfrtool.engine.optimiser import optimise
from tfrtool.engine.plan import Plan
from tfrtool.errors import Error
from tfrtool.job import Job, salt_of
from tfrtool.job.threads import in_order
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Mode, Stage, StageStats
from tfrtool.stages.repeating import Repeat

if TYPE_CHECKING:
    from tfrtool.job.workers import Workers

SLICE_SECONDS = 0.05  # How long a Python function should run on one trip.


class Execution:
    """`lossy` says that no record will be written, so unknown fields may be dropped."""

    def __init__(self, plan: Plan, job: Job, lossy: bool, repeated: bool = False) -> None:
        self.job, self.lossy, self.stages = job, lossy, optimise(plan).stages
        self.stage_stats = [StageStats() for _ in self.stages]
        self.memory = job.options.memory // max(1, sum(stage.holds for stage in self.stages))
        self._prefer_chunks(max((stage.preferred_chunk_bytes for stage in self.stages), default=0))
        repeated = repeated or any(isinstance(stage, Repeat) for stage in self.stages)
        self.reader = plan.source.open(job, repeated, lossy)
        if sent := [stage for stage in self.stages if stage.in_workers]:
            from tfrtool.job.workers import can_start

            if can_start():
                list(self._in_workers(applying.prepare, [sent]))
            else:
                job.note("no worker process can start from here, so functions run in this one")
                self.stages = tuple(stage.replace(in_workers=False) for stage in self.stages)

    def chunks(self, epoch: int = 0) -> Generator[Chunk]:
        return self.stream(len(self.stages), epoch)

    def finish(self) -> None:
        """For a job's one run, once it has all that it wants and before it commits anything."""
        self.conclude()
        self.job.tell_skipped()

    def conclude(self) -> None:
        self.reader.conclude()
        for index, stage in enumerate(self.stages):
            stage.conclude(self.stage_stats[index], partial(self._names_before, index), self.job)

    @cached_property
    def _source_names(self) -> set[str]:
        return self.reader.names()

    def _names_before(self, index: int) -> set[str]:
        return reduce(lambda names, stage: stage.names_after(names), self.stages[:index], self._source_names)

    def stream(self, end: int, epoch: int, quiet: bool = False) -> Generator[Chunk]:
        """The output of the first `end` stages."""
        if not end:
            yield from self.reader.chunks(epoch)
            return
        start = end - 1
        while self.stages[start].fused:
            start -= 1
        stages = [self._bound(stage, epoch) for stage in self.stages[start:end]]
        with closing(self.stream(start, epoch, quiet)) as chunks:
            if stages[0].mode is Mode.RECORD:
                yield from self.through(stages, self.stage_stats[start:end], chunks, quiet)
            else:
                results = filter(len, stages[0].stream(_StageContext(self, start, stages[0], epoch, chunks)))
                for chunk in islice(results, int(stages[0].mode is Mode.EXCHANGE)):
                    # It has seen all its input, so a misspelt name need not wait behind a wrong result.
                    stages[0].check_names(self.stage_stats[start], partial(self._names_before, start))
                    yield chunk
                yield from results

    def _bound(self, stage: Stage, epoch: int) -> Stage:
        seed = self.job.options.seed if stage.seed is None else stage.seed
        salt = salt_of(seed, stage.label.split()[0], stage.ordinal, epoch) if stage.is_random else 0
        return stage.replace(salt=salt, lossy=self.lossy, skip_errors=self.job.options.skip_errors)

    @cached_property
    def _workers(self) -> Workers:
        from tfrtool.job.workers import Workers

        return self.job.cleanup.enter_context(Workers(self.job.threads.count))

    def _in_workers(
        self, work: Callable[[Any], Any], items: Iterable[Any], must_drain: Callable[[Any], bool] | None = None
    ) -> Generator[Any]:
        from concurrent.futures import BrokenExecutor

        try:
            yield from in_order(partial(self._workers.submit, work), items, 2 * self.job.threads.count + 1, must_drain)
        except BrokenExecutor:
            raise Error(
                "a worker process died: its function crashed, exited, or was killed for want of memory"
            ) from None

    def through(
        self, stages: Sequence[Stage], stage_stats: Sequence[StageStats], chunks: Iterable[Chunk], quiet: bool
    ) -> Generator[Chunk]:
        """Run record-by-record stages on the job's threads or workers, and take in what they found in order."""
        runs_python = any(stage.runs_python for stage in stages)
        most = min((stage.max_elements for stage in stages if stage.max_elements), default=1 << 32)
        step = 1 if runs_python else most
        sent: deque[Chunk] = deque()

        def pieces() -> Iterator[Chunk]:
            for chunk in chunks:
                start = 0
                while start < len(chunk):
                    sent.append(chunk.slice(start, start + step) if start or step < len(chunk) else chunk)
                    start += len(sent[-1])
                    yield sent[-1].replace(stalled=False) if chunk.stalled and start < len(chunk) else sent[-1]

        with closing(self._outcomes(stages, pieces())) as outcomes:
            for outcome in outcomes:
                piece = sent.popleft()
                if runs_python:
                    pace = int(len(piece) * SLICE_SECONDS / max(outcome.seconds, 1e-6))
                    step = max(1, min(pace, 4 * step, most))
                if not all(map(StageStats.agrees_with, stage_stats, outcome.stage_stats)):
                    (outcome,) = self._outcomes(stages, iter([piece]), stage_stats)
                for stats, found in zip(stage_stats, outcome.stage_stats, strict=True):
                    self.take_in(stats, found, quiet)
                yield from outcome.chunks
                if outcome.error:
                    raise outcome.error

    def _outcomes(
        self, stages: Sequence[Stage], chunks: Iterator[Chunk], stage_stats: Sequence[StageStats] = ()
    ) -> Generator[applying.Outcome]:
        work = partial(applying.apply_stages, stages, earlier=stage_stats)
        if any(stage.in_workers for stage in stages):
            # Pickling moves the frames' offsets, which a Run of origins relies on.
            yield from self._in_workers(work, (chunk.with_frames(chunk.frames) for chunk in chunks), Chunk.must_drain)
        elif any(stage.runs_python for stage in stages):
            yield from map(work, chunks)
        else:
            yield from self.job.threads.map(work, chunks, Chunk.must_drain)

    def _prefer_chunks(self, size: int) -> None:
        self.job.prefer_chunks(min(size, self.memory // 64))

    def take_in(self, stats: StageStats, found: StageStats, quiet: bool) -> None:
        stats.merge(found)
        self._prefer_chunks(found.preferred_chunk_bytes)
        for topic, message in found.notes.items():
            self.job.note(message, topic)
        if found.skipped and not quiet:
            self.job.skip(found.skipped[0], len(found.skipped))


class _StageContext:
    def __init__(self, execution: Execution, index: int, stage: Stage, epoch: int, chunks: Generator[Chunk]) -> None:
        self._execution, self._index, self._stage, self._epoch, self._chunks = execution, index, stage, epoch, chunks
        self.job, self.stats, self.memory = execution.job, execution.stage_stats[index], execution.memory

    def __iter__(self) -> Iterator[Chunk]:
        return self._chunks

    def again(self, round_number: int) -> Generator[Chunk]:
        return self._execution.stream(
            self._index, salt_of(self._epoch, self._stage.ordinal, round_number) if round_number else self._epoch
        )

    def check_names(self) -> None:
        self._execution.conclude()

    def twice(self) -> tuple[Iterable[Chunk], Iterable[Chunk]]:
        before = self._execution.stages[: self._index]
        is_cheap = all(s.mode in (Mode.RECORD, Mode.COUNTING) and not s.runs_python for s in before)
        if is_cheap and self._execution.reader.is_cheap_to_replay:
            return self._chunks, self._execution.stream(self._index, self._epoch, quiet=True)
        from tfrtool.records.spool import Replay

        replay = Replay(self._chunks, self.job)
        return replay.read(), replay.read()

    def through(self, stage: Stage, chunks: Iterable[Chunk], quiet: bool = False) -> Generator[Chunk]:
        part = stage.replace(salt=self._stage.salt, lossy=self._stage.lossy, skip_errors=self._stage.skip_errors)
        return self._execution.through([part], [self.stats], chunks, quiet)


def results(plan: Plan) -> Generator[Chunk]:
    """The plan's chunks, for a caller that writes no records."""
    with Job(plan.options) as job:
        execution = Execution(plan, job, lossy=True)
        yield from execution.chunks()
        execution.finish()
