"""Statistics as tables for people."""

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
    value = float(value) if isinstance(value, float) else plain(value)
    if isinstance(value, int) and abs(value) < 10**7:
        return str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e7 else f"{value:.4g}"


def label(value: Any) -> str:
    if not isinstance(value, bytes):
        return str(plain(value))
    text = plain(value)
    if isinstance(text, str) and not image_format(value):
        return f'"{clipped(text, 22)}"'
    return f"<{image_format(value) or 'binary'}>"


def _sparkline(spread: Distribution) -> str:
    shares = spread.histogram(edges_for(spread.total.least, spread.total.most, 10))
    return "".join(_BARS[math.ceil(8 * part / shares.max())] for part in shares)


def _commonest(spread: Distribution) -> str:
    found = [(value, count) for value, count in spread.commonest(3) if count > 1]
    return ", ".join(
        f"{label(value)} {'~' * spread.is_approximate}{share(count, spread.total.count)}" for value, count in found
    )


def statistics_text(statistics: Statistics, width: int | None) -> str:
    records, overview, numbers, oddities = statistics.schema_stats.records, [], [], []
    features = list(statistics.features())
    for title, feature_stats, spread in features:
        cells = [
            KIND_NAMES[feature_stats.kind],
            share(feature_stats.records * bool(spread), records),
            length_of(feature_stats),
            share(feature_stats.size, statistics.size),
        ]
        about = "~" * bool(spread and spread.is_approximate)
        overview.append(
            [title, *cells, *([f"{about}{spread.distinct():,}", _commonest(spread)] if spread else ["", ""])]
        )
        if spread and (t := spread.total).is_numeric:
            if t.count:
                figures = [number(t.least), about + number(spread.quantiles([0.5])[0]), number(t.most)]
                moments = [number(t.mean), number(math.sqrt(t.squares / t.count)), share(t.zeros, t.count)]
                numbers.append([title, *figures, *moments, _sparkline(spread)])
            oddities += [[title, f"{t.nans:,}", f"{t.infinities:,}"]] if t.nans or t.infinities else []
    parts = [f"{headline(statistics.schema_stats)}, {size_text(statistics.size)}"]
    if sizes := statistics.sizes:
        least, median, most = map(size_text, (sizes.total.least, sizes.quantiles([0.5])[0], sizes.total.most))
        parts[0] += f"\nrecords: {least} to {most}, median {'~' * sizes.is_approximate}{median}  {_sparkline(sizes)}"
    for titles, rows in (
        (["feature", "kind", ">present", "length", ">bytes", ">distinct", "commonest"], overview),
        (["feature", ">min", ">median", ">max", ">mean", ">std", ">zeros", "histogram"], numbers),
        (["feature", ">NaNs", ">infinities"], oddities),
    ):
        parts += [table(titles, rows, width)] if rows else []
    is_approximate = any(spread and spread.is_approximate for spread in [sizes, *(f.spread for f in features)])
    return "\n\n".join(parts + ["~ is approximate, from a sketch"] * is_approximate)
