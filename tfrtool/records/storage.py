"""Chooses the `Storage` for a path: the local file system, or remote storage if the path is a URL."""

import os
import re

from tfrtool.records.local import FileInfo, Storage

_LOCAL = Storage()


def is_url(path: str) -> bool:
    return "://" in path and bool(re.match(r"[A-Za-z][\w+.:-]+://", path))


def storage_for(path: str) -> Storage:
    if not is_url(path):
        return _LOCAL
    from tfrtool.records.remote import remote_for

    return remote_for(path)


def file_info(path: str) -> FileInfo | None:
    """Return information about the file or folder at `path`, or None if it does not exist or can't be accessed."""
    try:
        return storage_for(path).look(path)
    except OSError:
        return None


def is_inside(path: str, folder: str) -> bool:
    """Whether `path` is inside `folder` once symbolic links are resolved."""
    resolved = storage_for(folder).resolved
    return resolved(path).startswith(os.path.join(resolved(folder), ""))
