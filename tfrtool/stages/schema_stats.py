"""Finds out which features there are, for a schema or for the columns of a table."""

from collections.abc import Iterable

from tfrtool.features.schema_stats import Survey
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Feed, Log
from tfrtool.stages.convert import Convert

CHUNK_BYTES_A_FEATURE = 1 << 11


class Surveying(Convert):
    """Each feature has a cost in each chunk, so wide records ask for larger chunks."""

    def __init__(self) -> None:
        super().__init__(Survey, "schema")

    def apply(self, chunk: Chunk, log: Log) -> Chunk:
        chunk = super().apply(chunk, log)
        log.liked_chunk_bytes = CHUNK_BYTES_A_FEATURE * len(chunk.made.features)
        return chunk


def survey_of(chunks: Iterable[Chunk], feed: Feed, quiet: bool = False) -> Survey:
    survey = Survey()
    for chunk in feed.through(Surveying(), chunks, quiet):
        survey.merge(chunk.made)
    return survey
