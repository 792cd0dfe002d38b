"""Turns typed values into the content of ordinary files, for `extract`."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.types.decoding import Decoded, decode_features
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.storing import encode_item, wav_file


def npy_file(array: Any) -> bytes:
    """An array as `np.save` writes it. The format has no bfloat16, so that becomes float32, which holds it exactly."""
    file = io.BytesIO()
    np.save(file, array.astype(np.float32) if array.dtype.name == "bfloat16" else array, allow_pickle=False)
    return file.getvalue()


def _leaves(value: Any) -> Iterator[Any]:
    """The arrays of numbers and the bytes values in a value, which may be an object array of those."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        for item in value.flat:
            yield from _leaves(item)
    else:
        yield value


def _pieces(found: Decoded, type_: FeatureType, row: int) -> list[Any]:
    """Divide one record's value into the arrays and bytes values that each get a file."""
    if not found.has_axis:
        return list(_leaves(found.value(row)))
    start, stop = row, row + 1
    for level in found.levels[:-1]:
        start, stop = level[start], level[stop]
    bounds = found.levels[-1][start : stop + 1]  # Of the innermost sequences. Only a ragged feature has several.
    sequences = [found.items[a:b] for a, b in pairwise(bounds)]
    if type_.sequence_axes and type_.sample_rate is not None:  # Each item is a clip of its own.
        sequences = [item for sequence in sequences for item in sequence]
    return [leaf for sequence in sequences for leaf in _leaves(sequence)]


def _image_axes(type_: FeatureType) -> int:
    """How many of the last axes are those of an image's pixels, or 0 if the numbers don't look like pixels."""
    shape = type_.item_shape
    if type_.dtype not in ("uint8", "uint16") or type_.encoding == "image" or type_.sample_rate is not None:
        return 0
    if len(shape) >= 3 and shape[-1] in (1, 3, 4):
        return 3
    return 2 if len(shape) == 2 and type_.encoding else 0


def _png_files(pixels: Any, axes: int, type_: FeatureType) -> list[bytes]:
    """A PNG file for each image in an array, such as the frames of a video. PNG can't hold an image with no pixels."""
    if 0 in pixels.shape[-axes:]:
        return [npy_file(pixels)]
    return [encode_item(image, type_._replace(encoding="image")) for image in pixels.reshape(-1, *pixels.shape[-axes:])]


def typed_files(
    chunk: Chunk, name: str, type_: FeatureType, warn: Callable[[str, str], None]
) -> dict[int, list[bytes]]:
    """The content of one feature's files, for each row of the chunk that has the feature.

    Text, bytes, and image and audio files stay as they are stored. Pixels become PNG, audio samples WAV, and other
    numbers .npy.
    """

    def content(piece: Any) -> bytes:
        if isinstance(piece, bytes):
            return piece
        if type_.sample_rate is not None:
            problem = "has no known sample rate"
            if type_.sample_rate:
                try:
                    return wav_file(piece, type_.sample_rate)
                except ValueError as error:
                    problem = str(error)
            warn(f"{name!r} {problem}, so it is saved as .npy instead of WAV", f"wav {name}")
        return npy_file(piece)

    found = decode_features(chunk, {name: type_}, decodes_media=False)[name]
    pieces = {row: _pieces(found, type_, row) for row in np.flatnonzero(found.present).tolist()}
    if axes := _image_axes(type_):
        return {row: [file for piece in pieces[row] for file in _png_files(piece, axes, type_)] for row in pieces}
    return {row: list(map(content, pieces[row])) for row in pieces}
