"""Imports JSON and JSON Lines, with one record for each object.

The input is read twice. The first pass finds the features that have a float in any record, so that the second can store
all their values as floats, even those written as `1`.
"""

from __future__ import annotations

import binascii
from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import Any

from tfrtool.errors import DataError, Error, Location
from tfrtool.features.coding import frame_of
from tfrtool.features.narrowing import Warn
from tfrtool.formats.importers import Importer
from tfrtool.formats.importers.json_values import JsonValues
from tfrtool.formats.importers.proto_json import is_proto_json, payload_of
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.records.streams import Stream
from tfrtool.wording import listed

MAX_DEPTH = 100

_NON_FINITE = ("NaN", "Infinity", "-Infinity")

Section = dict[str, list[Any]]  # The values of each feature, or the steps of each feature list, by name.


def _is_base64(value: Any) -> bool:
    """Return whether the value has the form `{"base64": "..."}`, which stands for bytes."""
    return isinstance(value, dict) and value.keys() == {"base64"} and isinstance(value["base64"], str)


def _decode_base64(value: dict[str, str]) -> bytes:
    try:
        return b64decode(value["base64"], validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("a value of 'base64' is not base64") from None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _feature_values(name: str, items: list[Any]) -> list[Any]:
    """Return JSON items as a feature's values, with base64 decoded. Raise ValueError for nulls and nested items."""
    for item in items:
        if item is None or (isinstance(item, list | dict) and not _is_base64(item)):
            what = "a null" if item is None else "a nested list or object"
            raise ValueError(f"{name!r} has {what} among its values, which a feature can't hold")
    return [_decode_base64(item) if isinstance(item, dict) else item for item in items]


def _add_features(name: str, value: Any, features: Section, lists: Section, depth: int) -> None:
    """Add a JSON value to `features` under `name`, or to `lists` (the feature lists) if it is a list of lists.

    An object, or a list of objects, is flattened into a feature for each key, named `name/key`. A null adds nothing.
    """
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested over the limit of {MAX_DEPTH} deep")
    items = _as_list(value)
    if value is None:
        return
    if items and all(isinstance(item, dict) and not _is_base64(item) for item in items):
        for key in dict.fromkeys(key for item in items for key in item):
            inner = [item.get(key) for item in items] if isinstance(value, list) else value[key]
            _add_features(f"{name}/{key}", inner, features, lists, depth + 1)
    elif name in features or name in lists:
        raise ValueError(f"two features would be named {name!r}")
    elif any(isinstance(item, list) for item in items):
        lists[name] = _steps(name, items)
    else:
        features[name] = _feature_values(name, items)


def _steps(name: str, steps: list[Any]) -> list[list[Any]]:
    return [_feature_values(name, [] if step is None else _as_list(step)) for step in steps]


def _parse_record(value: Any, warn: Warn) -> bytes | tuple[Section, Section | None]:
    """Convert one JSON value to a record, or raise ValueError.

    A string, a base64 object or protobuf's JSON form gives a finished payload. Any other object gives a pair of its
    features and its feature lists, where the second is None for an Example.
    """
    if isinstance(value, str) or _is_base64(value):
        return value.encode() if isinstance(value, str) else _decode_base64(value)
    if not isinstance(value, dict):
        raise ValueError("a record must be an object, or a string for a raw one")
    if is_proto_json(value):
        return payload_of(value, warn)
    features: Section = {}
    lists: Section = {}
    is_sequence = isinstance(value.get("feature_lists"), dict) and value.keys() <= {"context", "feature_lists"}
    is_sequence &= isinstance(value.get("context", {}), dict)
    for name, inner in (value.get("context", {}) if is_sequence else value).items():
        _add_features(name, inner, features, lists, 1)
    if is_sequence:
        for name, steps in value["feature_lists"].items():
            if steps is not None:
                lists[name] = _steps(name, _as_list(steps))
    return features, lists if lists or is_sequence else None


class JsonImporter(Importer):
    suffixes, rereads = (".json", ".jsonl", ".ndjson"), True

    def __init__(self, encoding: str | None) -> None:
        self.encoding = encoding
        # The Python types seen among each feature's values. None stands for "NaN", "Infinity" and "-Infinity".
        self._value_types: dict[str, set[type | None]] = {}
        self._is_studied = False

    def _records(self, stream: Stream, job: Job) -> Iterator[tuple[Location, Any]]:
        """Yield the location and parsed form of each record in the file.

        With --skip-errors, bad records are left out. They are counted as skipped in the first pass only.
        """

        def skip(error: Error) -> None:
            if not job.options.skip_errors:
                raise error
            if not self._is_studied:
                job.skip(str(error))

        with stream.text(self.encoding) as file:
            for number, value in enumerate(JsonValues(file, stream.path).read(skip)):
                try:
                    yield Location(stream.path, number), _parse_record(value, job.warn)
                except ValueError as error:
                    skip(DataError(Location(stream.path, number), str(error)))

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        for stream in streams:
            for _, record in self._records(stream, job):
                features, lists = ({}, None) if isinstance(record, bytes) else record
                steps = ((name, step) for name, steps in (lists or {}).items() for step in steps)
                for name, values in (*features.items(), *steps):
                    self._value_types.setdefault(name, set()).update(
                        None if v in _NON_FINITE else type(v) for v in values
                    )
        self._is_studied = True
        if mixed := [
            repr(n) for n, types in self._value_types.items() if types & {str, bytes} and types & {int, float, bool}
        ]:
            job.warn(
                f"features with numbers in some records and text in others, "
                f"which no parse spec can read: {listed(mixed)}"
            )

    def _with_feature_kind(self, name: str, values: list[Any]) -> Any:
        """Convert one record's values to the kind that the first pass found for the feature.

        Integers become floats in a float feature. An empty list becomes an empty NumPy array, whose type tells the
        encoder the kind.
        """
        types = self._value_types.get(name, set())
        has_text = bool(types & {str, bytes})
        is_float = float in types or (None in types and not has_text)
        if not values and types:
            import numpy as np

            if is_float:
                return np.zeros(0, "f4")
            return np.zeros(0, "S1" if has_text else "i8")
        if not is_float or any(isinstance(value, str | bytes) and value not in _NON_FINITE for value in values):
            return values
        return list(map(float, values))

    def _frame(self, location: Location, record: Any, job: Job) -> bytes:
        if not isinstance(record, bytes):
            features, lists = record
            record = {name: self._with_feature_kind(name, values) for name, values in features.items()}
            if lists is not None:
                steps = {name: [self._with_feature_kind(name, step) for step in steps] for name, steps in lists.items()}
                record = {"context": record, "feature_lists": steps}
        return frame_of(record, location, job.warn)

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        frames, size = [], 0
        for location, record in self._records(stream, job):
            try:
                frames.append(self._frame(location, record, job))
            except (DataError, OverflowError) as error:
                failure = error if isinstance(error, DataError) else DataError(location, str(error))
                if not job.options.skip_errors:
                    raise failure from None
                job.skip(str(failure))
                continue
            if (size := size + len(frames[-1])) >= job.chunk_bytes // 8:
                yield Rows.of(frames)
                frames, size = [], 0
        yield Rows.of(frames)
