"""What is wrong at a place in a file: its kind, which is how it shows, and its cause."""

from __future__ import annotations

from tfrtool.errors import DataError, Location
from tfrtool.kernel.values import HEADER, MAX_RECORD, OVERHEAD
from tfrtool.records import diagnosis
from tfrtool.records.diagnosis import Evidence
from tfrtool.records.inflate import Fault, claimed_length

_FOREIGN = ("git-lfs-pointer", "text", "archive", "other-compression", "double-compression", "other-format")
_SYMPTOMS = {
    "not-tfrecord": "not a TFRecord file",
    "bad-length-crc": "the length fails its CRC",
    "bad-data-crc": "the data fails its CRC",
}


class Damage:
    """Bytes that hold no sound record. `size` grows while the scanner looks for their end."""

    def __init__(self, location: Location, kind: str, cause: str, message: str) -> None:
        self.location, self.kind, self.cause, self.message, self.size = location, kind, cause, message, 0

    def error(self) -> DataError:
        return DataError(self.location, self.message)


def _kind(e: Evidence, cause: str) -> str:
    if e.size is not None:
        return "truncated" if e.final and e.size > len(e.data) else "bad-data-crc"
    has_records = cause in ("bit-flip", "newline-conversion") or claimed_length(e.data[e.extent :]) is not None
    if cause in _FOREIGN or (e.is_first and not has_records and (len(e.data) >= HEADER or any(e.data[4:8]))):
        return "not-tfrecord"
    return "truncated" if len(e.data) < HEADER else "bad-length-crc"


def of_frames(location: Location, evidence: Evidence) -> Damage:
    if (length := (evidence.size or 0) - OVERHEAD) > MAX_RECORD:
        return Damage(location, "unreadable", "unknown", f"a record of {length:,} bytes is over the limit of 2 GiB")
    verdict = diagnosis.of_frames(evidence)
    kind = _kind(evidence, verdict.cause if verdict else "unknown")
    if kind == "not-tfrecord" and (not verdict or verdict.cause == "cut"):
        return Damage(location, kind, "unknown", f"{_SYMPTOMS[kind]}: it starts with no record header; check the path")
    if not verdict:
        advice = "--skip-errors reads past it, and `tfrtool repair` keeps the sound records"
        return Damage(location, kind, "unknown", f"{_SYMPTOMS[kind]}; {advice}")
    return Damage(
        location, kind, verdict.cause, f"{_SYMPTOMS[kind]}: {verdict.message}" if kind in _SYMPTOMS else verdict.message
    )


def of_stream(location: Location, fault: Fault, compression: str) -> Damage:
    kind = "truncated" if fault.reason == "cut" else "bad-compression"
    return Damage(location, kind, *diagnosis.of_stream(fault, compression))
