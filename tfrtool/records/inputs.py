"""From what the user typed to the files to read, and doubts about that set."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO

from tfrtool.errors import FileError, UsageError, file_errors
from tfrtool.records import names
from tfrtool.records.names import Shard
from tfrtool.wording import counted, listed


class Input:
    """One file or pipe. Reading it fills in `compression`, `members`, `bytes_read` and `corrected`."""

    def __init__(self, path: str, root: str | None = None) -> None:
        """`root` is the folder that was searched, where a pattern or directory gave the path."""
        self.path, self.found = path, root is not None
        self.relative = os.path.basename(path) if root is None else os.path.relpath(path, root or ".")
        self.compression: str | None = None
        self.members = self.bytes_read = self.corrected = 0
        self.size: int | None = None  # Known for what can be read again: a regular file that we open.
        self.inode: tuple[int, int] | None = None
        self.exists, self.modified = False, 0.0
        try:
            status = os.fstat(0) if path == "-" else os.stat(path)
        except OSError:
            return  # Reading it will say why.
        self.exists, self.modified = True, status.st_mtime
        if stat.S_ISREG(status.st_mode):
            self.inode = status.st_dev, status.st_ino
            self.size = None if path == "-" else status.st_size

    def open(self) -> BinaryIO:
        with file_errors("read", self.path):
            return open(0 if self.path == "-" else self.path, "rb", 0, closefd=self.path != "-")


def expand(patterns: Iterable[str], suffixes: tuple[str, ...] | None = None) -> list[Input]:
    """A directory gives its record files or else, with `suffixes`, the files that have one, or with () all."""

    def is_wanted(name: str) -> bool:
        return not names.is_sidecar(name) if suffixes is None else not suffixes or names.extension(name) in suffixes

    return [item for pattern in patterns for item in _expand(pattern, is_wanted)]


def _expand(pattern: str, is_wanted: Callable[[str], bool]) -> list[Input]:
    if pattern != "-" and os.path.isdir(pattern):
        paths, root = list(_walk(pattern, is_wanted)), pattern
    elif pattern == "-" or os.path.lexists(pattern):
        return [Input(pattern)]
    elif "://" in pattern:
        raise UsageError(f"{pattern.partition('://')[0]}:// URLs can't be read; pipe the object in instead")
    elif shards := re.fullmatch(r"(.*)@([0-9]+)(\.[^/]*)?", pattern):
        if not 0 < (total := int(shards[2])) <= 10 * names.MAX_FILES:
            raise UsageError(f"{pattern}: the number of shards must be from 1 to {10 * names.MAX_FILES:,}")
        return [Input(str(Shard(shards[1], number, total, shards[3] or ""))) for number in range(total)]
    elif magic := re.search(r"[*?[]", pattern):
        paths, root = _glob(pattern, is_wanted), os.path.dirname(pattern[: magic.start()])
    else:
        return [Input(pattern)]
    if not paths:
        raise FileError(f"no files to read in {pattern}" if root == pattern else f"no files match {pattern}")
    return [Input(path, root) for path in sorted(paths, key=names.natural_order)]


def _glob(pattern: str, is_wanted: Callable[[str], bool]) -> list[str]:
    from glob import iglob

    paths: set[str] = set()
    for match in iglob(pattern, recursive=True):
        if not os.path.isdir(match):
            paths.add(match)
        elif "**" not in pattern or pattern.endswith("/"):  # Otherwise the pattern itself picks what is inside.
            paths.update(() if names.is_hidden(os.path.basename(match)) else _walk(match, is_wanted))
    return list(paths)


def _walk(folder: str, is_wanted: Callable[[str], bool], above: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link leads back up.
        return
    with file_errors("list", folder), os.scandir(folder) as listing:
        entries = [entry for entry in listing if not names.is_hidden(entry.name)]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, is_wanted, (*above, real))
        elif is_wanted(entry.name):
            yield entry.path


def require_all(inputs: Sequence[Input]) -> None:
    """Fail on a missing file now, not after reading the ones before it."""
    for item in inputs:
        if not item.exists and item.path != "-":
            with file_errors("read", item.path):
                os.stat(item.path)


def _shard_sets(inputs: Sequence[Input]) -> dict[Shard, dict[int, Input]]:
    """Each set, under the name of its shard 0."""
    sets: dict[Shard, dict[int, Input]] = {}
    for item in inputs:
        if shard := Shard.parse(os.path.normpath(item.path)):
            sets.setdefault(shard._replace(number=0), {})[shard.number] = item
    return sets


def gaps(inputs: Sequence[Input], lone: bool = False) -> Iterator[tuple[Shard, int, Iterator[Shard]]]:
    """For each set of which several but not all shards are given: the set, how many are missing, and which.

    With `lone`, one shard is enough if a pattern or directory found it.
    """
    for first, given in _shard_sets(inputs).items():
        missing = first.total - sum(number < first.total for number in given)
        if missing and (len(given) > 1 or (lone and all(item.found for item in given.values()))):
            yield first, missing, _absent(first, given)


def _absent(first: Shard, given: dict[int, Input]) -> Iterator[Shard]:
    return (first._replace(number=number) for number in range(first.total) if number not in given)


def shortfalls(inputs: Sequence[Input]) -> Iterator[str]:
    for first, missing, shards in gaps(inputs, lone=True):
        numbers = ", ".join(f"{shard.number:05}" for shard in islice(shards, 4)) + ", ..." * (missing > 4)
        name = f"{first.stem}-*-of-{first.total:05}{first.suffix}"
        yield f"{name} is missing {missing:,} of its {counted(first.total, 'shard')}: {numbers}"


def doublings(inputs: Sequence[Input]) -> Iterator[str]:
    totals: dict[tuple[str, str], set[int]] = {}
    for first in _shard_sets(inputs):
        totals.setdefault((first.stem, names.split_compression("x" + first.suffix)[0]), set()).add(first.total)
    for (stem, _), found in totals.items():
        if len(found) > 1:
            sets = listed(f"-of-{total:05}" for total in sorted(found))
            yield f"shards of {stem} have different totals ({sets}): records may be read twice"
    spellings: dict[str, list[str]] = {}
    for item in inputs:
        spellings.setdefault(names.split_compression(os.path.normpath(item.path))[0], []).append(item.path)
    if twins := [paths for paths in spellings.values() if len(paths) > 1]:
        more = f", and so are {counted(len(twins) - 1, 'more pair')}" if len(twins) > 1 else ""
        yield f"both {twins[0][0]} and {twins[0][1]} are inputs{more}: records may be read twice"


def total_size(inputs: Sequence[Input]) -> int | None:
    """In bytes as stored, unless one of them is a pipe."""
    return None if any(item.size is None for item in inputs) else sum(item.size or 0 for item in inputs)
