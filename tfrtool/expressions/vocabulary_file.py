"""Reads the values of a vocabulary file, and the number that each stands for.

The file has a value on each line, perhaps with a count or an id after a tab. Or it is JSON: a list of values, or an
object that maps each value to its id.

The file may have a byte order mark, be UTF-16, and have any line ends. It is read once, before the records, and goes to
Ray's workers with the job. No output may replace it.
"""

from __future__ import annotations

import json
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.errors import FileError
from tfrtool.redaction import redacted
from tfrtool.storage.inputs import read_small_file
from tfrtool.storage.names import extension, format_named, split_compression
from tfrtool.storage.text import text_of

_NUMBER = r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?"
_NEEDS_LINES = "lookup() needs a text file with one value on each line, such as `freq -o vocab.txt` writes"


class Entries(NamedTuple):
    values: Any  # An Arrow array of bytes.
    numbers: Any  # A NumPy array, with the number of each value.
    lines: Any  # An Arrow array of what was taken as a value from each line of the file. It is empty for JSON.


_NO_LINES = pa.array([], pa.large_binary())


def _are_ids(numbers: Any) -> bool:
    """Whether numbers can't be counts: they all differ, and either start at 0 or are consecutive without falling."""
    if len(np.unique(numbers)) < len(numbers) or numbers.min() < 0 or (numbers % 1).any():
        return False
    is_consecutive = np.ptp(numbers) == len(numbers) - 1
    return bool(numbers.min() == 0 or (is_consecutive and (np.diff(numbers) > 0).any()))


def _json_entries(text: str) -> Entries:
    """Raises a ValueError unless the text is a vocabulary in JSON."""
    document = json.loads(text)
    if not (isinstance(document, list | dict) and document):
        raise ValueError("it lists no values")
    if isinstance(document, list):
        if not all(isinstance(value, str) or type(value) is int for value in document):
            raise ValueError("its list must hold only text or integers")
        numbers = np.arange(len(document))
    elif all(type(id_) is int and abs(id_) < 2**63 for id_ in document.values()):
        numbers = np.array(list(document.values()))
        if not _are_ids(numbers):
            raise ValueError("its numbers may be counts, since they are not distinct ids that start at 0")
    else:
        raise ValueError("its object must map each value to an integer id")
    return Entries(pa.array([str(value).encode() for value in document], pa.large_binary()), numbers, _NO_LINES)


def _is_json_of_texts(text: str) -> bool:
    """Whether the whole text is one JSON list or object that starts with a string."""
    try:
        return bool(re.match(r'\s*[\[{]\s*"', text) and json.loads(text))
    except (ValueError, RecursionError):
        return False


def _lines_of(text: str) -> Any:
    data = text.encode(errors="surrogateescape").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = pc.split_pattern(pa.array([data], pa.large_binary()), b"\n").flatten()
    return lines[:-1] if not data or data.endswith(b"\n") else lines


def _tab_entries(lines: Any) -> Entries | None:
    """The entries of lines that each have a count, a score or an id after a tab. None if they don't plainly have.

    Blank lines are not entries, and get no number.
    """
    filled = lines.filter(pc.match_substring_regex(lines, r"[^ \t]"))
    if not pc.all(pc.match_substring_regex(filled, rf"^[^\t]*\t{_NUMBER} *\t*$")).as_py():
        return None
    cells, numbers = pc.split_pattern(filled, b"\t"), np.arange(len(filled))
    stated = pc.utf8_rtrim(pc.list_element(cells, 1).cast(pa.large_string()), " ").cast(pa.float64()).to_numpy()
    if _are_ids(stated) and stated.max() < 2**53:
        numbers = stated.astype(np.int64)
    elif (np.diff(stated) > 0).any() and len(np.unique(stated)) == len(stated):
        return None  # They may be counts in no order, or ids with gaps.
    # The whole lines still match, since `freq` writes values that hold a tab as they are.
    values = pa.concat_arrays([filled, pc.list_element(cells, 0)])
    return Entries(values, np.tile(numbers, 2), pc.replace_substring_regex(lines, r"\t.*", ""))


