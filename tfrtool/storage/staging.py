"""Writes outputs under temporary names, and renames them together only when the whole job has succeeded."""

from __future__ import annotations

import os
import select
import stat
import threading
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from tfrtool.errors import FileError, UsageError, file_errors
from tfrtool.job.signals import signals_deferred
from tfrtool.kernel.values import Buffer
from tfrtool.redaction import redacted
from tfrtool.storage.devices import IS_WINDOWS, open_direct
from tfrtool.storage.local import check_output_name, folder_lock, local_path
from tfrtool.storage.names import MAX_FILES, UNFINISHED, Shard
from tfrtool.storage.stores import file_info, is_url, storage_for
from tfrtool.storage.urls import join

if TYPE_CHECKING:
    from tfrtool.storage.attributes import Access, Mark

# Staged files, each with its final and its temporary name, and the folders that were made for them.
Handover = tuple[list[tuple[str, str | None]], list[str]]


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
        self.mark: Mark | None = None  # The commit gives the file these two.
        self.access: Access | None = None
        # For a record file, its features' types in their JSON form, which the commit saves beside it. Empty if unknown.
        self.types: dict[str, Any] | None = None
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
            if self._sync and not is_url(self.path) and stat.S_ISREG(os.fstat(self.file.fileno()).st_mode):
                os.fsync(self.file.fileno())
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
    With `sync`, the files and their names are flushed to disk before `commit` returns. They always are if an input
    is replaced.
    """

    def __init__(self, sync: bool = False) -> None:
        self.sync, self.prefix = sync, ".tfrtool-"
        self.targets: list[Target] = []
        self.made_folders: list[str] = []
        self.is_private = False  # Whether only the owner may read the temporary files.
        # The next commit calls each before it changes anything. It may refuse, or return older files to remove.
        self.claims: list[Callable[[], Iterable[str]]] = []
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
        if is_url(path):
            storage_for(path).resolved(path)  # It refuses a URL that can't name an output.
        else:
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
            from tfrtool.storage.attributes import strictest_access

            storage = storage_for(path)
            folder = storage.resolved(os.path.dirname(path)) if provisional else os.path.dirname(storage.resolved(path))
            temporary = join(folder, f"{self.prefix}{os.urandom(8).hex()}.tmp")
            is_private = self.is_private or (not provisional and strictest_access([path]) is not None)
            with signals_deferred():
                file = storage.create(temporary, self.made_folders, is_private)
                self.targets.append(Target(path, file, temporary, self.sync))
        return self.targets[-1]

    def hand_over(self) -> Handover:
        """Give up the closed files, so that another process can `adopt` them. They are no longer removed on exit."""
        files, folders = [(target.path, target.temporary) for target in self.targets], self.made_folders
        self.targets, self.made_folders = [], []
        return files, folders

    def adopt(self, handover: Handover) -> list[Target]:
        """Take on files that were staged elsewhere, to commit or remove them as one's own."""
        files, folders = handover
        targets = [Target(path, None, temporary) for path, temporary in files]
        self.targets += targets
        self.made_folders += folders
        return targets

    def commit(self, last: Target | None = None) -> None:
        """Give all closed outputs their final names, and remove the older files that the `claims` name.

        All are checked before the first is renamed, so that a foreseeable error changes nothing. The files that
        describe the others are the files of types, and then `last`, such as a manifest. Their older versions are
        removed first, and they are renamed last, so that they never describe other data.
        """
        moves: dict[str, Target] = {}
        for target in self.targets:
            if target.temporary and not target.file:
                self.check(target.path)
                storage = storage_for(target.path)
                with file_errors("write", target.path):
                    storage.check_replaceable(target.path)
                if moves.setdefault(storage.resolved(target.path), target) is not target:
                    raise UsageError(f"two outputs would be named {target.path}")
        files = {real: target for real, target in moves.items() if target is not last}
        listing = {real: target for real, target in moves.items() if target is last}
        with _set_lock(files):
            claims, self.claims = self.claims, []
            stale = [path for settle in claims for path in settle() if storage_for(path).resolved(path) not in moves]
            inputs = self._inputs_among([*files, *stale])
            outdated_types, new_types = self._stage_types(files, stale)
            for real, target in (moves | new_types).items():
                _finish(target, real, must_sync=bool(inputs) and not self.sync)
            with signals_deferred():
                _remove_all(listing if files else ())
                _remove_all(outdated_types)
                self._replace_set(files, stale, inputs)
                _move_all(new_types)
                _move_all(listing)
                self._sync_folders([*new_types, *listing, *self.made_folders], self.sync)
                self.targets = [target for target in self.targets if target.file or target.temporary]
                self.made_folders.clear()

    def _stage_types(self, files: dict[str, Target], stale: list[str]) -> tuple[list[str], dict[str, Target]]:
        """Write the files of types that go with the record files. Return the older ones to remove, and the new ones."""
        records = {real: target for real, target in files.items() if target.types is not None}
        if not records:
            return [], {}
        from tfrtool.storage.types_file import Entry, updated

        first = next(iter(records.values()))
        typed = {real: target for real, target in records.items() if target.types}
        sizes = storage_for(first.path).each(_size, typed.values())
        # If an output is a symbolic link, its types go beside the file that it points to, where both names find them.
        given_names = [*stale, *(target.path for target in records.values())]
        changes: dict[str, Entry | None] = dict.fromkeys([*files, *map(_in_real_folder, given_names)])
        for (real, target), size in zip(typed.items(), sizes, strict=True):
            changes[real] = Entry(size, target.types or {})
        contents, staged = updated(changes), []
        for path, content in contents.items():
            if content is not None:
                staged.append(target := self.create(path, provisional=True))
                target.access = first.access
                target.write(content)
                target.close()
        return list(contents), {target.path: target for target in staged}

    def _inputs_among(self, paths: list[str]) -> set[str]:
        if not (paths and self._inputs) or self._why_not_in_place:
            return set()
        identities = storage_for(paths[0]).each(identity_of, paths)
        return {path for path, identity in zip(paths, identities, strict=True) if identity in self._inputs}

    def _replace_set(self, files: dict[str, Target], stale: list[str], inputs: set[str]) -> None:
        """Rename the files and remove the stale ones, so that no mix of old and new can be read as a whole set.

        Until all the others are in place, the first name holds a note, on which every reader of the set fails. A part
        of a split can be read without the first file, so its older version is removed before any new one appears.
        """
        sync = self.sync or bool(inputs)
        if len(files) + len(stale) < 2 or not files:
            _remove_all(stale)
            _move_all(files)
            self._sync_folders(files, sync)
            return
        first, *others = files
        first_set = Shard.set_of(first)
        apart = [path for path in others if not first_set or Shard.set_of(path) != first_set]
        note = _unfinished_note(files if inputs else {})
        self._put(first, note, files[first].access, must_sync=bool(inputs))
        if inputs:  # If a rename fails from here on, the temporary files are the only copy, and must stay.
            self.targets = [target for target in self.targets if target.file]
        self._sync_folders([first], sync)
        _remove_all([path for path in [*stale, *apart] if path not in inputs])
        _move_all({path: files[path] for path in others})
        self._sync_folders(others, sync)
        _remove_all([path for path in stale if path in inputs])
        if not _starts_with(first, note):  # Where there are no locks, this finds most overlaps with another job.
            self._put(first, note, files[first].access, must_sync=False)
            raise FileError(f"another job wrote {files[first].path} at the same time; run one of them again")
        _move_all({first: files[first]})
        self._sync_folders([first, *stale], sync)

    def _put(self, path: str, data: bytes, access: Access | None, must_sync: bool) -> None:
        target = self.create(path)
        target.access = access
        target.write(data)
        target.close()
        _finish(target, path, must_sync)
        _move_all({path: target})

    def _sync_folders(self, paths: Iterable[str], is_wanted: bool) -> None:
        """Flush the folders that hold these paths, so that their new entries survive a power cut."""
        if is_wanted:
            for folder in sorted({os.path.dirname(path) or "." for path in paths}):
                with file_errors("sync", folder):
                    storage_for(folder).sync_folder(folder)


