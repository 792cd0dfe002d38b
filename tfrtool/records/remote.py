"""Storage on object stores and web servers, through fsspec. docs/clusters.md says which operations are atomic there."""

from __future__ import annotations

import datetime
import errno
import os
import string
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache, partial
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

from tfrtool.errors import UsageError
from tfrtool.job.threads import in_order
from tfrtool.records.local import FileInfo, Storage, is_hidden
from tfrtool.records.remote_files import (
    FIRST_RANGE,
    PART_BYTES,
    REQUESTS,
    FsspecFile,
    RangeReader,
    as_os_errors,
    cause_of,
    pool,
)

T = TypeVar("T")
R = TypeVar("R")

ATTEMPTS = 4

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "http": "http", "https": "http"}
_VERSIONS = ("generation", "ETag", "etag", "Last-Modified", "mtime", "created")
_TIMES = ("LastModified", "updated", "mtime", "Last-Modified", "last_modified", "created")


def _file_info(details: dict[str, Any], identity: str) -> FileInfo:
    when = next(filter(None, map(details.get, _TIMES)), 0.0)
    if isinstance(when, str):
        when = datetime.datetime.fromisoformat(when) if when[0].isdigit() else parsedate_to_datetime(when)
    modified = when.timestamp() if isinstance(when, datetime.datetime) else float(when)
    version = str(next(filter(None, map(details.get, _VERSIONS)), "")).strip('"')
    is_web_index = details.get("mimetype") == "text/html" and str(details.get("url")).endswith("/")
    if details["type"] == "directory" or is_web_index:
        return FileInfo(True)
    return FileInfo(False, details.get("size"), identity, modified, version)


