"""A remote object as a Python file that raises OSError alone."""

from __future__ import annotations

import errno
import io
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from tfrtool.wording import redacted

REQUESTS = 32
FIRST_RANGE, LARGEST_RANGE, RANGES_AHEAD = 5 << 18, 1 << 22, 12  # The last is shared among the open objects.
PART_BYTES = 1 << 23


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS)


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Each library has exceptions of its own, and some put the URL, with its secrets, in them."""
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__  # The web's file system reports every failure as this.
        is_absent = not type(cause).__module__.startswith("aiohttp") or getattr(cause, "status", 0) == 404
        raise (
            FileNotFoundError(errno.ENOENT, "No such object") if is_absent else OSError(errno.EIO, cause_of(cause))
        ) from None
    except PermissionError as error:
        raise PermissionError(errno.EACCES, cause_of(error)) from None
    except Exception as error:
        raise OSError(errno.EIO, cause_of(error)) from None


def cause_of(error: BaseException | None) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redacted(str(text).splitlines()[0])[:300]


class Ranges(io.RawIOBase):
    """An object, read in ranges that grow and are fetched ahead for as long as reading goes straight on."""

    open_count = 0

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, is_ahead: bool) -> None:
        self._fetch, self._size, self._is_ahead = fetch, size, is_ahead
        self._ready = memoryview(b"")
        self._pending: deque[Future[bytes]] = deque()
        self._position = self._asked = self._streak = 0
        Ranges.open_count += 1

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position != self._position:
            self._forget()
            self._position = self._asked = position
        return position

    def _forget(self) -> None:
        while self._pending:
            self._pending.pop().cancel()
        self._ready, self._streak = memoryview(b""), 0

    def readinto(self, buffer: Any) -> int:
        if not self._ready and len(buffer):
            depth = min(self._streak, RANGES_AHEAD // max(1, Ranges.open_count)) if self._is_ahead else 1
            while len(self._pending) < max(1, depth) and self._asked < self._size:
                length = min(FIRST_RANGE * max(1, self._streak), LARGEST_RANGE) if self._is_ahead else len(buffer)
                start, self._asked = self._asked, min(self._asked + length, self._size)
                self._pending.append(pool().submit(self._fetch, start, self._asked))
            self._ready = memoryview(self._pending.popleft().result() if self._pending else b"")
            self._streak += 1
        count = min(len(buffer), len(self._ready))
        memoryview(buffer).cast("B")[:count], self._ready = self._ready[:count], self._ready[count:]
        self._position += count
        return count

    def close(self) -> None:
        Ranges.open_count -= not self.closed
        self._forget()
        super().close()


class Guarded(io.RawIOBase):
    """An fsspec file that raises OSError alone: an upload, or a download that can't be had in ranges."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def readinto(self, buffer: Any) -> int:
        with as_os_errors():
            data = self.file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with as_os_errors():
            if hasattr(self.file, "blocksize"):  # S3 takes 10,000 parts, so they grow with the object.
                self.file.blocksize = max(PART_BYTES, self.file.tell() // 500)
            self.file.write(data)
        return len(data)

    def close(self) -> None:
        with as_os_errors():
            self.file.close()
