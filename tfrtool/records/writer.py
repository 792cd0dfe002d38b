"""Writes bytes to one output file, compressing them on several threads if gzip or zlib is asked for.

Blocks are compressed separately and sync-flushed, so that together they form a single stream. A file of several gzip
members would be simpler, but TensorFlow can lose the end of one. Blocks are cut at fixed offsets, so the output is the
same for any chunk size or number of threads.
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
    """Writes bytes to an output without compressing them. It is also the base class of `DeflateWriter`."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def write(self, data: Buffer) -> None:
        self.target.write(data)

    def flush(self) -> None:
        """Send all data written so far to the output without ending it. A failing job calls this, not `close`."""

    def close(self) -> None:
        self.target.close()


class DeflateWriter(Writer):
    """Writes a gzip or zlib stream, compressing its blocks in parallel through `backlog`."""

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
        """Submit the last block. The file is complete and closed only once the backlog has finished."""
        self._submit(self._pending, last=True)

    def _finish(self, block: bytes) -> None:
        gzip_trailer = struct.pack("<II", self._checksum, self._size & 0xFFFFFFFF)
        self.target.write(block + (gzip_trailer if self._is_gzip else struct.pack(">I", self._checksum)))
        self.target.close()
