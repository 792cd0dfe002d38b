"""Output files that appear together, and only when the whole job has succeeded."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import BinaryIO

from tfrtool.errors import FileError, UsageError, file_errors
from tfrtool.kernel.values import Buffer
from tfrtool.records.names import MAX_FILES
from tfrtool.records.storage import file_info, is_url, storage_for


def identity_of(path: str) -> Hashable:
    """Of the file that an output's name stands for now."""
    if path == "-":
        with suppress(OSError):
            status = os.fstat(1)
            return status.st_dev, status.st_ino
    return (info := file_info(path)) and info.identity


def is_direct(path: str) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, which are written as they are."""
    if path in ("-", "/dev/stdout", "/dev/stderr") or path.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextmanager
def signals_held() -> Iterator[None]:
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

    def __init__(self, path: str, file: BinaryIO | None, temporary: str | None) -> None:
        self.path, self.file, self.temporary = path, file, temporary
        # A request that is cut off could start an upload that nobody knows of.
        self._guard = signals_held if is_url(path) else nullcontext

    def write(self, data: Buffer) -> None:
        assert self.file
        view = memoryview(data)
        with self._guard(), file_errors("write", "standard output" if self.path == "-" else self.path):
            while view:
                count: int | None = self.file.write(view)
                if count is None:  # Someone left the pipe non-blocking.
                    select.select([], [self.file], [])
                view = view[count or 0 :]

    def close(self) -> None:
        assert self.file
        with self._guard(), file_errors("write", self.path):
            self.file.close()
        self.file = None


class Staging:
    """A context that removes what was not committed, and the folders made for it."""

    def __init__(self, prefix: str = ".tfrtool-") -> None:
        self.prefix = prefix
        self.targets: list[Target] = []
        self.made_folders: list[str] = []
        self.protect((), "")

    def protect(self, inputs: Collection[Hashable], why_not_in_place: str) -> None:
        """Inputs are never appended to. With a reason, they are not replaced either."""
        self._inputs, self._why_not_in_place = set(inputs) - {None}, why_not_in_place

    def __enter__(self) -> Staging:
        return self

    def __exit__(self, *failure: object) -> None:
        with signals_held():
            for target in self.targets:
                storage = storage_for(target.path)
                with suppress(OSError):
                    if target.file:
                        storage.abort(target.file)
                with suppress(OSError):
                    if target.temporary:
                        storage.remove(target.temporary)
            for folder in sorted(self.made_folders, reverse=True):
                with suppress(OSError):
                    os.rmdir(folder)

    def check(self, path: str) -> None:
        if path != "-" and os.path.isdir(path):
            raise UsageError(f"{path} is a folder; for a file for each input, end it with a slash: {path}/")
        if (self._why_not_in_place or is_direct(path)) and identity_of(path) in self._inputs:
            if is_direct(path):
                raise UsageError("the output is redirected into an input; name it with -o instead")
            raise UsageError(
                f"{path} is an input, which {self._why_not_in_place} may not replace; write to another name"
            )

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
            storage = storage_for(path)
            folder = storage.resolved(os.path.dirname(path)) if provisional else os.path.dirname(storage.resolved(path))
            temporary = os.path.join(folder, f"{self.prefix}{os.urandom(8).hex()}.tmp")
            with signals_held():
                self.targets.append(Target(path, storage.create(temporary, self.made_folders), temporary))
        return self.targets[-1]

    def commit(self, last: Target | None = None) -> None:
        """Rename the closed files, and then `last`, after checking all that could stop that."""
        moves: dict[str, Target] = {}
        for target in self.targets:
            if target.temporary and not target.file:
                self.check(target.path)
                storage = storage_for(target.path)
                with file_errors("write", target.path):
                    storage.prepare_move(target.temporary, target.path)
                if moves.setdefault(storage.resolved(target.path), target) is not target:
                    raise UsageError(f"two outputs would be named {target.path}")
        with signals_held():
            for batch in ([m for m in moves.items() if (m[1] is last) == is_last] for is_last in (False, True)):
                for _ in storage_for(batch[0][0]).each(_move, batch) if batch else ():
                    pass
            self.targets = [target for target in self.targets if target.file or target.temporary]
            self.made_folders.clear()


def _move(move: tuple[str, Target]) -> None:
    real, target = move
    with file_errors("write", target.path):
        storage_for(real).move(target.temporary or "", real)
    target.temporary = None
