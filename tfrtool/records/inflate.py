"""The uncompressed bytes of an input, in segments that end where its compression is damaged."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from tfrtool import kernel
from tfrtool.job.threads import PrefetchIterator, stop_if_abandoned
from tfrtool.kernel.values import GOOD, HEADER, Buffer
from tfrtool.records import snappy
from tfrtool.records.reader import Reader

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_MAGIC = {"gzip": rb"\x1f\x8b\x08", "zlib": rb"\x78[\x01\x5e\x9c\xda]"}
_FIRST_PIECE, _PIECE, _MOST_OUT = 1 << 12, 1 << 17, 1 << 20


def claimed_length(head: Buffer) -> int | None:
    """The length in a frame's header, if its CRC holds."""
    if len(head) >= HEADER and kernel.masked_crc(head[:8]) == int.from_bytes(head[8:HEADER], "little"):
        return int.from_bytes(head[:8], "little")
    return None


def detect(head: bytes) -> str:
    """The compression of a stream, from its first twelve bytes. A length can look like either magic."""
    if claimed_length(head) is not None or len(head) < 2:
        return "none"
    if b"\x1f\x8b\x08".startswith(head[:3]):
        return "gzip"
    is_zlib = head[0] & 0x8F == 8 and not head[1] & 0x20 and (head[0] << 8 | head[1]) % 31 == 0
    is_length_or_text = head[3:8] == bytes(5) or re.fullmatch(rb"[\t\r\n -~]*", head)
    return "zlib" if is_zlib and not is_length_or_text else "snappy" if snappy.block_sizes(head) else "none"


class Fault(NamedTuple):
    """Why a compressed stream ends: `cut`, `corrupt`, or `trailing` bytes.

    `evidence` is the start of those, or else the last compressed bytes that were read.
    """

    reason: str
    detail: str = ""
    evidence: bytes = b""


class Segment:
    """Bytes that follow each other without a gap. `fault` is known once `readinto` has given 0."""

    def __init__(self, reader: Reader, compression: str) -> None:
        self.reader, self.compression = reader, compression
        self.fault: Fault | None = None
        self._met: Fault | None = None  # By inflating, which may be far ahead of reading.
        self._ready = memoryview(b"")
        self._pieces = self._blocks() if compression == "snappy" else self._members()
        self._ahead: PrefetchIterator[bytes] | None = None

    def inflate_ahead(self) -> None:
        """Give inflating a thread of its own, for a file that is large enough."""
        if self.compression != "none" and (self.reader.input.size or 0) - self.reader.position > 8 * _PIECE:
            self._ahead = PrefetchIterator(self._pieces, 3)
            self._pieces = (piece for piece in self._ahead)

    def close(self) -> None:
        if self._ahead:
            self._ahead.close()

    def readinto(self, view: memoryview) -> int:
        if self.compression == "none":
            return self.reader.readinto(view)
        self._ready = self._ready or memoryview(next(self._pieces, b""))
        if not self._ready:
            self.fault = self._met
        count = min(len(view), len(self._ready))
        view[:count], self._ready = self._ready[:count], self._ready[count:]
        return count

    def hand_back(self, data: Buffer) -> None:
        """End here: the data, which was read from a plain segment, is another one."""
        self.reader.unread(data)
        self.fault = Fault("trailing", evidence=bytes(data[:HEADER]))

    def is_stalled(self) -> bool:
        return not self._ready and self.reader.is_stalled()

    def _blocks(self) -> Generator[bytes]:
        reason = yield from snappy.blocks(self.reader)
        self._met = Fault(reason) if reason else None

    def _members(self) -> Generator[bytes]:
        while True:
            self.reader.input.members += 1
            self._met = yield from _Member(self.reader, self.compression).inflate()
            if self._met or not (head := self.reader.peek(HEADER)):
                return
            if detect(head) != self.compression:
                self._met = Fault("trailing", evidence=self.reader.peek(512))
                return


