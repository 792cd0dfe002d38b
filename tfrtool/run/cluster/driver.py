"""The coordinating side of a job on Ray: it lists the inputs, starts the tasks, and merges what they report."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from copy import copy
from typing import Any

import ray

from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import Execution, running
from tfrtool.engine.sources.files import Files, require_separable
from tfrtool.engine.stage import Stage, with_settled
from tfrtool.errors import UsageError
from tfrtool.job import Job, Options, Reporter
from tfrtool.run.cluster.connection import Tasks, connected
from tfrtool.run.cluster.joining import SharedTable, with_joins_as_stages
from tfrtool.run.cluster.task import Findings, Setting, SomeFiles, run_part
from tfrtool.stages.join.source import RightReader
from tfrtool.storage.inputs import Input, total_size

TASK_BYTES = 1 << 26  # Small files share a task, up to this.


def setting_for(job: Job, lossy: bool, tasks: Tasks) -> Any:
    """Put the settings that all tasks share in Ray's object store, and return the reference."""
    options = job.options._replace(jobs=1, rules=(), reporter=Options().reporter, searches=None)
    return ray.put(Setting(options, lossy, job.paths, os.getcwd(), job.chunk_bytes, tasks.stop_name))


def require_files(inputs: Sequence[Input]) -> None:
    for item in inputs:
        if item.size is None and item.exists:
            raise UsageError(f"Ray needs files that every node can read, and {item.path} is a pipe")


def task_batches(inputs: Mapping[int, Input]) -> list[dict[int, Input]]:
    """Group consecutive files into one batch for each task. Batches are small enough to keep every core busy."""
    cores = int(ray.cluster_resources().get("CPU", 1))
    enough = min(TASK_BYTES, sum(item.size or 0 for item in inputs.values()) // (8 * cores))
    batches: list[dict[int, Input]] = []
    size = enough
    for number, item in inputs.items():
        if size >= enough or len(batches[-1]) >= 256:
            batches.append({})
            size = 0
        batches[-1][number] = item
        size += item.size or 0
    return batches


class _Silent(Reporter):
    """For records that a task will read again, and report on."""

    def warn(self, message: str) -> None:
        pass


class Driver:
    """Context manager that runs a plan on Ray.

    Each task processes its own files, so a stage that needs records from all files is rejected. `is_shared(stage)`
    exempts the stages that the caller distributes itself: the global shuffle, and an encoder that needs the whole
    stream. The driver itself reads the right side of a join, and sends it to the tasks as a hash table.
    """

    def __init__(self, plan: Plan, lossy: bool, is_shared: Callable[[Stage], bool] = lambda stage: False) -> None:
        plan, self._joins = with_joins_as_stages(plan)
        stages = tuple(stage.for_remote() for stage in plan.stages)
        require_separable(plan, (stage for stage in stages if not is_shared(stage)), "--engine ray")
        self.plan = plan._replace(stages=stages, options=plan.options._replace(engine="local", rules=()))
        self.lossy, self.exits = lossy, ExitStack()

    def __enter__(self) -> Driver:
        with ExitStack() as stack:
            self.execution = stack.enter_context(running(self.plan, self.lossy))
            self.job = self.execution.job
            self.inputs = self.execution.reader.inputs
            require_files(self.inputs)
            share = self.job.options.memory // max(1, len(self._joins))
            self._right_sides = {at: RightReader(join, self.job, share, self.lossy) for at, join in self._joins.items()}
            self.all_inputs = [*self.inputs, *(item for right in self._right_sides.values() for item in right.inputs)]
            self.exits = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self.exits.__exit__(*failure)

    def connect(self) -> None:
        """Connect to Ray. Clean-ups that were added to `exits` before this call run after Ray's tasks have stopped."""
        joins = {at: right.hash_join() for at, right in self._right_sides.items()}
        stages = [joins.get(at, stage) for at, stage in enumerate(self.plan.stages)]
        for at in range(len(stages)):
            if (stage := stages[at]).looks_ahead and not stage.is_noop:
                stages[at] = self._after_looking_ahead(stage, stages[:at])
                if stage.learns_types:  # The later stages have been waiting for the types of its results.
                    stages = list(with_settled(stages, at, stages[at]))
        self.tasks = self.exits.enter_context(connected(self.plan.options))
        self.setting = setting_for(self.job, self.lossy, self.tasks)
        for at, join in joins.items():
            assert join.table is not None
            stages[at] = join.replace(table=SharedTable(join.table()))
        self.plan = self.plan._replace(stages=tuple(stages))
        self.execution.stages = self.plan.stages

    def _after_looking_ahead(self, stage: Stage, earlier: Sequence[Stage]) -> Stage:
        """Show the stage the start of the whole job's data. Left to itself, each task would look at its own files."""
        assert isinstance(self.plan.source, Files)
        source = SomeFiles(self.plan.source, {n: copy(item) for n, item in enumerate(self.inputs)})
        plan = Plan(source, tuple(earlier), self.plan.options._replace(reporter=_Silent()))
        with Job(plan.options) as job, closing(Execution(plan, job, self.lossy)) as execution:
            job.paths = self.job.paths
            return stage.after_looking_at(execution.chunks())

    def sources(self, numbers: Sequence[int] | None = None) -> list[SomeFiles]:
        """A source for each task, which together cover the inputs with these numbers, or all inputs."""
        assert isinstance(self.plan.source, Files)
        inputs = {number: self.inputs[number] for number in (range(len(self.inputs)) if numbers is None else numbers)}
        self.job.options.reporter.expect(total_size(list(inputs.values())))
        return [SomeFiles(self.plan.source, batch) for batch in task_batches(inputs)]

    def over_files(self, work: Callable[[Execution], Any]) -> Iterator[Any]:
        """Run `work` in a task for each batch of files, and yield the results in the order of the files."""
        self.connect()
        refs = [self.tasks.start(run_part, self.setting, source, self.plan.stages, work) for source in self.sources()]
        refs.reverse()
        while refs:
            yield self.result(refs.pop())

    def result(self, ref: Any, first_stage: int = 0) -> Any:
        result, findings = ray.get(ref)
        self.tasks.done(ref)
        self.take_in(findings, first_stage)
        return result

    def take_in(self, findings: Findings, first_stage: int = 0) -> None:
        """Pass a task's warnings on to the user, and merge what its stages saw. Its stages start at `first_stage`."""
        for is_warning, message, topic in findings.messages:
            (self.job.warn if is_warning else self.job.note)(message, topic)
        self.job.skip(*findings.skipped)
        stages, stage_stats = self.execution.stages[first_stage:], self.execution.stage_stats[first_stage:]
        for stage, stats, found in zip(stages, stage_stats, findings.stage_stats, strict=False):
            if clash := stage.clash_between(stats, found):
                raise clash
            stats.merge(found)
        for number, (compression, records) in findings.files.items():
            self.inputs[number].compression, self.inputs[number].records = compression, records
            self.job.options.reporter.advance(self.inputs[number].size or 0)

    def conclude(self) -> Sequence[Input]:
        self.execution.finish()
        return self.inputs
