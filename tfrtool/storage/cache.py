"""A cache of files on the local disk, which all of a user's processes on a machine share.

Each file is made by one process while the others wait, and gets its name only once it is whole. A `Lease` keeps a file
in the cache. To stay within its limit, the cache evicts files that have no lease. `cache_folder` has the layout.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import IO, Any

from tfrtool.arguments import wrong_type
from tfrtool.errors import UsageError, file_errors
from tfrtool.job.threads import stop_if_abandoned
from tfrtool.kernel.values import Buffer
from tfrtool.storage.cache_folder import CacheFolder, remove
from tfrtool.storage.urls import is_url
from tfrtool.wording import parse_size, size_text

_POLL_SECONDS = 0.02
_folders: dict[tuple[int, str], CacheFolder] = {}  # By process ID and path, since a forked child is another user.
_lease_numbers = itertools.count()


class CacheTooSmall(UsageError):
    """The files that are needed at the same time don't fit in the cache."""


def hash_of(key: Sequence[object]) -> str:
    """A name for a key of texts, numbers and tuples. It shows nothing of the key, which may hold credentials."""
    return blake2b(repr(tuple(key)).encode(), digest_size=16).hexdigest()


class Lease:
    """Keeps the file at `path` in the cache for as long as this object is referenced. It holds no open file.

    A copy in another process has only the path, and relies on the original.
    """

    def __init__(self, path: str, marker: str) -> None:
        self.path = path
        weakref.finalize(self, _remove_own, marker, os.getpid())


def _remove_own(path: str, process: int) -> None:
    if process == os.getpid():
        remove(path)


