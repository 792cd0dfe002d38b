"""Collects which features a stream of records has, with the kinds and lengths of each."""

from __future__ import annotations

from tfrtool import kernel
from tfrtool.errors import DataError, Location
from tfrtool.features.kernel_errors import kernel_errors, kind_clash
from tfrtool.kernel.values import NONE, FeatureStats
from tfrtool.records.chunk import Chunk

MAX_NAMES = 100_000
WIDE_FEATURES = 2000  # With more features than this, decoded columns take far more memory than their records do.

Key = tuple[str, bool]  # A feature's name, and whether the feature is a feature list.


class SchemaStats:
    """The features seen in some records, with counts and lengths for each kind that a feature has.

    Make one for each chunk and merge them in record order, so that errors can name the first record of each kind. More
    than `MAX_NAMES` feature names raise `DataError`. On a cluster, each task fills an empty `part()`, and the driver
    adds the parts up with `absorb`.
    """

    def __init__(self, chunk: Chunk | None = None, found: tuple[list[FeatureStats], int] | None = None) -> None:
        """Summarise a chunk, or start empty.

        Pass `kernel.feature_stats`'s result as `found` to avoid recomputing it.
        """
        self.records = self.sequences = 0
        # For each feature and kind: its statistics, and the first record in which the feature has that kind.
        self.features: dict[Key, dict[int, tuple[FeatureStats, Location]]] = {}
        if chunk is not None:
            with kernel_errors(chunk):
                all_stats, self.sequences = found or kernel.feature_stats(chunk.frames, chunk.payload)
            self.records = len(chunk.frames)
            locations = {row: chunk.location(row) for row in {stats.first for stats in all_stats}}
            for stats in all_stats:
                kinds = self.features.setdefault((stats.name, stats.is_list), {})
                kinds[stats.kind] = stats, locations[stats.first]
                self._check_name_limit(locations[stats.first])

    def merge(self, later: SchemaStats) -> None:
        """Add the statistics of records that come after the ones seen so far."""
        self.records += later.records
        self.sequences += later.sequences
        for key, kinds in later.features.items():
            known = self.features.setdefault(key, {})
            for kind, (feature_stats, location) in kinds.items():
                if kind in known:
                    earlier, first_location = known[kind]
                    known[kind] = _merged(earlier, feature_stats), first_location
                else:
                    known[kind] = feature_stats, location
                self._check_name_limit(location)

    def _check_name_limit(self, location: Location) -> None:
        if len(self.features) > MAX_NAMES:
            raise DataError(location, f"over the limit of {MAX_NAMES:,} feature names; --select fewer")

    def part(self) -> SchemaStats:
        return SchemaStats()

    absorb = merge

    def title(self, key: Key) -> str:
        """Return the name of a feature's column in tabular output.

        This is the feature's own name, except that a context feature with the same name as a feature list becomes
        `context/NAME`.
        """
        return f"context/{key[0]}" if not key[1] and (key[0], True) in self.features else key[0]

    def column(self, key: Key) -> FeatureStats:
        """Return a feature's statistics, or raise `DataError` if its kind differs between records."""
        found = [entry for kind, entry in self.features[key].items() if kind != NONE]
        if len(found) > 1:
            (earlier, earlier_location), (feature_stats, location) = found[:2]
            raise DataError(location, kind_clash(key[0], feature_stats.kind, earlier.kind, earlier_location))
        return (found[0] if found else self.features[key][NONE])[0]


def _merged(a: FeatureStats, b: FeatureStats) -> FeatureStats:
    return FeatureStats(
        *(a.name, a.is_list, a.kind, a.first, a.records + b.records, a.values + b.values, a.size + b.size),
        *(min(a.least, b.least), max(a.most, b.most)),
        *(min(a.min_steps, b.min_steps), max(a.max_steps, b.max_steps), a.contents | b.contents),
        a.stored_size + b.stored_size,
    )


def names_in(chunk: Chunk) -> set[str]:
    """Return the names of all features and feature lists that occur in the chunk."""
    with kernel_errors(chunk):
        return {feature_stats.name for feature_stats in kernel.feature_stats(chunk.frames, chunk.payload)[0]}
