"""Draws the report's card for each feature: a histogram, its commonest values or its images, and its dimensions."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfrtool.kernel.values import KIND_NAMES
from tfrtool.page import media
from tfrtool.page.image_survey import SIZES, ImageSurvey
from tfrtool.page.markup import Markup, table, tag
from tfrtool.statistics.dimensions import Dimensions
from tfrtool.statistics.distribution import Distribution, edges_for
from tfrtool.statistics.features import FeatureStatistics
from tfrtool.statistics.identifiers import MIN_TEXT_RECORDS
from tfrtool.statistics.view import (
    DIMENSION_TITLES,
    approximate_mark,
    dimension_cells,
    label,
    more_dimensions,
    number,
    spread_of,
)
from tfrtool.types.feature_type import FeatureType
from tfrtool.views.tables import share, span
from tfrtool.views.type_text import StoredType
from tfrtool.wording import counted, size_text

Pair = tuple[FeatureStatistics | None, FeatureStatistics | None]  # One feature in each data set, if it is there.
Sides = Sequence[tuple[str, Distribution]]  # For each data set: its CSS class ("a" or "b"), and the feature's values.


def either(pair: Pair) -> FeatureStatistics:
    """Return the feature of the first data set that has it."""
    return next(side for side in pair if side)


def _histogram(sides: Sides) -> Markup:
    """Draw an SVG histogram. When two data sets are compared, their bars stand side by side in the same bins."""
    least, most = min(s.total.least for _, s in sides), max(s.total.most for _, s in sides)
    edges, spread = edges_for(least, most, 24), spread_of(least, most)
    shares = [distribution.histogram(edges) for _, distribution in sides]
    tallest, step = max(part.max() for part in shares), 300 / max(len(edges) - 1, 6)
    width, bars = (step - 1.5) / len(sides), []
    for side, ((css_class, _), parts) in enumerate(zip(sides, shares, strict=True)):
        for at, part in enumerate(parts):
            height = max(1, 80 * part / tallest) if part > 0 else 0
            tip = tag("title", f"{number(edges[at], spread)} to {number(edges[at + 1], spread)}: {share(part, 1)}")
            bars.append(
                tag(
                    f"rect.{css_class}",
                    tip,
                    x=f"{at * step + side * width:.1f}",
                    y=f"{80 - height:.1f}",
                    width=f"{width:.1f}",
                    height=f"{height:.1f}",
                )
            )
    axis = tag(
        "div.axis",
        tag("span", number(least, spread)),
        tag("span", number(most, spread)),
        style=f"width:{min(100, (len(edges) - 1) / 6 * 100):.0f}%",
    )
    return tag("div", tag("svg", bars, viewBox="0 0 300 80", role="img", aria_label="histogram"), axis)


def _has_labels(type_: FeatureType | None) -> bool:
    """Whether the stored numbers stand for classes or booleans, which a histogram would not name."""
    return type_ is not None and type_.kind == "int64" and (bool(type_.classes) or type_.dtype == "bool")


def _shares_of(distribution: Distribution, min_records: int) -> dict[Any, float]:
    """Map each of a feature's 200 commonest values to the fraction of all its values that it makes up."""
    return {value: count / distribution.total.count for value, count in distribution.commonest(200, min_records)}


def _commonest(sides: Sides, type_: FeatureType | None, min_records: int) -> Markup:
    """Draw a bar for each of the six commonest values that at least `min_records` records hold."""
    shares = [_shares_of(distribution, min_records) for _, distribution in sides]
    largest_shares = {value: max(side.get(value, 0) for side in shares) for found in shares for value in found}
    values = sorted(largest_shares, key=lambda value: (-largest_shares[value], value))
    longest = max(largest_shares.values(), default=1)
    if min_records and not values:
        return tag("p.dim", f"No value is in {min_records} or more records.")
    has_repeats = any(count > 1 for _, distribution in sides for _, count in distribution.commonest(1))
    if not (has_repeats or _has_labels(type_)):
        return tag("p.dim", "No value repeats." + (f" One is {label(values[0], type_)}." if values else ""))
    rows = []
    for value in values[:6]:
        parts = [found.get(value, 0) for found in shares]
        bars = (
            tag(f"div.bar.{css_class}", style=f"width:{100 * part / longest:.1f}%")
            for (css_class, _), part in zip(sides, parts, strict=True)
        )
        rows += [
            tag("span.value", label(value, type_)),
            tag("div", bars),
            tag("span.dim.number", " / ".join(share(p, 1) for p in parts)),
        ]
    return tag("div.bars", rows)


