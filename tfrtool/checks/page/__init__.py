"""The report: one HTML page that needs no other file, runs no script and uses no network."""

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
from tfrtool.formats.schema_view import contents_of, headline, length_of
from tfrtool.formats.tables import share
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.records.chunk import Chunk
from tfrtool.wording import size_text

MOST_FILES, MOST_FEATURES = 200, 500


class Side(NamedTuple):
    name: str
    health: Report
    statistics: Statistics
    samples: list[Chunk]
    caveat: str = ""


def _key(sides: Sequence[Side], at: int) -> Markup | None:
    return tag(f"span.key.{'ab'[at]}") if len(sides) > 1 else None


def _files(side: Side) -> Iterator[Markup]:
    listed = sorted(side.health.files, key=lambda file: not file.problems)[:MOST_FILES]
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


def _schema(pairs: list[Pair], sides: Sequence[Side]) -> Markup:
    def row(pair: Pair) -> Iterator[object]:
        feature = next(side for side in pair if side)
        yield from (feature.title, KIND_NAMES[feature.feature_stats.kind], contents_of(feature.feature_stats))
        for found, side in zip(pair, sides, strict=False):
            records, size = side.statistics.schema_stats.records, side.statistics.size
            feature_stats = found.feature_stats if found and found.spread else None
            yield from (
                (share(feature_stats.records, records), length_of(feature_stats), share(feature_stats.size, size))
                if feature_stats
                else ("0%", "", "")
            )

    marks = [""] if len(sides) == 1 else [" in A", " in B"]
    titles = [f">{title}{mark}" for mark in marks for title in ("present", "length", "bytes")]
    return table(["feature", "kind", "holds", *titles], map(row, pairs))


def _sections(sides: Sequence[Side]) -> Iterator[object]:
    yield tag("h1", " against ".join(side.name for side in sides))
    for at, side in enumerate(sides):
        summary = (
            f"{'AB'[at]}: " * (len(sides) > 1)
            + f"{headline(side.statistics.schema_stats)}, {size_text(side.statistics.size)}. "
        )
        yield tag(
            "p", _key(sides, at), summary, tag("span.good" if side.health.ok else "span.bad", side.health.summary())
        )
        yield tag("p.bad", side.caveat) if side.caveat else None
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
            tag("p.dim", "From 0, the same, to 1. Small sets differ by chance too."),
            table(["feature", ">score", "", "largest change"], rows),
        )
    yield tag("h2", "Files"), map(_files, sides)
    if pairs:
        more = (
            tag("p.dim", f"and {len(pairs) - MOST_FEATURES:,} more; --select picks others")
            if len(pairs) > MOST_FEATURES
            else None
        )
        yield tag("h2", "Schema"), _schema(pairs[:MOST_FEATURES], sides), more
        yield (
            tag("h2", "Features"),
            tag("div.cards", (charts.card(pair, len(sides) > 1) for pair in pairs[:MOST_FEATURES])),
        )
    for at, side in enumerate(sides):
        if side.samples:
            yield tag("h2", _key(sides, at), "First records" + f" of {side.name}" * (len(sides) > 1))
            yield tag("div.cards", map(samples.card, side.samples))


def page(sides: Sequence[Side]) -> str:
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; img-src data:; style-src 'unsafe-inline'",
        ),
        tag("title", f"{sides[0].name}: tfrtool report"),
        tag("style", Markup(files(__name__).joinpath("style.css").read_text())),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', _sections(sides)), lang='en')}\n"
