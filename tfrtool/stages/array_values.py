"""Gives the numbers in a typed feature's arrays, however they are stored, for summaries of each position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfrtool.features.ragged import offsets_of
from tfrtool.types.decoding import Decoded
from tfrtool.types.feature_type import NUMBER_DTYPES, FeatureType


def has_real_numbers(type_: FeatureType) -> bool:
    """Whether a feature holds booleans, integers or floats, and not in image or audio files."""
    is_real = type_.dtype in NUMBER_DTYPES and not type_.dtype.startswith("complex")
    return is_real and type_.encoding not in ("image", "audio")


def flat_values(decoded: Decoded) -> tuple[Any, Any]:
    """Return the numbers of all records end to end, in row-major order, and the offsets of each record's numbers."""
    items, offsets = decoded.items, decoded.levels[0]
    for inner in decoded.levels[1:]:
        offsets = inner[offsets]
    if items.dtype != object:
        return items.reshape(-1), offsets * math.prod(items.shape[1:])
    values = np.concatenate(list(items), axis=None) if len(items) else np.zeros(0, np.int64)
    return values, offsets_of(np.fromiter(map(np.size, items), np.int64, len(items)))[offsets]
