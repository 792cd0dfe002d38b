"""Protects a short piece of work from being interrupted halfway."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# The signals besides Ctrl-C that ask a program to end. Windows has no SIGHUP, and sends SIGBREAK for Ctrl-Break.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Delay SIGINT (Ctrl-C) and `ENDING_SIGNALS` until the block ends, and then deliver the first that arrived."""
    arrived: list[int] = []
    handlers = {}
    with suppress(ValueError):  # Raised on other threads than the main one, which signals don't interrupt anyway.
        for number in (signal.SIGINT, *ENDING_SIGNALS):
            if signal.getsignal(number) is not None:
                handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])
