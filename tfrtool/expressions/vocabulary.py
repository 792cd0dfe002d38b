"""The `lookup` function of expressions, which gives each value its number in a vocabulary."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.expressions.functions import to_text
from tfrtool.expressions.hashing import fingerprints
from tfrtool.expressions.values import Value, fail_at, mask_of
from tfrtool.expressions.vocabulary_file import bare_values, read_entries
from tfrtool.redaction import redacted


def _float_texts(array: Any) -> list[Any]:
    """Return the two ways in which a file may spell floats: `2` as `freq` writes it, and `2.0` as `str()` does."""
    numbers = pc.add(array, 0.0).cast(pa.float32(), safe=False)  # Adding zero turns -0.0 into 0.0.
    return [numbers.cast(pa.large_string()).cast(pa.large_binary()), to_text(numbers)]


class Vocabulary:
    """The number of each value in a file. The file is read at once, and a FileError says if it can't be.

    It holds 24 bytes for each line: a 128-bit hash of the value, and the number. The hashes are sorted, so the time
    for a chunk hardly grows with the size of the file. The object never changes, and can be pickled for Ray.
    """

    def __init__(self, path: str) -> None:
        self.path = redacted(path)
        values, numbers, lines = read_entries(path)
        self._hashes, firsts = np.unique(fingerprints(values), return_index=True)  # The first line wins.
        self._numbers = numbers[firsts]
        # A line that ends in a space or a count may be meant as it is, so that is an error only once it hides a value.
        trimmed, self._fault = bare_values(lines)
        padded = np.flatnonzero(mask_of(pc.not_equal(lines, trimmed)))
        self._padded_lines, self._trimmed = padded + 1, trimmed.take(padded)

    def digest(self) -> str:
        """A hash of the values and their numbers. The file's name, encoding and line ends play no part in it."""
        return hashlib.sha256(self._hashes.tobytes() + self._numbers.astype("<i8").tobytes()).hexdigest()

    def _line_numbers(self, array: Any) -> Any:
        """Return the line number of each value, or null if the file lacks it."""
        encoded = array.dictionary_encode()
        hashes = fingerprints(encoded.dictionary)
        at = np.minimum(self._hashes.searchsorted(hashes), len(self._hashes) - 1)
        return pa.array(self._numbers[at], pa.int64(), mask=self._hashes[at] != hashes).take(encoded.indices)

    def _refuse_hidden_values(self, spellings: list[Any], unknown: Any) -> None:
        """Fail at the first `unknown` value that the file lacks only because its line has something more."""
        places = pc.coalesce(*(pc.index_in(to_text(array), self._trimmed) for array in spellings))
        fail_at(
            unknown & mask_of(places.is_valid()),
            lambda row: (
                f"line {self._padded_lines[places[row].as_py()]:,} of {self.path} would match this value, but "
                f"{self._fault}; correct that, or give the value a line of its own"
            ),
        )

    def lookup(self, value: Value, default: Value | None, active: Any) -> Any:
        """Compute `lookup()` of single values. Without a `default`, a value that the file lacks raises `RowError`."""
        if value.kind == "none":
            return pa.nulls(len(active), pa.int64())
        spellings = _float_texts(value.array) if value.kind == "float" else [value.array]
        if value.is_uint64:  # A file that was written without the feature's type has the stored int64.
            spellings.append(value.array.cast(pa.int64(), safe=False))
        numbers = pc.coalesce(*map(self._line_numbers, spellings))
        unknown = value.valid & mask_of(numbers.is_null())
        if len(self._trimmed):
            self._refuse_hidden_values(spellings, active & unknown)

        def describe(row: int) -> str:
            item = spellings[0][row].as_py()
            shown = repr(item[:80].decode(errors="backslashreplace")) if isinstance(item, bytes) else item
            return f"{self.path} has no line {shown}; give lookup() a third argument, the number for such values"

        if default is None:
            fail_at(active & unknown, describe)
        elif default.kind == "int64":
            return pc.if_else(unknown, default.array, numbers)
        else:
            fail_at(
                active & default.valid, f"lookup()'s default must be an integer, and {default.text} is {default.kind}"
            )
        return numbers
