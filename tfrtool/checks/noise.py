"""Bounds the drift that sampling alone causes between two sets of records drawn independently from one source.

Each bound is passed with a probability of at most about `risk`. `sizes` are the numbers of independent observations in
the two sets. docs/drift.md explains the method.
"""

import math
from typing import Any

import numpy as np

Sizes = tuple[float, float]


def of_cumulative_shares(sizes: Sizes, risk: float) -> float:
    """Bound the Kolmogorov-Smirnov distance, or the difference in any one share."""
    return math.sqrt(math.log(2 / risk) / 2 * (1 / sizes[0] + 1 / sizes[1]))


def of_mean(means: tuple[float, float], sizes: Sizes, risk: float) -> float:
    """Bound the difference between two means of numbers from 0 to 1, such as two shares.

    Bernstein's inequality gives the tighter bound for a mean near 0 or 1, and Hoeffding's does otherwise.
    """
    pooled = (means[0] * sizes[0] + means[1] * sizes[1]) / sum(sizes)
    variance = max(0.0, pooled * (1 - pooled)) * (1 / sizes[0] + 1 / sizes[1])
    logarithm = math.log(2 / risk)
    skew = logarithm / (3 * min(sizes))
    return min(skew + math.sqrt(skew**2 + 2 * variance * logarithm), of_cumulative_shares(sizes, risk))


def _mean_deviation(trials: int, share: float) -> float:
    """Return the mean distance of a binomial count from its mean, by de Moivre's formula."""
    above = min(trials, math.floor(trials * share) + 1)
    ways = math.lgamma(trials + 1) - math.lgamma(above + 1) - math.lgamma(trials - above + 1)
    return 2 * above * math.exp(ways + above * math.log(share) + (trials - above + 1) * math.log1p(-share))


def of_total_variation(pooled_counts: Any, sizes: Sizes, risk: float) -> float:
    """Bound the total variation distance, given how often each value occurs in the two sets together.

    The bound is the mean distance if each observation fell into either set at random, plus McDiarmid's margin. With
    fewer observations than values, as in lists, equal values are taken to fall together in groups.
    """
    total, share = int(pooled_counts.sum()), sizes[0] / sum(sizes)
    counts, repeats = np.unique(pooled_counts, return_counts=True)
    groups = np.ceil(counts * (sum(sizes) / total) * (1 - 1e-9)).astype(np.int64)
    deviations = np.array([_mean_deviation(trials, share) for trials in groups.tolist()])
    mean = float((deviations * counts / groups * repeats).sum()) / (2 * total * share * (1 - share))
    return mean + of_cumulative_shares(sizes, 2 * risk)  # Only a distance above the mean matters.
