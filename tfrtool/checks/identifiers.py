"""Recognises ids, timestamps and contents such as images, whose values are expected to differ between data sets.

Drift uses `reason_to_leave_out`, whose rules docs/drift.md states. They look at the values too, because a feature that
is left out by mistake goes unchecked. `schema --bounds` uses the looser `is_named_as_id_or_time`, because there the
costly mistake is the opposite one: a bound on an id or a time fails on the next day's data.
"""

import re

from tfrtool.checks.baseline import FeatureProfile
from tfrtool.checks.value_arrays import MAX_VALUE_BYTES

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "key", "index", "idx", "serial", "filename"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "day", "dt", "epoch", "at", "created", "updated"}
_ID_OR_TIME = re.compile("u?id|[gu]uid|key|index|idx|ts|time|timestamp|date|datetime|day|week|month|year|(cre|upd)ated")
_YEAR = 365.25 * 86400
_TICKS_A_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}


def _words(name: str) -> list[str]:
    """Split a name such as `image/source_id` or `eventTime` into words in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_named_as_id_or_time(name: str) -> bool:
    """Whether a name such as `user_id`, `eventTime` or `created_at` ends as those of ids and times do."""
    words = _words(name)
    while words and words[-1] in ("at", "s", "ms", "us", "ns", "utc"):
        words.pop()
    return bool(words and _ID_OR_TIME.fullmatch(words[-1]))


def _rarely_repeats(feature: FeatureProfile) -> bool:
    return feature.distinct >= 0.95 * feature.values > 0


def _is_content(feature: FeatureProfile) -> bool:
    """Whether a feature holds long values that rarely repeat, such as images or documents."""
    return feature.kind == "bytes" and _rarely_repeats(feature) and feature.size > MAX_VALUE_BYTES * feature.values


def _is_id(feature: FeatureProfile) -> bool:
    if feature.kind == "float" or not _rarely_repeats(feature):
        return False
    if _ID_WORDS.intersection(_words(feature.name)):
        return True
    if feature.longest > 1:
        return False
    if feature.kind == "bytes":
        return feature.values >= 100 and (feature.is_approximate or feature.distinct >= 0.99 * feature.values)
    span = int(feature.table.values[-1]) - int(feature.table.values[0])
    return feature.values >= 1000 and span < 2 * feature.values


def _time_unit(feature: FeatureProfile) -> str | None:
    """Return how a feature writes points in time, or None if it does not seem to hold them."""
    if feature.kind == "bytes" or not feature.table.total:
        return "text" if feature.has_dates else None
    least, most = float(feature.table.values[0]), float(feature.table.values[-1])
    is_named = bool(_TIME_WORDS.intersection(_words(feature.name)))
    if is_named and feature.kind == "int64" and least >= 2000_01_01 and most <= 2099_12_31:
        return "YYYYMMDD"
    for unit, ticks in _TICKS_A_SECOND.items():
        first, last = (1970 + value / ticks / _YEAR for value in (least, most))
        if first >= 2000 and last < 2100:
            is_like_a_log = feature.kind == "int64" and last - first <= 1 and 2 * feature.distinct > feature.values
            return unit if is_named or (is_like_a_log and feature.values >= 100) else None
    return None


def reason_to_leave_out(old: FeatureProfile, new: FeatureProfile) -> str | None:
    """Say what a feature is, such as "an id", if it is that in both data sets. Otherwise return None."""
    units = _time_unit(old), _time_unit(new)
    if all(units):
        return "a timestamp" if units[0] == units[1] else None
    if _is_content(old) and _is_content(new):
        return "long values that rarely repeat"
    return "an id" if _is_id(old) and _is_id(new) else None
