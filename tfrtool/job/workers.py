"""Worker processes that run users' Python functions, which the GIL would keep from running in parallel on threads."""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from tfrtool.job import OUR_ENVIRONMENT

R = TypeVar("R")


def _initialise_worker(parent_pipe: Any) -> None:
    """Set up a new worker's signals, environment and standard streams, and make it exit when `parent_pipe` closes."""

    def exit_with_parent() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    for name, _ in OUR_ENVIRONMENT.items() & os.environ.items():
        del os.environ[name]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A subprocess of the user's function must not consume piped input.
    os.dup2(2, 1)  # What the user's function prints, even from C code, must not mix with the output records.
    sys.stdout = sys.stderr
    threading.Thread(target=exit_with_parent, daemon=True).start()


def can_start() -> bool:
    """Whether this process can start worker processes.

    A daemon process, such as a data loader's worker, may not have children. A script read from standard input can't be
    imported again by a worker.
    """
    script = getattr(sys.modules["__main__"], "__file__", None)
    return not multiprocessing.current_process().daemon and script != "<stdin>"


class Workers:
    """A pool of worker processes, used as a context manager. The workers exit when the parent does, even if it is
    killed.

    Workers are spawned, not forked, because forking is unsafe while threads are running.
    """

    def __init__(self, count: int) -> None:
        self._start_method_was_unset = multiprocessing.get_start_method(allow_none=True) is None
        context = multiprocessing.get_context("spawn")
        self._worker_end, self._parent_end = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(count, context, _initialise_worker, (self._worker_end,))

    def submit(self, work: Callable[..., R], *arguments: Any) -> Future[R]:
        if not hasattr(signal, "pthread_sigmask"):
            return self._pool.submit(work, *arguments)
        # A worker that starts now inherits the signal mask, so Ctrl-C can't reach it before `_initialise_worker` runs.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return self._pool.submit(work, *arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            if failure:
                self._parent_end.close()
            self._pool.shutdown(cancel_futures=True)
        finally:
            self._parent_end.close()
            self._worker_end.close()
            # Spawning sets the global start method, which the caller may still want to choose.
            if self._start_method_was_unset:
                multiprocessing.set_start_method(None, force=True)
