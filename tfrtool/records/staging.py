"""Writes outputs under temporary names, and renames them together only when the whole job has succeeded."""

from __future__ import annotations

import os
import select
import threading
from collections import deque
from collections.abc import Collection, Hashable, Iterable
from contextlib import nullcontext, suppress
from typing import BinaryIO

from tfrtool.errors import FileError, UsageError, file_errors
from tfrtool.job.signals import signals_deferred
from tfrtool.kernel.values import Buffer
from tfrtool.records.devices import open_direct
from tfrtool.records.local import check_output_name
from tfrtool.records.names import MAX_FILES
from tfrtool.records.storage import file_info, is_url, storage_for
from tfrtool.records.urls import join


def identity_of(path: str) -> Hashable:
    """Return a value that identifies the file now at an output path, for comparison with the inputs' identities.

    The path `-` is standard output. The result is None if there is no such file.
    """
    if path == "-":
        with suppress(OSError):
            status = os.fstat(1)
            return status.st_dev, status.st_ino
    return (info := file_info(path)) and info.identity


def is_direct(path: str) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, which is written with no temporary file."""
    if path in ("-", "/dev/stdout", "/dev/stderr") or path.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


class Target:
    """One output file that is being written.

    The data goes to the path `temporary`, which is None for a pipe or device. `path` is the final name. Until the
    commit, the caller may change it to another name in the same folder.
    """

    def __init__(self, path: str, file: BinaryIO | None, temporary: str | None, sync: bool = False) -> None:
        self.path, self.file, self.temporary, self._sync = path, file, temporary, sync
        # A request that a signal interrupts could start an upload that we would not know of, and so could not abort.
        self._guard = signals_deferred if is_url(path) else nullcontext
        self._queued: deque[Buffer] = deque()
        self._writing = threading.Lock()

    @property
    def is_local_file(self) -> bool:
        return self.temporary is not None and not is_url(self.temporary)

    def queue(self, data: Buffer) -> None:
        """Set data aside for a later call of `write_next`."""
        self._queued.append(data)

    def write_next(self) -> None:
        """Write the oldest data that `queue` was given. Several threads may call this, and the order is kept."""
        with self._writing:
            if self._queued:  # It is empty after `abort`.
                self.write(self._queued.popleft())

    def write(self, data: Buffer) -> None:
        assert self.file
        view = memoryview(data)
        with self._guard(), file_errors("write", "standard output" if self.path == "-" else self.path):
            while view:
                count: int | None = self.file.write(view)
                if count is None:  # The pipe is non-blocking and full, so wait.
                    select.select([], [self.file], [])
                view = view[count or 0 :]

    def close(self) -> None:
        assert self.file
        with self._guard(), file_errors("write", self.path):
            if self._sync:
                storage_for(self.path).sync_file(self.file)
            self.file.close()
        self.file = None

    def abort(self) -> None:
        """Close the file if it is open, without the data that is still queued. Waits for a write in progress."""
        with self._writing:
            self._queued.clear()
            if self.file:
                storage_for(self.path).abort(self.file)


class Staging:
    """Creates a job's output files under temporary names, and gives them their final names on `commit`.

    Use it as a context manager. On exit it removes the files that were not committed, and the folders created for them.
    With `sync`, the files and their names are flushed to disk before `commit` returns.
    """

    def __init__(self, sync: bool = False) -> None:
        self.sync, self.prefix = sync, ".tfrtool-"
        self.targets: list[Target] = []
        self.made_folders: list[str] = []
        self.protect((), "")

    def protect(self, inputs: Collection[Hashable], why_not_in_place: str) -> None:
        """Register the inputs' identities, so that `check` refuses output that is redirected into one of them.

        If `why_not_in_place` is not empty, `check` also refuses to replace an input. The text describes the job in the
        error message, as in "a conversion".
        """
        self._inputs, self._why_not_in_place = set(inputs) - {None}, why_not_in_place

    def __enter__(self) -> Staging:
        return self

    def __exit__(self, *failure: object) -> None:
        with signals_deferred():
            for target in self.targets:
                with suppress(OSError):
                    target.abort()
                with suppress(OSError):
                    if target.temporary:
                        storage_for(target.path).remove(target.temporary)
            for folder in sorted(self.made_folders, reverse=True):
                with suppress(OSError):
                    os.rmdir(folder)

    def check(self, path: str) -> None:
        """Raise `UsageError` if the output path is a folder, or an input that `protect` has ruled out."""
        if not is_url(path):
            check_output_name(path)
        if path != "-" and os.path.isdir(path):
            raise UsageError(f"{path} is a folder; to write one file per input into it, end it with a slash: {path}/")
        if (self._why_not_in_place or is_direct(path)) and identity_of(path) in self._inputs:
            if is_direct(path):
                raise UsageError("the output is redirected into an input; name it with -o instead")
            raise UsageError(
                f"{path} is an input, which {self._why_not_in_place} may not replace; write to another name"
            )

    def create(self, path: str, provisional: bool = False) -> Target:
        """Open a new output for `path`, under a temporary name unless it is a pipe or device.

        With `provisional`, the final name is not known yet, and `path` only gives the folder and a name for messages.
        """
        if len(self.targets) >= MAX_FILES:
            raise FileError(f"this job would write more than the limit of {MAX_FILES:,} files")
        if not provisional:
            self.check(path)
        with file_errors("write", path):
            if not provisional and is_direct(path):
                self.targets.append(Target(path, open_direct(path), None, self.sync))
                return self.targets[-1]
            storage = storage_for(path)
            folder = storage.resolved(os.path.dirname(path)) if provisional else os.path.dirname(storage.resolved(path))
            temporary = join(folder, f"{self.prefix}{os.urandom(8).hex()}.tmp")
            with signals_deferred():
                self.targets.append(Target(path, storage.create(temporary, self.made_folders), temporary, self.sync))
        return self.targets[-1]

    def commit(self, last: Target | None = None) -> None:
        """Give all closed outputs their final names, with `last` after the others.

        All of them are checked before the first is renamed, so that a foreseeable error leaves none renamed.
        """
        moves: dict[str, Target] = {}
        for target in self.targets:
            if target.temporary and not target.file:
                self.check(target.path)
                storage = storage_for(target.path)
                with file_errors("write", target.path):
                    storage.prepare_move(target.temporary, target.path)
                if moves.setdefault(storage.resolved(target.path), target) is not target:
                    raise UsageError(f"two outputs would be named {target.path}")
        with signals_deferred():
            others = [(real, target) for real, target in moves.items() if target is not last]
            for batch in (others, [(real, target) for real, target in moves.items() if target is last]):
                _move_all(batch)
                self.sync_folders([*(real for real, _ in batch), *self.made_folders])
            self.targets = [target for target in self.targets if target.file or target.temporary]
            self.made_folders.clear()

    def sync_folders(self, paths: Iterable[str]) -> None:
        """With `sync`, flush the folders that hold these paths, so that their new entries survive a power cut."""
        if self.sync:
            for folder in sorted({os.path.dirname(path) or "." for path in paths if not is_direct(path)}):
                with file_errors("sync", folder):
                    storage_for(folder).sync_folder(folder)


def _move_all(moves: list[tuple[str, Target]]) -> None:
    if moves:
        first_path, _ = moves[0]
        list(storage_for(first_path).each(_move, moves))  # `each` is lazy.


def _move(move: tuple[str, Target]) -> None:
    real, target = move
    with file_errors("write", target.path):
        storage_for(real).move(target.temporary or "", real)
    target.temporary = None
