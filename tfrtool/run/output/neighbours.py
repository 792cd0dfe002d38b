"""Finds the files that an earlier run of a job may have written under other names than the job writes now.

Which of them count as left over from that run depends on whether the files have marks (see `storage.attributes`):

- Shards: those of the same name with another total or compression, and a single file of that name, marked or not.
- `split`: the marked parts of an earlier split to that name. Without marks, and if one of the new parts exists, the
  files named like a usual part, such as `val`, or by a number.
- `-o DIR/`: marked files that were written with one that is replaced, or whose input has gone. Without marks, none.
- `extract`: the marked values of the same feature. Without marks, and if one of the new files exists, the others that
  are named by a record's number.
- `to-tfds`: the shards that the earlier `dataset_info.json` lists.

An input is never left over, unless it belongs to the set that the job rewrites in place.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from tfrtool.job import salt_of
from tfrtool.run.output.options import Output, part_path, shard_path
from tfrtool.storage import names, urls
from tfrtool.storage.attributes import mark_of, path_hash
from tfrtool.storage.stores import file_info, storage_for

_USUAL_PARTS = "train|training|val|valid|validation|dev|eval|test|testing|holdout"


def set_name(path: str) -> str:
    """A path without shard numbers and compression: `out/x.tfrecord` for `out/x-00001-of-00004.tfrecord.gz`."""
    path = names.normal(path)
    return names.split_compression(names.without_shard_place(names.template_of(path) or path))[0]


def files_in(folder: str, start: str = "") -> list[str]:
    """The paths directly in a folder whose names have this start. A folder may be missing, or not allow listing."""
    try:
        return [urls.join(folder, name) for name in storage_for(folder).names_in(folder) if name.startswith(start)]
    except OSError:
        return []


def _files_below(folder: str) -> list[str]:
    try:
        return [path for path, _ in storage_for(folder).walk(folder)]
    except OSError:
        return []


def namesakes(paths: Collection[str]) -> Iterator[str]:
    """The files whose names differ from one of these paths only in shard numbers or compression."""
    by_folder: dict[str, set[str]] = {}
    for path in paths:
        by_folder.setdefault(os.path.dirname(path), set()).add(path)
    for folder, inside in by_folder.items():
        wanted = set(map(set_name, inside))
        starts = {re.split(r"[-_.{0-9]", os.path.basename(path))[0] for path in inside}
        start = starts.pop() if len(starts) == 1 else ""  # It saves time in a large folder.
        yield from (path for path in files_in(folder, start) if path not in inside and set_name(path) in wanted)


def expected_names(paths: list[str], output: Output) -> list[str]:
    """These outputs' file names before the work, when a number of shards that depends on the data is taken to stay."""
    if not output.is_sharded:
        return paths
    if output.shards:
        return [shard_path(path, number, output.shards) for path in paths for number in range(output.shards)]
    firsts = {names.shard_template(path): shard_path(path, 0, 1) for path in map(names.normal, paths)}
    expected = [path for path in namesakes(set(firsts)) if names.template_of(path) in firsts]
    numbered = set(map(names.template_of, expected))
    return expected + [first for template, first in firsts.items() if template not in numbered]


class Scope:
    """Where an output's earlier self may have files. This default is for one file or one set of shards.

    The marks of the files say which of them were written together. Where there are none, as in an object store,
    names decide.
    """

    name = ""  # Equal for outputs that replace each other.
    is_numbered = False  # Whether the files' names are only numbers, and say nothing of their content.
    is_beside_input = False  # Whether each file is an output by itself, which belongs with one input.
    needs_mark = False  # Whether a file of the right format is replaced only if such a job wrote it.

    def neighbours(self, paths: Collection[str]) -> Iterable[str]:
        """The files to look at, for an output with these paths."""
        return ()

    def has_marked(self, path: str) -> bool:
        """Whether a file's mark says that an output of this scope wrote it."""
        return (mark := mark_of(path)) is not None and mark.scope == salt_of(self.name)

    def covers(self, path: str) -> bool:
        """Whether the job replaces a neighbour that has this scope's mark, whichever run wrote it."""
        return bool(self.name)

    def resembles(self, path: str) -> bool:
        """Whether a neighbour's name shows that it was written with the files that the job replaces."""
        return False

    def may_resemble(self, path: str) -> bool:
        """Whether a neighbour's name allows that, but could as well be the user's own. No such file is ever removed."""
        return False

    def states(self, path: str) -> bool:
        """Whether the earlier output's metadata lists a neighbour."""
        return False


