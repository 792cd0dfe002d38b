"""Finds the types of features that hold images, audio files or serialized tensors, for data that states none.

A feature gets a type only if every one of its values is recognised. Of an image or audio file, only the header is read.

JPEG and PNG files become uint8, or uint16 for a PNG of 16 bits, with enough channels for every file. GIF, BMP and WebP
files become uint8, with three channels and any size. WAV, FLAC and Ogg files, and MP3 files with an ID3 tag, become
float32 with the files' channels and sample rate, which needs the `audio` extra. Tensors state their own types.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Mapping
from functools import reduce

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.errors import DataError
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import BYTES, Content, Rows
from tfrtool.types.feature_type import FeatureType, Types, stored_names_of
from tfrtool.types.image_layout import jpeg_layout, png_layout
from tfrtool.types.schema import Schema
from tfrtool.types.schema_stats import Key, SchemaStats
from tfrtool.types.tensor_headers import tensor_type

_AUDIO_SIGNATURE = re.compile(rb"RIFF....WAVE|fLaC[\x00\x80]|OggS\x00|ID3[\x02-\x04]\x00", re.DOTALL)
_AUDIO_FORMATS = ("wav", "flac", "ogg", "mp3")
_MORE_CHANNELS = {(2, 3): 4}  # Grey with alpha beside colours needs both. Otherwise the larger number will do.


def _image_type(data: bytes, format_: str) -> FeatureType | None:
    if format_ == "TIFF":  # Its pixels can be of any dtype, with any number of channels.
        return None
    if format_ not in ("JPEG", "PNG"):
        return FeatureType("uint8", (None, None, 3), "image", file_format=format_.lower())
    try:
        shape, bits = jpeg_layout(data) if format_ == "JPEG" else png_layout(data)
    except ValueError:
        return None
    return FeatureType("uint16" if bits == 16 else "uint8", shape, "image", file_format=format_.lower())


def _audio_type(data: bytes) -> FeatureType | None:
    """Any audio file can be read as float32. The shape has an axis for the channels, even if there is one."""
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            format_ = file.format.lower() if file.format.lower() in _AUDIO_FORMATS else None
            shape = (None, file.channels)
            return FeatureType("float32", shape, "audio", file_format=format_, sample_rate=file.samplerate)
    except soundfile.SoundFileError:
        return None


def _type_of(value: bytes) -> FeatureType | None:
    if format_ := image_format(value):
        return _image_type(value, format_)
    if type_ := tensor_type(value):
        from tfrtool.types.tensors import parse_if_tensor

        return type_ if parse_if_tensor(value) else None
    return _audio_type(value) if _AUDIO_SIGNATURE.match(value) else None


def _common(a: FeatureType | None, b: FeatureType | None) -> FeatureType | None:
    """A type that the values of both types fit, or None if there is none."""
    if a is None or b is None or (a.encoding, a.dtype, len(a.shape)) != (b.encoding, b.dtype, len(b.shape)):
        return None
    shape = [size if size == other else None for size, other in zip(a.shape, b.shape, strict=True)]
    if a.encoding == "image":  # An image is converted to the channels of its type.
        fewer, more = sorted([a.shape[2] or 0, b.shape[2] or 0])
        shape[2] = _MORE_CHANNELS.get((fewer, more), more)
    return a._replace(
        shape=tuple(shape),
        file_format=a.file_format if a.file_format == b.file_format else None,
        sample_rate=a.sample_rate if a.sample_rate == b.sample_rate else 0,
    )


class Recognised:
    """The `type` that `count` values of a feature all fit, or None if there is none.

    `needs_soundfile` says that the feature has audio files, which can't be opened because that package is missing.
    """

    def __init__(self, values: Rows) -> None:
        self.count, self.needs_soundfile = len(values), False
        try:
            # Most binary features hold something else, and their first value shows that.
            is_candidate = _type_of(bytes(values[0])) is not None
            self.type = reduce(_common, set(map(_type_of, kernel.to_bytes(values)))) if is_candidate else None
        except ModuleNotFoundError:
            self.type, self.needs_soundfile = None, True

    def merge(self, later: Recognised, threads: Threads | None = None) -> None:
        self.type = _common(self.type, later.type)
        self.count += later.count
        self.needs_soundfile |= later.needs_soundfile

    def finish(self, threads: Threads) -> None:
        """There is nothing left to compute. This completes the interface of a summary in `Statistics`."""


def recognised_in(
    chunk: Chunk, types: Types, schema_stats: SchemaStats, warn: Callable[[DataError], None] | None = None
) -> Iterator[tuple[Key, Recognised]]:
    """Look at each feature of a chunk that has binary values and is not known to be encoded."""
    encoded = stored_names_of({name: type_ for name, type_ in types.items() if type_.encoding})
    binary = {
        name
        for (name, _), kinds in schema_stats.features.items()
        if BYTES in kinds and kinds[BYTES][0].contents & Content.NOT_TEXT and name not in encoded
    }
    if binary:  # Without such features, `schema` does not load NumPy.
        from tfrtool.features.columns import columns_of

        for column in columns_of(chunk, binary):
            if column.kind == BYTES and len(values := Rows(column.values, column.ends)):
                yield (column.name, column.steps is not None), Recognised(values)


def recognised_types(found: Mapping[Key, Recognised], schema: Schema, schema_stats: SchemaStats) -> Types:
    """The type of each feature whose values were all recognised, given the schema that was inferred for the data."""
    types = {}
    for (name, is_list), recognised in found.items():
        rule, item = schema.rules[name, is_list], recognised.type
        has_one_value = rule.length == (1, 1)
        if item is None or recognised.count < schema_stats.column((name, is_list)).values:
            continue
        if is_list and not has_one_value:
            continue
        if item.encoding == "audio" and item.shape[1] == 1:
            item = item._replace(shape=(None,))
        if is_list or not has_one_value:
            item = item._replace(shape=(None, *item.shape), sequence_axes=1, is_feature_list=is_list)
        types[name] = item
    return types
