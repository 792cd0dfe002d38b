"""The stage of `dedup`, which adds to `Unique` a second data set, an output for the removed records, and a summary."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import Flow, Partition
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.job import Job
from tfrtool.stages.duplicates.matching import (
    NO_MATCH,
    Equal,
    earliest_matches,
    first_of_each,
    matches_in,
    numbers_in,
    rows_from,
)
from tfrtool.stages.duplicates.other_set import OTHER
from tfrtool.stages.duplicates.rejects import rejected
from tfrtool.stages.duplicates.unique import Hash, Hashed, Unique, input_changed, keyed_by_position, picked
from tfrtool.stages.finishing import with_starts, without_keys
from tfrtool.wording import counted

_MAX_FILTER_BYTES = 1 << 26
_SIDES = {"other": "the other data set", "own": "the input"}


class _FirstPass:
    """Gives a partition's records their positions as keys. No chunk that it gives has records of both data sets.

    `counts` has the number of records "read", and how many of those are the "other read", which come first.
    """

    def __init__(self, chunks: Iterable[Chunk], partition: Partition, is_disjoint: bool) -> None:
        self._chunks, self._is_disjoint = with_starts(chunks, partition), is_disjoint
        self.counts = Counter[str]()
        self._own_from = 0

    def is_other(self, batch: Hashed) -> bool:
        return batch.start < self._own_from

    def __iter__(self) -> Iterator[Chunk]:
        for start, chunk in self._chunks:
            others = bytes(chunk.keys.joined).count(OTHER) if self._is_disjoint and chunk.keys else 0
            self.counts.update({"read": len(chunk), "other read": others})
            numbered = keyed_by_position(chunk, start)
            if others:
                self._own_from = start + others
                yield numbered.slice(0, others)
            if others < len(chunk):
                yield numbered.slice(others, len(chunk))


class Dedup(Unique):
    """Removes each record that matches an earlier one or, if `is_disjoint`, one of the set that `after_other` adds.

    `rejects` is the path for the removed records. They are all written before the first kept record is passed on.
    """

    def __init__(self, key: FeatureKey | None, rule: Equal, is_disjoint: bool, rejects: str | None) -> None:
        self.rule = rule
        super().__init__(key)
        self.by, self.is_disjoint, self.rejects = key, is_disjoint, rejects
        self.label = "dedup" if key is None else f"dedup by {key}{rule.label}"
        self.picks_elements = not (is_disjoint or rejects)

    def exchange(self, flow: Flow) -> Flow:
        if self.rejects and self.rejects not in flow.job.rejects:
            raise UsageError("dedup writes its rejects once, with the kept records, so it needs a write and no repeat")
        first, second = flow.twice(hold=not self.rejects)
        by_hash = first.each(self._entries, positions=True).sorted(self.rule.hash_bytes)
        counts = flow.stats.tallies = sum(flow.reports(), Counter[str]())
        self._require_keys(counts, flow)
        total, others = counts["read"], counts["other read"]
        matches = by_hash.each(partial(self._matches, total, others))
        if self.rejects:
            records, second = second.twice()
            to_reject, matches = matches.sorted(together=8).each(earliest_matches).twice(hold=True)
            write = flow.job.rejects.pop(self.rejects)
            write(rejected(records, to_reject))
        has_skipped = total > counts["other"] + counts["own"]
        return second.beside(matches, partial(self._kept, total, others, has_skipped))

    def _entries(self, chunks: Iterable[Chunk], partition: Partition) -> Iterator[KeyedRows]:
        """Yield the entries of a partition's records, and report the counts of each data set's records."""
        first = _FirstPass(chunks, partition, self.is_disjoint)
        hashed: Iterable[Hashed] = (chunk.result for chunk in partition.through(Hash(self.key, self.rule), first))
        knows_other_set = self.is_disjoint and partition.start == 0  # It has seen all of that before its own records.
        hashed = _counting(hashed, first, knows_other_set)
        if knows_other_set:
            yield from _possible_matches(hashed, first, partition.memory)
        else:
            yield from (batch.entries for batch in hashed)
        partition.report(first.counts)

    def _require_keys(self, counts: Counter[str], flow: Flow) -> None:
        self.check_names(flow.stats, flow.other_names)
        if self.is_disjoint and not counts["other"]:
            raise Error("the other data set has no records")
        for side, title in _SIDES.items():
            if counts[side] and not counts[f"{side} with key"]:
                raise Error(f"{self.label}: no record of {title} has a value for {str(self.by)!r}")

    def _matches(
        self, total: int, others: int, by_hash: Iterable[KeyedRows], partition: Partition
    ) -> Iterator[KeyedRows]:
        yield from matches_in(by_hash, self.rule, others if self.is_disjoint else None)
        if total:  # Naming the last record lets the second pass notice that the input has become shorter.
            yield rows_from([total - 1], [NO_MATCH])

    def _kept(
        self,
        total: int,
        others: int,
        has_skipped: bool,
        chunks: Iterable[Chunk],
        matches: Iterable[KeyedRows],
        partition: Partition,
    ) -> Iterator[Chunk]:
        """The second pass, which leaves out the other data set, the records with matches, and the skipped ones."""
        counts = Counter[str]()

        def own_picks() -> Iterator[tuple[Chunk, Any]]:
            for start, chunk, rows in _unmatched(chunks, first_of_each(matches), total, partition):
                counts["read again"] += len(chunk)
                if len(rows := rows[rows >= others - start]):
                    yield chunk, rows

        kept: Iterable[Chunk] = partition.job.threads.map(picked, own_picks(), lambda pick: pick[0].must_drain())
        if has_skipped:  # The bad records fail again.
            kept = without_keys(partition.through(self.key, kept, quiet=True), partition)
        for chunk in kept:
            counts["kept"] += len(chunk)
            yield chunk
        partition.stats.tallies += counts

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        super().conclude(stats, other_names, job)
        counts = stats.tallies
        if not counts or counts["read again"] < counts["read"]:  # A later stage stopped early.
            return
        for side, title in ("other", " of the other data set"), ("own", ""):
            if lacking := counts[side] - counts[f"{side} with key"]:
                job.warn(f"{counted(lacking, 'record')}{title} without a value for {str(self.by)!r} matched no other")
        removed = f"{counts['own'] - counts['kept']:,} of {counted(counts['own'], 'record')}"
        job.options.reporter.summarise(f"{self.label} removed {removed}, and kept {counts['kept']:,}")


def _counting(hashed: Iterable[Hashed], first: _FirstPass, knows_other_set: bool) -> Iterator[Hashed]:
    """Pass the batches on, and add to `first.counts`. Stop as soon as it is clear that nothing could match."""
    for batch in hashed:
        side = "other" if first.is_other(batch) else "own"
        if side == "own" and knows_other_set and not first.counts["other with key"]:
            return
        first.counts[side] += batch.stop - batch.start
        first.counts[f"{side} with key"] += batch.stop - batch.start - len(batch.without_key)
        yield batch


def _unmatched(
    chunks: Iterable[Chunk], matches: Iterator[KeyedRows], total: int, partition: Partition
) -> Iterator[tuple[int, Chunk, Any]]:
    """Yield each chunk's position, the chunk, and its rows that have no match. The first pass had `total` records."""
    pending = np.zeros((0, 2), np.int64)
    for start, chunk in with_starts(chunks, partition):
        if (stop := start + len(chunk)) > total:
            raise input_changed("more")
        while (not len(pending) or pending[-1, 0] < stop) and (batch := next(matches, None)):
            pending = np.concatenate([pending, numbers_in(batch).astype(np.int64)])
        here, pending = np.split(pending, [bisect_left(pending[:, 0], stop)])
        yield start, chunk, np.delete(np.arange(len(chunk)), here[here[:, 1] != NO_MATCH, 0] - start)
    if len(pending) or next(matches, None):
        raise input_changed("fewer")


def _possible_matches(hashed: Iterable[Hashed], first: _FirstPass, memory: int) -> Iterator[KeyedRows]:
    """Leave out most of the entries whose hash the other data set lacks, which leaves little to sort if it is small.

    A table with a flag for each value of a hash's last bits tells which they are.
    """
    is_seen = np.zeros(1 << min(max(memory, 1), _MAX_FILTER_BYTES).bit_length() - 1, bool)
    for batch in hashed:
        if len(entries := batch.entries):
            slots = numbers_in(entries)[:, 0] & np.uint64(len(is_seen) - 1)
            if first.is_other(batch):
                is_seen[slots] = True
            yield entries.take(np.flatnonzero(is_seen[slots]))
