"""Chooses the columns of CSV output from the features that the records have."""

from __future__ import annotations

from typing import NamedTuple

from tfrtool.errors import Error, UsageError
from tfrtool.features.patterns import Patterns
from tfrtool.features.schema_stats import MAX_NAMES, Key, SchemaStats
from tfrtool.kernel.values import Content


class Field(NamedTuple):
    """How one feature or feature list is written as CSV, in the form that `kernel.to_csv` takes."""

    name: str
    is_list: bool
    width: int  # The number of CSV columns, or 0 for a single column that holds a JSON array.
    base64: bool  # True if the values are written as base64, because some are not text.


class Layout(NamedTuple):
    """The columns of a CSV output: the header row, and a `Field` for each feature."""

    header: list[str]
    fields: list[Field]
    numbered: bool  # True if each row starts with its record's number, since a SequenceExample takes a row per step.


def parse_delimiter(text: str) -> bytes:
    """Check the value of --delimiter and return it as one byte. A tab may be spelled `tab`."""
    text = "\t" if text.lower() in ("\\t", "tab") else text
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in "\"'\r\n.+-":
        raise UsageError(f"{text!r} can't be a delimiter; give one character such as ',', ';', '|' or 'tab'")
    return text.encode()


def _keys_in_column_order(schema_stats: SchemaStats, order: list[str], expected: set[str]) -> list[Key]:
    names, patterns = {name for name, _ in schema_stats.features} | expected, Patterns(order)
    first = [name for pattern in order for name in patterns.matches(pattern, names)]
    keys: list[Key] = []
    for name in dict.fromkeys(first + sorted(names)):
        found = [key for key in ((name, False), (name, True)) if key in schema_stats.features]
        keys += found or [(name, False)]
    return keys


def lay_out(schema_stats: SchemaStats, order: list[str], expected: set[str], spread: bool) -> Layout:
    """Choose the CSV columns for the features in `schema_stats`.

    Features whose names match the patterns in `order` come first, and the rest follow in sorted order. A name in
    `expected` gets a column even if no record has that feature. A feature with several values is written as one JSON
    array or, if `spread` is true, as one column for each value.
    """
    keys, fields = _keys_in_column_order(schema_stats, order, expected), []
    for key in keys:
        feature_stats = schema_stats.column(key) if key in schema_stats.features else None
        most, contents = (feature_stats.most, feature_stats.contents) if feature_stats else (0, 0)
        width = max(most, 1) if spread or most <= 1 else 0
        fields.append(Field(*key, width, bool(contents & Content.NOT_TEXT)))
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
