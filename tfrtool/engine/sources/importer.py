"""Importers, which read files of other formats and convert them to TFRecord frames.

Each format in `tfrtool.formats` has one. The engine gives an importer each input file as a `Stream`, and wraps the
frames that come back in chunks, which later stages treat like those of a TFRecord file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tfrtool.containers.streams import Stream
from tfrtool.engine.stage import Stage
from tfrtool.job import Job, Options, Silent
from tfrtool.kernel.values import Payload, Rows
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import Types


class Importer:
    """Base class for converting the files of one format to records.

    Each job makes its own importer, so an importer may keep state. The engine calls `study` once with all the input
    files, and then `frames` for each file in order, again in every epoch. Both report warnings through the job, and
    raise `Error` for input that can't be converted.
    """

    rereads = False  # True if the importer reopens or seeks in its input. A pipe is then first copied to a file.
    payload = Payload.LIKELY_EXAMPLE  # The type of the records that it makes.
    studies_types = False  # True if `feature_types` needs a call of `study` first.
    # Set by the engine. An importer may leave out the values of features that these stages never use.
    later_stages: Sequence[Stage] = ()

    def other_files(self, item: Input) -> Sequence[Input]:
        """For a format with a marker: the other files of its folder. The loader notices when one of them changes."""
        return ()

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        """Look at all the input files before any is converted, to decide things such as the kind of each feature."""

    def feature_types(self) -> Types:
        """The types of the features in the records that it makes."""
        return {}

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        """Convert one input file, and yield its records in order, as batches of frames. A batch may be empty."""
        raise NotImplementedError


def remember_types(types: Types, source: object, options: Options) -> None:
    """Keep a source's types for the rest of a run. Keeping the source with them stops its id from being used again."""
    if options.searches is not None:
        options.searches[f"the types of {id(source)}"] = source, types


def types_found_by(study: Callable[[Job], Types], source: object, options: Options) -> Types:
    """The types that the run remembers for a source, or else those that `study` finds in a job of its own."""
    known: tuple[object, Types] | None = (options.searches or {}).get(f"the types of {id(source)}")
    if known:
        return known[1]
    with Job(options._replace(reporter=Silent(), engine="local")) as job:
        types = study(job)
    remember_types(types, source, options)
    return types