class Cache:
    """A cache in `folder`, of up to `size` bytes. It can be shared by threads, used after a fork, and pickled.

    Without a folder, it is a private one in the system's temporary folder, which is removed when the last process that
    used it ends. Without a size, it takes up to half of the room that the disk has for it. Nothing is made on the disk
    until the cache is used.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, size: int | str | None = None) -> None:
        if folder is not None and (not isinstance(folder, str | os.PathLike) or is_url(os.fspath(folder))):
            raise wrong_type("cache", "the path of a local folder", folder)
        self._parent = None if folder is None else os.path.abspath(os.path.expanduser(folder))
        self._size = None if size is None else parse_size(size)

    @property
    def is_kept(self) -> bool:
        """Whether the cache outlasts the run."""
        return self._parent is not None

    @property
    def path(self) -> str:
        """The cache's own folder."""
        name = f"tfrtool-cache-{os.getuid()}" if hasattr(os, "getuid") else "tfrtool-cache-0"
        if self._parent:  # A search for inputs leaves out a folder whose name starts with an underscore.
            return os.path.join(self._parent, f"_{name}")
        return os.path.join(tempfile.gettempdir(), f"{name}-{self._size or 'default'}")  # Each limit has its own.

    @contextmanager
    def _locked(self) -> Iterator[CacheFolder]:
        path = self.path
        folder = _folders.setdefault((os.getpid(), path), CacheFolder(path, is_temporary=not self._parent))
        with self._errors():
            is_new = not folder.own
            with folder.locked():
                if is_new:  # An earlier run may have had a higher limit.
                    self._evict(folder, 0)
                yield folder
            if is_new and folder.is_temporary:
                _remove_abandoned_beside(path)

    def _errors(self) -> Any:
        return file_errors("write", f"to the cache in {self.path} (cache=DIR names another place)")

    def join(self) -> None:
        """Become a user of the cache until this process ends, so that a temporary one outlasts its workers."""
        with self._locked():
            pass

    def lease(self, key: Sequence[object], is_shard: bool = False) -> Lease:
        """Lease the file that has this key, whether or not it has been made yet. Shards are the first to be evicted."""
        name = hash_of(key) + (".shard" if is_shard else ".file")
        with self._locked() as folder:
            marker = os.path.join(folder.own, f"{name}.{next(_lease_numbers)}.lease")
            open(marker, "xb").close()
            return Lease(os.path.join(folder.path, name), marker)

    def file(self, key: Sequence[object] | None, make: Callable[[CacheWriter], object]) -> Lease:
        """Lease the file that has this key. If nobody has made it yet, `make` is called to write it.

        The key must change whenever the content would. With a key of None, the file is made for this caller alone, and
        is removed with the lease. `make` may use the cache for other keys.
        """
        if key is not None:
            self.fill(lease := self.lease(key), make)
            return lease
        with self._locked() as folder:
            part = os.path.join(folder.own, f"{os.urandom(16).hex()}.file.part")
            lease, file = Lease(part, part), open(part, "xb", 0)  # noqa: SIM115
        self._write(file, make)
        return lease

    def fill(
        self, lease: Lease, make: Callable[[CacheWriter], object], waits: bool = True, patience: float = 0
    ) -> bool:
        """Have `make` write a leased file, unless it exists. Return whether it exists then.

        If another thread or process is making the file, wait for that, or without `waits` return False. If leased files
        leave no room for it, wait up to `patience` seconds for some to be released.
        """
        name = os.path.basename(lease.path)
        while True:
            with self._locked() as folder:
                with suppress(FileNotFoundError):
                    os.utime(lease.path, ns=(time.time_ns(), os.stat(lease.path).st_mtime_ns))
                    return True
                if not folder.is_being_made(name):
                    file = open(os.path.join(folder.own, f"{name}.part"), "xb", 0)  # noqa: SIM115
                    break
            if not waits:
                return False
            stop_if_abandoned()
            time.sleep(_POLL_SECONDS)
        self._write(file, make, patience)
        with _removed_on_failure(file.name), self._locked():
            os.replace(file.name, lease.path)
        return True

    def _write(self, file: IO[bytes], make: Callable[[CacheWriter], object], patience: float = 0) -> None:
        with _removed_on_failure(file.name), file:
            make(CacheWriter(self, file, patience))
            with self._errors():
                file.truncate()
                if self._parent:  # This cache outlasts a power cut, so a name must not reach the disk before its data.
                    os.fsync(file.fileno())

    def require_room(self, size: int, purpose: str) -> None:
        """Raise `CacheTooSmall` if the limit is below `size` bytes. `purpose` says what they are needed for."""
        if size > (limit := self.limit()):
            raise self._too_small(limit, size, purpose)

    def limit(self) -> int:
        """The most bytes that the cache may take."""
        with self._locked() as folder:
            return self._size or self._limit(folder.survey()[0])

    def _too_small(self, limit: int, needed: int, purpose: str) -> CacheTooSmall:
        enough = size_text(needed * 1.2).replace(" ", "")  # A file reserves a little more than it has written.
        place = "" if self._size else ", or cache=DIR on a larger disk"
        return CacheTooSmall(
            f"the cache may hold {size_text(limit)}, but it needs {size_text(needed)} {purpose}; "
            f'give cache_size="{enough}" or more{place}'
        )

    def _limit(self, used: int) -> int:
        return self._size or (shutil.disk_usage(self.path).free + used) // 2

    def _evict(self, folder: CacheFolder, wanted: int) -> tuple[int, int]:
        """Try to make room for `wanted` more bytes. Return the most that may then be in use, and the limit."""
        tally = folder.read_tally()
        if tally is not None and tally + wanted <= (limit := self._limit(tally)):
            return tally, limit
        used, unleased = folder.survey()
        limit = self._limit(used)
        for path, size in unleased:
            if used + wanted <= limit:
                break
            if remove(path):
                used -= size
        folder.write_tally(used)
        return used, limit

    def _grow(self, file: IO[bytes], reserved: int, needed: int) -> int:
        """Raise the room that is reserved for a file to at least `needed` bytes, and return it."""
        with self._locked() as folder:
            used, limit = self._evict(folder, needed - reserved)
            if (spare := limit - used - (needed - reserved)) < 0:
                raise self._too_small(limit, limit - spare, "at the least, for the files that are in use")
            granted = needed + min(needed // 8, spare // 2)  # So that few writes have to come here.
            folder.write_tally(used + granted - reserved)
            return file.truncate(granted)


class CacheWriter:
    """Writes a file of the cache from start to end. It raises `CacheTooSmall` before it would pass the limit."""

    def __init__(self, cache: Cache, file: IO[bytes], patience: float) -> None:
        self._cache, self._file, self._patience = cache, file, patience
        self._written = self._reserved = 0

    def write(self, data: Buffer) -> int:
        if not (size := memoryview(data).nbytes):
            return 0
        self._written += size
        self.reserve(self._written)
        rest = memoryview(data).cast("B")
        with self._cache._errors():
            while rest:
                rest = rest[self._file.write(rest) :]
        return size

    def reserve(self, size: int) -> None:
        """Make sure of room for a file of this size. Asking at the start saves asking again and again."""
        deadline = time.monotonic() + self._patience
        while size > self._reserved:
            try:
                self._reserved = self._cache._grow(self._file, self._reserved, size)
            except CacheTooSmall:
                if time.monotonic() >= deadline or size > self._cache.limit():
                    raise
                stop_if_abandoned()
                time.sleep(5 * _POLL_SECONDS)


@contextmanager
def _removed_on_failure(path: str) -> Iterator[None]:
    process = os.getpid()
    try:
        yield
    except BaseException:
        _remove_own(path, process)
        raise


def _remove_abandoned_beside(path: str) -> None:
    """Remove the temporary caches that killed runs with other limits have left."""
    parent, name = os.path.split(path)
    for other in os.listdir(parent):
        if other != name and re.fullmatch(rf"{name.rpartition('-')[0]}-(\d+|default)", other):
            CacheFolder(os.path.join(parent, other), is_temporary=True).leave()
