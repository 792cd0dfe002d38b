"""Expands the user's paths, folders and patterns into input files."""

import io
import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, product
from typing import IO, BinaryIO

from tfrtool.errors import FileError, NetworkError, UsageError, file_errors
from tfrtool.redaction import redacted
from tfrtool.storage import names, urls
from tfrtool.storage.local import FileInfo, Storage, is_hidden
from tfrtool.storage.names import Shard
from tfrtool.storage.stores import file_info, is_url, storage_for
from tfrtool.wording import counted, listed

MAX_SMALL_FILE = 1 << 27


class Input:
    """One input: a local file, a remote object or a pipe.

    Reading it fills in `container`, `compression`, `members` (the number of gzip members or zlib streams),
    `bytes_read`, `corrected` (the number of records in which a flipped bit was corrected), and at its end `records`.
    """

    def __init__(self, name: str, root: str | None = None, info: FileInfo | None = None, in_set: bool = False) -> None:
        """Look up the file, unless `info` is given.

        If a pattern or folder gave the name, `root` is the folder searched. `in_set` is for `name@N` and braces.
        """
        self.is_named_alone = root is None and not in_set
        self.name, self.found, self.is_remote = name, root is not None, is_url(name)
        self.path = redacted(name) if self.is_remote else name  # Without credentials, for messages.
        self.relative = os.path.basename(self.path) if root is None else urls.relative(name, root)
        self.stated_in: str | None = None  # The metadata file that lists this one, if it was found through that.
        self.stated_records: int | None = None  # The number of records that this metadata claims, if it does.
        # The numbers of the records to read, if a slice such as `DIR:train[:90%]` takes only some of the file's.
        self.part: range | None = None
        self.records: int | None = None
        self.container: str | None = None
        self.compression: str | None = None
        self.members = self.bytes_read = self.corrected = 0
        self.network_error: str | None = None  # Why the look-up failed, if the store could not be reached.
        try:
            info = info or file_info(name)
        except NetworkError as error:
            self.network_error = str(error)
        # A file that can't be found is no error yet. Opening it reports the cause.
        self.exists, self.info = info is not None, info or FileInfo()
        self.size, self.identity, self.modified = self.info.size, self.info.identity, self.info.modified

    def copy(self) -> "Input":
        """The same file, without looking it up again. The `copy` module would slow the start of every job."""
        twin = Input.__new__(Input)
        vars(twin).update(vars(self))
        return twin

    @property
    def is_missing(self) -> bool:
        """Whether the file was not found. That is not known if its store could not be reached."""
        return not (self.exists or self.network_error)

    def open(self, is_ahead: bool = True) -> BinaryIO:
        if self.network_error:  # The retries have been used up already.
            raise NetworkError(self.network_error)
        with file_errors("read", self.path):
            file = storage_for(self.name).open(self.name, self.info, is_ahead)
        try:
            self.require_unchanged(file)
        except FileError:
            file.close()
            raise
        return file

    def require_unchanged(self, file: IO[bytes] | None = None) -> None:
        """Fail if this open file, or else the file that now has the name, is not as it was when it was found.

        Remote storage checks that with each request.
        """
        if self.size is not None and not self.is_remote:
            try:
                now = os.stat(self.name) if file is None else os.fstat(file.fileno())
            except OSError:  # Opening it reports the cause.
                return
            if (now.st_size, now.st_mtime) != (self.size, self.modified):
                raise FileError(f"can't read {self.path}: it has changed since tfrtool began to use it")

    def count_fault(self, records: int) -> str | None:
        """What is wrong if the file has this many records in all, or None if its metadata states no other number."""
        if self.stated_records in (None, records):
            return None
        return (
            f"it has {counted(records, 'record')}, but {redacted(str(self.stated_in))} states {self.stated_records:,}"
        )


