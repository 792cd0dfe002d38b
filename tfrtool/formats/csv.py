"""Which CSV columns a set of features makes."""

from __future__ import annotations

from typing import NamedTuple

from tfrtool.errors import Error, UsageError
from tfrtool.features.patterns import Patterns
from tfrtool.features.schema_stats import MAX_NAMES, Key, SchemaStats
from tfrtool.kernel.values import Content


class Field(NamedTuple):
    """As `kernel.to_csv` takes it."""

    name: str
    is_list: bool
    width: int  # Cells, or 0 for one JSON array.
    base64: bool


class Layout(NamedTuple):
    header: list[str]
    fields: list[Field]
    numbered: bool


def parse_delimiter(text: str) -> bytes:
    text = "\t" if text.lower() in ("\\t", "tab") else text
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in "\"'\r\n.+-":
        raise UsageError(f"{text!r} can't be a delimiter; give one character such as ',', ';', '|' or 'tab'")
    return text.encode()


def _ordered(schema_stats: SchemaStats, order: list[str], expected: set[str]) -> list[Key]:
    names, patterns = {name for name, _ in schema_stats.features} | expected, Patterns(order)
    first = [name for pattern in order for name in patterns.matches(pattern, names)]
    return [
        key
        for name in dict.fromkeys(first + sorted(names))
        for key in [key for key in ((name, False), (name, True)) if key in schema_stats.features] or [(name, False)]
    ]


def lay_out(schema_stats: SchemaStats, order: list[str], expected: set[str], spread: bool) -> Layout:
    """Names that match the patterns of `order` come first. An `expected` one gets a column even if no record has it.

    `spread` gives each value of a list a column, where otherwise the list is one JSON array.
    """
    keys, fields = _ordered(schema_stats, order, expected), []
    for key in keys:
        feature_stats = schema_stats.column(key) if key in schema_stats.features else None
        most, contents = (feature_stats.most, feature_stats.contents) if feature_stats else (0, 0)
        fields.append(Field(*key, 1 if most <= 1 else most if spread else 0, bool(contents & Content.NOT_UTF8)))
    if (count := sum(field.width or 1 for field in fields)) > MAX_NAMES:
        raise Error(f"{count:,} columns are over the limit of {MAX_NAMES:,}; use --lists json, or --select fewer")
    titles = []
    for name, is_list, width, _ in fields:
        title = schema_stats.title((name, is_list))
        titles += [f"{title}[{i}]" for i in range(width)] if width > 1 else [title]
    if len(set(titles)) < len(titles):
        twice = next(title for title in titles if titles.count(title) > 1)
        raise Error(f"two columns would be named {twice!r}; --rename one of their features")
    number = "record"
    while number in titles:
        number += "_"
    return Layout([number, *titles] if schema_stats.sequences else titles, fields, bool(schema_stats.sequences))
