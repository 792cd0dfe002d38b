"""Writes and reads the `--manifest` file, which lists a job's output files and their record counts.

Its paths start at the manifest's own folder, which the key `relative_to` says. Without that key, as in a list that was
printed or that tfrtool 0.1.0 wrote, they start at the working folder. 0.2.0 wrote both kinds, and is read by the table
under its key `relative_paths`.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tfrtool.catalog.stated import MetadataError, StatedSet, count_in, read_json
from tfrtool.catalog.tfds import INFO_NAME
from tfrtool.errors import Error
from tfrtool.redaction import redacted
from tfrtool.storage import names, urls
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader
from tfrtool.storage.staging import is_direct
from tfrtool.storage.stores import is_url, storage_for
from tfrtool.storage.text import text_of

MAX_CANDIDATES = 100  # A folder with more JSON files than this has one for each sample, and no manifests.
MAX_PARSED = 1 << 24  # A larger file is a manifest only if it starts as one does.

# The start of a manifest. Such a file counts as one even if the rest is damaged.
_OPENING = (
    r'\s*\{\s*("relative_to"\s*:\s*"manifest"|"records"\s*:\s*\d+\s*,\s*"files"|"files"\s*:\s*\[\s*\{\s*"(path|part)")'
)
_KEYS = (b'"files"', b'"kept"', b'"relative_to"', b'"relative_paths"')


class Written(NamedTuple):
    """One file that a job wrote, and its number of records. `part` is the name of its part, if the job was a split."""

    path: str
    records: int
    part: str | None = None


def _folder_of(manifest: str) -> str:
    return urls.folder_of(storage_for(manifest).resolved(manifest))


def _seen_from(folder: str, path: str) -> str:
    try:
        return os.path.relpath(path, folder)
    except ValueError:  # They are on different Windows drives.
        return path


def _relative(path: str, manifest: str) -> str:
    """The path as seen from the manifest's folder. It is absolute if the two are in different stores."""
    if is_url(path) and is_url(manifest) and path.split("/")[:3] == manifest.split("/")[:3]:
        return posixpath.relpath(path, _folder_of(manifest))
    if is_url(path):
        return redacted(path)
    real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return real if is_url(manifest) else names.with_slashes(_seen_from(_folder_of(manifest), real))


def manifest_json(written: Sequence[Written], kept: Sequence[str] = (), manifest: str = "-", anchor: str = "") -> str:
    """The text of the file `manifest`. `kept` are outputs that `skip_existing` left alone, whose counts are unknown.

    A list that is printed has no folder, so it has the paths that the user typed. `anchor` is a folder that was put in
    front of those, and is taken off again.
    """
    import json

    def listed(path: str) -> str:
        return (
            redacted(path.removeprefix(anchor)) if is_direct(manifest) or is_direct(path) else _relative(path, manifest)
        )

    files = [{"path": listed(f.path), "records": f.records} | ({"part": f.part} if f.part else {}) for f in written]
    listing: dict[str, Any] = {"records": sum(file.records for file in written), "files": files}
    if kept:
        listing["kept"] = list(map(listed, kept))
    if not is_direct(manifest):
        listing["relative_to"] = "manifest"
    return json.dumps(listing, indent=2) + "\n"


def _lists_files(document: Any) -> bool:
    """Whether a JSON document has a manifest's keys, in any order."""
    match document:
        case {"files": [{"path": str(), "records": _}, *_]} | {"files": [], "records": 0}:
            return "features" not in document  # Statistics have that key.
    return False


