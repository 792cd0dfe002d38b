"""Object stores and web servers, through fsspec. docs/clusters.md says what is atomic there."""

from __future__ import annotations

import datetime
import errno
import io
import os
import string
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

from tfrtool.errors import UsageError
from tfrtool.job.threads import in_order
from tfrtool.records.storage import Facts, Storage, is_hidden
from tfrtool.wording import redacted

T = TypeVar("T")
R = TypeVar("R")

REQUESTS, ATTEMPTS = 32, 4
FIRST_RANGE, LARGEST_RANGE, RANGES_AHEAD = 5 << 18, 1 << 22, 12  # The last is shared among the open objects.
PART_BYTES = 1 << 23

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_VERSIONS = ("generation", "ETag", "etag", "Last-Modified", "mtime", "created")
_TIMES = ("LastModified", "updated", "mtime", "Last-Modified", "last_modified", "created")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(REQUESTS)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each library has exceptions of its own, and some put the URL, with its secrets, in them."""
    try:
        yield
    except FileNotFoundError as error:
        cause = error.__cause__  # The web's file system reports every failure as this.
        is_absent = not type(cause).__module__.startswith("aiohttp") or getattr(cause, "status", 0) == 404
        raise (
            FileNotFoundError(errno.ENOENT, "No such object") if is_absent else OSError(errno.EIO, _cause(cause))
        ) from None
    except PermissionError as error:
        raise PermissionError(errno.EACCES, _cause(error)) from None
    except Exception as error:
        raise OSError(errno.EIO, _cause(error)) from None


def _cause(error: BaseException | None) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return redacted(str(text).splitlines()[0])[:300]


def _facts(info: dict[str, Any], identity: str) -> Facts:
    when = next(filter(None, map(info.get, _TIMES)), 0.0)
    if isinstance(when, str):
        when = datetime.datetime.fromisoformat(when) if when[0].isdigit() else parsedate_to_datetime(when)
    modified = when.timestamp() if isinstance(when, datetime.datetime) else float(when)
    version = str(next(filter(None, map(info.get, _VERSIONS)), "")).strip('"')
    return Facts(True) if info["type"] == "directory" else Facts(False, info.get("size"), identity, modified, version)


class _Ranges(io.RawIOBase):
    """An object, read in ranges that grow and are fetched ahead for as long as reading goes straight on."""

    open_count = 0

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, is_ahead: bool) -> None:
        self._fetch, self._size, self._is_ahead = fetch, size, is_ahead
        self._ready = memoryview(b"")
        self._pending: deque[Future[bytes]] = deque()
        self._position = self._asked = self._streak = 0
        _Ranges.open_count += 1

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
            depth = min(self._streak, RANGES_AHEAD // max(1, _Ranges.open_count)) if self._is_ahead else 1
            while len(self._pending) < max(1, depth) and self._asked < self._size:
                length = min(FIRST_RANGE * max(1, self._streak), LARGEST_RANGE) if self._is_ahead else len(buffer)
                start, self._asked = self._asked, min(self._asked + length, self._size)
                self._pending.append(_pool().submit(self._fetch, start, self._asked))
            self._ready = memoryview(self._pending.popleft().result() if self._pending else b"")
            self._streak += 1
        count = min(len(buffer), len(self._ready))
        memoryview(buffer).cast("B")[:count], self._ready = self._ready[:count], self._ready[count:]
        self._position += count
        return count

    def close(self) -> None:
        _Ranges.open_count -= not self.closed
        self._forget()
        super().close()


class _Guarded(io.RawIOBase):
    """An fsspec file that raises OSError alone: an upload, or a download that can't be had in ranges."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def readinto(self, buffer: Any) -> int:
        with _as_os_errors():
            data = self.file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with _as_os_errors():
            if hasattr(self.file, "blocksize"):  # S3 takes 10,000 parts, so they grow with the object.
                self.file.blocksize = max(PART_BYTES, self.file.tell() // 500)
            self.file.write(data)
        return len(data)

    def close(self) -> None:
        with _as_os_errors():
            self.file.close()


class Remote(Storage):
    most_open = 12  # Each holds a part in memory.

    def __init__(self, system: Any, scheme: str) -> None:
        self._system, self._is_web = system, scheme in ("http", "https")

    def _key(self, url: str) -> str:
        import fsspec

        if self._is_web:  # What is quoted already stays as it is, or a signature would no longer hold.
            return quote(url, safe=string.punctuation)
        return str(fsspec.core.strip_protocol(url.partition("::")[0]))

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return in_order(lambda item: _pool().submit(work, item), items, 2 * REQUESTS)

    def _patiently(self, request: Callable[[], R]) -> R:
        for attempt in range(ATTEMPTS - 1):
            try:
                with _as_os_errors():
                    return request()
            except (FileNotFoundError, PermissionError):
                raise
            except OSError:
                time.sleep(0.1 * 3**attempt)
        with _as_os_errors():
            return request()

    def _info(self, url: str) -> Facts:
        return _facts(
            self._patiently(partial(self._system.info, self._key(url))), f"{self._system.protocol}/{self._key(url)}"
        )

    def look(self, path: str) -> Facts:
        facts = self._info(path)
        if (
            self._is_web
            and (facts.size or 0) > FIRST_RANGE
            and not self._patiently(partial(self._has_ranges, path, facts))
        ):
            return facts._replace(size=None)
        return facts

    def _has_ranges(self, url: str, facts: Facts) -> bool:
        """`cat_file` would take a whole answer for the range that it asked for."""
        with self._system.open(url, size=facts.size, cache_type="none") as file:
            try:
                file.seek(1)
                return len(file.read(1)) == 1
            except ValueError:
                return False

    def is_name(self, path: str) -> bool:
        try:
            return ("*" not in path.partition("?")[0] or not self._is_web) and bool(self._info(path))
        except FileNotFoundError:
            return self._is_web and "?" in path
        except OSError:
            return "*" not in path  # Reading it will say what is wrong.

    def names_in(self, folder: str) -> list[str]:
        return [
            key.rpartition("/")[2] for key in self._patiently(partial(self._system.ls, self._key(folder), detail=False))
        ]

    def _found(self, url: str, listing: dict[str, Any]) -> Iterator[tuple[str, Facts | None]]:
        """Under names that start as the user's did."""
        start = "" if self._is_web else url.rstrip("/").removesuffix(self._key(url).rstrip("/"))
        for key, info in listing.items():
            facts = Facts(True) if key.endswith("/") else _facts(info, f"{self._system.protocol}/{key}")
            yield start + key, None if self._is_web and not facts.is_folder else facts

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, Facts | None]]:
        for url, facts in self._found(
            folder, self._patiently(partial(self._system.find, self._key(folder), detail=True))
        ):
            if not (facts and facts.is_folder) and not any(
                map(is_hidden, url[len(folder.rstrip("/")) + 1 :].split("/"))
            ):
                yield url, facts

    def glob(self, pattern: str) -> Iterator[tuple[str, Facts | None]]:
        listing = self._patiently(partial(self._system.glob, self._key(pattern), detail=True))
        wants_dots = pattern.rpartition("/")[2].startswith(".")
        return (
            found
            for found in self._found(pattern, listing)
            if wants_dots or not found[0].rpartition("/")[2].startswith(".")
        )

    def _range(self, url: str, facts: Facts, start: int, end: int) -> bytes:
        """The object is looked at after each range, so bytes of two versions are never handed on together."""
        is_whole = (start, end) == (0, facts.size)  # Then one byte more is asked for, which shows any growth.

        def request() -> bytes | None:
            try:
                data = bytes(self._system.cat_file(self._key(url), start=start, end=end + is_whole))
            except Exception:
                if self._has_changed(url, facts):
                    return None
                raise
            if not (is_whole and len(data) == end) and self._has_changed(url, facts):
                return None
            if len(data) == facts.size:  # A server without ranges sends all.
                return data[start:end]
            if len(data) != end - start:
                raise OSError(errno.EIO, f"asked for {end - start:,} bytes and got {len(data):,}")
            return data

        if (data := self._patiently(request)) is None:
            raise OSError(errno.ESTALE, "the object changed while it was being read")
        return data

    def _has_changed(self, url: str, facts: Facts) -> bool:
        now = _facts(self._system.info(self._key(url)), "")
        return (now.size, now.version) != (facts.size, facts.version)

    def open(self, path: str, facts: Facts, is_ahead: bool) -> BinaryIO:
        facts = facts if facts.identity else self.look(path)
        file: Any
        if facts.size is None:
            file = _Guarded(self._patiently(partial(self._system.open, self._key(path), "rb", block_size=0)))
        else:
            file = _Ranges(partial(self._range, path, facts), facts.size, is_ahead)
        return file  # type: ignore[no-any-return]

    def resolved(self, path: str) -> str:
        return path

    def create(self, temporary: str, made_folders: list[str]) -> BinaryIO:
        if self._is_web:
            raise UsageError("http and https URLs can only be read")
        with _as_os_errors():
            if not self._system.async_impl:  # Object stores have no folders, and would make a bucket.
                self._system.makedirs(os.path.dirname(self._key(temporary)), exist_ok=True)
            return _Guarded(self._system.open(self._key(temporary), "wb", block_size=PART_BYTES))  # type: ignore[return-value]

    def abort(self, file: Any) -> None:
        """Closing an fsspec file, as its finalizer does too, would complete the upload."""
        if not file.file.closed or getattr(file.file, "mpu", None):
            with suppress(Exception):
                self._patiently(file.file.discard) if hasattr(file.file, "blocksize") else file.close()
            with suppress(AttributeError):
                file.file.closed = True

    def prepare_move(self, temporary: str, path: str) -> None:
        pass

    def move(self, temporary: str, path: str) -> None:
        """Not `mv`, which takes `*` and `[` in a name for a pattern."""
        self._patiently(partial(self._system.cp_file, self._key(temporary), self._key(path)))
        self.remove(temporary)

    def remove(self, path: str) -> None:
        self._patiently(partial(self._system.rm_file, self._key(path)))

    def sweep(self, folder: str, prefix: str) -> None:
        bucket, _, inside = self._key(folder).partition("/")
        if hasattr(self._system, "list_multipart_uploads"):
            for upload in self._patiently(partial(self._system.list_multipart_uploads, bucket)):
                if upload["Key"].startswith(os.path.join(inside, prefix)):
                    self._patiently(partial(self._system.abort_mpu, bucket, upload["Key"], upload["UploadId"]))
        super().sweep(folder, prefix)


