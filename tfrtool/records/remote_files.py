"""File objects for reading and writing remote objects. They convert the storage libraries' exceptions to OSError."""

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
FIRST_RANGE, LARGEST_RANGE, RANGES_AHEAD = 5 << 18, 1 << 22, 12  # All open objects share the RANGES_AHEAD requests.
PART_BYTES = 1 << 23


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS)


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Convert any exception in the block to an OSError whose message has no credentials.

    Each storage library has its own exception types, and some include the URL, with its secrets, in the message.
    """
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__  # fsspec's HTTP file system reports every failure as FileNotFoundError.
        is_absent = not type(cause).__module__.startswith("aiohttp") or getattr(cause, "status", 0) == 404
        if is_absent:
            raise FileNotFoundError(errno.ENOENT, "No such object") from None
        raise OSError(errno.EIO, cause_of(cause)) from None
    except PermissionError as error:
        raise PermissionError(errno.EACCES, cause_of(error)) from None
    except Exception as error:
        raise OSError(errno.EIO, cause_of(error)) from None


def cause_of(error: BaseException | None) -> str:
    """Return the first line of an exception's message, shortened and without the credentials in any URLs."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redacted(str(text).splitlines()[0])[:300]


class RangeReader(io.RawIOBase):
    """A seekable file that reads a remote object through range requests, made with `fetch(start, end)`.

    With `is_ahead`, ranges are fetched before they are needed, and they grow in size and number while reading is
    sequential. A seek resets that. Without it, only the requested bytes are fetched.
    """

    open_count = 0

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, is_ahead: bool) -> None:
        self._fetch, self._size, self._is_ahead = fetch, size, is_ahead
        self._ready = memoryview(b"")
        self._pending: deque[Future[bytes]] = deque()
        self._position = self._requested_up_to = self._sequential_reads = 0
        RangeReader.open_count += 1

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position != self._position:
            self._discard_prefetched()
            self._position = self._requested_up_to = position
        return position

    def _discard_prefetched(self) -> None:
        while self._pending:
            self._pending.pop().cancel()
        self._ready, self._sequential_reads = memoryview(b""), 0

    def readinto(self, buffer: Any) -> int:
        if not self._ready and len(buffer):
            depth = min(self._sequential_reads, RANGES_AHEAD // max(1, RangeReader.open_count)) if self._is_ahead else 1
            while len(self._pending) < max(1, depth) and self._requested_up_to < self._size:
                length = (
                    min(FIRST_RANGE * max(1, self._sequential_reads), LARGEST_RANGE) if self._is_ahead else len(buffer)
                )
                start, self._requested_up_to = self._requested_up_to, min(self._requested_up_to + length, self._size)
                self._pending.append(pool().submit(self._fetch, start, self._requested_up_to))
            self._ready = memoryview(self._pending.popleft().result() if self._pending else b"")
            self._sequential_reads += 1
        count = min(len(buffer), len(self._ready))
        memoryview(buffer).cast("B")[:count], self._ready = self._ready[:count], self._ready[count:]
        self._position += count
        return count

    def close(self) -> None:
        if not self.closed:
            RangeReader.open_count -= 1
        self._discard_prefetched()
        super().close()


class FsspecFile(io.RawIOBase):
    """Wraps an fsspec file so that it raises only OSError. Used for uploads, and for downloads without ranges."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def readinto(self, buffer: Any) -> int:
        with as_os_errors():
            data = self.file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with as_os_errors():
            if hasattr(self.file, "blocksize"):  # S3 allows at most 10,000 parts, so parts grow with the object.
                self.file.blocksize = max(PART_BYTES, self.file.tell() // 500)
            self.file.write(data)
        return len(data)

    def close(self) -> None:
        with as_os_errors():
            self.file.close()
