"""Keeps a forked child process away from the jobs that were running in its parent.

The child shares the parent's open files and worker processes, but has none of its threads. Going on with a job there
would hang, or move the parent's position in a file, and cleaning the job up would stop the parent's workers.
"""

import os
from collections.abc import Generator
from typing import Any, TypeVar
from weakref import WeakSet

from tfrtool.errors import UsageError

T = TypeVar("T")

_running: WeakSet[Generator[Any]] = WeakSet()
_forks = 0  # How many forks lie between the first process and this one. It is quicker to read than the process ID.


def _after_fork_in_child() -> None:
    global _forks
    _forks += 1
    for generator in _running:
        import ctypes

        # Python closes a generator when it is freed, even at exit. A reference that is never released prevents that.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(generator))
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)


def only_in_this_process(items: Generator[T]) -> Generator[T]:
    """Yield the items. If the process forks after the first, the child gets an error in place of the next one."""
    forks_at_start = _forks
    _running.add(items)
    try:
        for item in items:
            yield item
            if _forks != forks_at_start:
                raise UsageError(
                    "this iterator was started before the process forked, and can't go on in the child; "
                    "pass the dataset to the child, and iterate over it there"
                )
    finally:
        if _forks == forks_at_start:
            items.close()
