"""Finds data sets whose files are not record files, but of a format that is read by name, such as Parquet."""

import os
import re
from collections.abc import Iterable, Sequence

from tfrtool.catalog.stated import StatedSet
from tfrtool.containers import format_to_import
from tfrtool.format_table import BY_NAME
from tfrtool.storage import names
from tfrtool.storage.inputs import Input

_SPLIT_WORD = r"(?i)(?<![a-z])(train|training|validation|valid|val|dev|eval|test|testing)(?![a-z])"


def suffixes_to_read(files: Sequence[str], left_out: Sequence[str]) -> tuple[str, ...] | None:
    """The suffixes of a folder's data, if that is all of one format that is read by name.

    `files` are what a search for record files gave, and `left_out` is the rest. A table beside images only describes
    them.
    """
    if not files and any(map(_is_media, left_out)):
        return None
    formats = set(map(format_to_import, files or _tables(left_out)))
    if len(formats) != 1 or (format_ := formats.pop()) is None:
        return None
    return tuple(suffix for suffix in format_.suffixes if suffix != ".json")


def tables_apart(files: Sequence[str], left_out: Sequence[str], searched: str) -> list[str]:
    """Those of a search's `left_out` files that are data sets, as their folders hold no record files and no images."""
    taken = {os.path.dirname(path) for path in files if not format_to_import(path)}
    taken |= {os.path.dirname(path) for path in left_out if _is_media(path)}
    tables = [path for path in _tables(left_out) if os.path.dirname(path) not in taken]
    return [path for path in tables if "/_" not in names.with_slashes(path.removeprefix(searched.rstrip("/")))]


def _tables(paths: Iterable[str]) -> list[str]:
    """The files that are named as a format that is read by name. Metadata is often named `.json`, so those are not."""
    return [path for path in paths if format_to_import(path) and names.extension(path) != ".json"]


def _is_media(path: str) -> bool:
    return names.format_named(path) is BY_NAME["media"]


def _stem(name: str) -> str:
    """A file's name without its suffixes and shard numbers."""
    shard = names.Shard.parse(name)
    return shard.prefix.rstrip("-_.") if shard else re.sub(r"[-_.][0-9]+$", "", names.split_suffixes(name)[0])


def _named_split(item: Input) -> tuple[str, str] | None:
    """The folder that holds a file's split, and the split's name, if one of its folders or its own name says so."""
    *folders, name = names.with_slashes(item.relative).split("/")
    holder = os.path.dirname(item.name)
    for folder in reversed(folders):
        holder = os.path.dirname(holder)
        if re.fullmatch(_SPLIT_WORD, folder):
            return holder, folder
    if not (word := re.search(_SPLIT_WORD, _stem(name))):
        return None
    # Hugging Face names a shard after its whole split, as in `train_sft-00000-of-00002.parquet`.
    return os.path.dirname(item.name), _stem(name)[word.start() :] if names.Shard.parse(name) else word[0]


def has_several_splits(files: Iterable[Input]) -> bool:
    return len({named[1] for named in map(_named_split, files) if named}) > 1


def splits_by_name(files: Sequence[Input]) -> list[StatedSet]:
    """The splits of a folder's files, such as `train-00000-of-00001.parquet` and `test/0.parquet`.

    There are none unless some name has one of the usual words. Any other file is then in a split of its own name.
    """
    named = list(map(_named_split, files))
    splits: dict[tuple[str, str], dict[str, int | None]] = {}
    for item, split in zip(files, named, strict=True) if any(named) else ():
        folder, name = os.path.split(item.name)
        splits.setdefault(split or (folder, _stem(name)), {})[item.name] = None
    typed = {key: f"{key[0] or os.curdir}:{key[1]}" for key in splits}
    return [StatedSet(typed[key], typed[key], key[1], paths, None, root=key[0]) for key, paths in splits.items()]
