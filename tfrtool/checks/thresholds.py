"""Judges the thresholds of a schema.pbtxt's comparators, with the measures of TensorFlow Data Validation (TFDV).

As in TFDV, and unlike for `--max-drift`, every value has the same weight, and nothing is allowed for sampling noise.

`infinity_norm` and `normalized_abs_difference` compare the 1,000 commonest values. So does `jensen_shannon_divergence`,
but for numbers that are not `is_categorical` it compares histograms of 10 buckets. A baseline lacks rare values, ids,
and the counts in lists of varied length. If the verdict depends on those, the check fails and asks for the data itself.

`make test-tfdv` compares verdicts and distances with those of TFDV 1.16.1. These differ on purpose:

- Thresholds with nothing to compare with fail unless they are skipped. TFDV passes them.
- A feature with a threshold fails if it has vanished. TFDV passes it if it is optional.
- `infinity_norm` compares numbers that are not `is_categorical` too. TFDV always passes those.
- `jensen_shannon_divergence` compares the share of values that are not finite. TFDV ignores NaNs or, if both ranges are
  equal, counts them all as drift.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool.checks.report import Result
from tfrtool.statistics.baseline import Profile
from tfrtool.statistics.feature_profile import FeatureProfile
from tfrtool.types.schema import Threshold

COMMONEST = 1000  # By default, TFDV's statistics count this many of a feature's values,
BUCKETS = 10  # and have a histogram with this many buckets of equal width,
QUANTILES = 1000  # which is estimated from this many quantiles.


class _Commonest(NamedTuple):
    """A feature's commonest values, as a profile's `keys`, and their `counts`. A baseline or sketch may lack some."""

    keys: Any
    counts: Any
    lacking: float = 0  # The total count of those that it lacks,
    most: float = 0  # and the most that one of them can have.


def _commonest(feature: FeatureProfile) -> _Commonest:
    found = feature.by_record
    unit = feature.finite / max(1, found.weight)
    keys, counts, most = found.categories.keys, found.categories.weights * unit, found.omitted * unit
    if feature.by_value is not None and not feature.is_approximate:
        keys, counts, most = feature.by_value.values, feature.by_value.counts, 0
    kept = np.argsort(-counts, kind="stable")[:COMMONEST]
    lacking = min(feature.finite - counts.sum(), most * (COMMONEST - len(kept)))
    return _Commonest(keys[kept], counts[kept], max(0, lacking), most)


def _aligned_categories(old: FeatureProfile, new: FeatureProfile, is_best_case: bool) -> Any:
    """Return a row of counts for each data set, with a column for each value that either has.

    In the best case, the values that a profile lacks are those of the other data set. In the worst, none of them is.
    """
    sides = _commonest(old), _commonest(new)
    keys = np.union1d(sides[0].keys, sides[1].keys)
    known, unknown = np.zeros((2, len(keys))), np.zeros((2, 2 * COMMONEST))
    for row, side in zip(known, sides, strict=True):
        row[keys.searchsorted(side.keys)] = side.counts
    totals = np.maximum(1, known.sum(axis=1) + [side.lacking for side in sides])
    shares = known / totals[:, None]
    for at, side in enumerate(sides):
        lacking, start = side.lacking, at * COMMONEST
        if is_best_case:
            guesses = np.where(known[at], 0, np.minimum(shares[1 - at] * totals[at], side.most))
            guesses *= min(1, lacking / max(1, guesses.sum()))
            known[at] += guesses
            lacking, start = max(0, lacking - guesses.sum()), 0
        unknown[at, start : start + COMMONEST] = np.diff(np.minimum(side.most * np.arange(COMMONEST + 1), lacking))
    return np.hstack([known, unknown])


def _histogram(feature: FeatureProfile) -> tuple[Any, Any]:
    """Return the edges of the buckets, and the count of values up to each. A constant has a single edge.

    TFDV knows only the quantiles, and takes the values between two of them to be spread evenly. So a number that is
    several quantiles gives the share of one of them to the gap below it.
    """
    numbers = feature.by_record.numbers if feature.by_value is None else feature.by_value
    ranks = np.linspace(0, numbers.total, QUANTILES + 1)
    places, repeats = np.unique(numbers.up_to.searchsorted(ranks), return_counts=True)
    points, up_to = numbers.values[places].astype(float), numbers.up_to[places]
    in_gap = np.append(np.diff(up_to) / repeats[1:], 0)
    edges = np.unique(np.linspace(points[0], points[-1], BUCKETS + 1))
    below = points.searchsorted(edges, "right") - 1
    into_gap = np.interp(edges, points, np.arange(len(points))) - below
    counts = up_to[below] + into_gap * in_gap[below]
    return edges, np.append(0, counts[1:]) * (feature.finite / numbers.total)


def _aligned_histograms(old: FeatureProfile, new: FeatureProfile) -> Any:
    """Return a row of counts for each data set, in buckets that are cut at the edges of both histograms.

    A constant matches only an equal one. NaNs and infinities have one bucket together.
    """
    histograms = [_histogram(side) if side.finite else (np.zeros(1), np.zeros(1)) for side in (old, new)]
    edges = np.union1d(histograms[0][0], histograms[1][0])
    finite = np.array([old.finite, new.finite])
    buckets = np.array([np.diff(np.interp(edges, *histogram)) for histogram in histograms])
    constants = finite if len(edges) == 1 else np.diag(finite * ~buckets.any(axis=1))
    return np.column_stack([buckets, constants, [old.values, new.values] - finite])


def _distance(measure: str, counts: Any) -> float:
    """Compare two rows of counts. Rounding keeps an error in the last bit from deciding a verdict."""
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    if measure == "infinity_norm":
        distance = abs(shares[0] - shares[1]).max()
    elif measure == "normalized_abs_difference":
        distance = abs(counts[0] - counts[1]).max() / max(1, counts.sum())
    else:
        ratios = np.divide(shares, shares.mean(axis=0), out=np.ones_like(shares), where=shares > 0)
        distance = (shares * np.log2(ratios)).sum() / 2
    return round(float(distance), 12)


def _is_counted(feature: FeatureProfile, as_numbers: bool) -> bool:
    """Whether a profile tells how often the values occur. Its weights do only if all lists are equally long."""
    if feature.by_value is not None and (as_numbers or not feature.is_approximate):
        return True
    has_values = feature.by_record.numbers.total or not (as_numbers and feature.finite)
    return bool(has_values and np.count_nonzero(feature.lengths.values) <= 1)


def _result(threshold: Threshold, old: FeatureProfile | None, new: FeatureProfile | None) -> Result:
    check, measure, limit, name = threshold.name, threshold.measure, threshold.limit, threshold.feature
    if old is None or new is None or old.kind != new.kind:
        kinds = ["no" if side is None else side.kind for side in (new, old)]
        why = f"it has {kinds[0]} values, and the data to compare with has {kinds[1]} values"
        return Result.not_made(check, name, why, limit)
    as_numbers = measure == "jensen_shannon_divergence" and old.kind != "bytes" and not threshold.is_categorical
    if _is_counted(old, as_numbers) and _is_counted(new, as_numbers):
        if as_numbers:
            least = most = _distance(measure, _aligned_histograms(old, new))
        else:
            least, most = (_distance(measure, _aligned_categories(old, new, is_best)) for is_best in (True, False))
        if least > limit or most <= limit:
            amount = f"{least:.6g}" if least == most else f"at least {least:.6g}"
            details = f"its {measure} is {amount}, and the schema's threshold is {limit:g}"
            return Result(check, name, least, limit, least <= limit, details)
    if (old.is_approximate or new.is_approximate) and not as_numbers:
        return Result.not_made(check, name, f"it has too many different values to measure its {measure}", limit)
    why = f"a baseline lacks counts that its {measure} needs, so compare with the data itself"
    return Result.not_made(check, name, why, limit)


def threshold_results(thresholds: Sequence[Threshold], old: Profile, new: Profile) -> Iterator[Result]:
    """Yield a row for each threshold on a feature that has values in either data set."""
    before, after = ({(own.name, own.is_list): own for own in side.features if own.values} for side in (old, new))
    for threshold in thresholds:
        key = threshold.feature or "", threshold.is_list
        if key in before or key in after:
            yield _result(threshold, before.get(key), after.get(key))


def count_result(threshold: Threshold, old: int, new: int, counts: str) -> Result:
    """Judge the ratio of the `new` number of records to the `old`. `counts` gives both in words."""
    measure, limit = threshold.measure, threshold.limit
    ratio = new / old if old else float("inf")
    passed = ratio >= limit if measure == "min_fraction_threshold" else ratio <= limit
    details = f"{counts}, and the schema's {measure} is {limit:g}"
    return Result(threshold.name, None, ratio if old else None, limit, passed, details)
