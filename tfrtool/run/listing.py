"""Lists the data sets in some folders or files, reading as little as possible."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from tfrtool import containers
from tfrtool.catalog import tfds
from tfrtool.catalog.finding import files_of, inputs_of, stated_by, to_search
from tfrtool.catalog.manifest import manifests_among
from tfrtool.catalog.other_formats import splits_by_name, tables_apart
from tfrtool.catalog.stated import StatedSet
from tfrtool.containers import format_to_import
from tfrtool.containers.array_record import ArrayRecord
from tfrtool.containers.shards import FilePool, Shard
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.index import indexed_count
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.named import format_of_inputs, source_for
from tfrtool.errors import Error, FileError, NetworkError
from tfrtool.format_table import FORMATS, Format
from tfrtool.job import InputRule, Job, Options, Reporter
from tfrtool.kernel.values import Payload
from tfrtool.redaction import redacted
from tfrtool.run.counting import count
from tfrtool.storage import inputs, names, urls
from tfrtool.storage.inputs import Input

_TYPES = {Payload.LIKELY_EXAMPLE: "example", Payload.LIKELY_SEQUENCE: "sequence", Payload.LIKELY_RAW: "raw"}
_MARKED = {format_.name.lower(): f"/{format_.marker}" for format_ in FORMATS if format_.marker}


class Listing(NamedTuple):
    """One data set: a split, a set of shards, or a lone file. A value that is not known is None."""

    input: str  # What to pass to `tfrtool.read`, or to any command, to read it.
    split: str | None
    shards: int  # How many files there are.
    expected_shards: int | None  # How many there should be, by the metadata or the files' names.
    container: str | None = None
    compression: str | None = None
    type: str | None = None
    records: int | None = None
    bytes: int | None = None


_Set = tuple[Listing, list[Input]]  # What is known without opening a file, and the files that exist.


def _stated_set(stated: StatedSet, files: list[Input]) -> _Set:
    shards, records = len(stated.files), stated.records
    if stated.parts is not None:
        whole = stated.files if shards > 1 else dict.fromkeys(stated.files, records)
        shards = len(stated.parts)
        records = sum(len(part) if part else whole[path] or 0 for path, part in stated.parts.items())
    return Listing(stated.input, stated.split, len(files), shards, stated.container, records=records), files


def _shard_set(first: names.Shard, files: list[Input]) -> _Set:
    """A complete set is written as `name@N` if that spelling gives its files, and any other as a glob."""
    spelt = [str(first._replace(number=number)) for number in range(min(first.total, len(files) + 1))]
    if [item.name for item in files] == spelt and first.prefix.endswith("-") and first.suffix[:1] in ("", "."):
        typed = f"{first.prefix[:-1]}@{first.total}{first.suffix}"
    else:
        number, _, total = files[0].name[len(first.prefix) :].removesuffix(first.suffix).partition("-of-")
        any_number = "*" if files[0].is_remote else "?" * len(number)  # In a URL, ? starts the query.
        typed = f"{glob.escape(first.prefix)}{any_number}-of-{total}{glob.escape(first.suffix)}"
    return Listing(typed, None, len(files), first.total), files


def _counts_in_manifests(sidecars: Sequence[str]) -> dict[str, tuple[int | None, float]]:
    """For each file that a manifest among the sidecars lists: its number of records, and when that was written."""
    counts: dict[str, tuple[int | None, float]] = {}
    for sets in manifests_among(sidecars):
        written = Input(sets[0].source).modified
        counts |= {names.normal(path): (records, written) for stated in sets for path, records in stated.files.items()}
    return counts


def _known_count(files: list[Input], in_manifests: dict[str, tuple[int | None, float]]) -> int | None:
    """The files' total of records, if each has an up-to-date count in a manifest or an index."""
    total = 0
    for item in files:
        records, written = in_manifests.get(names.normal(item.name), (None, 0.0))
        if records is None or written < item.modified:
            records = indexed_count(item) if item.size is not None else None
        if records is None:
            return None
        total += records
    return total


def _existing(found: list[Input]) -> list[Input]:
    """The files that exist. If a store could not be reached to find out, raise `NetworkError`."""
    inputs.require_all([item for item in found if item.network_error])
    return [item for item in found if item.exists]


def _marked_folders(paths: Sequence[str]) -> list[tuple[str, str]]:
    """The folders that one of these files marks as a data set, each with its format's name."""
    return [
        (path[: -len(end)], name)
        for path in paths
        for name, end in _MARKED.items()
        if names.with_slashes(path).endswith(end)
    ]


def _several_splits(files: Sequence[Input]) -> Iterator[StatedSet]:
    """The splits that the names of files of other formats show, in each folder that has several, all of one format."""
    by_root: dict[str | None, list[StatedSet]] = {}
    for stated in splits_by_name([item for item in files if format_to_import(item.path)]):
        by_root.setdefault(stated.root, []).append(stated)
    for sets in by_root.values():
        with suppress(Error):  # A row's input must be one that commands take.
            if len(sets) > 1 and all(_paths(stated_by(stated.input)) == _paths([stated]) for stated in sets):
                yield from sets


def _paths(sets: Sequence[StatedSet] | None) -> set[str]:
    return {os.path.abspath(path) for stated in sets or () for path in stated.files}


