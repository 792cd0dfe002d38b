"""Turns the inputs that the user typed into record files, using any metadata that states what those are.

`DIR:SPLIT` is exactly the shards that the metadata lists, whatever else the folder holds. A file that really has such a
name, or a name that looks like a glob, is read as that file. Bad metadata is an error, which naming the shards with a
glob avoids. A TFDS folder may hold the same records in two containers, so a file that is in the other container than
its `fileFormat` is left out, unless the metadata lists it.
"""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

from tfrtool.catalog import tfds
from tfrtool.catalog.manifest import is_manifest, manifests_among, read_manifest
from tfrtool.catalog.stated import StatedSet
from tfrtool.containers import format_to_import, recognised_container
from tfrtool.errors import Error, FileError, UsageError
from tfrtool.job import Options
from tfrtool.redaction import redacted
from tfrtool.storage import inputs, names, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.shard_sets import Neighbours
from tfrtool.storage.stores import file_info, storage_for
from tfrtool.wording import choices, listed

ALL = "all"  # In `DIR:all`. TFDS reserves this name, so no split has it.

# Those of the files that a folder gives, or an empty tuple for all its files. None stands for its record files or, if
# it holds only files of one other format, for those.
Suffixes = tuple[str, ...] | None


def _holder_and_split(pattern: str) -> tuple[str, str | None]:
    """Take `DIR:SPLIT` apart. The split is None if there is no colon, or if a file has the whole as its name."""
    if ":" not in pattern:
        return pattern, None
    # With a backslash, the colon may be a drive's. One between brackets belongs to a slice.
    named = re.fullmatch(r"(.+?):((?:\[[^/\\\]]*\]|[^:/\\])++)", pattern)
    return (named[1], named[2]) if named and not file_info(pattern) else (pattern, None)


def to_search(pattern: str) -> str:
    """The folder or glob to search for an input that `stated_by` does not know. For `DIR:all`, that is `DIR`."""
    holder, split = _holder_and_split(pattern)
    return holder if split == ALL else pattern


def stated_by(pattern: str, suffixes: Suffixes = None) -> list[StatedSet] | None:
    """The sets that a manifest, `DIR:SPLIT` or `MANIFEST:PART` stands for. None for any other kind of input.

    As in TFDS, the split may have a slice, and several may be added up: `DIR:train[:10%]+test`.
    """
    if os.path.basename(pattern) == tfds.INFO_NAME:
        folder = redacted(os.path.dirname(pattern)) or "."
        raise UsageError(f"{tfds.INFO_NAME} holds no records; name its folder, or one split, as in {folder}:train")
    if names.is_types_file(pattern) and urls.first_wildcard(pattern) is None:
        raise UsageError(f"{redacted(pattern)} holds types, not records; name the record files beside it")
    holder, split = _holder_and_split(pattern)
    if is_manifest(holder):
        return _parts(read_manifest(holder), holder, split)
    if split is None or re.search(r"[*?@]", split):
        return None
    is_folder = Input(holder).info.is_folder
    # A web server may have a folder's files but no page for the folder itself.
    if (is_folder and split == ALL) or not (is_folder or file_info(urls.join(holder, tfds.INFO_NAME))):
        return None
    if sets := _sets_in(holder, f":{split}", suffixes):
        return _parts(sets, holder, split)
    raise Error(
        f"{redacted(holder)} has no splits, as it holds no {tfds.INFO_NAME} of TensorFlow Datasets, no manifest of a "
        "split, and no files such as train.parquet; `tfrtool ls` lists it"
    )


def _parts(sets: list[StatedSet], holder: str, split: str | None) -> list[StatedSet]:
    """The sets or slices that `split` names, or all the sets for None and for `all`."""
    by_name = {stated.split: stated for stated in sets if stated.split}
    if split in by_name:
        return [by_name[split]]
    if split in (None, ALL):
        return sets
    assert split is not None
    if "+" in split:
        return [stated for term in split.split("+") for stated in _parts(sets, holder, term.strip())]
    if named := re.fullmatch(r"([^[]+)\[(.*)\]", split):
        from tfrtool.catalog.slices import sliced

        if named[1] == ALL and ALL not in by_name:
            raise UsageError(f"only a split can be sliced, as in {redacted(holder)}:train[:10%]+test[:10%]")
        return [sliced(stated, named[2]) for stated in _parts(sets, holder, named[1])]
    raise UsageError(f"{redacted(holder)} has no split {split!r}{choices(split, by_name) if by_name else ''}")


