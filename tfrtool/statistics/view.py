"""Formats statistics and drift as the text tables and the JSON that `tfrtool stats` prints."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.job import usable_cores
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.statistics.baseline import Profile, baseline_json, profile_of
from tfrtool.statistics.dimensions import Dimensions, has_fixed_last_axis
from tfrtool.statistics.distribution import Distribution, edges_for
from tfrtool.statistics.drift import Comparison, Drift, compare
from tfrtool.statistics.features import ColumnKey, Statistics, plain
from tfrtool.statistics.slice_drift import slices_of
from tfrtool.types.feature_type import NO_TYPES, FeatureType, Types
from tfrtool.types.tensor_headers import tensor_type
from tfrtool.views.schema_view import headline, length_of
from tfrtool.views.tables import clipped, share, table
from tfrtool.views.type_text import StoredTypes, number_label
from tfrtool.wording import counted, one_line, size_text

NOISE_NOTE = "Scores run from 0 (no change) to 1. A score up to the noise may be mere chance."
DIMENSION_TITLES = (">min", ">q01", ">mean", ">q99", ">max", ">std")
SHOWN_DIMENSIONS = 32  # Tables for people list no more than this many of a feature's dimensions.

_BARS = " ▁▂▃▄▅▆▇█"


def number(value: Any, spread: float = math.inf) -> str:
    """Format a number for a table: to four digits, or to the nearest integer from ten thousand to ten billion.

    `spread` is the range of the numbers that it is shown with. If they lie close together, as timestamps do, the number
    gets enough digits to tell them apart.
    """
    value = float(value) if isinstance(value, float) else plain(value)
    if not math.isfinite(size := abs(value)):  # Such as the deviation of float64 values that are near the largest.
        return str(value)
    is_close = spread < size / 100
    digits = 2 + math.ceil(math.log10(size / spread)) if is_close and spread else 4
    if size < 1e10 or (is_close and size < 2**64):
        if isinstance(value, int):
            return str(value)
        if size >= max(1e4, 10 ** (digits - 1)):
            return f"{value:.0f}"
    return f"{value:.{digits}g}"


def spread_of(least: Any, most: Any) -> float:
    """Return the distance between two feature values, which may be too large for their own type."""
    return float(most.item() - least.item())


def label(value: Any, type_: FeatureType | None = None) -> str:
    """Format a feature value briefly: a number or class, quoted and clipped text, or a label such as `<PNG>`."""
    if not isinstance(value, bytes):
        return number_label(plain(value), type_) if type_ else str(plain(value))
    if tensor_type(value):
        return "<tensor>"
    text = plain(value)
    if isinstance(text, str) and not image_format(value):
        return f'"{clipped(text, 22)}"'
    return f"<{image_format(value) or 'binary'}>"


def approximate_mark(distribution: Distribution | Dimensions | None) -> str:
    """Return the `~` that goes before an estimated figure, or an empty string if the figures are exact."""
    return "~" if distribution and distribution.is_approximate else ""


def _sparkline(distribution: Distribution) -> str:
    shares = distribution.histogram(edges_for(distribution.total.least, distribution.total.most, 10))
    return "".join(_BARS[math.ceil(8 * part / shares.max())] for part in shares)


def _commonest(distribution: Distribution, type_: FeatureType | None) -> str:
    """List the three commonest values with their shares, leaving out values that occur only once."""
    found = [(value, count) for value, count in distribution.commonest(3) if count > 1]
    return ", ".join(
        f"{label(value, type_)} {approximate_mark(distribution)}{share(count, distribution.total.count)}"
        for value, count in found
    )


def _figures(distribution: Distribution) -> list[str]:
    """Return a numeric feature's cells: min, median, max, mean, std, zeros and histogram."""
    total = distribution.total
    spread = spread_of(total.least, total.most)
    return [
        number(total.least, spread),
        approximate_mark(distribution) + number(distribution.quantiles([0.5])[0], spread),
        number(total.most, spread),
        number(total.moments.mean, spread),
        number(total.moments.std),
        share(total.zeros, total.count),
        _sparkline(distribution),
    ]


