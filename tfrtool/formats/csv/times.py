"""Reads CSV cells as times: ISO 8601, Unix times, and dates as people spell them.

A date format, such as `%d/%m/%Y`, becomes a regular expression that rewrites a column as ISO 8601, which Arrow then
parses. Arrow's own `strptime` would turn 31 February into a day in March, and has no fractions of a second.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.errors import UsageError
from tfrtool.expressions.values import mask_of, only
from tfrtool.features.arrow import validity
from tfrtool.formats.csv.forms import CellError, Forms, example, matches
from tfrtool.types.given_types import UNITS

EXCEL, UNIX = "excel", "unix"  # The date formats that say what a bare number counts.

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH_NAME = rf"(?P<b>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
_DIRECTIVES = {f"%{letter}": rf"(?P<{letter}>\d\d?)" for letter in "mdHMS"} | {
    "%Y": r"(?P<Y>\d{4})",
    "%y": r"(?P<y>\d\d)",
    "%b": _MONTH_NAME,
    "%B": _MONTH_NAME,
    "%I": r"(?P<H>\d\d?)",
    "%f": r"(?P<f>\d+)",
    "%p": r"(?P<p>[ap]m)",
    "%z": r"(?P<z>Z|[+-]\d\d:?\d\d)",
    "%a": "[a-z]+",
    "%A": "[a-z]+",
    " ": " +",
}
_ANY_TIME_OF_DAY = (
    r"(?:(?:T|,? +)(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d+))?)? ?(?P<p>[ap]m)?"
    r" ?(?:UTC|GMT|(?P<z>Z|[+-]\d\d:?\d\d))?)?"
)
_NUMBER = r"^-?\d+(\.\d*)?$"
_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d[\d:.]*(Z| UTC|[+-][\d:]+)?)?$"
_DIGITS_OF_A_DATE = r"^(?P<Y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)(?:T?(?P<H>\d\d)(?P<M>\d\d)(?P<S>\d\d)(?P<z>Z)?|\.0)?$"
_CERTAIN_FORMATS = ("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
_SERIAL = r"^[1-6]\d{4}(\.\d*)?$"  # As days, these are the years 1927 to 2091. As seconds, they are all on one day.
_SERIAL_OF_1970 = 25569


def pattern_of(date_format: str) -> str:
    """The regular expression for a format in `strptime`'s notation. If it has no hour, any time of day may follow."""
    pieces = re.findall(r"%.?|.", date_format, re.DOTALL)
    if unknown := [piece for piece in pieces if piece.startswith("%") and piece not in _DIRECTIVES]:
        raise UsageError(f"--date-format has no {unknown[0]}; it knows {' '.join(_DIRECTIVES).strip()}")
    pattern = "".join(_DIRECTIVES.get(piece) or re.escape(piece) for piece in pieces)
    fields = re.findall(r"\?P<(.)>", pattern)
    if len(set(fields)) < len(fields) or not {"Y", "y"} & set(fields) or not {"m", "b"} & set(fields):
        raise UsageError(
            f"--date-format needs one year and one month, as in '%d/%m/%Y', or else {EXCEL} or {UNIX}, "
            f"not {date_format!r}"
        )
    return f"(?i)^{pattern}{'' if set(fields) & set('HMSfpz') else _ANY_TIME_OF_DAY}$"


