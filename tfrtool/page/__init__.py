"""Builds the HTML page of `tfrtool report`, a single file with no scripts and no links to other resources.

`page` takes one data set, or two to compare, and lays out their file checks, schema, statistics and first records.
`charts` draws each feature's values, and the images that `image_survey` found. `samples` shows records with the help of
`media` and `boxes`, and `markup` builds the tags and escapes all text that comes from the data.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import islice
from typing import NamedTuple

from tfrtool.checks.report import Report
from tfrtool.chunks.chunk import Chunk
from tfrtool.kernel.values import KIND_NAMES
from tfrtool.page import charts, samples
from tfrtool.page.charts import Pair
from tfrtool.page.markup import Markup, table, tag
from tfrtool.statistics.baseline import profile_of
from tfrtool.statistics.drift import Comparison
from tfrtool.statistics.features import Statistics
from tfrtool.statistics.slice_drift import Slice
from tfrtool.statistics.slice_view import FIGURES_NOTE, drift_table, figures_table
from tfrtool.statistics.view import NOISE_NOTE, bytes_summary, drift_notes, drift_verdict, private_features
from tfrtool.types.feature_type import NO_TYPES, Types
from tfrtool.views.schema_view import contents_of, headline, length_of
from tfrtool.views.tables import share
from tfrtool.views.type_text import StoredType, StoredTypes
from tfrtool.wording import counted, size_text

MAX_FILES, MAX_FEATURES, MAX_DRIFTS = 200, 500, 30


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


class Against(NamedTuple):
    """The name of the data set or baseline that the first side is compared with, and the drift from it."""

    name: str
    comparison: Comparison


def _paired(sides: Sequence[Side]) -> list[Pair]:
    """Match the sides' features by name and kind. A feature whose kind changed gives two pairs, each with one side."""
    found = [{feature.feature_stats.key: feature for feature in side.statistics.features()} for side in sides]
    a, b = found if len(found) > 1 else (found[0], {})
    return [(a.get(key), b.get(key)) for key in a | b]


def _drift_section(against: Against) -> Iterator[Markup]:
    drifts = against.comparison.drifts
    rows = (
        [
            drift.feature,
            f"{drift.score:.3f}",
            tag("div.bar.b", style=f"width:{160 * drift.score:.0f}px"),
            f"{drift.noise:.3f}" if drift.score else "",
            drift.measure if drift.score else "",
            drift_verdict(drift),
        ]
        for drift in drifts[:MAX_DRIFTS]
    )
    yield tag("h2", "Drift")
    yield tag("p.dim", NOISE_NOTE)
    yield table(["feature", ">score", "", ">noise", "largest change", "beyond noise"], rows)
    if len(drifts) > MAX_DRIFTS:
        yield tag("p.dim", f"and {len(drifts) - MAX_DRIFTS:,} more with lower scores; stats --against lists them all")
    yield from (tag("p.dim", note) for note in drift_notes(against.comparison))


def _slices_section(statistics: Statistics, slices: Sequence[Slice], is_private: bool) -> Iterator[Markup]:
    shown = [slice_ for slice_ in slices if not (is_private and slice_.is_rare_text)]
    whole = profile_of(statistics)
    if slices[0].status:
        yield tag("h2", "Drift within each slice")
        yield tag("div.slices", table(*drift_table(statistics, shown)))
    yield tag("h2", f"Slices by {whole.slice_by}")
    yield tag("p.dim", FIGURES_NOTE)
    yield tag("div.slices", table(*figures_table(statistics, whole, shown, is_private)))
    if hidden := len(slices) - len(shown):
        yield tag("p.dim", f"and {counted(hidden, 'slice')} of rare text")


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
        feature = charts.either(pair)
        yield feature.title
        if has_types:
            yield stored.text
        yield from (KIND_NAMES[feature.feature_stats.kind], contents_of(feature.feature_stats, stored.type))
        for found, side in zip(pair, sides, strict=False):
            records, size = side.statistics.schema_stats.records, side.statistics.stored_size
            if found and found.distribution:
                yield share(found.feature_stats.records, records)
                yield length_of(found.feature_stats)
                yield share(found.feature_stats.stored_size, size)
            else:
                yield from ("0%", "", "")

    marks = [""] if len(sides) == 1 else [" in A", " in B"]
    titles = [f">{title}{mark}" for mark in marks for title in ("present", "length", "bytes")]
    first_titles = ["feature", "type"] if has_types else ["feature"]
    return table([*first_titles, "kind", "holds", *titles], map(row, pairs, types))


def _cards(pairs: list[Pair], types: list[StoredType], sides: Sequence[Side], is_private: bool) -> Iterator[Markup]:
    ids = {key for side in sides for key in private_features(profile_of(side.statistics))} if is_private else set()
    for pair, stored in zip(pairs, types, strict=True):
        is_id = any(feature.feature_stats.key in ids for feature in pair if feature)
        yield charts.card(pair, len(sides) > 1, stored, is_private=is_private, is_id=is_id)


def _sections(
    sides: Sequence[Side], against: Against | None, is_private: bool, slices: Sequence[Slice]
) -> Iterator[object]:
    yield tag("h1", f"{sides[0].name} against {against.name}" if against else sides[0].name)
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
    pairs = _paired(sides)
    if against:
        yield _drift_section(against)
        ranks = {drift.feature: rank for rank, drift in enumerate(against.comparison.drifts)}
        pairs.sort(key=lambda pair: ranks.get(charts.either(pair).feature_stats.name, len(ranks)))
    if slices:
        yield _slices_section(sides[0].statistics, slices, is_private)
    yield tag("h2", "Files"), map(_files_table, sides)
    if pairs:
        left_out = len(pairs) - MAX_FEATURES
        more = tag("p.dim", f"and {left_out:,} more; --select picks others") if left_out > 0 else None
        pairs = pairs[:MAX_FEATURES]
        types = list(_types_of(pairs, sides))
        yield tag("h2", "Schema"), _schema_table(pairs, types, sides), more
        yield (tag("p.dim", _legend_key(sides, at), bytes_summary(side.statistics)) for at, side in enumerate(sides))
        yield tag("h2", "Features"), tag("div.cards", _cards(pairs, types, sides, is_private))
    for at, side in enumerate(sides):
        if side.samples:
            yield tag(
                "h2", _legend_key(sides, at), f"First records of {side.name}" if len(sides) > 1 else "First records"
            )
            yield tag("div.cards", (samples.card(chunk, side.types) for chunk in side.samples))


def page(sides: Sequence[Side], against: Against | None, is_private: bool, slices: Sequence[Slice] = ()) -> str:
    """Return the complete HTML report for one data set or two. A comparison with a baseline has only one side.

    With `is_private`, the charts show no more than a baseline does: no rare text, no images, and no values of an id.
    `slices` are those of the first side.
    """
    body = tag("body", _sections(sides, against, is_private, slices))
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    if "<audio " in body:  # Text from the data is escaped, so only a player can match.
        policy += "; media-src data:"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", f"{sides[0].name}: tfrtool report"),
        tag("style", Markup(files(__name__).joinpath("style.css").read_text("utf-8"))),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', head), body, lang='en')}\n"