def read_entries(path: str) -> Entries:
    """Read a vocabulary, or raise a FileError that says why it can't be. It may have any line ends."""
    shown = redacted(path)
    named, suffix = format_named(shown), extension(shown)
    if named and (named.module or not named.is_text) and suffix not in (".json", ".tsv"):
        raise FileError(f"can't read {shown}: its name says {named.name}, and {_NEEDS_LINES}")
    if split_compression(path)[1] != "none":
        raise FileError(f"can't read {shown}: lookup() needs a text file that is not compressed")
    try:  # With "surrogateescape", values that are not UTF-8 keep their bytes.
        text = text_of(read_small_file(path), "surrogateescape")
    except UnicodeError:
        raise FileError(f"can't read {shown}: it has the byte order mark of UTF-16, but is not UTF-16") from None
    if suffix == ".json":
        try:
            return _json_entries(text)
        except (ValueError, RecursionError) as error:
            raise FileError(
                f"can't read {shown}: {error}; a vocabulary in JSON is a list of values, or an object that gives each "
                f"its id; otherwise {_NEEDS_LINES}"
            ) from None
    if _is_json_of_texts(text):
        raise FileError(f"can't read {shown}: it holds JSON; to read it as that, name it .json")
    lines = _lines_of(text)
    if not len(lines):
        raise FileError(f"{shown} is empty, so lookup() could find no value in it")
    if entries := _tab_entries(lines):
        return entries
    if suffix == ".tsv":
        raise FileError(f"can't read {shown}: not every line is a value, a tab and a count or an id; {_NEEDS_LINES}")
    return Entries(lines, np.arange(len(lines)), lines)


def bare_values(lines: Any) -> tuple[Any, str]:
    """The lines without what may have been added to their values, and a phrase that says what that is.

    Spaces at the end are removed from any line. Anything else is removed only if most lines have it.
    """
    faults = []
    for pattern, fault in (
        (r"^([^\t]+)\t.*[^ \t].*$", "has more after a tab"),
        (rf"^(.*[^ ,;:])[ ,;:]+{_NUMBER} *$", "has a number after it"),
        (r"^ *[0-9]+[ ,;:]+(.+)$", "has a number before it"),
        (r'^[ \t]*"([^"]*)",?$', "has quotes around it"),
    ):
        if 2 * pc.sum(pc.match_substring_regex(lines, pattern), min_count=0).as_py() > len(lines):
            lines = pc.replace_substring_regex(lines, pattern, r"\1")
            faults.append(fault)
    try:
        lines.cast(pa.large_string())
    except pa.ArrowInvalid:  # Such lines may be binary values, but are more often text that Windows saved.
        spaces = "" if lines.equals(_without_end_spaces(lines)) else "ends in a space or "
        faults.append(f"{spaces}is not saved as UTF-8")
        lines = _lines_of(b"\n".join([*lines.to_pylist(), b""]).decode("cp1252", errors="replace"))
    text = b"\n".join([*lines.to_pylist(), b""]).decode(errors="surrogateescape") if _has_accents(lines) else ""
    if unicodedata.is_normalized("NFD", text) and (composed := unicodedata.normalize("NFC", text)) != text:
        lines = _lines_of(composed)
        faults.append("has its accents as separate characters (Unicode's form NFD)")
    return _without_end_spaces(lines), " and ".join(faults) or "ends in a space or tab"


def _has_accents(lines: Any) -> bool:
    """Whether a line has a combining accent, from U+0300 to U+036F."""
    return bool(pc.any(pc.match_substring_regex(lines, r"\xcc[\x80-\xbf]|\xcd[\x80-\xaf]")).as_py())


def _without_end_spaces(lines: Any) -> Any:
    """Trim the lines that end in spaces. A space only at the start is kept, as some tokenizers' values have one."""
    return pc.replace_substring_regex(lines, r"^ *(.*?[^ \t])(?:[ \t]|\xc2\xa0)+$", r"\1")
