"""Notices a key in an imported file that fails to match only because of spaces around it, as `u00 ` in a typed list.

The spaces may be meant, so they are an error only once they hide a match.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.kernel.values import Rows
from tfrtool.stages.keys import joined_keys

HASH = np.dtype("S16")
_SPACES = r"(?:[ \t\r\n]|\xc2\xa0)+"  # The last is a no-break space in UTF-8.


def _keys(chunk: Chunk, name: str) -> Rows:
    return kernel.keys(chunk.frames, chunk.payload, name, False)[0]


def trimmed_hashes(chunk: Chunk, names: Sequence[str], text_names: Sequence[str]) -> Any:
    """For the records whose text in `text_names` has spaces around it, the join keys that they would have without."""
    import pyarrow as pa
    import pyarrow.compute as pc

    parts, is_padded = [], np.zeros(len(chunk), bool)
    for name in names:
        keys = _keys(chunk, name)
        if name in text_names:
            offsets = np.asarray(keys.offsets, np.int64)
            array = pa.Array.from_buffers(
                pa.large_binary(), len(keys), [None, *map(pa.py_buffer, (offsets, keys.data))]
            )
            # The key of a text is a byte for its kind, the text, and three zeros.
            array = pc.replace_substring_regex(array, rf"^(\x01){_SPACES}|{_SPACES}(\x00\x00\x00)$", r"\1\2")
            _, ends, data = array.buffers()
            keys = Rows(memoryview(data), np.frombuffer(ends, np.int64, len(array) + 1))
            is_padded |= np.diff(keys.offsets) < np.diff(offsets)
        parts.append(keys)
    if not is_padded.any():
        return np.zeros(0, HASH)
    return kernel.fingerprint(joined_keys(parts)).array(HASH)[is_padded]


def first_hidden(chunk: Chunk, names: Sequence[str], matched: Any, hashes: Any) -> tuple[int, bytes] | None:
    """The row and key of the first record that is not among the `matched` rows, but has one of the sorted `hashes`."""
    keys = joined_keys([_keys(chunk, name) for name in names])
    own = kernel.fingerprint(keys).array(HASH)
    is_hidden = hashes[np.minimum(hashes.searchsorted(own), len(hashes) - 1)] == own
    is_hidden[matched] = False
    row = int(is_hidden.argmax()) if is_hidden.any() else None
    return None if row is None else (row, bytes(keys[row]))
