"""Detects what a column of CSV cells holds, and converts the cells to feature values.

A column is an Arrow array of strings. A cell's form is what its text looks like: an integer, a float, text and so on.
"""

from __future__ import annotations

import json
import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool import kernel
from tfrtool.expressions.values import RowError, attempt, fail_at, mask_of, only, whole_numbers
from tfrtool.features.arrow import lengths_of, lists, validity
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.csv.forms import Forms, example, matches
from tfrtool.formats.csv.numbers import FORMATTED, POINT_OR_THOUSANDS, formatted_forms, unformatted
from tfrtool.formats.csv.times import parse_times
from tfrtool.formats.stored_columns import cast_exactly
from tfrtool.kernel.values import uint8s
from tfrtool.types.given_types import DTYPES, UNITS

_DIGITS = r"(0|[1-9]\d*)"
_INTEGER = rf"^[+-]?{_DIGITS}$"
_WHOLE = r"^[+-]?\d+(\.0*)?$"
_FLOAT = rf"^([+-]?(({_DIGITS}(\.\d*)?|\.\d+)([eE][+-]?\d+)?|inf|Inf|Infinity)|NaN|nan)$"
# Most numeric columns match one of these patterns in every cell, which saves testing for each form in turn.
_COMMON_NUMBERS = {"int64": r"^-?(0|[1-9]\d{0,17})$", "float": r"^-?(0|[1-9]\d{0,17})(\.\d+)?(e[+-]?\d+)?$"}
# A cell that doesn't match the pattern for its type can't be parsed. One that matches may still fail.
_PARSABLE = {"int64": _WHOLE, "float": r"(?i)^[+-]?([\d.]+(e[+-]?\d+)?$|inf|nan)"}
_PARSABLE_TIME = r"\d"
_ABSENT = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", r"\N", "?", "-", "--", "\u2013", "\u2014"]
_ABSENT += ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]  # A spreadsheet's formula gave no value.
# `to-csv` puts an apostrophe before text that a spreadsheet would run as a formula, but never before a plain number.
_ESCAPED_FORMULA, _PLAIN_NUMBER = r"'+[-=+@\t\r]", r"'[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_NUMBER_FORMS = {"int64", "float", "huge", "fraction", "wide", "point"}
_PARSE_ERRORS = (ValueError, TypeError, RecursionError, OverflowError)  # ArrowInvalid is a ValueError.


class ColumnFormat(NamedTuple):
    """How the cells of one CSV column are converted to feature values."""

    type: str  # `int64`, `float`, `bytes`, a dtype, or the unit of a timestamp.
    is_array: bool = False  # True if the cells are JSON arrays.
    separator: str | None = None  # Splits each cell into a list of values.
    decimal: str | None = None  # The decimal mark, if the column has formatted numbers.
    unescape_formulas: bool = True  # True to remove the apostrophe that `to-csv` puts before text such as `=1+1`.
    date_formats: tuple[str, ...] = ()


def _first(cells: Any) -> Any:
    """The text of the first cell that is not null."""
    return cells[int(validity(cells).argmax())].as_py()


def _trimmed(cells: Any) -> Any:
    """Strip white space from the cells, and make blank cells null."""
    cells = pc.utf8_trim_whitespace(cells)
    return only(cells, mask_of(pc.not_equal(cells, "")))


def without_empty(cells: Any) -> Any:
    """Make the cells null that hold the empty string."""
    is_empty = mask_of(pc.equal(pc.binary_length(cells), 0))
    return only(cells, ~is_empty)


def _may_contain(cells: Any, letters: bytes) -> bool:
    """Quickly test whether any cell may contain one of the bytes in `letters`.

    False is certain. True may be wrong for a slice of an array, because the whole underlying buffer is searched.
    """
    data = uint8s(cells.buffers()[2] or b"")
    return any((data == letter).any() for letter in letters)


def _precision_forms(numbers: Any) -> Forms:
    """Return `fraction` if one of these numbers is not written as whole, and `wide` if float32 can't hold one."""
    first = _first(numbers)
    if not (re.match(_WHOLE, first) and pc.all(pc.match_substring_regex(numbers, _WHOLE)).as_py()):
        return {"fraction": first}
    is_wide = pc.max(pc.binary_length(numbers)).as_py() > 7 and (
        kernel.first_float32_loss(numbers.drop_null().cast(pa.float64()).to_numpy()) is not None
    )
    return {"wide": first} if is_wide else {}


