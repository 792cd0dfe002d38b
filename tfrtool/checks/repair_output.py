"""The outputs of `repair`: record files, which are written as the records come, or files of another format."""

from __future__ import annotations

from collections.abc import Generator

from tfrtool.catalog.manifest import Written
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.spool import Spool
from tfrtool.containers import format_to_import
from tfrtool.engine.plan import Plan, Source, SourceReader
from tfrtool.engine.runner import running
from tfrtool.formats.preparing import prepare
from tfrtool.job import Job, Options
from tfrtool.run.output.format import Content, check_name
from tfrtool.run.output.options import Output
from tfrtool.run.output.sink import Sink
from tfrtool.run.output.unknown_fields import may_drop_unknown_fields
from tfrtool.storage.staging import Staging
from tfrtool.types.feature_type import Types


class _Held(Source, SourceReader):
    """Records of another source that wait in a temporary file."""

    is_cheap_to_replay = True

    def __init__(self, origin: Source, job: Job) -> None:
        self._origin, self._spool, self.label = origin, Spool[Chunk](job), origin.label
        self._positions: list[int] = []
        job.cleanup.callback(self._spool.close)

    def add(self, chunk: Chunk) -> None:
        self._positions.append(self._spool.add(chunk))

    def types(self, options: Options) -> Types:
        return self._origin.types(options)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return self

    def chunks(self, epoch: int) -> Generator[Chunk]:
        yield from map(self._spool.load, self._positions)


class _EncodingSink(Sink):
    """Holds the records that it is given, and on closing writes them in the format that the output is named as."""

    def __init__(self, output: Output, source: Source, job: Job, staging: Staging | None) -> None:
        self._held = _Held(source, job)
        self._job_plan = prepare(Plan(self._held, options=job.options._replace(skip_errors=False)), output)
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


def sink_for(output: Output, source: Source, job: Job, staging: Staging | None = None) -> Sink:
    """The sink that writes some of a source's records to this output."""
    if format_to_import(output.path or ""):
        return _EncodingSink(output, source, job, staging)
    check_name(output.path, "TFRecord")
    return Sink(output, Content(is_imported=source.is_foreign), None, job, staging)
