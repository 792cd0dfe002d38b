"""What a stage learns about the records while it runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable
from typing import Any

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import DataError, Location
from tfrtool.features.kernel_errors import kind_clash
from tfrtool.kernel.values import Column

MAX_NAMES_KEPT = 100_000


class StageStats:
    """What one stage has seen: feature names, kinds, skipped records and messages for the user.

    Stages run on many chunks at once, so each call of `Stage.apply` fills in a StageStats of its own, and the runner
    merges them in the order of the records. That is how it notices a kind that changes from one chunk to the next, or
    a feature name that no record has.
    """

    def __init__(self, kinds: dict[str, tuple[int, Location]] | None = None) -> None:
        self.elements = 0
        self.names: set[str] = set()  # Every feature that the stage looked for and found, and maybe others.
        self.kinds = dict(kinds or {})  # For each feature whose kind may not change: that kind, and its first record.
        self.notes: dict[str, str] = {}  # By topic. The user is shown only the first note on each topic.
        self.warnings: dict[str, str] = {}  # By topic, like the notes.
        self.deferred_warnings: dict[str, str] = {}  # By topic. Shown at the end, once a misspelt name is ruled out.
        self.preferred_chunk_bytes = 0  # For a stage whose best chunk size depends on the records.
        self.count = 0  # A counter for the stage's own use.
        self.tallies: Counter[str] = Counter()  # Records counted by topic. A second pass over them adds nothing.
        self.sightings: set[Hashable] = set()  # Facts of the stage's own, each true of at least one record.
        self.summary: Any = None  # A summary of the stage's own, which `add_summary` builds up.
        self.skipped: list[str] = []  # An error message for each record that `skip_errors` dropped.
        self.error: DataError | None = None  # Set by a stage that failed and returns the records before the failure.

    def warn(self, message: str, topic: str) -> None:
        """Have the runner show a warning, unless there was an earlier one on the same topic."""
        self.warnings.setdefault(topic, message)

    def add_summary(self, later: Any) -> None:
        """Add a summary of the next records. The first one is kept, and its `merge` is called with each later one."""
        if self.summary is None:
            self.summary = later
        else:
            self.summary.merge(later)

    def see_kind(self, name: str, kind: int, chunk: Chunk, row: int) -> None:
        """Remember a feature's kind, and fail at this row if an earlier record gave the feature another kind."""
        earlier_kind, earlier = self.kinds.setdefault(name, (kind, chunk.location(row)))
        if kind != earlier_kind:
            raise chunk.error(row, kind_clash(name, kind, earlier_kind, earlier))

    def see_names(self, wanted: Collection[str], found: Collection[str], chunk: Chunk) -> None:
        """Remember which wanted features were found. If one was not, keep all the chunk's names, to suggest one."""
        from tfrtool.types.schema_stats import names_in

        self.names.update(found if set(found).issuperset(wanted) else names_in(chunk))

    def columns(self, chunk: Chunk, name: str) -> list[Column]:
        """Decode one feature, and remember whether any record had it."""
        from tfrtool.features.columns import columns_of

        columns = columns_of(chunk, [name])
        self.see_names([name], [column.name for column in columns], chunk)
        return columns

    def agrees_with(self, later: StageStats) -> bool:
        """Whether every feature has the same kind in both."""
        return all(self.kinds.get(name, found)[0] == found[0] for name, found in later.kinds.items())

    def merge(self, later: StageStats) -> None:
        """Add what the stage saw in the next chunk."""
        self.elements += later.elements
        self.count += later.count
        self.tallies += later.tallies
        self.sightings |= later.sightings
        if later.summary is not None:
            self.add_summary(later.summary)
        self.kinds = later.kinds | self.kinds
        if len(self.names) < MAX_NAMES_KEPT:  # More names would only serve spelling suggestions.
            self.names |= later.names
        self.names.update(name for name in later.kinds if not name.startswith("\0"))
        self.deferred_warnings = later.deferred_warnings | self.deferred_warnings
