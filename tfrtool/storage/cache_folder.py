"""The folder of a cache, and the processes that use it. `cache.Cache` is the caller.

    lock                      Held while anything here is decided, and never while a file is written
    tally                     The bytes that the cache takes, or more. It saves adding them up for each write
    HASH.shard, HASH.file     The finished files. Their access times say when they were last asked for
    users/ID/                 One for each process that uses the cache
        alive                 Locked for as long as that process lives
        HASH.shard.N.lease    An empty file, which keeps HASH.shard from being evicted, even before it is made
        HASH.shard.part       HASH.shard while it is written. Its size is the room that is reserved for it

A process may be killed at any moment: the next one finds its `alive` unlocked, and removes its leases and parts.
Files with any other names are left alone.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.util import Finalize

from tfrtool.errors import FileError
from tfrtool.storage.locks import FileLock

_NAME = r"[0-9a-f]{32}\.(?:shard|file)"
_FINISHED = re.compile(_NAME)
_OF_USER = re.compile(rf"{_NAME}\.(?:\d+\.lease|part)")
_USER = re.compile(r"[0-9a-f]{16}")
_TALLY_BYTES = 20


def _paths_in(folder: str, pattern: re.Pattern[str]) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder) if pattern.fullmatch(name)]


def remove(path: str) -> bool:
    """Remove a file if possible, and return whether it was. Windows can't while somebody has it open."""
    with suppress(OSError):
        os.unlink(path)
        return True
    return False


class CacheFolder:
    """One process's view of a cache's folder. A temporary one is removed by the last process that leaves it.

    Call the other methods inside `locked()`. Failures of the file system are raised as OSError.
    """

    def __init__(self, path: str, is_temporary: bool) -> None:
        self.path, self.is_temporary = path, is_temporary
        self._users = os.path.join(path, "users")
        self.own = ""  # This process's subfolder, once it has joined.
        self._alive: FileLock | None = None
        self._has_left = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, as one of its users. The folder is made if it is missing."""
        lock = self._lock()
        try:
            if not os.path.isdir(self.own):  # Somebody may have emptied the cache by hand.
                self._join()
            yield
        finally:
            lock.release()

    def _lock(self) -> FileLock:
        lock = FileLock(os.path.join(self.path, "lock"))
        while True:  # The last user may remove the folder at any point before we hold the lock.
            if self._has_left:
                raise FileError(f"can't use the cache in {self.path}: the program is ending")
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            with suppress(FileExistsError):
                os.mkdir(self.path, 0o700)
            with suppress(FileNotFoundError):
                self._require_own()
                if lock.acquire():
                    return lock

    def _require_own(self) -> None:
        """Anybody can make a name in the system's temporary folder, and so could read our files, or plant others."""
        status = os.lstat(self.path)
        is_private = not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
        if not stat.S_ISDIR(status.st_mode) or (self.is_temporary and not is_private):
            raise FileError(
                f"can't keep the cache in {self.path}: it is a link, or not a folder of yours alone; "
                "remove it, or name another place with cache=DIR"
            )

    def _join(self) -> None:
        self._require_own()  # Only now, with our lock in it, can the folder no longer be replaced.
        self._live_users()
        if self._alive:
            self._alive.release()
        else:
            Finalize(None, self.leave, exitpriority=0)  # Unlike `atexit`, this runs in a forked worker too.
        own = os.path.join(self._users, os.urandom(8).hex())
        os.mkdir(own)
        self._alive = FileLock(os.path.join(own, "alive"))
        self._alive.acquire()
        self.own = own

    def leave(self) -> None:
        """Stop using the folder for good. If it is temporary and nobody else uses it, remove it."""
        self._has_left = True
        lock = FileLock(os.path.join(self.path, "lock"))
        with suppress(OSError, FileError):
            self._require_own()
            if not lock.acquire():
                return
            try:
                if self._alive:
                    self._alive.release()
                if not self._live_users() and self.is_temporary:
                    for path in _paths_in(self.path, _FINISHED):
                        remove(path)
                    remove(os.path.join(self.path, "tally"))
                    os.rmdir(self._users)
                    lock.release_and_remove()
                    os.rmdir(self.path)
            finally:
                lock.release()

    def _live_users(self) -> list[str]:
        """The subfolders of the processes that use the cache. Those of ended processes are removed."""
        live = []
        os.makedirs(self._users, exist_ok=True)
        for folder in _paths_in(self._users, _USER):
            alive = FileLock(os.path.join(folder, "alive"))
            if not alive.acquire(waits=False):
                live.append(folder)
                continue
            for path in _paths_in(folder, _OF_USER):
                remove(path)
            alive.release_and_remove()
            with suppress(OSError):
                os.rmdir(folder)
        return live

    def is_being_made(self, name: str) -> bool:
        return any(os.path.exists(os.path.join(folder, f"{name}.part")) for folder in self._live_users())

    def read_tally(self) -> int | None:
        with suppress(FileNotFoundError, ValueError), open(os.path.join(self.path, "tally"), "rb") as file:
            return int(file.read())
        return None

    def write_tally(self, size: int) -> None:
        """Call this before a file grows, so that the tally is never too low."""
        with open(os.open(os.path.join(self.path, "tally"), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(b"%*d" % (_TALLY_BYTES, size))

    def survey(self) -> tuple[int, list[tuple[str, int]]]:
        """The bytes that the cache takes, and the path and size of each file that has no lease, in order of eviction.

        Shards go first, since they are large beside the work that they save. Then the least recently used goes first.
        """
        of_users = [path for folder in self._live_users() for path in _paths_in(folder, _OF_USER)]
        leased = {os.path.basename(path).rsplit(".", 2)[0] for path in of_users if path.endswith(".lease")}
        parts, finished = [path for path in of_users if path.endswith(".part")], _paths_in(self.path, _FINISHED)
        statuses = {}
        for path in parts + finished:
            with suppress(FileNotFoundError):  # A process removes its own parts without the lock.
                statuses[path] = os.stat(path)
        unleased = [path for path in finished if path in statuses and os.path.basename(path) not in leased]
        unleased.sort(key=lambda path: (not path.endswith(".shard"), statuses[path].st_atime_ns))
        used = _TALLY_BYTES + sum(status.st_size for status in statuses.values())
        return used, [(path, statuses[path].st_size) for path in unleased]
