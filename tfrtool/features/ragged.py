"""Lists of lists in NumPy: values end to end, and offsets into them."""

from typing import Any

import numpy as np


def offsets_of(counts: Any) -> Any:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranks_in(offsets: Any) -> Any:
    """For each member of the groups with these offsets, its position in its group."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
