"""The Ray engine. Each task is the local engine on a part of the job; Ray schedules, retries and moves data."""

import os
from importlib.util import find_spec

from tfrtool.errors import UsageError
from tfrtool.job import Options


def is_asked(options: Options) -> bool:
    """Call it before importing this package's modules: Ray reads these settings as it is imported."""
    if options.engine != "ray":
        return False
    if not find_spec("ray"):
        raise UsageError("--engine ray needs Ray; run `pip install 'tfrtool[ray]'`")
    if (options.address or "").startswith("ray://"):
        raise UsageError("Ray Client (ray://) can't stream a task's results; run on a node, with --address HEAD:6379")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not options.address:  # Despite its name, this keeps a Ray that we start on loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    return True
