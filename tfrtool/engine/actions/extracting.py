"""Writes each value of a feature to a file of its own."""

from __future__ import annotations

import os
import re
from typing import Any

from tfrtool import kernel
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import running
from tfrtool.errors import Error
from tfrtool.kernel.values import BYTES, KIND_NAMES, Rows
from tfrtool.records.chunk import Chunk
from tfrtool.records.foreign import image_format
from tfrtool.records.staging import Staging
from tfrtool.records.storage import is_inside
from tfrtool.stages.base import Placement, Stage
from tfrtool.stages.keys import KeyByFeature, key_values
from tfrtool.stages.parts import DistinctNames, value_name
from tfrtool.stages.stats import StageStats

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


class _CollectValues(Stage):
    """Collects what `extract` needs from each record: the values to write, and their file and folder names."""

    placement = Placement.THREADS

    def __init__(self, feature: str, name_by: str | None, folder_by: str | None, digits: int) -> None:
        self.digits = digits
        self.feature, self.namers, self.label = feature, (name_by, folder_by), f"extract {feature}"
        self.needs = tuple(name for name in (feature, name_by, folder_by) if name is not None)
        self.reads = frozenset(self.needs)

    def _names(self, chunk: Chunk, name: str | None, stats: StageStats) -> list[list[str] | None]:
        if name is None:
            return [None] * len(chunk)
        keys = KeyByFeature(name).apply(chunk, found := StageStats()).keys
        stats.names |= found.names
        return [[self._name_of(value) for value in key_values(key)] for key in keys or ()]

    def _name_of(self, value: Any) -> str:
        return value_name(value).zfill(self.digits) if isinstance(value, int) else value_name(value)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        values: list[list[bytes]] = [[] for _ in range(len(chunk))]
        for column in (column for column in stats.columns(chunk, self.feature) if column.kind):
            rows, offsets = (memoryview(b).cast("B").cast("q") for b in (column.rows, column.offsets))
            if column.kind != BYTES:
                raise chunk.error(
                    rows[0], f"{self.feature!r} is {KIND_NAMES[column.kind]}, and only bytes can be extracted"
                )
            bounds = (
                offsets
                if column.steps is None
                else [offsets[at] for at in memoryview(column.steps).cast("B").cast("q")]
            )
            found = kernel.to_bytes(Rows(column.values, column.ends))
            for position, row in enumerate(rows):
                values[row] += found[bounds[position] : bounds[position + 1]]
        return chunk.replace(
            result=list(zip(values, *(self._names(chunk, name, stats) for name in self.namers), strict=True))
        )


def prepare(plan: Plan, feature: str, name_by: str | None, folder_by: str | None, digits: int) -> Plan:
    require_finite(plan.properties, "extract")
    return plan.then(_CollectValues(feature, name_by, folder_by, digits))


def _name_for(names: Any, position: int, count: int) -> tuple[str | None, bool]:
    """The name for the value at `position` among a record's `count` values, and whether that value alone has the name.

    If the naming feature has as many values as the extracted one, they are paired. Otherwise all share one name.
    """
    return (names[position], True) if names and len(names) == count else ("_".join(names[:2]) if names else None, False)


def extract(plan: Plan, folder: str, digits: int, sync: bool) -> int:
    """Run a plan from `prepare`, write its files into the folder, and return how many there are.

    A file without a naming feature is named by its record's position in the output, after any stages. Numbers in
    names are padded with zeros to at least `digits` digits.
    """
    distinct, number, files = DistinctNames(), 0, 0
    with running(plan) as execution, Staging(sync) as staging:
        staging.protect([item.identity for item in execution.reader.inputs], "a conversion")
        for values, names, folders in (record for chunk in execution.chunks() for record in chunk.result):
            for position, data in enumerate(values):
                (name, is_own), suffix = _name_for(names, position, len(values)), extension_for(data)
                stem = re.sub(
                    f"(?i)(?<=.){_OTHER_SPELLINGS.get(suffix, re.escape(suffix))}$",
                    "",
                    name or f"{number:0{max(6, digits)}}",
                )
                stem += f"-{position:0{digits}}" if len(values) > 1 and not is_own else ""
                inner = "" if folders is None else (_name_for(folders, position, len(values))[0] or "__missing__") + "/"
                path = os.path.join(folder, distinct.claim(_visible(inner) + _visible(stem), suffix))
                if not is_inside(path, folder):
                    raise Error(f"{path} is a link that leads out of {folder}")
                target = staging.create(path)
                target.write(data)
                target.close()
                files += 1
            number += 1
        execution.finish()
        staging.commit()
    return files


def _visible(name: str) -> str:
    """Escape a leading dot or hyphen, so that the file is not hidden and its name is not taken for an option."""
    return f"%{ord(name[0]):02X}{name[1:]}" if name.startswith((".", "-")) else name
