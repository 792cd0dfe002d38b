"""Builds the HTML page of `tfrtool report`, a single file with no scripts and no links to other resources.

`page` takes one data set, or two to compare, and lays out their file checks, schema, statistics and first records.
`charts` draws each feature's values, `samples` shows records with the help of `media` and `boxes`, and `markup` builds
the tags and escapes all text that comes from the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import islice
from typing import NamedTuple

from tfrtool.checks.drift import Pair, drift, paired
from tfrtool.checks.page import charts, samples
from tfrtool.checks.page.markup import Markup, table, tag
from tfrtool.checks.report import Report
from tfrtool.checks.statistics import Statistics
from tfrtool.checks.statistics_view import bytes_summary
from tfrtool.features.types import NO_TYPES, Types
from tfrtool.formats.schema_view import contents_of, headline, length_of
from tfrtool.formats.tables import share
from tfrtool.formats.type_text import StoredType, StoredTypes
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.records.chunk import Chunk
from tfrtool.wording import size_text

MAX_FILES, MAX_FEATURES = 200, 500


class Side(NamedTuple):
    """Everything that the report shows about one data set. A comparison has two sides, A and B.

    `health` is the result of verifying the files, and each chunk in `samples` holds one record. `caveat` is a warning
    to show at the top of the page, such as why there are no statistics.
    """

    name: str
    health: Report
    statistics: Statistics
    samples: list[Chunk]
    caveat: str = ""
    types: Types = NO_TYPES


def _legend_key(sides: Sequence[Side], at: int) -> Markup | None:
    """Return the colour swatch that identifies side `at`, or None if the report has only one side."""
    return tag(f"span.key.{'ab'[at]}") if len(sides) > 1 else None


def _files_table(side: Side) -> Iterator[Markup]:
    listed = sorted(side.health.files, key=lambda file: not file.problems)[:MAX_FILES]
    rows = (
        [
            file.path,
            file.compression,
            f"{file.records:,}",
            [tag("p.bad", line) for line in islice(file.lines(), 5)] or tag("span.good", "sound"),
        ]
        for file in listed
    )
    yield table(["file", "compression", ">records", "health"], rows)
    if more := len(side.health.files) - len(listed):
        yield tag("p.dim", f"and {more:,} more files; those with problems come first")
    yield from (tag("p.dim", f"Warning: {warning}") for warning in side.health.warnings[:10])


def _types_of(pairs: list[Pair], sides: Sequence[Side]) -> Iterator[StoredType]:
    """Yield each feature's type. Where two data sets state different ones, both are named and neither is applied."""
    lookups = [StoredTypes(side.types, side.statistics.schema_stats) for side in sides]
    for pair in pairs:
        found = (lookup.of(feature.feature_stats) for feature, lookup in zip(pair, lookups, strict=False) if feature)
        distinct = list(dict.fromkeys(stored for stored in found if stored.text))
        yield distinct[0] if len(distinct) == 1 else StoredType(" / ".join(stored.text for stored in distinct))


def _schema_table(pairs: list[Pair], types: list[StoredType], sides: Sequence[Side]) -> Markup:
    has_types = any(stored.text for stored in types)

    def row(pair: Pair, stored: StoredType) -> Iterator[object]:
        feature = next(side for side in pair if side)
        yield feature.title
        if has_types:
            yield stored.text
        yield from (KIND_NAMES[feature.feature_stats.kind], contents_of(feature.feature_stats, stored.type))
        for found, side in zip(pair, sides, strict=False):
            records, size = side.statistics.schema_stats.records, side.statistics.stored_size
            feature_stats = found.feature_stats if found and found.distribution else None
            yield from (
                (
                    share(feature_stats.records, records),
                    length_of(feature_stats),
                    share(feature_stats.stored_size, size),
                )
                if feature_stats
                else ("0%", "", "")
            )

    marks = [""] if len(sides) == 1 else [" in A", " in B"]
    titles = [f">{title}{mark}" for mark in marks for title in ("present", "length", "bytes")]
    first_titles = ["feature", "type"] if has_types else ["feature"]
    return table([*first_titles, "kind", "holds", *titles], map(row, pairs, types))


def _sections(sides: Sequence[Side]) -> Iterator[object]:
    yield tag("h1", " against ".join(side.name for side in sides))
    for at, side in enumerate(sides):
        summary = f"{headline(side.statistics.schema_stats)}, {size_text(side.statistics.size)}. "
        if len(sides) > 1:
            summary = f"{'AB'[at]}: {summary}"
        yield tag(
            "p",
            _legend_key(sides, at),
            summary,
            tag("span.good" if side.health.ok else "span.bad", side.health.summary()),
        )
        if side.caveat:
            yield tag("p.bad", side.caveat)
    pairs = paired(sides[0].statistics, sides[1].statistics if len(sides) > 1 else None)
    if len(sides) > 1:
        records = sides[0].statistics.schema_stats.records, sides[1].statistics.schema_stats.records
        ranked = sorted(((drift(pair, records), pair) for pair in pairs), key=lambda item: -item[0].score)
        pairs = [pair for _, pair in ranked]
        rows = (
            [
                next(f.title for f in pair if f),
                f"{d.score:.3f}",
                tag("div.bar.b", style=f"width:{160 * d.score:.0f}px"),
                d.measure if d.score else "",
            ]
            for d, pair in ranked[:30]
        )
        yield (
            tag("h2", "Drift"),
            tag("p.dim", "Scores range from 0 (no change) to 1. Small data sets also differ by chance."),
            table(["feature", ">score", "", "largest change"], rows),
        )
    yield tag("h2", "Files"), map(_files_table, sides)
    if pairs:
        more = (
            tag("p.dim", f"and {len(pairs) - MAX_FEATURES:,} more; --select picks others")
            if len(pairs) > MAX_FEATURES
            else None
        )
        pairs = pairs[:MAX_FEATURES]
        types = list(_types_of(pairs, sides))
        yield tag("h2", "Schema"), _schema_table(pairs, types, sides), more
        yield (tag("p.dim", _legend_key(sides, at), bytes_summary(side.statistics)) for at, side in enumerate(sides))
        yield (
            tag("h2", "Features"),
            tag(
                "div.cards",
                (charts.card(pair, len(sides) > 1, stored) for pair, stored in zip(pairs, types, strict=True)),
            ),
        )
    for at, side in enumerate(sides):
        if side.samples:
            yield tag(
                "h2", _legend_key(sides, at), f"First records of {side.name}" if len(sides) > 1 else "First records"
            )
            yield tag("div.cards", (samples.card(chunk, side.types) for chunk in side.samples))


def page(sides: Sequence[Side]) -> str:
    """Return the complete HTML report for one data set, or for two compared with each other."""
    body = tag("body", _sections(sides))
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    if "<audio " in body:  # Text from the data is escaped, so only a player can match.
        policy += "; media-src data:"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", f"{sides[0].name}: tfrtool report"),
        tag("style", Markup(files(__name__).joinpath("style.css").read_text())),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n"
