"""Worker processes that run users' Python functions, which the GIL would keep from running in parallel on threads.

Each worker has a pipe of its own. `concurrent.futures` is not used, because its workers share one pipe for results: if
one dies in the middle of a result, the pool waits for the rest for ever. Here, the dead worker's pipe just ends.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from tfrtool.errors import Error
from tfrtool.job import OUR_ENVIRONMENT
from tfrtool.job.signals import signals_deferred

R = TypeVar("R")

GRACE_SECONDS = 2.0  # How long workers may take to exit when a job needs no more of their results, as after `-n`.
_STOP = b""


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _initialise_worker(pipe: Any) -> None:
    """Set up a new worker's signals, environment and standard streams, and make it exit when its parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    for name, _ in OUR_ENVIRONMENT.items() & os.environ.items():
        del os.environ[name]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A subprocess of the user's function must not consume piped input.
    os.dup2(2, 1)  # What the user's function prints, even from C code, must not mix with the output records.
    sys.stdout = sys.stderr
    if hasattr(os, "register_at_fork"):  # A process that the function starts must not keep the pipe open after us.
        os.set_inheritable(pipe.fileno(), False)
        os.register_at_fork(after_in_child=pipe.close)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _serve(pipe: Any) -> None:
    """A worker's main loop: receive a task, and send back its result or its exception."""
    _initialise_worker(pipe)
    with suppress(EOFError, OSError):  # The parent has gone.
        while (task := pipe.recv_bytes()) != _STOP:
            try:
                work, arguments = pickle.loads(task)
                reply = pickle.dumps((work(*arguments), None), protocol=5)
            except BaseException as error:
                if not isinstance(error, Error):
                    error.add_note(f"In a worker process:\n{traceback.format_exc()}")
                reply = pickle.dumps((None, error))
            pipe.send_bytes(reply)


def can_start() -> bool:
    """Whether this process can start worker processes.

    A daemon process, such as a data loader's worker, may not have children. A script read from standard input can't be
    imported again by a worker.
    """
    script = getattr(sys.modules["__main__"], "__file__", None)
    return not multiprocessing.current_process().daemon and script != "<stdin>"


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A process that starts in this block inherits the signal mask, so Ctrl-C can't reach it while it starts."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Starting this helper process unblocks the signal, so it must come first.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Workers:
    """A pool of up to `count` worker processes, used as a context manager from one thread.

    Workers start as they are needed. They are spawned, not forked, because forking is unsafe while threads are running.
    They exit when the parent does, even if it is killed.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._start_method_was_unset = multiprocessing.get_start_method(allow_none=True) is None
        self._processes: list[Any] = []
        self._tasks: SimpleQueue[tuple[Future[Any], bytes] | None] = SimpleQueue()  # None tells a worker to stop.
        self._unfinished: set[Future[Any]] = set()

    def submit(self, work: Callable[..., R], *arguments: Any) -> Future[R]:
        future: Future[R] = Future()
        self._tasks.put((future, pickle.dumps((work, arguments), protocol=5)))
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if len(self._processes) < min(self._count, len(self._unfinished)):
            self._start_worker()
        return future

    def _start_worker(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        # A worker whose start is interrupted would be unknown to us, and would print a traceback of its own.
        with theirs, signals_deferred(), _ctrl_c_blocked():
            process.start()
            self._processes.append(process)
            # At exit, multiprocessing waits for the processes on this list, and one that serves an iterator that was
            # never finished would not end. A forked child would also take them for its own.
            multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]
            threading.Thread(target=self._feed, args=(ours,), daemon=True).start()

    def _feed(self, pipe: Any) -> None:
        """Send tasks to one worker, one at a time, and complete their futures with its replies."""
        with pipe:
            while queued := self._tasks.get():
                future, task = queued
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(_call(pipe, task))
                    except BaseException as error:
                        future.set_exception(error)
                del queued, future, task  # Don't hold on to a large result while waiting.
            with suppress(OSError):
                pipe.send_bytes(_STOP)

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        """Let the workers exit by themselves, so that their files are flushed. After a failure, kill them."""
        deadline = time.monotonic() + GRACE_SECONDS if self._unfinished else None
        try:
            for _ in self._processes:
                self._tasks.put(None)
            if not failure:
                for process in self._processes:
                    process.join(deadline and max(0, deadline - time.monotonic()))
        finally:
            for process in self._processes:
                process.kill()
            for process in self._processes:
                process.join()
            # Spawning sets the global start method, which the caller may still want to choose.
            if self._start_method_was_unset:
                multiprocessing.set_start_method(None, force=True)


def _call(pipe: Any, task: bytes) -> Any:
    try:
        pipe.send_bytes(task)
        reply = pipe.recv_bytes()
    except (EOFError, OSError):
        raise Error("a worker process died: its function crashed, exited, or ran out of memory") from None
    result, error = pickle.loads(reply)
    if error:
        raise error
    return result