def sweep(folders: Iterable[str], prefix: str) -> None:
    """Remove the temporary files of task attempts that were killed, or whose results never reached the driver."""
    for folder in folders:
        with suppress(OSError):
            storage_for(folder).sweep(folder, prefix)


def _size(target: Target) -> int:
    if not (info := file_info(target.temporary or "")):
        raise FileError(f"can't write {redacted(target.path)}: its temporary file has been removed")
    return info.size or 0


def _in_real_folder(path: str) -> str:
    """The path with the symbolic links among its folders resolved. The file itself may be a link, and stays one."""
    return path if is_url(path) else os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _set_lock(files: dict[str, Target]) -> AbstractContextManager[None]:
    """A lock that makes jobs replace a set of local files one after the other. One file without types needs none."""
    folders = [os.path.dirname(local) for path in files if (local := local_path(path))]
    is_alone = len(files) == 1 and not any(Shard.parse(path) or target.types for path, target in files.items())
    if not folders or IS_WINDOWS or is_alone:
        return nullcontext()
    return folder_lock(os.path.commonpath(list(map(os.path.abspath, folders))))


def _unfinished_note(renames: dict[str, Target]) -> bytes:
    """The text that stands in for a set's first file. Where inputs are replaced, it says where their records are."""
    lines = [f" this set of files (job {os.urandom(8).hex()})."]
    if renames:
        lines.append("The job replaces its own input. To finish it, rename those of these files that still exist:")
        lines += [f"{redacted(target.temporary or '')} -> {redacted(real)}" for real, target in renames.items()]
    return UNFINISHED + "\n".join([*lines, ""]).encode(errors="backslashreplace")


def _starts_with(path: str, data: bytes) -> bool:
    """Whether the file still has the first line of `data`."""
    line = data.partition(b"\n")[0]
    if not (info := file_info(path)):
        return False
    with file_errors("read", path), closing(storage_for(path).open(path, info, False)) as file:
        return file.read(len(line)) == line


def _finish(target: Target, real: str, must_sync: bool) -> None:
    """Give a temporary file its mark and its permissions, which by default are those of the file that it replaces."""
    from tfrtool.storage.attributes import access_of, set_access, set_mark

    temporary = target.temporary or ""
    with file_errors("write", target.path):
        if must_sync:
            storage_for(real).sync_file(temporary)
        if target.mark:
            set_mark(temporary, real, target.mark)
        if access := target.access or access_of(real):
            set_access(temporary, access)


def _move_all(moves: dict[str, Target]) -> None:
    if moves:
        list(storage_for(next(iter(moves))).each(_move, moves.items()))  # `each` is lazy.


def _move(move: tuple[str, Target]) -> None:
    real, target = move
    with file_errors("write", target.path):
        storage_for(real).move(target.temporary or "", real)
    target.temporary = None


def _remove_all(paths: Collection[str]) -> None:
    if paths:
        list(storage_for(next(iter(paths))).each(_remove, paths))


def _remove(path: str) -> None:
    with file_errors("remove", path), suppress(FileNotFoundError):
        storage_for(path).remove(path)
