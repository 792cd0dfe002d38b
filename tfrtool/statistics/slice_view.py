"""Lays out the slices of a data set as tables with a row for each, for both `stats` and the page of `report`."""

from collections.abc import Sequence
from typing import NamedTuple

from tfrtool.statistics.baseline import Profile
from tfrtool.statistics.features import FeatureStatistics, Statistics
from tfrtool.statistics.identifiers import MIN_TEXT_RECORDS, reason_to_leave_out
from tfrtool.statistics.slice_drift import COMPARED, VANISHED, Slice
from tfrtool.statistics.view import approximate_mark, label, number, spread_of
from tfrtool.types.feature_type import FeatureType
from tfrtool.views.tables import clipped, share, table
from tfrtool.views.type_text import StoredTypes
from tfrtool.wording import counted, listed, one_line

FIGURES_NOTE = "A feature shows its mean, or else its commonest value."
NO_DRIFT = "none"
NAME_WIDTH = 28  # A terminal shows this much of a slice's value.


class Table(NamedTuple):
    """A title that starts with `>` aligns its column right."""

    titles: list[str]
    rows: list[list[str]]


def _figure(feature: FeatureStatistics | None, records: int, type_: FeatureType | None, min_records: int) -> str:
    """One feature in one slice, with the share of the records that have it unless all do."""
    if not (feature and (values := feature.distribution) and (total := values.total).count):
        return "-"
    if total.is_numeric and not (type_ and type_.classes):
        text = number(total.moments.mean, spread_of(total.least, total.most))
    elif commonest := values.commonest(1, min_records):
        value, count = commonest[0]
        text = f"{label(value, type_)} {approximate_mark(values)}{share(count, total.count)}"
    else:
        text = "all rare"
    present = feature.feature_stats.records
    return text if present == records else f"{text} (in {share(present, records)})"


def figures_table(statistics: Statistics, whole: Profile, slices: Sequence[Slice], is_private: bool = False) -> Table:
    """Each slice's size, and a figure for each feature except ids and the like. `is_private` hides rare text."""
    assert statistics.slice_by is not None
    by, types = statistics.slice_by, StoredTypes(statistics.types, statistics.schema_stats)
    hidden = {
        feature.name
        for feature in whole.features
        if feature.name == by or feature.is_private or reason_to_leave_out(feature, feature)
    }
    shown = [found for found in statistics.features() if found.distribution and found.feature_stats.name not in hidden]
    rows = []
    for slice_ in slices:
        if records := slice_.profile.records:
            own = {found.feature_stats.key: found for found in statistics.slices[slice_.key].features()}
            figures = [
                _figure(own.get(found.key), records, types.of(found).type, MIN_TEXT_RECORDS if is_private else 0)
                for _, found, _, _ in shown
            ]
            rows.append([slice_.name(by, statistics.types), f"{records:,}", share(records, whole.records), *figures])
    return Table(["slice", ">records", ">share", *(f">{found.title}" for found in shown)], rows)


def drift_table(statistics: Statistics, slices: Sequence[Slice]) -> Table:
    """What became of each slice. Those that vanished come first, and then those with the most drift beyond noise."""
    assert statistics.slice_by is not None
    ranked = []
    for slice_ in slices:
        drifts = slice_.comparison.drifts
        real = [(change.score, drift.feature) for drift in drifts if (change := drift.real_change)]
        real.sort(reverse=True)
        verdict = slice_.status or ""
        if slice_.status == COMPARED:
            verdict = listed((f"{feature} {score:.3f}" for score, feature in real), 3)
            verdict = verdict or ("can't tell" if all(drift.obstacle(0) for drift in drifts) else NO_DRIFT)
        name = slice_.name(statistics.slice_by, statistics.types)
        rank = slice_.status == VANISHED, real[0][0] if real else 0
        ranked.append((rank, [name, f"{slice_.old_records:,}", f"{slice_.profile.records:,}", verdict]))
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    return Table(["slice", ">before", ">now", "drift beyond noise"], [row for _, row in ranked])


def _text(found: Table, columns: int, width: int | None) -> str:
    """Format a table's first columns. Long values are shortened if there is a `width` to fit."""
    rows = [[clipped(name, NAME_WIDTH) if width else name, *cells[: columns - 1]] for name, *cells in found.rows]
    return table(found.titles[:columns], rows)


def figures_text(statistics: Statistics, whole: Profile, slices: Sequence[Slice], width: int | None) -> str:
    """Format `figures_table`, with as many features as fit in `width`."""
    found = figures_table(statistics, whole, slices)
    columns = len(found.titles)
    if width:
        columns = 3
        while columns < len(found.titles) and max(map(len, _text(found, columns + 1, width).split("\n"))) <= width:
            columns += 1
    parts = [f"{counted(len(found.rows), 'slice')} by {one_line(whole.slice_by or '')}. {FIGURES_NOTE}"]
    parts.append(_text(found, columns, width))
    if more := len(found.titles) - columns:
        parts.append(f"and {counted(more, 'more feature')}; --drop makes room for them, and --json has them all")
    return "\n\n".join(parts)


def slice_drift_text(statistics: Statistics, slices: Sequence[Slice], width: int | None) -> str:
    """Format `drift_table`, with one line for all the slices that have no drift."""
    titles, rows = drift_table(statistics, slices)
    shown = [row for row in rows if row[-1] != NO_DRIFT]
    parts = ["Drift within each slice:"]
    if shown:
        parts.append(_text(Table(titles, shown), len(titles), width))
    if steady := len(rows) - len(shown):
        parts.append(f"There is no drift beyond noise in {counted(steady, 'other slice' if shown else 'slice')}.")
    return "\n\n".join(parts)
