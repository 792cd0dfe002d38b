"""From what the user typed to the files to read, and doubts about that set."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import BinaryIO

from tfrtool.errors import FileError, UsageError, file_errors
from tfrtool.records import names
from tfrtool.records.local import FileInfo, Storage
from tfrtool.records.names import Shard
from tfrtool.records.storage import file_info, is_url, storage_for
from tfrtool.wording import counted, listed, redacted


class Input:
    """One file, object or pipe. Reading it fills in `compression`, `members`, `bytes_read` and `corrected`."""

    def __init__(self, name: str, root: str | None = None, info: FileInfo | None = None) -> None:
        """`root` is the folder that was searched, where a pattern or directory gave the name."""
        self.name, self.found, self.is_remote = name, root is not None, is_url(name)
        self.path = redacted(name) if self.is_remote else name  # For messages.
        self.relative = os.path.basename(self.path) if root is None else os.path.relpath(name, root or ".")
        self.compression: str | None = None
        self.members = self.bytes_read = self.corrected = 0
        info = info or file_info(name)
        self.exists, self.info = info is not None, info or FileInfo()  # If it does not, reading it will say why.
        self.size, self.identity, self.modified = self.info.size, self.info.identity, self.info.modified

    def open(self, is_ahead: bool = True) -> BinaryIO:
        with file_errors("read", self.path):
            return storage_for(self.name).open(self.name, self.info, is_ahead)


def expand(patterns: Iterable[str], suffixes: tuple[str, ...] | None = None, keeps_all: bool = False) -> list[Input]:
    """A directory gives its record files or else, with `suffixes`, the files that have one, or with () all.

    Names that start with an underscore are left out, unless it `keeps_all`.
    """

    def is_wanted(inside: str) -> bool:
        name = os.path.basename(inside)
        if not keeps_all and any(part.startswith("_") for part in inside.split(os.sep)):
            return False
        return not names.is_sidecar(name) if suffixes is None else not suffixes or names.extension(name) in suffixes

    return [item for pattern in patterns for item in _expand(pattern, is_wanted)]


def _expand(pattern: str, is_wanted: Callable[[str], bool]) -> list[Input]:
    storage, info = storage_for(pattern), file_info(pattern)
    shards, magic = re.fullmatch(r"(.*)@([0-9]+)(\.[^/]*)?", pattern), re.search(r"[*?[]", pattern)
    with file_errors("list", redacted(pattern)):
        if info and info.is_folder and pattern != "-":
            found = {path: known for path, known in storage.walk(pattern) if is_wanted(path[len(pattern) :])}
            root = pattern
        elif info or not (shards or magic) or storage.is_name(pattern):
            return [Input(pattern, info=info)]
        elif shards:
            if not 0 < (total := int(shards[2])) <= 10 * names.MAX_FILES:
                raise UsageError(f"{pattern}: the number of shards must be from 1 to {10 * names.MAX_FILES:,}")
            return list(storage.each(Input, (str(Shard(shards[1], n, total, shards[3] or "")) for n in range(total))))
        elif magic:
            found, root = dict(_matches(storage, pattern, is_wanted)), os.path.dirname(pattern[: magic.start()])
    if not found:
        raise FileError(f"no files to read in {pattern}" if root == pattern else f"no files match {pattern}")
    return list(storage.each(lambda path: Input(path, root, found[path]), sorted(found, key=names.natural_order)))


def _matches(storage: Storage, pattern: str, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, FileInfo | None]]:
    takes_folders = "**" not in pattern or pattern.endswith("/")  # Otherwise the pattern itself picks what is inside.
    for path, info in storage.glob(pattern):
        if not (info and info.is_folder):
            yield path, info
        elif takes_folders and not os.path.basename(path).startswith((".", "_")):
            yield from (found for found in storage.walk(path) if is_wanted(found[0][len(path) :]))


def require_all(inputs: Sequence[Input]) -> None:
    """Fail on a missing file now, not after reading the ones before it."""
    for item in inputs:
        if not item.exists and item.path != "-":
            item.open().close()


def _shard_sets(inputs: Sequence[Input]) -> dict[Shard, dict[int, Input]]:
    """Each set, under the name of its shard 0."""
    sets: dict[Shard, dict[int, Input]] = {}
    for item in inputs:
        if shard := Shard.parse(names.normal(item.path)):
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


def missing_shard_warnings(inputs: Sequence[Input]) -> Iterator[str]:
    for first, missing, shards in gaps(inputs, lone=True):
        numbers = ", ".join(f"{shard.number:05}" for shard in islice(shards, 4)) + ", ..." * (missing > 4)
        name = f"{first.stem}-*-of-{first.total:05}{first.suffix}"
        yield f"{name} is missing {missing:,} of its {counted(first.total, 'shard')}: {numbers}"


def duplicate_input_warnings(inputs: Sequence[Input]) -> Iterator[str]:
    totals: dict[tuple[str, str], set[int]] = {}
    for first in _shard_sets(inputs):
        totals.setdefault((first.stem, names.split_compression("x" + first.suffix)[0]), set()).add(first.total)
    for (stem, _), found in totals.items():
        if len(found) > 1:
            sets = listed(f"-of-{total:05}" for total in sorted(found))
            yield f"shards of {stem} have different totals ({sets}): records may be read twice"
    spellings: dict[str, list[str]] = {}
    for item in inputs:
        spellings.setdefault(names.split_compression(names.normal(item.path))[0], []).append(item.path)
    if twins := [paths for paths in spellings.values() if len(paths) > 1]:
        more = f", as with {counted(len(twins) - 1, 'more file')}" if len(twins) > 1 else ""
        one, other, *_ = twins[0]
        what = f"{one} is given twice" if one == other else f"both {one} and {other} are inputs"
        yield f"{what}{more}: records may be read twice"


def total_size(inputs: Sequence[Input]) -> int | None:
    """In bytes as stored, unless one of them is a pipe."""
    return None if any(item.size is None for item in inputs) else sum(item.size or 0 for item in inputs)
