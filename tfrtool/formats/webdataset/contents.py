"""Decodes the contents of members: integers, NumPy files and JSON documents.

Each function takes an Arrow array of contents, and raises a RowError with the index of one that it can't decode.
"""

from __future__ import annotations

import io
import json
import math
from base64 import b64decode
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.expressions.values import RowError
from tfrtool.features.arrow import from_scalars, lists
from tfrtool.features.ragged import offsets_of
from tfrtool.formats.stored_columns import stored_columns
from tfrtool.formats.typed_columns import list_depth, value_dtype, value_type
from tfrtool.formats.webdataset.layout import Path
from tfrtool.kernel.values import Column
from tfrtool.types.codecs import fits, numpy_dtype
from tfrtool.types.feature_type import NUMBER_DTYPES, FeatureType, shape_text
from tfrtool.types.storing import encode_item

_NPY_HEADERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}


def integers(contents: Any) -> Any:
    try:
        return pc.ascii_trim_whitespace(contents.cast(pa.large_string())).cast(pa.int64())
    except pa.ArrowInvalid:
        is_integer = pc.match_substring_regex(contents, r"^\s*-?\d{1,18}\s*$").to_numpy(False)
        raise RowError(int(is_integer.argmin()), "is not an integer") from None


@lru_cache(1024)
def _npy_header(header: bytes) -> Any:
    """The shape, order and dtype in a header. Parsing one is slow, and most members have the same."""
    file = io.BytesIO(header)
    return _NPY_HEADERS[np.lib.format.read_magic(file)[0]](file)


def arrays(contents: Any) -> list[Any]:
    """The array in each .npy file. None stands for one that does not hold numbers, such as a pickle."""
    found: list[Any] = []
    for at, data in enumerate(contents.to_pylist()):
        try:
            start = data.index(b"\n", 10) + 1
            shape, is_fortran, dtype = _npy_header(data[:start])
            if dtype.name not in NUMBER_DTYPES:
                found.append(None)
                continue
            values = np.frombuffer(data, dtype, math.prod(shape), start)
            found.append(values.reshape(shape, order="F" if is_fortran else "C"))
        except Exception as error:  # NumPy's parser of headers raises all sorts.
            raise RowError(at, f"is not a valid .npy file ({error})") from None
    return found


def array_columns(contents: Any, name: str, type_: FeatureType) -> list[Column]:
    """The columns that store the arrays of .npy files in a type."""
    found = arrays(contents)
    dtype = "float32" if type_.dtype == "bfloat16" else type_.dtype
    for form in dict.fromkeys(None if array is None else (array.dtype, array.shape) for array in found):
        if form is None or form[0].name != dtype or not fits(form[1], type_.shape):
            at = next(at for at, array in enumerate(found) if array is None or (array.dtype, array.shape) == form)
            held = "no numbers" if found[at] is None else f"{found[at].dtype.name} {shape_text(found[at].shape)}"
            raise RowError(at, f"holds {held}, but the first records have {type_}")
    if type_.encoding == "tensor" and not type_.sequence_axes:  # Lists would lose a shape such as (0, 4).
        tensors = [encode_item(array.astype(numpy_dtype(type_.dtype)), type_) for array in found]
        return [from_scalars(name, pa.array(tensors, pa.large_binary()))]
    values = np.concatenate(found, axis=None, dtype=dtype)
    shapes = np.array([array.shape for array in found], np.int64).reshape(len(found), len(type_.shape))
    if "complex" in dtype:
        values, shapes = values.view(value_dtype(type_)), np.column_stack([shapes, np.full(len(found), 2)])
    nested = pa.array(values)
    for axis in reversed(range(shapes.shape[1])):
        nested = lists(offsets_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))), nested)
    return stored_columns(name, nested, type_)


def documents(contents: Any) -> list[Any]:
    # `json.loads` takes three times as long as its own parser, so it only gets the rare cases, and words the errors.
    with suppress(ValueError, RecursionError):
        texts = pc.ascii_trim(contents.cast(pa.large_string()), " \t\r\n").to_numpy(False)
        parsed, ends = zip(*map(json.JSONDecoder().raw_decode, texts), strict=True)
        if list(ends) == list(map(len, texts)):
            return list(parsed)
    found = []
    for at, data in enumerate(contents.to_pylist()):
        try:
            found.append(json.loads(data))
        except (ValueError, RecursionError) as error:
            raise RowError(at, f"is not valid JSON ({error})") from None
    return found


def take_field(objects: list[Any], path: Path) -> list[Any]:
    """Remove the value at `path` from each JSON document, and return the values. A null stays in its document.

    An inner object that this leaves empty is removed too.
    """
    key = path[0]
    inner = [item.get(key) if type(item) is dict else None for item in objects]
    values = take_field(inner, path[1:]) if path[1:] else inner
    for item, held, value in zip(objects, inner, values, strict=True):
        if value is not None and (held is value or not held):
            del item[key]
    return values


def _with_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_bytes, value))
    return b64decode(value["base64"]) if isinstance(value, dict) else value


def field_array(values: list[Any], type_: FeatureType) -> Any:
    """JSON values as an Arrow array of a type. Raises a ValueError if one has another type."""
    wanted, leaves = value_type(type_), values
    allowed: set[type] = {bool} if type_.dtype == "bool" else {int}
    if pa.types.is_floating(wanted):
        wanted, allowed = pa.float64(), {int, float}
    elif pa.types.is_large_binary(wanted):
        allowed = {str, dict}
    try:
        for _ in range(list_depth(type_)):
            wanted, leaves = pa.large_list(wanted), list(chain.from_iterable(filter(None, leaves)))
        classes = set(map(type, leaves)) - {type(None)}
        if not classes <= allowed:  # Arrow would turn 1.5 or true into 1.
            raise ValueError("a value is of another kind")
        return pa.array(_with_bytes(values) if dict in classes else values, wanted)
    except (pa.ArrowException, OverflowError, TypeError, KeyError) as error:
        raise ValueError(str(error)) from None
