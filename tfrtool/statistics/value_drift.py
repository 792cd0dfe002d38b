"""Measures how much the values of one feature differ between two data sets.

- Numbers get the Kolmogorov-Smirnov distance: the largest difference in the share of values up to any one number. It is
  exact if the older data has up to 2,001 different numbers, and otherwise at most 0.0005 too low. With too many values
  to count, it is estimated from 1,000 evenly spaced ranks, and the noise gains `SKETCH_ERROR` for each estimated set.
- Bytes get the total variation distance: half the sum, over all values, of the difference in each value's share. It is
  exact unless two values share a 40-bit hash. With too many values to count, or with rare ones that a baseline lacks,
  it is a lower bound from the common values or from buckets of values, and is marked "at least".
- Turnover estimates the share of the rarer values that were replaced by others, from the counts in up to 4,096 buckets
  chosen by hash. It applies to integers with over 100 different values, and to bytes that are not all counted singly.
  It is listed only when it is beyond noise.
- A vanished value is a common one that the newer data lacks, and its score is its old share. A value is common if 1% of
  the records hold it, or if the feature has at most 20 different values. If the newer data has too many values to
  count, a value has vanished once it is no longer among the commonest, which means a share under 0.5%.

A baseline has no values of an id, so it can show only that one value has taken over.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrtool.kernel.values import RECORD_WEIGHT
from tfrtool.statistics import noise
from tfrtool.statistics.feature_profile import MANY_VALUES, Counts, FeatureProfile, ValueProfile, coarsened
from tfrtool.statistics.identifiers import MIN_TEXT_RECORDS

VANISHED = "vanished value"  # The start of the name of the measure that fails whatever its score.
SKETCH_ERROR = 0.01  # The allowance for the error in the ranks of one sketched numeric feature.
MIN_BUCKETS = 16  # Fewer say too little about the turnover of rare values.

_AT_LEAST = "values (total variation, at least)"
_TOO_FEW = "too few records"
_TOO_VARIED = "too few records for so many different values"
_NOT_SAVED = "a baseline holds no {}, so compare with the data itself"


class Change(NamedTuple):
    """One measure of how a feature changed: a `score` from 0 to 1, and the largest score that chance explains."""

    score: float
    measure: str
    noise: float

    @property
    def is_beyond_noise(self) -> bool:
        return self.score > self.noise

    @property
    def is_vanished_value(self) -> bool:
        return self.measure.startswith(VANISHED)

    def rounded(self) -> Change:
        """Keep a score that is exactly at a limit from passing it by an error in the last bit."""
        return Change(round(self.score, 12), self.measure, min(1.0, self.noise))


class Doubt(NamedTuple):
    """Says why a large change of the values could go unnoticed, and how high the two sets' score may be."""

    reason: str
    at_most: float


def _kolmogorov_smirnov(old: Counts, new: Counts) -> float:
    """Return the largest gap between two cumulative distributions, at or just below the old one's values."""
    old = old.thinned()  # A baseline holds no more than this, and data must give the same score.
    shares = np.append(0, new.up_to) / new.total
    below = abs(old.below / old.total - shares[new.values.searchsorted(old.values, "left")])
    up_to = abs(old.up_to / old.total - shares[new.values.searchsorted(old.values, "right")])
    return float(max(below.max(), up_to.max()))


def _sizes(old: ValueProfile, new: ValueProfile) -> noise.Sizes:
    return old.observations, new.observations


def _total_variation(measure: str, old: Any, new: Any, sizes: noise.Sizes, risk: float) -> Change:
    """Compare two arrays that each have a row of weights and a row of squares, for the same values or buckets."""
    distance = float(abs(old[0] / old[0].sum() - new[0] / new[0].sum()).sum()) / 2
    weights, squares = (old + new) / RECORD_WEIGHT
    return Change(distance, measure, noise.of_total_variation(weights, squares, sizes, risk))


def _all_texts(old: ValueProfile, new: ValueProfile, risk: float) -> Change:
    keys = np.union1d(old.categories.keys, new.categories.keys)
    a, b = (side.categories.of_keys(keys).weights_and_squares() for side in (old, new))
    return _total_variation("values (total variation)", a, b, _sizes(old, new), risk)


def _with_the_rest(cells: Any, total_weight: int) -> Any:
    """Add one more value to the rows of weights and of squares, which has all the weight that the others leave."""
    rest = max(0, total_weight - cells[0].sum())
    return np.column_stack([cells, [rest, rest]])