class Remote(Storage):
    """The `Storage` for URLs, backed by one fsspec file system. Paths are whole URLs. HTTP(S) is read-only."""

    max_open_files = 12  # Each open output holds one part of its upload in memory.

    def __init__(self, system: Any, scheme: str) -> None:
        self._system, self._is_web = system, scheme in ("http", "https")
        self._is_local = scheme in ("file", "local")

    def _key(self, url: str) -> str:
        """Convert a URL to the path that the fsspec file system expects."""
        import fsspec

        if self._is_web:  # Existing percent-escapes must stay as they are, or a signed URL would become invalid.
            return quote(url, safe=string.punctuation)
        return str(fsspec.core.strip_protocol(url.partition("::")[0]))

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return in_order(lambda item: pool().submit(work, item), items, 2 * REQUESTS)

    def _with_retries(self, request: Callable[[], R]) -> R:
        """Call `request`, retrying failures after growing pauses. A missing object or denied access fails at once."""
        for attempt in range(ATTEMPTS - 1):
            try:
                with as_os_errors():
                    return request()
            except (FileNotFoundError, PermissionError):
                raise
            except OSError:
                time.sleep(0.1 * 3**attempt)
        with as_os_errors():
            return request()

    def _stat(self, url: str) -> FileInfo:
        key = self._key(url)
        identity = f"{self._system.protocol}/{os.path.realpath(key) if self._is_local else key}"
        return _file_info(self._with_retries(partial(self._system.info, key)), identity)

    def look(self, path: str) -> FileInfo:
        info = self._stat(path)
        if (
            self._is_web
            and (info.size or 0) > FIRST_RANGE
            and not self._with_retries(partial(self._has_ranges, path, info))
        ):
            return info._replace(size=None)
        return info

    def _has_ranges(self, url: str, info: FileInfo) -> bool:
        """Whether the web server supports range requests for this URL.

        `cat_file` can't test this, because it accepts a response with the whole file as if it were the requested range.
        """
        with self._system.open(url, size=info.size, cache_type="none") as file:
            try:
                file.seek(1)
                return len(file.read(1)) == 1
            except ValueError:
                return False

    def is_name(self, path: str) -> bool:
        try:
            return ("*" not in path.partition("?")[0] or not self._is_web) and bool(self._stat(path))
        except FileNotFoundError:
            return self._is_web and "?" in path
        except OSError:
            return "*" not in path  # Treat it as a plain name, so that opening it reports the error.

    def names_in(self, folder: str) -> list[str]:
        return [
            key.rpartition("/")[2]
            for key in self._with_retries(partial(self._system.ls, self._key(folder), detail=False))
        ]

    def _prefix(self, url: str) -> str:
        """The start of `url` that its fsspec path lacks, such as `s3://`."""
        return "" if self._is_web else url.rstrip("/").removesuffix(self._key(url).rstrip("/"))

    def _listed_urls(self, url: str, listing: dict[str, Any]) -> Iterator[tuple[str, FileInfo | None]]:
        """Convert an fsspec listing to pairs of URL and file information. The URLs get the same prefix as `url`."""
        start = self._prefix(url)
        for key, details in listing.items():
            info = FileInfo(True) if key.endswith("/") else _file_info(details, f"{self._system.protocol}/{key}")
            yield start + key, None if self._is_web and not info.is_folder else info

    def walk(self, folder: str) -> Iterator[tuple[str, FileInfo | None]]:
        if self._is_local:  # fsspec lists a link to a folder as if it were a file.
            yield from ((self._prefix(folder) + path, info) for path, info in Storage().walk(self._key(folder)))
            return
        listing = self._with_retries(partial(self._system.find, self._key(folder), detail=True))
        for url, info in self._listed_urls(folder, listing):
            parts = url[len(folder.rstrip("/")) + 1 :].split("/")
            if not (info and info.is_folder) and not any(map(is_hidden, parts)):
                yield url, info

    def glob(self, pattern: str) -> Iterator[tuple[str, FileInfo | None]]:
        if self._is_local:
            return ((self._prefix(pattern) + path, info) for path, info in Storage().glob(self._key(pattern)))
        listing = self._with_retries(partial(self._system.glob, self._key(pattern), detail=True))
        wants_dots = pattern.rpartition("/")[2].startswith(".")
        return (
            found
            for found in self._listed_urls(pattern, listing)
            if wants_dots or not found[0].rpartition("/")[2].startswith(".")
        )

    def read_ranges(self, url: str, info: FileInfo, ranges: Iterable[tuple[int, int]]) -> Iterator[bytes]:
        """Fetch ranges of an object, each given as its start and size, with several requests at once."""
        return self.each(lambda span: self._range(url, info, span[0], span[0] + span[1]), ranges)

    def _range(self, url: str, info: FileInfo, start: int, end: int) -> bytes:
        """Fetch the bytes from `start` to `end` of an object. Raise OSError if the object no longer matches `info`.

        The object's size and version are checked after each partial read, so that bytes of two versions are never
        mixed.
        """
        is_whole = (start, end) == (0, info.size)
        request_end = end + 1 if is_whole else end  # Asking for an extra byte shows whether the object has grown.

        def request() -> bytes | None:
            try:
                data = bytes(self._system.cat_file(self._key(url), start=start, end=request_end))
            except Exception:
                if self._has_changed(url, info):
                    return None
                raise
            if not (is_whole and len(data) == end) and self._has_changed(url, info):
                return None
            if len(data) == info.size:  # A server that does not support ranges sends the whole object.
                return data[start:end]
            if len(data) != end - start:
                raise OSError(errno.EIO, f"asked for {end - start:,} bytes and got {len(data):,}")
            return data

        if (data := self._with_retries(request)) is None:
            raise OSError(errno.ESTALE, "the object changed while it was being read")
        return data

    def _has_changed(self, url: str, info: FileInfo) -> bool:
        now = _file_info(self._system.info(self._key(url)), "")
        return (now.size, now.version) != (info.size, info.version)

    def open(self, path: str, info: FileInfo, is_ahead: bool) -> BinaryIO:
        info = info if info.identity else self.look(path)
        file: Any
        if info.size is None:
            file = FsspecFile(self._with_retries(partial(self._system.open, self._key(path), "rb", block_size=0)))
        else:
            file = RangeReader(partial(self._range, path, info), info.size, is_ahead)
        return file  # type: ignore[no-any-return]

    def resolved(self, path: str) -> str:
        return path

    def create(self, temporary: str, made_folders: list[str]) -> BinaryIO:
        if self._is_web:
            raise UsageError("http and https URLs can only be read")
        with as_os_errors():
            if not self._system.async_impl:  # Object stores have no folders, and `makedirs` would create a bucket.
                self._system.makedirs(os.path.dirname(self._key(temporary)), exist_ok=True)
            return FsspecFile(self._system.open(self._key(temporary), "wb", block_size=PART_BYTES))  # type: ignore[return-value]

    def abort(self, file: Any) -> None:
        """Cancel an upload and mark its file closed. Calling `close`, as fsspec's finalizer does, would complete it."""
        if not file.file.closed or getattr(file.file, "mpu", None):
            with suppress(Exception):
                if hasattr(file.file, "blocksize"):
                    self._with_retries(file.file.discard)
                else:
                    file.close()
            with suppress(AttributeError):
                file.file.closed = True

    def sync_file(self, file: BinaryIO) -> None:
        """An object is durable once the store has accepted it."""

    def sync_folder(self, folder: str) -> None:
        pass

    def prepare_move(self, temporary: str, path: str) -> None:
        pass

    def move(self, temporary: str, path: str) -> None:
        """Copy the object, then remove the original. fsspec's `mv` would treat `*` and `[` in a name as a pattern."""
        self._with_retries(partial(self._system.cp_file, self._key(temporary), self._key(path)))
        self.remove(temporary)

    def remove(self, path: str) -> None:
        self._with_retries(partial(self._system.rm_file, self._key(path)))

    def sweep(self, folder: str, prefix: str) -> None:
        bucket, _, inside = self._key(folder).partition("/")
        if hasattr(self._system, "list_multipart_uploads"):
            for upload in self._with_retries(partial(self._system.list_multipart_uploads, bucket)):
                if upload["Key"].startswith(os.path.join(inside, prefix)):
                    self._with_retries(partial(self._system.abort_mpu, bucket, upload["Key"], upload["UploadId"]))
        super().sweep(folder, prefix)


def _web_options() -> dict[str, Any]:
    """Return fsspec's HTTP options. By default, aiohttp ends downloads after 5 minutes and ignores HTTPS_PROXY."""
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(total=None, sock_connect=30, sock_read=300)
    return {"encoded": True, "client_kwargs": {"timeout": timeout, "trust_env": True}}


@cache
def _remote(start: str) -> Remote:
    scheme = start.partition(":")[0].lower()
    try:
        import fsspec

        # A cached listing would hide changes to the objects.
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
        raise UsageError(f"can't use {scheme}:// URLs: {cause_of(error)}") from None


if hasattr(os, "register_at_fork"):  # A forked child lacks the threads that these cached objects depend on.
    os.register_at_fork(after_in_child=pool.cache_clear)
    os.register_at_fork(after_in_child=_remote.cache_clear)


def remote_for(url: str) -> Remote:
    """Return the storage for a URL. One is cached per scheme and host, or per chained URL (fsspec's `a::b` form)."""
    return _remote(url if "::" in url.partition("?")[0] else "/".join(url.split("/")[:3]) + "/")
