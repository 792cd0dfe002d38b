"""The functions of expressions that change, split or parse text.

They take a `Value` of single values and return an Arrow array. Only rows in the mask `active` can raise `RowError`.

`lower`, `upper`, `strip`, `chars` and `split` at white space need UTF-8. `replace` and `split` at a separator take any
bytes. `split` and `chars` of several texts give one list, with the pieces of all of them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.errors import UsageError
from tfrtool.expressions.functions import check_kind
from tfrtool.expressions.values import Value, attempt, bytes_of, mask_of, texts_from
from tfrtool.features.arrow import lengths_of, lists, validity
from tfrtool.features.ragged import count_true, offsets_of

_TIME_FORMS = 'write it like "2026-12-02", "2026-12-02 13:45:00" or "2026-12-02T13:45:00+01:00"'


def _utf8(array: Any) -> Any:
    """Cast bytes to strings. This raises ArrowInvalid if they are not UTF-8."""
    return array.cast(pa.large_string())


def _strip(array: Any, characters: bytes | None = None) -> Any:
    text = _utf8(array)
    stripped = pc.utf8_trim_whitespace(text) if characters is None else pc.utf8_trim(text, characters)
    return stripped.cast(pa.large_binary())


def _split(array: Any, separator: bytes | None = None) -> Any:
    """Split as Python does: at each separator or, without one, into the words between runs of white space."""
    if separator is not None:
        return pc.split_pattern(array, separator).cast(pa.large_list(pa.large_binary()))
    parts = pc.utf8_split_whitespace(_utf8(array))
    words = parts.flatten().cast(pa.large_binary())
    is_word = mask_of(pc.greater(pc.binary_length(words), 0))  # White space at either end gives an empty part.
    return lists(offsets_of(count_true(is_word, lengths_of(parts))), words.filter(is_word), validity(array))


def _chars(array: Any) -> Any:
    counts = pc.utf8_length(_utf8(array)).fill_null(0).to_numpy()
    data = bytes_of(array).flatten()
    starts = np.flatnonzero(data.to_numpy() & 0xC0 != 0x80)  # Every later byte of a character starts with the bits 10.
    return lists(offsets_of(counts), texts_from(lists(np.append(starts, len(data)), data)), validity(array))


def _seconds(array: Any) -> Any:
    """Parse ISO 8601 dates and times as whole seconds since 1970. A time without an offset is in UTC."""
    text = _utf8(array)
    # Arrow needs a time and an offset in every value, and refuses a fraction of a second.
    for pattern, replacement in (
        (r"^(.{10})$", r"\1T00:00:00Z"),
        (r"(:\d\d:\d\d)\.\d+", r"\1"),
        (r"^(.{10}[T ][\d:]+)$", r"\1Z"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text.cast(pa.timestamp("s", "UTC")).cast(pa.int64())


_FUNCTIONS: dict[str, Any] = {
    "lower": lambda array: pc.utf8_lower(_utf8(array)).cast(pa.large_binary()),
    "upper": lambda array: pc.utf8_upper(_utf8(array)).cast(pa.large_binary()),
    "strip": _strip,
    "replace": pc.replace_substring,
    "split": _split,
    "chars": _chars,
    "time": _seconds,
}


def of_text(name: str, constants: list[bytes], value: Value, active: Any) -> Any:
    """Compute a function of one text. `constants` are its other arguments. `split` and `chars` give a list for each."""
    if not check_kind(value, True, f"{name}()", active):
        return pa.nulls(len(active), pa.large_list(pa.null()) if name in ("split", "chars") else pa.null())
    message = f"{name}() needs UTF-8 text, and this value of {value.text} is not"
    if name == "time":
        message = f"time() can't read this value of {value.text}; {_TIME_FORMS}"
    return attempt(lambda array: _FUNCTIONS[name](array, *constants), [value.array], active, message)


def _of_characters(function: Callable[[Any], Any], what: str, value: Value, active: Any) -> Any:
    advice = f"{value.text}[0] stands for its bytes"
    message = f"{what} goes by characters, and this value of {value.text} is not UTF-8; {advice}"
    return attempt(function, [value.array], active, message)


def character_counts(value: Value, active: Any) -> Any:
    """Compute `len()` of single texts. A missing one has length 0."""
    return _of_characters(lambda array: pc.utf8_length(_utf8(array)), "len()", value, active).fill_null(0)


def characters(value: Value, active: Any) -> Any:
    """Split single texts into lists of their characters, for a slice."""
    return _of_characters(_chars, "a slice", value, active)


def has_part(whole: Value, part: Value, active: Any) -> Any:
    """Compute `part in whole` of single texts, as a NumPy mask."""
    if not check_kind(part, True, f"`in` the text {whole.text}", active & whole.valid):
        return np.zeros(len(active), bool)
    if part.is_literal:
        return mask_of(pc.match_substring(whole.array, part.array[0].as_py()))
    # Arrow can search only for a constant.
    wholes, parts = (value.array.fill_null(b"").to_numpy(zero_copy_only=False) for value in (whole, part))
    return np.fromiter(map(operator.contains, wholes, parts), bool, len(active))


def seconds_at(text: bytes) -> int:
    """Compute `time()` of quoted text. Raises a UsageError if that is no date."""
    try:
        return int(_seconds(pa.array([text], pa.large_binary()))[0].as_py())
    except pa.ArrowInvalid:
        raise UsageError(f"time() can't read {text.decode(errors='replace')!r}; {_TIME_FORMS}") from None
