"""The source that reads files of another format, such as CSV, through an `Importer`."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from copy import copy
from weakref import finalize

from tfrtool.catalog.wholeness import OwnOutput
from tfrtool.chunks.chunk import NO_OFFSET, RECORD_BITS, Chunk, ContiguousOrigin
from tfrtool.containers.streams import Stream
from tfrtool.engine.plan import Source, SourceReader
from tfrtool.engine.sources.importer import Importer, remember_types, types_found_by
from tfrtool.engine.stage import Stage
from tfrtool.format_table import FORMATS, Format
from tfrtool.job import Job, Options
from tfrtool.storage import inputs, shard_sets, urls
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
    """Files that an importer turns into records. `make` gives a new importer for each job, as importers keep state."""

    is_foreign = True
    own_output: OwnOutput | None = None  # As for `Files`.
    later_stages: Sequence[Stage] = ()

    def __init__(self, format_: str, patterns: Sequence[str], make: Callable[[], Importer]) -> None:
        make()  # Wrong options are refused at once.
        self.pipes = _Pipes()
        self.patterns, self.make, self.label = patterns, make, f"read {format_} {listed(patterns)}"
        # A folder gives only its files with these suffixes. Lines and binary records have none, and so get all files.
        known = next((known for known in FORMATS if known.name.lower() == format_), Format(format_))
        self.suffixes, self.marker = known.suffixes, known.marker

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
        patterns = [urls.join(pattern, source.marker) if source.marker else pattern for pattern in source.patterns]
        typed_as = {item: pattern for pattern in patterns for item in inputs.expand([pattern], source.suffixes)}
        listed_inputs = inputs.each_once(list(typed_as), typed_as)
        own = source.own_output(listed_inputs) if source.own_output else ()
        listed_inputs = [item for item in listed_inputs if item not in own]
        self.inputs = shard_sets.without_missing(listed_inputs)
        inputs.require_all(self.inputs)
        shard_sets.require_whole(listed_inputs, job.options.partial)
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
            record_id = number << RECORD_BITS
            for frames in filter(len, self.importer.frames(stream, job)):
                is_live = stream.input.size is None and not self.importer.rereads
                yield Chunk(
                    frames, ContiguousOrigin(record_id, NO_OFFSET), job.paths, self.importer.payload, stalled=is_live
                )
                record_id += len(frames)
