"""The connection to Ray: starting it, starting tasks on it, and stopping those if the job fails."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import Any
from unittest.mock import patch

import ray
from ray import cloudpickle

from tfrtool.errors import Error, NetworkError
from tfrtool.job import Options

RETRIES = 3  # How often a task is run again after its worker has died, or its store has been unreachable.
STOP_SECONDS = 10  # After a failure, the remaining tasks are killed once none has stopped for this long.

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@cache
def remote(function: Callable[..., Any]) -> Any:
    options: dict[str, Any] = {"max_retries": RETRIES, "retry_exceptions": [NetworkError]}
    return ray.remote(**options)(function)


def cores() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 1)))


class _StopMark:
    """An actor that does nothing. A job creates one, under the name that its tasks watch for, to make them stop."""


class Tasks:
    """Starts the tasks that read or write files, and remembers them until `done`, so that they can be stopped."""

    def __init__(self) -> None:
        self.stop_name = f"tfrtool-stop-{os.urandom(8).hex()}"
        self._unfinished: set[Any] = set()

    def start(self, function: Callable[..., Any], *arguments: Any, **ray_options: Any) -> Any:
        ref = remote(function).options(**ray_options).remote(*arguments)
        self._unfinished.add(ref)
        return ref

    def done(self, ref: Any) -> None:
        """Forget a task that has ended, so that Ray can free its result."""
        self._unfinished.discard(ref)

    def stop(self) -> None:
        """Ask the other tasks to stop, and wait until they have. Kill those that don't, such as in a slow function.

        `ray.cancel` is only the last resort, because it can crash the driver if its task ends at the same moment.
        """
        refs = [ref.completed() if isinstance(ref, ray.ObjectRefGenerator) else ref for ref in self._unfinished]
        if not (refs := _still_running(refs, 0)):
            return
        mark: Any = ray.remote(_StopMark).options(name=self.stop_name, num_cpus=0).remote()
        while len(left := _still_running(refs, STOP_SECONDS)) not in (0, len(refs)):
            refs = left
        for ref in left:
            ray.cancel(ref, force=True)
        _still_running(left, STOP_SECONDS)
        ray.kill(mark)


def _still_running(refs: list[Any], seconds: float) -> list[Any]:
    """Wait up to this long for the tasks to end, and return those that have not."""
    return ray.wait(refs, num_returns=len(refs), timeout=seconds, fetch_local=False)[1] if refs else []


def copied(result: Any) -> Any:
    """Copy a task's result that must outlive the connection.

    The arrays in a large result are views of Ray's shared memory, which is reused once the connection has closed.
    """
    return cloudpickle.loads(cloudpickle.dumps(result))  # type: ignore[no-untyped-call]


@contextmanager
def connected(options: Options) -> Iterator[Tasks]:
    """Context manager that connects to Ray, and turns Ray's exceptions into tfrtool's.

    If the calling program had already started Ray, that connection is used and left open. Either way, no task is still
    running when the block has ended.
    """
    is_ours, tasks = not ray.is_initialized(), Tasks()
    try:
        if is_ours:
            _start(options)
        yield tasks
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, Error | MemoryError):
            raise error.cause from None
        raise Error(f"a Ray task failed: {error.cause!r}") from None
    except ray.exceptions.RayError as error:
        raise Error(f"Ray gave up on a task: {str(error).splitlines()[0]}") from None
    finally:
        try:
            tasks.stop()
        finally:
            if is_ours:
                ray.shutdown()


def _start(options: Options) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        # Workers' output would be printed on standard output, among the data.
        with redirect_stdout(None):
            if options.address:
                ray.init(options.address, **_QUIET)
            else:
                _start_on_this_machine(options.jobs)
    except (OSError, ValueError, RuntimeError) as error:
        raise Error(f"can't {'reach' if options.address else 'start'} Ray: {str(error).splitlines()[0]}") from None
    if signal.getsignal(signal.SIGTERM) is not handler:  # Ray's would exit without our clean-up.
        signal.signal(signal.SIGTERM, handler)


def _start_on_this_machine(cores: int | None) -> None:
    """Start a Ray that makes no request to any other machine.

    Ray's dashboard process asks the clouds' metadata services where it runs, even when the dashboard and usage reports
    are both turned off. No setting prevents that, and tasks don't need the process, so the method that starts it is
    replaced during `ray.init`. Ray also asks Google's service about a TPU, unless it is told there is none.
    """
    with patch("ray._private.node.Node.start_api_server"):
        ray.init("local", num_cpus=cores, resources={"TPU": 0}, include_dashboard=False, **_QUIET)
