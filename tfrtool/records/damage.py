"""What is wrong at a place in a file, in words."""

from __future__ import annotations

from tfrtool.errors import DataError, Place
from tfrtool.kernel.values import HEADER, MAX_RECORD, OVERHEAD
from tfrtool.records.inflate import Fault, claimed_length
from tfrtool.wording import counted


class Damage:
    """Bytes that hold no sound record. `size` grows while the scanner looks for their end."""

    def __init__(self, place: Place, kind: str, message: str, size: int = 0) -> None:
        self.place, self.kind, self.message, self.size = place, kind, message, size

    def error(self) -> DataError:
        return DataError(self.place, self.message)


def of_frames(place: Place, data: memoryview, final: bool) -> Damage:
    """`data` starts where a frame should, and if `final` it runs to the end of the file."""
    length = claimed_length(data)
    if length is None and place.offset == 0 and (len(data) >= HEADER or any(data[4:8])):
        return Damage(place, "not-tfrecord", "not a TFRecord file: it starts with no record header")
    if len(data) < HEADER:
        return Damage(place, "truncated", "the file is cut short, inside a record's header; copy it again")
    if length is None:
        return Damage(place, "bad-length-crc", "the length fails its CRC; --skip-errors reads past it")
    if length > MAX_RECORD:
        return Damage(place, "unreadable", f"a record of {length:,} bytes is over the limit of 2 GiB")
    if final and length + OVERHEAD > len(data):
        missing = counted(length + OVERHEAD - len(data), "byte")
        return Damage(place, "truncated", f"the file is cut short, {missing} before this record's end; copy it again")
    return Damage(place, "bad-data-crc", "the data fails its CRC; --skip-errors reads past it")


def of_stream(place: Place, fault: Fault, compression: str) -> Damage:
    if fault.reason == "cut":
        return Damage(place, "truncated", f"the {compression} stream is cut short; copy the file again")
    if fault.reason == "trailing":
        return Damage(place, "bad-compression", f"other bytes follow the end of the {compression} stream")
    return Damage(place, "bad-compression", f"the {compression} stream is damaged ({fault.detail})")