def read_small_file(path: str) -> bytes:
    """The whole content of a metadata file, local or remote."""
    with file_errors("read", redacted(path)), io.BufferedReader(Input(path).open()) as file:  # type: ignore[type-var]
        data = file.read(MAX_SMALL_FILE + 1)
    if is_url(path) and data.startswith(b"\x1f\x8b") and names.split_compression(path)[1] == "none":
        data = _without_gzip_encoding(data, redacted(path))
    if len(data) > MAX_SMALL_FILE:
        raise FileError(f"can't read {redacted(path)}: it is over the limit of 128 MiB for a metadata file")
    return data


def _without_gzip_encoding(data: bytes, path: str) -> bytes:
    """Decompress an object that is stored with `Content-Encoding: gzip`, up to just past the limit on its size."""
    import gzip
    import zlib

    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_SMALL_FILE + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"can't read {path}: its gzip encoding is damaged: {error}") from None


def expand(
    patterns: Iterable[str],
    suffixes: tuple[str, ...] | None = None,
    keeps_all: bool = False,
    left_out: list[str] | None = None,
    holds_data: Callable[[str], bool] = lambda path: False,
) -> list[Input]:
    """Return the inputs that the given paths, folders, glob patterns, braces and `name@N` shard sets refer to.

    A folder is searched at every depth. By default it gives all files except those whose names show that they hold no
    records, such as `.json` files. With `suffixes`, it gives the files that have one of them, or all files if the tuple
    is empty. The paths that are left out are appended to `left_out`.

    Hadoop and Spark start the names of their own files and folders with an underscore, as in `_SUCCESS` and
    `_temporary/`. Unless `keeps_all`, such folders are left out. Such a file is read only if it is named like a shard,
    has one of the `suffixes`, or passes `holds_data`.
    """

    def is_wanted(path: str, inside: str) -> bool:
        *folders, name = names.with_slashes(inside).split("/")
        if names.is_sidecar(name) if suffixes is None else suffixes and names.extension(name) not in suffixes:
            return False
        if keeps_all:
            return True
        if any(folder.startswith("_") for folder in folders):
            return False
        return not name.startswith("_") or bool(suffixes or Shard.parse(name)) or holds_data(path)

    return [item for pattern in patterns for item in _expand(pattern, is_wanted, left_out)]


def without_braces(pattern: str) -> list[str]:
    """Expand braces as a shell does: `{08..10}` stands for 08, 09 and 10, and `{a,b}` for a and b."""
    choices: list[Sequence[str]] = []
    count, pieces = 1, re.split(r"\{([0-9]{1,18}\.\.[0-9]{1,18}|[^{}]*,[^{}]*)\}", pattern)
    for inside in pieces[1::2]:
        first, _, last = inside.partition("..")
        count *= inside.count(",") + 1 if "," in inside else abs(int(last) - int(first)) + 1
        if count > 10 * names.MAX_FILES:
            raise UsageError(f"{redacted(pattern)} stands for over the limit of {10 * names.MAX_FILES:,} files")
        if "," in inside:
            choices.append(inside.split(","))
            continue
        width = max(len(first), len(last)) if re.search(r"\b0[0-9]", inside) else 0
        step = 1 if int(first) <= int(last) else -1
        choices.append([str(number).zfill(width) for number in range(int(first), int(last) + step, step)])
    return ["".join(chain(*zip(pieces[::2], (*chosen, ""), strict=True))) for chosen in product(*choices)]


