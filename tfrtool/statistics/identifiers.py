"""Recognises ids, timestamps and contents such as images, whose values are expected to differ between data sets.

Drift uses `reason_to_leave_out`, which looks at the values as well as the name, because a feature that is left out by
mistake goes unchecked. It leaves out a feature that is the same one of these in both data sets:

- An id: bytes or int64 that are 95% distinct, and have an id word in their name, or else are single values that are
  nearly all distinct text or look like a counter. A `user_id` that repeats is a category, and is compared.
- A timestamp: numbers in the years 2000 to 2099 under a name with a time word, mostly distinct Unix times within one
  year under any name, or text that always starts with a date.
- Long bytes values that rarely repeat.

Words count only as whole words, as in `event_id` or `createdAt`. Two other rules are looser, because their costly
mistake is the opposite one. `_is_private` keeps ids out of a baseline, and `is_named_as_id_or_time` keeps `schema
--bounds` from bounding them.
"""

import re

import numpy as np

from tfrtool.statistics.feature_profile import FEW_VALUES, FeatureProfile
from tfrtool.statistics.value_arrays import MAX_VALUE_BYTES

MIN_TEXT_RECORDS = 5  # A bytes value that fewer records hold may identify someone, so nothing that is shared shows it.

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "key", "index", "idx", "serial", "filename"}
_CONTACT_WORDS = {"phone", "email", "ssn", "passport"}
_OWNER_WORDS = {"user", "userid", "customer", "patient", "member", "account", "acct", "card", *_CONTACT_WORDS}
_NUMBER_WORDS = {"number", "num", "no"}
_CLASS_WORDS = {"class", "label", "category"}
_AMOUNT_WORDS = {
    "price", "cost", "amount", "total", "balance", "salary", "income", "revenue", "cents", "size", "bytes", "length",
    "count", "duration", "area", "volume", "population",
}  # fmt: skip
_JOINED_ID = re.compile("[a-z]{3,}(?<!pa)id")  # Such as "itemid", but not "unpaid".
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


def _range(feature: FeatureProfile) -> tuple[float, float]:
    numbers = feature.by_record.numbers.values
    return numbers[0].item(), numbers[-1].item()


def _is_id(feature: FeatureProfile) -> bool:
    if feature.kind == "float" or not _rarely_repeats(feature):
        return False
    if _ID_WORDS.intersection(_words(feature.name)):
        return True
    if feature.longest > 1:
        return False
    if feature.kind == "bytes":
        return feature.values >= 100 and (feature.is_approximate or feature.distinct >= 0.99 * feature.values)
    least, most = _range(feature)
    return feature.values >= 40 and most - least < 2 * feature.values and max(-least, most) < 10**16


def _is_private(feature: FeatureProfile) -> bool:
    """Whether the values may be ids, even ones that repeat or have another name."""
    if feature.is_id or not feature.finite:
        return feature.is_id
    words = _words(feature.name)
    last = words[-1] if words else ""
    is_id_name = bool(_ID_WORDS.intersection(words) or _JOINED_ID.fullmatch(last))
    # A few values are categories, unless they stand for people.
    may_identify = feature.distinct > FEW_VALUES or bool(_OWNER_WORDS.intersection(words))
    if feature.kind == "bytes":
        return may_identify and (is_id_name or last in _CONTACT_WORDS) and _CLASS_WORDS.isdisjoint(words)
    # Each distinct value counts once, so that a common filler such as 0 doesn't hide the ids among which it stands.
    sizes = np.abs(feature.by_record.numbers.values.astype(float))
    if (sizes % 1).any():
        return False
    is_scalar = feature.longest == 1
    is_large = bool(sizes.max() >= (10**4 if is_scalar else 10**6))  # Lists of tokens have ids of up to six digits.
    are_rare = 2 * int((feature.by_record.categories.records >= MIN_TEXT_RECORDS).sum()) < feature.distinct
    if is_id_name and is_scalar and are_rare:
        return True
    if last in _AMOUNT_WORDS:
        return False
    if is_id_name or last in _OWNER_WORDS | _NUMBER_WORDS or _CONTACT_WORDS.intersection(words):
        return is_large and (may_identify or are_rare)
    median, highest = np.quantile(sizes, [0.5, 0.99]).tolist()
    is_time = feature.time_unit and _TIME_WORDS.intersection(words)
    if is_time or feature.kind == "float" or feature.distinct <= FEW_VALUES or median < 10**7:
        return False
    # Ids have about the same number of digits, and amounts have a long tail. Huge numbers close together are times.
    least, most = _range(feature)
    return highest <= 3 * median and (median < 10**16 or most - least > 10**15)


def _time_unit(feature: FeatureProfile, has_dates: bool) -> str | None:
    """Return how a feature writes points in time, or None if it does not seem to hold them."""
    if feature.kind == "bytes" or not feature.finite:
        return "text" if has_dates else None
    least, most = _range(feature)
    is_named = bool(_TIME_WORDS.intersection(_words(feature.name)))
    if is_named and feature.kind == "int64" and least >= 2000_01_01 and most <= 2099_12_31:
        return "YYYYMMDD"
    for unit, ticks in _TICKS_A_SECOND.items():
        first, last = (1970 + value / ticks / _YEAR for value in (least, most))
        if first >= 2000 and last < 2100:
            is_like_a_log = feature.kind == "int64" and last - first <= 1 and 2 * feature.distinct > feature.values
            return unit if is_named or (is_like_a_log and feature.values >= 100) else None
    return None


def classified(feature: FeatureProfile, has_dates: bool) -> FeatureProfile:
    """Fill in `time_unit`, `is_id` and `is_private`. `has_dates` says whether the values are dates written as text."""
    feature = feature._replace(time_unit=_time_unit(feature, has_dates), is_id=_is_id(feature))
    is_plainly_time = feature.time_unit and _TIME_WORDS.intersection(_words(feature.name)[-1:])
    return feature._replace(is_private=not is_plainly_time and _is_private(feature))


def reason_to_leave_out(old: FeatureProfile, new: FeatureProfile) -> str | None:
    """Say what a feature is, such as "an id", if it is that in both data sets. Otherwise return None."""
    units = old.time_unit, new.time_unit
    if all(units):
        return "a timestamp" if units[0] == units[1] else None
    if _is_content(old) and _is_content(new):
        return "long values that rarely repeat"
    return "an id" if old.is_id and new.is_id else None