def is_manifest(path: str) -> bool:
    """Whether a file is a manifest. To save time, shards and most remote files are not opened to see."""
    if names.Shard.parse(path) or (is_url(path) and names.extension(redacted(path)) != ".json"):
        return False
    if (item := Input(path)).size == 0 and names.extension(item.path) == ".json":
        raise MetadataError(path, "it is empty, and so is neither a manifest nor a file of records")
    if not item.size:
        return False
    try:
        with Reader.for_looking(item) as reader:
            head = reader.peek(400)
        if names.extension(item.path) in (".jsonl", ".ndjson") and not head.startswith((b"{\n", b"{\r\n")):
            return False  # It holds rows. Only what --manifest wrote under such a name has `{` alone on its first line.
        # Decoding and matching would delay every job, so first look for a key. UTF-16 has zeros between its letters.
        if not any(key in head.replace(b"\0", b"") for key in _KEYS):
            return False
        text = text_of(head, "ignore")
        if re.match(_OPENING, text):
            return True
        return text.lstrip().startswith("{") and item.size <= MAX_PARSED and _lists_files(read_json(path))
    except Error:  # Reading it as records will report the cause.
        return False


def _resolved(listed: Any, document: dict[str, Any], manifest: str, key: str) -> str:
    """Where a file is that the manifest lists. `document` is the manifest's content, and `key` is for messages."""
    relative_paths = document.get("relative_paths", {})
    path = relative_paths.get(listed, listed) if isinstance(listed, str) else None
    if not (path and isinstance(path, str)) or "\0" in path or path == "-":
        raise MetadataError(manifest, f"{key} is missing, or is not a path")
    starts_at_manifest = "relative_to" in document or listed in relative_paths
    if not starts_at_manifest or is_url(path) or os.path.isabs(path):
        return path
    if is_url(manifest):
        scheme, _, rest = _folder_of(manifest).partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(rest, path))}"
    real = os.path.normpath(os.path.join(_folder_of(manifest), path))
    return real if os.path.isabs(manifest) else _seen_from(os.curdir, real)


def read_manifest(path: str) -> list[StatedSet]:
    """The files that a manifest lists, with a set for each part of a split, or else one set."""
    document = read_json(path)
    if not isinstance(document.get("relative_paths", {}), dict):
        raise MetadataError(path, "relative_paths must be an object")
    if document.get("relative_to", "manifest") != "manifest":
        raise MetadataError(path, 'relative_to must be "manifest"')
    parts: dict[str | None, dict[str, int | None]] = {}
    if not isinstance(document.get("files"), list):
        raise MetadataError(path, "files must be a list")
    for at, entry in enumerate(document["files"]):
        if not isinstance(entry, dict) or not isinstance(entry.get("part", ""), str):
            raise MetadataError(path, f"files[{at}] must be an object, and its part must be text")
        file = _resolved(entry.get("path"), document, path, f"files[{at}].path")
        parts.setdefault(entry.get("part"), {})[file] = count_in(entry.get("records"), path, f"files[{at}].records")
    total = sum(count or 0 for files in parts.values() for count in files.values())
    if count_in(document.get("records", total), path, "records") != total:
        raise MetadataError(path, f"its records is {document['records']}, but its files add up to {total}")
    if not isinstance(kept := document.get("kept", []), list):
        raise MetadataError(path, "kept must be a list")
    if kept:  # They were listed apart from the new files, so only their names can restore the order.
        files = parts.get(None, {}) | dict.fromkeys(_resolved(file, document, path, "kept") for file in kept)
        parts[None] = {file: files[file] for file in sorted(files, key=names.natural_order)}
    return [
        StatedSet(path, f"{path}:{part}" if part else path, part, files, _total(files))
        for part, files in (parts or {None: {}}).items()
    ]


def manifests_among(sidecars: Sequence[str]) -> Iterator[list[StatedSet]]:
    """Read those of a folder's other files that are sound manifests."""
    candidates = sorted(path for path in sidecars if path.lower().endswith(".json") and not names.is_types_file(path))
    for path in candidates if len(candidates) <= MAX_CANDIDATES else ():
        with suppress(Error):
            if os.path.basename(path) != INFO_NAME and is_manifest(path):
                yield read_manifest(path)


def _total(files: dict[str, int | None]) -> int | None:
    return None if None in files.values() else sum(count or 0 for count in files.values())
