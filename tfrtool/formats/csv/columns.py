"""Chooses the columns of CSV output from the features that the records have.

- A feature that has several values or an empty list in any record is a JSON array in every row. If a list of numbers is
  always empty, its title is `name:int64` or `name:float`, so that it reads back with its kind.
- Text that would be read back as lists or as a row of totals, such as `[1,2]`, `1,5` or a last `Total`, is written as
  JSON arrays of one string, unless the output is `exact`.
- Text and titles count as formulas if they start with `=`, `+`, `-`, `@`, a tab or a carriage return, after any
  apostrophes, and are not simply a number.
- Classes that share a name get their numbers added, as in `crane (134)`. If a class is named like a number, all are
  written as their numbers.
- A feature that has different kinds in different records is an error.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tfrtool.errors import Error, UsageError
from tfrtool.features.patterns import Patterns
from tfrtool.kernel.values import BYTES, KIND_NAMES, Cell, Content, FeatureStats
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.schema_stats import MAX_NAMES, Key, SchemaStats

BASE64_SUFFIX = ":base64"  # Ends the title of a column that holds binary values.
# A first row with such a number may be data, and a last row that starts with such a word may be totals.
NUMBER_CELL = r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?"
TOTALS_LABEL = r"(?i)(grand )?(totals?|totale|totaal|sum|summe|gesamt):?"


class Field(NamedTuple):
    """How one feature or feature list is written as CSV, in the form that `kernel.to_csv` takes."""

    name: str
    is_list: bool
    width: int  # The number of CSV columns, or 0 for a single column that holds a JSON array.
    cell: Cell


class Layout(NamedTuple):
    """The columns of a CSV output: the header row, and a `Field` for each feature."""

    header: list[str]
    fields: list[Field]
    numbered: bool  # True if each row starts with its record's number, since a SequenceExample takes a row per step.
    # The line for a record that has none of the features, as its cells. None if that can't occur or needs no change.
    blank_row: list[bytes] | None = None


def parse_delimiter(text: str) -> bytes:
    """Check the value of --delimiter and return it as one byte. A tab may be spelled `tab`."""
    text = "\t" if text.lower() in ("\\t", "tab") else text
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in "\"'\r\n.+-":
        raise UsageError(f"{text!r} can't be a delimiter; give one character such as ',', ';', '|' or 'tab'")
    return text.encode()


def has_class_names(type_: FeatureType) -> bool:
    """Whether cells show a class by its name. They don't if a name, such as `7`, could be taken for a number."""
    return any(type_.classes) and not any(
        re.fullmatch(r"\s*-?\d*\s*", name) for name in type_.classes if name is not None
    )


def differs_when_typed(type_: FeatureType) -> bool:
    """Whether a feature's typed cells are other than those of its stored values."""
    if type_.dtype == "bytes" or type_.encoding in ("image", "audio"):
        return False
    axes = len(type_.shape) - (1 if type_.is_feature_list else 0)
    return bool(type_.encoding) or axes > 1 or type_.dtype == "bool" or has_class_names(type_)


def needs_list(feature_stats: FeatureStats) -> bool:
    """Whether a table must hold a feature as lists. A single value can't show that a record has an empty list."""
    return feature_stats.most > 1 or bool(feature_stats.kind and not feature_stats.least and not feature_stats.is_list)


def is_settled_column(type_: FeatureType, found: FeatureStats, spread: bool) -> bool:
    """Whether a feature that has been `found` so far gets the same columns, whatever values of its type follow."""
    if not found.values:
        return False
    may_be_binary = type_.kind == "bytes" and type_.dtype != "text" and not differs_when_typed(type_)
    if may_be_binary and not found.contents & Content.NOT_TEXT:  # One binary value turns the column into base64.
        return False
    if differs_when_typed(type_) and not spread:  # The whole value is in one cell.
        return True
    is_one_file = type_.encoding in ("image", "audio") and not type_.sequence_axes
    cell_shape = type_.shape[1:] if type_.is_feature_list else type_.shape
    return is_one_file or None not in cell_shape or (needs_list(found) and not spread)


def _keys_in_column_order(schema_stats: SchemaStats, order: list[str], expected: set[str]) -> list[Key]:
    names, patterns = {name for name, _ in schema_stats.features} | expected, Patterns(order)
    first = [name for pattern in order for name in patterns.matches(pattern, names)]
    keys: list[Key] = []
    for name in dict.fromkeys(first + sorted(names)):
        found = [key for key in ((name, False), (name, True)) if key in schema_stats.features]
        keys += found or [(name, False)]
    return keys


def lay_out(
    schema_stats: SchemaStats,
    order: list[str],
    expected: set[str],
    spread: bool,
    cells: Mapping[str, Cell],
    arrays: Collection[str],
) -> Layout:
    """Choose the CSV columns for the features in `schema_stats`.

    Features whose names match the patterns in `order` come first, and the rest follow in sorted order. A name in
    `expected` gets a column even if no record has that feature. A feature with several values is written as one JSON
    array or, if `spread` is true, as one column for each value. `cells` says how to write some features, and those in
    `arrays` are JSON arrays even if they have single values.
    """
    keys, fields = _keys_in_column_order(schema_stats, order, expected), []
    for key in keys:
        feature_stats = schema_stats.column(key) if key in schema_stats.features else None
        most, contents = (feature_stats.most, feature_stats.contents) if feature_stats else (0, 0)
        is_array = not spread and feature_stats and (needs_list(feature_stats) or key[0] in arrays)
        cell = Cell.BASE64 if contents & Content.NOT_TEXT else cells.get(key[0], Cell.USUAL)
        fields.append(Field(*key, 0 if is_array else max(most, 1), cell))
    if (count := sum(field.width or 1 for field in fields)) > MAX_NAMES:
        raise Error(f"{count:,} columns are over the limit of {MAX_NAMES:,}; use --lists json, or --select fewer")
    titles = []
    for name, is_list, width, cell in fields:
        title = schema_stats.title((name, is_list))
        suffix = BASE64_SUFFIX if cell == Cell.BASE64 else ""
        if not width and not (found := schema_stats.column((name, is_list))).values and found.kind != BYTES:
            suffix = f":{KIND_NAMES[found.kind]}"  # Every cell is `[]`, which doesn't show the kind.
        titles += [f"{title}[{i}]{suffix}" for i in range(width)] if width > 1 else [title + suffix]
    if len(set(titles)) < len(titles):
        twice = next(title for title in titles if titles.count(title) > 1)
        raise Error(f"two columns would be named {twice!r}; --rename one of their features")
    number = "record"
    while number in titles:
        number += "_"
    if schema_stats.sequences:
        return Layout([number, *titles], fields, numbered=True)
    return Layout(titles, fields, numbered=False, blank_row=_blank_row(schema_stats, fields))


def _blank_row(schema_stats: SchemaStats, fields: list[Field]) -> list[bytes] | None:
    """Spreadsheets save an unused row as bare delimiters, so a record gets `""` where that can't be empty text."""
    found = [schema_stats.column((f.name, False)) if (f.name, False) in schema_stats.features else None for f in fields]
    if any(stats and stats.kind and stats.least and stats.records == schema_stats.records for stats in found):
        return None
    cells = [b""] * sum(field.width or 1 for field in fields)
    position = 0
    for field, stats in zip(fields, found, strict=True):
        if stats and stats.kind and (stats.kind != BYTES or not field.width):
            cells[position] = b'""'
            return cells
        position += field.width or 1
    return None
