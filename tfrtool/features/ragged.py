"""NumPy functions for lists of lists that are stored as one flat array of values and an array of offsets into it."""

from typing import Any

import numpy as np


def offsets_of(counts: Any) -> Any:
    """Convert list lengths to offsets: `[2, 3]` gives `[0, 2, 5]`."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def ranks_in(offsets: Any) -> Any:
    """Return each item's position within its own list: the offsets `[0, 2, 5]` give `[0, 1, 0, 1, 2]`."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
