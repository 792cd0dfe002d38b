"""Verifies files in Ray tasks."""

from __future__ import annotations

from collections.abc import Generator, Mapping

import ray

from tfrtool.checks import file_pass
from tfrtool.checks.report import FileReport
from tfrtool.job import Job
from tfrtool.run.cluster.connection import RETRIES, connected, copied
from tfrtool.run.cluster.driver import require_files, setting_for, task_batches
from tfrtool.run.cluster.task import Setting, job_for
from tfrtool.storage.inputs import Input, total_size


def _check(setting: Setting, inputs: Mapping[int, Input], pass_: file_pass.Pass) -> list[FileReport]:
    """The Ray task that verifies some files. A network fault is a finding here, so Ray would not retry it."""
    with job_for(setting) as job:
        reports = dict(zip(inputs, file_pass.check_files(inputs, job, pass_), strict=True))
        for _ in range(RETRIES):
            again = {n: Input(inputs[n].name, info=inputs[n].info) for n in inputs if reports[n].had_network_fault}
            reports.update(zip(again, file_pass.check_files(again, job, pass_), strict=True))
        return list(reports.values())


def check_files(found: Mapping[int, Input], job: Job, pass_: file_pass.Pass) -> Generator[FileReport]:
    """Verify the files in Ray tasks, and yield a report for each, in order."""
    require_files(list(found.values()))
    with connected(job.options) as tasks:
        setting, batches = setting_for(job, lossy=True, tasks=tasks), task_batches(found)
        for batch, ref in [(batch, tasks.start(_check, setting, batch, pass_)) for batch in batches]:
            yield from copied(ray.get(ref))
            tasks.done(ref)
            job.options.reporter.advance(total_size(list(batch.values())) or 0)
