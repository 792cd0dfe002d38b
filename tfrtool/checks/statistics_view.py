"""Formats statistics as the text tables that `tfrtool stats` prints."""

import math
from typing import Any

from tfrtool.checks.distribution import Distribution, edges_for
from tfrtool.checks.statistics import Statistics, plain
from tfrtool.formats.schema_view import headline, length_of
from tfrtool.formats.tables import clipped, share, table
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.records.foreign import image_format
from tfrtool.wording import size_text

_BARS = " ▁▂▃▄▅▆▇█"


def number(value: Any) -> str:
    """Format a number for a table: in full if it is an integer below ten million, and otherwise rounded."""
    value = float(value) if isinstance(value, float) else plain(value)
    if isinstance(value, int) and abs(value) < 10**7:
        return str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def label(value: Any) -> str:
    """Format a feature value briefly: a number, quoted and clipped text, an image's format, or `<binary>`."""
    if not isinstance(value, bytes):
        return str(plain(value))
    text = plain(value)
    if isinstance(text, str) and not image_format(value):
        return f'"{clipped(text, 22)}"'
    return f"<{image_format(value) or 'binary'}>"


def approximate_mark(distribution: Distribution | None) -> str:
    """Return the `~` that goes before an estimated figure, or an empty string if the figures are exact."""
    return "~" if distribution and distribution.is_approximate else ""


def _sparkline(distribution: Distribution) -> str:
    shares = distribution.histogram(edges_for(distribution.total.least, distribution.total.most, 10))
    return "".join(_BARS[math.ceil(8 * part / shares.max())] for part in shares)


def _commonest(distribution: Distribution) -> str:
    """List the three commonest values with their shares, leaving out values that occur only once."""
    found = [(value, count) for value, count in distribution.commonest(3) if count > 1]
    return ", ".join(
        f"{label(value)} {approximate_mark(distribution)}{share(count, distribution.total.count)}"
        for value, count in found
    )


def statistics_text(statistics: Statistics, width: int | None) -> str:
    """Format a headline and up to three tables: all features, numeric features, and NaNs and infinities."""
    records, overview, numbers, non_finite = statistics.schema_stats.records, [], [], []
    features = list(statistics.features())
    for title, feature_stats, distribution in features:
        cells = [
            KIND_NAMES[feature_stats.kind],
            share(feature_stats.records if distribution else 0, records),
            length_of(feature_stats),
            share(feature_stats.size, statistics.size),
        ]
        mark = approximate_mark(distribution)
        overview.append(
            [
                title,
                *cells,
                *([f"{mark}{distribution.distinct():,}", _commonest(distribution)] if distribution else ["", ""]),
            ]
        )
        if distribution and (total := distribution.total).is_numeric:
            if total.count:
                figures = [number(total.least), mark + number(distribution.quantiles([0.5])[0]), number(total.most)]
                moments = [
                    number(total.mean),
                    number(math.sqrt(total.squared_deviations / total.count)),
                    share(total.zeros, total.count),
                ]
                numbers.append([title, *figures, *moments, _sparkline(distribution)])
            if total.nans or total.infinities:
                non_finite.append([title, f"{total.nans:,}", f"{total.infinities:,}"])
    parts = [f"{headline(statistics.schema_stats)}, {size_text(statistics.size)}"]
    if sizes := statistics.sizes:
        least, median, most = map(size_text, (sizes.total.least, sizes.quantiles([0.5])[0], sizes.total.most))
        parts[0] += f"\nrecords: {least} to {most}, median {approximate_mark(sizes)}{median}  {_sparkline(sizes)}"
    for titles, rows in (
        (["feature", "kind", ">present", "length", ">bytes", ">distinct", "commonest"], overview),
        (["feature", ">min", ">median", ">max", ">mean", ">std", ">zeros", "histogram"], numbers),
        (["feature", ">NaNs", ">infinities"], non_finite),
    ):
        if rows:
            parts.append(table(titles, rows, width))
    if approximate_mark(sizes) or any(approximate_mark(feature.distribution) for feature in features):
        parts.append("~ is approximate, from a sketch")
    return "\n\n".join(parts)
