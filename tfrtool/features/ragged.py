"""Lists of lists in NumPy: values end to end, and offsets into them."""

from typing import Any

import numpy as np


def offsets_of(counts: Any) -> Any:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranks_in(offsets: Any) -> Any:
    """For each member of the groups with these offsets, its position in its group."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
