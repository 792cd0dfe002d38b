"""Groups the members of a tar file into records, by the rules of the `webdataset` package.

A member's key is its path up to the first dot of its last part. The rest, in lower case, is its suffix:
`v1.0/rex.Left.JPG` has the key `v1.0/rex` and the suffix `left.jpg`. Folders, links, names with no dot, top-level names
such as `__meta__`, and hidden files such as `._rex.jpg` are left out.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc

from tfrtool.containers.streams import Stream
from tfrtool.containers.tfrecord import foreign
from tfrtool.errors import DataError, Error, Location
from tfrtool.expressions.values import RowError
from tfrtool.formats.webdataset import tar
from tfrtool.job.threads import stop_if_abandoned
from tfrtool.kernel.values import MAX_RECORD

T = TypeVar("T")

# The key ends at the first dot of the file's own name. A hidden file, or one with no dot, belongs to no record.
_KEY_AND_SUFFIX = r"(?s)^(?P<key>(?:.*/)?[^./]+)\.(?P<suffix>[^/]*)$"
_METADATA = r"^__[^/]*__($|/)"  # Such files and folders belong to no record either.
# Parsing a piece has a fixed cost, so pieces are larger where they would otherwise have few members.
_FIRST_READ, _USUAL_READ, _LARGEST_READ, _FEW_MEMBERS = 1 << 16, 1 << 22, 1 << 23, 2000


def shown(name: Any) -> str:
    """An Arrow scalar of bytes as text."""
    return str(name.as_py().decode(errors="backslashreplace"))


def keys_of(names: Any) -> Any:
    return pc.extract_regex(names, _KEY_AND_SUFFIX).field("key")


class Samples:
    """The records in a piece of a tar file. Unless the piece `is_whole`, its last is left out, as it may go on.

    `keys` has each record's key, and `parsed` is the offset at which the next piece must start.
    """

    def __init__(self, members: tar.Members, is_whole: bool, first: Location, comment: bytes = b"") -> None:
        self.members, self.first, self.comment = members, first, comment
        parts = pc.extract_regex(members.names, _KEY_AND_SUFFIX)
        is_used = pc.and_not(parts.is_valid(), pc.match_substring_regex(members.names, _METADATA))
        used = np.flatnonzero(is_used.to_numpy(False))
        keys = parts.field("key").take(used)
        is_first = np.ones(len(used), bool)
        is_first[1:] = pc.not_equal(keys[1:], keys[:-1]).to_numpy(False)
        firsts, self.parsed = np.flatnonzero(is_first), members.parsed
        if len(firsts) and not is_whole:
            self.parsed = int(members.starts[used[firsts[-1]]])
            used, firsts = used[: firsts[-1]], firsts[:-1]
        self.keys = keys.take(firsts)
        self.skipped: dict[int, DataError] = {}  # By row.
        self._used, self._rows = used, is_first[: len(used)].cumsum() - 1
        self._suffixes = parts.field("suffix").take(used)

    def __len__(self) -> int:
        return len(self.keys)

    def error(self, row: int, suffix: str, problem: str) -> DataError:
        name = f"{shown(self.keys[row])}.{suffix}"
        return DataError(Location(self.first.path, self.first.record + row), f"the member {name!r} {problem}")

    def is_scattered(self) -> bool:
        """Whether members with one key lie apart, as in a folder packed in no order. Repeated records don't count."""
        if len(pc.unique(self.keys)) == len(self):
            return False
        return len(pc.unique(self.members.names)) == len(self.members.names)

    def contents(self, suffix: str) -> Any:
        return tar.gathered(self.members.pieces, self.by_suffix[suffix][1])

    def decoded(self, suffix: str, decode: Callable[[Any], T], skips_errors: bool) -> tuple[Any, T | None]:
        """The rows that have a suffix, and what `decode` makes of their contents. It raises a RowError for a bad one.

        With `skips_errors`, the bad rows go to `skipped`. If none is left, the result is None.
        """
        rows, contents = self.by_suffix[suffix][0], self.contents(suffix)
        while len(rows):
            try:
                return rows, decode(contents)
            except RowError as cause:
                error = self.error(int(rows[cause.row]), suffix, cause.message)
                if not skips_errors:
                    raise error from None
                self.skipped[int(rows[cause.row])] = error
                rows, contents = np.delete(rows, cause.row), contents.filter(np.arange(len(rows)) != cause.row)
        return rows, None

    @cached_property
    def by_suffix(self) -> dict[str, tuple[Any, Any]]:
        """For each suffix, in lower case, the rows of the records that have it, and the places of their contents."""
        encoded = self._suffixes.dictionary_encode()
        numbers: dict[str, int] = {}
        folded = [numbers.setdefault(shown(suffix).lower(), len(numbers)) for suffix in encoded.dictionary]
        codes = np.array(folded, np.int64)[encoded.indices.to_numpy()]
        groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        found = {}
        for suffix, group in zip(numbers, groups, strict=False):
            rows = self._rows[group]
            if len(repeated := rows[1:][rows[1:] == rows[:-1]]):
                raise self.error(int(repeated[0]), suffix, "occurs twice in one record")
            found[suffix] = rows, self.members.places[self._used[group]]
        return found


