"""Reads the files that state features' types, which lie beside the data or are named with `--schema`.

Each module here reads one kind of file, and gives `Types`. `types_beside` finds such files for a job's inputs, and
`types_in` reads one that the user named. Both are called only when something needs types, so a broken file does not
stop a job that needs none.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from tfrtool.features.types import Types
from tfrtool.records.inputs import Input
from tfrtool.records.storage import file_info

Note = Callable[[str], None]  # Tells the user of something that keeps its stored form.


def types_in(path: str, note: Note) -> Types:
    """The types that a file states. Raises an Error that names the file if it can't be used."""
    from tfrtool.features.sidecars import tfds

    return tfds.read(path, note)


def _sidecar_in(folder: str) -> str | None:
    path = os.path.join(folder, "features.json")
    return path if file_info(path) else None


def types_beside(inputs: Sequence[Input], note: Note) -> Types:
    """The types stated beside the inputs. Where inputs disagree about a feature, or one states none, it has no type."""
    folders = dict.fromkeys(os.path.dirname(item.name) if item.size is not None else None for item in inputs)
    paths = dict.fromkeys(None if folder is None else _sidecar_in(folder) for folder in folders)
    first, *others = [types_in(path, note) if path else {} for path in paths] or [{}]
    agreed = {name: type_ for name, type_ in first.items() if all(other.get(name) == type_ for other in others)}
    if any(len(types) > len(agreed) for types in [first, *others]):
        note("the inputs don't all state the same types, so features on which they differ keep their stored form")
    return agreed
