"""Reduces a data set's statistics to the profile that drift is measured from, and saves and reads it as a baseline.

A baseline is the JSON that `stats` writes, whose key `baseline` holds the profile. Data and baselines are both
compared through their profiles, so they give the same scores.
"""

from __future__ import annotations

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool.catalog.manifest import is_manifest
from tfrtool.checks.distribution import BUCKET_SHIFT, HASH_BITS, Distribution
from tfrtool.checks.statistics import Statistics
from tfrtool.errors import Error, FileError, UsageError
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import KIND_NAMES, FeatureStats
from tfrtool.records import names
from tfrtool.records.inputs import Input, read_small_file
from tfrtool.records.reader import Reader
from tfrtool.records.storage import is_url
from tfrtool.wording import redacted

VERSION = 1
POINTS = 2000  # A baseline keeps a numeric feature's distribution at about this many of its values.
MAX_TABLE_BYTES = 1 << 27  # No table that `stats` writes is this large when decompressed.

_DATE = re.compile(rb"\d{4}[-/]\d\d[-/]\d\d(\Z|[T ]\d\d)")
# The start of a JSON object, or a UTF-16 byte order mark and a brace. As a record's length, either is over 500 MB.
_JSON_OPENING = rb'(\xef\xbb\xbf)?\s*\{\s*"\w\w|\xff\xfe\{\0[\s"]|\xfe\xff\0\{'


class Counts(NamedTuple):
    """How often a feature's values occur, as three arrays of equal length.

    `values` holds distinct numbers, or the hashes of bytes values, in ascending order. `below` and `up_to` say how many
    of the feature's values are less than each, and how many are less or equal.
    """

    values: Any
    below: Any
    up_to: Any

    @classmethod
    def of(cls, values: Any, counts: Any) -> Counts:
        """Sort `values`, which occur `counts` times each, and add up the counts of equal ones."""
        if (values[1:] < values[:-1]).any():
            order = np.argsort(values)
            values, counts = values[order], counts[order]
        is_last = np.append(values[1:] != values[:-1], True)[: len(values)]
        up_to = counts.cumsum()[is_last]
        return cls(values[is_last], np.append(0, up_to)[:-1], up_to)

    @property
    def counts(self) -> Any:
        return self.up_to - self.below

    @property
    def total(self) -> int:
        return int(self.up_to[-1]) if len(self.up_to) else 0

    def thinned(self) -> Counts:
        """Keep the numbers at `POINTS` evenly spaced ranks. Thinning them again changes nothing."""
        if len(self.values) <= POINTS + 1:
            return self
        kept = np.unique(self.up_to.searchsorted(np.linspace(0, self.total, POINTS + 1)))
        return Counts(self.values[kept], self.below[kept], self.up_to[kept])

    def bucketed(self) -> Counts:
        """Pool hashes into the buckets that a sketched feature is counted in."""
        return Counts.of(self.values >> BUCKET_SHIFT << BUCKET_SHIFT, self.counts)


class FeatureProfile(NamedTuple):
    """What drift needs to know of one feature. A feature whose kind differs between records has one for each kind."""

    name: str
    kind: str
    is_list: bool  # True for a feature list of a SequenceExample.
    present: int  # How many records have the feature.
    values: int  # How many values they hold, with NaNs and infinities.
    size: int  # The encoded size of those values, in bytes.
    shortest: int  # No record that has the feature holds fewer values than this,
    longest: int  # or more than this.
    distinct: int
    has_dates: bool  # Whether the values are dates written as text.
    is_approximate: bool  # If so, numbers are estimated quantiles, and hashes are those of buckets.
    table: Counts  # Without NaNs and infinities.


class Profile(NamedTuple):
    """What drift needs to know of one data set."""

    records: int
    features: list[FeatureProfile]


def _table_of(distribution: Distribution) -> Counts:
    numbers, counts = distribution.counts_for_drift()
    # Integers are compared as they are stored, whether or not a type says that they are unsigned.
    return Counts.of(numbers.view(np.int64) if numbers.dtype.kind == "u" else numbers, counts)


def _has_dates(distribution: Distribution) -> bool:
    """Whether all values are dates such as 2024-05-01. For a sketched feature, only the commonest values are known."""
    if distribution.total.is_numeric:
        return False
    values = distribution.exact_counts()[0]
    if distribution.is_approximate:
        values = [value for value, _ in distribution.commonest(10)]
    return bool(len(values)) and all(map(_DATE.match, values))  # An exact table's size is bounded.