def _web_options() -> dict[str, Any]:
    """aiohttp would end any download after five minutes, and ignore HTTPS_PROXY."""
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(total=None, sock_connect=30, sock_read=300)
    return {"encoded": True, "client_kwargs": {"timeout": timeout, "trust_env": True}}


@cache
def _remote(start: str) -> Remote:
    scheme = start.partition(":")[0].lower()
    try:
        import fsspec

        # A cached listing would hide a change.
        options = _web_options() if scheme in ("http", "https") else {"use_listings_cache": False}
        return Remote(fsspec.core.url_to_fs(start, **options)[0], scheme)
    except ImportError as error:
        how = (
            f"run `pip install 'tfrtool[{_EXTRAS[scheme]}]'`"
            if scheme in _EXTRAS
            else f"install fsspec and its driver ({error})"
        )
        raise UsageError(f"{scheme}:// URLs need another package; {how}") from None
    except Exception as error:
        raise UsageError(f"can't use {scheme}:// URLs: {_cause(error)}") from None


if hasattr(os, "register_at_fork"):  # A child has none of the threads that these run on.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_remote.cache_clear)


def remote_for(url: str) -> Remote:
    """One for each scheme and host, or for each chain of URLs."""
    return _remote(url if "::" in url.partition("?")[0] else "/".join(url.split("/")[:3]) + "/")
