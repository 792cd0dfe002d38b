"""The local file system, as the `Storage` class, which is also the base class of remote storage."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple, TypeVar

from tfrtool.errors import FileError

T = TypeVar("T")
R = TypeVar("R")


class FileInfo(NamedTuple):
    is_folder: bool = False
    size: int | None = None  # Known for what can be read again, and seeked in.
    identity: Hashable = None  # Of a regular file: equal for two names of one.
    modified: float = 0.0
    version: Hashable = None  # Changes when an object does.


def is_hidden(name: str) -> bool:
    return name.startswith(".")


class Storage:
    """The local file system. Its methods raise OSError."""

    max_open_files = 64  # Outputs at once.

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """For work that is one request or two."""
        return map(work, items)

    def look(self, path: str) -> FileInfo:
        status = os.fstat(0) if path == "-" else os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return FileInfo(stat.S_ISDIR(status.st_mode))
        return FileInfo(False, None if path == "-" else status.st_size, (status.st_dev, status.st_ino), status.st_mtime)

    def is_name(self, path: str) -> bool:
        """Whether something has it, be that only a broken link."""
        return os.path.lexists(path)

    def names_in(self, folder: str) -> list[str]:
        return os.listdir(folder or ".")

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, FileInfo | None]]:
        """The files at any depth that are not hidden, with their facts where those come free."""
        real = os.path.realpath(folder)
        if real not in above:  # A link may lead back up.
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if not is_hidden(entry.name)]
            for entry in entries:
                yield from self.walk(entry.path, (*above, real)) if entry.is_dir() else [(entry.path, None)]

    def glob(self, pattern: str) -> Iterator[tuple[str, FileInfo | None]]:
        """A folder comes with its facts."""
        from glob import iglob

        return ((path, FileInfo(True) if os.path.isdir(path) else None) for path in iglob(pattern, recursive=True))

    def open(self, path: str, info: FileInfo, is_ahead: bool) -> BinaryIO:
        """`is_ahead` allows fetching what was not asked for yet."""
        return open(0 if path == "-" else path, "rb", 0, closefd=path != "-")

    def resolved(self, path: str) -> str:
        """What gets replaced when the path is written."""
        return os.path.realpath(path)

    def create(self, temporary: str, made_folders: list[str]) -> BinaryIO:
        missing, folder = [], os.path.dirname(temporary)
        while not os.path.lexists(folder):
            missing.append(folder)
            folder = os.path.dirname(folder)
        for folder in reversed(missing):
            with suppress(FileExistsError):  # Another job of the same `make -j` may be first.
                os.mkdir(folder)
                made_folders.append(folder)
        return open(temporary, "xb", 0)

    def abort(self, file: BinaryIO) -> None:
        file.close()

    def prepare_move(self, temporary: str, path: str) -> None:
        """Fail now where `move` would. A file that is replaced keeps its permissions."""
        with suppress(FileNotFoundError):
            mode = os.stat(path).st_mode
            if not stat.S_ISREG(mode):
                raise FileError(f"can't write {path}: it is not a regular file")
            os.chmod(temporary, stat.S_IMODE(mode))

    def move(self, temporary: str, path: str) -> None:
        os.replace(temporary, path)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def sweep(self, folder: str, prefix: str) -> None:
        """Remove the temporary files that a dead process left."""
        for name in self.names_in(folder):
            if name.startswith(prefix):
                self.remove(os.path.join(folder, name))