def _sets_in(folder: str, typed_after: str = "", suffixes: Suffixes = None) -> list[StatedSet]:
    """The splits of the one TFDS data set in or below a folder, or else those of the one manifest that has any.

    Failing both, files of another format may have their splits in their names.
    """
    if found := tfds.find_folder(folder, typed_after):
        return list(found.splits.values())
    sidecars: list[str] = []
    files: list[Input] = []
    with suppress(FileError):
        files = _data_in(folder, sidecars, suffixes)
    manifests = [sets for sets in manifests_among(sidecars) if any(stated.split for stated in sets)]
    if len(manifests) > 1:
        named = ", ".join(redacted(sets[0].source + typed_after) for sets in manifests)
        raise UsageError(f"{redacted(folder)} holds several manifests; name one: {named}")
    sets = manifests[0] if manifests else _splits_by_name(files)
    if len({stated.split for stated in sets}) < len(sets):
        named = listed(dict.fromkeys(redacted(f"{stated.root}{typed_after}") for stated in sets), 6)
        raise UsageError(f"{redacted(folder)} holds several data sets; name one: {named}")
    return sets


def _splits_by_name(files: Sequence[Input]) -> list[StatedSet]:
    if not (files and all(format_to_import(item.path) for item in files)):
        return []
    from tfrtool.catalog.other_formats import splits_by_name

    return splits_by_name(files)


def by_split(patterns: Iterable[str]) -> dict[str, list[str]]:
    """Group inputs by the split that they belong to.

    Each must name its split, as `SPLIT=INPUT` or `DIR:SPLIT`, or be a TFDS folder or a manifest that has parts.
    """
    splits: dict[str, list[str]] = {}
    for pattern in patterns:
        if (named := re.fullmatch(r"([\w-]+)=(.+)", pattern)) and not file_info(pattern):
            splits.setdefault(named[1], []).append(named[2])
            continue
        sets = stated_by(pattern)
        if sets is None:
            folder = to_search(pattern)
            is_folder = file_info(urls.join(folder, tfds.INFO_NAME)) or Input(folder).info.is_folder
            sets = _sets_in(folder) if is_folder else []
        if not sets or not all(stated.split for stated in sets):
            shown = redacted(pattern)
            raise UsageError(
                f"{shown} is not a TFDS folder, so name its split, as in train={shown}; if it holds several splits, "
                "name the files of each, as in train=FILES test=FILES"
            )
        for stated in sets:
            splits.setdefault(str(stated.split), []).append(stated.input)
    return splits


def inputs_of(stated: StatedSet) -> list[Input]:
    """An Input for each stated file, whether or not it exists. A slice has only those that it takes records from."""
    parts = dict.fromkeys(stated.files) if stated.parts is None else stated.parts
    paths = list(parts)
    found = list(storage_for(paths[0]).each(lambda path: Input(path, stated.root, in_set=True), paths)) if paths else []
    for item, part in zip(found, parts.values(), strict=True):
        item.part = part
    return found


def files_of(pattern: str, left_out: list[str]) -> list[Input]:
    """The record files that a path, folder, glob or `name@N` gives. A folder's other files are added to `left_out`."""
    return inputs.expand([pattern], left_out=left_out, holds_data=_holds_records)


def _data_in(pattern: str, left_out: list[str], suffixes: Suffixes) -> list[Input]:
    """Like `files_of`, but a folder may give files of another format."""
    if suffixes is not None:
        return inputs.expand([pattern], suffixes, left_out=left_out)
    try:
        files = files_of(pattern, left_out)
    except FileError:
        if not (suffixes := _suffixes_to_read([], left_out)):
            raise
    else:
        is_searched = any(item.found for item in files) and urls.first_wildcard(pattern) is None
        if not (is_searched and (suffixes := _suffixes_to_read(files, left_out))):
            return files
    left_out.clear()
    return inputs.expand([pattern], suffixes, left_out=left_out)


def _suffixes_to_read(files: Sequence[Input], left_out: Sequence[str]) -> Suffixes:
    if not all(format_to_import(item.path) for item in files):
        return None
    from tfrtool.catalog.other_formats import suffixes_to_read

    return suffixes_to_read([item.path for item in files], left_out)


def _holds_records(path: str) -> bool:
    """Whether a file's name or first bytes show it to hold records. By its name, a damaged one is noticed too."""
    if names.extension(path) == ".pb":  # TFDV saves its statistics as a TFRecord file, such as `_stats.pb`.
        return False
    is_named_so = bool(re.search(r"\.(tfr|record|array_?record)", os.path.basename(path), re.IGNORECASE))
    return is_named_so or _containers(path, [Input(path)]) != [None]


