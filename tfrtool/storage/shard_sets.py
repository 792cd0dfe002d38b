"""Tells from their names whether input files are whole sets of shards, and whether any hold the same records."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from tfrtool.errors import FileError
from tfrtool.redaction import redacted
from tfrtool.storage import names, urls
from tfrtool.storage.inputs import Input, is_one_named_file
from tfrtool.storage.names import Shard
from tfrtool.storage.stores import file_info, storage_for
from tfrtool.wording import counted, listed

ALLOW_MISSING = "--partial reads the ones that are there"


class Neighbours:
    """Finds out whether files that are not among the inputs exist. It lists each folder once."""

    def __init__(self) -> None:
        self.in_folder = cache(self._list)

    def _list(self, folder: str) -> Collection[str] | None:
        """The names in a folder. None if it can't be listed, as on a web server that shows no index page."""
        try:
            return set(storage_for(folder).names_in(folder))
        except OSError:
            return None

    def exists(self, path: str) -> bool:
        folder, name = os.path.split(path)
        listing = self.in_folder(folder)
        return file_info(path) is not None if listing is None else name in listing


def _shard_and_set(path: str) -> tuple[int, Shard] | None:
    """A shard's number, and its set's shard 0. Hugging Face's hash after the total differs within a set, and is cut."""
    shard = Shard.parse(path)
    return shard and (shard.number, shard._replace(number=0, suffix=re.sub(r"^-[0-9a-f]{8,}", "", shard.suffix)))


class Gap(NamedTuple):
    """A set that lacks some shards. `first` is its shard 0, and `present` has the numbers of those that exist."""

    first: Shard
    present: frozenset[int]

    @property
    def _numbers(self) -> range:
        """The numbers that the set should have. Some writers count from 1."""
        start = 1 if self.first.total in self.present and 0 not in self.present else 0
        return range(start, start + self.first.total)

    @property
    def missing(self) -> int:
        return self.first.total - sum(number in self._numbers for number in self.present)

    def shards(self) -> Iterator[Shard]:
        """The missing shards."""
        return (self.first._replace(number=number) for number in self._numbers if number not in self.present)

    def __str__(self) -> str:
        first = self.first
        numbers = [f"{shard.number:05}" for shard in islice(self.shards(), 4)]
        shown = ", ".join([*numbers, "..."] if self.missing > 4 else numbers)
        name = f"{first.prefix}*-of-{first.total:05}{first.suffix}"
        return f"{name} is missing {self.missing:,} of its {counted(first.total, 'shard')}: {shown}"


def gaps(inputs: Sequence[Input]) -> list[Gap]:
    """The sets that the inputs belong to and that lack shards.

    A shard that exists is not missing, even if it is no input, so a job may choose some shards of a whole set. A set
    does not count if only one of its shards is given, and that one by its own name.
    """
    sets: dict[Shard, list[tuple[int, Input]]] = {}
    for item in inputs:
        if parsed := _shard_and_set(names.normal(item.path)):
            sets.setdefault(parsed[1], []).append((parsed[0], item))
    found, neighbours = [], Neighbours()
    for first, given in sets.items():
        gap = Gap(first, frozenset(number for number, item in given if not item.is_missing))
        if gap.present and gap.missing and not is_one_named_file([item for _, item in given]):
            absent = {number for number, item in given if item.is_missing}
            others = _numbers_beside(given[0][1], gap, neighbours) - absent
            found.append(gap._replace(present=gap.present | others))
    return [gap for gap in found if gap.missing]


def _numbers_beside(member: Input, gap: Gap, neighbours: Neighbours) -> set[int]:
    """The numbers of the set's shards that lie in the folder of one of its members."""
    if urls.has_query(member.name):  # A signed address gives access to no other file.
        return set()
    folder, wanted = os.path.dirname(member.name), gap.first._replace(prefix=os.path.basename(gap.first.prefix))
    if (listing := neighbours.in_folder(folder)) is None:
        unknown = [os.path.basename(str(shard)) for shard in islice(gap.shards(), names.MAX_FILES)]
        infos = storage_for(folder).each(lambda name: file_info(urls.join(folder, name)), unknown)
        listing = [name for name, info in zip(unknown, infos, strict=True) if info]
    return {number for number, first in filter(None, map(_shard_and_set, listing)) if first == wanted}


def _family_and_form(path: str) -> tuple[str, str]:
    """The name that a file shares with other forms of the same records, and the name of the form that it is part of.

    `x.tfrecord`, `x.tfrecord.gz`, `x.array_record` and `x-00000-of-00002.tfrecord` are four forms of one family.
    """
    name = form = names.normal(path)
    if parsed := _shard_and_set(name):
        first = parsed[1]
        name = re.sub(r"[-_.]$", "", first.prefix) + first.suffix
        form = f"{first.prefix}*-of-{first.total:05}{first.suffix}"
    return re.sub(r"\.array_?record", ".tfrecord", names.split_compression(name)[0]), form


def doubles(inputs: Sequence[Input]) -> Iterator[str]:
    """Describe the inputs that are several forms of one name, and so probably hold the same records."""
    families: dict[str, dict[str, None]] = {}
    for item in inputs:
        if not item.is_missing and not urls.has_query(item.name):
            family, form = _family_and_form(item.path)
            families.setdefault(family, {})[form] = None
    for forms in families.values():
        if len(forms) > 1:
            yield (
                f"{listed(map(redacted, forms))} look like copies or different runs of one data set, so records "
                "would be read twice; name only one of them, or remove the others"
            )


def without_missing(inputs: Sequence[Input]) -> list[Input]:
    """Leave out the shards that `name@N` or metadata lists and that don't exist, unless none of their set does."""

    def set_of(item: Input) -> object:
        return item.stated_in or Shard.set_of(item.path)

    present = {set_of(item) for item in inputs if not item.is_missing} - {None}
    return [item for item in inputs if not item.is_missing or item.is_named_alone or set_of(item) not in present]


def require_whole(inputs: Sequence[Input], partial: bool) -> None:
    """Refuse inputs that are doubled or, unless `partial`, that belong to a set with missing shards."""
    if doubled := next(doubles(inputs), None):
        raise FileError(doubled)
    if not partial and (incomplete := gaps(inputs)):
        raise FileError(f"{incomplete[0]}; {ALLOW_MISSING}")
