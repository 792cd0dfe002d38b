"""Reduces a data set's statistics to the profile that drift is measured from, and saves and reads it as a baseline.

A baseline is the JSON that `stats` writes, whose key `baseline` holds the profile. It is meant to be committed, so
`_shareable` first takes rare text and ids out of it. No part of that JSON, of `Dataset.stats()` or of `report --samples
0` holds:

- A bytes value that fewer than 5 records have, or its hash. Such values are counted only in buckets that pool at least
  16 of them on average.
- Any value of an id, or its minimum, maximum, mean, quantiles, histogram, dimensions or buckets.

A baseline's size depends on the number of different values, not of records. Lists with 30,000 different tokens take
about 70 kB as integers, and 500 kB as text. It may be reformatted, or saved with other line ends or a byte order mark.
"""

from __future__ import annotations

import json
import re
import shlex
import zlib
from collections import Counter
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool.catalog.manifest import is_manifest
from tfrtool.errors import Error, FileError, UsageError
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import KIND_NAMES, FeatureStats, Rows
from tfrtool.redaction import redacted
from tfrtool.statistics.baseline_format import READERS, VERSION, feature_json, is_count
from tfrtool.statistics.distribution import BUCKET_SHIFT, Distribution, hashes_of
from tfrtool.statistics.feature_profile import (
    MANY_VALUES,
    NO_BUCKETS,
    Categories,
    Counts,
    FeatureProfile,
    ValueProfile,
    coarsened,
)
from tfrtool.statistics.features import Statistics, plain
from tfrtool.statistics.identifiers import MIN_TEXT_RECORDS, classified
from tfrtool.statistics.sketches import UNTRACKED_SHARE
from tfrtool.statistics.value_arrays import Values
from tfrtool.storage import names
from tfrtool.storage.inputs import Input, read_small_file
from tfrtool.storage.reader import Reader
from tfrtool.storage.stores import is_url
from tfrtool.storage.text import text_of

LABELS = 10  # How many of a feature's commonest values a profile can name.
RARE_VALUES_IN_BUCKET = 16  # A saved bucket pools at least this many on average, so that it gives none of them away.

_DATE = re.compile(rb"\d{4}[-/]\d\d[-/]\d\d(\Z|[T ]\d\d)")
# The start of a JSON object, or a UTF-16 byte order mark and a brace. As a record's length, either is over 500 MB.
_JSON_OPENING = rb'(\xef\xbb\xbf)?\s*\{\s*"\w\w|\xff\xfe\{\0[\s"]|\xfe\xff\0\{'


class Profile(NamedTuple):
    """What drift needs to know of one data set."""

    records: int
    features: list[FeatureProfile]
    raw_records: int = 0  # How many of the records are neither Examples nor SequenceExamples.
    slice_by: str | None = None
    slices: dict[str, Profile] = {}  # noqa: RUF012  By the keys that slices.py defines. It is never changed.

    def only(self, names: Container[str]) -> Profile:
        """Return the profile, and those of its slices, with only the named features."""
        features = [feature for feature in self.features if feature.name in names]
        return self._replace(features=features, slices={key: part.only(names) for key, part in self.slices.items()})


def _keys(values: Values) -> Any:
    """Return what stands for each value in a profile: a bytes value's hash, or a number as it is stored."""
    if isinstance(values, Rows):
        return hashes_of(values)
    return values.view(np.int64) if values.dtype.kind == "u" else values


def _by_record(distribution: Distribution) -> ValueProfile:
    table, sketches = distribution.known_values(), distribution.sketches
    keys, places = np.unique(_keys(table.values), return_index=True)
    categories = Categories(keys, table.records[places], table.weights[places], table.squares[places])
    found = ValueProfile(int(categories.weights.sum()), categories=categories)
    if not sketches:
        return found._replace(numbers=Counts.of(keys, categories.weights)) if distribution.total.is_numeric else found
    if np.ndim(sketches.buckets):
        found = found._replace(weight=int(sketches.buckets[1].sum()), buckets=sketches.buckets[1:])
    if distribution.total.is_numeric:
        numbers, weights = sketches.weighted_ranks.table()
        found = found._replace(weight=int(weights.sum()), numbers=Counts.of(_keys(numbers), weights))
    return found._replace(omitted=int(UNTRACKED_SHARE * found.weight))


