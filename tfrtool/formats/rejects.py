"""Writes the records that stages such as `dedup` remove, in the same commit as the job's output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tfrtool.catalog.manifest import Written
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import Execution
from tfrtool.errors import UsageError
from tfrtool.formats.any_sink import require_other_name, sink_for
from tfrtool.run import cluster
from tfrtool.run.output.options import Output, output_of
from tfrtool.run.output.sink import Sink
from tfrtool.storage.staging import Handover, identity_of, is_direct, sweep
from tfrtool.storage.stores import storage_for


def _staged(
    output: Output, before: Plan, prefix: str, is_private: bool, chunks: Iterator[Chunk], partition: Partition
) -> Iterator[tuple[list[Written], Handover]]:
    """Inside a Ray task: write the records under temporary names, and hand those files over to the driver."""
    with sink_for(output, before, partition.job) as sink:
        sink.staging.prefix, sink.staging.is_private = prefix, is_private
        sink.route({}, {})
        for chunk in chunks:
            sink.write(chunk)
        staged = sink.close(), sink.staging.hand_over()
    yield staged


class _Rejects:
    """The file for one stage's removed records. `before` is the plan of that stage's input."""

    def __init__(self, output: Output, before: Plan, execution: Execution, kept: Sink, in_task: bool) -> None:
        self._before, self._in_task = before, in_task
        self._sink = sink_for(output, before, execution.job, kept.staging)
        self._sink.admit(execution.reader.inputs)
        self._from_task: list[Written] | None = None
        if not in_task:
            self._sink.route({}, {})

    def write(self, flow: Flow) -> None:
        if self._in_task:
            self._from_task = self._write_in_task(flow)
        else:
            for chunk in flow.collect():
                self._sink.write(chunk)

    def _write_in_task(self, flow: Flow) -> list[Written]:
        from tfrtool.run.cluster.driver import for_tasks

        sink, path = self._sink, self._sink.output.path or ""
        prefix = f"{sink.staging.prefix}{os.urandom(4).hex()}-"
        sink.job.cleanup.callback(sweep, [os.path.dirname(storage_for(path).resolved(path))], prefix)
        stage = partial(_staged, sink.output, for_tasks(self._before), prefix, sink.staging.is_private)
        ((written, files),) = flow.in_one_partition().each(stage).collect()
        for target in sink.staging.adopt(files):
            sink.expect_types(target)
        sink.stake(written)
        return list(written)

    def close(self, commits: bool) -> None:
        if self._in_task and not self._from_task:  # The stage never ran, so the file is empty.
            self._sink.route({}, {})
        written = self._from_task or self._sink.close()
        self._sink.state_types(self._before.types)
        if commits:
            self._sink.commit(written)


@contextmanager
def writing_rejects(plan: Plan, execution: Execution, kept: Sink) -> Iterator[None]:
    """Open a file for each stage that has `rejects`, and close them once the plan has run."""
    files = []
    for path, before in plan.rejects():
        output = output_of(path, {"sync": kept.output.sync, "force": kept.output.force})
        require_other_name(kept.output, output)
        if output.is_per_input:
            raise UsageError(f"--rejects takes the name of a file, and {path} is that of a folder")
        if identity_of(path) in {item.identity for item in execution.reader.inputs} - {None}:
            raise UsageError(f"{path} is an input, which --rejects may not replace")
        in_task = cluster.is_asked(plan.options) and not is_direct(path)
        files.append(_Rejects(output._replace(stored=kept.output.stored), before, execution, kept, in_task))
        execution.job.rejects[path] = files[-1].write
    yield
    for file in files:
        file.close(commits=is_direct(kept.output.path or ""))  # A stream has no commit to join.
