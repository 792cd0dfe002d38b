"""Defines the summaries that need more than a feature's stored values, such as those of its dimensions or images.

They are computed in the same pass as the other statistics, but apart from them, so they have no effect on drift.
"""

from collections.abc import Callable, Iterable
from typing import Protocol, Self

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError
from tfrtool.job.threads import Threads
from tfrtool.types.feature_type import Types
from tfrtool.types.schema_stats import Key, SchemaStats

Warn = Callable[[DataError], None]  # Is told of a value that contradicts its type.


class Summary(Protocol):
    """What is known of one feature in some records. Its memory must be bounded."""

    def merge(self, later: Self, threads: Threads, /) -> None:
        """Add the summary of the records that come next."""

    def finish(self, threads: Threads, /) -> None:
        """Compute the results, after the last `merge`."""


Summaries = list[tuple[Key, Summary]]  # Each with the key of the stored feature that holds the values.
# Summarises some of a chunk's features, given their types and which features the chunk has. It runs on the threads.
Summariser = Callable[[Chunk, Types, SchemaStats, Warn], Iterable[tuple[Key, Summary]]]
