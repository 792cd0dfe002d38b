"""Protects a short piece of work from being interrupted halfway."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# The signals besides Ctrl-C that ask a program to end. Windows has no SIGHUP, and sends SIGBREAK for Ctrl-Break.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]

_arrived: list[int] = []  # The signals that `signals_deferred` is holding back.


def is_signal_waiting() -> bool:
    """Whether a signal is being delayed, so that slow work in the protected block should give up."""
    return bool(_arrived)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Delay SIGINT (Ctrl-C) and `ENDING_SIGNALS` until the block ends, and then deliver the first that arrived."""
    handlers = {}
    with suppress(ValueError):  # Raised on other threads than the main one, which signals don't interrupt anyway.
        for number in (signal.SIGINT, *ENDING_SIGNALS):
            if signal.getsignal(number) is not None:
                handlers[number] = signal.signal(number, lambda number, _: _arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if handlers and _arrived:
            first = _arrived[0]
            _arrived.clear()
            signal.raise_signal(first)
