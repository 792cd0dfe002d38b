"""Judges the thresholds of a schema.pbtxt's comparators, with the measures of TensorFlow Data Validation (TFDV).

As in TFDV, and unlike for `--max-drift`, every value has the same weight, and nothing is allowed for sampling noise.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfrtool.checks.report import Result
from tfrtool.statistics.baseline import Profile
from tfrtool.statistics.feature_profile import Counts, FeatureProfile
from tfrtool.types.schema import Threshold

COMMONEST = 1000  # By default, TFDV's statistics count this many of a feature's values,
BUCKETS = 10  # and have a histogram with this many buckets of equal width.


def _category_counts(feature: FeatureProfile) -> tuple[Any, Any]:
    """Return the commonest values, as a profile's keys, and how often each occurs."""
    if feature.by_value is not None and not feature.is_approximate:
        keys, counts = feature.by_value.values, feature.by_value.counts
    else:
        found = feature.by_record
        keys, counts = found.categories.keys, found.categories.weights * (feature.finite / max(1, found.weight))
    kept = np.argsort(-counts, kind="stable")[:COMMONEST]
    return keys[kept], counts[kept]


def _aligned_categories(old: FeatureProfile, new: FeatureProfile) -> Any:
    """Return a row of counts for each data set, with a column for each value that either has."""
    tables = _category_counts(old), _category_counts(new)
    keys = np.union1d(tables[0][0], tables[1][0])
    rows = np.zeros((2, len(keys)))
    for row, (own_keys, counts) in zip(rows, tables, strict=True):
        row[keys.searchsorted(own_keys)] = counts
    return rows


def _histogram(feature: FeatureProfile) -> tuple[Any, Any]:
    """Return the edges of the buckets, and the count of values up to each. A constant has a single edge."""
    numbers: Counts = feature.by_record.numbers if feature.by_value is None else feature.by_value
    edges = np.unique(np.linspace(float(numbers.values[0]), float(numbers.values[-1]), BUCKETS + 1))
    up_to = np.append(0, numbers.up_to)[numbers.values.searchsorted(edges, "right")]
    return edges, np.append(0, up_to[1:]) * (feature.finite / numbers.total)


def _aligned_histograms(old: FeatureProfile, new: FeatureProfile) -> Any:
    """Return a row of counts for each data set, in buckets that are cut at the edges of both histograms.

    Values are taken to be spread evenly in a bucket. What the buckets lack, namely a constant, NaNs and infinities,
    gets a column for each data set. So only equal constants match.
    """
    sides = old, new
    histograms = [_histogram(side) if side.finite else (np.zeros(1), np.zeros(1)) for side in sides]
    edges = np.union1d(histograms[0][0], histograms[1][0])
    rows = np.array([np.diff(np.interp(edges, *histogram)) for histogram in histograms])
    if len(edges) == 1:
        rows = np.array([[old.finite], [new.finite]])
    return np.hstack([rows, np.diag(np.maximum(0, [old.values, new.values] - rows.sum(axis=1)))])


def _distance(threshold: Threshold, old: FeatureProfile, new: FeatureProfile) -> float:
    is_divergence = threshold.measure == "jensen_shannon_divergence"
    is_numeric = old.kind != "bytes" and not threshold.is_categorical
    counts = _aligned_histograms(old, new) if is_divergence and is_numeric else _aligned_categories(old, new)
    if threshold.measure == "normalized_abs_difference":
        return float(abs(counts[0] - counts[1]).max() / counts.sum())
    shares = counts / counts.sum(axis=1, keepdims=True)
    if not is_divergence:
        return float(abs(shares[0] - shares[1]).max())
    ratios = np.divide(shares, shares.mean(axis=0), out=np.ones_like(shares), where=shares > 0)
    return float((shares * np.log2(ratios)).sum() / 2)


def threshold_results(thresholds: Sequence[Threshold], old: Profile, new: Profile) -> Iterator[Result]:
    """Yield a row for each threshold on a feature."""
    before, after = ({(own.name, own.is_list): own for own in side.features if own.values} for side in (old, new))
    for threshold in thresholds:
        comparator, measure, limit, name, is_list, _ = threshold
        if (name, is_list) in before and (name, is_list) in after:
            value = round(_distance(threshold, before[name, is_list], after[name, is_list]), 12)
            details = f"its {measure} is {value:.6g}, and the schema's threshold is {limit:g}"
            yield Result(comparator, name, value, limit, value <= limit, details)


def count_result(threshold: Threshold, old: int, new: int, counts: str) -> Result:
    """Judge the ratio of the `new` number of records to the `old`. `counts` gives both in words."""
    comparator, measure, limit = threshold[:3]
    ratio = new / old if old else float("inf")
    passed = ratio >= limit if measure == "min_fraction_threshold" else ratio <= limit
    details = f"{counts}, and the schema's {measure} is {limit:g}"
    return Result(comparator, None, ratio if old else None, limit, passed, details)
