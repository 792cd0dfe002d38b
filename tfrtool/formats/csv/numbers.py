"""Reads formatted numbers: those with a decimal comma, thousands separators, a currency sign or a percent sign."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow.compute as pc

from tfrtool.formats.csv.forms import CellError, Forms, example, matches

_CURRENCIES = "$€£¥₹₩₽"
_SPACES, _SIGN = " \u00a0\u202f", "[-+\u2212]"
_SPACE, _CURRENCY = f"[{_SPACES}]?", f"[{_CURRENCIES}]"


def _pattern(mark: str, separator: str) -> str:
    groups = rf"[1-9]\d{{0,2}}(?:[{separator}'{_SPACES}]\d{{3}})+"
    number = rf"(?:0|[1-9]\d*|{groups})(?:[{mark}]\d+)?"
    before = f"(?:{_SIGN}?{_CURRENCY}{_SPACE}|{_CURRENCY}{_SPACE}{_SIGN})"
    return rf"^(?:{before}{number}|{_SIGN}?{number}(?:[eE][-+]?\d+|{_SPACE}[%{_CURRENCIES}])?)$"


_WITH_MARK = {".": _pattern(".", ","), ",": _pattern(",", ".")}
FORMATTED = "|".join(_WITH_MARK.values())
POINT_OR_THOUSANDS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
# Outside a file with semicolons, these are as likely to be lists, network addresses or telephone numbers.
_MAYBE_NO_NUMBER = r"^[-+]?\d+(,\d+|([. ]\d{3})+)$"


def unformatted(cells: Any, mark: str) -> Any:
    """Rewrite the numbers whose decimal mark is `mark` as a program would write them. 12% becomes 12e-2."""
    plain = pc.replace_substring_regex(cells, f"[{',' if mark == '.' else '.'}'{_SPACES}{_CURRENCIES}]", "")
    for old, new in ((",", "."), ("\u2212", "-"), ("%", "e-2")):
        plain = pc.replace_substring(plain, old, new)
    others = cells if mark == "." else pc.replace_substring(cells, ".", "?")  # So that 2.5 is no number.
    return pc.if_else(matches(cells, _WITH_MARK[mark]), plain, others)


def formatted_forms(texts: Any, cells: Any, plain_forms: Callable[[Any], Forms]) -> Forms:
    """The forms of formatted numbers. `texts` are the `cells` without the spaces around them.

    - `point` and `comma` are numbers that can only have that decimal mark, and `either` could have both, as 1,234 does.
    - `unsure` may be no number at all, and `sure comma` is a `comma` that is not `unsure`.
    - `separated` has a character that can be a delimiter, and `padded` is like 12.500, which `to-csv` never writes.
    - A currency sign or `%` is a form, and so is `no %`.
    - A decimal mark followed by one of the `plain_forms`, as in `,int64`, is what a number is with that mark.
    """
    fits = {mark: matches(texts, pattern) for mark, pattern in _WITH_MARK.items()}
    is_either = fits["."] & fits[","] & matches(texts, "[.,]")
    is_unsure, is_percent = matches(texts, _MAYBE_NO_NUMBER) & ~is_either, matches(texts, "%")
    found = {
        "point": ~fits[","],
        "comma": ~fits["."],
        "sure comma": ~fits["."] & ~is_unsure,
        "either": is_either,
        "unsure": is_unsure,
        "separated": matches(texts, "[, ]"),
        "padded": is_either & matches(texts, r"\.\d\d0"),
        "%": is_percent,
        "no %": ~is_percent,
    }
    if matches(texts, _CURRENCY).any():
        found |= {sign: matches(texts, f"[{sign}]") for sign in _CURRENCIES}
    forms: Forms = {}
    for form, mask in found.items():
        forms |= example(form, cells, mask)
    for mark, mask in fits.items():
        plain = plain_forms(unformatted(texts.filter(mask), mark))
        forms |= {mark + form: cell for form, cell in plain.items() if form != "point"}
    return forms


def shown_mark(columns: Iterable[Forms], has_semicolons: bool) -> str | None:
    """The decimal mark that the columns of numbers show, or None if they show neither or both."""
    forms = {form for column in columns if not column.keys() & {"text", "array", "quoted"} for form in column}
    has_comma = ("comma" if has_semicolons else "sure comma") in forms
    if has_comma == ("point" in forms):
        return None
    return "," if has_comma else "."


def choose_mark(name: str, forms: Forms, given: str | None, elsewhere: str | None, has_semicolons: bool) -> str:
    """Choose the decimal mark of a column with formatted numbers. `elsewhere` is the one that all the columns show.

    Raise `CellError` if the numbers could be read in two ways, or are in different units.
    """
    as_text = f"--types {name}=bytes to keep the column as text"
    signs = [forms[sign] for sign in _CURRENCIES if sign in forms]
    others = [forms[form] for form in ("no %", "int64", "float") if form in forms and forms[form].strip() != "0"]
    if len(units := [forms["%"], *others] if "%" in forms else signs) > 1:
        raise CellError(units[1], f"is not in the unit of {units[0]!r}; correct it, or give `from-csv` {as_text}")
    if given:
        if wrong := forms.get("comma" if given == "." else "point"):
            raise CellError(wrong, f"is not a number with --decimal {given}; correct it, or give `from-csv` {as_text}")
        return given
    if "point" in forms and "comma" in forms:
        raise CellError(
            forms["comma"],
            f"and {forms['point']!r} need different decimal marks; give `from-csv` --decimal , if points separate "
            f"thousands, --split for a list, or {as_text}",
        )
    mark = shown_mark([{form: "" for form in forms if "comma" in form or form == "point"}], has_semicolons)
    doubtful = None if has_semicolons else forms.get("unsure")
    if mark is None and not doubtful and "either" in forms:
        mark, cell = elsewhere, forms["either"]
        is_plain_float = "separated" not in forms and (not has_semicolons or not forms.keys() & {"int64", "padded"})
        doubtful = None if is_plain_float else cell
    if mark is None and doubtful:
        raise CellError(
            doubtful,
            "could be read in two ways; give `from-csv` --decimal , for a decimal comma, --decimal . for a decimal "
            f"point, --split for a list, or {as_text}",
        )
    return mark or "."


def with_mark(forms: Forms, mark: str) -> Forms:
    """Add the plain forms, such as `int64`, that a column's formatted numbers have with this decimal mark."""
    return {form[1:]: cell for form, cell in forms.items() if form.startswith(mark)} | forms
