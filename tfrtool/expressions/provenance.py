"""The values of `_record`, `_file` and `_bytes`, the names in an expression that describe a record itself.

They also work on raw records. A window or batch has the `_record` and `_file` of its first record.
"""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool.chunks.chunk import RECORD_BITS, Chunk
from tfrtool.features.arrow import lists
from tfrtool.kernel.values import OVERHEAD
from tfrtool.redaction import redacted


def described(name: str, records: Chunk) -> Any:
    """Return one of those values for each record of a chunk, as if it were a feature: a list of one value."""
    if name == "_bytes":
        values = pa.array(np.diff(np.asarray(records.frames.offsets, np.int64)) - OVERHEAD)
    else:
        ids = records.element_origins().array(np.int64)[1::3]
        values = pa.array(ids & ((1 << RECORD_BITS) - 1))
        if name == "_file":
            files = pa.array(ids >> RECORD_BITS).dictionary_encode()
            paths = [os.fsencode(redacted(records.paths[number])) for number in files.dictionary.to_pylist()]
            values = pa.array(paths, pa.large_binary()).take(files.indices)
    return lists(np.arange(len(records) + 1), values)
