"""Measures drift: how much each feature's presence, length and values differ between two data sets.

`compare` takes the profiles of the two sets. A feature's score is the largest of these measures, each from 0 to 1.
Every record has the same weight, which the values in its list share, so one very long record can neither cause drift
nor hide it.

- Presence: the difference in the share of records that have the feature.
- Mean length: the difference in the mean number of values in a record, divided by the larger mean. It is measured again
  with the lengths capped at the higher of the two sets' 90th percentiles.
- NaN and infinity: the difference in the share of values that are not finite.
- The measures of the values, which `tfrtool.statistics.value_drift` defines.
- Appeared, disappeared or another kind: 1.

Each measure comes with its noise, the score that chance is unlikely to pass, from `tfrtool.statistics.noise`. A feature
fails only if one measure is over both the limit and its own noise. The score is always shown as measured. Each measure
takes a risk of `FALSE_ALARM_RATE / (MEASURES * features)`, so that the rate holds for any number of features.

A change of kind has no noise. Nor has a feature that only one set has, unless it is optional and so rare that its
records could all fall into one set with a probability of over half the risk. Its noise is then 1.

`tfrtool.statistics.identifiers` says which features are left out. benchmarks/drift.py measures how often unchanged data
fails, and how often changed data does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrtool.errors import Error, UsageError
from tfrtool.features.patterns import Patterns
from tfrtool.kernel.values import RECORD_WEIGHT
from tfrtool.statistics import noise
from tfrtool.statistics.baseline import Profile
from tfrtool.statistics.feature_profile import Counts, FeatureProfile
from tfrtool.statistics.identifiers import reason_to_leave_out
from tfrtool.statistics.value_drift import Change, Doubt, value_changes
from tfrtool.wording import counted, nearest, one_line

FALSE_ALARM_RATE = 0.01  # The most that a whole comparison may risk of taking noise for drift.
MEASURES = 6  # The risk is divided among this many measures of each feature.
USUAL_LENGTHS = 0.9  # The mean length is also compared with the lengths cut at this quantile.

Kinds = dict[tuple[str, bool], FeatureProfile]  # A feature's profiles, by kind and whether it is a feature list.


class Drift(NamedTuple):
    """How much one feature changed. `score`, `measure` and `noise` are those of the largest of its `changes`."""

    feature: str
    changes: list[Change]  # The largest comes first.
    doubt: Doubt | None = None
    is_required: bool = False  # Whether the user asked for this very feature.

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

    def failure(self, limit: float) -> Change | None:
        """Return the largest change that is beyond noise, and is either over the limit or a vanished value."""
        real = (change for change in self.changes if change.is_beyond_noise)
        return next((change for change in real if change.score > limit or change.is_vanished_value), None)

    def exceeds(self, limit: float) -> bool:
        return self.failure(limit) is not None

    def obstacle(self, limit: float) -> str | None:
        """Say why it can't be told whether the feature is within the limit. Return None if it can."""
        if self.doubt and self.doubt.at_most > limit and not self.exceeds(limit):
            return self.doubt.reason
        return None


class Comparison(NamedTuple):
    """The drift of each compared feature, largest first, and the reason for each feature that was left out."""

    drifts: list[Drift]
    left_out: dict[str, str]

    def at_limit(self, limit: float) -> Comparison:
        """Leave out the features that can't be judged at this limit. Those that the user asked for stay, and fail."""
        reasons = {drift.feature: drift.obstacle(limit) for drift in self.drifts if not drift.is_required}
        unjudged = {name: reason for name, reason in reasons.items() if reason}
        return Comparison([drift for drift in self.drifts if drift.feature not in unjudged], self.left_out | unjudged)

    def left_out_note(self) -> str:
        features = ", ".join(f"{one_line(name)} ({reason})" for name, reason in self.left_out.items())
        return f"Not compared for drift: {features}."

    def as_json(self) -> dict[str, Any]:
        return {
            "drift": {drift.feature: drift.score for drift in self.drifts},
            "drift_measures": {drift.feature: [change._asdict() for change in drift.changes] for drift in self.drifts},
            "drift_unknown": {drift.feature: reason for drift in self.drifts if (reason := drift.obstacle(0))},
            "drift_left_out": self.left_out,
        }


def _share_change(measure: str, shares: tuple[float, float], sizes: noise.Sizes, risk: float) -> Change:
    return Change(abs(shares[0] - shares[1]), measure, noise.of_mean(shares, sizes, risk))


def _length_change(measure: str, sides: Sequence[FeatureProfile], cap: int, risk: float) -> Iterator[Change]:
    """Yield the change in the mean length, where a length over `cap` counts as `cap`. Equal lengths yield nothing."""
    shortest = min(side.shortest for side in sides)
    if (span := cap - shortest) <= 0:
        return
    tables = [(np.minimum(side.lengths.values, cap).astype(float), side.lengths.counts) for side in sides]
    a, b = (
        float(np.average(lengths, weights=records)) if side.longest > cap else side.values / side.present
        for side, (lengths, records) in zip(sides, tables, strict=True)
    )
    variance = np.inf
    if all(side.lengths.total for side in sides):
        lengths, records = map(np.concatenate, zip(*tables, strict=True))
        variance = float(np.cov(lengths / span, fweights=records))
    sizes = sides[0].present, sides[1].present
    bound = span * noise.of_mean(((a - shortest) / span, (b - shortest) / span), sizes, risk, variance)
    if longer := max(a, b):
        yield Change(abs(a - b) / longer, measure, bound / longer)