class Search:
    """What one pattern gives. This is the part that lists folders and buckets, so a job does it once for each."""

    def __init__(self, pattern: str, suffixes: Suffixes) -> None:
        is_literal = suffixes is not None and (not suffixes or names.extension(pattern) in suffixes)
        sets = None if is_literal else stated_by(pattern, suffixes)
        self.stated: list[StatedSet] = sets or []
        self.folders: list[tfds.Folder] = []
        self.bad_metadata: list[Error] = []
        self.nothing_found: FileError | None = None
        if suffixes == ():  # Any file is data, so none is metadata.
            self.inputs = inputs.expand([pattern], suffixes)
        elif sets is None:
            self.inputs = self._search(to_search(pattern), suffixes)
        else:
            self.inputs = [item for stated in sets for item in inputs_of(stated)]
        names_split = _holder_and_split(pattern)[1] is not None
        self.is_chosen = names_split and (sets is not None or to_search(pattern) != pattern)

    def _search(self, pattern: str, suffixes: Suffixes) -> list[Input]:
        sidecars: list[str] = []
        try:
            found = _data_in(pattern, sidecars, suffixes)
        except FileError as error:
            if tfds.INFO_NAME not in map(os.path.basename, sidecars):
                raise
            found, self.nothing_found = [], error
        # A folder that is reached twice, as through a link, counts once, by the path that its files are read by.
        infos = [Input(path) for path in sidecars if os.path.basename(path) == tfds.INFO_NAME]
        infos.sort(key=lambda item: names.natural_order(item.name))
        found = inputs.each_once(found)
        # The deepest folder goes first, and takes its files, so that a data set inside another follows its own format.
        unclaimed, excluded = found, set[Input]()
        for info in sorted(infos, key=lambda item: len(item.name), reverse=True):
            prefix = info.name.removesuffix(tfds.INFO_NAME)
            files = [item for item in unclaimed if item.name.startswith(prefix)]
            unclaimed = [item for item in unclaimed if not item.name.startswith(prefix)]
            if files or sum(other.identity == info.identity for other in infos) == 1:
                excluded.update(self._meet_folder(info.name, files))
        if found and len(excluded) == len(found):
            self.nothing_found = FileError(
                f"no files to read in {redacted(pattern)}: all are in another container than {tfds.INFO_NAME} states "
                "in its fileFormat; to read them, name them"
            )
        for sets in manifests_among(sidecars):
            self.stated += sets if _any_lists(sets, found) else []
        if urls.first_wildcard(pattern) is None and not any(stated.split for stated in self.stated):
            splits = _splits_by_name([item for item in found if item.found])
            self.stated += splits if len(splits) > 1 else []
        return [item for item in found if item not in excluded]

    def _meet_folder(self, info_path: str, files: list[Input]) -> list[Input]:
        """Take note of a TFDS folder, and return those of its files that are in another container than it states."""
        try:
            folder = tfds.read_folder(info_path)
        except Error as error:
            self.bad_metadata.append(error)
            return []
        if not folder:
            return []
        self.folders.append(folder)
        self.stated += folder.splits.values()
        stated = {path for split in folder.splits.values() for path in split.files}
        files = [item for item in files if item.name not in stated]  # Leaving out a stated shard would lose records.
        return [
            item
            for item, name in zip(files, _containers(info_path, files), strict=True)
            if name not in (None, folder.container)
        ]


def search(pattern: str, options: Options | None, suffixes: Suffixes = None) -> Search:
    """Search for one pattern's files, unless the `options` remember that search."""
    searches = (options or Options()).searching_once().searches
    assert searches is not None
    if (key := pattern if suffixes is None else "\0".join([pattern, "suffixes", *suffixes])) not in searches:
        searches[key] = Search(pattern, suffixes)
    found: Search = searches[key]
    return found


