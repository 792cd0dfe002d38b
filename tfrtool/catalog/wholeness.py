"""Decides whether some record files are one whole data set. Every reader gets its inputs from `resolve`.

`verify` reports the same faults instead of stopping at the first, so it calls `metadata_faults` and the functions of
`storage.shard_sets` itself.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from tfrtool.catalog import tfds
from tfrtool.catalog.finding import ALL, Found, Suffixes
from tfrtool.catalog.stated import StatedSet
from tfrtool.errors import Error, FileError, UsageError
from tfrtool.job import InputRule, Options
from tfrtool.redaction import redacted
from tfrtool.storage import inputs, names, shard_sets, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.shard_sets import ALLOW_MISSING, Neighbours
from tfrtool.wording import counted, listed

# Picks out, from the files that were found, those that an earlier run of this same job wrote.
OwnOutput = Callable[[Sequence[Input]], Collection[Input]]


def resolve(
    patterns: Sequence[str], options: Options, own_output: OwnOutput | None = None, suffixes: Suffixes = None
) -> Found:
    """Find the files to read, and refuse them unless they are what `options.input_rule` and `options.partial` ask for.

    Every one of the result's `inputs` exists. Their counts are checked later, as they are read.
    """
    found = Found(patterns, options, suffixes)
    own = set(own_output(found.inputs)) if own_output else set()
    listed_inputs = [item for item in found.inputs if item not in own]
    found.inputs = shard_sets.without_missing(listed_inputs)
    if found.nothing_found:
        raise found.nothing_found
    is_whole = options.input_rule is not InputRule.ANY
    if is_whole and found.bad_metadata:
        raise Error(f"{found.bad_metadata[0]}; to read the shards without it, name them with a glob")
    if options.input_rule is InputRule.ONE_SPLIT:
        _require_one_split(found)
    has_files = any(not item.is_missing for item in found.inputs)
    must_match = is_whole or not has_files  # With no file to show, even a first look says what is missing.
    if must_match and (fault := next(metadata_faults(found, options.partial and has_files), None)):
        raise FileError(fault)
    inputs.require_all(found.inputs)
    if not found.inputs and found.stated[0].parts is not None:
        raise UsageError(f"the slice {redacted(found.stated[0].input)} holds no records")
    if not found.inputs:
        raise FileError(f"{found.stated[0].subject} states no files")
    if is_whole:
        shard_sets.require_whole(listed_inputs, options.partial)
    return found


def require_whole_files(files: Sequence[Input], command: str) -> None:
    """Refuse a slice that takes only part of a file, for a command that looks at files as they are stored."""
    if item := next((item for item in files if item.part), None):
        raise UsageError(
            f"{command} looks at whole files, but the slice takes only part of {item.path}; "
            "name the split without a slice, or write the slice to a file with `tfrtool cat`"
        )


def _require_one_split(found: Found) -> None:
    """Refuse inputs that take in several splits, or several versions of a data set, without saying so."""
    sets: dict[str, tuple[StatedSet, str]] = {}
    for item in found.inputs:
        if item not in found.chosen and (stated := found.set_of.get(item)) and stated.split:
            sets.setdefault(stated.input, (stated, found.typed_as[item]))
    if len(sets) < 2:
        return
    splits, patterns = [stated for stated, _ in sets.values()], [pattern for _, pattern in sets.values()]
    # Different data sets that were each named on purpose may be pooled, if they have the same one split.
    are_apart = len({stated.data_set or stated.source for stated in splits}) == len(set(patterns)) == len(splits)
    if are_apart and len({stated.split for stated in splits}) == 1:
        return
    example = next((stated for stated in reversed(splits) if stated.split == "train"), splits[-1])
    if len(set(patterns)) > 1:
        advice = f"name each split that you mean, as in {redacted(example.input)}, or all of a folder's with DIR:{ALL}"
    else:
        holder = redacted(patterns[0])
        is_direct = len({stated.source for stated in splits}) == 1 and urls.first_wildcard(holder) is None
        one = f"{holder}:{example.split}" if is_direct else redacted(example.input)
        advice = f"name one, as in {one}, or pool them with {holder}:{ALL}"
    raise UsageError(f"the input has several splits or versions ({listed(map(redacted, sets), 6)}); {advice}")


def metadata_faults(found: Found, partial: bool) -> Iterator[str]:
    """Describe where the files that exist differ from those that metadata lists. `partial` allows missing ones."""
    exists = {names.normal(item.name): not item.is_missing for item in found.inputs}
    neighbours = Neighbours()

    def is_present(path: str) -> bool:
        known = exists.get(names.normal(path))
        return neighbours.exists(path) if known is None else known

    for stated in found.stated:
        if not (missing := [path for path in stated.files if not is_present(path)]):
            continue
        start = f"{stated.subject} states {counted(len(stated.files), 'shard')}, but"
        if others := _with_another_total(stated, os.path.dirname(missing[0]), neighbours):
            yield f"{start} the folder has {len(others):,} with another total in their names: {listed(others, 2)}"
        elif not partial:
            present, shown = len(stated.files) - len(missing), listed(map(redacted, missing), 2)
            yield f"{start} {present:,} of them can be found; missing: {shown}; {ALLOW_MISSING}"
    yield from _unstated_splits(found)


def _with_another_total(stated: StatedSet, folder: str, neighbours: Neighbours) -> list[str]:
    """The files in a folder that are named as shards of this split, but are not stated."""
    if not stated.name_pattern:
        return []
    paths = [urls.join(folder, name) for name in sorted(neighbours.in_folder(folder) or ())]
    return [redacted(path) for path in paths if re.fullmatch(stated.name_pattern, path) and path not in stated.files]


def _unstated_splits(found: Found) -> Iterator[str]:
    """Shards that are named as part of a TFDS data set, though its metadata has no shards for their split."""
    unstated = [item.name for item in found.inputs if item not in found.set_of and not item.is_missing]
    for folder in found.folders:
        matches = filter(None, (re.fullmatch(folder.any_split_pattern, path) for path in unstated))
        for split, shards in Counter(match[1] for match in matches).items():
            if split not in folder.splits or not folder.splits[split].files:
                info = redacted(urls.join(folder.path, tfds.INFO_NAME))
                yield f"{info} states 0 shards for the split {split!r}, but the folder has {shards:,}"


def wrong_totals(found: Found) -> Iterator[str]:
    """Describe the splits that state only their total of records, were read to their end, and have another total."""
    counts = {names.normal(item.name): item.records for item in found.inputs}
    for stated in found.stated:
        if stated.records is not None and None in stated.files.values():
            read = [count for path in stated.files if (count := counts.get(names.normal(path))) is not None]
            if len(read) == len(stated.files) and sum(read) != stated.records:
                yield f"{stated.subject} states {counted(stated.records, 'record')}, but has {sum(read):,}"


def pooling_note(found: Found) -> str | None:
    """A note that names the sets that are read as one stream, if there are several and no metadata says what they are.

    Files belong together if their paths differ only in numbers. A lone file that was named by itself is no surprise,
    and does not count.
    """
    sets: dict[str, str] = {}
    for item in found.inputs:
        is_known = item in found.chosen or item in found.set_of
        if not is_known and (not item.is_named_alone or names.Shard.parse(item.name)):
            name = (names.template_of(item.path) or item.path).replace(names.SHARD_PLACE, "*")
            sets.setdefault(re.sub(r"[0-9]+", "0", names.split_compression(name)[0]), name)
    if len(sets) < 2:
        return None
    return f"reading {len(sets):,} sets as one: {listed(sets.values(), 8)}; `tfrtool ls` shows each"
