"""The coordinating side of a job on Ray: it divides the inputs into shares, and takes them through the stages."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, groupby, takewhile
from typing import Any

import numpy as np
import ray

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers import TFRECORD, container_and_compression
from tfrtool.engine.flow import Partition
from tfrtool.engine.plan import Plan, Source, SourceReader, require_finite
from tfrtool.engine.runner import Execution, running, with_settings
from tfrtool.engine.sources.file_order import shuffled_files
from tfrtool.engine.sources.files import FileReader
from tfrtool.engine.stage import Mode, Stage, StageContext, given_types, with_settled
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import DataError, FileError, UsageError
from tfrtool.job import CHUNK_BYTES, Job, Options
from tfrtool.run.cluster.connection import connected, cores
from tfrtool.run.cluster.flow import RayFlow, Step
from tfrtool.run.cluster.shares import Dispatcher, Owner, ReadByTask, Share
from tfrtool.run.cluster.spans import Division
from tfrtool.run.cluster.task import Assignment, SomeFiles, TaskExecution, WholeSource
from tfrtool.stages.learning import LearningStage
from tfrtool.storage.inputs import Input, total_size

TASK_BYTES = 1 << 26  # Small files share a task, up to this.
SPAN_CHUNKS = 16, 1024  # The least and the most that a span of a divided file holds.


def require_files(inputs: Sequence[Input]) -> None:
    for item in inputs:
        if item.size is None and item.exists:
            raise UsageError(f"Ray needs files that every node can read, and {item.path} is a pipe")


def task_batches(inputs: Mapping[int, Input]) -> list[dict[int, Input]]:
    """Group consecutive files into one batch for each task. Batches are small enough to keep every core busy."""
    enough = min(TASK_BYTES, sum(item.size or 0 for item in inputs.values()) // (8 * cores()))
    batches: list[dict[int, Input]] = []
    size = enough
    for number, item in inputs.items():
        if size >= enough or len(batches[-1]) >= 256:
            batches.append({})
            size = 0
        batches[-1][number] = item
        size += item.size or 0
    return batches


def for_tasks(plan: Plan, options: Options | None = None) -> Plan:
    """The plan, and those inside it, in the form that can be sent to another machine."""
    if plan.source.is_once:
        raise UsageError(f"Ray can't read `{plan.source.label}`, an iterator in this process; write it to a file first")
    source = plan.source.changed(plans=[for_tasks(inner) for inner in plan.source.plans])
    own = plan.options._replace(engine="local", reporter=Options().reporter, searches=None)
    return Plan(source, tuple(stage.for_remote() for stage in plan.stages), options or own)


def _can_divide(item: Input) -> bool:
    try:
        return item.part is None and container_and_compression(item) == (TFRECORD.name, "none")
    except FileError:  # The task that reads the file reports the cause.
        return False


class _InTurn(Source, SourceReader):
    """The output of several shares, for a task that looks only at the start. What their stages see is not reported."""

    def __init__(self, assignments: Sequence[Assignment]) -> None:
        self.assignments = assignments

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        self.job, self.lossy = job, lossy
        return self

    def chunks(self, epoch: int) -> Generator[Chunk]:
        for assignment in self.assignments:
            with closing(TaskExecution(assignment, self.job, self.lossy)) as execution:
                yield from execution.chunks()


def _waits_for_all_results(stage: Stage) -> bool:
    """Whether later stages need types that the stage takes from all its results."""
    return isinstance(stage, LearningStage) and stage.looks_ahead and stage.learns_types and stage.sample is None


def _until_damage(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """The chunks before any bad record. The job may stop before it, and otherwise the task that reads it fails."""
    with suppress(DataError):
        yield from chunks


def _looking_ahead(stage: Stage, context: StageContext) -> Iterator[list[Stage]]:
    context.upstream = _until_damage(context.upstream)
    first = next(context.upstream, None)
    if first or stage.is_per_file:
        context.upstream = chain([first] if first else [], context.upstream)
        yield [stage.for_any_chunk(context)]


def _first_result(execution: Execution) -> Any:
    return next(execution.chunks(), None)


def _strided(kept: slice, chunks: Iterator[Chunk], partition: Partition) -> Iterator[Chunk]:
    first = (kept.start - partition.start) % kept.step
    for chunk in chunks:
        yield chunk.take(np.arange(first, len(chunk), kept.step))
        first = (first - len(chunk)) % kept.step


class Driver:
    """Context manager that runs a plan on Ray. Call `connect`, take the shares of `flow`, and then call `conclude`."""

    def __init__(self, plan: Plan, lossy: bool) -> None:
        require_finite(plan.properties, "a job on Ray")
        self.plan = for_tasks(plan, plan.options._replace(engine="local"))
        self.lossy, self.exits = lossy, ExitStack()

    def __enter__(self) -> Driver:
        with ExitStack() as stack:
            self.execution = stack.enter_context(running(self.plan, self.lossy))
            self.job = self.execution.job
            self.inputs = self.execution.reader.inputs
            require_files(self.inputs)
            self.exits = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self.exits.__exit__(*failure)

    def connect(self) -> None:
        """Connect to Ray. Clean-ups that were added to `exits` before this call run after Ray's tasks have stopped."""
        self.dispatcher = Dispatcher(self.job, self.exits.enter_context(connected(self.plan.options)))

    def conclude(self) -> Sequence[Input]:
        self.execution.finish()
        return self.inputs

    def flow(self, end: int | None = None, files: Sequence[int] | None = None) -> RayFlow:
        """The output of the first `end` stages, or of all. Given their numbers, only those `files` are read, whole."""
        return self._flow(self.execution, end, files)

    def owner(self, index: int, execution: Execution | None = None) -> Owner:
        execution = execution or self.execution
        stage = with_settings(execution.stages[index], execution.job.options, execution.job.options.epoch, self.lossy)
        return Owner(stage, execution.stage_stats[index], partial(execution.names_before, index))

    def _flow(self, execution: Execution, end: int | None = None, files: Sequence[int] | None = None) -> RayFlow:
        # A repeat runs the source and the stages before it again, with other seeds, so they all share one task.
        undivided = max((at + 1 for at, stage in enumerate(execution.stages) if stage.repeats), default=0)
        flow = self._source_flow(execution, files, bool(undivided))
        for at in range(len(execution.stages) if end is None else end):
            flow = flow.owned_by(self.owner(at, execution))
            if files is None and at >= undivided and _waits_for_all_results(stage := flow.owner.stage):
                flow = flow.then(stage.replace(looks_ahead=False)).stored()
                execution.stages = with_settled(execution.stages, at, stage.after_running(flow.stats))
                continue
            flow = self._settled(flow, at)
            stage = flow.owner.stage
            if stage.is_noop:
                continue
            if at < undivided or (stage.takes_any_part and not stage.looks_ahead):
                flow = flow.then(stage)
            else:
                flow = self._after(stage, flow)
        return flow

    def _after(self, stage: Stage, flow: RayFlow) -> RayFlow:
        """The output of a stage for which an element's result depends on other elements."""
        kept = stage.kept_positions
        if stage.has_exchange:
            result: RayFlow = stage.exchange(flow)
            stage.check_names(flow.stats, flow.other_names)
            return flow.changed(shares=result.shares)
        if len(flow.shares) == 1:
            return flow.then(stage)
        if stage.looks_ahead and stage.can_take_any_chunk:
            helper = self._looked_ahead(stage, flow)
            return flow.through(helper) if helper and not helper.is_noop else flow
        if kept and kept.step:
            return flow.each(partial(_strided, kept), positions=True)
        if kept:
            return flow.skip(kept.start) if kept.stop is None else flow.take(kept.stop)
        if stage.mode is Mode.PER_FILE and all(isinstance(share.source, SomeFiles) for share in flow.shares):
            return flow.then(stage)
        return flow.in_one_partition().then(stage)

    def _looked_ahead(self, stage: Stage, flow: RayFlow) -> Stage | None:
        """Show the stage the start of the whole flow, in a task. Left to itself, each task would look at its share."""
        source = _InTurn([share.assignment() for share in flow.shares])
        share = Share(flow.shares[0].execution, source).then(Step(stage, partial(_looking_ahead, stage)), flow.owner)
        found, _ = ray.get(self.dispatcher.start(share, _first_result))
        return found[0] if found else None

    def _settled(self, flow: RayFlow, at: int) -> RayFlow:
        """If the stage at this index has only to look ahead, replace it in the job with one that has."""
        stage, execution = flow.owner.stage, flow.execution
        if stage.looks_ahead and stage.is_per_file and not stage.is_noop:
            settled = self._looked_ahead(stage, flow)
            assert settled
            stages = (*execution.stages[:at], settled, *execution.stages[at + 1 :])
            # The later stages may have been waiting for the types of its results.
            execution.stages = with_settled(stages, at, settled) if stage.learns_types else stages
        return flow.owned_by(self.owner(at, execution))

    def _source_flow(self, execution: Execution, files: Sequence[int] | None, is_whole: bool) -> RayFlow:
        reader, stages = execution.reader, execution.stages
        whole = Share(execution, WholeSource(execution.source, execution.source_learns_types))
        if execution.source_learns_types and any(stage.asks_for_types for stage in stages):
            arguments = execution.job.options.epoch, any(stage.stops_early for stage in stages)
            share = whole._replace(source=WholeSource(execution.source, False))
            stated, _ = ray.get(self.dispatcher.start(share, lambda task: task.reader.types_in_advance(*arguments)))
            execution.stages = given_types(stages, execution.source.types_from(stated, execution.job.options))
        # The stages that take each share as it is read, and the one after them.
        first = list(takewhile(lambda stage: stage.is_by_record or stage.mode is Mode.PER_FILE, stages))
        stops_early = len(first) < len(stages) and stages[len(first)].stops_early
        if isinstance(reader, FileReader) and reader.inputs:
            may_divide = files is None and not stops_early and all(stage.takes_any_part for stage in first)
            sources = self._file_sources(execution, reader, files, is_whole, may_divide)
            return RayFlow(self.dispatcher, execution, [Share(execution, source) for source in sources])
        is_endless = any(plan.properties.endless for plan in execution.source.plans)
        flow: Any = None if is_whole or stops_early or is_endless else reader.flow(partial(self._inner_flow, execution))
        if not flow:
            execution.reader = ReadByTask(reader)
        return RayFlow(self.dispatcher, execution, flow.shares if flow else [whole])

    def _inner_flow(self, outer: Execution, execution: Execution, owner: Stage, stats: StageStats) -> RayFlow:
        flow = self._flow(execution)
        flow = RayFlow(self.dispatcher, outer, flow.shares)
        if execution.job.paths is not outer.job.paths:  # Its files have other numbers, so it needs tasks of its own.
            flow = flow.stored()
        return flow.owned_by(Owner(owner, stats, partial(execution.names_before, len(execution.stages))))

    def _file_sources(
        self, execution: Execution, reader: FileReader, numbers: Sequence[int] | None, is_whole: bool, may_divide: bool
    ) -> list[Source]:
        files, job = reader.source, execution.job
        numbers = reader.numbers if numbers is None else numbers
        total = total_size([reader.inputs[number] for number in numbers])
        job.options.reporter.expect(total)
        if is_whole or files.interleave:
            return [SomeFiles(files, reader.by_number)]
        if files.shuffled:
            numbers = shuffled_files(list(numbers), files.seed, job.options.seed, job.options.epoch)
        inputs, divisions = {number: reader.inputs[number] for number in numbers}, {}
        if may_divide and not job.options.fix_bits and cores() > 1:
            least, most = (chunks * min(job.chunk_bytes, CHUNK_BYTES) for chunks in SPAN_CHUNKS)
            fair_share = (total or 0) // cores()
            span_bytes = max(least, min(most, fair_share // 2))
            for number, item in inputs.items():
                if (size := item.size or 0) > max(2 * least, fair_share) and _can_divide(item):
                    setting = self.dispatcher.setting(execution)
                    divisions[number] = Division(item, number, -(-size // span_bytes), setting, self.dispatcher.tasks)
        spans = {number: division.spans(files.payload) for number, division in divisions.items()}
        sources: list[Source] = []
        for is_divided, run in groupby(numbers, lambda number: bool(spans.get(number))):
            if is_divided:
                sources += [span for number in run for span in spans[number]]
            else:
                batches = task_batches({number: inputs[number] for number in run})
                sources += [SomeFiles(files.replace(shuffled=False), batch) for batch in batches]
        return sources