def _summary(distribution: Distribution, is_id: bool) -> str:
    """Summarise a feature's values in one line: the distinct count, mean, standard deviation, NaNs and infinities."""
    total = distribution.total
    facts = [f"{approximate_mark(distribution)}{distribution.distinct():,} distinct"]
    if total.is_numeric and total.count and not is_id:
        mean = number(total.moments.mean, spread_of(total.least, total.most))
        facts += [f"mean {mean}", f"std {number(total.moments.std)}"]
    if total.nans:
        facts.append(f"{total.nans:,} NaN")
    if total.infinities:
        facts.append(f"{total.infinities:,} infinite")
    return ", ".join(facts)


def _key(css_class: str, is_comparison: bool) -> Markup | None:
    return tag(f"span.key.{css_class}") if is_comparison else None


def _sizes_text(survey: ImageSurvey) -> str:
    """Say how many images there are, and how large."""
    widths, heights, sizes = (survey.sizes[name].total for name in SIZES)
    wide, high = (span(int(total.least), int(total.most)) for total in (widths, heights))
    size = " to ".join(dict.fromkeys(map(size_text, (sizes.least, sizes.most))))
    text = f"{counted(widths.count, 'image')}: {wide} wide, {high} high, {size}"
    if survey.unreadable:
        text += f"; {counted(round(survey.unreadable), 'value')} can't be opened"
    return text + (" (from a sample)" if survey.is_sample else "")


def _images(
    title: str, surveys: dict[str, ImageSurvey], type_: FeatureType | None, is_comparison: bool, is_private: bool
) -> Iterator[Markup]:
    """Yield each data set's thumbnails and range of sizes, and then histograms of the sizes, where those vary."""
    for css_class, survey in surveys.items():
        if not is_private:
            yield media.thumbnails(title, survey.examples.values(), type_)
        yield tag("p.dim", _key(css_class, is_comparison), _sizes_text(survey))
    charts = []
    for name in SIZES:
        sides = [(css_class, survey.sizes[name]) for css_class, survey in surveys.items()]
        if min(side.total.least for _, side in sides) < max(side.total.most for _, side in sides):
            charts.append(tag("figure", tag("figcaption.dim", name), _histogram(sides)))
    yield tag("div.sizes", charts)


def _dimensions(dimensions: Dimensions, key: Markup | None) -> Markup:
    more = more_dimensions(dimensions)
    figures = table(["", *DIMENSION_TITLES], dimension_cells(dimensions))
    return tag("div.dimensions", key, figures, more and tag("p.dim", more))


def card(pair: Pair, is_comparison: bool, stored: StoredType, *, is_private: bool, is_id: bool) -> Markup:
    """Return one feature's card: its name, type and chart, and each data set's summary line and dimensions.

    With `is_private`, the card has no rare text and no thumbnails.
    """
    feature = either(pair)
    features = {css_class: side for css_class, side in zip("ab", pair, strict=True) if side}
    sides = [(css_class, side.distribution) for css_class, side in features.items() if side.distribution]
    drawn = [(css_class, distribution) for css_class, distribution in sides if distribution.total.count]
    found = {css_class: side.summary(ImageSurvey) for css_class, side in features.items()}
    surveys = {css_class: survey for css_class, survey in found.items() if survey and survey.examples}
    tables = [
        _dimensions(dimensions, _key(css_class, is_comparison))
        for css_class, side in features.items()
        if (dimensions := side.dimensions(is_id))
    ]
    chart: object
    if not drawn:
        chart = tag("p.dim", "No values to draw.")
    elif surveys:
        chart = _images(feature.title, surveys, stored.type, is_comparison, is_private)
    elif tables and not drawn[0][1].total.is_numeric:  # The bytes of encoded numbers say nothing.
        chart = None
    elif is_id:
        chart = tag("p.dim", "The values of an id are not shown.")
    elif drawn[0][1].total.is_numeric and not _has_labels(stored.type):
        chart = _histogram(drawn)
    else:
        is_text = not drawn[0][1].total.is_numeric
        chart = _commonest(drawn, stored.type, MIN_TEXT_RECORDS if is_text and is_private else 0)
    facts = (tag("p.dim", _key(css_class, is_comparison), _summary(values, is_id)) for css_class, values in sides)
    return tag(
        "div.card",
        tag("h3", feature.title, tag("span.dim", " " + (stored.text or KIND_NAMES[feature.feature_stats.kind]))),
        chart,
        facts,
        tables,
    )
