"""Formats records as JSON Lines."""

import json
import math
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from tfrtool.kernel.reference.wire import Feature, Record, read_all
from tfrtool.kernel.values import KIND_NAMES, PROTO, UNWRAPPED, Payload, Rows, Trait, is_utf8


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def json_value(value: int | float | bytes, base64: bool = False) -> Any:
    """Convert one feature value to an object that JSON can represent.

    Bytes become text if they are UTF-8, and `{"base64": ...}` otherwise. With `base64`, bytes always become a base64
    string. NaN and the infinities become strings.
    """
    if isinstance(value, bytes):
        if base64:
            return b64encode(value).decode()
        return value.decode() if is_utf8(value) else {"base64": b64encode(value).decode()}
    if isinstance(value, int):
        return value
    import numpy

    # NumPy prints the shortest digits that identify a float32. A Python float made from them prints the same digits.
    return float(str(numpy.float32(value))) if math.isfinite(value) else json.dumps(value)


def _sections(record: Record, feature: Callable[[Feature], Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Apply the function `feature` to each feature and each step. Return the features and the feature lists."""
    features = {name: feature(value) for name, value in record.features.items()}
    return features, {name: list(map(feature, steps)) for name, steps in record.lists.items()}


def _plain(record: Record, unwrap: bool) -> Any:
    """Convert a record to tfrtool's JSON form. With `unwrap`, a single value is given without a list around it."""

    def feature(feature: Feature) -> Any:
        values = [json_value(value) for value in feature.plain()]
        return values[0] if unwrap and len(values) == 1 else values

    features, lists = _sections(record, feature)
    return {"context": features, "feature_lists": lists} if record.type == Payload.SEQUENCE else features


def _proto(record: Record) -> Any:
    """Convert a record to protobuf's standard JSON mapping."""

    def unless_empty(field: str, value: Any) -> dict[str, Any]:
        return {field: value} if value else {}

    def feature(feature: Feature) -> Any:
        values = [str(v) if isinstance(v, int) else json_value(v, base64=True) for v in feature.plain()]
        return {f"{KIND_NAMES[feature.kind]}List": unless_empty("value", values)} if feature.kind else {}

    features, lists = _sections(record, feature)
    message = {}
    if record.traits & Trait.CONTEXT:
        message["context" if record.type == Payload.SEQUENCE else "features"] = unless_empty("feature", features)
    if record.traits & Trait.LISTS:
        steps = {name: unless_empty("feature", value) for name, value in lists.items()}
        message["featureLists"] = unless_empty("featureList", steps)
    return message


def to_json(frames: Rows, expected: int, style: int) -> tuple[Rows, int, int]:
    """Format each record as one line of JSON, in the style PLAIN, UNWRAPPED or PROTO.

    Return the lines, the index of the first record that is not an Example or SequenceExample, and the index of the
    first record with unknown fields, which the JSON leaves out. Each index is -1 if there is no such record.
    """
    lines, raw, unknown = [], [], []
    for row, record in enumerate(read_all(frames, expected, raw=True)):
        if record.type == Payload.RAW:
            raw.append(row)
            value = json_value(record.payload)
        else:
            if record.traits & Trait.UNKNOWN:
                unknown.append(row)
            value = _proto(record) if style == PROTO else _plain(record, style == UNWRAPPED)
        lines.append(f"{dumps(value)}\n".encode())
    return Rows.of(lines), min(raw, default=-1), min(unknown, default=-1)
