"""Chooses the source for the inputs that a user named: record files, or files of another format such as CSV."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfrtool.catalog.finding import search
from tfrtool.containers import format_of, format_to_import, head_of
from tfrtool.engine.plan import Source
from tfrtool.engine.sources.files import Files
from tfrtool.errors import Error, NetworkError, UsageError
from tfrtool.format_table import FORMATS, JSON, JSON_DOCUMENT, TEXT, Format
from tfrtool.job import Options
from tfrtool.kernel.values import Payload
from tfrtool.redaction import redacted
from tfrtool.storage import inputs, names, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.stores import storage_for

if TYPE_CHECKING:
    from tfrtool.engine.sources.imported import Imported

_LIST_OF_ROWS = rb'"(data|rows|records|results|items|columns)"\s*:\s*\['


def source_for(patterns: Sequence[str], payload: Payload | None = None, options: Options | None = None) -> Source:
    """The source that reads these inputs. With a `payload`, they are always record files.

    They are imported, with default options, only if the suffix of every file names the same format and no file's
    content says otherwise. So a stray CSV file among record shards is never read as data. The `options` of a run that
    has begun remember the search for the files.
    """
    patterns = names.without_types_files(patterns)
    if payload is None and (format_ := format_of_inputs(patterns, options)):
        from tfrtool.engine.sources.imported import Imported

        return Imported(format_.name.lower(), patterns, format_.offered("importer"), is_by_name=True)
    return Files(patterns, payload)


def file_source(source: Source, command: str) -> Files | Imported:
    """The source, which must read files of some format directly, for a command that looks at each file."""
    if isinstance(source, Files):
        return source
    from tfrtool.engine.sources.imported import Imported

    if not isinstance(source, Imported):
        raise UsageError(f"{command} needs a dataset that reads files directly, and can't follow `{source.label}`")
    return source


def not_record_files(source: Source, need: str) -> UsageError:
    """The error for a source of another format. `need` says what works only on record files."""
    return UsageError(f"{need}, and can't {redacted(source.label)}; `tfrtool cat -o NAME.tfrecord` converts the input")


def format_of_inputs(patterns: Sequence[str], options: Options | None = None) -> Format | None:
    """The one format that all the inputs are to be imported from, or None if they must be read as record files."""
    if any((named := names.format_named(redacted(pattern))) and named.is_container for pattern in patterns):
        return None
    formats: set[Format] = set()
    for pattern in patterns:
        if not (found := _formats_in(pattern, options)):
            return None
        formats |= found
    if len(formats) > 1:
        shown = " and ".join(sorted(format_.name for format_ in formats))
        raise UsageError(f"the inputs are of different formats, {shown}; convert each with `tfrtool cat -o` first")
    return next(iter(formats), None)


def _formats_in(pattern: str, options: Options | None) -> set[Format]:
    """The formats of the files that one input gives. There are none if any file is not to be imported."""
    try:
        files = search(pattern, options).inputs
    except NetworkError:  # Searching again would only double the wait.
        raise
    except Error:
        files = []  # Reading the input as records will report the cause.
    if not options:  # A run that remembers the search reports an unreachable file itself.
        inputs.require_all([item for item in files if item.network_error])
    # To save requests to a store, no marker is looked for where all the files are named as records are.
    if not files or any(item.is_missing or (item.found and names.format_named(item.path)) for item in files):
        for format_ in FORMATS:
            if format_.marker and _is_marked(pattern, format_.marker, files):
                return {format_}
    formats = [named for item in files if (named := format_to_import(item.path))]
    is_imported = len(formats) == len(files) and all(storage_for(pattern).each(_may_be_imported, files))
    return set(formats) if is_imported else set()


def _is_marked(pattern: str, marker: str, files: Sequence[Input]) -> bool:
    """Whether an input is a folder that holds the marker, or a glob whose `files` all lie in such folders."""
    try:
        markers = inputs.expand([urls.join(pattern, marker)])
    except Error:
        return False
    folders = tuple(item.name[: -len(marker)] for item in markers if item.exists)
    return bool(folders) and all(item.name.startswith(folders) for item in files if item.exists)


def _may_be_imported(item: Input) -> bool:
    """False for a file that holds records, or describes them as a schema does, whatever its name."""
    if item.size is None:  # A pipe's first bytes can't be looked at.
        return item.is_missing
    head = head_of(item) or b""
    found = format_of(head)
    if names.extension(item.path) == ".json":  # Most such files are one document, and not a row on each line.
        return found in (JSON, TEXT, None) or (found is JSON_DOCUMENT and bool(re.search(_LIST_OF_ROWS, head)))
    return not (found and found.is_container)
