"""Protects a short piece of work from being interrupted halfway."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Delay SIGINT (Ctrl-C), SIGTERM and SIGHUP until the block ends, and then deliver the first that arrived."""
    arrived: list[int] = []
    handlers = {}
    with suppress(ValueError):  # Raised on other threads than the main one, which signals don't interrupt anyway.
        for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if number not in handlers and signal.getsignal(number) is not None:
                handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])
