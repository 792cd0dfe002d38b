"""Why bytes that should be a record are not: a table of small recognisers.

Each looks at no more than the damaged range and a little past it, so that diagnosis stays linear.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfrtool import kernel
from tfrtool.kernel.values import HEADER, OVERHEAD
from tfrtool.records import foreign
from tfrtool.records.foreign import Verdict
from tfrtool.records.inflate import Fault, claimed_length, detect, opens_records
from tfrtool.wording import counted

# Past this, a CRC that seems to point at one bit is too likely to do so by chance.
LARGEST_MENDED = 1 << 22

# A job that fails ends its stream with the header of a record this long.
BROKEN_OFF = 0xDEAD

_REPAIR = "`tfrtool repair` keeps the sound records"
_ZEROS = Verdict("zero-filled", f"zeros stand where data should, as after a crash or an unfinished download; {_REPAIR}")
_NEWLINES = Verdict("newline-conversion", "LF was turned into CRLF in a transfer as text; copy it again as binary")


class Evidence(NamedTuple):
    data: memoryview  # From the start of the damage on: the frame that it claims to be, if the file has that much.
    extent: int  # How much of that is damaged.
    final: bool  # Whether `data` runs to the end of the file.
    path: str
    is_first: bool
    compression: str

    @property
    def size(self) -> int | None:
        """Of the frame, if its header is sound."""
        length = claimed_length(self.data)
        return None if length is None else length + OVERHEAD


def flipped_bit(data: memoryview) -> int | None:
    """The one bit that makes the first frame's header sound or, if that is, its data."""
    length = claimed_length(data)
    start, end = (0, HEADER) if length is None else (HEADER, length + OVERHEAD)
    if end > min(len(data), LARGEST_MENDED) or (bit := kernel.find_flip(data[start:end])) < 0:
        return None
    return 8 * start + bit


def _joined_to_compressed(e: Evidence) -> Verdict | None:
    if (inner := detect(bytes(e.data[:HEADER]))) == "none":
        return None
    if e.is_first and e.compression != "none":
        advice = "`gzip -dc FILE | tfrtool ...` reads it" if e.compression == "gzip" else "inflate it once"
        return Verdict("double-compression", f"it is compressed twice, {inner} inside {e.compression}; {advice}")
    if e.compression == "none" and opens_records(e.data[: 1 << 16], inner):
        return Verdict(
            "mixed-compression", f"a {inner} file is joined to a plain one here; `tfrtool repair` reads both"
        )
    return None


def _foreign(e: Evidence) -> Verdict | None:
    return foreign.recognise(bytes(e.data[:512]), e.path) if e.is_first and e.size is None else None


def _overlapping(e: Evidence) -> Verdict | None:
    is_stray_cr = e.extent == 1 and bytes(e.data[:2]) == b"\r\n"
    if e.extent < (e.size or HEADER) and not is_stray_cr and claimed_length(e.data[e.extent :]) is not None:
        what = f"it stops short, and sound frames resume after {counted(e.extent, 'byte')}"
        return Verdict("overlapping-writes", f"{what}, as when two processes share a writer; {_REPAIR}")
    return None


def _one_bit(e: Evidence) -> Verdict | None:
    if (bit := flipped_bit(e.data)) is None:
        return None
    return Verdict(
        "bit-flip", f"one bit is flipped, in the record's byte {bit // 8}; `tfrtool repair --fix-bits` corrects it"
    )


def _has_only_crlf(data: bytes) -> bool:
    """In binary data, one LF in 256 follows a CR."""
    return data.count(b"\n") == data.count(b"\r\n") >= 3


def _newlines(e: Evidence) -> Verdict | None:
    data = bytes(e.data[: 2 * (e.size or HEADER)])
    restored = data.replace(b"\r\n", b"\n")
    if len(restored) == len(data):
        return None
    if e.size is None:
        return _NEWLINES if claimed_length(restored) is not None else None
    is_sound = len(kernel.scan(restored[: e.size], True)) > 1
    return _NEWLINES if is_sound or (e.extent > e.size and _has_only_crlf(data[: e.size])) else None


def _zeros(e: Evidence) -> Verdict | None:
    """A payload may hold zeros of its own, so they count there only in a run as long as a disk's sector."""
    if e.size is None:
        data = bytes(e.data[: min(e.extent, 2 * HEADER)])
        return _ZEROS if data[8:HEADER] == bytes(4) or (len(data) > 1 and not any(data)) else None
    data = bytes(e.data[: e.size])
    return _ZEROS if len(data) == e.size and (data.endswith(bytes(4)) or bytes(512) in data) else None


def _cut(e: Evidence) -> Verdict | None:
    if not e.final or len(e.data) >= (e.size or HEADER):
        return None
    if (len(e.data), e.size) == (HEADER, BROKEN_OFF + OVERHEAD):
        return Verdict("cut", "the stream is cut short, as the command that wrote it failed; see that one's error")
    missing = counted((e.size or OVERHEAD) - len(e.data), "byte")
    what = f"{'' if e.size else 'at least '}{missing} of this record missing"
    return Verdict("cut", f"the file is cut short, with {what}; copy it again, or {_REPAIR}")


_RECOGNISERS: tuple[Callable[[Evidence], Verdict | None], ...] = (
    _joined_to_compressed,
    _overlapping,
    _one_bit,
    _foreign,
    _newlines,
    _zeros,
    _cut,
)


def of_frames(evidence: Evidence) -> Verdict | None:
    return next(filter(None, (recognise(evidence) for recognise in _RECOGNISERS)), None)


def of_stream(fault: Fault, compression: str) -> Verdict:
    """The evidence is what follows a whole stream, or the last of a broken one."""
    if fault.reason == "trailing":
        head = fault.evidence[:HEADER]
        if claimed_length(head) is not None or detect(head) != "none":
            other = "plain" if detect(head) == "none" else detect(head)
            return Verdict(
                "mixed-compression",
                f"a {other} file is joined to a {compression} one here; `tfrtool repair` reads both",
            )
        what = f"other bytes follow the end of the {compression} stream"
        return (
            Verdict("unknown", f"{what}; {_REPAIR}")
            if any(head)
            else Verdict(_ZEROS.cause, f"{what}: {_ZEROS.message}")
        )
    what = f"the {compression} stream is damaged" + f" ({fault.detail})" * bool(fault.detail)
    if _has_only_crlf(fault.evidence):
        return Verdict(_NEWLINES.cause, f"{what}: {_NEWLINES.message}")
    if bytes(512) in fault.evidence and (fault.reason != "cut" or fault.evidence.endswith(bytes(512))):
        return Verdict(_ZEROS.cause, f"{what}: {_ZEROS.message}")
    if fault.reason == "cut":
        return Verdict("cut", f"the {compression} stream is cut short; copy the file again, or {_REPAIR}")
    return Verdict("unknown", f"{what}; {_REPAIR}")
