"""Writes the records that stages such as `dedup` remove, in the same commit as the job's output."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfrtool.engine.plan import Plan
from tfrtool.engine.runner import Execution
from tfrtool.errors import UsageError
from tfrtool.formats.any_sink import require_other_name, sink_for
from tfrtool.run.output.options import output_of
from tfrtool.run.output.sink import Sink
from tfrtool.storage.staging import identity_of, is_direct


@contextmanager
def writing_rejects(plan: Plan, execution: Execution, kept: Sink) -> Iterator[None]:
    """Open a sink for each stage that has `rejects`, and close them once the plan has run."""
    job, inputs, sinks = execution.job, execution.reader.inputs, []
    for path, before in plan.rejects():
        output = output_of(path, {"sync": kept.output.sync, "force": kept.output.force})
        require_other_name(kept.output, output)
        if output.is_per_input:
            raise UsageError(f"--rejects takes the name of a file, and {path} is that of a folder")
        if identity_of(path) in {item.identity for item in inputs} - {None}:
            raise UsageError(f"{path} is an input, which --rejects may not replace")
        sink = sink_for(output._replace(stored=kept.output.stored), before, job, kept.staging)
        sink.open(inputs)
        job.rejects[path] = sink.write
        sinks.append((sink, before))
    yield
    for sink, before in sinks:
        written = sink.close()
        sink.state_types(before.types)
        if is_direct(kept.output.path or ""):  # A stream has no commit to join.
            sink.commit(written)
