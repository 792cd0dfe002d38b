"""Turns the comparison of two data sets' slices into the rows and notes of `verify --slice-by`."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

from tfrtool.checks.report import Report, Result
from tfrtool.statistics.drift import Drift
from tfrtool.statistics.slice_drift import ABSENT, NEW, TOO_SMALL, VANISHED, Slice
from tfrtool.types.feature_type import Types
from tfrtool.wording import counted, listed

_UNJUDGED = "unjudged"
_NOTES = {
    NEW: "New slices",
    ABSENT: "Slices that are absent, but so rare that it may be chance",
    TOO_SMALL: "Slices that are too small to compare for drift",
    _UNJUDGED: "Slices in which some features can't be judged for drift",
}


def slice_results(
    slices: Sequence[Slice],
    by: str,
    types: Types,
    judge: Callable[[Drift], Result],
    left_out: Container[str | None],
    report: Report,
) -> Iterator[Result]:
    """Yield a row for each slice, which fails if it vanished, and then one for each feature's drift in each slice.

    A feature that can't be judged in a slice gets no row there. The report gets a note on that, unless the feature is
    `left_out` of the whole comparison too.
    """
    drift_rows, names_by_status = [], defaultdict(list)
    for slice_ in slices:
        name, records = slice_.name(by, types), slice_.profile.records
        label = f"{by}={name}"
        details = f"it has {counted(records, 'record')}, and had {slice_.old_records:,}"
        if slice_.status == VANISHED:
            details = f"it has vanished, and had {counted(slice_.old_records, 'record')}"
        yield Result("slice", None, records, 1, slice_.status != VANISHED, details, slice=label)
        rows = [judge(drift)._replace(slice=label) for drift in slice_.comparison.drifts]
        drift_rows += [row for row in rows if row.value is not None]
        is_unjudged = any(row.value is None and row.feature not in left_out for row in rows)
        names_by_status[_UNJUDGED if is_unjudged else slice_.status].append(name)
    yield from drift_rows
    for status, title in _NOTES.items():
        if names := names_by_status[status]:
            report.notes.append(f"{title}: {listed(names)}.")
