"""Writes each value of a feature, or of all that match a pattern, to a file of its own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import running
from tfrtool.errors import Error
from tfrtool.features.coding import columns_of
from tfrtool.features.patterns import Patterns
from tfrtool.features.schema_stats import names_in
from tfrtool.kernel.values import BYTES, KIND_NAMES, Column, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.records.foreign import image_format
from tfrtool.records.staging import Staging
from tfrtool.records.storage import is_inside
from tfrtool.stages.base import Placement, Resources, Stage
from tfrtool.stages.keys import KeyByFeature, key_values
from tfrtool.stages.parts import DistinctNames, file_safe, value_name
from tfrtool.stages.stats import StageStats
from tfrtool.wording import nearest

_SIGNATURES = {
    ".wav": rb"RIFF....WAVE",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".mp3": rb"ID3[\x02-\x04]",
    ".mp4": rb"....ftyp",
}
_SIGNATURES |= {".npy": rb"\x93NUMPY", ".pdf": rb"%PDF-", ".gz": rb"\x1f\x8b\x08", ".zip": rb"PK\x03\x04"}
_OTHER_SPELLINGS = {".jpg": r"\.jpe?g", ".tiff": r"\.tiff?"}


def extension_for(data: bytes) -> str:
    """The file extension that suits the data, judged by its first bytes."""
    if image := image_format(data):
        return "." + image.lower().replace("jpeg", "jpg")
    if found := next((suffix for suffix, magic in _SIGNATURES.items() if re.match(magic, data, re.DOTALL)), None):
        return found
    return ".txt" if b"\0" not in data and data.decode(errors="ignore").encode() == data else ".bin"


class _Record(NamedTuple):
    """What `extract` needs from one record."""

    files: dict[str, list[bytes]]  # The content of each file, by the subfolder of its feature, which may be "".
    names: list[str] | None
    folders: list[str] | None


def _stored_files(column: Column) -> dict[int, list[bytes]]:
    """The files for a feature without a type, by row: each bytes value as it is, or all the numbers as one .npy."""
    rows, offsets = (memoryview(b).cast("B").cast("q") for b in (column.rows, column.offsets))
    bounds = offsets if column.steps is None else [offsets[at] for at in memoryview(column.steps).cast("B").cast("q")]
    if column.kind == BYTES:
        values = kernel.to_bytes(Rows(column.values, column.ends))
        return {row: values[bounds[at] : bounds[at + 1]] for at, row in enumerate(rows)}
    from tfrtool.features.decoding import column_values
    from tfrtool.features.typed_files import npy_file

    numbers = column_values(column)
    return {row: [npy_file(numbers[bounds[at] : bounds[at + 1]])] for at, row in enumerate(rows)}


class _CollectValues(Stage):
    """Makes a `_Record` of each record. `feature` is a feature's name, or a pattern as for `--select`."""

    placement = Placement.THREADS

    def __init__(self, feature: str, name_by: str | None, folder_by: str | None, digits: int, is_typed: bool) -> None:
        self.digits, self.patterns = digits, Patterns([feature])
        self.feature, self.namers, self.label = feature, (name_by, folder_by), f"extract {feature}"
        self.is_typed = self.needs_types = is_typed
        self.needs = tuple(name for name in self.namers if name is not None)
        self.reads = None if is_typed or self.patterns.globs else frozenset([feature, *self.needs])
        if is_typed:  # A small record can inflate to large arrays.
            self.resources = Resources(max_elements=256)

    def _names(self, chunk: Chunk, name: str | None, stats: StageStats) -> list[list[str] | None]:
        if name is None:
            return [None] * len(chunk)
        keys = KeyByFeature(name).apply(chunk, found := StageStats()).keys
        stats.names |= found.names
        classes = self.settings.types[name].classes if name in self.settings.types else ()
        return [[self._name_of(value, classes) for value in key_values(key)] for key in keys or ()]

    def _name_of(self, value: Any, classes: tuple[str | None, ...]) -> str:
        if not isinstance(value, int):
            return value_name(value)
        class_name = classes[value] if 0 <= value < len(classes) else None
        return file_safe(class_name.encode()) if class_name else value_name(value).zfill(self.digits)

    def _files(self, chunk: Chunk, name: str, stats: StageStats) -> dict[int, list[bytes]]:
        """The content of one feature's files, for each row that has the feature."""
        if name in self.settings.types:
            from tfrtool.features.typed_files import typed_files

            return typed_files(chunk, name, self.settings.types[name], stats.warn)
        files: dict[int, list[bytes]] = {}
        for column in (column for column in columns_of(chunk, [name]) if column.kind):
            if column.kind == BYTES or self.is_typed:
                for row, values in _stored_files(column).items():
                    files.setdefault(row, []).extend(values)
            elif name == self.feature:
                message = f"{name!r} is {KIND_NAMES[column.kind]}, and only bytes can be extracted without --typed"
                raise chunk.error(memoryview(column.rows).cast("B").cast("q")[0], message)
            else:
                stats.notes["numbers"] = f"features of numbers, such as {name!r}, are left out; --typed saves them too"
        return files

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        names = names_in(chunk)
        for name, type_ in self.settings.types.items():
            # A typed feature stands for the stored features that hold it, unless the user named one of those.
            names = names - (set(type_.stored_names(name)) - {self.feature}) | {name}
        stats.names |= names
        files: list[dict[str, list[bytes]]] = [{} for _ in range(len(chunk))]
        for name in sorted(filter(self.patterns.may_match, names)):
            is_exact = name == self.feature != "*"
            subfolder = "" if is_exact else "".join(f"{_visible(file_safe(p.encode()))}/" for p in name.split("/"))
            for row, values in self._files(chunk, name, stats).items():
                files[row][subfolder] = values
                stats.count += 1
        # In a record that has a feature of exactly the given name, that name is not a pattern.
        files = [{"": found[""]} if "" in found else found for found in files]
        return chunk.replace(result=list(map(_Record, files, *(self._names(chunk, by, stats) for by in self.namers))))

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        if stats.elements and not stats.count and self.feature not in stats.names:
            if self.patterns.matches(self.feature, stats.names) and not self.is_typed:
                raise Error(f"{self.label}: no feature that matches has bytes values; add --typed to save numbers")
            if not self.patterns.matches(self.feature, names := stats.names | other_names()):
                what = "that matches " if self.patterns.globs else ""
                raise Error(
                    f"{self.label}: no record has a feature {what}{self.feature!r}{nearest(self.feature, names)}"
                )
        super().check_names(stats, other_names)


