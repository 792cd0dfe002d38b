"""The kernel: the functions that do tfrtool's byte-level work, such as checking CRCs and parsing records.

Each call handles a whole chunk (a batch of records, about 1 MB), so Python's cost for a call is not paid for each
record. `scan` finds the frames in bytes read from a file. Other functions take those frames and return columns, sort
keys, JSON, CSV, Python objects or new frames. The types that go in and out are in `values.py`.

Every function exists twice: in C++ in `native/`, and in Python in `reference/`, where it is documented. This package
exports the C++ versions, unless they were not built or TFRTOOL_KERNEL=python is set.

The functions read no files, leave their arguments unchanged, and can be called from several threads at once. Most of
the C++ versions release the GIL. A record that a function can't handle raises `KernelError`.
"""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING or os.environ.get("TFRTOOL_KERNEL") == "python":
    from tfrtool.kernel.reference import *  # noqa: F403
else:
    try:
        from tfrtool.kernel._native import *  # noqa: F403
    except ModuleNotFoundError:
        from tfrtool.kernel.reference import *  # noqa: F403
