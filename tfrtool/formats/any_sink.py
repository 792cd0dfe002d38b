"""Sinks that are given records, whatever format they write, for jobs with two outputs, such as `repair --rejects`."""

from __future__ import annotations

import os
from collections.abc import Generator

from tfrtool.catalog.manifest import Written
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.spool import Spool
from tfrtool.containers import format_to_import
from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.runner import running
from tfrtool.errors import UsageError
from tfrtool.formats.preparing import prepare
from tfrtool.job import Job, Options
from tfrtool.run.output.format import Content, check_name
from tfrtool.run.output.options import Output
from tfrtool.run.output.sink import Sink
from tfrtool.run.output.unknown_fields import may_drop_unknown_fields
from tfrtool.storage.devices import is_null
from tfrtool.storage.staging import Staging
from tfrtool.types.feature_type import Types


class _Held(Source, SourceReader):
    """Records of a plan that wait in a temporary file."""

    is_cheap_to_replay = True

    def __init__(self, origin: Plan, job: Job) -> None:
        self._origin, self._spool, self.label = origin, Spool[Chunk](job), origin.source.label
        self._positions: list[int] = []
        job.cleanup.callback(self._spool.close)

    def add(self, chunk: Chunk) -> None:
        self._positions.append(self._spool.add(chunk))

    def types(self, options: Options) -> Types:
        return self._origin.types()

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return self

    def chunks(self, epoch: int) -> Generator[Chunk]:
        yield from map(self._spool.load, self._positions)


class _EncodingSink(Sink):
    """Holds the records that it is given, and on closing writes them in the format that the output is named as."""

    def __init__(self, output: Output, plan: Plan, job: Job, staging: Staging | None) -> None:
        self._held = _Held(plan, job)
        options = job.options._replace(skip_errors=False, schema=None)
        self._job_plan = prepare(Plan(self._held, options=options), output)
        super().__init__(output, self._job_plan.content, None, job, staging)

    def write(self, chunk: Chunk) -> None:
        self._held.add(chunk)

    def close(self) -> list[Written]:
        lossy = may_drop_unknown_fields((), self.content.format, self.output.path)
        with running(self._job_plan.plan, lossy) as execution:
            for chunk in execution.chunks():
                super().write(chunk)
            execution.finish()
            return super().close()


def sink_for(output: Output, plan: Plan, job: Job, staging: Staging | None = None) -> Sink:
    """The sink that writes some of a plan's records to this output."""
    if format_to_import(output.path or ""):
        return _EncodingSink(output, plan, job, staging)
    check_name(output.path, "TFRecord")
    return Sink(output, Content(is_imported=plan.source.is_foreign), None, job, staging)


def require_other_name(output: Output, rejects: Output) -> None:
    if os.path.normpath(rejects.path or "") == os.path.normpath(output.path or "") and not is_null(output.path or ""):
        raise UsageError("-o and --rejects need different names")
