"""A card for each feature, with its histogram."""

import math
from collections.abc import Sequence

from tfrtool.checks.distribution import Distribution, edges_for
from tfrtool.checks.drift import Pair, shares_of
from tfrtool.checks.page.markup import Markup, tag
from tfrtool.checks.statistics_view import label, number
from tfrtool.formats.tables import share
from tfrtool.kernel.values import KIND_NAMES

Sides = Sequence[tuple[str, Distribution]]  # Each with its class in the style sheet.


def _histogram(sides: Sides) -> Markup:
    least, most = min(s.total.least for _, s in sides), max(s.total.most for _, s in sides)
    edges = edges_for(least, most, 24)
    shares = [spread.histogram(edges) for _, spread in sides]
    tallest, step = max(part.max() for part in shares), 300 / max(len(edges) - 1, 6)
    width, bars = (step - 1.5) / len(sides), []
    for side, ((sort, _), parts) in enumerate(zip(sides, shares, strict=True)):
        for at, part in enumerate(parts):
            height = max(1, 80 * part / tallest) if part > 0 else 0
            tip = tag("title", f"{number(edges[at])} to {number(edges[at + 1])}: {share(part, 1)}")
            bars.append(
                tag(
                    f"rect.{sort}",
                    tip,
                    x=f"{at * step + side * width:.1f}",
                    y=f"{80 - height:.1f}",
                    width=f"{width:.1f}",
                    height=f"{height:.1f}",
                )
            )
    axis = tag(
        "div.axis",
        tag("span", number(least)),
        tag("span", number(most)),
        style=f"width:{min(100, (len(edges) - 1) / 6 * 100):.0f}%",
    )
    return tag("div", tag("svg", bars, viewBox="0 0 300 80", role="img", aria_label="histogram"), axis)


def _commonest(sides: Sides) -> Markup:
    shares = [shares_of(spread) for _, spread in sides]
    values = sorted(
        {value for found in shares for value in found}, key=lambda v: (-max(f.get(v, 0) for f in shares), v)
    )
    longest = max((part for found in shares for part in found.values()), default=1)
    if all(count == 1 for _, spread in sides for _, count in spread.commonest(1)):
        return tag("p.dim", "No value repeats." + (f" One is {label(values[0])}." if values else ""))
    rows = []
    for value in values[:6]:
        parts = [found.get(value, 0) for found in shares]
        bars = (
            tag(f"div.bar.{sort}", style=f"width:{100 * part / longest:.1f}%")
            for (sort, _), part in zip(sides, parts, strict=True)
        )
        rows += [
            tag("span.value", label(value)),
            tag("div", bars),
            tag("span.dim.number", " / ".join(share(p, 1) for p in parts)),
        ]
    return tag("div.bars", rows)


def _facts(spread: Distribution) -> str:
    t = spread.total
    facts = [f"{'~' * spread.is_approximate}{spread.distinct():,} distinct"]
    facts += (
        [f"mean {number(t.mean)}", f"std {number(math.sqrt(t.squares / t.count))}"] if t.is_numeric and t.count else []
    )
    return ", ".join(facts + [f"{t.nans:,} NaN"] * bool(t.nans) + [f"{t.infinities:,} infinite"] * bool(t.infinities))


def card(pair: Pair, is_comparison: bool) -> Markup:
    feature = next(side for side in pair if side)
    sides = [(sort, side.spread) for sort, side in zip("ab", pair, strict=True) if side and side.spread]
    drawn = [(sort, spread) for sort, spread in sides if spread.total.count]
    chart = (
        (_histogram if drawn[0][1].total.is_numeric else _commonest)(drawn)
        if drawn
        else tag("p.dim", "No values to draw.")
    )
    facts = (tag("p.dim", tag(f"span.key.{sort}") if is_comparison else None, _facts(spread)) for sort, spread in sides)
    return tag(
        "div.card",
        tag("h3", feature.title, tag("span.dim", " " + KIND_NAMES[feature.feature_stats.kind])),
        chart,
        facts,
    )