def _by_value(distribution: Distribution) -> Counts:
    """Count the numbers or hashes. A sketched feature gives evenly spaced ranks, or the first hash of each bucket."""
    if not (sketches := distribution.sketches):
        table = distribution.known_values()
        return Counts.of(_keys(table.values), table.counts)
    if distribution.total.is_numeric:
        numbers, counts = sketches.ranks.table()
        return Counts.of(_keys(numbers), counts)
    filled = np.flatnonzero(sketches.buckets[0])
    return Counts.of(filled << BUCKET_SHIFT, sketches.buckets[0, filled])


def _has_dates(distribution: Distribution) -> bool:
    """Whether all values are dates such as 2024-05-01. For a sketched feature, only the commonest values are known."""
    if distribution.total.is_numeric:
        return False
    values = distribution.known_values().values
    return bool(len(values)) and all(map(_DATE.match, values))  # The table's size is bounded.


def _labels(distribution: Distribution) -> dict[str, str]:
    """Map the key of each of the commonest values, apart from rare ones, to the value as JSON."""
    values = [value for value, _ in distribution.commonest(LABELS, MIN_TEXT_RECORDS)]
    known = distribution.known_values().values
    keys = _keys(Rows.of(values) if isinstance(known, Rows) else np.array(values, known.dtype))
    return {
        str(key): json.dumps(plain(value), ensure_ascii=False) for key, value in zip(keys.tolist(), values, strict=True)
    }


def _feature_profile(found: FeatureStats, distribution: Distribution) -> FeatureProfile:
    filled = distribution.total.lengths
    by_length = filled + Counter({0: found.records - filled.total()})  # Adding drops the lengths that no record has.
    lengths = Counts.of(np.array(list(by_length), np.int64), np.array(list(by_length.values()), np.int64))
    feature = FeatureProfile(
        name=found.name,
        kind=KIND_NAMES[found.kind],
        is_list=bool(found.is_list),
        present=found.records,
        values=found.values,
        finite=distribution.total.count,
        size=found.size,
        shortest=min(by_length),
        longest=max(by_length),
        distinct=distribution.distinct(),
        is_approximate=distribution.is_approximate,
        lengths=lengths,
        by_record=_by_record(distribution),
        by_value=_by_value(distribution) if len(by_length) > 1 else None,
        labels=_labels(distribution),
    )
    return classified(feature, _has_dates(distribution))


def _slice_profile(statistics: Statistics, whole: Sequence[FeatureProfile]) -> Profile:
    """A slice may be too small to show that a feature is an id or a time, so the `whole` data set decides that."""
    profile = profile_of(statistics)
    roles = {
        (found.name, found.is_list, found.kind): (found.time_unit, found.is_id, found.is_private) for found in whole
    }
    features = []
    for found in profile.features:
        time_unit, is_id, is_private = roles[found.name, found.is_list, found.kind]
        features.append(found._replace(time_unit=time_unit, is_id=is_id, is_private=is_private))
    return profile._replace(features=features)


def profile_of(statistics: Statistics, threads: Threads | None = None) -> Profile:
    """Return the profile of finished statistics. A feature that never has a kind counts as missing."""
    pairs = [(found, values) for _, found, values, _ in statistics.features() if values]
    features = list((threads or Threads(1)).map(lambda pair: _feature_profile(*pair), pairs))
    slices = {key: _slice_profile(part, features) for key, part in statistics.slices.items()}
    totals = statistics.schema_stats
    return Profile(totals.records, features, totals.raw.records, statistics.slice_by, slices)


