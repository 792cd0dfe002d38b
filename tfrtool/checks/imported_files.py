"""Reads files of another format for `verify`, so that one which can't be read does not keep the rest unchecked."""

from __future__ import annotations

from collections.abc import Generator, Sequence

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.streams import Stream
from tfrtool.engine.sources.imported import Imported, chunks_of
from tfrtool.errors import Error, FileError, UsageError
from tfrtool.job import Job
from tfrtool.storage.inputs import Input


class ImportedFiles:
    """Some files of one source. Making this has the importer study them, after which `types` are their types."""

    def __init__(self, source: Imported, inputs: Sequence[Input], job: Job) -> None:
        self.source, self._job, self._importer = source, job, source.make()
        self._streams = {item: Stream(item, job, rereads=True) for item in inputs}
        self._faults: dict[Input, Error] = {}
        if self._study(list(self._streams.values())):
            self._faults = {item: own for item, stream in self._streams.items() if (own := self._study([stream]))}
            sound = [stream for item, stream in self._streams.items() if item not in self._faults]
            if fault := self._study(sound) if sound else None:  # Each can be read, but they don't fit together.
                raise fault
        self.types = self._importer.feature_types() if len(self._faults) < len(inputs) else {}

    def _study(self, streams: Sequence[Stream]) -> Error | None:
        """Start again with a new importer, and return the error, if any, with which it refuses these files."""
        self._importer = self.source.make()
        try:
            self._importer.study(streams, self._job)
        except UsageError:
            raise
        except Error as error:
            return error
        return None

    def scan(self, item: Input, number: int) -> Generator[Chunk]:
        """One file's records. Whatever keeps it from being read to its end is raised as a `FileError`."""
        item.container, item.compression = self.source.format_name, item.compression or "none"
        try:
            if item in self._faults:
                raise self._faults[item]
            yield from chunks_of(self._importer, self._streams[item], number, self._job)
        except (FileError, UsageError):
            raise
        except Error as error:
            raise FileError(str(error)) from None