def _as_iso(cells: Any, pattern: str) -> Any:
    """Rewrite the cells that match a pattern as ISO 8601, and make the others null."""
    parts = pc.extract_regex(cells.cast(pa.string()), pattern)
    if parts.null_count == len(parts):
        return pa.nulls(len(cells), cells.type)
    fields = dict(zip((field.name for field in parts.type), parts.flatten(), strict=True))

    def field(letter: str, default: str = "0") -> Any:
        texts = fields.get(letter, pa.repeat("", len(cells)))
        return pc.if_else(pc.equal(texts, ""), default, texts)

    def two_digits(values: Any) -> Any:
        return pc.utf8_lpad(values.cast(pa.string()), 2, "0")

    year, month, hour = field("Y"), field("m"), field("H").cast(pa.int64())
    if "y" in fields:  # As in POSIX, 69 is 1969 and 68 is 2068.
        year = pc.binary_join_element_wise(pc.if_else(pc.less(field("y"), "69"), "20", "19"), field("y"), "")
    if "b" in fields:
        month = pc.add(pc.index_in(pc.utf8_lower(field("b")), pa.array(_MONTHS)), 1)
    half = pc.utf8_lower(field("p"))
    hour = pc.if_else(pc.and_(pc.equal(half, "am"), pc.equal(hour, 12)), 0, hour)
    hour = pc.if_else(pc.and_(pc.equal(half, "pm"), pc.less(hour, 12)), pc.add(hour, 12), hour)
    date = pc.binary_join_element_wise(year, two_digits(month), two_digits(field("d", "1")), "-")
    time = pc.binary_join_element_wise(two_digits(hour), two_digits(field("M")), two_digits(field("S")), ":")
    zone = pc.utf8_upper(field("z", "Z"))
    return pc.binary_join_element_wise(date, "T", time, ".", field("f"), zone, "").cast(cells.type)


