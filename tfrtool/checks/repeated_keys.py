"""The checks that no key occurs twice in a data set, and that none of its keys is in another data set.

Every record's key goes through an external sort together with the record's ID, so the checks are exact for any number
of records. Sorting brings equal keys together, and puts the earliest record with each key first.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.checks.check import Asked, Check, Findings
from tfrtool.checks.kinds import FeatureKinds
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import Report, Result
from tfrtool.checks.stage_runs import StageRun
from tfrtool.chunks.chunk import concat, location_of
from tfrtool.chunks.external_sort import ExternalSort
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.errors import Error, Location
from tfrtool.kernel.values import KernelError, Rows, int64s, uint8s
from tfrtool.stages.keys import KeyByContent, KeyToMatch, has_value, joined_keys, key_text
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.wording import counted

SHOWN = 3  # How many offending keys a result names.
MAX_KEY_BYTES = 128  # Of a longer key, only this much is kept, followed by a 128-bit hash of the whole.
# This bit is set in the IDs of the data set being checked, so that its records sort after those of the other data set.
_IS_CHECKED = 1 << 63
_OF_SECOND_SOURCE = 1 << 32  # `kernel.gather` takes the number of the source from the upper half of each pick.


def _shortened(keys: Rows) -> Rows:
    """Replace each key of over `MAX_KEY_BYTES` with its start and a hash, so that the sort holds less."""
    offsets = np.asarray(keys.offsets)
    if not len(long := np.flatnonzero(np.diff(offsets) > MAX_KEY_BYTES)):
        return keys
    starts = uint8s(keys.data)[offsets[long, None] + np.arange(MAX_KEY_BYTES)]
    short = joined_keys([Rows(starts, MAX_KEY_BYTES), kernel.fingerprint(kernel.gather([keys], long))])
    picked = np.arange(len(keys))
    picked[long] = _OF_SECOND_SOURCE | np.arange(len(long))
    return kernel.gather([keys, short], picked)


class KeySort:
    """The external sort of one check, to which several threads add keys."""

    def __init__(self, asked: Asked) -> None:
        sorts = len(asked.options.get("expect_unique", ())) + ("disjoint_from" in asked.options)
        self.sort = ExternalSort[KeyedRows](asked.job, asked.job.options.memory // sorts)
        self.paths, self._lock = asked.job.paths, threading.Lock()

    def add(self, entries: KeyedRows) -> None:
        with self._lock:
            self.sort.add(entries)


class _Keyed(NamedTuple):
    """What `Keys` found in one chunk."""

    run: StageRun
    with_key: int  # How many records have the key, and how many lack it.
    missing: int
    kinds: FeatureKinds  # Filled in only if whole records are compared.
    entries: KeyedRows | None = None  # The values are the records' keys, and are sorted by key and then by ID.
    types: Types = NO_TYPES  # They decide only how a key is shown.


def _kinds_of(records: Parsed) -> FeatureKinds:
    """The features of a chunk's records. They are marked as incomplete if some records are raw."""
    try:
        return FeatureKinds.of(records.chunk, records.feature_stats)
    except KernelError:
        unknown = FeatureKinds()
        unknown.is_complete = False
        return unknown


class Keys(Check):
    """Adds each record's key to a sort. Without a `key`, that is a hash of the record's whole content.

    `is_checked` is false for the other data set of `--disjoint-from`. A record that lacks any part of the key matches
    no other, so it is left out, and counted.
    """

    name = "keys"
    blames_records = runs_on_ray = False

    def __init__(self, asked: Asked, key: FeatureKey | None, sort: KeySort, is_checked: bool = True) -> None:
        self.key, self.sort, self.is_checked = key, sort, is_checked
        self.stage = KeyByContent() if key is None else KeyToMatch(key)
        self.needs_features = self.wants_types = key is not None
        super().__init__(asked)

    def start(self) -> None:
        self.run, self.with_key, self.missing, self.kinds = StageRun(self.stage), 0, 0, FeatureKinds()
        self.key_types = NO_TYPES

    def examine(self, records: Parsed) -> Findings:
        chunk, run = records.chunk, StageRun(self.stage)
        keyed = run.apply(records.narrowed(self.key.names) if self.key else chunk)
        if run.error or keyed.keys is None:
            return Findings(summary=_Keyed(run, 0, 0, FeatureKinds()))
        keys = _shortened(keyed.keys)
        entries, has_key = KeyedRows(keys, keys, keyed.explicit_origins()), has_value(keys)
        if not has_key.all():
            entries = entries.take(np.flatnonzero(has_key))
        ids = (_ids_and_offsets(entries)[:, 0] | np.uint64(_IS_CHECKED if self.is_checked else 0)).astype(">u8")
        sort_keys = joined_keys([entries.values, Rows(ids.view(np.uint8), 8)])
        entries = KeyedRows(sort_keys, entries.values, entries.origins)
        kinds = FeatureKinds() if self.key else _kinds_of(records)
        return Findings(summary=_Keyed(run, len(entries), len(chunk) - len(entries), kinds, entries, self.types))

    def add(self, summary: _Keyed) -> None:
        self.run.merge(summary.run)
        self.with_key += summary.with_key
        self.missing += summary.missing
        self.kinds.merge(summary.kinds)
        self.key_types = self.key_types or summary.types
        if summary.entries:
            self.sort.add(summary.entries)

    def absorb(self, later: Self) -> None:
        self.add(_Keyed(later.run, later.with_key, later.missing, later.kinds, types=later.key_types))

    def results(self, report: Report) -> Iterator[Result]:
        other = self.other if isinstance(self.other, Keys) else None
        result = _key_result(self, other, report)
        missing = self.missing + (other.missing if other else 0)
        if missing and result.value is not None:
            lacking = f"{counted(missing, 'record')} without a value for {result.feature!r}"
            report.warn(f"in the {self.name} check, {lacking} matched no other")
        yield result


