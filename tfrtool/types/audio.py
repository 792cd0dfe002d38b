"""Decodes an audio file to its samples, through libsndfile.

A ValueError raised here has a text that can follow a feature's name.
"""

from __future__ import annotations

import io
import re
from typing import Any

import numpy as np

from tfrtool.errors import UsageError
from tfrtool.extras import install_command
from tfrtool.types.feature_type import FeatureType

# The integer type that holds a file's samples, by libsndfile's name for their encoding. For any other it is int16.
# As in TFDS and SciPy, a sample of 24 bits fills the upper three bytes of an int32.
_SAMPLE_DTYPES = {"PCM_S8": "int8", "PCM_U8": "int8", "PCM_24": "int32", "PCM_32": "int32"}
_LOSSY_FORMATS = ("OGG", "MP3")
_BLOCK_SAMPLES = 1 << 20

# libsndfile reads what is left of a file that is cut short, and says so only in its log.
_LOGGED_SIZES = re.compile(r"^ *(?:data|SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
_LOGGED_RF64_CUT = "does not match value from 'ds64'"
_UNKNOWN_SIZE = 0x7F00_0000  # A program that writes to a pipe can't go back to the header, and states at least this.
_MP3_LENGTH_HEADER = re.compile(rb"\0{4}(?:Xing|Info)\0{3}")  # Without it, an MP3 file's length is only an estimate.
_SPHERE_LENGTH = re.compile(rb"\nsample_count -i (\d{1,18})\s")  # libsndfile goes by the file's size instead.
_OGG_HEADER, _OGG_END_FLAG = 27, 4


def soundfile_module() -> Any:
    """Import and return `soundfile`, or raise `UsageError` with the command that installs it."""
    try:
        import soundfile
    except ModuleNotFoundError:
        raise UsageError(f"decoding audio needs another package; run `{install_command('audio')}`") from None
    return soundfile


def _has_last_ogg_page(data: bytes) -> bool:
    """Whether the last page of an Ogg file is marked as the end of the stream, and is all there."""
    page = data[data.rfind(b"OggS\0") :]
    if len(page) < _OGG_HEADER or not page[5] & _OGG_END_FLAG:
        return False
    body_start = _OGG_HEADER + page[_OGG_HEADER - 1]  # The header ends with a count, and that many lengths follow.
    return len(page) >= body_start + sum(page[_OGG_HEADER:body_start])


def _is_cut_short(file: Any, data: bytes, frames_read: int) -> bool:
    if file.format == "OGG":
        return not _has_last_ogg_page(data)
    if file.format == "MP3":
        return frames_read < file.frames and bool(_MP3_LENGTH_HEADER.search(data))
    if file.format == "NIST" and (count := _SPHERE_LENGTH.search(data)):
        return frames_read < int(count[1])
    if frames_read < file.frames or _LOGGED_RF64_CUT in file.extra_info:
        return True
    return any(int(found) < int(stated) < _UNKNOWN_SIZE for stated, found in _LOGGED_SIZES.findall(file.extra_info))


def checked_length(file: Any, data: bytes) -> int:
    """The number of samples in each channel of an open file, whose bytes are `data`. One that is cut short is refused.

    Only an MP3 file is decoded whole, since its header need not state its length.
    """
    length: int = file.frames
    if file.format == "MP3":
        length = 0
        while count := len(file.read(_BLOCK_SAMPLES, "int16")):
            length += count
    elif file.format == "FLAC" and length:  # libsndfile raises an error here if the last sample is missing.
        length = file.seek(length - 1) + len(file.read(1))
    if _is_cut_short(file, data, length):
        raise ValueError("is an audio file that is cut short")
    return length


def _integer_samples(file: Any) -> Any:
    """The integers that a file holds, not scaled. A lossy format holds none, and gives 16 bits."""
    if file.subtype in ("FLOAT", "DOUBLE"):
        raise ValueError("is an audio file of floats, not integers; read it with a spec of float32")
    if file.format in _LOSSY_FORMATS:
        floats = file.read(file.frames, "float32", always_2d=True)
        return np.rint(floats * 32768).clip(-32768, 32767).astype(np.int16)
    dtype = _SAMPLE_DTYPES.get(file.subtype, "int16")
    samples = file.read(file.frames, "int32" if dtype == "int32" else "int16", always_2d=True)
    return samples >> 8 if dtype == "int8" else samples  # libsndfile has scaled 8 bits to 16.


def _with_channels(samples: Any, channels: int | None) -> Any:
    """Mix integer samples down to one channel, or copy one to several. It rounds as pydub does, which TFDS uses."""
    has = samples.shape[1]
    if has == 1 and channels:
        return samples.repeat(channels, axis=1)
    if channels != 1:
        return samples
    if has == 2:
        return samples.sum(axis=1, dtype=np.int64, keepdims=True) // 2
    return (samples // has).sum(axis=1, dtype=np.int64, keepdims=True)


def decode_audio(data: bytes, type_: FeatureType, dtype: Any) -> Any:
    """A file's samples in the NumPy `dtype`: floats from -1 to 1, or else the file's own integers.

    A file that is cut short, has another sample rate than its type, or has samples that don't fit is refused.
    """
    soundfile = soundfile_module()
    is_scaled = type_.dtype in ("float32", "float64") and not type_.is_tfds_audio
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            if type_.sample_rate and file.samplerate != type_.sample_rate:
                raise ValueError(f"is audio at {file.samplerate:,} Hz, not {type_.sample_rate:,} Hz")
            samples = file.read(file.frames, type_.dtype, always_2d=True) if is_scaled else _integer_samples(file)
            if _is_cut_short(file, data, len(samples)):
                raise ValueError("is an audio file that is cut short")
    except (soundfile.SoundFileError, MemoryError):  # A damaged header can state more samples than memory holds.
        raise ValueError("is not an audio file that can be decoded") from None
    has_channel_axis = len(type_.item_shape) == 2
    if type_.is_tfds_audio:
        samples = _with_channels(samples, type_.item_shape[1] if has_channel_axis else 1)
    converted = samples.astype(dtype, copy=False)
    if dtype.kind in "iu" and (is_changed := converted != samples).any():
        raise ValueError(f"has the sample {samples[is_changed][0]}, which doesn't fit {type_.dtype}")
    return converted[:, 0] if converted.shape[1] == 1 and not has_channel_axis else converted
