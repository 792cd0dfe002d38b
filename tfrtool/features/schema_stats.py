"""Which features a stream of records has, and of what kind and size."""

from __future__ import annotations

from tfrtool import kernel
from tfrtool.errors import DataError, Location
from tfrtool.features.kernel_errors import kernel_errors, kind_clash
from tfrtool.kernel.values import NONE, FeatureStats
from tfrtool.records.chunk import Chunk

MAX_NAMES = 100_000

Key = tuple[str, bool]  # A name, and whether it is that of a feature list.


class SchemaStats:
    """Partial surveys are merged in the order of their records."""

    def __init__(self, chunk: Chunk | None = None, found: tuple[list[FeatureStats], int] | None = None) -> None:
        """`found` is the kernel's survey of the chunk, for a caller that has it."""
        self.records = self.sequences = 0
        self.features: dict[Key, dict[int, tuple[FeatureStats, Location]]] = {}  # By kind, with the first record of it.
        if chunk is not None:
            with kernel_errors(chunk):
                all_stats, self.sequences = found or kernel.feature_stats(chunk.frames, chunk.payload)
            self.records = len(chunk.frames)
            locations = {row: chunk.location(row) for row in {feature_stats.first for feature_stats in all_stats}}
            for feature_stats in all_stats:
                self.features.setdefault((feature_stats.name, feature_stats.is_list), {})[feature_stats.kind] = (
                    feature_stats,
                    locations[feature_stats.first],
                )
                self._check_width(locations[feature_stats.first])

    def merge(self, later: SchemaStats) -> None:
        self.records += later.records
        self.sequences += later.sequences
        for key, kinds in later.features.items():
            known = self.features.setdefault(key, {})
            for kind, (feature_stats, location) in kinds.items():
                known[kind] = (
                    (_sum(known[kind][0], feature_stats), known[kind][1])
                    if kind in known
                    else (feature_stats, location)
                )
                self._check_width(location)

    def _check_width(self, location: Location) -> None:
        if len(self.features) > MAX_NAMES:
            raise DataError(location, f"over the limit of {MAX_NAMES:,} feature names; --select fewer")

    def part(self) -> SchemaStats:
        return SchemaStats()

    absorb = merge

    def title(self, key: Key) -> str:
        """Its column's name. A context feature that a feature list hides gets a prefix."""
        return f"context/{key[0]}" if not key[1] and (key[0], True) in self.features else key[0]

    def column(self, key: Key) -> FeatureStats:
        """The feature's tally, for a caller that needs it to have one kind."""
        found = [entry for kind, entry in self.features[key].items() if kind != NONE]
        if len(found) > 1:
            (earlier, earlier_location), (feature_stats, location) = found[:2]
            raise DataError(location, kind_clash(key[0], feature_stats.kind, earlier.kind, earlier_location))
        return (found[0] if found else self.features[key][NONE])[0]


def _sum(a: FeatureStats, b: FeatureStats) -> FeatureStats:
    return FeatureStats(
        *(a.name, a.is_list, a.kind, a.first, a.records + b.records, a.values + b.values, a.size + b.size),
        *(min(a.least, b.least), max(a.most, b.most)),
        *(min(a.min_steps, b.min_steps), max(a.max_steps, b.max_steps), a.contents | b.contents),
    )


def names_in(chunk: Chunk) -> set[str]:
    with kernel_errors(chunk):
        return {feature_stats.name for feature_stats in kernel.feature_stats(chunk.frames, chunk.payload)[0]}