def scalar_forms(cells: Any, doubts_points: bool = False) -> Forms:
    """Return the forms that occur among cells that hold one value each, with an example of each form.

    The forms are `int64`, `float`, `absent` (NA, null and the like), `formatted` (a number such as 1,234 or $5) and
    `text`. An integer too large for int64 adds the form `huge`, and a float with a decimal point adds `point`. Numbers
    add their `_precision_forms` or `formatted_forms`. With `doubts_points`, a number such as 12.500 is `formatted`.
    """
    forms: Forms = {}
    written = cells.drop_null()
    rest = _trimmed(written)
    rest, written = rest.drop_null(), written.filter(rest.is_valid())
    patterns = {"int64": _INTEGER, "float": _FLOAT, "absent": "", "formatted": FORMATTED, "text": "^"}
    for form, pattern in patterns.items():
        found = matches(rest, pattern) if pattern else mask_of(pc.is_in(rest, pa.array(_ABSENT, rest.type)))
        if form == "float" and doubts_points:
            found = found & ~matches(rest, POINT_OR_THOUSANDS)
        if not found.any():
            continue
        forms |= example(form, written, found)
        if form in ("int64", "float"):
            forms |= _precision_forms(rest.filter(found))
        if form == "float":
            forms |= example("point", written, found & mask_of(pc.match_substring(rest, ".")))
        if form == "formatted":
            forms |= formatted_forms(rest.filter(found), written.filter(found), scalar_forms)
        if form == "int64" and pc.max(pc.binary_length(whole := rest.filter(found))).as_py() > 18:
            try:
                attempt(whole_numbers, [whole], np.ones(len(whole), bool), "")
            except RowError as error:
                forms["huge"] = whole[error.row].as_py()
        if found.all():
            break
        rest, written = rest.filter(~found), written.filter(~found)
    return forms


def _split(cells: Any, separator: str) -> Any:
    """Split each cell into a list at the separator. A space as the separator means any run of white space."""
    pieces = (
        pc.split_pattern(cells, separator)
        if separator != " "
        else pc.utf8_split_whitespace(pc.utf8_trim_whitespace(cells))
    )
    return lists(offsets_of(lengths_of(pieces)), pieces.flatten(), validity(cells))


def _number_arrays(cells: Any) -> Any:
    """Split cells that hold JSON arrays of numbers into lists of strings, one for each number."""
    inner = pc.replace_substring_regex(cells, r'^\s*\[\s*|\s*\]\s*$|"(NaN|-?Infinity)"', r"\1")
    pieces = _split(only(inner, mask_of(pc.not_equal(inner, ""))), ",")
    return lists(offsets_of(lengths_of(pieces)), pieces.flatten(), validity(cells))


def _text_arrays(cells: Any) -> Any:
    """Parse cells that hold JSON arrays of strings. Raise ValueError or TypeError if they hold anything else."""
    arrays = json.loads("[" + ",".join(cells.fill_null("null").to_pylist()) + "]")
    if len(arrays) != len(cells) or (found := pa.array(arrays, pa.large_list(pa.large_string()))).flatten().null_count:
        raise ValueError
    return found


def rejected(parse: Callable[[Any], Any], cells: Any) -> Any:
    """Return a mask of the cells that `parse` rejects. Its error doesn't say which, so try each half in turn."""
    try:
        parse(cells)
    except _PARSE_ERRORS:
        if middle := len(cells) // 2:
            return np.concatenate([rejected(parse, cells[:middle]), rejected(parse, cells[middle:])])
        return np.ones(1, bool)
    return np.zeros(len(cells), bool)


def parsed_by(parse: Callable[[Any], Any], cells: Any, wanted: str) -> Any:
    """Call `parse`, and raise `RowError` for the first cell that it rejects. `wanted` says what a cell should be."""
    try:
        return parse(cells)
    except _PARSE_ERRORS:
        row = int(rejected(parse, cells).argmax())
        raise RowError(row, f"{cells[row].as_py()[:60]!r} is not {wanted}") from None