class _Member:
    """One gzip member or zlib stream.

    An inflate call that fails gives none of its output. zlib-ng can copy its state beforehand and replay the
    call up to the damage; isal, which is faster, can't. So isal goes first wherever we can start over.
    """

    def __init__(self, reader: Reader, compression: str) -> None:
        self.reader, self.compression = reader, compression
        self.start, self.given = reader.position, 0
        self.recent: deque[memoryview] = deque(maxlen=3)

    def inflate(self) -> Generator[bytes, None, Fault | None]:
        head = self.reader.peek(_FIRST_PIECE) if self.reader.seekable else b""
        is_quick = len(head) > 3 and (self.compression != "gzip" or _suits_isal(head))
        fault = yield from self._attempt(careful=not is_quick)
        if fault and is_quick and (fault.reason == "corrupt" or not self.given):
            self.reader.seek(self.start)
            self.recent.clear()
            fault = yield from self._attempt(careful=True)
        if fault:  # Inflating may have run on into the next member, so the search for one starts further back.
            fault = fault._replace(evidence=b"".join(self.recent))
            self.reader.unread(fault.evidence[1:])
        return fault

    def _attempt(self, careful: bool) -> Generator[bytes, None, Fault | None]:
        state, failure = _inflater(self.compression, careful)
        made, size = 0, _FIRST_PIECE
        data: Buffer = b""
        out, fault = b"", None
        while not state.eof and not fault:
            if not data and len(out) < _MOST_OUT:
                if not (data := self.reader.read(size)):
                    return Fault("cut")
                size = min(4 * size, _PIECE)  # Small at first, as members may be small too.
                self.recent.append(data)
            before = careful and state.copy()
            try:
                out = state.decompress(data, _MOST_OUT)
                data = state.unconsumed_tail if careful else b""  # isal keeps what it has not used yet.
            except failure as error:
                fault = Fault("corrupt", str(error).rpartition(": ")[2])
                out = _up_to_damage(before, data, failure) if before else b""
            if fresh := out[max(0, self.given - made) :]:
                self.given += len(fresh)
                yield fresh
            made += len(out)
        if not fault:
            self.reader.unread(state.unused_data)
        return fault


def _suits_isal(head: bytes) -> bool:
    """It forgets a gzip header's flags between calls, so the header must end in `head`. It ignores reserved flags."""
    flags = head[3]
    texts_at = 12 + int.from_bytes(head[10:12], "little") if flags & 4 else 10
    texts = (flags & 24).bit_count()  # A name and a comment, each ending in a zero. A CRC of two bytes may follow.
    return flags < 32 and texts_at + 2 <= len(head) and head[texts_at:-2].count(0) >= texts


def _inflater(compression: str, careful: bool) -> tuple[Any, Any]:
    """A state, and the error that it raises. This one of isal's two takes the GIL only once in a call."""
    if careful:
        from zlib_ng import zlib_ng

        return zlib_ng.decompressobj(_WINDOW_BITS[compression]), zlib_ng.error
    from isal import igzip_lib as isal

    return isal.IgzipDecompressor(isal.DECOMP_GZIP if compression == "gzip" else isal.DECOMP_ZLIB), isal.IsalError


def _up_to_damage(state: Any, data: Buffer, error: type[Exception]) -> bytes:
    out, step = [], len(data)
    while step and data:
        before = state.copy()
        try:
            out.append(state.decompress(data[:step]))
            data = data[step:]
        except error:
            state, step = before, step // 2
    try:  # The last byte may hold the end of the data as well as the damage.
        while more := state.decompress(data[:1], 1):
            out.append(more)
            data = state.unconsumed_tail
    except error:
        pass
    return b"".join(out)


def opens_records(data: memoryview, compression: str) -> bool:
    from zlib_ng import zlib_ng

    if compression not in _WINDOW_BITS:
        return False
    state = zlib_ng.decompressobj(_WINDOW_BITS[compression])
    try:
        if claimed_length(out := state.decompress(data, HEADER)) is not None:
            return True
        out += state.decompress(state.unconsumed_tail, 1 << 18)  # A member may start inside a record.
    except zlib_ng.error:  # type: ignore[misc]
        return False
    return any(verdict == GOOD for verdict, _, _ in kernel.salvage(out, True, True))


def _find_member(reader: Reader, compression: str) -> bool:
    trial = 1 << 16
    while data := reader.peek(_PIECE + trial):
        stop_if_abandoned()
        matches = (m.start() for m in re.finditer(_MAGIC[compression], data) if m.start() < _PIECE)
        start = next((at for at in matches if opens_records(memoryview(data)[at : at + trial], compression)), None)
        reader.read(_PIECE if start is None else start)
        if start is not None:
            return True
    return False


def segments(reader: Reader) -> Iterator[Segment]:
    """The next segment is looked for only when it is asked for, once the one before has ended."""
    compression = reader.input.compression = detect(reader.peek(HEADER))
    reader.input.members = 0
    while True:
        yield (segment := Segment(reader, compression))
        if not segment.fault:
            return
        head = segment.fault.evidence[:HEADER]
        if segment.fault.reason == "trailing" and (claimed_length(head) is not None or detect(head) != "none"):
            compression = detect(head)
        elif compression not in _MAGIC or not _find_member(reader, compression):
            return
