"""The source that reads files of another format, such as CSV, through an `Importer`."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from copy import copy
from weakref import finalize

from tfrtool.catalog.finding import Suffixes
from tfrtool.catalog.other_formats import has_several_splits
from tfrtool.catalog.wholeness import OwnOutput, pooling_note, resolve
from tfrtool.chunks.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin
from tfrtool.containers.streams import Stream
from tfrtool.containers.tfrecord.damage import Damage, miscount
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.engine.sources.files import within
from tfrtool.engine.sources.importer import Importer, remember_types, types_found_by
from tfrtool.engine.stage import Stage
from tfrtool.format_table import FORMATS, Format
from tfrtool.job import InputRule, Job, Options
from tfrtool.kernel.values import Payload
from tfrtool.storage import inputs, urls
from tfrtool.types.feature_type import Types
from tfrtool.wording import listed


class _Pipes(dict[str, Stream]):
    """The pipes that were copied to find their types, by name. The copies last until this object is freed."""

    def stream(self, item: inputs.Input, job: Job, rereads: bool) -> Stream:
        return self[item.name].in_job(job) if item.name in self else Stream(item, job, rereads)

    def keep(self, items: Sequence[inputs.Input], job: Job) -> None:
        for item in items:
            if item.size is None and item.name not in self:
                self[item.name] = Stream(item, job, rereads=True)
                finalize(self, job.cleanup.pop_all().close)


class Imported(Source):
    """Files that an importer turns into records. `make` gives a new importer for each job, as importers keep state.

    `is_by_name` says that the files' names chose the importer, and not the user. The files are found by searching
    `paths` for `suffixes`.
    """

    is_foreign = True
    payload: Payload | None = None  # The importer decides the type of the records.
    own_output: OwnOutput | None = None  # As for `Files`.
    later_stages: Sequence[Stage] = ()

    def __init__(
        self, format_: str, patterns: Sequence[str], make: Callable[[], Importer], is_by_name: bool = False
    ) -> None:
        make()  # Wrong options are refused at once.
        self.pipes = _Pipes()
        self.patterns, self.make, self.label = patterns, make, f"read {format_} {listed(patterns)}"
        # A folder gives only its files with these suffixes. Lines and binary records have none, and so get all files.
        known = next((known for known in FORMATS if known.name.lower() == format_), Format(format_))
        self.suffixes: Suffixes = None if is_by_name and not known.marker else known.suffixes
        self.paths = [urls.join(pattern, known.marker) if known.marker else pattern for pattern in patterns]
        self.format_name, self.marker = format_, known.marker

    def leaving_out(self, own_output: OwnOutput) -> Imported:
        source = copy(self)
        source.own_output = own_output
        return source

    def followed_by(self, stages: Sequence[Stage]) -> Imported:
        return self.changed(later_stages=stages)

    def named_inputs(self, job: Job) -> list[inputs.Input]:
        importer = self.make()
        return [file for item in super().named_inputs(job) for file in (item, *importer.other_files(item))]

    def types(self, options: Options) -> Types:
        importer = self.make()
        if not importer.studies_types:
            return importer.feature_types()

        def study(job: Job) -> Types:
            items = _ImportedReader(self, job, repeated=False).inputs
            self.pipes.keep(items, job)
            importer.study([self.pipes.stream(item, job, rereads=True) for item in items], job)
            return importer.feature_types()

        return types_found_by(study, self.make, options)

    def open(self, job: Job, repeated: bool, lossy: bool) -> SourceReader:
        return _ImportedReader(self, job, repeated)


class _ImportedReader(SourceReader):
    def __init__(self, source: Imported, job: Job, repeated: bool) -> None:
        self.importer, self.job, self.repeated = source.make(), job, repeated
        self._source, self.importer.later_stages = source, source.later_stages
        found = resolve(source.paths, job.options, source.own_output, source.suffixes)
        self.inputs: list[inputs.Input] = found.inputs
        for item in self.inputs if source.marker else ():  # With `-o DIR/`, an output is named after the folder.
            item.relative = os.path.basename(os.path.abspath(item.path[: -len(source.marker)]))
        pools_splits = has_several_splits(item for item in self.inputs if item.found)
        if pools_splits and job.options.input_rule is InputRule.ONE_SPLIT and (note := pooling_note(found)):
            job.note(note)
        job.has_one_shot_input |= any(item.size is None for item in self.inputs)
        self.first_number = len(job.paths)
        job.paths.extend(item.path for item in self.inputs)
        self._streams: list[Stream] = []

    def chunks(self, epoch: int) -> Generator[Chunk]:
        job, size = self.job, inputs.total_size(self.inputs)
        if not self._streams:
            self._streams = [
                self._source.pipes.stream(item, job, self.importer.rereads or self.repeated) for item in self.inputs
            ]
            if type(self.importer).study is not Importer.study:
                job.options.reporter.expect(size)
            job.options.reporter.expect(size)
            self.importer.study(self._streams, job)
            remember_types(self.importer.feature_types(), self._source.make, job.options)
        for number, stream in enumerate(self._streams, self.first_number):
            item, events = stream.input, self._counted(stream, number)
            for event in within(item.part, events, item.part.stop == item.stated_records) if item.part else events:
                if isinstance(event, Chunk):
                    yield event
                elif job.options.skip_errors:
                    job.skip(str(event.error()), event.records, event.size)
                else:
                    raise event.error()

    def _counted(self, stream: Stream, number: int) -> Generator[Chunk | Damage]:
        """One file's records. If a manifest states another number of them, a Damage follows."""
        records, options = 0, self.job.options
        for chunk in chunks_of(self.importer, stream, number, self.job):
            records += len(chunk)
            yield chunk
        # An importer's options, such as one for the header, may give other records than those that were written.
        is_checked = self._source.suffixes is None and options.input_rule is not InputRule.ANY
        if is_checked and (damage := miscount(stream.input, records)):
            yield damage


def chunks_of(importer: Importer, stream: Stream, number: int, job: Job) -> Generator[Chunk]:
    """The records of a file that the importer has studied, and whose position in `job.paths` is `number`."""
    record_id, is_live = number << RECORD_BITS, stream.input.size is None and not importer.rereads
    for frames in filter(len, importer.frames(stream, job)):
        yield Chunk(frames, ContiguousOrigin(record_id, NO_OFFSET), job.paths, importer.payload, stalled=is_live)
        record_id += len(frames)
