"""Writes bytes to one output, deflating on all cores.

The compressed form is one stream of separately deflated, sync-flushed blocks, because TensorFlow can lose the
tail of a file with several members. Blocks are cut at fixed offsets, so chunks and threads leave no trace.
"""

from __future__ import annotations

import struct
from functools import partial
from typing import Any

from tfrtool.job.threads import Backlog
from tfrtool.kernel.values import Buffer
from tfrtool.records.staging import Target

DEFAULT_LEVEL = 4
BLOCK_BYTES, _HISTORY = 1 << 19, 1 << 15
_HEADERS = {"gzip": b"\x1f\x8b\x08\0\0\0\0\0\0\xff", "zlib": b"\x78\x9c"}


def _deflate(block: Buffer, history: bytes, level: int, last: bool) -> bytes:
    library: Any
    if level == 1:
        from isal import isal_zlib as library
    else:
        from zlib_ng import zlib_ng as library
    state = library.compressobj(level, library.DEFLATED, -15, **{"zdict": history} if history else {})
    return bytes(state.compress(block) + state.flush(library.Z_FINISH if last else library.Z_SYNC_FLUSH))


class Writer:
    def __init__(self, target: Target) -> None:
        self.target = target

    def write(self, data: Buffer) -> None:
        self.target.write(data)

    def flush(self) -> None:
        """Hand over all that was written, for a stream that will not be closed."""

    def close(self) -> None:
        self.target.close()


class DeflateWriter(Writer):
    def __init__(self, target: Target, compression: str, level: int | None, backlog: Backlog) -> None:
        from zlib_ng import zlib_ng

        super().__init__(target)
        self._is_gzip, self._backlog = compression == "gzip", backlog
        self._level = DEFAULT_LEVEL if level is None else level
        self._update = zlib_ng.crc32 if self._is_gzip else zlib_ng.adler32
        self._checksum, self._size = self._update(b""), 0
        self._pending, self._history = bytearray(), b""
        target.write(_HEADERS[compression])

    def write(self, data: Buffer) -> None:
        view = memoryview(data)
        self._checksum, self._size = self._update(view, self._checksum), self._size + len(view)
        while len(view) >= (room := BLOCK_BYTES - len(self._pending)):
            self._submit(self._pending + view[:room] if self._pending else view[:room])
            view = view[room:]
        self._pending += view

    def _submit(self, block: Buffer, last: bool = False) -> None:
        work = partial(_deflate, block, self._history, self._level, last)
        self._pending, self._history = bytearray(), b"" if last else bytes(block[-_HISTORY:])
        self._backlog.add(work, self._finish if last else self.target.write)

    def flush(self) -> None:
        self._submit(self._pending)
        self._backlog.finish()

    def close(self) -> None:
        """The file is whole once the backlog has finished."""
        self._submit(self._pending, last=True)

    def _finish(self, block: bytes) -> None:
        gzip_trailer = struct.pack("<II", self._checksum, self._size & 0xFFFFFFFF)
        self.target.write(block + (gzip_trailer if self._is_gzip else struct.pack(">I", self._checksum)))
        self.target.close()


def open_writer(target: Target, compression: str, level: int | None, backlog: Backlog) -> Writer:
    return Writer(target) if compression == "none" else DeflateWriter(target, compression, level, backlog)
