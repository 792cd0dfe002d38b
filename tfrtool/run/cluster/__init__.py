"""Runs jobs on a Ray cluster.

The `driver` divides the inputs into `shares`, and takes them through the stages as a `flow`. Each share becomes a Ray
`task`, which runs the local engine. Where a stage needs other partitions, tasks put `blocks` of elements in Ray's
object store, and `exchange` moves the elements between blocks. At the end, the driver merges the tasks' summaries in
order, or one task writes each file. Ray schedules and retries the tasks, and rebuilds lost blocks.
"""

import os

from tfrtool.errors import UsageError
from tfrtool.extras import install_command
from tfrtool.job import Options


def is_asked(options: Options) -> bool:
    """Whether the options ask for Ray. If so, check that it is installed, and set its environment variables.

    Call this before importing the other modules here, because Ray reads those variables when it is imported.
    """
    if options.engine != "ray":
        return False
    from importlib.util import find_spec

    if not find_spec("ray"):
        raise UsageError(f"--engine ray needs Ray; run `{install_command('ray')}`")
    if (options.address or "").startswith("ray://"):
        raise UsageError("Ray Client (ray://) can't stream a task's results; run on a node, with --address HEAD:6379")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")  # Only the first task to fail is reported.
    if not options.address:  # Despite its name, this keeps a Ray that we start on loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    return True
