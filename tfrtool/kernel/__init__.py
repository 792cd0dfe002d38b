"""The kernel: the functions that do tfrtool's byte-level work, such as checking CRCs and parsing records.

Each call handles a whole chunk (a batch of records, about 1 MB), so Python's cost for a call is not paid for each
record. `scan` finds the frames in bytes read from a file. Other functions take those frames and return columns, sort
keys, JSON, CSV, Python objects or new frames. The types that go in and out are in `values.py`.

Every function exists twice: in C++ in `native/`, and in Python in `reference/`, where it is documented. This package
exports the C++ versions, unless they are missing or TFRTOOL_KERNEL=python is set.

The functions read no files, leave their arguments unchanged, and can be called from several threads at once. Most of
the C++ versions release the GIL. A record that a function can't handle raises `KernelError`.
"""

import os
from typing import TYPE_CHECKING

_load_error: ImportError | None = None

if TYPE_CHECKING or os.environ.get("TFRTOOL_KERNEL") == "python":
    from tfrtool.kernel.reference import *  # noqa: F403
else:
    try:
        from tfrtool.kernel._native import *  # noqa: F403
    except ImportError as error:
        from tfrtool.kernel.reference import *  # noqa: F403

        _load_error = error


def why_not_native() -> str | None:
    """Say why the C++ versions are missing, and what to do. Return None if they are in use or were not wanted."""
    if _load_error is None:
        return None
    if not isinstance(_load_error, ModuleNotFoundError):
        return f"it can't be loaded: {_load_error}"
    report = os.path.join(os.path.dirname(__file__), "build-failure.txt")  # Written by setup.py.
    advice = "reinstall with a C++17 compiler and Python's headers"
    if not os.path.exists(report):
        return f"it was not built for this Python; {advice}"
    with open(report, encoding="utf-8") as lines:
        return f"its build failed with `{lines.readline().strip()}` (the output is in {report}); {advice}"
