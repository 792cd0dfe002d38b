"""Locks on files, which the system releases when their process dies. They exclude other threads too."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, waits: bool) -> bool:
        while True:  # The mode that waits would give up after ten seconds.
            with suppress(PermissionError):
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                return True
            if not waits:
                return False
            time.sleep(0.002)

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int, waits: bool) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


_open_locks: set[FileLock] = set()


class FileLock:
    """An exclusive lock on the file at `path`, which is made if it is missing. A forked child does not inherit it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor: int | None = None

    def acquire(self, waits: bool = True) -> bool:
        """Take the lock. Return False if its last holder removed the file, or, without `waits`, if it is held."""
        self._descriptor = descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        _open_locks.add(self)
        try:
            if _lock(descriptor, waits) and os.fstat(descriptor).st_nlink:
                return True
        except BaseException:
            self._close()
            raise
        self._close()
        return False

    def release(self) -> None:
        if self._descriptor is not None:
            _unlock(self._descriptor)
            self._close()

    def release_and_remove(self) -> None:
        """Remove the file too. Windows removes only a file that nobody has open, which is just as safe."""
        if sys.platform == "win32":
            self.release()
        with suppress(OSError):
            os.unlink(self.path)
        self.release()

    def _close(self) -> None:
        _open_locks.discard(self)
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


def _close_inherited() -> None:
    """A child's copy of a descriptor would keep the lock held after its parent was killed."""
    for lock in list(_open_locks):
        lock._close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
