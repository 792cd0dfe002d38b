"""Chooses the source for the inputs that a user named: record files, or files of another format such as CSV."""

import os
from collections.abc import Sequence

from tfrtool.catalog.manifest import is_manifest
from tfrtool.catalog.tfds import INFO_NAME
from tfrtool.containers import format_of, head_of
from tfrtool.engine.plan import Source
from tfrtool.engine.sources.files import Files
from tfrtool.errors import FileError, UsageError
from tfrtool.format_table import FORMATS, JSON, TEXT, Format
from tfrtool.kernel.values import Payload
from tfrtool.redaction import redacted
from tfrtool.storage import inputs, names, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.stores import file_info, storage_for


def source_for(patterns: Sequence[str], payload: Payload | None = None) -> Source:
    """The source that reads these paths, globs or folders. With a `payload`, they are always record files.

    They are imported, with default options, only if the suffix of every pattern names the same format and no file's
    content says otherwise. So a stray CSV file among record shards is never read as data.
    """
    patterns = names.without_types_files(patterns)
    format_ = (_format_of_folders(patterns) or _format_to_import(patterns)) if payload is None else None
    if importer := format_ and format_.offered("importer"):
        from tfrtool.engine.sources.imported import Imported

        return Imported(format_.name.lower(), patterns, importer)
    return Files(patterns, payload)


def _format_of_folders(patterns: Sequence[str]) -> Format | None:
    """The format whose marker is in every one of these folders."""
    for format_ in FORMATS:
        if format_.marker and patterns and all(file_info(urls.join(folder, format_.marker)) for folder in patterns):
            return format_
    return None


def _format_to_import(patterns: Sequence[str]) -> Format | None:
    named = {names.format_named(redacted(pattern)) for pattern in patterns}
    importable = [format_ for format_ in named if format_ and format_.module and not format_.is_container]
    if not named or len(importable) < len(named):
        return None
    try:
        files = inputs.expand(patterns, suffixes=())
    except FileError:  # Reading them as records will report the cause.
        return None
    if not all(storage_for(patterns[0]).each(_may_be_imported, files)):
        return None
    if len(importable) > 1:
        formats = " and ".join(sorted(format_.name for format_ in importable))
        raise UsageError(f"the inputs are of different formats, {formats}; convert each with `tfrtool cat -o` first")
    return importable[0]


def _may_be_imported(item: Input) -> bool:
    """False for a file that holds records, or describes them as a manifest or a schema does, whatever its name."""
    if item.size is None:  # It is missing, or is a pipe, whose first bytes can't be looked at.
        return bool(names.Shard.parse(item.name))  # The importer reports a missing shard.
    if os.path.basename(item.name) == INFO_NAME or is_manifest(item.name):
        return False
    found = format_of(head_of(item) or b"")
    if names.extension(item.path) == ".json":  # Most such files are one document, and not a row on each line.
        return found in (JSON, TEXT, None)
    return not (found and found.is_container)