class Unique(Keys):
    name = "unique"

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        return [cls(asked, key, KeySort(asked)) for key in asked.options["expect_unique"]]


class Disjoint(Keys):
    name = "disjoint"

    def __init__(self, asked: Asked) -> None:
        key, sort = asked.options.get("disjoint_by"), KeySort(asked)
        super().__init__(asked, key, sort)
        self.other_inputs, self.other = asked.options["disjoint_from"], Keys(asked, key, sort, is_checked=False)


def _ids_and_offsets(entries: KeyedRows) -> Any:
    """Each record's ID and its offset in its file, which are the last two of the three numbers of an origin."""
    assert entries.origins is not None
    return entries.origins.array(np.uint64).reshape(-1, 3)[:, 1:]


def _is_of_checked_set(sort_keys: Rows) -> Any:
    """Whether each sort key has `_IS_CHECKED`, the top bit of the big-endian ID in its last eight bytes."""
    id_starts = np.asarray(sort_keys.offsets)[1:] - 8
    return uint8s(sort_keys.data)[id_starts] >= 0x80


class _Offence(NamedTuple):
    """A record that repeats a key, and the location of the `earlier` record that has the same key."""

    record_id: int
    key: bytes
    location: Location
    earlier: Location


def _offences(batches: Iterable[KeyedRows], across_sets: bool, paths: Sequence[str]) -> tuple[int, int, list[_Offence]]:
    """Find the records that repeat an earlier record's key or, if `across_sets`, a key of the other data set.

    Return how many there are, how many different keys they have, and the first record of each of the first few keys.
    """
    records = keys = 0
    firsts: list[_Offence] = []
    carried: list[KeyedRows] = []  # The first and last entry so far of the last key, which may go on in the next batch.
    for new in batches:
        entries, start = concat([*carried, new]), sum(map(len, carried))
        codes, heads = map(int64s, kernel.distinct(entries.values))
        own_heads = heads[codes]  # For each entry, the first with its key.
        offends = own_heads != np.arange(len(entries))
        if across_sets:
            is_checked = _is_of_checked_set(entries.keys)
            offends = is_checked & ~is_checked[own_heads]
        rows = np.flatnonzero(offends[1:] & ~offends[:-1]) + 1  # The first offender of each key.
        rows = rows[rows >= start]
        records, keys = records + int(offends[start:].sum()), keys + len(rows)
        places = _ids_and_offsets(entries)
        for row in rows[np.argsort(places[rows, 0])[:SHOWN]].tolist():
            (record_id, offset), (earlier_id, earlier_offset) = places[[row, own_heads[row]]].tolist()
            location, earlier = location_of(record_id, offset, paths), location_of(earlier_id, earlier_offset, paths)
            firsts.append(_Offence(record_id, entries.values[row], location, earlier))
        firsts = sorted(firsts)[:SHOWN]
        carried = [entries.take(np.unique([heads[-1], len(entries) - 1]))]
    return records, keys, firsts


def _described(offence: _Offence, key: FeatureKey | None, types: Types) -> str:
    places = f"{offence.location} and {offence.earlier}"
    if key is None:
        return places
    shown = key_text(offence.key, key.names, types) if len(offence.key) <= MAX_KEY_BYTES else f"a long {key}"
    return f"{shown} in {places}"


def _require_comparable(own: Keys, other: Keys | None) -> None:
    """Raise an error if no two records could have been found equal, whatever their values are."""
    if other and not other.with_key + other.missing:
        raise Error("the other data set has no records")
    sides = {"this": own, "the other": other} if other else {"the": own}
    for title, keys in sides.items():
        if keys.missing and not keys.with_key:
            raise Error(f"no record of {title} data set has a value for {str(keys.key)!r}")
    if other and own.kinds.records and own.kinds.is_complete and other.kinds.is_complete:
        for title, first, second in ("this", own.kinds, other.kinds), ("the other", other.kinds, own.kinds):
            if only := first.in_every_record_and_never_in(second):
                raise Error(
                    f"no two records can be equal, since only those of {title} data set have {only}; "
                    "name the features to compare with --disjoint-by"
                )


def _key_result(own: Keys, other: Keys | None, report: Report) -> Result:
    """The row for uniqueness or, given the keys of an `other` data set, for disjointness from that."""
    name, feature, names = own.name, own.key and str(own.key), report.kinds.names
    try:
        own.run.require_success(names)
        if other:
            other.run.require_success(report.others[own.other_inputs].kinds.names)
            own.run.merge(other.run)  # Keys of different kinds would never be equal.
            own.run.require_success(names)
        _require_comparable(own, other)
    except Error as error:
        return Result.not_made(name, feature, f"it can't be checked: {error}")
    records, keys, firsts = _offences(own.sort.sort.drain(), other is not None, own.sort.paths)
    if not records:
        return Result.of_count(name, feature, 0)
    examples = "; ".join(_described(offence, own.key, own.key_types) for offence in firsts)
    what = "key" if own.key else "content"
    problem = f"with the {what} of {'a record in the other data set' if other else 'an earlier one'}"
    details = f"{counted(records, 'record')} {problem} ({keys:,} distinct): {examples}"
    return Result.of_count(name, feature, records, details)
