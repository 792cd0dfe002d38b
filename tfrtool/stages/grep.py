"""The stage that keeps the records in which some bytes value matches a regular expression."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.features.arrow import int64s, values_of
from tfrtool.features.coding import columns_of
from tfrtool.kernel.values import BYTES, Payload
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Behaviour, Resources, Stage
from tfrtool.stages.stats import StageStats

_ALL_CHARACTERS = r"(?s)\A.*\z"  # On text, RE2's dot matches only a well-formed UTF-8 character.


def _search(values: Any, pattern: str) -> Any:
    return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)


def _problem(pattern: str, type_: Any) -> str | None:
    """Why RE2 refuses the pattern for values of this Arrow type, or None if it does not."""
    try:
        _search(pa.array([""], type_), pattern)
    except pa.ArrowInvalid as error:
        return str(error)
    return None


class Grep(Stage):
    """Keeps the elements in which any bytes value, of any feature, has a match for an RE2 pattern.

    A value that is valid UTF-8 is searched as text, and any other value byte by byte. In a record that is not an
    Example or SequenceExample, the whole payload is searched. The stage holds one chunk at a time.
    """

    behaviour = Behaviour.FILTER
    reads = None
    resources = Resources(preferred_chunk_bytes=1 << 22)

    def __init__(self, pattern: str) -> None:
        if problem := _problem(pattern, pa.large_string()):
            raise UsageError(f"grep: {problem}")
        self.pattern, self.label = pattern, f"grep {pattern}"
        self.fits_bytes = not _problem(pattern, pa.large_binary())  # A pattern such as \x{100} has no meaning there.

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        matched, is_raw = np.zeros(len(chunk.frames), bool), np.zeros(len(chunk.frames), bool)
        if chunk.payload not in (Payload.EXAMPLE, Payload.SEQUENCE):
            is_raw = np.frombuffer(kernel.classify(chunk.frames, chunk.payload)[0], np.uint8) == Payload.RAW
        parsed, parsed_rows = chunk, np.flatnonzero(~is_raw)
        if is_raw.any():
            payloads = kernel.unframe(kernel.gather([chunk.frames], np.flatnonzero(is_raw)), b"")
            buffers = [None, pa.py_buffer(np.asarray(payloads.offsets)), pa.py_buffer(payloads.data)]
            matched[is_raw] = self._matches(pa.Array.from_buffers(pa.large_binary(), len(payloads), buffers))
            parsed = chunk.replace(groups=(), keys=None).take(parsed_rows)
        for column in columns_of(parsed):
            if column.kind == BYTES:
                bounds = int64s(column.offsets)
                if column.steps is not None:
                    bounds = bounds[int64s(column.steps)]
                owners = bounds.searchsorted(np.flatnonzero(self._matches(values_of(column))), "right") - 1
                matched[parsed_rows[int64s(column.rows)[owners]]] = True
        if chunk.groups:
            matched = np.logical_or.reduceat(matched, chunk.record_bounds()[:-1])
        return chunk.take(np.flatnonzero(matched))

    def _matches(self, values: Any) -> Any:
        """Return a mask of the values, in an Arrow array of binary, that have a match."""
        try:
            return _search(values.cast(pa.large_string()), self.pattern)
        except pa.ArrowInvalid:  # Some value is not UTF-8.
            as_text = values.view(pa.large_string())
        is_binary = ~_search(as_text, _ALL_CHARACTERS) & self.fits_bytes
        matched = np.empty(len(values), bool)
        matched[is_binary] = _search(values.filter(is_binary), self.pattern)
        matched[~is_binary] = _search(as_text.filter(~is_binary), self.pattern)
        return matched
