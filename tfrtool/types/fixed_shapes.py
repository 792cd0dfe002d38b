"""Decodes all the features that have a fixed shape in one call of the kernel, which writes straight into their arrays.

This takes only records that fit. `Decoder` reads the chunks that have any other, and words the error if there is one.
A property test holds the two to the same result.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.kernel.values import BYTES, FLOAT, INT64, ArrayLayout, Column, Rows
from tfrtool.types.codecs import numpy_dtype
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import FeatureType, names_to_decode, size_of
from tfrtool.types.spec import Readings

_MOST_AXES, _MOST_ROW_BYTES = 30, 2**31 - 1
_INT64_BOUNDS = (-(2**63), 2**63 - 1)


def _integer_bounds(type_: FeatureType, dtype: Any) -> tuple[int, int]:
    if dtype.kind == "b":
        least, most = 0, 1
    elif dtype.itemsize == 8:  # A uint64 is stored with the same 64 bits.
        least, most = _INT64_BOUNDS
    else:
        least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if type_.class_count:  # TFDS writes -1 for an example that has no label.
        return max(least, -1), min(most, type_.class_count - 1)
    return least, most


def _layout_and_dtype(name: str, reading: Feature | FeatureType) -> tuple[ArrayLayout, Any] | None:
    """How the kernel stores a feature, and its array's dtype. None if the feature needs `Decoder`."""
    type_, string_size = (reading.type, reading.string_size) if isinstance(reading, Feature) else (reading, None)
    size = size_of(type_.shape)
    if not size or type_.sequence_axes or len(type_.shape) > _MOST_AXES:
        return None
    dtype = np.dtype(f"S{string_size}") if string_size else numpy_dtype(type_.dtype)
    row_bytes = size * dtype.itemsize
    if dtype.hasobject or row_bytes > _MOST_ROW_BYTES or type_.encoding not in (None, "raw"):
        return None
    if type_.encoding:
        return ArrayLayout(name, BYTES, 1, row_bytes, row_bytes, row_bytes), dtype
    if string_size:
        return ArrayLayout(name, BYTES, size, string_size, 0, string_size), dtype
    if type_.kind == "int64" and dtype.kind in "biu":
        return ArrayLayout(name, INT64, size, dtype.itemsize, *_integer_bounds(type_, dtype)), dtype
    return (ArrayLayout(name, FLOAT, size, 4, *_INT64_BOUNDS), dtype) if type_.dtype == "float32" else None


class FixedShapes:
    """Decodes those of `readings` that are numbers, raw arrays or fixed-width strings of a fixed shape.

    `defaults` has the flat array for each feature that a record may lack. Each array has memory of its own, which is
    reused only once nothing refers to it.
    """

    def __init__(self, readings: Readings, defaults: Mapping[str, Any]) -> None:
        types = {name: reading.type if isinstance(reading, Feature) else reading for name, reading in readings.items()}
        found = {name: _layout_and_dtype(name, reading) for name, reading in readings.items()}
        # The stored features that `Decoder` needs. One that holds another's size is among them, whatever its own shape.
        self.other_names = names_to_decode({name: type_ for name, type_ in types.items() if found[name] is None})
        self._layouts: list[ArrayLayout] = []
        self._forms: list[tuple[str, tuple[Any, ...], Any]] = []  # Each feature's name, shape and dtype.
        for name, pair in found.items():
            if pair is not None and name not in self.other_names:
                layout, dtype = pair
                self._layouts.append(layout._replace(default=defaults[name].tobytes()) if name in defaults else layout)
                self._forms.append((name, types[name].shape, dtype))

    def __call__(self, frames: Rows, payload: int) -> tuple[dict[str, Any], list[Column]] | None:
        """An array for each feature, with a row for each record, and the columns of `other_names`.

        None if a record doesn't fit, or no feature has a fixed shape.
        """
        found = kernel.decode_arrays(frames, payload, self._layouts, self.other_names) if self._layouts else None
        if found is None:
            return None
        (buffers, columns), count = found, len(frames)
        arrays = {
            name: np.ndarray((count, *shape), dtype, buffer)
            for (name, shape, dtype), buffer in zip(self._forms, buffers, strict=True)
        }
        return arrays, columns
