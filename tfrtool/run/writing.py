"""Runs a plan and writes its output to files."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

from tfrtool.catalog.manifest import Written
from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import Execution, running
from tfrtool.engine.sources.files import FileReader
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.run import cluster
from tfrtool.run.output.format import StartAgain
from tfrtool.run.output.sink import Sink
from tfrtool.run.output.unknown_fields import may_drop_unknown_fields
from tfrtool.run.output.write_plan import WritePlan
from tfrtool.storage.staging import identity_of

Beside = Callable[[Execution, Sink], AbstractContextManager[None]]
COPY_CHUNK_BYTES = 1 << 21  # A plain copy does so little to each byte that the cost of each chunk shows.


def write(write_plan: WritePlan, beside: Beside = lambda execution, sink: nullcontext()) -> list[Written]:
    """Run the job, here or on Ray, and list the files that it wrote. They appear only if the whole job succeeds.

    `beside` gives a context in which the records are written, and which may add other files to the sink's commit.
    """
    plan, output, hasty_encoder = write_plan.plan, write_plan.output, write_plan.content.hasty_encoder
    if plan.source.is_foreign and output.path and not output.is_per_input:
        _protect_folder(plan, output.path)
    if cluster.is_asked(plan.options):
        from tfrtool.run.cluster.writing import write as write_on_ray

        return write_on_ray(write_plan, beside)
    if hasty_encoder:
        with suppress(StartAgain):
            hasty_plan = plan._replace(stages=(*plan.stages[:-1], hasty_encoder))
            return _write_here(write_plan._replace(plan=hasty_plan), beside)
    return _write_here(write_plan, beside)


def _write_here(write_plan: WritePlan, beside: Beside) -> list[Written]:
    plan, output, content, parts = write_plan
    lossy = may_drop_unknown_fields(plan.stages, content.format, output.path)
    with running(plan, lossy) as execution, Sink(output, content, parts, execution.job) as sink:
        if not execution.stages:
            execution.job.prefer_chunks(COPY_CHUNK_BYTES)
        with beside(execution, sink):
            paths = sink.admit(execution.reader.inputs)
            if output.skip_existing and isinstance(execution.reader, FileReader):
                execution.reader.numbers = list(paths)
                sink.on_file_done = partial(_commit_so_far, execution, sink, plan.is_copy)
            sink.route(paths, execution.reader.inputs)
            for chunk in execution.chunks():
                sink.write(chunk)
                del chunk  # It may be huge, so it must not stay alive while the next one is made.
            execution.finish()
        written = sink.close()
        sink.state_types(execution.types, plan.is_copy)
        return sink.commit(written)


def _protect_folder(plan: Plan, path: str) -> None:
    """Refuse to replace any file of a data set that is a whole folder. The sink knows only the file that marks it."""
    if any(getattr(source, "marker", "") for source in plan.sources()) and (identity := identity_of(path)):
        with Job(plan.options._replace(engine="local")) as job:
            if any(item.identity == identity for item in plan.source.named_inputs(job)):
                raise UsageError(f"{path} is an input, which a conversion may not replace")


def _commit_so_far(execution: Execution, sink: Sink, is_copy: bool) -> None:
    if len(sink.files) == 1:  # Check names first: a misspelt one must not leave outputs that the next run would keep.
        execution.conclude()
    sink.state_types(execution.types, is_copy)
    sink.commit_closed()