def _point_form(floats: Any, doubts_points: bool) -> Forms:
    """Return the form `point` if one of these floats surely has a decimal point. One of the first usually does."""
    for some in (floats[:64], floats):
        has_point = mask_of(pc.match_substring(some, "."))
        if doubts_points:
            has_point = has_point & ~matches(some, POINT_OR_THOUSANDS)
        if has_point.any():
            return example("point", some, has_point)
    return {}


def forms_of(cells: Any, separator: str | None, doubts_points: bool = False) -> Forms:
    """Return the forms of the values in a column, as `scalar_forms` does, looking inside lists too.

    If every cell is a JSON array, the result also has the form `array`, and `strings` if the arrays hold text.
    Otherwise it also has `scalar`, unless the cells are split at a `separator`. The example for `array` and `scalar` is
    the first cell.
    """
    cells = without_empty(cells)
    if cells.null_count == len(cells):
        return {}
    first = _first(cells)
    if separator is None:
        for form, pattern in _COMMON_NUMBERS.items():
            if re.match(pattern, first) and pc.all(pc.match_substring_regex(cells, pattern)).as_py():
                point = _point_form(cells, doubts_points) if form == "float" else {}
                if point or form == "int64":
                    return {form: first, "scalar": first} | point | _precision_forms(cells)
    cells = cells.drop_null()
    if separator is not None:
        return scalar_forms(_split(cells, separator).flatten(), doubts_points)
    if first.lstrip().startswith("[") and matches(cells, r"(?s)^\s*\[.*\]\s*$").all():
        if (forms := scalar_forms(_number_arrays(cells).flatten())).keys() <= _NUMBER_FORMS:
            return forms | {"array": first}
        try:
            _text_arrays(cells)
        except _PARSE_ERRORS:
            return {"text": first, "scalar": first}
        return {"strings": first, "array": first}
    forms = scalar_forms(cells, doubts_points)
    return forms | {"scalar": first} if forms else {}


def unescaped_name(name: str) -> str:
    """Remove the apostrophe that `to-csv` puts before a column name that looks like a spreadsheet formula."""
    return name[1:] if re.match(_ESCAPED_FORMULA, name) and not re.match(_PLAIN_NUMBER, name) else name


def unescape_formulas(cells: Any) -> Any:
    if not _may_contain(cells, b"'"):
        return cells
    is_escaped = matches(cells, "^" + _ESCAPED_FORMULA) & ~matches(cells, "^" + _PLAIN_NUMBER)
    return pc.if_else(is_escaped, pc.utf8_slice_codeunits(cells, 1), cells)


def _cleaned(cells: Any, format_: ColumnFormat) -> Any:
    """Prepare cells of numbers or times for `parsed`: trim them, and make blank cells and NA and the like null."""
    cells = _trimmed(cells)
    cells = only(cells, ~mask_of(pc.is_in(cells, pa.array(_ABSENT, cells.type))))
    return unformatted(cells, format_.decimal) if format_.decimal else cells


def has_gaps(cells: Any) -> bool:
    """Whether a column of numbers lacks a value in any row."""
    return bool(_cleaned(cells, ColumnFormat("float")).null_count)


def parsed(type_: str, texts: Any, date_formats: tuple[str, ...] = ()) -> Any:
    """Parse cleaned cells as a `ColumnFormat`'s type. Raise ArrowInvalid if any of them is something else."""
    if type_ in UNITS:
        return parse_times(texts, type_, date_formats)
    if "float" in type_:
        return cast_exactly(texts, "float64" if type_ == "float" else type_)
    if type_ == "bool":
        texts = pc.replace_substring_regex(pc.replace_substring_regex(texts, "(?i)^true$", "1"), "(?i)^false$", "0")
    texts = pc.replace_substring_regex(texts, r"\.0*$", "")  # Programs write 3.0 for an integer held as a float.
    if type_ == "uint64":  # Arrow would take hexadecimal, and no plus sign.
        return pc.replace_substring_regex(pc.utf8_ltrim(texts, "+"), "[xX]", "?").cast(pa.uint64())
    return cast_exactly(whole_numbers(texts), type_)


