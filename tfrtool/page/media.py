"""Embeds images, strips of frames and audio in the report, as `data:` URLs.

Pixels of more than 8 bits, such as depths, are scaled from black to white. The page's Content-Security-Policy allows
`data:` media only if the page has a player.
"""

import io
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfrtool.errors import UsageError
from tfrtool.images.boxes import Size
from tfrtool.images.pixels import pillow_image
from tfrtool.page.markup import Markup, tag
from tfrtool.types.feature_type import FeatureType
from tfrtool.types.storing import wav_file
from tfrtool.wording import counted, size_text

THUMBNAIL_PIXELS, FRAME_PIXELS, STRIP_FRAMES = 360, 160, 8
MAX_AUDIO_BYTES = 1 << 21
ASSUMED_SAMPLE_RATE = 16_000

_AUDIO_FILES = {
    "audio/wav": rb"RIFF....WAVE",
    "audio/flac": rb"fLaC[\x00\x80]",
    "audio/ogg": rb"OggS\x00",
    "audio/mpeg": rb"ID3[\x02-\x04]\x00",
}


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def picture(
    name: str,
    item: Any,
    type_: FeatureType | None,
    overlay: Callable[[Size], object] = lambda size: None,
    pixels: int = THUMBNAIL_PIXELS,
) -> Markup:
    """A small copy of an image, or a line that says why it can't be shown.

    `overlay` is given the size of the original, and returns the elements to lay over the copy.
    """
    try:
        with pillow_image(item, type_) as image:
            size = image.size
            image.thumbnail((pixels, pixels))
            # JPEG would smear the colours of a tiny image, which the page enlarges.
            format_ = "png" if max(image.size) <= 64 else "jpeg"
            image.convert("RGB").save(saved := io.BytesIO(), format_, quality=85)
            width = max(image.width, 112)
    except UsageError as missing:
        return tag("p.dim", missing)
    except Exception:  # Pillow's decoders raise many different exception types.
        return tag("p.bad", f"{name} can't be decoded")
    source = _data_url(f"image/{format_}", saved.getvalue())
    return tag("div.picture", tag("img", src=source, alt=name, title=name, width=width), overlay(size))


def strip(name: str, frames: Sequence[Any], type_: FeatureType | None) -> Markup:
    """Evenly spaced frames of an episode or video, from the first to the last, each with its index."""
    shown = np.linspace(0, len(frames) - 1, min(len(frames), STRIP_FRAMES)).round().astype(int)
    cells = (
        tag("div", picture(f"frame {at}", frames[at], type_, pixels=FRAME_PIXELS), tag("span.dim", at)) for at in shown
    )
    return tag("figure", tag("figcaption.dim", f"{name}, {counted(len(frames), 'frame')}"), tag("div.strip", cells))


def thumbnails(name: str, images: Iterable[Any], type_: FeatureType | None) -> Markup:
    return tag("div.strip", (picture(name, image, type_, pixels=FRAME_PIXELS) for image in images))


def audio_format(data: bytes) -> str | None:
    """The media type of an audio file that browsers can play, or None."""
    return next((name for name, magic in _AUDIO_FILES.items() if re.match(magic, data, re.DOTALL)), None)


def _player(caption: str, media_type: str, data: bytes) -> Markup:
    return tag("figure", tag("figcaption.dim", caption), tag("audio", controls="", src=_data_url(media_type, data)))


def file_player(name: str, data: bytes) -> Markup:
    """A player for an audio file. Of a large file, only the start is embedded."""
    caption = name if len(data) <= MAX_AUDIO_BYTES else f"{name}, the first {size_text(MAX_AUDIO_BYTES)}"
    # An MP3 file without tags is the only common format that has no signature.
    return _player(caption, audio_format(data) or "audio/mpeg", data[:MAX_AUDIO_BYTES])


def samples_player(name: str, samples: Any, sample_rate: int) -> Markup:
    """A player for an array of samples, with any channels mixed into one. Of a long clip, only the start is embedded.

    Integers are taken for 16-bit samples, and floats for samples between -1 and 1. Larger values are scaled down.
    """
    is_stated = 0 < sample_rate < 1 << 30
    rate = sample_rate if is_stated else ASSUMED_SAMPLE_RATE
    start = samples[: MAX_AUDIO_BYTES // 2]
    mono = np.nan_to_num(start.real.astype(np.float64), posinf=0, neginf=0).reshape(len(start), -1).mean(axis=1)
    full_scale = max(abs(mono).max(), 32767 if samples.dtype.kind in "iu" else 1)
    data = wav_file((mono * (32767 / full_scale)).round().astype(np.int16), rate)
    caption = f"{name}, {len(samples) / rate:,.2f} s at {'' if is_stated else 'an assumed '}{rate:,} Hz"
    if len(start) < len(samples):
        caption += f"; the first {len(start) / rate:,.0f} s"
    return _player(caption, "audio/wav", data)
