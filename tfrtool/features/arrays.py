"""NumPy arrays as features."""

from typing import Any

import numpy as np

from tfrtool.errors import UsageError
from tfrtool.kernel.values import FLOAT, INT64, Column


def number_type(name: str) -> Any:
    """Little-endian unless it says otherwise, as `>i4` does. `float` is the float32 of a feature."""
    try:
        type_ = np.dtype("float32" if name.lower() == "float" else name if len(name) < 4 else name.lower())
    except (TypeError, ValueError, SyntaxError):
        type_ = None
    if type_ is None or type_.kind not in "fiub":
        raise UsageError(f"{name!r} is not one of NumPy's number types, such as uint8, float32 or >i4")
    return type_ if type_.byteorder == ">" else type_.newbyteorder("<")


def number_column(name: str, values: Any, rows: Any, offsets: Any) -> Column:
    """Raises an OverflowError with a position among the offsets, and a message."""
    for at in np.flatnonzero(values >= 2**63)[:1] if values.dtype.kind == "u" and values.itemsize == 8 else ():
        raise OverflowError(int(offsets.searchsorted(at, "right")) - 1, f"{name!r} has an integer past int64")
    kind = FLOAT if values.dtype.kind == "f" else INT64
    with np.errstate(over="ignore"):
        return Column(
            name, kind, rows, offsets, np.ascontiguousarray(values, np.float32 if kind == FLOAT else np.int64)
        )
