"""The types that a user can give to an importer's features with --types.

Each is a kind, a unit of time, or a dtype. Only a dtype becomes the feature's `FeatureType`. A list of floats holds
only float32, so a record's float64 values are stored as one bytes value, in the encoding `raw`.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.features.narrowing import BY_TYPES, Rounding
from tfrtool.job import Job
from tfrtool.types.feature import kind_named
from tfrtool.types.feature_type import PLAIN_DTYPES, FeatureType
from tfrtool.wording import abbreviated, choices, nearest

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # Nanoseconds in each timestamp unit.
DTYPES = ("bool", "int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64", "float16", "float64")


def parse_type(given: Any, allows_times: bool = True) -> str:
    """Parse a type given with --types. Return a kind, one of DTYPES or, for a timestamp, its unit (`s` by default)."""
    text = str(getattr(given, "__name__", given)).strip().lower()
    if text in DTYPES:
        return text
    match = allows_times and re.fullmatch(r"timestamp(?:\[(\w+)\])?", text)
    if not match:
        try:
            return kind_named(text)
        except UsageError:
            times = [f"timestamp[{unit}]" for unit in UNITS if allows_times]
            types = ["int64", "float", "bytes", *DTYPES, *times]
            raise UsageError(f"there is no type {given!r}{choices(text, types)}") from None
    unit = match[1] or "s"
    if unit not in UNITS:
        raise UsageError(f"a timestamp's unit is s, ms, us or ns, not {unit!r}")
    return unit


def as_given(type_: FeatureType, given: str) -> FeatureType:
    """The type of a feature whose values are converted to a result of `parse_type`. It keeps its shape."""
    dtype = given if given in DTYPES else PLAIN_DTYPES.get(given, "int64")
    if "int" not in dtype or dtype == "uint64":
        type_ = type_._replace(classes=(), class_count=None)
    return type_._replace(dtype=dtype, encoding="raw" if dtype == "float64" else None)


def given_type(dtype: str, depth: int, is_optional: bool) -> FeatureType:
    """The type of numbers that are single, in a list (`depth` 1) or in a feature list (`depth` 2)."""
    shape, axes = (None,) * depth, 1 if depth == 2 or (depth and dtype != "float64") else 0
    type_ = FeatureType(dtype, shape, sequence_axes=axes, is_feature_list=depth == 2, is_optional=is_optional)
    return as_given(type_, dtype)


def _converted(name: str, value: Any, given: str) -> Any:
    if given == "bytes" and isinstance(value, str | bytes):
        return value
    text = getattr(value, "text", value)  # A float from JSON remembers how it was written.
    if given == "bytes":
        return text if isinstance(text, str) else json.dumps(value)
    with suppress(ArithmeticError, TypeError, ValueError):
        if "float" in given:
            return float(value)
        if abs(number := Decimal(text.decode() if isinstance(text, bytes) else text)) >= 2**64:
            raise OverflowError
        if number == int(number):
            return int(number)
    raise ValueError(f"{name!r} has the value {abbreviated(repr(value), 60)}, which doesn't fit {given}; see --types")


def given_values(name: str, values: Iterable[Any], given: str) -> Any:
    """Convert one record's Python values to a kind, or to the stored form of a dtype. Raises a ValueError."""
    values = [_converted(name, value, given) for value in values]
    if given not in DTYPES:
        return values
    from tfrtool.types.storing import converted

    try:
        array = converted(values, given)
    except ValueError as problem:
        raise ValueError(f"{name!r} {problem}; see --types") from None
    return [array.tobytes()] if given == "float64" else array.astype(PLAIN_DTYPES[FeatureType(given).kind])


def require_known(given: Iterable[str], known: Collection[str], what: str) -> None:
    """Refuse a name that an option gives, if the input has some names but not that one."""
    for name in given:
        if known and name not in known:
            raise UsageError(f"there is no {what} {name!r}{nearest(name, known)}")


def rounding_for(types: Mapping[str, str | None], job: Job, advice: str = BY_TYPES) -> Rounding:
    """Giving a feature the type float asks for float32."""
    return Rounding([*(name for name, type_ in types.items() if type_ == "float"), *job.options.float32], advice)
