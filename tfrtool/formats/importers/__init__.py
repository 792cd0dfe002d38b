"""Other formats, read as records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tfrtool.job import Job
from tfrtool.kernel.values import Payload, Rows
from tfrtool.records.streams import Stream


class Importer:
    """For one job. An importer that `rereads` gets streams that can be opened again, and seeked in."""

    suffixes: tuple[str, ...] = ()  # Of the files to take from a directory. With none, all are taken.
    rereads = False
    payload = Payload.LIKELY_EXAMPLE

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        """A first pass, for what depends on the whole input."""

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        raise NotImplementedError


def rounding_warning(name: str, value: object) -> str:
    return f"{name!r} loses digits as a float32: {value} moves by 0.5 or more"