def _unix_times(cells: Any, unit: int) -> Any:
    """Convert Unix times to int64 counts of a unit that is `unit` nanoseconds long.

    Each cell's own unit is guessed from its size: seconds below 1e11 (the year 5138), milliseconds below 1e14,
    microseconds below 1e17, and otherwise nanoseconds.
    """
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), pa.int64())
    parts = pc.extract_regex(cells.fill_null("0"), r"^(?P<sign>-?)(?P<whole>\d+)\.?(?P<part>\d{0,9})")
    whole = parts.field("whole").cast(pa.int64()).to_numpy()
    billionths = pc.utf8_rpad(parts.field("part"), 9, "0").cast(pa.int64()).to_numpy()
    cell_unit = np.array([10**9, 10**6, 10**3, 1])[np.searchsorted([10**11, 10**14, 10**17], whole, "right")]
    # One of these two is 1. Going through nanoseconds instead would overflow for times after the year 2262.
    factor, divisor = np.maximum(cell_unit // unit, 1), np.maximum(unit // cell_unit, 1)
    from_whole = pc.multiply_checked(whole, factor).to_numpy() // divisor
    from_fraction = billionths * cell_unit // 10**9 // unit
    signs = np.where(mask_of(pc.equal(parts.field("sign"), "-")), -1, 1)
    return pa.array(signs * (from_whole + from_fraction), mask=~validity(cells))


def _excel_times(cells: Any, unit: str) -> Any:
    """Convert a spreadsheet's day numbers, whose fractions are the time of day, to the nearest millisecond."""
    days = cells.cast(pa.float64())
    if mask_of(pc.or_(pc.less(days, 61), pc.greater(days, 2958465))).any():
        raise pa.ArrowInvalid("Excel's days are right from March 1900, and end in the year 9999")
    milliseconds = pc.round(pc.multiply(pc.subtract(days, _SERIAL_OF_1970), 86_400_000)).cast(pa.int64())
    return pc.divide(milliseconds, 1000) if unit == "s" else pc.multiply_checked(milliseconds, 10**6 // UNITS[unit])


def parse_times(cells: Any, unit: str, date_formats: Sequence[str] = ()) -> Any:
    """Convert times to int64 counts of `unit` since 1970. Raise ArrowInvalid if a cell is not a time.

    `date_formats` are tried first, and then those that can be read in only one way. A time with no zone is UTC.
    """
    patterns = [pattern_of(format_) for format_ in date_formats if format_ not in (EXCEL, UNIX)]
    if not patterns:
        with suppress(pa.ArrowInvalid):  # Most columns are ISO 8601 with no zone, and need no rewriting.
            cells.drop_null()[:4].cast(pa.timestamp(unit))  # Arrow is slow to refuse a whole column.
            return cells.cast(pa.timestamp(unit)).cast(pa.int64())
    if UNIX not in date_formats and matches(cells, r"^(19|20)\d{6}").any():
        patterns.append(_DIGITS_OF_A_DATE)
    for pattern in patterns:
        cells = pc.coalesce(_as_iso(cells, pattern), cells)
    is_number = matches(cells, _NUMBER)
    numbers, cells = only(cells, is_number), only(cells, ~is_number)
    counted = _excel_times(numbers, unit) if EXCEL in date_formats else _unix_times(numbers, UNITS[unit])
    if cells.null_count == len(cells):
        return counted
    for format_ in _CERTAIN_FORMATS:
        is_unusual = validity(cells) & ~matches(cells, _ISO)
        if not is_unusual.any():
            break
        cells = pc.coalesce(_as_iso(only(cells, is_unusual), pattern_of(format_)), cells)
    iso = pc.replace_substring_regex(cells, r"^(\d{4}-\d\d-\d\d)$", r"\1T00")
    iso = pc.replace_substring_regex(iso, r"^(.{11}[\d:.]+)( UTC)?$", r"\1Z")
    excess_digits = {"s": r"()\.\d+", "ms": r"(\.\d{3})\d+", "us": r"(\.\d{6})\d+", "ns": r"(\.\d{9})\d+"}[unit]
    times = pc.replace_substring_regex(iso, excess_digits, r"\1").cast(pa.timestamp(unit, "UTC")).cast(pa.int64())
    return pc.coalesce(times, counted)


def time_forms(cells: Any, date_format: str | None) -> Forms:
    """The forms of the cells that `date_format` doesn't settle, and that can't be read without the rest of the column.

    They are `serial` for a spreadsheet's day number, and `day first`, `month first` or `either first` for a date that
    ends in its year.
    """
    texts = pc.utf8_trim_whitespace(cells)
    unsettled = matches(texts, r"^(\d\d?[-/.]\d\d?[-/.]\d{4}|\d{5}(\.|$))")
    if not unsettled.any():
        return {}
    if date_format and date_format not in (EXCEL, UNIX):
        unsettled = unsettled & ~matches(texts, pattern_of(date_format))
    cells, texts = cells.filter(unsettled), texts.filter(unsettled)
    small, large = "(0?[1-9]|1[012])", r"(1[3-9]|[23]\d)"
    patterns = {
        "day first": f"^{large}[-/.]{small}[-/.]",
        "month first": f"^{small}[-/.]{large}[-/.]",
        "either first": f"^{small}[-/]{small}[-/]",  # Those who write points put the day first.
        "year last": r"^\d\d?[-/.]",
    }
    if date_format not in (EXCEL, UNIX):
        patterns["serial"] = _SERIAL
    forms: Forms = {}
    for form, pattern in patterns.items():
        forms |= example(form, cells, matches(texts, pattern))
    return forms


def choose_date_formats(forms: Forms, date_format: str | None) -> tuple[str, ...]:
    """The formats for a column with these `time_forms`. Raise `CellError` if its dates could be read in two ways."""
    given = (date_format,) if date_format else ()
    if "serial" in forms:
        raise CellError(
            forms["serial"],
            "could be a spreadsheet's day number or seconds since 1970; "
            f"give `from-csv --date-format {EXCEL}` or {UNIX}",
        )
    if "day first" in forms and "month first" in forms:
        raise CellError(
            forms["month first"],
            f"has the month first, but {forms['day first']!r} has the day first; correct one of them",
        )
    if "either first" in forms and "day first" not in forms and "month first" not in forms:
        mark = "/" if "/" in forms["either first"] else "-"
        raise CellError(
            forms["either first"],
            "could have the day or the month first; "
            f"give `from-csv --date-format '%d{mark}%m{mark}%Y'` or '%m{mark}%d{mark}%Y'",
        )
    if "year last" not in forms:
        return given
    order = ("%m", "%d", "%Y") if "month first" in forms else ("%d", "%m", "%Y")
    return (*given, *(mark.join(order) for mark in "/.-"))
