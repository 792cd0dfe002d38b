"""Finds, reads and updates the file of types that lies beside an output's record files.

Record files whose names differ only in shard numbers, suffix or compression share one such file. It lists each of them
with its size and its types, so that types are never applied to other data. Here the types are just JSON objects.
`types/sidecars/saved.py` gives them their meaning, and docs/specification.md describes the format.
"""

import json
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tfrtool.errors import Error, UsageError
from tfrtool.redaction import redacted
from tfrtool.storage import names, urls
from tfrtool.storage.inputs import MAX_SMALL_FILE, read_small_file
from tfrtool.storage.shard_sets import Neighbours
from tfrtool.storage.stores import file_info, is_url
from tfrtool.storage.text import text_of

VERSION_KEY, VERSION = "tfrtool_types", 1
LOOKUPS_BEFORE_LISTING = 4  # After this many requests for single files, it is cheaper to list a remote folder.


class Entry(NamedTuple):
    """What a file of types states about one record file. Files that were written together share one `schema`."""

    size: int
    schema: dict[str, Any]


def recognises(data: bytes) -> bool:
    """Whether this is the content of a file of types, even one that is damaged or cut short."""
    text = text_of(data, "ignore")
    return f'"{VERSION_KEY}"' in text or f'{{"{VERSION_KEY}"'.startswith("".join(text[:100].split()))


def parse(data: bytes) -> dict[str, Entry]:
    """The entries of a file of types, by the record files' names. Raises ValueError if the file can't be used."""
    try:
        document = json.loads(text_of(data))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    version = document.get(VERSION_KEY) if isinstance(document, dict) else None
    if version != VERSION:
        raise ValueError(f"its {VERSION_KEY} is {version!r}, and this tfrtool reads only version {VERSION}")
    groups = document.get("groups")
    if not isinstance(groups, list) or not all(map(_is_group, groups)):
        raise ValueError("its groups must be a list of objects, each with a schema and with the sizes of its files")
    return {name: Entry(size, group["schema"]) for group in groups for name, size in group["files"].items()}


def _is_group(group: Any) -> bool:
    if not (isinstance(group, dict) and all(isinstance(group.get(key), dict) for key in ("files", "schema"))):
        return False
    return all(type(size) is int for size in group["files"].values())


def _content(entries: Mapping[str, Entry]) -> bytes:
    """A file of types with these entries. Record files that have the same types form one group."""
    groups: list[dict[str, Any]] = []
    for name in sorted(entries, key=names.natural_order):
        size, schema = entries[name]
        group = next((group for group in groups if group["schema"] is schema or group["schema"] == schema), {})
        if not group:
            groups.append(group := {"files": {}, "schema": schema})
        group["files"][name] = size
    return json.dumps({VERSION_KEY: VERSION, "groups": groups}, indent=2).encode() + b"\n"


class Finder:
    """Reads files of types, and spares a remote store a request for each one that is not there.

    Several threads may use it.
    """

    def __init__(self) -> None:
        self._neighbours = Neighbours()
        self._lookups: Counter[str] = Counter()
        self._lock = threading.Lock()

    def exists(self, path: str) -> bool:
        if is_url(path):
            folder, name = os.path.split(path)
            with self._lock:
                self._lookups[folder] += 1
                listing = self._neighbours.in_folder(folder) if self._lookups[folder] > LOOKUPS_BEFORE_LISTING else None
            if listing is not None:
                return name in listing
        return (info := file_info(path)) is not None and not info.is_folder

    def read(self, path: str) -> dict[str, Entry]:
        """The entries of a file of types. There are none if it is absent or another tool's, and an Error if broken."""
        if not (self.exists(path) and recognises(data := read_small_file(path))):
            return {}
        try:
            return parse(data)
        except ValueError as error:
            raise Error(f"can't use {redacted(path)}: {error}") from None


def updated(changes: Mapping[str, Entry | None]) -> dict[str, bytes | None]:
    """The new content of each file of types that a commit affects, or None for one that must be removed.

    `changes` has the paths of the record files that the commit replaces or removes, each with its new entry if it has
    types. The entries of other record files are kept for as long as those files exist.
    """
    by_types_file: dict[str, dict[str, Entry | None]] = {}
    for path, entry in changes.items():
        by_types_file.setdefault(names.types_path(path), {})[os.path.basename(path)] = entry
    finder, neighbours = Finder(), Neighbours()
    contents: dict[str, bytes | None] = {}
    for path, changed in by_types_file.items():
        entries = {name: entry for name, entry in changed.items() if entry}
        exists = finder.exists(path)
        if exists and recognises(data := read_small_file(path)):
            for name, entry in _earlier_entries(data):
                if name not in changed and neighbours.exists(urls.join(os.path.dirname(path), name)):
                    entries[name] = entry
            contents[path] = None
        elif exists and entries:
            raise UsageError(f"{redacted(path)} holds other data, and the types belong there; move it, or use --stored")
        if entries:
            contents[path] = content = _content(entries)
            if len(content) > MAX_SMALL_FILE:
                raise Error(f"{redacted(path)} would be over the limit of 128 MiB; --stored leaves the types out")
    return contents


def _earlier_entries(data: bytes) -> Iterable[tuple[str, Entry]]:
    """The entries of a file of types that is being replaced. One that is broken has none to keep."""
    with suppress(ValueError):
        return parse(data).items()
    return ()
