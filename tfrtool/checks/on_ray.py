"""Verifies files in Ray tasks."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from functools import cached_property
from typing import Any

from tfrtool.checks import file_pass
from tfrtool.checks.imported_files import ImportedFiles
from tfrtool.checks.key_sort import KeySort
from tfrtool.checks.report import FileReport
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.imported import Imported
from tfrtool.job import Job
from tfrtool.run.cluster.blocks import Block, Blocks, block_bytes, packed, sampled_keys, size_of
from tfrtool.run.cluster.connection import RETRIES, connected, copied
from tfrtool.run.cluster.driver import require_files, task_batches
from tfrtool.run.cluster.flow import RayFlow
from tfrtool.run.cluster.shares import Dispatcher, Share, setting_for
from tfrtool.run.cluster.task import Setting, job_for
from tfrtool.storage.inputs import Input, total_size


def _reports(inputs: Mapping[int, Input], job: Job, pass_: file_pass.Pass) -> list[FileReport]:
    """Verify some files. A network fault is a finding here, so Ray would not retry it."""
    reports = dict(zip(inputs, file_pass.check_files(inputs, job, pass_), strict=True))
    for _ in range(0 if pass_.imported else RETRIES):
        again = {n: Input(inputs[n].name, info=inputs[n].info) for n in inputs if reports[n].had_network_fault}
        reports.update(zip(again, file_pass.check_files(again, job, pass_), strict=True))
    return list(reports.values())


def _check(
    setting: Setting, inputs: Mapping[int, Input], pass_: file_pass.Pass, source: Imported | None
) -> Iterator[Any]:
    """The Ray task that verifies some files, and yields blocks of the rows that the checks sort, as `store_part` does.

    Its findings are the reports, and for each block the number of its check.
    """
    with job_for(setting) as job:
        imported = ImportedFiles(source, list(inputs.values()), job) if source else None
        reports = _reports(inputs, job, pass_._replace(imported=imported))
        facts, numbers = [], []
        for number, parts in enumerate(zip(*(report.checks for report in reports), strict=True)):
            rows = (batch for part in parts if part.sort for batch in part.sort.take())
            for block in packed(rows, block_bytes(job.options.memory)):
                facts.append((sum(map(len, block)), sum(map(size_of, block)), sampled_keys(block)))
                numbers.append(number)
                yield block
        yield facts, (reports, numbers)


class Cluster:
    """The connection to Ray for one run of `verify`. It stays open until the job ends."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self._job, self._job.cleanup.enter_context(connected(self._job.options)))

    def check_files(self, found: Mapping[int, Input], job: Job, pass_: file_pass.Pass) -> Generator[FileReport]:
        """Verify the files in Ray tasks, and yield a report for each, in order."""
        require_files(list(found.values()))
        tasks, source = self._dispatcher.tasks, pass_.imported and pass_.imported.source
        setting, sent = setting_for(job, lossy=True, tasks=tasks), pass_._replace(imported=None)
        batches = [dict(found)] if source else task_batches(found)  # An importer studies all its files together.
        started = [tasks.start(_check, setting, batch, sent, source, num_returns="streaming") for batch in batches]
        blocks_by_check: list[list[Block]] = [[] for _ in pass_.checks]
        for check, blocks in zip(pass_.checks, blocks_by_check, strict=True):
            if isinstance(check.sort, KeySort):
                execution = Execution(Plan(Blocks([])), job, lossy=True)
                check.sort.flows.append(RayFlow(self._dispatcher, execution, [Share(execution, Blocks(blocks))]))
        for batch, task in zip(batches, started, strict=True):
            blocks, findings = self._dispatcher.blocks(task)
            reports, numbers = copied(findings)
            for number, block in zip(numbers, blocks, strict=True):
                blocks_by_check[number].append(block)
            job.options.reporter.advance(total_size(list(batch.values())) or 0)
            yield from reports
