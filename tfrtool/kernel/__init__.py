"""The per-byte work, one call a chunk.

The native extension is used where it was built. `twin` defines and documents the same functions in Python,
and is used elsewhere, or with TFRTOOL_KERNEL=python.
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
