"""A shortcut that turns one record into arrays, for the common case of a record that fits a simple spec.

`Parser` makes dozens of NumPy calls for each feature. That is cheap for a chunk, but for a single record it takes
many times as long as reading and parsing it. A property test holds the two to the same result.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrtool import kernel
from tfrtool.kernel.values import KIND_NAMES, Buffer, KernelError, Payload
from tfrtool.types.codecs import numpy_dtype
from tfrtool.types.decoding import object_array
from tfrtool.types.feature import Feature
from tfrtool.types.feature_type import PLAIN_DTYPES, FeatureType, Types, size_of


def is_simple(reading: Feature | FeatureType) -> bool:
    """Whether a feature's array is just its stored values in some shape, which need no other check."""
    if isinstance(reading, Feature):
        return not (reading.is_padded or reading.string_size) and is_simple(reading.type)
    has_stored_dtype = reading.dtype in (PLAIN_DTYPES[reading.kind], "text")
    has_more = reading.encoding or reading.sequence_axes or reading.class_count or reading.size_features
    return has_stored_dtype and not has_more and (reading.shape == (None,) or all(reading.shape))


class SingleRecordParser:
    """Parses by types of which every one `is_simple`."""

    def __init__(self, types: Types) -> None:
        self._wanted = [(name, KIND_NAMES.index(type_.kind)) for name, type_ in types.items()]
        self._arrays = [(name, *_array_form(type_)) for name, type_ in types.items()]

    def __call__(self, frame: Buffer, payload: Payload) -> dict[str, Any] | None:
        """The record's values, or None if it needs `Parser`, which fills in defaults and words errors."""
        try:
            found = kernel.decode_frame(frame, payload, self._wanted)
        except KernelError:
            return None
        record = {}
        for at, (name, dtype, size, shape) in enumerate(self._arrays):
            if (stored := found[at]) is None:
                return None
            values = object_array(stored) if dtype is None else np.frombuffer(stored, dtype)
            if size and len(values) != size:
                return None
            if shape is not None:
                values = values.reshape(shape) if shape else values[0]
            record[name] = values
        return record


def _array_form(type_: FeatureType) -> tuple[Any, int | None, tuple[Any, ...] | None]:
    """A feature's dtype (None for bytes), its number of values (None for any), and its shape (None for a flat one)."""
    dtype = None if type_.kind == "bytes" else numpy_dtype(type_.dtype)
    return dtype, size_of(type_.shape), None if len(type_.shape) == 1 else type_.shape