def _common_texts(old: ValueProfile, new: ValueProfile, risk: float) -> Change:
    """Compare with a baseline that lacks the rare texts. Those that are rare in both sets count as one value."""
    keys = np.union1d(old.categories.keys, new.categories.keys[new.categories.records >= MIN_TEXT_RECORDS])
    before, after = old.categories.of_keys(keys), new.categories.of_keys(keys)
    # The old weight of a text that was rare then is unknown. Take the possible one that is nearest to its new weight.
    guesses = np.where(before.records, 0, np.minimum(after.weights * (old.weight / new.weight), old.omitted))
    guesses *= min(1, (old.weight - before.weights.sum()) / max(1, guesses.sum()))
    a = _with_the_rest(before.weights_and_squares() + guesses, old.weight)
    b = _with_the_rest(after.weights_and_squares().astype(float), new.weight)
    change = _total_variation(_AT_LEAST, a, b, _sizes(old, new), risk)
    # Values that were picked for being common in one set are commoner there by chance. Good and Turing showed that the
    # excess is about the share of the values that only just qualify.
    excess = sum(
        float(picked.weights[picked.records == MIN_TEXT_RECORDS].sum()) / side.weight
        for picked, side in ((before, old), (after, new))
    )
    return change._replace(noise=change.noise + excess)


def _buckets(old: FeatureProfile, new: FeatureProfile, most: int) -> tuple[Any, Any]:
    """Return both sets' buckets, joined into the same ones, of which there are at most `most`."""
    a, b = old.buckets(), new.buckets()
    count = min(a.shape[1], b.shape[1], most)
    return coarsened(a, count), coarsened(b, count)


def _turnover(old: FeatureProfile, new: FeatureProfile, risk: float) -> Change | None:
    """Estimate the share of the rarer values that were replaced by others. Return None if nothing could be detected.

    Which buckets are fuller than others depends on which values there are. So two sets have the same pattern of full
    and empty buckets as far as they have the same values. The score is 1 minus the Morisita-Horn overlap.
    """
    sizes = _sizes(old.by_record, new.by_record)
    a, b = _buckets(old, new, int(min(sizes) ** 2 / 100))  # Enough records must share a bucket for sums to be normal.
    if a.shape[1] < MIN_BUCKETS:
        return None
    pooled = a[0] + b[0]
    is_light = pooled <= 3 * np.median(pooled[pooled > 0])  # One very common value would drown all the others.
    a, b = a[:, is_light] / RECORD_WEIGHT, b[:, is_light] / RECORD_WEIGHT
    old_shares, new_shares = a[0] / sizes[0], b[0] / sizes[1]
    by_chance = (a[1].sum() / sizes[0] ** 2 + b[1].sum() / sizes[1] ** 2) * (1 - 1 / len(old_shares))
    distance = len(old_shares) * (old_shares - new_shares).var() - by_chance
    if_disjoint = len(old_shares) * (old_shares.var() + new_shares.var()) - by_chance
    weights, squares = a + b
    bound = noise.of_squared_distance(squares / (sizes[0] * sizes[1]), weights.sum() / squares.sum(), risk)
    if bound >= if_disjoint:
        return None
    scale = (old_shares.sum() + new_shares.sum()) / 2 / max(if_disjoint, distance)
    return Change(float(max(0, distance) * scale), "values (turnover)", float(bound * scale))


def _vanished(old: FeatureProfile, new: FeatureProfile, risk: float) -> Iterator[Change]:
    """Yield the commonest old value that the new set lacks, if chance does not explain that."""
    common = old.common()
    now = new.by_record.categories.of_keys(common.keys)
    if now.weights.all():
        return
    at = int(np.where(now.weights == 0, common.records, -1).argmax())
    holders, share = int(common.records[at]), float(common.weights[at] / old.by_record.weight)
    if new.is_approximate:  # A sketch tells only that the value has next to no weight left.
        left = new.by_record.omitted / new.by_record.weight
        is_chance = share - left <= noise.of_mean(
            (share, left), _sizes(old.by_record, new.by_record), risk / len(now.keys)
        )
    else:
        # Any value in so many records of the two sets together had the same chance to vanish.
        among_old = (common.records + now.records >= holders) & (now.records < holders)
        rivals = int(among_old.sum() + (new.by_record.categories.records >= holders).sum())
        is_chance = rivals * noise.chance_of_all_in_first(holders, (old.present, new.present)) > risk
    if not is_chance:
        key = common.keys[at]
        value = old.labels.get(str(key.item()), "(unnamed)" if old.kind == "bytes" else str(key))
        yield Change(share, f"{VANISHED} {value}", 0.0)


