"""The entry point of the `tfrtool` command.

To make short jobs faster, it turns garbage collection off during imports, and skips Python's clean-up at exit where
that is safe.
"""

import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    gc.disable()
    from tfrtool.cli.main import exit_code

    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    code = exit_code()
    if sys.modules.keys() & {"multiprocessing", "fsspec", "ray"}:  # These need their exit handlers to run.
        sys.exit(code)
    with suppress(OSError, AttributeError):
        sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    main()