def _usual_length(lengths: Counts, longest: int) -> int:
    return int(lengths.quantile(USUAL_LENGTHS)) if lengths.total else longest


def _finite_share(feature: FeatureProfile, by_record: bool) -> tuple[float, float]:
    """Return the share of a feature's values that are finite, and how many observations that share rests on."""
    if not by_record:
        return feature.finite / feature.values, feature.observations_by_value()
    filled = int(feature.lengths.counts[feature.lengths.values > 0].sum())
    return 1.0 if feature.finite == feature.values else feature.by_record.weight / RECORD_WEIGHT / filled, filled


def _shape_changes(old: FeatureProfile, new: FeatureProfile, records: noise.Sizes, risk: float) -> Iterator[Change]:
    """Yield the changes in a feature's presence, its mean length, and its share of NaNs and infinities."""
    yield _share_change("presence", (old.present / records[0], new.present / records[1]), records, risk)
    longest = max(old.longest, new.longest)
    yield from _length_change("mean length", (old, new), longest, risk)
    if (usual := max(_usual_length(side.lengths, side.longest) for side in (old, new))) < longest:
        yield from _length_change(f"mean length, up to {usual:,}", (old, new), usual, risk)
    if old.kind == "float" and old.values and new.values:
        (a, old_size), (b, new_size) = (_finite_share(side, by_record=old.lengths.total > 0) for side in (old, new))
        yield _share_change("NaN and infinity", (a, b), (old_size, new_size), risk)


def _one_sided(measure: str, kinds: Kinds, records: int, other_records: int, risk: float) -> Iterator[Change | Doubt]:
    """Score a feature that only one data set has. Chance may explain that, unless all of that set's records have it."""
    present = sum(feature.present for feature in kinds.values())
    chance = noise.chance_of_all_in_first(present, (records, other_records))
    is_chance = chance > risk / 2 and present < records
    yield Change(1.0, measure, 1.0 if is_chance else 0.0)
    if is_chance:
        yield Doubt(f"it is in only {counted(present, 'record')}", 1.0)


def _kinds_text(kinds: Kinds) -> str:
    return " and ".join(f"{kind} feature list" if is_list else kind for kind, is_list in kinds)


def _changes(
    old: Kinds, new: Kinds, records: tuple[int, int], risk: float, with_values: bool
) -> Iterator[Change | Doubt]:
    if not old:
        yield from _one_sided("appeared", new, records[1], records[0], risk)
    elif not new:
        yield from _one_sided("disappeared", old, records[0], records[1], risk)
    elif old.keys() != new.keys():
        yield Change(1.0, f"kind ({_kinds_text(old)}, now {_kinds_text(new)})", 0.0)
    else:
        for kind, before in old.items():
            after = new[kind]
            yield from _shape_changes(before, after, records, risk / len(old))
            if with_values and before.finite and after.finite:
                yield from value_changes(before, after, risk / len(old))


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


def compare(
    old: Profile, new: Profile, features: Sequence[str] = (), rate: float = FALSE_ALARM_RATE, also: Collection[str] = ()
) -> Comparison:
    """Measure the drift of each feature from the `old` data set to the `new` one.

    `features` are the names or globs of the features to compare, and one that matches nothing raises UsageError.
    Without them, all features are compared except ids, timestamps and the like. Those are still listed if they changed
    in kind, or in presence or length by more than noise. The features named in `also` are compared in any case, if
    either data set has them. `rate` is the risk of a false alarm. Raw records raise Error.
    """
    for side, profile in (("older", old), ("newer", new)):
        if profile.raw_records:
            raise Error(
                f"can't compare the features: the {side} data has {counted(profile.raw_records, 'record')} whose "
                "payload is not an Example or SequenceExample"
            )
    before, after = _by_name(old), _by_name(new)
    names = before.keys() | after.keys()
    names = _chosen(features, names) | names.intersection(also) if features else names
    risk = rate / (MEASURES * max(1, len(names)))
    drifts, left_out = [], {}
    for name in sorted(names):
        old_kinds, new_kinds, reason = before[name], after[name], None
        if not features and name not in also and len(old_kinds) == 1 and old_kinds.keys() == new_kinds.keys():
            reason = reason_to_leave_out(*old_kinds.values(), *new_kinds.values())
        found = list(_changes(old_kinds, new_kinds, (old.records, new.records), risk, with_values=not reason))
        changes = [change.rounded() for change in found if isinstance(change, Change)]
        changes.sort(key=lambda change: (change.score, not change.is_vanished_value, change.measure), reverse=True)
        doubt = next((doubt for doubt in found if isinstance(doubt, Doubt)), None)
        is_required = name in features or name in also or (bool(features) and len(names) == 1)
        drift = Drift(name, changes, doubt, is_required)
        if reason and not drift.real_change:
            left_out[name] = reason
        else:
            drifts.append(drift)
    return Comparison(sorted(drifts, key=lambda drift: -drift.score), left_out)
