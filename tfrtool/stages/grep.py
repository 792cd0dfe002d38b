"""The stage that keeps the records in which some bytes value matches a regular expression."""

import numpy as np
import pyarrow as pa

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.engine.version_event import filtered
from tfrtool.errors import UsageError
from tfrtool.features.arrow import values_of
from tfrtool.features.columns import columns_of
from tfrtool.features.searching import Pattern, pattern_problem
from tfrtool.kernel.values import BYTES, Payload, uint8s


class Grep(Stage):
    """Keeps the elements in which any bytes value, of any feature, has a match for an RE2 pattern.

    A value that is valid UTF-8 is searched as text, and any other value byte by byte. In a record that is not an
    Example or SequenceExample, the whole payload is searched. The stage holds one chunk at a time.
    """

    mode = Mode.FILTER
    reads = None
    resources = Resources(preferred_chunk_bytes=1 << 22)

    def __init__(self, pattern: str) -> None:
        if problem := pattern_problem(pattern):
            raise UsageError(f"grep: {problem}")
        self.pattern, self.label = Pattern(pattern), f"grep {pattern}"

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        matched, is_raw = np.zeros(len(chunk.frames), bool), np.zeros(len(chunk.frames), bool)
        if chunk.payload not in (Payload.EXAMPLE, Payload.SEQUENCE):
            is_raw = uint8s(kernel.classify(chunk.frames, chunk.payload)[0]) == Payload.RAW
        parsed, parsed_rows = chunk, np.flatnonzero(~is_raw)
        if is_raw.any():
            payloads = kernel.unframe(kernel.gather([chunk.frames], np.flatnonzero(is_raw)), b"")
            buffers = [None, pa.py_buffer(np.asarray(payloads.offsets)), pa.py_buffer(payloads.data)]
            matched[is_raw] = self.pattern.matches(pa.Array.from_buffers(pa.large_binary(), len(payloads), buffers))
            parsed = chunk.replace(groups=(), keys=None).take(parsed_rows)
        for column in columns_of(parsed):
            if column.kind == BYTES:
                values = np.flatnonzero(self.pattern.matches(values_of(column)))
                owners = column.record_offsets.searchsorted(values, "right") - 1
                matched[parsed_rows[column.row_array[owners]]] = True
        if chunk.groups:
            matched = np.logical_or.reduceat(matched, chunk.record_bounds()[:-1])
        return filtered(chunk, matched, self)
