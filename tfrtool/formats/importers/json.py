"""JSON in two passes: the first finds which features are floats, so that `1` beside `1.5` is one too."""

from __future__ import annotations

import binascii
import struct
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Any

from tfrtool.errors import DataError, Error, Location
from tfrtool.features.coding import frame_of
from tfrtool.formats.importers import Importer, rounding_warning
from tfrtool.formats.importers.json_values import JsonValues
from tfrtool.formats.importers.proto_json import is_proto_json, payload_of
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.records.streams import Stream
from tfrtool.wording import listed

MAX_DEPTH = 100

_SPECIAL = ("NaN", "Infinity", "-Infinity")

Section = dict[str, list[Any]]


def _is_bytes(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {"base64"} and isinstance(value["base64"], str)


def _bytes(value: dict[str, str]) -> bytes:
    try:
        return b64decode(value["base64"], validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("a value of 'base64' is not base64") from None


def _leaves(name: str, items: list[Any]) -> list[Any]:
    for item in items:
        if item is None or (isinstance(item, list | dict) and not _is_bytes(item)):
            what = "a null" if item is None else "a list or an object too deep"
            raise ValueError(f"{name!r} has {what} among its values, which a feature can't hold")
    return [_bytes(item) if isinstance(item, dict) else item for item in items]


def _add(name: str, value: Any, features: Section, lists: Section, depth: int) -> None:
    """An object's keys, and those of a list of objects, follow its name after a slash."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested over the limit of {MAX_DEPTH} deep")
    items = value if isinstance(value, list) else [value]
    if value is None:
        return
    if items and all(isinstance(item, dict) and not _is_bytes(item) for item in items):
        for key in dict.fromkeys(key for item in items for key in item):
            inner = [item.get(key) for item in items] if isinstance(value, list) else value[key]
            _add(f"{name}/{key}", inner, features, lists, depth + 1)
    elif name in features or name in lists:
        raise ValueError(f"two features would be named {name!r}")
    elif any(isinstance(item, list) for item in items):
        lists[name] = _steps(name, items)
    else:
        features[name] = _leaves(name, items)


def _steps(name: str, steps: list[Any]) -> list[list[Any]]:
    return [_leaves(name, step if isinstance(step, list) else [] if step is None else [step]) for step in steps]


def _sections(value: Any) -> bytes | tuple[Section, Section | None]:
    """A payload, or the features and feature lists."""
    if isinstance(value, str) or _is_bytes(value):
        return value.encode() if isinstance(value, str) else _bytes(value)
    if not isinstance(value, dict):
        raise ValueError("a record must be an object, or a string for a raw one")
    if is_proto_json(value):
        return payload_of(value)
    features: Section = {}
    lists: Section = {}
    is_sequence = isinstance(value.get("feature_lists"), dict) and value.keys() <= {"context", "feature_lists"}
    is_sequence &= isinstance(value.get("context", {}), dict)
    for name, inner in (value.get("context", {}) if is_sequence else value).items():
        _add(name, inner, features, lists, 1)
    for name, steps in value["feature_lists"].items() if is_sequence else ():
        if steps is not None:
            lists[name] = _steps(name, steps if isinstance(steps, list) else [steps])
    return features, lists if lists or is_sequence else None


class JsonImporter(Importer):
    suffixes, rereads = (".json", ".jsonl", ".ndjson"), True

    def __init__(self, encoding: str | None) -> None:
        self.encoding = encoding
        self._sorts: dict[str, set[type | None]] = {}  # None stands for "NaN" and the infinities.
        self._is_studied = False

    def _records(self, stream: Stream, job: Job) -> Iterator[tuple[Location, Any]]:
        def skip(error: Error) -> None:
            if not job.options.skip_errors:
                raise error
            if not self._is_studied:
                job.skip(str(error))

        with stream.text(self.encoding) as file:
            for number, value in enumerate(JsonValues(file, stream.path).read(skip)):
                try:
                    yield Location(stream.path, number), _sections(value)
                except ValueError as error:
                    skip(DataError(Location(stream.path, number), str(error)))

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        for stream in streams:
            for _, record in self._records(stream, job):
                features, lists = ({}, None) if isinstance(record, bytes) else record
                steps = ((name, step) for name, steps in (lists or {}).items() for step in steps)
                for name, values in (*features.items(), *steps):
                    self._sorts.setdefault(name, set()).update(None if v in _SPECIAL else type(v) for v in values)
        self._is_studied = True
        if mixed := [
            repr(n) for n, sorts in self._sorts.items() if sorts & {str, bytes} and sorts & {int, float, bool}
        ]:
            job.warn(f"numbers in some records and text in others, which no parse spec can take: {listed(mixed)}")

    def _typed(self, name: str, values: list[Any], job: Job) -> Any:
        sorts = self._sorts.get(name, set())
        has_text = bool(sorts & {str, bytes})
        is_float = float in sorts or (None in sorts and not has_text)
        if not values:
            import numpy as np

            return np.zeros(0, "f4" if is_float else "S1" if has_text else "i8") if sorts else values
        if not is_float or any(isinstance(value, str | bytes) and value not in _SPECIAL for value in values):
            return values
        floats = list(map(float, values))
        for value in floats:
            if (
                abs(value) > 2**23
                and (abs(value) > 3.4028235e38 or abs(struct.unpack("f", struct.pack("f", value))[0] - value) >= 0.5)
                and abs(value) != float("inf")
            ):
                job.warn(f"{rounding_warning(name, value)}; write it as an integer or a string", ("rounding", name))
        return floats

    def _frame(self, place: Location, record: Any, job: Job) -> bytes:
        if not isinstance(record, bytes):
            features, lists = record
            record = {name: self._typed(name, values, job) for name, values in features.items()}
            if lists is not None:
                steps = {name: [self._typed(name, step, job) for step in steps] for name, steps in lists.items()}
                record = {"context": record, "feature_lists": steps}
        return frame_of(record, place)

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        frames, size = [], 0
        for place, record in self._records(stream, job):
            try:
                frames.append(self._frame(place, record, job))
            except (DataError, OverflowError) as error:
                failure = error if isinstance(error, DataError) else DataError(place, str(error))
                if not job.options.skip_errors:
                    raise failure from None
                job.skip(str(failure))
                continue
            if (size := size + len(frames[-1])) >= job.chunk_bytes // 8:
                yield Rows.of(frames)
                frames, size = [], 0
        yield Rows.of(frames)
