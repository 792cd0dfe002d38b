"""The stage of `dedup`, which adds to `Unique` a second data set, an output for the removed records, and a summary."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool.arguments import FeatureKey
from tfrtool.chunks.chunk import Chunk
from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.chunks.spool import Replay
from tfrtool.engine.stage import StageContext
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, UsageError
from tfrtool.job import Job
from tfrtool.stages.duplicates.matching import Equal, first_of_each, matches_in, numbers_in, rows_from
from tfrtool.stages.duplicates.other_set import OTHER
from tfrtool.stages.duplicates.rejects import rejected
from tfrtool.stages.duplicates.unique import Hashed, Pass, Unique, input_changed, picked, two_passes
from tfrtool.wording import counted

_MAX_FILTER_BYTES = 1 << 26


class _FirstPass(Pass):
    """A pass that also counts the records of the other data set, which come first, in `others`."""

    others = 0

    def __iter__(self) -> Iterator[Chunk]:
        for chunk in super().__iter__():
            if chunk.result == OTHER:
                self.others = self.total
            yield chunk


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

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        job, counts = context.job, Counter[str]()
        if self.rejects and self.rejects not in job.rejects:
            raise UsageError("dedup writes its rejects once, with the kept records, so it needs a write and no repeat")
        replay = Replay(context.upstream, job)
        passes = (replay.read(), replay.read()) if self.rejects else two_passes(context)
        first, removed = _FirstPass(passes[0]), ExternalSort[KeyedRows](job, context.memory)
        hashed = self._counted(_noting_gaps(self.hashed(context, first), first, removed), first, counts, context)
        entries = _possible_matches(hashed, first, context.memory) if self.is_disjoint else (h.entries for h in hashed)
        by_hash = ExternalSort[KeyedRows](job, context.memory)
        for batch in filter(len, entries):
            by_hash.add(batch)
        for batch in matches_in(by_hash.drain(), self.rule, first.others if self.is_disjoint else None):
            removed.add(batch)
        matches = first_of_each(removed.drain())
        if self.rejects:
            matches = _write_rejects(job.rejects.pop(self.rejects), replay, matches, context)
        for chunk in _without(Pass(passes[1]), matches, first.total, context):
            if chunk.result != OTHER:
                counts["kept"] += len(chunk)
                yield chunk
        context.stats.tallies = counts

    def _counted(
        self, hashed: Iterable[Hashed], first: _FirstPass, counts: Counter[str], context: StageContext
    ) -> Iterator[Hashed]:
        """Count the records of each set, and fail as soon as it is clear that nothing could match."""
        for batch in hashed:
            side = OTHER if batch.start < first.others else "own"
            if side != OTHER and self.is_disjoint and not counts[f"{OTHER} with key"]:
                self._require_keys(counts, context)
            counts[side] += batch.stop - batch.start
            counts[f"{side} with key"] += batch.stop - batch.start - len(batch.without_key)
            yield batch
        self._require_keys(counts, context)

    def _require_keys(self, counts: Counter[str], context: StageContext) -> None:
        self.check_names(context.stats, context.other_names)
        if self.is_disjoint and not counts[OTHER]:
            raise Error("the other data set has no records")
        for side, title in (OTHER, "the other data set"), ("own", "the input"):
            if counts[side] and not counts[f"{side} with key"]:
                raise Error(f"{self.label}: no record of {title} has a value for {str(self.by)!r}")

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        super().conclude(stats, other_names, job)
        if not (counts := stats.tallies):  # A later stage stopped early.
            return
        for side, title in (OTHER, " of the other data set"), ("own", ""):
            if lacking := counts[side] - counts[f"{side} with key"]:
                job.warn(f"{counted(lacking, 'record')}{title} without a value for {str(self.by)!r} matched no other")
        removed = f"{counts['own'] - counts['kept']:,} of {counted(counts['own'], 'record')}"
        job.options.reporter.summarise(f"{self.label} removed {removed}, and kept {counts['kept']:,}")


def _noting_gaps(hashed: Iterable[Hashed], first: Pass, removed: ExternalSort[KeyedRows]) -> Iterator[Hashed]:
    """Pass the batches on. A bad record that was skipped between them is added to `removed`, as a match with itself."""

    def skip(start: int, stop: int) -> None:
        if start < stop:
            removed.add(rows_from(np.arange(start, stop), np.arange(start, stop)))

    expected = 0
    for batch in hashed:
        skip(expected, batch.start)
        expected = batch.stop
        yield batch
    skip(expected, first.total)


def _without(chunks: Pass, matches: Iterator[KeyedRows], total: int, context: StageContext) -> Iterator[Chunk]:
    """Leave out the elements that have these matches, which are in order. The first pass had `total` elements."""

    def picks() -> Iterator[tuple[Chunk, Any]]:
        positions = np.zeros(0, np.int64)
        for chunk in chunks:
            while (not len(positions) or positions[-1] < chunks.total) and (batch := next(matches, None)):
                positions = np.concatenate([positions, numbers_in(batch)[:, 0].astype(np.int64)])
            cut = positions.searchsorted(chunks.total)
            yield chunk, np.delete(np.arange(len(chunk)), positions[:cut] - (chunks.total - len(chunk)))
            positions = positions[cut:]
        if chunks.total != total:
            raise input_changed("fewer" if chunks.total < total else "more")

    return context.job.threads.map(picked, picks(), lambda pick: pick[0].must_drain())


def _possible_matches(hashed: Iterable[Hashed], first: _FirstPass, memory: int) -> Iterator[KeyedRows]:
    """Leave out most of the entries whose hash the other data set lacks, which leaves little to sort if it is small.

    A table with a flag for each value of a hash's last bits tells which they are.
    """
    is_seen = np.zeros(1 << min(max(memory, 1), _MAX_FILTER_BYTES).bit_length() - 1, bool)
    for batch in hashed:
        if len(entries := batch.entries):
            slots = numbers_in(entries)[:, 0] & np.uint64(len(is_seen) - 1)
            if batch.start < first.others:
                is_seen[slots] = True
            yield entries.take(np.flatnonzero(is_seen[slots]))


def _write_rejects(
    write: Callable[[Chunk], None], records: Replay, matches: Iterable[KeyedRows], context: StageContext
) -> Iterator[KeyedRows]:
    """Write the records that have these matches, and return the matches again."""
    again = ExternalSort[KeyedRows](context.job, context.memory)

    def remembered() -> Iterator[KeyedRows]:
        for batch in matches:
            again.add(batch)
            yield batch

    for chunk in rejected(records, remembered(), context):
        write(chunk)
    return again.drain()
