"""The program. It spares a short job what Python spends on collecting garbage as it starts and ends."""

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
    if sys.modules.keys() & {"multiprocessing", "fsspec", "ray"}:  # These have work to do on the way out.
        sys.exit(code)
    with suppress(OSError, AttributeError):
        sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    main()