def _feature_profile(found: FeatureStats, distribution: Distribution) -> FeatureProfile:
    fewest_steps, most_steps = (found.min_steps, found.max_steps) if found.is_list else (1, 1)
    return FeatureProfile(
        name=found.name,
        kind=KIND_NAMES[found.kind],
        is_list=bool(found.is_list),
        present=found.records,
        values=found.values,
        size=found.size,
        shortest=min(found.least * fewest_steps, found.values // found.records),
        longest=found.most * most_steps,
        distinct=distribution.distinct(),
        has_dates=_has_dates(distribution),
        is_approximate=distribution.is_approximate,
        table=_table_of(distribution),
    )


def profile_of(statistics: Statistics, threads: Threads | None = None) -> Profile:
    """Return the profile of finished statistics. A feature that never has a kind counts as missing."""
    pairs = [(found, values) for _, found, values in statistics.features() if values]
    features = list((threads or Threads(1)).map(lambda pair: _feature_profile(*pair), pairs))
    return Profile(statistics.schema_stats.records, features)


def _packed(table: Counts) -> str:
    """Encode a table as docs/specification.md describes. Differences, stored a byte at a time, compress well."""
    values = table.values.view(np.int32) if table.values.dtype.kind == "f" else table.values
    skipped = table.below - np.append(0, table.up_to)[:-1]
    numbers = np.concatenate([np.diff(values.astype(np.int64), prepend=0), skipped, table.counts]).astype("<i8")
    return b64encode(zlib.compress(numbers.view(np.uint8).reshape(-1, 8).T.tobytes(), 1)).decode()


def _unpacked(text: str, kind: str) -> Counts:
    """Decode the result of `_packed`. Damage raises ValueError or zlib.error."""
    decompressor = zlib.decompressobj()
    data = decompressor.decompress(b64decode(text), MAX_TABLE_BYTES)
    if not decompressor.eof:
        raise ValueError
    steps, skipped, counts = np.frombuffer(data, np.uint8).reshape(8, -1).T.copy().view("<i8").reshape(3, -1)
    values = steps.cumsum().astype(np.int32).view(np.float32) if kind == "float" else steps.cumsum()
    if not ((values[1:] > values[:-1]).all() and (skipped >= 0).all() and (counts > 0).all()):
        raise ValueError
    if kind == "bytes" and (values >> HASH_BITS).any():
        raise ValueError
    up_to = (skipped + counts).cumsum()
    return Counts(values, up_to - counts, up_to)


def _feature_json(feature: FeatureProfile) -> dict[str, Any]:
    return feature._asdict() | {"table": _packed(feature.table if feature.kind == "bytes" else feature.table.thinned())}


def baseline_json(profile: Profile, threads: Threads | None = None) -> dict[str, Any]:
    """Return the value of the key `baseline` in the JSON of `stats`."""
    return {"version": VERSION, "features": list((threads or Threads(1)).map(_feature_json, profile.features))}


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _read_feature(saved: Any, records: int) -> FeatureProfile:
    """Read one feature of a baseline. A missing, mistyped or impossible figure raises one of Python's own errors."""
    feature = FeatureProfile(*(saved[field] for field in FeatureProfile._fields))
    feature = feature._replace(table=_unpacked(saved["table"], feature.kind))
    figures = feature.present, feature.values, feature.size, feature.shortest, feature.longest, feature.distinct
    if not (
        isinstance(feature.name, str)
        and feature.kind in ("bytes", "float", "int64")
        and all(isinstance(flag, bool) for flag in (feature.is_list, feature.has_dates, feature.is_approximate))
        and all(map(_is_count, figures))
        and 0 < feature.present <= records
        and feature.shortest * feature.present <= feature.values <= feature.longest * feature.present
        and 0 <= feature.table.total <= feature.values
    ):
        raise ValueError
    return feature


def is_baseline(path: str) -> bool:
    """Whether an argument of --against names a JSON file other than a manifest, and so is not data."""
    if names.extension(redacted(path)) == ".json":
        return not is_manifest(path)
    if is_url(path) or not (item := Input(path)).size:
        return False
    try:
        with Reader.for_looking(item) as reader:
            return bool(re.match(_JSON_OPENING, reader.peek(200))) and not is_manifest(path)
    except Error:  # Reading it as records will report the cause.
        return False


def read_baseline(path: str) -> Profile:
    """Read a file that `stats -o NAME.json` saved. Any other file raises a FileError that says what is wrong."""

    def refusal(cause: str) -> FileError:
        advice = "save one with `tfrtool stats DATA -o NAME.json`, or compare with the data itself"
        return FileError(f"can't use {redacted(path)} as a baseline: {cause}; {advice}")

    data = read_small_file(path)
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise refusal(f"it is not valid JSON ({error})" if data.strip() else "it is empty") from None
    if not (isinstance(document, dict) and document.keys() >= {"records", "record_bytes", "features"}):
        raise refusal("it is JSON, but not the statistics that `stats` writes")
    if "baseline" not in document:
        if document["features"] == {} and not document.get("feature_lists") and _is_count(document["records"]):
            return Profile(document["records"], [])
        raise refusal("it lacks the key `baseline` with the counts for drift, which older releases did not save")
    try:
        records, version = document["records"], document["baseline"]["version"]
        if version != VERSION:
            raise refusal(f"it has version {version!r}, and this release of tfrtool reads version {VERSION}")
        if not (_is_count(records) and isinstance(features := document["baseline"]["features"], list)):
            raise ValueError
        return Profile(records, [_read_feature(saved, records) for saved in features])
    except (KeyError, TypeError, ValueError, zlib.error):
        raise refusal("the counts under its key `baseline` are damaged or were edited") from None


def baseline_among(paths: Sequence[str]) -> Profile | None:
    """Read the baseline that the arguments of --against name, or return None if they all name data."""
    baselines = [path for path in paths if is_baseline(path)]
    if baselines and len(paths) > 1:
        raise UsageError(f"{redacted(baselines[0])} is a baseline, so it must be the only input to compare with")
    return read_baseline(baselines[0]) if baselines else None
