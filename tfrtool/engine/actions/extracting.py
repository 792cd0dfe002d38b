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
_SAME = {".jpg": r"\.jpe?g", ".tiff": r"\.tiff?"}


def extension_for(data: bytes) -> str:
    if image := image_format(data):
        return "." + image.lower().replace("jpeg", "jpg")
    if found := next((suffix for suffix, magic in _SIGNATURES.items() if re.match(magic, data, re.DOTALL)), None):
        return found
    return ".txt" if b"\0" not in data and data.decode(errors="ignore").encode() == data else ".bin"


class _Files(Stage):
    """Makes, for each record, its values and what its name and folder features say."""

    placement = Placement.THREADS

    def __init__(self, feature: str, name_by: str | None, folder_by: str | None) -> None:
        self.feature, self.namers, self.label = feature, (name_by, folder_by), f"extract {feature}"
        self.needs = tuple(name for name in (feature, name_by, folder_by) if name is not None)
        self.reads = frozenset(self.needs)

    def _names(self, chunk: Chunk, name: str | None, stats: StageStats) -> list[list[str] | None]:
        if name is None:
            return [None] * len(chunk)
        keys = KeyByFeature(name).apply(chunk, found := StageStats()).keys
        stats.names |= found.names
        return [[value_name(value) for value in key_values(key)] for key in keys or ()]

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


def prepare(plan: Plan, feature: str, name_by: str | None, folder_by: str | None) -> Plan:
    require_finite(plan.properties, "extract")
    return plan.then(_Files(feature, name_by, folder_by))


def _said(names: Any, position: int, count: int) -> tuple[str | None, bool]:
    """The name for one of a record's values, and whether it is that value's own."""
    return (names[position], True) if names and len(names) == count else ("_".join(names[:2]) if names else None, False)


def extract(plan: Plan, folder: str) -> int:
    """Returns the number of files. Records are numbered as they come, after any stages."""
    distinct, number, files = DistinctNames(), 0, 0
    with running(plan) as execution, Staging() as staging:
        staging.protect([item.identity for item in execution.reader.inputs], "a conversion")
        for values, names, folders in (record for chunk in execution.chunks() for record in chunk.result):
            for position, data in enumerate(values):
                (name, is_own), suffix = _said(names, position, len(values)), extension_for(data)
                stem = re.sub(f"(?i)(?<=.){_SAME.get(suffix, re.escape(suffix))}$", "", name or f"{number:06}")
                stem += f"-{position}" if len(values) > 1 and not is_own else ""
                inner = "" if folders is None else (_said(folders, position, len(values))[0] or "__missing__") + "/"
                path = os.path.join(folder, distinct.claim(_shown(inner) + _shown(stem), suffix))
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


def _shown(name: str) -> str:
    """Neither hidden nor like an option."""
    return f"%{ord(name[0]):02X}{name[1:]}" if name.startswith((".", "-")) else name