def samples_in(stream: Stream) -> Generator[Samples]:
    """Read a tar file in pieces. Raises an Error at the point where it turns out to be cut or damaged."""
    rest, offset, records, size, comment = np.zeros(0, np.uint8), 0, 0, _FIRST_READ, b""
    with stream.binary() as file:
        while True:
            stop_if_abandoned()
            data = np.empty(len(rest) + max(size, len(rest)), np.uint8)
            data[: len(rest)] = rest
            filled = len(rest) + file.readinto(data[len(rest) :].data)
            is_at_end, data = filled < len(data), data[:filled]
            if not offset:
                _refuse_other_file(stream.path, data)
            try:
                members = tar.parse(data)
            except tar.TarError as error:
                raise Error(f"{stream.path} {error.problem} at byte {offset + error.offset:,}") from None
            if members.is_last:
                _check_end(stream.path, data[members.parsed :].tobytes(), file, offset + members.parsed)
            elif is_at_end:
                raise _cut_short(stream.path, offset + filled)
            comment = comment if offset else tar.comment_of(data)
            samples = Samples(members, members.is_last, Location(stream.path, records), comment)
            if samples.parsed or members.is_last:
                yield samples
            if members.is_last:
                return
            rest, offset, records = data[samples.parsed :], offset + samples.parsed, records + len(samples)
            size = min(8 * size, _USUAL_READ if len(members.names) > _FEW_MEMBERS else _LARGEST_READ)
            if len(rest) > MAX_RECORD:
                raise Error(f"{stream.path}: record {records:,} is over the limit of 2 GiB")


def _refuse_other_file(path: str, data: Any) -> None:
    """Say what a file is if it is text, such as a Git LFS pointer or an error page. Every tar header has a NUL."""
    head = data[: tar.BLOCK].tobytes()
    if b"\0" not in head and (diagnosis := foreign.recognise(head, "")):
        raise Error(f"{path} is not a tar file: {diagnosis.message}")


def _cut_short(path: str, size: int) -> Error:
    return Error(f"{path} is cut short: it stops after {size:,} bytes, before the end of the archive; copy it again")


def _check_end(path: str, data: bytes, file: Any, offset: int) -> None:
    """Read the rest of the file, which starts with `data`. It must be zeros, and at least the two blocks of an end."""
    size = 0
    while data:
        if data.count(0) < len(data):
            problem = "is damaged, or is several tar files joined"
            raise Error(f"{path} {problem}: the archive ends at byte {offset:,}, but more data follows")
        size, data = size + len(data), file.read(_USUAL_READ)
    if size < len(tar.END):
        raise _cut_short(path, offset + size)
