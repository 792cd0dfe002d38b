"""Output files that appear together, and only when the whole job has succeeded."""

from __future__ import annotations

import os
import signal
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tfrtool.errors import FileError, UsageError, file_errors
from tfrtool.kernel.values import Buffer
from tfrtool.records.names import MAX_FILES

Inode = tuple[int, int]


def inode_of(path: str) -> Inode | None:
    try:
        status = os.fstat(1) if path == "-" else os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_direct(path: str) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, which are written as they are."""
    if path in ("-", "/dev/stdout", "/dev/stderr") or path.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Ctrl-C and SIGTERM wait until the block is done."""
    arrived: list[int] = []
    handlers = {}
    with suppress(ValueError):  # Off the main thread, where no handler runs either.
        for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if number not in handlers and signal.getsignal(number) is not None:
                handlers[number] = signal.signal(number, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in arrived[:1]:
            signal.raise_signal(pending)


class Target:
    """One output. Its `path` may still change, within its folder, until the commit."""

    def __init__(self, path: str, file: BinaryIO, temporary: str | None) -> None:
        self.path, self.file, self.temporary = path, file, temporary

    def write(self, data: Buffer) -> None:
        view = memoryview(data)
        with file_errors("write", "standard output" if self.path == "-" else self.path):
            while view:
                count: int | None = self.file.write(view)
                if count is None:  # Someone left the pipe non-blocking.
                    import select

                    select.select([], [self.file], [])
                view = view[count or 0 :]

    def close(self) -> None:
        with file_errors("write", self.path):
            self.file.close()


class Staging:
    """A context that removes what was not committed, and the folders made for it."""

    def __init__(self) -> None:
        self.targets: list[Target] = []
        self._folders: list[str] = []
        self.protect((), "")

    def protect(self, inputs: Collection[Inode | None], why_not_in_place: str) -> None:
        """Inputs are never appended to. With a reason, they are not replaced either."""
        self._inputs, self._why_not_in_place = set(inputs) - {None}, why_not_in_place

    def __enter__(self) -> Staging:
        return self

    def __exit__(self, *failure: object) -> None:
        with _signals_held():
            for target in self.targets:
                with suppress(OSError):
                    target.file.close()
                if target.temporary:
                    with suppress(OSError):
                        os.unlink(target.temporary)
            for folder in reversed(self._folders):
                with suppress(OSError):
                    os.rmdir(folder)

    def check(self, path: str) -> None:
        if path != "-" and os.path.isdir(path):
            raise UsageError(f"{path} is a folder; for a file for each input, end it with a slash: {path}/")
        if inode_of(path) in self._inputs:
            if is_direct(path):
                raise UsageError("the output is redirected into an input; name it with -o instead")
            if self._why_not_in_place:
                raise UsageError(f"{path} is an input, which {self._why_not_in_place} may not replace")

    def create(self, path: str, provisional: bool = False) -> Target:
        """With `provisional`, the path only gives the folder, and a name for messages."""
        if len(self.targets) >= MAX_FILES:
            raise FileError(f"this job would write more than the limit of {MAX_FILES:,} files")
        if not provisional:
            self.check(path)
        with file_errors("write", path):
            if not provisional and is_direct(path):
                file = open(1 if path == "-" else path, "ab", 0, closefd=path != "-")  # noqa: SIM115
                self.targets.append(Target(path, file, None))
                return self.targets[-1]
            folder = os.path.dirname(os.path.abspath(path) if provisional else os.path.realpath(path))
            temporary = os.path.join(folder, f".tfrtool-{os.urandom(8).hex()}.tmp")
            with _signals_held():
                self._make_folder(folder)
                self.targets.append(Target(path, open(temporary, "xb", 0), temporary))  # noqa: SIM115
        return self.targets[-1]

    def _make_folder(self, folder: str) -> None:
        if not os.path.lexists(folder):
            self._make_folder(os.path.dirname(folder))
            with suppress(FileExistsError):  # Another job of the same `make -j` may be first.
                os.mkdir(folder)
                self._folders.append(folder)

    def commit(self) -> None:
        """Rename the closed files in the order they were made, after checking all that could stop that."""
        moves: dict[str, Target] = {}
        for target in self.targets:
            if target.temporary:
                self.check(target.path)
                with file_errors("write", target.path), suppress(FileNotFoundError):
                    status = os.stat(target.path)
                    if not stat.S_ISREG(status.st_mode):
                        raise FileError(f"can't write {target.path}: it is not a regular file")
                    os.chmod(target.temporary, stat.S_IMODE(status.st_mode))
                if moves.setdefault(os.path.realpath(target.path), target) is not target:
                    raise UsageError(f"two outputs would be named {target.path}")
        with _signals_held():
            for real, target in moves.items():
                with file_errors("write", target.path):
                    os.replace(target.temporary or "", real)
                target.temporary = None
            self._folders.clear()
