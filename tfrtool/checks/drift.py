"""Measures drift: how much each feature's presence, length and values differ between two data sets.

`compare` takes the profiles of the two sets. Each score comes with the most that sampling noise would explain, so that
a gate can tell a change in the source from chance. docs/drift.md explains the method.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool.checks import noise
from tfrtool.checks.baseline import Counts, FeatureProfile, Profile
from tfrtool.checks.identifiers import reason_to_leave_out
from tfrtool.errors import UsageError
from tfrtool.features.patterns import Patterns
from tfrtool.wording import nearest, one_line

FALSE_ALARM_RATE = 0.01  # The most that a whole comparison may risk of taking noise for drift.
MEASURES = 4  # The risk is divided among this many measures of each feature.
SKETCH_ERROR = 0.01  # The allowance for the error in the ranks of one sketched numeric feature.
RARE = 0.1  # Chance may explain the absence of a feature that under this share of the other set's records have.

Kinds = dict[tuple[str, bool], FeatureProfile]  # A feature's profiles, by kind and whether it is a feature list.


class Change(NamedTuple):
    """One measure of how a feature changed: a `score` from 0 to 1, and the largest score that chance explains."""

    score: float
    measure: str
    noise: float

    @property
    def is_beyond_noise(self) -> bool:
        return self.score > self.noise


class Drift(NamedTuple):
    """How much one feature changed. `score`, `measure` and `noise` are those of the largest of its `changes`."""

    feature: str
    changes: list[Change]  # The largest comes first.

    @property
    def score(self) -> float:
        return self.changes[0].score

    @property
    def measure(self) -> str:
        return self.changes[0].measure

    @property
    def noise(self) -> float:
        return self.changes[0].noise

    @property
    def real_change(self) -> Change | None:
        """The largest change that sampling noise does not explain. It need not be the largest of all."""
        return next((change for change in self.changes if change.is_beyond_noise), None)

    def exceeds(self, limit: float) -> bool:
        """Whether some change is over the limit, and is also more than sampling noise explains."""
        return self.real_change is not None and self.real_change.score > limit


class Comparison(NamedTuple):
    """The drift of each compared feature, largest first, and the reason for each feature that was left out."""

    drifts: list[Drift]
    left_out: dict[str, str]

    def left_out_note(self) -> str:
        features = ", ".join(f"{one_line(name)} ({reason})" for name, reason in self.left_out.items())
        return f"Not compared for drift: {features}. Name a feature in --drift-features to compare it."

    def as_json(self) -> dict[str, Any]:
        return {
            "drift": {drift.feature: drift.score for drift in self.drifts},
            "drift_measures": {drift.feature: [change._asdict() for change in drift.changes] for drift in self.drifts},
            "drift_left_out": self.left_out,
        }


def _observations(feature: FeatureProfile) -> float:
    """Return how many independent observations a feature's values are worth, at the least.

    The values of one record may depend on each other, so each record is one observation, weighted by its length. This
    is Kish's effective sample size, for the most uneven lengths that the shortest and longest allow.
    """
    squares = (feature.shortest + feature.longest) * feature.values
    squares -= feature.present * feature.shortest * feature.longest
    return max(1.0, feature.values**2 / squares)


def _kolmogorov_smirnov(old: Counts, new: Counts) -> float:
    """Return the largest gap between two cumulative distributions, at or just below the old one's values."""
    old = old.thinned()  # A baseline holds no more than this, and data must give the same score.
    shares = np.append(0, new.up_to) / new.total
    below = abs(old.below / old.total - shares[new.values.searchsorted(old.values, "left")])
    up_to = abs(old.up_to / old.total - shares[new.values.searchsorted(old.values, "right")])
    return float(max(below.max(), up_to.max()))


def _aligned(old: Counts, new: Counts) -> tuple[Any, Any]:
    """Return the counts in each table of every value that is in either."""
    at = old.values.searchsorted(new.values).clip(max=len(old.values) - 1)
    is_shared, counts = old.values[at] == new.values, new.counts
    shared = np.zeros(len(old.values), np.int64)
    shared[at[is_shared]] = counts[is_shared]
    added = counts[~is_shared]
    return np.append(old.counts, np.zeros_like(added)), np.append(shared, added)


def _value_change(old: FeatureProfile, new: FeatureProfile, risk: float) -> Change:
    """Compare numbers by the Kolmogorov-Smirnov distance, and bytes by the total variation distance."""
    old_size, new_size = (max(1.0, _observations(side) * side.table.total / side.values) for side in (old, new))
    sizes, sketches = (old_size, new_size), sum(side.is_approximate for side in (old, new))
    if old.kind != "bytes":
        bound = noise.of_cumulative_shares(sizes, risk) + SKETCH_ERROR * sketches
        return Change(_kolmogorov_smirnov(old.table, new.table), "values (Kolmogorov-Smirnov)", bound)
    a, b = _aligned(*(side.table.bucketed() if sketches else side.table for side in (old, new)))
    distance = float(abs(a / a.sum() - b / b.sum()).sum()) / 2
    measure = "values (total variation, at least)" if sketches else "values (total variation)"
    return Change(distance, measure, noise.of_total_variation(a + b, sizes, risk))


