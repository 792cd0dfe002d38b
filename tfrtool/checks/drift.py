"""How far each feature moved between two data sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfrtool.checks.distribution import Distribution
from tfrtool.checks.statistics import FeatureStatistics, Statistics

Pair = tuple[FeatureStatistics | None, FeatureStatistics | None]

_COMPARED_VALUES = 200


class Drift(NamedTuple):
    score: float  # From 0, the same, to 1.
    measure: str


def paired(a: Statistics, b: Statistics | None) -> list[Pair]:
    """Features of one name and kind side by side. A kind that changed makes two pairs, each with a side missing."""
    sides = [{f.feature_stats[:3]: f for f in side.features()} if side else {} for side in (a, b)]
    return [(sides[0].get(key), sides[1].get(key)) for key in sides[0] | sides[1]]


def shares_of(spread: Distribution) -> dict[Any, float]:
    return {value: count / spread.total.count for value, count in spread.commonest(_COMPARED_VALUES)}


def _of_values(a: Distribution, b: Distribution) -> Drift:
    if a.total.is_numeric:
        points = np.unique(np.concatenate([side.quantiles(np.linspace(0, 1, 201)) for side in (a, b)]))
        return Drift(float(abs(a.shares_up_to(points) - b.shares_up_to(points)).max()), "values (Kolmogorov-Smirnov)")
    # A value seen once says nothing of its share, so two sets of ids or images are alike. Such values are pooled.
    x, y = ({v: s for v, s in shares_of(side).items() if s * side.total.count > 1.5} for side in (a, b))
    distance = sum(abs(x.get(v, 0) - y.get(v, 0)) for v in sorted(x | y)) + abs(sum(x.values()) - sum(y.values()))
    return Drift(distance / 2, "values (total variation)")


def drift(pair: Pair, records: tuple[int, int]) -> Drift:
    a, b = pair
    present = [
        f.feature_stats.records / max(1, count) if f and f.spread else 0.0
        for f, count in zip(pair, records, strict=True)
    ]
    found = [Drift(abs(present[0] - present[1]), "presence")]
    if a and b and a.spread and b.spread:
        lengths = [f.feature_stats.values / f.feature_stats.records for f in (a, b)]
        found.append(Drift(abs(lengths[0] - lengths[1]) / max(*lengths, 1e-9), "mean length"))
        nans = [
            (t.nans + t.infinities) / max(1, t.count + t.nans + t.infinities) for t in (a.spread.total, b.spread.total)
        ]
        found.append(Drift(abs(nans[0] - nans[1]), "NaN and infinity"))
        found += [_of_values(a.spread, b.spread)] if a.spread.total.count and b.spread.total.count else []
    return max(found)