def _expand(pattern: str, is_wanted: Callable[[str, str], bool], all_left_out: list[str] | None) -> list[Input]:
    storage = storage_for(pattern)
    if (
        "{" in pattern
        and (paths := without_braces(pattern)) != [pattern]
        and (is_url(pattern) or not file_info(pattern))
    ):
        if urls.first_wildcard(pattern) is None:
            return list(storage.each(lambda path: Input(path, in_set=True), paths))
        return [item for path in paths for item in _expand(path, is_wanted, all_left_out)]
    named = Input(pattern)
    shards = re.fullmatch(r"(.*)@([0-9]+)(\.[^/]*)?", pattern) if "@" in pattern else None
    magic = urls.first_wildcard(pattern)
    search = _Search(storage, is_wanted)
    with file_errors("list", redacted(pattern)):
        if named.info.is_folder and pattern != "-":
            search.add_folder(root := pattern)
        elif not named.is_missing or (not shards and magic is None) or storage.is_name(pattern):
            return [named]
        elif shards:
            if not 0 < (total := int(shards[2])) <= 10 * names.MAX_FILES:
                raise UsageError(f"{pattern}: the number of shards must be from 1 to {10 * names.MAX_FILES:,}")
            paths = [str(Shard(shards[1] + "-", n, total, shards[3] or "")) for n in range(total)]
            return list(storage.each(lambda path: Input(path, in_set=True), paths))
        else:
            search.add_matches(pattern)
            root = os.path.dirname(pattern[:magic])
    if all_left_out is not None:
        all_left_out += search.left_out
    if not (found := search.found):
        if left_out := search.left_out + (_hidden_in(storage, pattern) if root == pattern else []):
            shown = listed(sorted(left_out, key=names.natural_order))
            raise FileError(f"no files to read in {pattern}; these were left out because of their names: {shown}")
        raise FileError(f"no files to read in {pattern}" if root == pattern else f"no files match {pattern}")
    return list(storage.each(lambda path: Input(path, root, found[path]), sorted(found, key=names.natural_order)))


class _Search:
    """Collects the files that a folder or a glob pattern gives, and the paths that were left out for their names."""

    def __init__(self, storage: Storage, is_wanted: Callable[[str, str], bool]) -> None:
        self.storage, self.is_wanted = storage, is_wanted
        self.found: dict[str, FileInfo | None] = {}
        self.left_out: list[str] = []

    def add_folder(self, folder: str) -> None:
        for path, info in self.storage.walk(folder):
            if not names.is_types_file(path) and self.is_wanted(path, path[len(folder) :]):
                self.found[path] = info
            else:
                self.left_out.append(path)

    def add_matches(self, pattern: str) -> None:
        takes_folders = "**" not in pattern or pattern[-1] in ("/", os.sep)  # Otherwise it picks what is inside.
        for path, info in self.storage.glob(pattern):
            if names.is_types_file(path):
                self.left_out.append(path)
            elif not (info and info.is_folder):
                self.found[path] = info
            elif takes_folders and os.path.basename(path).startswith((".", "_")):
                self.left_out.append(path)
            elif takes_folders:
                self.add_folder(path)


def _hidden_in(storage: Storage, folder: str) -> list[str]:
    """The hidden files and folders directly in `folder`. They only add to an error, so a failed listing gives none."""
    try:
        return [urls.join(folder, name) for name in storage.names_in(folder) if is_hidden(name)]
    except OSError:
        return []


def require_all(inputs: Sequence[Input]) -> None:
    """Raise `FileError` if an input is missing, so that the job fails before it spends time on the other files."""
    for item in inputs:
        if not item.exists and item.path != "-":
            item.open().close()


def is_one_named_file(inputs: Sequence[Input]) -> bool:
    """Whether the inputs are one file, typed by its own name once or several times. It need not be a whole set."""
    return len({names.normal(item.path) for item in inputs}) == 1 and all(item.is_named_alone for item in inputs)


def each_once(inputs: Sequence[Input], typed_as: Mapping[Input, str] | None = None) -> list[Input]:
    """Leave out the files that were already reached another way, as through a link or by two globs that overlap.

    `typed_as` has the pattern that gave each input. A pattern that is typed twice does give its files twice.
    """
    first_routes: dict[Hashable, tuple[str, str]] = {}
    kept = []
    for item in inputs:
        route = names.normal(item.name), names.normal(typed_as[item] if typed_as else "")
        shard = Shard.parse(item.path)
        file = item.identity, shard and shard.number  # Equal shards of one set may be links to the same stored copy.
        if not (item.identity and item.size) or first_routes.setdefault(file, route) == route:
            kept.append(item)
    return kept


def total_size(inputs: Sequence[Input]) -> int | None:
    """Return the inputs' total size in bytes as stored, or None if any size is unknown, as a pipe's is."""
    return None if any(item.size is None for item in inputs) else sum(item.size or 0 for item in inputs)
