"""A column of CSV cells: what they look like, and the values that they stand for."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.features.arrow import lengths_of, lists, validity
from tfrtool.features.expression.values import RowError, attempt, mask_of, only, whole_numbers
from tfrtool.features.ragged import offsets_of

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_DIGITS = r"(0|[1-9]\d*)"
_INTEGER = rf"^[+-]?{_DIGITS}$"
_FLOAT = rf"^([+-]?(({_DIGITS}(\.\d*)?|\.\d+)([eE][+-]?\d+)?|inf|Inf|Infinity)|NaN|nan)$"
_GROUPED = r"^[+-]?(\d+,\d+([eE][+-]?\d+)?|[1-9]\d{0,2}([,.' \x{a0}\x{202f}]\d{3})+([.,]\d+)?)$"
_USUAL = {
    "int64": r"^-?(0|[1-9]\d{0,17})$",
    "float": r"^-?(0|[1-9]\d{0,17})(\.\d+)?(e[+-]?\d+)?$",
}  # One test clears most.
_ABSENT = ["NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", r"\N"]
_GUARDED, _PLAIN_NUMBER = r"'+[-=+@\t\r]", r"'[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"

Forms = dict[str, str]  # Each form that some cell has, with an example.


class SourceReader(NamedTuple):
    """How to read a column."""

    type: str  # A kind, or a timestamp's unit.
    is_array: bool = False
    separator: str | None = None
    decimal: str = "."
    unguard: bool = True


def _matches(cells: Any, pattern: str) -> Any:
    return mask_of(pc.match_substring_regex(cells, pattern))


def _trimmed(cells: Any, decimal: str = ".") -> Any:
    """A blank cell is null. With a decimal comma, a point is made to match no number but a grouped one."""
    cells = pc.utf8_trim_whitespace(cells)
    if decimal != ".":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "'"), decimal, ".")
    return only(cells, mask_of(pc.not_equal(cells, "")))


def _has_any(cells: Any, letters: bytes) -> bool:
    """Quick, and may say yes for a neighbouring cell."""
    data = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    return any((data == letter).any() for letter in letters)


def scalar_forms(cells: Any, decimal: str) -> Forms:
    """`int64`, `float`, `absent` (NA and the like), `grouped` (1,234 or 0,5) and `text`."""
    forms, written = {}, cells.drop_null()
    rest = _trimmed(written, decimal)
    rest, written = rest.drop_null(), written.filter(rest.is_valid())
    for form, pattern in (("int64", _INTEGER), ("float", _FLOAT), ("absent", ""), ("grouped", _GROUPED), ("text", "^")):
        found = _matches(rest, pattern) if pattern else mask_of(pc.is_in(rest, pa.array(_ABSENT, rest.type)))
        if not found.any():
            continue
        forms[form] = written[int(found.argmax())].as_py()
        if form == "int64" and pc.max(pc.binary_length(whole := rest.filter(found))).as_py() > 18:
            try:
                attempt(whole_numbers, [whole], np.ones(len(whole), bool), "")
            except RowError as error:
                forms["text"] = whole[error.row].as_py()
        if found.all():
            break
        rest, written = rest.filter(~found), written.filter(~found)
    return forms


def _split(cells: Any, separator: str) -> Any:
    pieces = (
        pc.split_pattern(cells, separator)
        if separator != " "
        else pc.utf8_split_whitespace(pc.utf8_trim_whitespace(cells))
    )
    return lists(offsets_of(lengths_of(pieces)), pieces.flatten(), validity(cells))


def _number_arrays(cells: Any) -> Any:
    """JSON arrays of numbers, as lists of their texts."""
    inner = pc.replace_substring_regex(cells, r'^\s*\[\s*|\s*\]\s*$|"(NaN|-?Infinity)"', r"\1")
    pieces = _split(only(inner, mask_of(pc.not_equal(inner, ""))), ",")
    return lists(offsets_of(lengths_of(pieces)), pieces.flatten(), validity(cells))


def _text_arrays(cells: Any) -> Any:
    arrays = json.loads("[" + ",".join(cells.fill_null("null").to_pylist()) + "]")
    if len(arrays) != len(cells) or (found := pa.array(arrays, pa.large_list(pa.large_string()))).flatten().null_count:
        raise ValueError
    return found


def forms_of(cells: Any, separator: str | None, decimal: str) -> Forms:
    """Those of its values. JSON arrays add the form `array`, and other cells `scalar`."""
    if cells.null_count == len(cells):
        return {}
    first = cells[int(validity(cells).argmax())].as_py()
    for form, pattern in _USUAL.items() if separator is None and decimal == "." else ():
        if re.match(pattern, first) and pc.all(pc.match_substring_regex(cells, pattern)).as_py():
            return {form: first, "scalar": first}
    cells = cells.drop_null()
    if separator is not None:
        return scalar_forms(_split(cells, separator).flatten(), decimal)
    if first.lstrip().startswith("[") and _matches(cells, r"(?s)^\s*\[.*\]\s*$").all():
        if (forms := scalar_forms(_number_arrays(cells).flatten(), ".")).keys() <= {"int64", "float"}:
            return forms | {"array": first}
        try:
            _text_arrays(cells)
        except (ValueError, TypeError, RecursionError):
            return {"text": first, "scalar": first}
        return {"strings": first, "array": first}
    return (forms := scalar_forms(cells, decimal)) and forms | {"scalar": first}


def unguarded_name(name: str) -> str:
    return name[1:] if re.match(_GUARDED, name) and not re.match(_PLAIN_NUMBER, name) else name


def _unguarded(cells: Any) -> Any:
    if not _has_any(cells, b"'"):
        return cells
    is_guarded = _matches(cells, "^" + _GUARDED) & ~_matches(cells, "^" + _PLAIN_NUMBER)
    return pc.if_else(is_guarded, pc.utf8_slice_codeunits(cells, 1), cells)


def _epoch_times(cells: Any, unit: int) -> Any:
    """Seconds below 1e11, which is the year 5138; then milliseconds, microseconds and nanoseconds likewise."""
    parts = pc.extract_regex(cells.fill_null("0"), r"^(?P<sign>-?)(?P<whole>\d+)\.?(?P<part>\d{0,9})")
    whole = parts.field("whole").cast(pa.int64()).to_numpy()
    billionths = pc.utf8_rpad(parts.field("part"), 9, "0").cast(pa.int64()).to_numpy()
    given = 10 ** (9 - 3 * np.searchsorted([10**11, 10**14, 10**17], whole, "right"))
    scaled = pc.multiply_checked(whole, np.maximum(given // unit, 1)).to_numpy() // np.maximum(unit // given, 1)
    signs = np.where(mask_of(pc.equal(parts.field("sign"), "-")), -1, 1)
    return pa.array(signs * (scaled + billionths * given // 10**9 // unit), mask=~validity(cells))


def _times(cells: Any, unit: str) -> Any:
    """A time with no zone is in UTC."""
    is_epoch = _matches(cells, r"^-?\d+(\.\d*)?$")
    iso = pc.replace_substring_regex(only(cells, ~is_epoch), r"^(\d{4}-\d\d-\d\d)$", r"\1T00")
    iso = pc.replace_substring_regex(iso, r"^(.{11}[\d:.]+)( UTC)?$", r"\1Z")
    iso = pc.replace_substring_regex(
        iso, {"s": r"()\.\d+", "ms": r"(\.\d{3})\d+", "us": r"(\.\d{6})\d+", "ns": r"(\.\d{9})\d+"}[unit], r"\1"
    )
    return pc.coalesce(
        iso.cast(pa.timestamp(unit, "UTC")).cast(pa.int64()), _epoch_times(only(cells, is_epoch), UNITS[unit])
    )


def _numbers(cells: Any, how: SourceReader) -> Any:
    """int64, or float64 that is yet to be narrowed."""
    if how.decimal == "." and (how.type == "float" or (how.type == "int64" and not _has_any(cells, b"xX"))):
        with suppress(pa.ArrowInvalid):  # Most columns need no cleaning.
            return cells.cast(pa.int64() if how.type == "int64" else pa.float64())
    cleaned = _trimmed(cells, "." if how.type in UNITS else how.decimal)
    cleaned = only(cleaned, ~mask_of(pc.is_in(cleaned, pa.array(_ABSENT, cleaned.type))))

    def convert(texts: Any) -> Any:
        if how.type == "int64":  # As in 3.0, from a program that had it as a float.
            return whole_numbers(pc.replace_substring_regex(texts, r"\.0*$", ""))
        return texts.cast(pa.float64()) if how.type == "float" else _times(texts, how.type)

    try:
        return attempt(convert, [cleaned], np.ones(len(cells), bool), "")
    except RowError as error:
        wanted = {"int64": "an int64", "float": "a float"}.get(how.type, "an ISO 8601 or epoch time")
        raise RowError(error.row, f"{cells[error.row].as_py()[:60]!r} is not {wanted}; see --types") from None


def values_of(cells: Any, how: SourceReader) -> Any:
    """A value or a list for each cell, and null for an empty one."""
    is_text = how.type == "bytes"
    if how.is_array:
        pieces = _text_arrays(cells) if is_text else _number_arrays(cells)
    else:
        cells = _unguarded(cells) if is_text and how.unguard else cells
        pieces = None if how.separator is None else _split(cells, how.separator)
    if pieces is None:
        return cells.view(pa.large_binary()) if is_text else _numbers(cells, how)
    offsets, items = offsets_of(lengths_of(pieces)), pieces.flatten()
    try:
        values = (
            items.cast(pa.large_binary())
            if is_text
            else _numbers(items, how._replace(decimal=".") if how.is_array else how)
        )
        if values.null_count:
            raise RowError(values.is_null().index(True).as_py(), "a list has a gap, which a feature can't hold")
    except RowError as error:
        raise RowError(int(offsets.searchsorted(error.row, "right")) - 1, error.message) from None
    return lists(offsets, values, mask_of(pieces.is_valid()))
