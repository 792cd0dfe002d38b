"""What runs inside a Ray task. A task's result depends only on its arguments, so Ray can safely retry it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import ray

from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.files import FileReader, Files
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.job import Job, Options, Reporter
from tfrtool.run.cluster.blocks import block_bytes, packed, reuse_memory, size_of
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import Types


class Setting(NamedTuple):
    """The options and facts that all of a job's tasks share."""

    options: Options
    lossy: bool
    paths: list[str]
    folder: str  # The driver's working folder, which relative paths start from.
    chunk_bytes: int
    stop_name: str  # Once an actor of this name exists, the job has failed.


class Findings(NamedTuple):
    """What a task reports to the driver besides its result: warnings, skipped records, and what its stages saw."""

    messages: list[tuple[bool, str, Any]]
    skipped: tuple[str, int, int]
    stage_stats: list[TaskStats]
    files: dict[int, tuple[str | None, int | None]]  # Each file's compression, and its count if it was read to the end.
    why_not_in_place: str
    types_of_plans: list[Types]  # If the source is whole, and learns its types.


class _StopWatcher(Reporter):
    """Ends its task with an error if the job has failed. It looks as the task reads, at most once a second."""

    def __init__(self, name: str) -> None:
        self._name, self._next_look = name, 0.0

    def advance(self, size: int) -> None:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 1
            with suppress(ValueError):  # There is no such actor.
                ray.get_actor(self._name)
                raise Error("the job has failed elsewhere")


class _Listener(Job):
    """A job that collects its warnings and notes for the driver, instead of printing them."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting.options._replace(reporter=_StopWatcher(setting.stop_name)))
        self.paths, self.chunk_bytes = setting.paths, setting.chunk_bytes
        self.messages: dict[Any, tuple[bool, str, Any]] = {}

    def warn(self, message: str, topic: Any = None) -> None:
        self.messages.setdefault(topic or message, (True, message, topic))

    def note(self, message: str, topic: Any = None) -> None:
        self.messages.setdefault(topic or message, (False, message, topic))


@contextmanager
def job_for(setting: Setting) -> Iterator[_Listener]:
    reuse_memory()
    with suppress(OSError):  # Then only a relative path fails, with its own message.
        os.chdir(setting.folder)
    with _Listener(setting) as job:
        job.options.reporter.advance(0)
        yield job


class SomeFiles(Source):
    """The source for one task: its share of the job's files, by their numbers in the whole job."""

    def __init__(self, files: Files, inputs: Mapping[int, Input]) -> None:
        self.files, self.inputs = files.replace(patterns=[], own_output=None), inputs

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return FileReader(self.files, job, repeated, self.inputs)


class WholeSource(Source):
    """A source that can't be divided. Its one task finds the inputs again, and makes the source's final checks."""

    def __init__(self, source: Source, learns_types: bool) -> None:
        self.source, self.learns_types = source, learns_types

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        job.paths.clear()
        return self.source.open(job, repeated, lossy)


class TaskStats(StageStats):
    """What one stage sees in a task. It starts with what the stage saw in earlier rounds."""

    def __init__(self, earlier: StageStats, other_names: set[str] | None) -> None:
        super().__init__(earlier.kinds)
        self.names, self.sightings = set(earlier.names), set(earlier.sightings)
        self.other_names = other_names  # For a stage that checks names while it runs.
        self.reports: list[Any] = []  # For `Flow.reports`.


class Assignment(NamedTuple):
    """A source and the stages that a task runs on it. The steps of one exchange have the same stats."""

    source: Source
    stages: tuple[Stage, ...]
    stage_stats: list[TaskStats]
    memory: int  # For each share.


class TaskExecution(Execution):
    """Runs stages that the driver has already optimised and given their types."""

    # Where chunks end must not depend on the clock, because Ray rebuilds a lost block by running its task again.
    task_seconds = 1e9

    def __init__(self, assignment: Assignment, job: Job, lossy: bool) -> None:
        repeated = any(stage.repeats for stage in assignment.stages)
        super().__init__(Plan(assignment.source, (), job.options), job, lossy, repeated)
        self.stages, self.memory, self._stats = assignment.stages, assignment.memory, assignment.stage_stats
        self.stage_stats = list(self._stats)

    @cached_property
    def reader(self) -> SourceReader:
        return self.source.open(self.job, self._repeated, self.lossy)

    def names_before(self, index: int) -> set[str]:
        return self._stats[index].other_names or super().names_before(index)


def _findings(job: _Listener, execution: TaskExecution, assignment: Assignment) -> Findings:
    reader, source, types = execution.reader, assignment.source, []
    if isinstance(source, WholeSource):
        reader.conclude()
        types = reader.types_of_plans() if source.learns_types else []
    inputs = reader.by_number if isinstance(reader, FileReader) else dict(enumerate(reader.inputs))
    skipped = job.first_skipped, job.skipped_records, job.skipped_bytes
    files = {number: (item.compression, item.records) for number, item in inputs.items()}
    return Findings(list(job.messages.values()), skipped, assignment.stage_stats, files, job.why_not_in_place, types)


def run_part(setting: Setting, assignment: Assignment, work: Callable[[Execution], Any]) -> tuple[Any, Findings]:
    """The Ray task that returns `work(execution)` with the task's findings."""
    with job_for(setting) as job, closing(TaskExecution(assignment, job, setting.lossy)) as execution:
        result = work(execution)
        execution.close()
        return result, _findings(job, execution, assignment)


def store_part(setting: Setting, assignment: Assignment, describe: Callable[[list[Any]], Any]) -> Iterator[Any]:
    """The Ray task that yields its output as blocks.

    The last item has the task's findings, after each block's number of elements, size and `describe(block)`.
    """
    with job_for(setting) as job, closing(TaskExecution(assignment, job, setting.lossy)) as execution:
        facts = []
        for block in packed(execution.chunks(), block_bytes(job.options.memory)):
            facts.append((sum(map(len, block)), sum(map(size_of, block)), describe(block)))
            yield block
            del block
        yield facts, _findings(job, execution, assignment)
