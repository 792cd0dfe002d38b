"""Turns the inputs that the user typed into record files, using any metadata that states what those are."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable

from tfrtool.catalog import tfds
from tfrtool.catalog.manifest import is_manifest, read_manifest
from tfrtool.catalog.stated import StatedSet
from tfrtool.containers import recognised_container
from tfrtool.errors import Error, FileError, UsageError
from tfrtool.records import inputs, names, urls
from tfrtool.records.inputs import Input
from tfrtool.records.storage import file_info, storage_for
from tfrtool.wording import choices, counted, listed, redacted


def stated_by(pattern: str) -> list[StatedSet] | None:
    """The sets that a manifest, `DIR:SPLIT` or `MANIFEST:PART` stands for. None for any other kind of input."""
    if os.path.basename(pattern) == tfds.INFO_NAME:
        folder = redacted(os.path.dirname(pattern)) or "."
        raise UsageError(f"{tfds.INFO_NAME} holds no records; name its folder, or one split, as in {folder}:train")
    named = re.fullmatch(r"(.+):([^:/\\]+)", pattern)  # With a backslash, the colon may be a drive's.
    if not named or file_info(pattern):
        return read_manifest(pattern) if is_manifest(pattern) else None
    holder, split = Input(named[1]), named[2]
    if is_manifest(holder.name):
        parts = {stated.split: stated for stated in read_manifest(holder.name) if stated.split}
        if split not in parts:
            raise UsageError(f"{holder.path} has no part {split!r}{choices(split, parts) if parts else ''}")
        return [parts[split]]
    # A web server may have a folder's files but no page for the folder itself.
    is_folder = holder.info.is_folder or file_info(urls.join(holder.name, tfds.INFO_NAME))
    return [tfds.find_split(holder.name, split)] if is_folder and not re.search(r"[*?@]", split) else None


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
            is_folder = file_info(urls.join(pattern, tfds.INFO_NAME)) or Input(pattern).info.is_folder
            folder = tfds.find_folder(pattern) if is_folder else None
            sets = list(folder.splits.values()) if folder else []
        if not sets or not all(stated.split for stated in sets):
            shown = redacted(pattern)
            raise UsageError(f"{shown} is not a TFDS folder, so name its split, as in train={shown}")
        for stated in sets:
            splits.setdefault(str(stated.split), []).append(stated.input)
    return splits


def inputs_of(stated: StatedSet) -> list[Input]:
    """An Input for each stated file, whether or not it exists."""
    paths = list(stated.files)
    return list(storage_for(paths[0]).each(lambda path: Input(path, in_set=True), paths)) if paths else []


def shortage(stated: StatedSet, present: Iterable[str]) -> str | None:
    """A message with both numbers of shards if some of the stated files are not `present`, and otherwise None."""
    found = set(map(names.normal, present))
    if not (missing := [path for path in stated.files if names.normal(path) not in found]):
        return None
    message = f"{stated.subject} states {counted(len(stated.files), 'shard')}, but "
    if others := with_another_total(stated, missing[0]):
        return message + f"the folder has {len(others):,} with another total in their names: {listed(others, 2)}"
    return message + f"{len(stated.files) - len(missing):,} of them can be found; missing: {listed(missing, 2)}"


def with_another_total(stated: StatedSet, missing: str) -> list[str]:
    """The files beside a missing one that are named as shards of the same split, but are not stated."""
    if not stated.name_pattern:
        return []
    folder = os.path.dirname(missing)
    try:
        paths = [urls.join(folder, name) for name in sorted(storage_for(folder).names_in(folder))]
    except OSError:
        return []
    return [path for path in paths if re.fullmatch(stated.name_pattern, path) and path not in stated.files]


class Found:
    """The record files that some patterns stand for, and what their metadata says about them.

    Nothing is reported here. A reader calls `require_all` and shows `warnings`, while `verify` makes problems of the
    same facts.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.inputs: list[Input] = []  # In order. Files that are named but don't exist are included.
        self.asked_for: list[StatedSet] = []  # By `DIR:SPLIT` or a manifest.
        self.folders: list[tfds.Folder] = []  # The TFDS folders that were met in a search.
        self.bad_metadata: list[Error] = []  # Of folders that were met in a search, and so are read as plain ones.
        self.left_out: list[Input] = []  # For being in another container than their TFDS folder states.
        self._nothing_found: FileError | None = None
        self._searched: list[Input] = []
        for pattern in patterns:
            if (stated := stated_by(pattern)) is None:
                self._search(pattern)
            else:
                self.asked_for += stated
                self.inputs += [item for one in stated for item in inputs_of(one)]
        sets = {path: stated for stated in self.stated for path in stated.files}
        for item in self.inputs:
            if its_set := sets.get(item.name):
                item.stated_in, item.stated_records = its_set.source, its_set.files[item.name]

    @property
    def stated(self) -> list[StatedSet]:
        return self.asked_for + [split for folder in self.folders for split in folder.splits.values()]

    def identities(self) -> list[Hashable]:
        """The identities of the record files and of their metadata files, none of which a report may replace."""
        return [item.identity for item in [*self.inputs, *map(Input, {stated.source for stated in self.stated})]]

    def _search(self, pattern: str) -> None:
        sidecars: list[str] = []
        try:
            found = inputs.expand([pattern], left_out=sidecars)
        except FileError as error:
            if tfds.INFO_NAME not in map(os.path.basename, sidecars):
                raise
            found, self._nothing_found = [], error
        # The deepest folder goes first, and takes its files, so that a data set inside another follows its own format.
        unclaimed, excluded = found, set[Input]()
        for path in sorted(
            (path for path in sidecars if os.path.basename(path) == tfds.INFO_NAME), key=len, reverse=True
        ):
            prefix = path.removesuffix(tfds.INFO_NAME)
            excluded.update(self._meet_folder(path, [item for item in unclaimed if item.name.startswith(prefix)]))
            unclaimed = [item for item in unclaimed if not item.name.startswith(prefix)]
        self.left_out += [item for item in found if item in excluded]
        self._searched += [item for item in found if item not in excluded]
        self.inputs += [item for item in found if item not in excluded]
        if found and len(excluded) == len(found):
            message = (
                f"no files to read in {redacted(pattern)}: all are in another container than {tfds.INFO_NAME} states"
            )
            self._nothing_found = FileError(f"{message} in its fileFormat; to read them, name them")

    def _meet_folder(self, info_path: str, files: list[Input]) -> list[Input]:
        """Take note of a TFDS folder, and return those of its files that are in another container than it states."""
        try:
            folder = tfds.read_folder(info_path)
        except Error as error:
            self.bad_metadata.append(error)
            if len(set(_containers(info_path, files)) - {None}) > 1:  # Reading them all could double the records.
                self._nothing_found = FileError(
                    f"{error}; the folder has both TFRecord and ArrayRecord files, so name one set"
                )
            return []
        if not folder:
            return []
        self.folders.append(folder)
        stated = {path for split in folder.splits.values() for path in split.files}
        files = [item for item in files if item.name not in stated]  # Leaving out a stated shard would lose records.
        return [
            item
            for item, name in zip(files, _containers(info_path, files), strict=True)
            if name not in (None, folder.container)
        ]

    def require_any(self) -> None:
        """Fail if a folder gave no files that can be read."""
        if self._nothing_found:
            raise self._nothing_found

    def require_all(self) -> None:
        """Fail if a file that was asked for is missing, so that no time is spent on the others."""
        self.require_any()
        present = [item.name for item in self.inputs if not item.is_missing]
        for stated in self.asked_for:
            if message := shortage(stated, present):
                raise FileError(message)
        if not self.inputs and self.asked_for:
            raise FileError(f"{self.asked_for[0].subject} states no files")
        inputs.require_all(self.inputs)

    def warnings(self) -> list[str]:
        """What a reader should tell the user about folders that don't match their metadata."""
        present = [item.name for item in self.inputs]
        shortages = (shortage(split, present) for folder in self.folders for split in folder.splits.values())
        return [*(f"{error}; reading the folder without it" for error in self.bad_metadata), *filter(None, shortages)]

    def left_out_note(self) -> str | None:
        if not self.left_out:
            return None
        what = f"{counted(len(self.left_out), 'file')} in another container than {tfds.INFO_NAME} states"
        return f"left out {what}: {listed((item.path for item in self.left_out), 2)}"

    def pooling_note(self) -> str | None:
        """A note that names the splits or sets whose records are read as one stream, if there are several.

        Files belong together if their paths differ only in numbers. A lone file that was named by itself is no
        surprise, and does not count.
        """
        splits = {
            path: split.input for folder in self.folders for split in folder.splits.values() for path in split.files
        }
        sets: dict[str, str] = {}
        for item in self._searched:
            if item.name in splits:
                sets[splits[item.name]] = splits[item.name]
            elif not item.is_named_alone or names.Shard.parse(item.name):
                name = (names.template_of(item.path) or item.path).replace(names.SHARD_PLACE, "*")
                sets.setdefault(re.sub(r"[0-9]+", "0", names.split_compression(name)[0]), name)
        if len(sets) < 2:
            return None
        return f"reading {len(sets):,} splits or sets as one: {listed(sets.values(), 8)}; `tfrtool ls` shows each"


def _containers(near: str, files: list[Input]) -> list[str | None]:
    """Each file's container, told from its content. None for a file that is empty, unreadable or of neither."""

    def name_of(item: Input) -> str | None:
        try:
            return recognised_container(item) if item.size else None
        except FileError:  # Reading it as records will report the cause.
            return None

    return list(storage_for(near).each(name_of, files))
