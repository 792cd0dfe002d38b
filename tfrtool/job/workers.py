"""Processes for users' Python functions, which threads would not speed up."""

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


def _start(lifeline: Any) -> None:
    def leave_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    for name, _ in OUR_ENVIRONMENT.items() & os.environ.items():
        del os.environ[name]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A program that a function starts must not eat piped input.
    os.dup2(2, 1)  # What a function prints must not land in the data, even from C.
    sys.stdout = sys.stderr
    threading.Thread(target=leave_with_parent, daemon=True).start()


def can_start() -> bool:
    """A daemon, such as a data loader's worker, may have no children, and a script on standard input no copies."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    return not multiprocessing.current_process().daemon and script != "<stdin>"


class Workers:
    """Spawned, never forked: threads are running. They end with the parent, however it ends."""

    def __init__(self, count: int) -> None:
        self._was_unset = multiprocessing.get_start_method(allow_none=True) is None
        context = multiprocessing.get_context("spawn")
        self._their_end, self._lifeline = context.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(count, context, _start, (self._their_end,))

    def submit(self, work: Callable[..., R], *arguments: Any) -> Future[R]:
        if not hasattr(signal, "pthread_sigmask"):
            return self._pool.submit(work, *arguments)
        # A worker that starts now inherits the mask, and so is deaf to Ctrl-C before `_start` runs.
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
                self._lifeline.close()
            self._pool.shutdown(cancel_futures=True)
        finally:
            self._lifeline.close()
            self._their_end.close()
            if self._was_unset:  # Spawning fixes the default, which the caller may yet want to choose.
                multiprocessing.set_start_method(None, force=True)
