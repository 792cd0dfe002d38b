"""The checks that no key occurs twice in a data set, and that none of its keys is in another data set.

They find matches as `dedup` does, with each record's ID as its position, so they work for any number of records.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from tfrtool import kernel
from tfrtool.arguments import FeatureKey
from tfrtool.checks.check import Asked, Check, Findings
from tfrtool.checks.key_sort import KeptRows, KeySort
from tfrtool.checks.kinds import FeatureKinds
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import Report, Result
from tfrtool.checks.stage_runs import StageRun
from tfrtool.chunks.chunk import PART_SHIFT, location_of
from tfrtool.chunks.keyed_rows import KeyedRows
from tfrtool.engine.flow import Flow, Partition
from tfrtool.errors import Error, Location, UsageError
from tfrtool.job import Job
from tfrtool.kernel.values import KernelError, Rows
from tfrtool.stages.duplicates.matching import Equal, Similar, earliest_matches, matches_in, numbers_in
from tfrtool.stages.keys import KeyByContent, has_value, key_text
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.wording import counted

SHOWN = 3  # How many offending keys a result names.
MAX_KEY_BYTES = 128  # A longer key is not kept to be shown.
# This bit is set in the IDs of the data set being checked, so that its records sort after those of the other data set.
_IS_CHECKED = 1 << 63


def _to_show(keys: Rows) -> Rows:
    """Replace each key of over `MAX_KEY_BYTES` with an empty one, so that the sort holds less."""
    is_long = np.diff(keys.offsets) > MAX_KEY_BYTES
    return kernel.gather([keys, Rows.of([b""])], np.where(is_long, 1 << PART_SHIFT, np.arange(len(keys))))


def _new_sort(asked: Asked) -> KeySort:
    sorts = len(asked.options.get("expect_unique", ())) + ("disjoint_from" in asked.options)
    sorts += "near" in asked.options  # The matches are sorted too, for one check at a time.
    return KeySort(asked.job, asked.job.options.memory // sorts)


class _Keyed(NamedTuple):
    """What `Keys` found in one chunk."""

    run: StageRun
    with_key: int  # How many records have the key, and how many lack it.
    missing: int
    kinds: FeatureKinds  # Filled in only if whole records are compared.
    entries: KeyedRows | None = None  # Unless the rule needs their values, those are the records' keys.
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
    blames_records = False
    sort: KeptRows

    def __init__(self, asked: Asked, key: FeatureKey | None, sort: KeySort, is_checked: bool = True) -> None:
        self.key, self.sort, self.is_checked = key, sort, is_checked
        self.is_near = "near" in asked.options
        if self.is_near and key is None:
            raise UsageError("--near needs the text to compare, as in --disjoint-by text")
        self.rule = Similar(asked.options["near"]) if self.is_near else Equal()
        self.stage = KeyByContent() if key is None else self.rule.key_stage(key)
        self.needs_features = self.wants_types = key is not None
        super().__init__(asked)

    def start(self) -> None:
        self.run, self.with_key, self.missing, self.kinds = StageRun(self.stage), 0, 0, FeatureKinds()
        self.key_types = NO_TYPES

    def for_file(self, job: Job, types: Types) -> Self:
        part = super().for_file(job, types)
        part.sort = self.sort.for_file(job)
        return part

    def examine(self, records: Parsed) -> Findings:
        chunk, run = records.chunk, StageRun(self.stage)
        keyed = run.apply(records.narrowed(self.key.names) if self.key else chunk)
        if run.error or keyed.keys is None:
            return Findings(summary=_Keyed(run, 0, 0, FeatureKinds()))
        rows = np.flatnonzero(has_value(keyed.keys))
        keys, origins = kernel.gather([keyed.keys], rows), keyed.element_origins()
        ids = origins.array(np.uint64)[1::3] | np.uint64(_IS_CHECKED if self.is_checked else 0)
        entries, of_entries = self.rule.entries(keys, ids[rows])
        values = entries.values if self.is_near else _to_show(keys)
        entries = KeyedRows(entries.keys, values, kernel.gather([origins], rows[of_entries]))
        kinds = FeatureKinds() if self.key else _kinds_of(records)
        return Findings(summary=_Keyed(run, len(rows), len(chunk) - len(rows), kinds, entries, self.types))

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
        return [cls(asked, key, _new_sort(asked)) for key in asked.options["expect_unique"]]


class Disjoint(Keys):
    name = "disjoint"

    def __init__(self, asked: Asked) -> None:
        key, sort = asked.options.get("disjoint_by"), _new_sort(asked)
        super().__init__(asked, key, sort)
        self.other_inputs, self.other = asked.options["disjoint_from"], Keys(asked, key, sort, is_checked=False)


class _Offence(NamedTuple):
    """A record that repeats a key, and the location of the `earlier` record that has the same key."""

    record_id: int
    key: bytes
    location: Location
    earlier: Location


class _Runs(NamedTuple):
    """The summary of a batch of matches. A *run* is some consecutive matches with the same earlier record."""

    records: int
    first_earlier: int  # The IDs of the earlier records in the first run and in the last.
    last_earlier: int
    opening: _Offence  # The start of the first run, which may go on from the batch before.
    later: int  # The number of the other runs.
    later_firsts: list[_Offence]  # The starts of a few of those, with the lowest IDs.


def _matches(rule: Equal, own_from: int | None, entries: Iterable[KeyedRows], _: Partition) -> Iterator[KeyedRows]:
    return matches_in(entries, rule, own_from)


def _runs(matches: Iterable[KeyedRows], partition: Partition) -> Iterator[_Runs]:
    for batch in matches:
        own, earlier = numbers_in(batch).T
        rows = np.flatnonzero(earlier[1:] != earlier[:-1]) + 1
        assert batch.origins is not None
        origins, shown = batch.origins.array(np.uint64).reshape(-1, 2, 3), []
        for row in [0, *rows[np.argsort(own[rows])[:SHOWN]].tolist()]:
            locations = (location_of(id_, offset, partition.job.paths) for _, id_, offset in origins[row].tolist())
            shown.append(_Offence(int(own[row]), bytes(batch.values[row]), *locations))
        yield _Runs(len(batch), int(earlier[0]), int(earlier[-1]), shown[0], len(rows), shown[1:])


def _offences(matches: Flow) -> tuple[int, int, list[_Offence]]:
    """Count the matches and their runs. Also return the first match of the first few runs."""
    records = runs = 0
    firsts: list[_Offence] = []
    last = None
    for batch in matches.each(_runs).collect():
        opening = [] if batch.first_earlier == last else [batch.opening]
        records, runs, last = records + batch.records, runs + len(opening) + batch.later, batch.last_earlier
        firsts = sorted([*firsts, *opening, *batch.later_firsts])[:SHOWN]
    return records, runs, firsts


def _described(offence: _Offence, own: Keys) -> str:
    places = f"{offence.location} and {offence.earlier}"
    if own.key is None or own.is_near:
        return places
    shown = key_text(offence.key, own.key.names, own.key_types) if offence.key else f"a long {own.key}"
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
    assert isinstance(own.sort, KeySort)
    # Entries with the same first 8 bytes stay together, so no bucket is cut. Nor are the matches of one record.
    matches = own.sort.sorted(together=8).each(partial(_matches, own.rule, _IS_CHECKED if other else None))
    if own.is_near:  # A record has several entries, each of which may have found a match.
        matches = matches.sorted(together=8).each(earliest_matches)
    records, keys, firsts = _offences(matches)
    if not records:
        return Result.of_count(name, feature, 0)
    whose = "a record in the other data set" if other else "an earlier one"
    if own.is_near:
        problem = f"with a similarity of {own.options['near']:g} or more to {whose}"
    else:
        problem = f"with the {'key' if own.key else 'content'} of {whose} ({keys:,} distinct)"
    examples = "; ".join(_described(offence, own) for offence in firsts)
    return Result.of_count(name, feature, records, f"{counted(records, 'record')} {problem}: {examples}")
