"""Describes a damaged range of a file: its kind (the symptom, such as a bad CRC), its likely cause, and a message."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrtool.containers.tfrecord.inflate import Fault, claimed_length
from tfrtool.errors import DataError, Location
from tfrtool.kernel.values import HEADER, MAX_RECORD, OVERHEAD
from tfrtool.storage.inputs import Input

if TYPE_CHECKING:
    from tfrtool.containers.tfrecord.diagnosis import Evidence

_FOREIGN = ("git-lfs-pointer", "text", "archive", "other-compression", "double-compression", "other-format")
_SYMPTOMS = {
    "not-tfrecord": "not a TFRecord file",
    "bad-length-crc": "the length fails its CRC",
    "bad-data-crc": "the data fails its CRC",
}


class Damage:
    """A range of bytes that holds no valid record.

    `kind` is the symptom, such as `bad-data-crc`, and `cause` is the diagnosis, such as `bit-flip`. `size` is the
    range's length in bytes, which keeps growing after the scanner yields the `Damage`, until the range's end is found.
    """

    def __init__(self, location: Location, kind: str, cause: str, message: str) -> None:
        self.location, self.kind, self.cause, self.message, self.size = location, kind, cause, message, 0
        # How many records are lost. A range of TFRecord bytes counts as one, since the true number is unknown.
        self.records = 1

    def error(self) -> DataError:
        return DataError(self.location, self.message)


def _kind(evidence: Evidence, cause: str) -> str:
    if evidence.size is not None:
        return "truncated" if evidence.final and evidence.size > len(evidence.data) else "bad-data-crc"
    has_records = (
        cause in ("bit-flip", "newline-conversion") or claimed_length(evidence.data[evidence.extent :]) is not None
    )
    may_be_cut_header = len(evidence.data) < HEADER and not any(evidence.data[4:8])
    if cause in _FOREIGN or (evidence.is_first and not has_records and not may_be_cut_header):
        return "not-tfrecord"
    return "truncated" if len(evidence.data) < HEADER else "bad-length-crc"


def frame_damage(location: Location, evidence: Evidence, in_archive: bool = False) -> Damage:
    """Describe uncompressed bytes that should be a frame and are not. `in_archive` says that the file is an archive."""
    from tfrtool.containers.tfrecord.diagnosis import diagnose_frames

    if in_archive and evidence.size is None:
        return Damage(location, "not-tfrecord", "archive", "these bytes of the archive are no records; unpack it first")
    if (length := (evidence.size or 0) - OVERHEAD) > MAX_RECORD:
        return Damage(location, "unreadable", "unknown", f"a record of {length:,} bytes is over the limit of 2 GiB")
    found = diagnose_frames(evidence)
    kind = _kind(evidence, found.cause if found else "unknown")
    if kind == "not-tfrecord" and (not found or found.cause == "cut"):
        return Damage(location, kind, "unknown", f"{_SYMPTOMS[kind]}: it starts with no record header; check the path")
    if not found:
        advice = "--skip-errors reads past it, and `tfrtool repair` keeps the sound records"
        return Damage(location, kind, "unknown", f"{_SYMPTOMS[kind]}; {advice}")
    message = f"{_SYMPTOMS[kind]}: {found.message}" if kind in _SYMPTOMS else found.message
    return Damage(location, kind, found.cause, message)


def stream_damage(location: Location, fault: Fault, compression: str) -> Damage:
    """Describe a compressed stream that is cut short, is corrupt, or has other bytes after its end."""
    from tfrtool.containers.tfrecord.diagnosis import diagnose_stream

    kind = "truncated" if fault.reason == "cut" else "bad-compression"
    return Damage(location, kind, *diagnose_stream(fault, compression))


def miscount(item: Input, records: int) -> Damage | None:
    """The loss of a file that has this many records in all, if its metadata states another number."""
    if not (fault := item.count_fault(records)):
        return None
    message = f"the file ends here: {fault}; copy the file again, or correct that count if you meant to change it"
    damage = Damage(Location(item.path, records), "metadata", "unknown", message)
    damage.records = max(0, (item.stated_records or 0) - records)
    return damage