def prepare(plan: Plan, feature: str, name_by: str | None, folder_by: str | None, digits: int, is_typed: bool) -> Plan:
    require_finite(plan.properties, "extract")
    return plan.then(_CollectValues(feature, name_by, folder_by, digits, is_typed))


def _name_for(names: Any, position: int, count: int) -> tuple[str | None, bool]:
    """The name for the value at `position` among a record's `count` values, and whether that value alone has the name.

    If the naming feature has as many values as the extracted one, they are paired. Otherwise all share one name.
    """
    return (names[position], True) if names and len(names) == count else ("_".join(names[:2]) if names else None, False)


def _files_of(record: _Record, number: int, digits: int) -> Iterator[tuple[str, str, bytes]]:
    """Each file of the record at position `number`: its relative path without the extension, that, and its content."""
    for subfolder, values in record.files.items():
        for position, data in enumerate(values):
            (name, is_own), suffix = _name_for(record.names, position, len(values)), extension_for(data)
            stem = re.sub(
                f"(?i)(?<=.){_OTHER_SPELLINGS.get(suffix, re.escape(suffix))}$",
                "",
                name or f"{number:0{max(6, digits)}}",
            )
            stem += f"-{position:0{digits}}" if len(values) > 1 and not is_own else ""
            inner = ""
            if record.folders is not None:
                inner = (_name_for(record.folders, position, len(values))[0] or "__missing__") + "/"
            yield subfolder + _visible(inner) + _visible(stem), suffix, data


def extract(plan: Plan, folder: str, digits: int, sync: bool) -> int:
    """Run a plan from `prepare`, write its files into the folder, and return how many there are.

    A file without a naming feature is named by its record's position in the output, after any stages. Numbers in
    names are padded with zeros to at least `digits` digits.
    """
    distinct, files = DistinctNames(), 0
    with running(plan) as execution, Staging(sync) as staging:
        staging.protect([item.identity for item in execution.reader.inputs], "a conversion")
        for number, record in enumerate(record for chunk in execution.chunks() for record in chunk.result):
            for stem, suffix, data in _files_of(record, number, digits):
                path = os.path.join(folder, distinct.claim(stem, suffix))
                if not is_inside(path, folder):
                    raise Error(f"{path} is a link that leads out of {folder}")
                target = staging.create(path)
                target.write(data)
                target.close()
                files += 1
        execution.finish()
        staging.commit()
    return files


def _visible(name: str) -> str:
    """Escape a leading dot or hyphen, so that the file is not hidden and its name is not taken for an option."""
    return f"%{ord(name[0]):02X}{name[1:]}" if name.startswith((".", "-")) else name
