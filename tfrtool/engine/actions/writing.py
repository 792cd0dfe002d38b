"""Runs a plan into a sink."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import NamedTuple

from tfrtool.engine import cluster
from tfrtool.engine.outputs.output import Output
from tfrtool.engine.outputs.sink import Content, Sink, Written
from tfrtool.engine.outputs.text import Style
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import Execution
from tfrtool.engine.sources.files import FileReader, require_separable
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.records.names import extension
from tfrtool.records.staging import is_direct
from tfrtool.stages.base import Mode, Stage
from tfrtool.stages.order import Shuffle
from tfrtool.stages.parts import Parts
from tfrtool.stages.stacking import Stack

_OTHER_FORMATS = {".csv": "to-csv", ".tsv": "to-csv", ".parquet": "to-parquet"}


class Writing(NamedTuple):
    """A plan that ends in what its sink takes."""

    plan: Plan
    output: Output
    content: Content
    parts: Parts | None


def prepare(plan: Plan, output: Output, last: Stage | None = None, parts: Parts | None = None) -> Writing:
    """`last` renders records as another format. Without it they are written as the output's name says."""
    named = extension(output.path or "")
    if last is None and named in (".json", ".jsonl"):
        last = Style().stage()
    if last is None and named in _OTHER_FORMATS:
        raise UsageError(
            f"{output.path} would hold records, not what its name says; use `tfrtool {_OTHER_FORMATS[named]}`"
        )
    if not (output.path and is_direct(output.path)):
        require_finite(plan.properties, "writing a file")
    if output.is_per_input and not plan.properties.by_file:
        raise UsageError("records don't keep to their files here, so there can't be a file for each input; use -o FILE")
    if output.skip_existing:
        require_separable(plan, plan.stages, "--skip-existing")
    is_shuffled = bool(plan.stages) and isinstance(plan.stages[-1], Shuffle)
    if is_shuffled and not (last or parts or plan.properties.depth):
        plan = plan._replace(stages=(*plan.stages[:-1], plan.stages[-1].replace(keeps_origins=False)))
    if plan.properties.depth and not (last and last.mode is Mode.RECORD and not parts):
        plan = plan.then(Stack())
    for stage in filter(None, [parts.stage if parts else None, last]):
        plan = plan.then(stage)
    content = Content(last.suffix, last.is_styled, last.is_binary) if last else Content()
    content = content._replace(is_imported=plan.source.is_foreign, is_shuffled=is_shuffled)
    return Writing(plan, output, content, parts)


def write(writing: Writing) -> list[Written]:
    plan, output, content, parts = writing
    if cluster.is_asked(plan.options):
        from tfrtool.engine.cluster.writing import write as write_on_ray

        return write_on_ray(writing)
    with Job(plan.options) as job, Sink(output, content, parts, job) as sink:
        execution = Execution(plan, job, lossy=content.suffix is not None)
        paths = sink.admit(execution.reader.inputs)
        if output.skip_existing and isinstance(execution.reader, FileReader):
            execution.reader.numbers = list(paths)
            sink.on_file_done = partial(_commit_so_far, execution, sink)
        sink.route(paths, execution.reader.inputs)
        with closing(execution.chunks()) as chunks:
            for chunk in chunks:
                sink.write(chunk)
        execution.finish()
        return sink.commit(sink.close())


def _commit_so_far(execution: Execution, sink: Sink) -> None:
    if len(sink.files) == 1:  # A misspelt name must not leave outputs that the next run would keep.
        execution.conclude()
    sink.commit_closed()