def _number_tables(rows: list[list[str]], width: int | None) -> list[tuple[list[str], list[list[str]]]]:
    """Return the titles and rows of the table of numeric features, cut in two if its figures don't fit `width`."""
    titles = ["feature", ">min", ">median", ">max", ">mean", ">std", ">zeros", "histogram"]
    without_names = table(["", *titles[1:]], [["", *row[1:]] for row in rows])
    if not width or max(map(len, without_names.split("\n"))) <= width:
        return [(titles, rows)]
    halves = slice(1, 4), slice(4, None)
    return [([titles[0], *titles[half]], [[row[0], *row[half]] for row in rows]) for half in halves]


def dimension_cells(dimensions: Dimensions) -> list[list[str]]:
    """Return a row of cells for each dimension that is shown: its index, and then those of `DIMENSION_TITLES`."""
    rows, mark = [], approximate_mark(dimensions)
    for at, figures in enumerate(dimensions.figures[:SHOWN_DIMENSIONS]):
        index = f"[{at}]" if has_fixed_last_axis(dimensions.type) else "all"
        if figures is None:
            rows.append([index, *["-"] * len(DIMENSION_TITLES)])
            continue
        spread = spread_of(figures.min, figures.max)
        least, mean, most = (number(value, spread) for value in (figures.min, figures.mean, figures.max))
        q01, q99 = (mark + number(value, spread) for value in (figures.q01, figures.q99))
        rows.append([index, least, q01, mean, q99, most, number(figures.std)])
    return rows


def more_dimensions(dimensions: Dimensions) -> str | None:
    """Return the line that goes under a table of dimensions, if that leaves some out."""
    more = len(dimensions.figures) - SHOWN_DIMENSIONS
    return f"and {counted(more, 'more dimension')}; stats --json lists them all" if more > 0 else None


def _dimensions_text(title: str, dimensions: Dimensions, width: int | None) -> str:
    text = table([title, *DIMENSION_TITLES], dimension_cells(dimensions), width)
    return "\n".join(filter(None, [text, more_dimensions(dimensions)]))


def bytes_summary(statistics: Statistics) -> str:
    """Say how the records' bytes divide into values, feature names with their protobuf tags, and record framing."""
    whole, payloads, values = statistics.stored_size, statistics.size, statistics.value_size
    return (
        f"{size_text(whole)} uncompressed: {share(values, whole)} values, "
        f"{share(payloads - values, whole)} names and tags, {share(whole - payloads, whole)} framing"
    )


def statistics_text(statistics: Statistics, width: int | None, types: Types = NO_TYPES) -> str:
    """Format a headline and tables of all features, numeric features, and NaNs and infinities.

    A feature's type, where it has one, stands in place of its kind. Those tables go by the stored values. After them
    comes a table for each feature that has dimensions.
    """
    records, overview, numbers, non_finite = statistics.schema_stats.records, [], [], []
    features = list(statistics.features())
    stored_types = StoredTypes(types, statistics.schema_stats)
    has_types = any(stored_types.of(feature.feature_stats).text for feature in features)
    for title, feature_stats, distribution, _ in features:
        stored = stored_types.of(feature_stats)
        cells = [
            stored.text or KIND_NAMES[feature_stats.kind],
            share(feature_stats.records if distribution else 0, records),
            length_of(feature_stats),
            share(feature_stats.stored_size, statistics.stored_size),
        ]
        if distribution:
            distinct = f"{approximate_mark(distribution)}{distribution.distinct():,}"
            overview.append([title, *cells, distinct, _commonest(distribution, stored.type)])
        else:
            overview.append([title, *cells, "", ""])
        if distribution and (total := distribution.total).is_numeric:
            if total.count:
                numbers.append([title, *_figures(distribution)])
            if total.nans or total.infinities:
                non_finite.append([title, f"{total.nans:,}", f"{total.infinities:,}"])
    parts = [f"{headline(statistics.schema_stats)}, {size_text(statistics.size)}"]
    if sizes := statistics.sizes:
        least, median, most = map(size_text, (sizes.total.least, sizes.quantiles([0.5])[0], sizes.total.most))
        parts[0] += f"\nrecords: {least} to {most}, median {approximate_mark(sizes)}{median}  {_sparkline(sizes)}"
        parts[0] += f"\n{bytes_summary(statistics)}"
    titles = ["feature", "type" if has_types else "kind", ">present", "length", ">bytes", ">distinct", "commonest"]
    tables = [(titles, overview), *_number_tables(numbers, width), (["feature", ">NaNs", ">infinities"], non_finite)]
    parts += [table(titles, rows, width) for titles, rows in tables if rows]
    dimensions = {feature.title: found for feature in features if (found := feature.dimensions())}
    parts += [_dimensions_text(title, found, width) for title, found in dimensions.items()]
    if any(map(approximate_mark, [sizes, *dimensions.values(), *(feature.distribution for feature in features)])):
        parts.append("~ is approximate, from a sketch")
    return "\n\n".join(parts)


