"""Finds the few records that lack a feature, or that give it another length than nearly all records do."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from operator import sub
from typing import NamedTuple

from tfrtool.chunks.chunk import Chunk
from tfrtool.errors import Location
from tfrtool.features.columns import columns_of
from tfrtool.kernel.values import Buffer, Column, FeatureStats
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.types.schema_stats import Key, SchemaStats

MAX_RARE_LENGTHS = 10_000  # A feature with more unusual lengths than this is no longer followed, which saves decoding.


def _is_rare(number: int, total: int) -> bool:
    """Whether `number` is at most 1% of `total` or, for small data sets, at most 10 and at most 5%."""
    return 0 < number <= max(total / 100, min(10, total / 20))


class Rarity(NamedTuple):
    """A few records, or steps of a feature list, that are unlike the rest."""

    what: str  # "absence", "length", "steps" (the number of them) or "step length".
    number: int  # How many records or steps are unusual.
    first: Location
    usual: int = 0  # The length, or number of steps, of all the rest.


class _Tally:
    """How often each length occurs, and where it first does. It gives up once no length can be the usual one."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()
        self.firsts: dict[int, Location] = {}  # In the order of the records.
        self.is_varied = False

    def add(self, counts: dict[int, int], firsts: dict[int, Location]) -> None:
        """Count the lengths of later records."""
        if self.is_varied:
            return
        self.counts.update(counts)
        for length, location in firsts.items():
            self.firsts.setdefault(length, location)
        # More records can't lower this number, so the outcome doesn't depend on where chunks end.
        if self.counts.total() - max(self.counts.values(), default=0) > MAX_RARE_LENGTHS:
            self.give_up()

    def give_up(self) -> None:
        self.counts, self.firsts, self.is_varied = Counter(), {}, True

    def rarity(self, what: str) -> Rarity | None:
        if len(self.counts) < 2:
            return None
        ((usual, usual_count),) = self.counts.most_common(1)
        unusual = self.counts.total() - usual_count
        if not _is_rare(unusual, self.counts.total()):
            return None
        return Rarity(what, unusual, next(at for length, at in self.firsts.items() if length != usual), usual)


def _measures(is_list: bool) -> tuple[str, ...]:
    return ("steps", "step length") if is_list else ("length",)


def _constant(stats: FeatureStats, what: str) -> dict[int, int] | None:
    """Return the one length in a chunk and its count, if the chunk's statistics tell them. Otherwise return None."""
    if what == "steps":
        return {stats.min_steps: stats.records} if stats.min_steps == stats.max_steps else None
    if stats.least != stats.most:
        return None
    if what == "length":
        return {stats.least: stats.records}
    return {stats.least: stats.values // stats.least} if stats.least else None


def _integers(buffer: Buffer) -> memoryview:
    """View a buffer of int64. `schema` starts faster without NumPy."""
    return memoryview(buffer).cast("B").cast("q")


def _counted(column: Column, what: str, chunk: Chunk) -> tuple[dict[int, int], dict[int, Location]]:
    """Return how often each length occurs in a column, and the first record of its first two lengths.

    Two are enough: whichever length is the usual one, the first record that differs from it is one of them.
    """
    offsets = _integers(column.steps if what == "steps" else column.offsets)
    lengths = list(map(sub, offsets[1:], offsets))
    counts, firsts = Counter(lengths), {}
    for length in list(counts)[:2]:
        at = lengths.index(length)
        if what == "step length":
            at = bisect_right(_integers(column.steps), at) - 1
        firsts[length] = chunk.location(_integers(column.rows)[at])
    return counts, firsts


def _first_gap(column: Column) -> int:
    """Return the first row that a column lacks."""
    rows = _integers(column.rows)
    return bisect_left(range(len(rows)), True, key=lambda at: rows[at] != at)


class Rarities:
    """A `SchemaStats` of a stream, together with its features' rare absences and lengths.

    `merge` takes each chunk of Examples with its `SchemaStats` and types, in record order. It decodes a feature only in
    the first chunk where it is absent, and in chunks where its length varies while a usual length is still possible.
    On a cluster, each task fills an empty `part()`, and the driver adds the parts up with `absorb`.
    """

    def __init__(self) -> None:
        self.schema_stats = SchemaStats()
        self.types: Types = NO_TYPES  # They come with the chunks, since after a `map` only the run knows them.
        self._start: Location | None = None  # The first record.
        self._always_present: set[Key] = set()
        self._first_absences: dict[Key, Location] = {}  # Only for the features that the first record has.
        self._tallies: dict[tuple[Key, str], _Tally] = {}

    def merge(self, later: tuple[SchemaStats, Chunk, Types]) -> None:
        schema_stats, chunk, self.types = later
        self.schema_stats.merge(schema_stats)
        if not len(chunk):
            return
        found = {key: entries for key in schema_stats.features if (entries := schema_stats.with_kind(key))}
        if self._start is None:
            self._start = chunk.location(0)
            self._always_present = {key for key, entries in found.items() if entries[0][0].first == 0}
        absent = {key for key in self._always_present if key not in found or found[key][0][0].records < len(chunk)}
        varying = [(key, what) for key, entries in found.items() for what in self._add_constant(key, *entries[0])]
        names = {name for name, _ in absent} | {name for (name, _), _ in varying}
        columns = {(c.name, c.steps is not None): c for c in columns_of(chunk, names) if c.kind} if names else {}
        for key, what in varying:
            self._tallies[key, what].add(*_counted(columns[key], what, chunk))
        for key in absent:
            first_gap = _first_gap(columns[key]) if key in columns else 0
            self._first_absences[key] = chunk.location(min(first_gap, len(chunk) - 1))
        self._always_present -= absent

    def _add_constant(self, key: Key, stats: FeatureStats, first: Location) -> list[str]:
        """Count a feature's lengths where they are the same throughout a chunk. Return the measures that are not."""
        varying = []
        for what in _measures(stats.is_list):
            tally = self._tallies.get((key, what)) or self._tallies.setdefault((key, what), _Tally())
            counts = _constant(stats, what)
            if counts and counts.keys() == tally.counts.keys():  # The common case: the one length seen so far.
                for length, number in counts.items():
                    tally.counts[length] += number
            elif counts:
                tally.add(counts, dict.fromkeys(counts, first))
            elif not tally.is_varied:
                varying.append(what)
        return varying

    def part(self) -> Rarities:
        return Rarities()

    def absorb(self, part: Rarities) -> None:
        self.schema_stats.merge(part.schema_stats)
        self.types = self.types or part.types
        if self._start is None:
            self._start, self._always_present = part._start, part._always_present
            self._first_absences = part._first_absences
        elif part._start is not None:
            for key in self._always_present - part._always_present:
                self._first_absences[key] = part._first_absences.get(key, part._start)
            self._always_present &= part._always_present
        for measure, later in part._tallies.items():
            tally = self._tallies.setdefault(measure, _Tally())
            if later.is_varied:
                tally.give_up()
            tally.add(later.counts, later.firsts)

    def of(self, key: Key) -> Iterator[Rarity]:
        """Yield what is rare about a feature. There is nothing for a feature whose kind changes."""
        entries = self.schema_stats.with_kind(key)
        if len(entries) != 1 or self._start is None:
            return
        records = self.schema_stats.records - self.schema_stats.raw.records
        if _is_rare(missing := records - entries[0][0].records, records):
            yield Rarity("absence", missing, self._first_absences.get(key, self._start))
        for what in _measures(key[1]):
            if rarity := self._tallies[key, what].rarity(what):
                yield rarity
