"""Records to and from Python objects."""

import ctypes
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from tfrtool.kernel.reference.frames import framed
from tfrtool.kernel.reference.wire import Feature, Record, list_kind, read, read_all, write
from tfrtool.kernel.values import BYTES, FLOAT, HEADER, INT64, NONE, KernelError, Payload, Rows

_DTYPE_KINDS = {"f": FLOAT, "i": INT64, "u": INT64, "b": INT64, "O": NONE}


def to_dicts(frames: Rows, expected: int) -> list[Any]:
    """Each record in the shape of its JSON, but with `bytes`. A raw record is its payload."""
    result: list[Any] = []
    for record in read_all(frames, expected, raw=True):
        features = {name: feature.plain() for name, feature in sorted(record.features.items())}
        lists = {name: [step.plain() for step in steps] for name, steps in sorted(record.lists.items())}
        if record.type == Payload.SEQUENCE:
            result.append({"context": features, "feature_lists": lists})
        else:
            result.append(record.payload if record.type == Payload.RAW else features)
    return result


def to_bytes(rows: Rows) -> list[bytes]:
    return list(rows)


class _Builder:
    """Makes the Features of one name. `hint` is the kind to take where the values leave it open."""

    def __init__(self, row: int, name: str, hint: int) -> None:
        self.row, self.name, self.hint = row, name, hint

    def kernel_error(self, reason: str) -> KernelError:
        return KernelError(reason, self.row, self.name)

    def plain(self, value: Any) -> Any:
        if isinstance(value, list | tuple | int | float | bytes | str):
            return value
        if isinstance(value, bytearray):
            return bytes(value)
        if not hasattr(value, "tolist"):
            raise self.kernel_error("bad-value")
        if not self.hint and hasattr(getattr(value, "dtype", None), "kind"):
            self.hint = _DTYPE_KINDS.get(value.dtype.kind, BYTES)
        return value.tolist()

    def flatten(self, value: Any, depth: int = 0) -> list[Any]:
        if depth > 100:
            raise self.kernel_error("bad-value")
        value = self.plain(value)
        if isinstance(value, list | tuple):
            return [item for inner in value for item in self.flatten(inner, depth + 1)]
        return [value]

    def kind(self, values: list[Any]) -> int:
        if not all(isinstance(value, int | float | bytes | str) for value in values):
            raise self.kernel_error("bad-value")
        strings = sum(isinstance(value, bytes | str) for value in values)
        if 0 < strings < len(values):
            raise self.kernel_error("mixed-values")
        if strings or not values:
            return BYTES if strings else self.hint
        return FLOAT if self.hint == FLOAT or any(isinstance(value, float) for value in values) else INT64

    def stored(self, kind: int, value: Any) -> Any:
        try:
            if kind == BYTES:
                return value.encode() if isinstance(value, str) else bytes(value)
            if kind == FLOAT:
                return struct.unpack("I", ctypes.c_float(float(value)))[0]
            return struct.unpack("q", struct.pack("q", value))[0]
        except (UnicodeError, OverflowError, struct.error):
            raise self.kernel_error("bad-value" if kind == BYTES else "out-of-range") from None

    def features(self, steps: list[list[Any]]) -> list[Feature]:
        kind = self.kind([value for step in steps for value in step])
        return [Feature(kind, tuple(self.stored(kind, value) for value in step)) for step in steps]


def _record(item: Any, before: Record, row: int) -> Record:
    if not isinstance(item, dict):
        raise KernelError("bad-record", row)
    sections = item.keys() <= {"context", "feature_lists"} and all(isinstance(v, dict) for v in item.values())
    record = Record(Payload.SEQUENCE if item and sections else Payload.EXAMPLE)
    if record.type == Payload.EXAMPLE:
        item = {"context": item}
    feature_kinds = {name: feature.kind for name, feature in before.features.items()}
    list_kinds = {name: list_kind(steps) for name, steps in before.lists.items()}

    def entries(section: str, hints: dict[str, int]) -> Iterator[tuple[_Builder, Any]]:
        for name, value in item.get(section, {}).items():
            if not isinstance(name, str) or any("\ud800" <= letter <= "\udfff" for letter in name):
                raise KernelError("bad-name", row)
            if value is not None:
                yield _Builder(row, name, hints.get(name, NONE)), value

    for builder, value in entries("context", list_kinds | feature_kinds):
        (record.features[builder.name],) = builder.features([builder.flatten(value)])
    for builder, value in entries("feature_lists", feature_kinds | list_kinds):
        if not isinstance(steps := builder.plain(value), list | tuple):
            raise builder.kernel_error("bad-value")
        record.lists[builder.name] = builder.features([[] if s is None else builder.flatten(s) for s in steps])
    return record


def from_dicts(items: Iterable[Any], hints: Rows, expected: int) -> Rows:
    """Frames for what `to_dicts` gives, or the same with scalars, `str`, nested lists and NumPy values.

    `hints` has a frame for each item. A feature takes its kind there if it comes empty, and stays float if
    it comes as integers. None leaves a feature out.
    """
    return Rows.of(
        framed(
            item if isinstance(item, bytes) else write(_record(item, read(hints[row][HEADER:-4], expected), row)), row
        )
        for row, item in enumerate(items)
    )