class BesideInputs(Scope):
    """An output beside each input, as `compress` writes. Its name is not the user's, and may be an original's."""

    name, is_beside_input, needs_mark = "beside its input", True, True

    def covers(self, path: str) -> bool:
        return False


class Indexes(BesideInputs):
    """An index for each input. An index can be made again, so any may be replaced."""

    needs_mark = False


class SplitParts(Scope):
    """The parts that a split writes for the output name `path`. With `is_by_value`, the data names them."""

    def __init__(self, path: str, is_by_value: bool) -> None:
        self._any_part = set_name(part_path(names.normal(path), "\0"))  # No path has a NUL, so it marks the place.
        self.name = f"parts of {path_hash(set_name(path))}"
        # A part has the second form. One that has the first too is hardly a file of the user's, as x-raw could be.
        self._sure, self._possible = (r"-?[0-9.]+", r"[\w.%~+-]+") if is_by_value else (_USUAL_PARTS, r"\w+")

    def _is_part(self, path: str, pattern: str) -> bool:
        return bool(re.fullmatch(re.escape(self._any_part).replace("\0", f"(?:{pattern})"), set_name(path)))

    def neighbours(self, paths: Collection[str]) -> Iterable[str]:
        folder, name = os.path.split(self._any_part)
        return [path for path in files_in(folder, name.partition("\0")[0]) if self._is_part(path, ".+")]

    def resembles(self, path: str) -> bool:
        return self._is_part(path, self._sure) and self.may_resemble(path)

    def may_resemble(self, path: str) -> bool:
        return self._is_part(path, self._possible) and not names.is_sidecar(os.path.basename(path))


class MirrorFolder(Scope):
    """The folder of `-o DIR/`, which has an output for each file that the input `patterns` stand for.

    An earlier output there is stale if those patterns would match its input, and that input is gone.
    """

    def __init__(self, folder: str, patterns: Sequence[str]) -> None:
        self._folder, self.name = folder, f"mirror {path_hash(folder)}"
        self._patterns = list(filter(None, map(_below_root, patterns)))

    def neighbours(self, paths: Collection[str]) -> Iterable[str]:
        is_flat = not any("/" in pattern or "**" in pattern for pattern in self._patterns)
        return files_in(self._folder) if is_flat else _files_below(self._folder)

    def covers(self, path: str) -> bool:
        inside = names.with_slashes(urls.relative(path, self._folder))
        return any(fnmatchcase(inside, pattern) for pattern in self._patterns)

    def may_resemble(self, path: str) -> bool:
        return self.covers(path)


def _below_root(pattern: str) -> str | None:
    """A glob for the outputs of an input pattern, inside the output folder. None if the pattern names its files."""
    if info := file_info(pattern):
        return "**" if info.is_folder else None
    if (wildcard := urls.first_wildcard(pattern)) is None:
        return None
    pattern = names.with_slashes(pattern)
    below_root = pattern[pattern.rfind("/", 0, wildcard) + 1 :]
    stem, _ = names.split_suffixes(below_root)  # The output's suffixes may differ from the input's.
    return stem.rstrip("*") + "*"


class ExtractionFolder(Scope):
    """The folder in which `extract` saves the values of one feature."""

    def __init__(self, folder: str, feature: str, is_numbered: bool) -> None:
        self._folder, self.is_numbered = folder, is_numbered
        self.name = f"values of {feature!a} in {path_hash(folder)}"

    def neighbours(self, paths: Collection[str]) -> Iterable[str]:
        self._extensions = set(map(names.extension, paths))
        return _files_below(self._folder)

    def resembles(self, path: str) -> bool:
        is_record_number = re.fullmatch(r"[0-9]{6,}(-[0-9]+)?\.\w+", os.path.basename(path))
        return self.is_numbered and bool(is_record_number) and names.extension(path) in self._extensions


class StatedShards(Scope):
    """The shards of a TensorFlow Datasets folder. `stated` are those that its `dataset_info.json` lists."""

    def __init__(self, folder: str, stated: Iterable[str]) -> None:
        self.name, self._stated = f"data set {path_hash(folder)}", set(map(names.normal, stated))

    def neighbours(self, paths: Collection[str]) -> Iterable[str]:
        return self._stated

    def states(self, path: str) -> bool:
        return path in self._stated