class Found:
    """The record files that some patterns stand for, and what their metadata says about them.

    Nothing is judged here. `wholeness` decides whether the files may be read as one data set.

    Options from `Options.searching_once` remember each pattern's search, so that making another Found lists nothing.
    Each has Inputs of its own, in which a reader notes what it sees.
    """

    def __init__(self, patterns: Iterable[str], options: Options | None = None, suffixes: Suffixes = None) -> None:
        self.inputs: list[Input] = []  # In order. Files that are named but don't exist are included.
        self.stated: list[StatedSet] = []  # What metadata says about the inputs, and about their folders.
        self.folders: list[tfds.Folder] = []  # The TFDS folders that were met in a search.
        self.bad_metadata: list[Error] = []  # Of folders that were met in a search.
        self.nothing_found: FileError | None = None  # Set if a folder gave no files that can be read.
        self.typed_as: dict[Input, str] = {}  # The pattern that gave each input.
        self.chosen: set[Input] = set()  # The inputs of patterns that name a split, or end in `:all`.
        self._sliced: set[Input] = set()  # Two slices may take records from one file, so these are never doubles.
        options = (options or Options()).searching_once()
        for pattern in names.without_types_files(list(patterns)):
            self._add(pattern, search(pattern, options, suffixes))
        once = set(inputs.each_once([item for item in self.inputs if item not in self._sliced], self.typed_as))
        self.inputs = [item for item in self.inputs if item in once or item in self._sliced]
        if suffixes is None:
            self._look_beside_files()
        self.stated = list({(stated.source, stated.split): stated for stated in self.stated}.values())
        self._give_statements()

    def _add(self, pattern: str, search: Search) -> None:
        files = [item.copy() for item in search.inputs]
        self.inputs += files
        self.stated += search.stated
        self.folders += search.folders
        self.bad_metadata += search.bad_metadata
        self.nothing_found = search.nothing_found or self.nothing_found
        self.typed_as |= dict.fromkeys(files, pattern)
        if search.is_chosen:
            self.chosen.update(files)
        if any(stated.parts is not None for stated in search.stated):
            self._sliced.update(files)

    def identities(self) -> list[Hashable]:
        """The identities of the record files and of their metadata files, none of which a report may replace."""
        return [item.identity for item in [*self.inputs, *map(Input, {stated.source for stated in self.stated})]]

    def _give_statements(self) -> None:
        """Tell each input which set lists it, and with how many records."""
        by_path = {names.normal(path): (stated, path) for stated in self.stated for path in stated.files}
        self.set_of: dict[Input, StatedSet] = {}
        for item in self.inputs:
            if found := by_path.get(names.normal(item.name)):
                stated, path = found
                self.set_of[item], item.stated_in = stated, stated.source
                item.stated_records = stated.records if len(stated.files) == 1 else stated.files[path]

    def _look_beside_files(self) -> None:
        """Find the metadata of shards that were given by a glob or one by one. A file that is named alone has none.

        Naming the shards is the way to read a folder whose metadata is broken, so broken metadata is ignored here.
        """
        known = {names.normal(path) for stated in self.stated for path in stated.files}
        by_folder: dict[str, list[Input]] = {}
        for item in self.inputs:
            if item.size is not None and not urls.has_query(item.name) and names.normal(item.name) not in known:
                by_folder.setdefault(os.path.dirname(item.name), []).append(item)
        by_folder = {folder: files for folder, files in by_folder.items() if not inputs.is_one_named_file(files)}
        paths = [urls.join(folder, tfds.INFO_NAME) for folder in by_folder]
        for data_set, (folder, files) in zip(_each_folder(paths), by_folder.items(), strict=True):
            sets = list(data_set.splits.values()) if data_set else []
            if not data_set and not self._was_searched(files[0]):
                beside = [urls.join(folder, name) for name in Neighbours().in_folder(folder) or ()]
                sets = [stated for parts in manifests_among(beside) for stated in parts]
            given = {names.normal(item.name) for item in files}
            self.stated += [stated for stated in sets if not given.isdisjoint(map(names.normal, stated.files))]

    def _was_searched(self, item: Input) -> bool:
        """Whether an input was found in a folder that was typed, whose manifests have then been read."""
        return item.found and urls.first_wildcard(self.typed_as[item]) is None


def _each_folder(info_paths: Sequence[str]) -> Iterable[tfds.Folder | None]:
    def read(path: str) -> tfds.Folder | None:
        with suppress(Error):
            return tfds.read_folder(path) if file_info(path) else None
        return None

    return storage_for(info_paths[0]).each(read, info_paths) if info_paths else ()


def _any_lists(sets: Iterable[StatedSet], files: Iterable[Input]) -> bool:
    """Whether one of the sets lists one of the files."""
    paths = {names.normal(path) for stated in sets for path in stated.files}
    return any(names.normal(item.name) in paths for item in files)


def _containers(near: str, files: list[Input]) -> list[str | None]:
    """Each file's container, told from its content. None for a file that is empty, unreadable or of neither."""

    def name_of(item: Input) -> str | None:
        try:
            return recognised_container(item) if item.size else None
        except FileError:  # Reading it as records will report the cause.
            return None

    return list(storage_for(near).each(name_of, files))
