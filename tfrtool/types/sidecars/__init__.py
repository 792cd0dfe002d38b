"""Reads the files that state features' types, which lie beside the data or are named with `--schema`.

Each module here reads one kind of file, and gives `Types`. `types_beside` finds such files for a job's inputs, and
`types_in` reads one that the user named. Both are called only when something needs types, so a broken file does not
stop a job that needs none.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from tfrtool.containers import scan
from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.errors import Error, UsageError
from tfrtool.job import Job, Options
from tfrtool.redaction import redacted
from tfrtool.storage import names, types_file, urls
from tfrtool.storage.inputs import MAX_SMALL_FILE, Input, read_small_file
from tfrtool.storage.stores import file_info, is_url, storage_for
from tfrtool.storage.text import text_of
from tfrtool.types.feature_type import Types
from tfrtool.types.merging import common_types

if TYPE_CHECKING:
    from tfrtool.types.schema import Schema

Note = Callable[[str], None]  # Tells the user of something that keeps its stored form.


def _json_in(data: bytes) -> Any:
    """A file's content as parsed JSON, or None if it is not JSON."""
    try:
        return json.loads(text_of(data))
    except (ValueError, RecursionError):
        return None


def _is_from_tfds(path: str, data: bytes) -> bool:
    """Whether a file is TFDS's `features.json`, sound or broken. Other tools use that name too."""
    document = _json_in(data)
    if document is None:
        is_in_tfds_folder = file_info(urls.join(os.path.dirname(path), "dataset_info.json")) is not None
        return os.path.basename(path) == "features.json" and (is_in_tfds_folder or b"tensorflow_datasets." in data)
    if not isinstance(document, dict):
        return False
    has_class_name = "pythonClassName" in document or "python_class_name" in document
    old_class_name = str(document.get("type"))
    return (
        has_class_name or old_class_name.startswith("tensorflow_datasets.") or old_class_name.endswith("FeaturesDict")
    )


def schema_or_types_in(path: str, note: Note) -> Schema | Types:
    """Read a schema file as a `Schema`, and any other file of types as `Types`. The content tells which it is.

    Raises an Error that names the file if it can't be used.
    """
    from tfrtool.types.schema import file as schema_file
    from tfrtool.types.sidecars import agents, deepmind, label_map, saved, tfds

    data = read_small_file(path)
    if _is_from_tfds(path, data):
        return tfds.parse(data, path, note)
    try:
        document = _json_in(data)
        if isinstance(document, dict) and types_file.VERSION_KEY in document:
            return saved.parse(data)
        if agents.recognises(data):
            return agents.parse(data, note)
        if deepmind.recognises(document):
            return deepmind.parse(document)
        if label_map.recognises(text := text_of(data, "replace")):
            return label_map.parse(text)
    except ValueError as error:
        raise UsageError(f"can't use {redacted(path)}: {error}") from None
    return schema_file.parse(data, path)


def types_in(path: str, note: Note) -> Types:
    """The types that a file states. Raises an Error that names the file if it can't be used."""
    from tfrtool.types.schema import Schema
    from tfrtool.types.sidecars import saved

    found = schema_or_types_in(path, note)
    types = found.types() if isinstance(found, Schema) else found
    try:
        return saved.with_valid_names(types)
    except ValueError as error:
        raise UsageError(f"can't use {redacted(path)}: {error}") from None


def _content(path: str) -> bytes | None:
    """The content of a file that may be a sidecar, or None if it is absent, a folder, or too large to be one."""
    info = file_info(path)
    if info is None or info.is_folder or (info.size or 0) > MAX_SMALL_FILE:
        return None
    return read_small_file(path)


def _is_damaged(item: Input) -> bool:
    """Read a record file up to its first damage, and say whether there is any."""
    with Job(Options(skip_errors=True)) as job, closing(scan(item.copy(), 0, job)) as events:
        return any(isinstance(event, Damage) for event in events)