def _find_sets(pattern: str, on_error: Callable[[Error], None]) -> Iterator[_Set]:
    if (asked_for := stated_by(pattern)) is not None:
        yield from (_stated_set(stated, _existing(inputs_of(stated))) for stated in asked_for)
        return
    sidecars: list[str] = []
    pattern = to_search(pattern)
    try:
        found = files_of(pattern, sidecars)
    except FileError as error:
        if isinstance(error, NetworkError) or (not sidecars and not Input(pattern).info.is_folder):
            raise
        found = []
    if not any(item.exists for item in found):
        inputs.require_all(found)
    files = {item.name: item for item in _existing(found)}
    for path in (path for path in sidecars if os.path.basename(path) == tfds.INFO_NAME):
        try:
            folder = tfds.read_folder(path)
        except Error as error:
            on_error(error)
            continue
        for stated in folder.splits.values() if folder else []:
            yield _stated_set(stated, [files.pop(name) for name in stated.files if name in files])
    for marked, container in _marked_folders(sidecars):
        prefix = urls.join(marked, "")
        own = [files.pop(name) for name in list(files) if name.startswith(prefix)]
        own += [Input(path) for path in sidecars if path.startswith(prefix)]
        sidecars = [path for path in sidecars if not path.startswith(prefix)]
        yield Listing(marked, None, 1, 1, container), own
    files |= {path: Input(path, pattern) for path in tables_apart(list(files), sidecars, pattern)}
    in_manifests = _counts_in_manifests(sidecars)
    if urls.first_wildcard(pattern) is None:
        for stated in _several_splits([item for item in files.values() if item.found]):
            group = [files.pop(name) for name in stated.files]
            yield _stated_set(stated._replace(records=_known_count(group, in_manifests)), group)
    groups: dict[names.Shard | str, list[Input]] = {}
    for name, item in files.items():
        shard = names.Shard.parse(name)
        groups.setdefault(shard._replace(number=0) if shard else name, []).append(item)
    for key, group in groups.items():
        listing = Listing(key, None, 1, 1) if isinstance(key, str) else _shard_set(key, group)[0]
        with suppress(FileError):
            listing = listing._replace(records=_known_count(group, in_manifests))
        yield listing, group


def _of_format(listing: Listing, files: list[Input], format_: Format, reporter: Reporter) -> Listing:
    """Add what a set of another format tells without being read. A first file that is not valid gives a warning."""
    is_marked = bool(format_.marker)
    compression = None if is_marked else names.split_compression(files[0].path)[1]
    payload = format_.offered("importer")().payload
    listing = listing._replace(container=format_.name.lower(), compression=compression, type=_TYPES.get(payload))
    if stated_records := format_.offered("stated_records"):
        try:
            records = stated_records(files[0])
        except Error as error:
            reporter.warn(str(error))
        else:
            listing = listing._replace(records=records) if len(files) == 1 else listing
    return listing


def _examined(listing: Listing, files: list[Input], job: Job, reporter: Reporter) -> Listing:
    """Add what the start of the set's first file shows. A file that is not valid gives a warning."""
    if not (item := next((item for item in files if item.size != 0), None)):
        return listing._replace(records=0) if files and listing.records is None else listing
    job.paths.append(item.path)
    try:
        with closing(containers.scan(item, len(job.paths) - 1, job)) as events:
            first = next(events, None)
        if isinstance(first, Damage):
            raise first.error()
        holds_its_count = item.container == ArrayRecord.name and item.size and not item.is_remote
        if listing.records is None and len(files) == 1 and holds_its_count:
            listing = listing._replace(records=Shard(item, len(job.paths) - 1, job, FilePool()).count())
    except Error as error:
        reporter.warn(str(error))
        return listing._replace(container=item.container) if item.container == ArrayRecord.name else listing
    return listing._replace(
        container=item.container, compression=item.compression, type=_TYPES[first.payload] if first else None
    )


def list_datasets(
    patterns: Sequence[str], counts: bool, options: Options, on_error: Callable[[Error], None]
) -> list[Listing]:
    """Describe each data set that the patterns hold. With `counts`, read every file to count its records.

    A path that does not exist, bad metadata, and damage that is met while counting are passed to `on_error`.
    """
    listings = []
    with Job(options._replace(jobs=1, reporter=Reporter())) as job:
        for pattern in patterns:
            try:
                sets = sorted(_find_sets(pattern, on_error), key=lambda found: names.natural_order(found[0].input))
            except Error as error:
                on_error(error)
                continue
            for listing, files in sets:
                is_whole = listing.container in _MARKED
                is_sliced = any(item.part for item in files)
                typed = [listing.input] if is_whole or is_sliced else [item.name for item in files]
                is_named = is_whole or (files and format_to_import(files[0].path))
                format_ = format_of_inputs(typed[:1]) if is_named else None
                is_pipe = inputs.total_size(files) is None
                listing = listing._replace(input=redacted(listing.input), bytes=inputs.total_size(files))
                if format_:
                    listing = _of_format(listing, files, format_, options.reporter)
                elif not (counts and is_pipe):  # A pipe can be read only once.
                    listing = _examined(listing, files, job, options.reporter)
                listings.append(listing._replace(records=_counted(typed, options, on_error)) if counts else listing)
    return listings


def _counted(patterns: list[str], options: Options, on_error: Callable[[Error], None]) -> int | None:
    if not patterns:
        return 0
    try:
        return count(Plan(source_for(patterns), options=options).reading(InputRule.ANY)).records
    except Error as error:
        on_error(error)
        return None