def _number_changes(old: FeatureProfile, new: FeatureProfile, risk: float) -> Iterator[Change | Doubt]:
    sketches = sum(side.is_approximate for side in (old, new))
    bound = noise.of_cumulative_shares(_sizes(old.by_record, new.by_record), risk) + SKETCH_ERROR * sketches
    distance = _kolmogorov_smirnov(old.by_record.numbers, new.by_record.numbers)
    yield Change(distance, "values (Kolmogorov-Smirnov)", bound)
    if bound >= 1:
        yield Doubt(_TOO_FEW, distance)
    # Integers may stand for categories, which can all be replaced while their spread stays the same.
    may_be_categories = old.kind == "int64" and old.distinct > MANY_VALUES
    if may_be_categories and (turnover := _turnover(old, new, risk)) and turnover.is_beyond_noise:
        yield turnover


def _text_changes(old: FeatureProfile, new: FeatureProfile, risk: float) -> Iterator[Change | Doubt]:
    before, after = old.by_record, new.by_record
    if not (before.omitted or after.omitted):
        yield (change := _all_texts(before, after, risk))
        if change.noise >= 1:
            yield Doubt(_TOO_VARIED, change.score)
        return
    is_sketched = old.is_approximate or new.is_approximate
    changes = [] if is_sketched else [_common_texts(before, after, risk)]
    a, b = _buckets(old, new, old.distinct + new.distinct)
    if a.shape[1]:
        changes.append(_total_variation(_AT_LEAST, a, b, _sizes(before, after), risk))
    else:
        changes.append(_repeats(before, after, risk))
    yield max(changes, key=lambda change: (change.is_beyond_noise, change.score))
    turnover = _turnover(old, new, risk)
    if turnover is None:
        yield from _doubt_of_rare_texts(old, new, changes, risk)
    elif turnover.is_beyond_noise:
        yield turnover


def _doubt_of_rare_texts(
    old: FeatureProfile, new: FeatureProfile, changes: list[Change], risk: float
) -> Iterator[Doubt]:
    """Yield a doubt if `changes`, which see only the common texts, leave too much unseen."""
    before, after = old.by_record, new.by_record
    is_sketched, score = old.is_approximate or new.is_approximate, max(change.score for change in changes)
    reason = _TOO_VARIED if is_sketched else _NOT_SAVED.format("rare text")
    is_common = before.categories.records >= MIN_TEXT_RECORDS
    known = float(before.categories.weights[is_common].sum() / before.weight)
    rare_repeats = 1 - known - (old.distinct - int(is_common.sum())) / old.finite
    if all(known <= change.noise for change in changes):  # A complete change might score no more than `known`.
        yield Doubt(reason, 1.0)
    elif rare_repeats > noise.of_cumulative_shares(_sizes(before, after), risk):
        yield Doubt(reason, score + 1 - known)  # The rare values repeat enough for their change to matter.


def _repeats(old: ValueProfile, new: ValueProfile, risk: float) -> Change:
    """Measure how much commoner the commonest value has become, which needs none of the old values."""
    growth = new.categories.weights.max(initial=0) / new.weight - old.heaviest / old.weight
    return Change(max(0.0, float(growth)), _AT_LEAST, 2 * noise.of_cumulative_shares(_sizes(old, new), risk))


def _changes(old: FeatureProfile, new: FeatureProfile, risk: float) -> Iterator[Change | Doubt]:
    before = old.by_record
    if old.is_private and before.omitted and not (before.numbers.total or before.buckets.size):
        yield _repeats(before, new.by_record, risk)
        yield Doubt(_NOT_SAVED.format("ids"), 1.0)
        return
    yield from (_text_changes if old.kind == "bytes" else _number_changes)(old, new, risk)


def _unevenness(lengths: Counts, longest: int) -> float:
    """Bound how far a distribution moves if all values count the same, in place of all records."""
    capped, records = np.minimum(lengths.values, longest), lengths.counts * (lengths.values > 0)
    return float(abs(capped * records / (capped * records).sum() - records / records.sum()).sum()) / 2


def value_changes(old: FeatureProfile, new: FeatureProfile, risk: float) -> Iterator[Change | Doubt]:
    """Yield the measures of the change in the values, which both sets must have. Each may take the risk `risk`."""
    yield from _vanished(old, new, risk)
    if old.lengths.total:
        yield from _changes(old, new, risk)
        return
    # A baseline of version 1 has lists of varied lengths, and counts all values the same. So count the new ones so too.
    alike = list(_changes(old, new if new.by_value is None else new.weighted_by_value(new.by_value), risk))
    if new.longest <= old.longest:
        yield from alike
        return
    # A few very long records make that too noisy. Then count by record, and allow for the mismatch.
    allowance = _unevenness(new.lengths, old.longest)
    unlike = [
        found._replace(noise=found.noise + allowance) for found in _changes(old, new, risk) if isinstance(found, Change)
    ]
    is_better = unlike[0].noise < min(1, *(found.noise for found in alike if isinstance(found, Change)))
    yield from unlike if is_better else alike
