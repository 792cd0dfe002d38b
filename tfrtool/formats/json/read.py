"""Imports JSON and JSON Lines, with one record for each object.

The input is read twice. The first pass finds each feature's kind, so that the second can store all values of a float
feature as floats, even those written as `1`.
"""

from __future__ import annotations

import binascii
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from tfrtool.containers.streams import Stream
from tfrtool.engine.sources.importer import Importer
from tfrtool.errors import DataError, Error, Location
from tfrtool.features.columns import frame_of
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.formats.json.documents import doubt_about, rows_in
from tfrtool.formats.json.proto_json import is_proto_json, payload_of
from tfrtool.formats.json.values import EmptyList, JsonValues, WrittenFloat, is_base64
from tfrtool.job import Job
from tfrtool.kernel.values import Rows
from tfrtool.storage.names import extension
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.given_types import DTYPES, given_type, given_values, parse_type, require_known, rounding_for

MAX_DEPTH = 100

_NON_FINITE = ("NaN", "Infinity", "-Infinity")

Section = dict[str, list[Any]]  # The values of each feature, or the steps of each feature list, by name.


def _decode_base64(value: dict[str, str]) -> bytes:
    try:
        return b64decode(value["base64"], validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("a value of 'base64' is not base64") from None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _feature_values(name: str, items: list[Any]) -> list[Any]:
    """Return JSON items as a feature's values, with base64 decoded. Raise ValueError for nulls and nested items."""
    if not items:
        return items  # It may be an EmptyList.
    for item in items:
        if item is None or (isinstance(item, list | dict) and not is_base64(item)):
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
    if items and all(isinstance(item, dict) and not is_base64(item) for item in items):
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


def _is_sequence(value: dict[str, Any]) -> bool:
    """Whether an object has the form in which `cat` prints a SequenceExample."""
    has_sections = isinstance(value.get("feature_lists"), dict) and isinstance(value.get("context", {}), dict)
    return has_sections and value.keys() <= {"context", "feature_lists"}


def _parse_record(value: Any, rounding: Rounding) -> bytes | tuple[Section, Section | None]:
    """Convert one JSON value to a record, or raise ValueError.

    A string, a base64 object or protobuf's JSON form gives a finished payload. Any other object gives a pair of its
    features and its feature lists, where the second is None for an Example.
    """
    if isinstance(value, str) or is_base64(value):
        return value.encode() if isinstance(value, str) else _decode_base64(value)
    if isinstance(value, list):
        raise ValueError(
            'a record must be an object, and a list has no names for its values; in pandas, use orient="records"'
        )
    if not isinstance(value, dict):
        raise ValueError("a record must be an object, or a string for a raw one")
    if is_proto_json(value):
        return payload_of(value, rounding)
    features: Section = {}
    lists: Section = {}
    is_sequence = _is_sequence(value)
    for name, inner in (value.get("context", {}) if is_sequence else value).items():
        _add_features(name, inner, features, lists, 1)
    if is_sequence:
        for name, steps in value["feature_lists"].items():
            if steps is not None:
                lists[name] = _steps(name, _as_list(steps))
    return features, lists if lists or is_sequence else None


def _is_mixed(types: set[type | None]) -> bool:
    return bool(types & {str, bytes} and types & {int, float, WrittenFloat, bool})


def _kind_of(types: set[type | None]) -> str | None:
    """The kind for a feature whose values have these types. None among them stands for "NaN" and the infinities."""
    if types & {str, bytes}:
        return "bytes"
    if types & {float, WrittenFloat, None}:
        return "float"
    return "int64" if types else None


class JsonImporter(Importer):
    rereads = True

    def __init__(self, encoding: str | None, types: Mapping[str, str]) -> None:
        self.encoding, self.types = (
            encoding,
            {name: parse_type(text, allows_times=False) for name, text in types.items()},
        )
        self.studies_types = any(given in DTYPES for given in self.types.values())
        self._dtype_features: dict[str, FeatureType] = {}
        self._kinds: dict[tuple[str, bool], str | None] = {}  # By name, and whether it is a feature list.
        self._is_studied = False

    def _rows_of(self, path: str, job: Job, document: dict[str, Any]) -> list[Any]:
        """The objects that become records, for a file that is one object. The name .jsonl says that it is a record."""
        if is_proto_json(document) or _is_sequence(document):
            return [document]
        try:
            rows = rows_in(document)
        except ValueError as error:
            raise Error(f"{path}: {error}") from None
        if extension(path) in (".jsonl", ".ndjson"):
            doubt = "it looks like a table; to read its rows, name the file .json" if rows else None
        elif rows is not None:
            return rows
        elif (doubt := doubt_about(document)) and extension(path) == ".json":
            raise Error(f"{path} is one object, and {doubt}; to read it as one record, name the file .jsonl")
        if doubt and not self._is_studied:
            job.note(f"{path} is read as one record, but {doubt}")
        return [document]

    def _records(self, stream: Stream, job: Job) -> Iterator[tuple[Location, Any]]:
        """Yield the location and parsed form of each record in the file.

        With --skip-errors, bad records are left out. They are counted as skipped in the first pass only.
        """

        def skip(error: Error) -> None:
            if not job.options.skip_errors:
                raise error
            if not self._is_studied:
                job.skip(str(error))

        rounding = rounding_for(self.types, job)
        with stream.text(self.encoding) as file:
            values = JsonValues(file, stream.path, bool(self.types))
            for number, value in enumerate(values.read(skip, partial(self._rows_of, stream.path, job))):
                try:
                    yield Location(stream.path, number), _parse_record(value, rounding)
                except ValueError as error:
                    skip(DataError(Location(stream.path, number), str(error)))
                except NumberError as error:
                    raise DataError(Location(stream.path, number), error.message) from None

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        seen: dict[tuple[str, bool], set[type | None]] = {}
        # For each feature that is given a dtype, how many records have it at each depth of lists.
        depths = {name: Counter[int]() for name, given in self.types.items() if given in DTYPES}
        records = 0
        spellings: dict[str, tuple[set[str], str]] = {}
        for stream in streams:
            names: set[str] = set()
            for location, record in self._records(stream, job):
                features, lists = (Section(), None) if isinstance(record, bytes) else record
                records += 1
                names.update(features, lists or ())
                for name, counts in depths.items():
                    if name in features:
                        counts[0 if len(features[name]) == 1 else 1] += 1
                    if name in (lists or ()):
                        counts[2] += 1
                for name, values in features.items():
                    self._see(seen.setdefault((name, False), set()), name, values, location)
                for name, steps in (lists or {}).items():
                    self._see(seen.setdefault((name, True), set()), name, chain.from_iterable(steps), location)
            self._check_spellings(names, stream.path, spellings)
        self._is_studied = True
        require_known(self.types, {name for name, _ in seen}, "feature")
        self._kinds = {key: self.types.get(key[0]) or _kind_of(types) for key, types in seen.items()}
        for name, counts in depths.items():
            if 2 in counts and len(counts) > 1:
                raise Error(f"{name!r} is both a feature and a feature list, so it can't be {self.types[name]}")
            if counts:
                self._dtype_features[name] = given_type(self.types[name], max(counts), counts.total() < records)

    def _check_spellings(self, names: set[str], path: str, spellings: dict[str, tuple[set[str], str]]) -> None:
        """Fail if a file has `ID` in place of an earlier file's `id`, unless `types` names one of them.

        `spellings` has, for each name without case and spaces, its forms in the first file that had it, and that file.
        """
        own: dict[str, set[str]] = {}
        for name in sorted(names):
            own.setdefault(name.strip().casefold(), set()).add(name)
        for folded, forms in own.items():
            earlier, earlier_path = spellings.setdefault(folded, (forms, path))
            if forms.isdisjoint(earlier) and self.types.keys().isdisjoint(forms | earlier):
                raise Error(
                    f"{path} has {min(forms)!r} where {earlier_path} has {min(earlier)!r}; spell them alike or, if "
                    "they are two features, name one of them in `from-json --types`"
                )

    def feature_types(self) -> Types:
        return self._dtype_features

    def _see(self, types: set[type | None], name: str, values: Iterable[Any], location: Location) -> None:
        """Add the types of one record's values to those of their feature, unless numbers and text would be mixed."""
        found = {None if value in _NON_FINITE else type(value) for value in values}
        if found <= types or name in self.types or _is_mixed(found):  # A mixed list is an error of its record alone.
            return
        types |= found
        if _is_mixed(types):
            raise DataError(
                location,
                f"{name!r} has numbers in some records and text in others, and a feature has one kind; "
                f"choose it with `from-json --types {name}=bytes`, =int64 or =float",
            )

    def _with_feature_kind(self, name: str, is_list: bool, values: list[Any]) -> Any:
        """Convert one record's values to the kind of their feature.

        Integers become floats in a float feature. An empty list becomes an empty NumPy array, whose type tells the
        encoder the kind.
        """
        kind = self._kinds.get((name, is_list))
        if kind is None and isinstance(values, EmptyList):
            kind = values.kind
        if not values and kind and kind not in DTYPES:
            import numpy as np

            return np.zeros(0, {"float": "f4", "bytes": "S1", "int64": "i8"}[kind])
        if name in self.types:
            return given_values(name, values, self.types[name])
        if kind != "float" or any(isinstance(value, str | bytes) and value not in _NON_FINITE for value in values):
            return values
        return list(map(float, values))

    def _frame(self, location: Location, record: Any, rounding: Rounding) -> bytes:
        if not isinstance(record, bytes):
            features, lists = record
            record = {name: self._with_feature_kind(name, False, values) for name, values in features.items()}
            if lists is not None:
                steps = {name: [self._with_feature_kind(name, True, step) for step in lists[name]] for name in lists}
                record = {"context": record, "feature_lists": steps}
        return frame_of(record, location, rounding)

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        frames, size, rounding = [], 0, rounding_for(self.types, job)
        for location, record in self._records(stream, job):
            try:
                frames.append(self._frame(location, record, rounding))
            except (DataError, OverflowError, ValueError) as error:
                failure = error if isinstance(error, DataError) else DataError(location, str(error))
                if not job.options.skip_errors or (failure is error and not failure.skippable):
                    raise failure from None
                job.skip(str(failure))
                continue
            if (size := size + len(frames[-1])) >= job.chunk_bytes // 8:
                yield Rows.of(frames)
                frames, size = [], 0
        yield Rows.of(frames)
