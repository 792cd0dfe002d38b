"""Turns records into the NumPy arrays that `Dataset.numpy` yields when it goes by the features' types."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrtool.features.decoding import Decoded, decode_features, object_array
from tfrtool.features.dense import Ragged, element_extent
from tfrtool.features.types import FeatureType, Types
from tfrtool.records.chunk import Chunk


def _grouped(found: Decoded, type_: FeatureType, start: int, stop: int, sizes: tuple[int, ...]) -> Any:
    """The values of the records from `start` to `stop`, with a leading axis for each of `sizes`."""
    if not found.present[start:stop].all():
        return object_array([found.value(row) for row in range(start, stop)]).reshape(sizes)
    levels = []
    for level in found.levels:
        levels.append(level[start : stop + 1] - level[start])
        start, stop = level[start], level[stop]
    # Items whose shapes can differ stay an object array, so that the form of a batch does not depend on its records.
    values = found.items[start:stop]
    if not found.has_axis:
        return values.reshape(*sizes, *values.shape[1:])
    if len(levels) == 1 and type_.shape[0] is not None:
        return values.reshape(*sizes, type_.shape[0], *values.shape[1:])
    for offsets in reversed(levels):
        values = Ragged(values, offsets)
    for size in reversed(sizes[1:]):
        values = Ragged(values, np.arange(0, len(values.offsets), size))
    return values


def typed_elements(types: Types, chunk: Chunk) -> list[dict[str, Any]]:
    """A dict of values for each element of the chunk. Each level of batching or windowing adds an axis."""
    decoded = decode_features(chunk, types)
    if not chunk.groups:
        return [{name: found.value(row) for name, found in decoded.items()} for row in range(len(chunk))]
    extents = (element_extent(chunk, element) for element in range(len(chunk)))
    return [{name: _grouped(found, types[name], *extent) for name, found in decoded.items()} for extent in extents]
