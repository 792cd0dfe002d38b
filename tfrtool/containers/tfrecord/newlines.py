"""Undoes a transfer as text, which turned each LF of a file into CRLF, if the CRCs prove that this happened.

The offsets of any remaining damage are those in the restored file. Some converters leave an existing CRLF as it is, and
a record that held one before the transfer is then lost.
"""

from __future__ import annotations

import io
from contextlib import closing
from typing import BinaryIO, cast

from tfrtool.containers.tfrecord.damage import Damage
from tfrtool.containers.tfrecord.scanner import scan
from tfrtool.job import Job, Options
from tfrtool.storage.inputs import Input
from tfrtool.storage.reader import Reader

_BLOCK = 1 << 16


class _LfFile(io.RawIOBase):
    """Reads a file with each CRLF turned into LF."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._ready, self._held = file, memoryview(b""), b""

    def readinto(self, view: memoryview) -> int:  # type: ignore[override]
        while not self._ready:
            block = bytearray(_BLOCK)
            count = self._file.readinto(block)  # type: ignore[attr-defined]
            if not (data := self._held + block[:count]):
                return 0
            self._held = b"\r" if count and data.endswith(b"\r") else b""  # The next block may start with its LF.
            self._ready = memoryview(data.removesuffix(self._held).replace(b"\r\n", b"\n"))
        count = min(len(view), len(self._ready))
        view[:count], self._ready = self._ready[:count], self._ready[count:]
        return count

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()
        super().close()


class _RestoredInput(Input):
    """An input that is read with each CRLF turned into LF. Like a pipe, it has no known size and can't seek."""

    def __init__(self, converted: Input) -> None:
        vars(self).update(vars(converted), size=None)

    def open(self, is_ahead: bool = True) -> BinaryIO:
        return cast(BinaryIO, _LfFile(super().open(is_ahead)))


def _looks_converted(item: Input) -> bool:
    """Whether the file has an LF, and a CR before each one. In most files, the first block shows that it hasn't."""
    has_lf, last = False, b""
    with Reader.for_looking(item) as reader:
        while block := bytes(reader.read(_BLOCK)):
            if block.count(b"\n") != (last + block).count(b"\r\n"):
                return False
            has_lf, last = has_lf or b"\n" in block, block[-1:]
    return has_lf


def _soundness(item: Input) -> tuple[int, int]:
    """Read the input, and return a score that is higher for more valid records and then for fewer damaged ranges."""
    records = ranges = 0
    with Job(Options(jobs=1)) as job, closing(Reader(item, lambda size: None)) as reader:
        for event in scan(reader, 0, job):
            if isinstance(event, Damage):
                ranges += 1
            else:
                records += len(event)
    return records, -ranges


def restored(item: Input) -> Input | None:
    """Return an input that reads the file with CRLF turned back into LF, if more of it passes its CRCs that way.

    A file that looks converted is read three times to decide this, so a pipe always gives None.
    """
    if item.size is None or not _looks_converted(item):
        return None
    candidate = _RestoredInput(item)
    score = _soundness(candidate)
    return candidate if score[0] and score > _soundness(item) else None