def _shareable(feature: FeatureProfile) -> FeatureProfile:
    """Return what a baseline keeps of a feature: nothing of an id's values or of rare text, and only some numbers."""
    found = feature.by_record
    if feature.is_private:
        return feature._replace(by_record=ValueProfile(found.weight, omitted=found.heaviest), labels={})
    if feature.kind == "bytes":
        is_kept = found.categories.records >= MIN_TEXT_RECORDS
        rare_values = max(0, feature.distinct - int(is_kept.sum()))
        buckets = coarsened(feature.buckets(), rare_values // RARE_VALUES_IN_BUCKET)
    else:
        is_kept = np.isin(found.categories.keys, feature.common().keys) | (feature.distinct <= MANY_VALUES)
        buckets = feature.buckets() if feature.kind == "int64" else NO_BUCKETS
    omitted = max(found.omitted, int(found.categories.weights[~is_kept].max(initial=0)))
    kept = found.categories.take(is_kept)
    buckets = buckets if omitted else NO_BUCKETS
    return feature._replace(by_record=ValueProfile(found.weight, found.numbers.thinned(), kept, omitted, buckets))


def baseline_json(profile: Profile, threads: Threads | None = None) -> dict[str, Any]:
    """Return the value of the key `baseline` in the JSON of `stats`."""
    features = (threads or Threads(1)).map(lambda feature: feature_json(_shareable(feature)), profile.features)
    return {"version": VERSION, "features": list(features)}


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


def _saved_profile(document: Any) -> Profile:
    """Read the profile in the JSON of a data set or of one slice. If it is damaged, this raises as `READERS` do."""
    records = document["records"]
    features = document["baseline"]["features"] if "baseline" in document else []
    if not (is_count(records) and isinstance(features, list)):
        raise ValueError
    features = [READERS[document["baseline"]["version"]](saved, records) for saved in features]
    return Profile(records, features, document.get("raw_records", 0))


def read_baseline(path: str, slice_by: str | None = None) -> Profile:
    """Read a file that `stats -o NAME.json` saved. Any other file raises a FileError that says what is wrong.

    With `slice_by`, it must have been saved with the slices by that feature, and those are read too.
    """

    def refusal(cause: str) -> FileError:
        option = "" if slice_by is None else f" --slice-by {shlex.quote(slice_by)}"
        advice = f"save one with `tfrtool stats DATA{option} -o NAME.json`, or compare with the data itself"
        return FileError(f"can't use {redacted(path)} as a baseline: {cause}; {advice}")

    data = read_small_file(path)
    try:
        document = json.loads(text_of(data))
    except (ValueError, RecursionError) as error:
        raise refusal(f"it is not valid JSON ({error})" if data.strip() else "it is empty") from None
    if not (isinstance(document, dict) and document.keys() >= {"records", "record_bytes", "features"}):
        raise refusal("it is JSON, but not the statistics that `stats` writes")
    if "baseline" not in document and (document["features"] != {} or document.get("feature_lists")):
        raise refusal("it lacks the key `baseline` with the counts for drift, which older releases did not save")
    if slice_by is not None and (saved_by := document.get("slice_by")) != slice_by:
        raise refusal("it has no slices" if saved_by is None else f"its slices are by {saved_by!r}")
    try:
        if "baseline" in document and (version := document["baseline"]["version"]) not in READERS:
            raise refusal(f"it has version {version!r}, and this release of tfrtool reads up to version {VERSION}")
        profile, slices = _saved_profile(document), {}
        for saved in () if slice_by is None else document["slices"]:
            if saved["records"]:
                slices[json.dumps(saved["value"], ensure_ascii=False)] = _saved_profile(saved)
        return profile._replace(slice_by=slice_by, slices=slices)
    except (LookupError, TypeError, ValueError, zlib.error):
        raise refusal("the counts under its key `baseline` are damaged or were edited") from None


def baseline_among(paths: Sequence[str], slice_by: str | None = None) -> Profile | None:
    """Read the baseline that the arguments of --against name, or return None if they all name data."""
    baselines = [path for path in paths if is_baseline(path)]
    if baselines and len(paths) > 1:
        raise UsageError(f"{redacted(baselines[0])} is a baseline, so it must be the only input to compare with")
    return read_baseline(baselines[0], slice_by) if baselines else None
