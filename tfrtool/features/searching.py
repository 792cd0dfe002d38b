"""Searches bytes values, whether text or binary, for a regular expression in RE2's syntax."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_ALL_CHARACTERS = r"(?s)\A.*\z"  # On text, RE2's dot matches only a well-formed UTF-8 character.


def _search(values: Any, pattern: str | bytes) -> Any:
    return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)


def pattern_problem(pattern: str | bytes, type_: Any = None) -> str | None:
    """Return why the pattern is not valid for text, or for values of this Arrow type. Return None if it is valid."""
    try:
        _search(pa.array([""], type_ or pa.large_string()), pattern)
    except (pa.ArrowInvalid, UnicodeError) as error:
        return str(error)
    return None


class Pattern:
    """A valid regular expression. With `is_whole`, it must match a whole value and not just a part.

    A value that is valid UTF-8 is searched as text, and any other value byte by byte.
    """

    def __init__(self, text: str, is_whole: bool = False) -> None:
        self._text = rf"\A(?:{text})\z" if is_whole else text
        self._fits_bytes = not pattern_problem(text, pa.large_binary())  # One such as \x{100} has no meaning there.

    def matches(self, values: Any) -> Any:
        """Return a mask of the values, in an Arrow array of binary, that have a match."""
        try:
            return _search(values.cast(pa.large_string()), self._text)
        except pa.ArrowInvalid:  # Some value is not UTF-8.
            as_text = values.view(pa.large_string())
        is_binary = ~_search(as_text, _ALL_CHARACTERS) & self._fits_bytes
        matched = np.empty(len(values), bool)
        if is_binary.any():
            matched[is_binary] = _search(values.filter(is_binary), self._text)
        matched[~is_binary] = _search(as_text.filter(~is_binary), self._text)
        return matched