def drift_verdict(drift: Drift) -> str:
    """Say whether a feature changed by more than noise. If only a smaller change than its largest did, name that."""
    if not (change := drift.real_change):
        return "can't tell" if drift.obstacle(0) else "no"
    if change == drift.changes[0]:
        return "yes"
    return change.measure if change.is_vanished_value else f"in {change.measure}, by {change.score:.3f}"


def drift_notes(comparison: Comparison) -> list[str]:
    """Return the paragraphs that go under a table of drift: why a verdict is open, and what was left out."""
    unknown = [drift for drift in comparison.drifts if drift.obstacle(0)]
    reasons = ", ".join(f"{one_line(drift.feature)} ({drift.obstacle(0)})" for drift in unknown)
    notes = [f"A change could go unnoticed in: {reasons}."] if unknown else []
    return [*notes, comparison.left_out_note()] if comparison.left_out else notes


def private_features(profile: Profile) -> set[ColumnKey]:
    """Return the features that hold ids, whose values nothing that is meant to be shared may show."""
    kinds = {name: kind for kind, name in enumerate(KIND_NAMES)}
    return {(found.name, found.is_list, kinds[found.kind]) for found in profile.features if found.is_private}


def drift_text(comparison: Comparison, against: str, width: int | None) -> str:
    """Format a table of each feature's drift from the data set or baseline named `against`, largest first."""
    rows = [
        [drift.feature, f"{drift.score:.3f}", f"{drift.noise:.3f}", drift.measure, drift_verdict(drift)]
        if drift.score
        else [drift.feature, "0.000", "", "", drift_verdict(drift)]
        for drift in comparison.drifts
    ]
    titles = ["feature", ">drift", ">noise", "largest change", "beyond noise"]
    parts = [f"Drift from {one_line(against)}:"]
    parts += [table(titles, rows, width), NOISE_NOTE] if rows else ["There are no features to compare."]
    parts += drift_notes(comparison)
    return "\n\n".join(parts)


def statistics_json(
    statistics: Statistics,
    old: Profile | None,
    drift_features: Sequence[str],
    with_baseline: bool = True,
    jobs: int | None = 1,
) -> dict[str, Any]:
    """Return the statistics, their drift from `old` if it is given, and the counts that make the JSON a baseline.

    `jobs` is the number of threads, or None for one on each core.
    """
    with closing(Threads(jobs or usable_cores())) as threads:

        def as_json(statistics: Statistics, profile: Profile, comparison: Comparison | None) -> dict[str, Any]:
            document = statistics.as_json(private_features(profile))
            if comparison:
                document |= comparison.as_json()
            if with_baseline and profile.features:
                document["baseline"] = baseline_json(profile, threads)
            return document

        profile = profile_of(statistics, threads)
        document = as_json(statistics, profile, compare(old, profile, drift_features) if old else None)
        if statistics.slice_by is not None:
            slices = slices_of(profile, old, drift_features)
            shared = [slice_ for slice_ in slices if not slice_.is_rare_text]
            document |= {"slice_by": profile.slice_by, "rare_slices": len(slices) - len(shared), "slices": []}
            for key, own_profile, status, old_records, comparison in shared:
                facts = {"value": json.loads(key)} | ({"status": status, "old_records": old_records} if old else {})
                own = statistics.slices.get(key, Statistics())
                document["slices"].append(facts | as_json(own, own_profile, comparison if old else None))
    return document
