"""Starts the tasks for the shares of a job, and merges what they report into the job on the driver."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ray

from tfrtool.engine.plan import Source, SourceReader
from tfrtool.engine.runner import Execution
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.job import Job, Options
from tfrtool.run.cluster.blocks import Block, Blocks, sampled_keys
from tfrtool.run.cluster.connection import Tasks
from tfrtool.run.cluster.spans import Span
from tfrtool.run.cluster.task import Assignment, Findings, Setting, TaskStats, run_part, store_part
from tfrtool.types.feature_type import Types


class Owner:
    """A stage of the job on the driver. It receives what its steps see in the tasks."""

    def __init__(self, stage: Stage, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        self.stage, self.stats, self.other_names = stage, stats, other_names
        self.reports: list[Any] = []

    def for_task(self) -> TaskStats:
        checks_names = self.stage.is_exchange and not self.stage.has_exchange
        return TaskStats(self.stats, self.other_names() if checks_names else None)

    def take_in(self, found: TaskStats) -> None:
        if clash := self.stage.clash_between(self.stats, found):
            raise clash
        self.stats.merge(found)
        self.reports += found.reports


class Share(NamedTuple):
    """One partition of a flow, as the work that will give it: a source, and stages that have yet to run."""

    execution: Execution  # The plan that the source belongs to, on the driver.
    source: Source
    stages: tuple[Stage, ...] = ()
    owners: tuple[Owner, ...] = ()

    def then(self, stage: Stage, owner: Owner) -> Share:
        return self._replace(stages=(*self.stages, stage), owners=(*self.owners, owner))

    @property
    def stored(self) -> Blocks | None:
        """The source, if it is blocks that no stage follows. Their number of elements is then the share's."""
        return self.source if isinstance(self.source, Blocks) and not self.stages else None

    def assignment(self) -> Assignment:
        stats = {owner: owner.for_task() for owner in dict.fromkeys(self.owners)}
        return Assignment(self.source, self.stages, [stats[owner] for owner in self.owners], self.execution.memory)


class ReadByTask(SourceReader):
    """Takes the place of a reader on the driver, if one task reads the whole source and makes its checks."""

    def __init__(self, reader: SourceReader) -> None:
        self.inputs, self._reader = reader.inputs, reader
        self.types: list[Types] = []

    def names(self) -> set[str]:
        return self._reader.names()

    def types_of_plans(self) -> list[Types]:
        return self.types


def setting_for(job: Job, lossy: bool, tasks: Tasks) -> Any:
    """Put the settings that all tasks share in Ray's object store, and return the reference."""
    options = job.options._replace(jobs=1, rules=(), schema=None, reporter=Options().reporter, searches=None)
    return ray.put(Setting(options, lossy, job.paths, os.getcwd(), job.chunk_bytes, tasks.stop_name))


class Dispatcher:
    """Runs shares in Ray tasks. Their results must be taken in the order of the records, as a local run has them."""

    def __init__(self, job: Job, tasks: Tasks) -> None:
        self.job, self.tasks = job, tasks
        self._settings: dict[Execution, Any] = {}

    def setting(self, execution: Execution) -> Any:
        if execution not in self._settings:
            self._settings[execution] = setting_for(execution.job, execution.lossy, self.tasks)
        return self._settings[execution]

    def start(self, share: Share, work: Callable[[Execution], Any]) -> Any:
        return self.tasks.start(run_part, self.setting(share.execution), share.assignment(), work)

    def result(self, share: Share, ref: Any) -> Any:
        result, findings = ray.get(ref)
        self.tasks.done(ref)
        self.take_in(share, findings)
        return result

    def results(self, shares: Sequence[Share], work: Callable[[Execution], Any]) -> Iterator[Any]:
        """Run `work` in a task for each share, and yield the results in order."""
        refs = [self.start(share, work) for share in shares][::-1]
        for share in shares:
            yield self.result(share, refs.pop())

    def start_storing(self, share: Share, describe: Callable[[list[Any]], Any] = sampled_keys) -> Any:
        setting = self.setting(share.execution)
        return self.tasks.start(store_part, setting, share.assignment(), describe, num_returns="streaming")

    def blocks(self, task: Any) -> tuple[list[Block], Findings]:
        """Wait for a task that `start_storing` started. The caller passes the findings to `take_in`."""
        *refs, last = task
        self.tasks.done(task)
        facts, findings = ray.get(last)
        return [Block(ref, *found) for ref, found in zip(refs, facts, strict=True)], findings

    def stored(self, shares: Sequence[Share], describe: Callable[[list[Any]], Any] = sampled_keys) -> list[list[Block]]:
        """Run the shares, and return the blocks of each. Each block's `samples` are what `describe` makes of it."""
        tasks, results = [self.start_storing(share, describe) for share in shares], []
        for share, task in zip(shares, tasks, strict=True):
            blocks, findings = self.blocks(task)
            self.take_in(share, findings)
            results.append(blocks)
        return results

    def take_in(self, share: Share, findings: Findings) -> None:
        """Pass a task's warnings on to the user, and merge what its stages saw."""
        for is_warning, message, topic in findings.messages:
            (self.job.warn if is_warning else self.job.note)(message, topic)
        self.job.skip(*findings.skipped)
        self.job.why_not_in_place = self.job.why_not_in_place or findings.why_not_in_place
        for owner, found in dict(zip(share.owners, findings.stage_stats, strict=True)).items():
            owner.take_in(found)
        reader, advance = share.execution.reader, self.job.options.reporter.advance
        if isinstance(reader, ReadByTask) and findings.types_of_plans:
            reader.types = findings.types_of_plans
        for number, (compression, records) in findings.files.items():
            item = reader.inputs[number]
            item.compression, item.records = compression, records
            advance(item.size or 0)
        if isinstance(share.source, Span):
            advance(share.source.stop - share.source.start)
