"""Infers a schema with bounds: ranges, small sets of values and presence, loose enough for more data of one source.

It uses only counts, extremes, means and standard deviations, none of which come from sketches. With n the number of
records that have the feature, the rules are:

- `values`, for integers or short text with few values, of which each is common.
- `min` and `max`, for other numbers. Each extreme moves outwards by its distance from the mean (at least a quarter of
  the range), times max(0.5, z * z / 6) * (1 + 100 / n). Here z is the farthest value's distance from the mean in
  standard deviations, so a long tail gets more room. Without negative numbers `min` is at least 0, and what looks like
  a probability gets a `max` of at most 1.
- `finite`, for floats without NaN or infinity.
- `min_fraction`, for a feature that some records lack: 95% of its share, less four standard errors of the difference
  between two such samples.
- `length` and `steps`. A fixed one stays fixed. Any other range grows by its width at both ends, and by more at the top
  if the longest is over twice the mean.

Ids, times, constants and features with infinities get no `values`, `min` or `max`. Run as a script,
tests/statistics/test_bounds.py measures how often a second sample from the same source breaks a rule. That was 3.8% of
the time with samples of 100 records, 0.4% with 1,000, and 0.2% with 10,000.
"""

from __future__ import annotations

import math
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

from tfrtool.kernel.values import KIND_NAMES, Content, FeatureStats
from tfrtool.statistics.distribution import Distribution, Partial
from tfrtool.statistics.features import Statistics
from tfrtool.statistics.identifiers import is_named_as_id_or_time
from tfrtool.statistics.value_arrays import MAX_VALUE_BYTES
from tfrtool.types.schema import Range, Rule, Schema, infer

MIN_RECORDS = 50  # Fewer records say too little about a feature's values.
MAX_SET_SIZE = 50
MIN_REPEATS = 20  # If even the rarest value is this common, a value that has not been seen is unlikely.
HUGE = 10**7  # Numbers this large are usually ids, Unix times or dates such as 20240131.

_DATE = re.compile(rb"(19|20)\d\d[-/.]?[01]\d|\d\d?[-/.]\d\d?[-/.](19|20)?\d\d")


def _min_fraction(present: int, records: int) -> float | None:
    """A share of the records that is safely under the one that has the feature, or None if that would be under 1%."""
    share = present / records
    smoothed = (present + 2) / (records + 4)  # So that a share near 0 or 1 still has a sampling error.
    error_of_difference = math.sqrt(2 * smoothed * (1 - smoothed) / records)
    percent = math.floor(100 * (0.95 * share - 4 * error_of_difference))
    return percent / 100 if percent > 0 else None


def _widened(seen: Range | None, mean: float | None = None) -> Range | None:
    """Add slack to a range of lengths, and more if the longest is far above the mean. A fixed length stays fixed."""
    if seen is None or seen[1] is None or seen[0] == seen[1]:
        return seen
    least, most = seen[0], seen[1]
    slack = (most - least) * max(1, most / max(mean or most, 1) / 2)
    return max(0, 2 * least - most), int(_rounded(most + slack, slack, ROUND_CEILING))


def _rounded(bound: float, slack: float, direction: str) -> Decimal:
    """Round a bound outwards, at the first digit of its slack."""
    return Decimal(bound).quantize(Decimal(1).scaleb(Decimal(slack).adjusted()), direction)


def _range(total: Partial, records: int, is_float: bool) -> dict[str, Any]:
    """Return `min` and `max` for numbers that are not all equal, as keyword arguments for `Rule`."""
    least, most, mean = float(total.least), float(total.most), float(total.moments.mean)
    farthest = max(most - mean, mean - least) / total.moments.std  # Large if the distribution has a long tail.
    factor = max(0.5, farthest**2 / 6) * (1 + 100 / records)
    below, above = (max(reach, (most - least) / 4) * factor for reach in (mean - least, most - mean))
    low, high = _rounded(least - below, below, ROUND_FLOOR), _rounded(most + above, above, ROUND_CEILING)
    if least >= 0:
        low = max(low, Decimal(0))
    if is_float and least >= 0 and most <= 1 and mean + 2 * total.moments.std >= 0.9:  # Probabilities or shares.
        high = min(high, Decimal(1))
    limit = 3e38 if is_float else 2**63 - 1
    bounds = {"min": float(low) if is_float else math.floor(low), "max": float(high) if is_float else math.ceil(high)}
    return {name: bound for name, bound in bounds.items() if abs(bound) <= limit}


def _small_set(distribution: Distribution) -> tuple[Any, ...] | None:
    """Return the values in order if there are few and each is common. Otherwise return None."""
    if distribution.is_approximate or distribution.distinct() > MAX_SET_SIZE:
        return None
    values, counts = zip(*distribution.commonest(MAX_SET_SIZE), strict=True)
    return tuple(sorted(values)) if min(counts) >= MIN_REPEATS else None


def _value_bounds(stats: FeatureStats, distribution: Distribution) -> dict[str, Any]:
    """Return the constraints on a feature's values, as keyword arguments for `Rule`."""
    total, kind = distribution.total, KIND_NAMES[stats.kind]
    # A value that never changes may well be the date or the name of a batch.
    if distribution.distinct() < 2 or total.infinities or is_named_as_id_or_time(stats.name):
        return {}
    if kind == "bytes":
        values = None if stats.contents & Content.NOT_TEXT else _small_set(distribution)
        if not values or any(len(value) > MAX_VALUE_BYTES or _DATE.match(value) for value in values):
            return {}
        return {"values": values}
    if abs(total.moments.mean) >= HUGE:
        return {}
    if kind == "int64":
        if distribution.distinct() >= 0.9 * total.count:  # Integers that hardly repeat are ids or counters.
            return {}
        if values := _small_set(distribution):
            return {"values": values}
    return _range(total, stats.records, kind == "float")


def _bounded(rule: Rule, stats: FeatureStats, distribution: Distribution | None, records: int) -> Rule:
    mean_length = None if stats.is_list else stats.values / stats.records
    rule = rule._replace(length=_widened(rule.length, mean_length))
    if stats.is_list:  # The values of a record, counted in steps of the longest length, give the fewest steps possible.
        rule = rule._replace(steps=_widened(rule.steps, stats.values / stats.records / max(stats.most, 1)))
    if not rule.required:
        rule = rule._replace(min_fraction=_min_fraction(stats.records, records))
    if distribution is None or stats.records < MIN_RECORDS:
        return rule
    if rule.kind == "float" and not (distribution.total.nans or distribution.total.infinities):
        rule = rule._replace(no_nan=True, no_infinity=True)
    return rule._replace(**_value_bounds(stats, distribution))


def infer_with_bounds(statistics: Statistics) -> Schema:
    """Like `infer`, with bounds added and with slack in the lengths that vary."""
    schema = infer(statistics.schema_stats)
    rules = dict(schema.rules)
    for feature in statistics.features():
        stats = feature.feature_stats
        key = stats.name, stats.is_list
        if key in rules and rules[key].kind == KIND_NAMES[stats.kind]:
            rules[key] = _bounded(rules[key], stats, feature.distribution, statistics.schema_stats.records)
    return schema._replace(rules=rules)
