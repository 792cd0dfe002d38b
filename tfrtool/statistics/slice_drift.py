"""Compares the slices of two data sets: which have vanished or are new, and the drift within each of the others."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tfrtool.errors import UsageError
from tfrtool.features.patterns import Patterns
from tfrtool.statistics import noise
from tfrtool.statistics.baseline import Profile
from tfrtool.statistics.drift import FALSE_ALARM_RATE, Comparison, compare
from tfrtool.statistics.identifiers import MIN_TEXT_RECORDS
from tfrtool.statistics.slices import MISSING
from tfrtool.types.feature_type import Types
from tfrtool.views.type_text import number_label
from tfrtool.wording import nearest

MIN_RECORDS = 10  # With fewer, even a feature that all records have on one side and none on the other may be chance.
COMPARED, NEW, VANISHED, ABSENT, TOO_SMALL = (
    "compared",
    "new",
    "vanished",
    "absent, maybe by chance",
    "too small to compare",
)
NO_RECORDS = Profile(0, [])


class Slice(NamedTuple):
    """One slice of a data set. `status` and the fields after it are set if there is an older one to compare with."""

    key: str
    profile: Profile
    status: str | None = None
    old_records: int = 0
    comparison: Comparison = Comparison([], {})

    @property
    def is_rare_text(self) -> bool:
        """Whether its value may identify someone, so that nothing that is shared shows it."""
        value = json.loads(self.key)
        is_text = isinstance(value, str | dict) and value not in ("NaN", "Infinity", "-Infinity")
        return is_text and max(self.profile.records, self.old_records) < MIN_TEXT_RECORDS

    def name(self, feature: str, types: Types) -> str:
        """The slice's value as people read it, such as `"FR"`, `"dog" (1)` or `(missing)`."""
        if isinstance(value := json.loads(self.key), int) and (type_ := types.get(feature)):
            return number_label(value % 2**64 if type_.dtype == "uint64" else value, type_)
        return "(missing)" if self.key == MISSING else self.key


def _compared(old: Profile, new: Profile, features: Sequence[str], rate: float, also: Collection[str]) -> Comparison:
    """Like `compare`, but a slice need not have the `features`."""
    names = {feature.name for feature in old.features + new.features}
    present = [pattern for pattern in features if Patterns([pattern]).matches(pattern, names)]
    if features and not present:
        old, new = old.only(also), new.only(also)
    return compare(old, new, present, rate, also)


def slices_of(
    new: Profile, old: Profile | None = None, features: Sequence[str] = (), also: Collection[str] = ()
) -> list[Slice]:
    """List the slices of a sliced profile, and those that only the `old` one has, with the largest first.

    `features` and `also` are as for `compare`. The slices share one `FALSE_ALARM_RATE`: half for drift and half for
    vanishing. If no record of either has the feature that they are sliced by, this raises UsageError.
    """
    assert new.slice_by is not None
    before, after = old.slices if old else {}, new.slices
    names = {feature.name for feature in new.features + (old.features if old else [])}
    if new.records and new.slice_by not in names:
        raise UsageError(f"no record has the feature {new.slice_by!r} to slice by{nearest(new.slice_by, names)}")
    rate, found = FALSE_ALARM_RATE / 2 / max(1, len(before)), []
    for key in before | after:
        earlier, later = before.get(key, NO_RECORDS), after.get(key, NO_RECORDS)
        status, comparison = None, Comparison([], {})
        if old and not later.records:
            is_chance = noise.chance_of_all_in_first(earlier.records, (old.records, new.records)) > rate
            status = ABSENT if is_chance and earlier.records < old.records else VANISHED
        elif old and not earlier.records:
            status = NEW
        elif old and min(earlier.records, later.records) < MIN_RECORDS:
            status = TOO_SMALL
        elif old:
            status, comparison = COMPARED, _compared(earlier, later, features, rate, also)
            drifts = [drift for drift in comparison.drifts if drift.score or drift.feature != new.slice_by]
            comparison = comparison._replace(drifts=drifts)  # That the slice still has its own value is no news.
        found.append(Slice(key, later, status, earlier.records, comparison))
    return sorted(found, key=lambda slice_: (-slice_.profile.records, -slice_.old_records, slice_.key))
