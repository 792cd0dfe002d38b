"""Bounds the drift that sampling alone causes between two sets of records drawn independently from one source.

Each bound is passed with a probability of at most about `risk`. `sizes` are the numbers of independent observations in
the two sets. The values within a record may depend on each other, but records are taken to be independent. For sizes n
and m, let s = 1/n + 1/m. The noise of each measure is then:

- Kolmogorov-Smirnov: sqrt(s * ln(2 / risk) / 2), the usual critical value.
- Total variation: the mean distance if the records of both sets were dealt out again at random, plus sqrt(s * ln(1 /
  risk) / 2) from McDiarmid's inequality.
- Presence, mean length, NaN and infinity: the smaller of Hoeffding's and Bernstein's bounds on a difference of means.
  Lengths are scaled by their range.
- Turnover: Laurent and Massart's bound on a sum of squared differences.
- Vanished value: 0. The value counts only if the chance that all its records fall into the older set, times the number
  of values that are as common, is under the risk.
"""

import math
from typing import Any

import numpy as np

Sizes = tuple[float, float]


def of_cumulative_shares(sizes: Sizes, risk: float) -> float:
    """Bound the Kolmogorov-Smirnov distance, or the difference in any one share."""
    return math.sqrt(math.log(2 / risk) / 2 * (1 / sizes[0] + 1 / sizes[1]))


def of_mean(means: tuple[float, float], sizes: Sizes, risk: float, variance: float = math.inf) -> float:
    """Bound the difference between two means of numbers from 0 to 1, such as two shares.

    `variance` is that of the numbers of both sets together, if it is known. Bernstein's inequality gives the tighter
    bound where it is small, as it must be for a mean near 0 or 1, and Hoeffding's does otherwise.
    """
    pooled = (means[0] * sizes[0] + means[1] * sizes[1]) / sum(sizes)
    variance = max(0.0, min(variance, pooled * (1 - pooled))) * (1 / sizes[0] + 1 / sizes[1])
    logarithm = math.log(2 / risk)
    skew = logarithm / (3 * min(sizes))
    return min(skew + math.sqrt(skew**2 + 2 * variance * logarithm), of_cumulative_shares(sizes, risk))


def _mean_deviation(trials: int, share: float) -> float:
    """Return the mean distance of a binomial count from its mean, by de Moivre's formula."""
    above = min(trials, math.floor(trials * share) + 1)
    ways = math.lgamma(trials + 1) - math.lgamma(above + 1) - math.lgamma(trials - above + 1)
    return 2 * above * math.exp(ways + above * math.log(share) + (trials - above + 1) * math.log1p(-share))


def of_total_variation(weights: Any, squares: Any, sizes: Sizes, risk: float) -> float:
    """Bound the total variation distance, given each value's weight and squares in both sets together, in records.

    The bound is the mean distance if each record fell into either set at random, plus McDiarmid's margin. The mean is
    exact for a value that is alone in its records. For others, it is bounded by the standard deviation.
    """
    share = sizes[0] / sum(sizes)
    spread = share * (1 - share)
    deviations = np.minimum(np.sqrt(spread * squares), 2 * spread * weights)
    is_alone = (weights == squares) & (weights % 1 == 0) & (weights > 0)
    counts, repeats = np.unique(weights[is_alone], return_counts=True)
    exact = np.array([_mean_deviation(int(trials), share) for trials in counts.tolist()])
    mean = float(deviations[~is_alone].sum() + (exact * repeats).sum()) / (2 * sum(sizes) * spread)
    return mean + of_cumulative_shares(sizes, 2 * risk)  # Only a distance above the mean matters.


def of_squared_distance(variances: Any, together: float, risk: float) -> float:
    """Bound how far a sum of squared differences passes its mean, by the inequality of Laurent and Massart.

    The differences are about normal, with the given variances, and groups of `together` of them may move as one.
    """
    logarithm = together * math.log(1 / risk)
    return float(2 * math.sqrt(logarithm * (variances**2).sum()) + 2 * logarithm * variances.max())


def chance_of_all_in_first(holders: int, sizes: tuple[int, int]) -> float:
    """Return the probability that `holders` given records all fall into the first set, if all are dealt at random."""
    first, total = sizes[0], sum(sizes)
    in_first = math.lgamma(first + 1) - math.lgamma(max(0, first - holders) + 1)
    return math.exp(in_first - math.lgamma(total + 1) + math.lgamma(max(0, total - holders) + 1))