def _numbers(cells: Any, format_: ColumnFormat) -> Any:
    """Parse cells as numbers or times, with null for blank cells and for NA and the like.

    The result is int64, or float64 that the caller narrows to float32. A cell that can't be parsed raises `RowError`.
    """
    if format_.decimal is None and (
        format_.type == "float" or (format_.type == "int64" and not _may_contain(cells, b"xX"))
    ):
        with suppress(pa.ArrowInvalid):  # Most columns need no cleaning.
            return cells.cast(pa.int64() if format_.type == "int64" else pa.float64())
    try:
        return attempt(
            partial(parsed, format_.type, date_formats=format_.date_formats),
            [_cleaned(cells, format_)],
            np.ones(len(cells), bool),
            "",
        )
    except RowError as error:
        wanted = f"{'an' if format_.type.startswith('i') else 'a'} {format_.type}"
        wanted, option = ("a time", "--date-format") if format_.type in UNITS else (wanted, "--types")
        raise RowError(
            error.row, f"{cells[error.row].as_py()[:60]!r} is not {wanted}; see `from-csv {option}`"
        ) from None


def _not_arrays(cells: Any) -> Any:
    """Return a mask of the cells that have text, but no square brackets around it."""
    cells = pc.utf8_trim_whitespace(cells)
    return mask_of(pc.invert(pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]"))))


def wrong_kind_cells(cells: Any, format_: ColumnFormat) -> Any:
    """Return a mask of all the cells of a column for which `values_of` raises `RowError`."""
    cells = without_empty(cells)
    if format_.type == "bytes":  # Text can be wrong only if it must be an array.
        return _not_arrays(cells) | rejected(_text_arrays, cells)
    if format_.is_array:
        pieces, format_ = _number_arrays(cells), format_._replace(decimal=None)
    else:
        pieces = None if format_.separator is None else _split(cells, format_.separator)
    texts = _cleaned(cells if pieces is None else pieces.flatten(), format_)
    # The pattern finds nearly all wrong cells at once, which leaves few for the slow search.
    is_wrong = validity(texts) & ~matches(
        texts, _PARSABLE.get(format_.type, "^" if format_.type in DTYPES else _PARSABLE_TIME)
    )
    is_wrong |= rejected(partial(parsed, format_.type, date_formats=format_.date_formats), only(texts, ~is_wrong))
    if pieces is None:
        return is_wrong
    rows = _not_arrays(cells) if format_.is_array else np.zeros(len(cells), bool)
    row_of_piece = np.repeat(np.arange(len(cells)), lengths_of(pieces))
    rows[row_of_piece[is_wrong | ~validity(texts)]] = True
    return rows


def from_base64(array: Any) -> Any:
    """Decode a result of `values_of` whose texts are base64. Raise `RowError` for the first cell that is not."""

    def decoded(value: Any) -> Any:
        return list(map(decoded, value)) if isinstance(value, list) else value and b64decode(value, validate=True)

    values = array.to_pylist()
    for row, value in enumerate(values):
        try:
            values[row] = decoded(value)
        except ValueError:
            raise RowError(
                row, "a cell is not base64; if the column is text, give it another name with `from-csv --names`"
            ) from None
    return pa.array(values, array.type)


def values_of(cells: Any, format_: ColumnFormat) -> Any:
    """Convert a column of cells to an Arrow array with a value or a list for each cell, and null for an empty cell."""
    is_text = format_.type == "bytes"
    if not is_text or format_.is_array or format_.separator is not None:
        cells = without_empty(cells)
    if format_.is_array:
        fail_at(_not_arrays(cells), lambda row: f"{cells[row].as_py()[:60]!r} is not a JSON array")
        pieces = parsed_by(_text_arrays, cells, "a JSON array of strings") if is_text else _number_arrays(cells)
    else:
        cells = unescape_formulas(cells) if is_text and format_.unescape_formulas else cells
        pieces = None if format_.separator is None else _split(cells, format_.separator)
    if pieces is None:
        return cells.view(pa.large_binary()) if is_text else _numbers(cells, format_)
    offsets, items = offsets_of(lengths_of(pieces)), pieces.flatten()
    try:
        if is_text:
            values = items.cast(pa.large_binary())
        else:
            values = _numbers(items, format_._replace(decimal=None) if format_.is_array else format_)
        if values.null_count:
            raise RowError(
                values.is_null().index(True).as_py(), "a list has a missing value, which a feature can't hold"
            )
    except RowError as error:
        raise RowError(int(offsets.searchsorted(error.row, "right")) - 1, error.message) from None
    return lists(offsets, values, mask_of(pieces.is_valid()))