def _share_change(measure: str, shares: tuple[float, float], sizes: noise.Sizes, risk: float) -> Change:
    return Change(abs(shares[0] - shares[1]), measure, noise.of_mean(shares, sizes, risk))


def _shape_changes(old: FeatureProfile, new: FeatureProfile, records: noise.Sizes, risk: float) -> Iterator[Change]:
    """Yield the changes in a feature's presence, its mean length, and its share of NaNs and infinities."""
    yield _share_change("presence", (old.present / records[0], new.present / records[1]), records, risk)
    shortest = min(old.shortest, new.shortest)
    if span := max(old.longest, new.longest) - shortest:
        a, b = old.values / old.present, new.values / new.present
        bound = span * noise.of_mean(((a - shortest) / span, (b - shortest) / span), (old.present, new.present), risk)
        if longer := max(a, b):
            yield Change(abs(a - b) / longer, "mean length", bound / longer)
    if old.kind == "float" and old.values and new.values:
        shares = 1 - old.table.total / old.values, 1 - new.table.total / new.values
        yield _share_change("NaN and infinity", shares, (_observations(old), _observations(new)), risk)


def _one_sided(measure: str, kinds: Kinds, records: int, other_records: int, risk: float) -> Change:
    """Score a feature that only one data set has. Chance explains that only for a feature in a handful of records."""
    present = sum(feature.present for feature in kinds.values())
    is_chance = present < RARE * records and (records / (records + other_records)) ** present > risk / 2
    return Change(1.0, measure, 1.0 if is_chance else 0.0)


def _kinds_text(kinds: Kinds) -> str:
    return " and ".join(f"{kind} feature list" if is_list else kind for kind, is_list in kinds)


def _changes(old: Kinds, new: Kinds, records: tuple[int, int], risk: float, with_values: bool) -> Iterator[Change]:
    if not old:
        yield _one_sided("appeared", new, records[1], records[0], risk)
    elif not new:
        yield _one_sided("disappeared", old, records[0], records[1], risk)
    elif old.keys() != new.keys():
        yield Change(1.0, f"kind ({_kinds_text(old)}, now {_kinds_text(new)})", 0.0)
    else:
        for kind, before in old.items():
            after = new[kind]
            yield from _shape_changes(before, after, records, risk / len(old))
            if with_values and before.table.total and after.table.total:
                yield _value_change(before, after, risk / len(old))


def _by_name(profile: Profile) -> dict[str, Kinds]:
    found: dict[str, Kinds] = defaultdict(dict)
    for feature in profile.features:
        found[feature.name][feature.kind, feature.is_list] = feature
    return found


def _chosen(features: Sequence[str], names: Collection[str]) -> set[str]:
    patterns = Patterns(features)
    for pattern in features:
        if not patterns.matches(pattern, names):
            raise UsageError(
                f"the drift feature {pattern!r} matches nothing in either data set{nearest(pattern, names)}"
            )
    return patterns.all_matches(names)


def compare(old: Profile, new: Profile, features: Sequence[str] = ()) -> Comparison:
    """Measure the drift of each feature from the `old` data set to the `new` one.

    `features` are the names or globs of the features to compare, and one that matches nothing raises UsageError.
    Without them, all features are compared except ids, timestamps and the like. Those are still listed if they changed
    in kind, or in presence or length by more than noise.
    """
    before, after = _by_name(old), _by_name(new)
    names = before.keys() | after.keys()
    names = _chosen(features, names) if features else names
    risk = FALSE_ALARM_RATE / (MEASURES * max(1, len(names)))
    drifts, left_out = [], {}
    for name in sorted(names):
        old_kinds, new_kinds, reason = before[name], after[name], None
        if not features and len(old_kinds) == 1 and old_kinds.keys() == new_kinds.keys():
            reason = reason_to_leave_out(*old_kinds.values(), *new_kinds.values())
        changes = _changes(old_kinds, new_kinds, (old.records, new.records), risk, with_values=not reason)
        # Rounding keeps a score that is exactly at a limit from passing it by an error in the last bit.
        rounded = (Change(round(score, 12), measure, min(1.0, bound)) for score, measure, bound in changes)
        drift = Drift(name, sorted(rounded, reverse=True))
        if reason and not drift.real_change:
            left_out[name] = reason
        else:
            drifts.append(drift)
    return Comparison(sorted(drifts, key=lambda drift: -drift.score), left_out)
