"""Measures drift: how much each feature's presence, length and values differ between two data sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfrtool.checks.distribution import Distribution
from tfrtool.checks.statistics import FeatureStatistics, Statistics

Pair = tuple[FeatureStatistics | None, FeatureStatistics | None]

_COMPARED_VALUES = 200


class Drift(NamedTuple):
    """How much one feature changed: a `score` from 0 (not at all) to 1, and the name of the measure that gave it."""

    score: float
    measure: str


def paired(a: Statistics, b: Statistics | None) -> list[Pair]:
    """Match the features of two data sets by name and kind. A pair has None where one data set lacks the feature.

    A feature whose kind changed therefore gives two pairs, each with one side missing.
    """
    sides = [{f.feature_stats[:3]: f for f in side.features()} if side else {} for side in (a, b)]
    return [(sides[0].get(key), sides[1].get(key)) for key in sides[0] | sides[1]]


def shares_of(distribution: Distribution) -> dict[Any, float]:
    """Map each of a feature's commonest values to the fraction of all its values that it makes up."""
    return {value: count / distribution.total.count for value, count in distribution.commonest(_COMPARED_VALUES)}


def _value_drift(a: Distribution, b: Distribution) -> Drift:
    """Compare two distributions: numbers by the Kolmogorov-Smirnov statistic, and bytes by total variation distance."""
    if a.total.is_numeric:
        points = np.unique(np.concatenate([side.quantiles(np.linspace(0, 1, 201)) for side in (a, b)]))
        return Drift(float(abs(a.shares_up_to(points) - b.shares_up_to(points)).max()), "values (Kolmogorov-Smirnov)")
    # Values that occur only once are pooled into one category. Otherwise two sets of unique IDs or images would
    # always look completely different.
    x, y = ({v: s for v, s in shares_of(side).items() if s * side.total.count > 1.5} for side in (a, b))
    distance = sum(abs(x.get(v, 0) - y.get(v, 0)) for v in sorted(x | y)) + abs(sum(x.values()) - sum(y.values()))
    return Drift(distance / 2, "values (total variation)")


def drift(pair: Pair, records: tuple[int, int]) -> Drift:
    """Return a feature's largest change in presence, mean length, share of NaNs and infinities, or values.

    `records` holds the number of records in each of the two data sets.
    """
    a, b = pair
    present = [
        f.feature_stats.records / max(1, count) if f and f.distribution else 0.0
        for f, count in zip(pair, records, strict=True)
    ]
    found = [Drift(abs(present[0] - present[1]), "presence")]
    if a and b and a.distribution and b.distribution:
        lengths = [f.feature_stats.values / f.feature_stats.records for f in (a, b)]
        found.append(Drift(abs(lengths[0] - lengths[1]) / max(*lengths, 1e-9), "mean length"))
        nans = [
            (t.nans + t.infinities) / max(1, t.count + t.nans + t.infinities)
            for t in (a.distribution.total, b.distribution.total)
        ]
        found.append(Drift(abs(nans[0] - nans[1]), "NaN and infinity"))
        if a.distribution.total.count and b.distribution.total.count:
            found.append(_value_drift(a.distribution, b.distribution))
    return max(found)