class Sidecars:
    """Finds the types stated beside input files, and reads each file of types and `features.json` only once.

    A file that has a sidecar's name but belongs to another tool is ignored. A broken sidecar raises an Error.
    For a job that `skips_damage`, a file whose size has changed keeps its types if it has damage, which explains that.
    """

    def __init__(self, note: Note, skips_damage: bool = False) -> None:
        self._note, self._skips_damage = note, skips_damage
        self._in_folder = cache(self._read_folder)
        self._finder = types_file.Finder()
        self._entries = cache(self._finder.read)
        self._last: tuple[dict[str, Any], Types] = {}, {}  # Saved types and their JSON form, which shards share.

    def _saved(self, item: Input) -> Types | None:
        """The types that tfrtool saved when it wrote an input. None if it saved none, or the file has changed since."""
        if urls.has_query(item.name):  # The query may be a signature, which holds for no other file.
            return None
        path = names.types_path(item.name)
        entry = self._entries(path).get(os.path.basename(item.name))
        if not entry and not item.is_remote and os.path.islink(item.name):
            path = names.types_path(real := os.path.realpath(item.name))
            entry = self._entries(path).get(os.path.basename(real))
        if not entry:
            return None
        if entry.size != item.size and not (self._skips_damage and _is_damaged(item)):
            self._note(f"{item.path} has changed since {redacted(path)} was written, so those types are not used")
            return None
        schema, types = self._last
        if entry.schema is not schema and entry.schema != schema:
            from tfrtool.types.sidecars import saved

            try:
                types = saved.from_schema(entry.schema)
            except ValueError as error:
                raise Error(f"can't use {redacted(path)}: {error}") from None
        self._last = entry.schema, types
        return types

    def read_ahead(self, inputs: Sequence[Input]) -> None:
        """Fetch the files of types of remote inputs several at a time. `types_of` reports any that is broken."""

        def read(path: str) -> None:
            with suppress(Error):
                self._entries(path)

        if paths := {names.types_path(item.name) for item in inputs if item.is_remote and "?" not in item.name}:
            list(storage_for(min(paths)).each(read, paths))

    def _read_folder(self, folder: str) -> Types | None:
        data = _content(path := urls.join(folder, "features.json"))
        if data is None or not _is_from_tfds(path, data):
            return None
        from tfrtool.types.sidecars import tfds

        return tfds.parse(data, path, self._note)

    def _in_spec(self, name: str) -> Types:
        path = f"{name}.spec"
        if is_url(name) and "?" in name:  # The suffix would land in the URL's query.
            return {}
        if not self._finder.exists(path):
            return {}
        from tfrtool.types.sidecars import agents

        if (data := _content(path)) is None or not agents.recognises(data):
            return {}
        try:
            return agents.parse(data, self._note)
        except ValueError as error:
            raise Error(f"can't use {redacted(path)}: {error}") from None

    def types_of(self, item: Input, looks_for_spec: bool = True) -> Types:
        """The types saved with an input, or else those in its folder's `features.json` or in its own `NAME.spec`."""
        if item.size is None:
            return {}
        if (types := self._saved(item)) is not None:
            return types
        return self.from_other_tools(item.name, looks_for_spec)

    def from_other_tools(self, name: str, looks_for_spec: bool = True) -> Types:
        """The types that a record file of this name gets from its folder's `features.json` or its own `NAME.spec`."""
        if (types := self._in_folder(urls.folder_of(name))) is not None:
            return types
        return self._in_spec(name) if looks_for_spec else {}


def types_beside(inputs: Sequence[Input], note: Note, skips_damage: bool = False) -> Types:
    """The types stated beside the inputs. A feature has none if one input states none, or no type fits them all."""
    sidecars = Sidecars(note, skips_damage)
    sidecars.read_ahead(inputs)
    distinct: list[Types] = []
    for item in inputs:
        # Once one input has no types, the result is empty, so spare a remote store a request for each further file.
        types = sidecars.types_of(item, looks_for_spec={} not in distinct)
        if types not in distinct and (types or item.size != 0):  # Any types fit an empty file.
            distinct.append(types)
    return common_types(distinct, note)


def require_same_classes(stated: Iterable[tuple[str, Types]]) -> None:
    """Refuse to pool inputs in which a feature's numbers stand for different classes. Each comes with its name."""
    first: dict[str, tuple[str, Sequence[str | None]]] = {}
    for source, types in stated:
        for name, type_ in types.items():
            if type_.classes and first.setdefault(name, (source, type_.classes))[1] != type_.classes:
                raise Error(
                    f"{name!r} has other classes in {source} than in {first[name][0]}, so its numbers can't be pooled; "
                    "renumber or drop it in one of them first, or state the classes for both with --schema"
                )


def require_same_classes_beside(inputs: Sequence[Input]) -> None:
    """Do `require_same_classes` for each set of shards or lone file. A sidecar that is broken states no classes."""
    sidecars, by_set = Sidecars(lambda _: None), {names.types_path(item.name): item for item in inputs}

    def types_of(item: Input) -> Types:
        with suppress(Error):
            return sidecars.types_of(item, looks_for_spec=False)
        return {}

    found = storage_for(inputs[0].name).each(types_of, by_set.values())
    require_same_classes((item.path, types) for item, types in zip(by_set.values(), found, strict=True))
