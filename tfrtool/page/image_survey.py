"""Finds the sizes of a feature's images, and picks a few to show, in the pass that computes the statistics.

Only the headers of image files are read. Where a chunk has very many images, a random sample stands for them all.
"""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.errors import UsageError
from tfrtool.features.columns import columns_of
from tfrtool.images.pixels import pillow
from tfrtool.job.threads import Threads
from tfrtool.kernel.values import BYTES, Content, Rows
from tfrtool.statistics.distribution import Distribution, Partial
from tfrtool.statistics.features import EXACT_VALUES
from tfrtool.statistics.summaries import Warn
from tfrtool.types.decoding import decode_leniently
from tfrtool.types.feature_type import FeatureType, Types
from tfrtool.types.schema_stats import Key, SchemaStats

THUMBNAILS = 8
MAX_FILES, MAX_RECORDS = 1024, 32  # How many of a chunk's image files are opened, and records of pixels decoded.
SIZES = ("width", "height", "bytes")

_IMAGE_FILES = Content.JPEG | Content.PNG


def has_pixels(type_: FeatureType) -> bool:
    """Whether a feature holds arrays that are shaped like images: uint8, and grey, RGB or RGBA along the last axis."""
    is_shaped = len(type_.item_shape) >= 3 and type_.shape[-1] in (1, 3, 4)
    return type_.dtype == "uint8" and is_shaped and type_.encoding != "image" and not type_.is_ragged


def _size_of(image: Any) -> tuple[int, int] | None:
    """The width and height of an image file or an array of pixels, or None if it is no image."""
    if not isinstance(image, bytes):
        return (image.shape[1], image.shape[0]) if image.size else None
    if not (format_ := image_format(image)):
        return None
    open_image = pillow().open
    try:
        with open_image(io.BytesIO(image), formats=[format_.upper()]) as opened:
            return opened.width, opened.height
    except Exception:  # Pillow's decoders raise many different exception types.
        return None


class ImageSurvey:
    """The `Summary` of a feature's images: a distribution for each of `SIZES`, and some `examples` to show.

    Those are the different images with the lowest checksums, so they come from all over the data.
    """

    def __init__(self, images: Iterable[Any], stands_for: float) -> None:
        """Survey image files or arrays of pixels, of which each stands for so many in the chunk."""
        self.is_sample = stands_for > 1
        self.examples: dict[int, Any] = {}  # By checksum.
        sizes, self.unreadable = [], 0.0
        for image in images:
            if size := _size_of(image):
                sizes.append((*size, len(image) if isinstance(image, bytes) else image.nbytes))
                image = image if isinstance(image, bytes) else image.copy()  # A view would keep its whole episode.
                self._keep({zlib.crc32(image): image})
            else:
                self.unreadable += stands_for
        picks = (np.arange(round(len(sizes) * stands_for)) / stands_for).astype(np.int64)
        columns = np.array(sizes, np.int64).reshape(-1, len(SIZES))[picks].T
        self.sizes = {name: Distribution(Partial([column])) for name, column in zip(SIZES, columns, strict=True)}

    def _keep(self, images: dict[int, Any]) -> None:
        self.examples |= images
        self.examples = {checksum: self.examples[checksum] for checksum in sorted(self.examples)[:THUMBNAILS]}

    def merge(self, later: ImageSurvey, _: Threads) -> None:
        self.is_sample |= later.is_sample
        self.unreadable += later.unreadable
        self._keep(later.examples)
        for name, distribution in self.sizes.items():
            distribution.append(later.sizes[name])
            distribution.compact(EXACT_VALUES)

    def finish(self, _: Threads) -> None:
        for distribution in self.sizes.values():
            distribution.finish()


def _sample(count: int, limit: int) -> list[int]:
    """Up to `limit` of the numbers below `count`. Evenly spaced ones could fall in step with a pattern in the data."""
    return sorted(np.random.default_rng(0).choice(count, min(count, limit), replace=False).tolist())


def _file_surveys(chunk: Chunk, types: Types, schema_stats: SchemaStats) -> Iterator[tuple[Key, ImageSurvey]]:
    """Survey the features that are typed as image files, and the untyped ones that hold a JPEG or PNG file."""
    encodings = {type_.stored_names(name)[0]: type_.encoding for name, type_ in types.items() if type_.encoding}
    names = {
        name
        for (name, _), kinds in schema_stats.features.items()
        if BYTES in kinds
        and (encodings[name] == "image" if name in encodings else kinds[BYTES][0].contents & _IMAGE_FILES)
    }
    for column in columns_of(chunk, names) if names else ():
        if column.kind == BYTES and (files := Rows(column.values, column.ends)):
            picks = _sample(len(files), max(THUMBNAILS, MAX_FILES // len(names)))
            survey = ImageSurvey((bytes(files[at]) for at in picks), len(files) / len(picks))
            yield (column.name, column.steps is not None), survey


def _frames(value: Any) -> Iterator[Any]:
    """Yield each image in one record's array, whose first axes may count steps."""
    if value is not None and value.dtype != object and value.ndim == 3:
        yield value
    elif value is not None:
        for part in value:
            yield from _frames(part)


def _pixels(chunk: Chunk, rows: list[int], name: str, type_: FeatureType, warn: Warn) -> Iterator[Any]:
    """Yield the images in some records. They are decoded one at a time, since compressed ones may be very large."""
    for row in rows:
        for decoded in decode_leniently(chunk.slice(row, row + 1), {name: type_}, warn).values():
            yield from _frames(decoded.value(0))


def images_in(chunk: Chunk, types: Types, schema_stats: SchemaStats, warn: Warn) -> Iterator[tuple[Key, ImageSurvey]]:
    """The `Summariser` of image features. Without Pillow it finds none, and the page shows them as bytes."""
    try:
        pillow()
    except UsageError:
        return
    yield from _file_surveys(chunk, types, schema_stats)
    for name, type_ in types.items():
        if has_pixels(type_):
            rows = _sample(len(chunk), MAX_RECORDS)
            survey = ImageSurvey(_pixels(chunk, rows, name, type_, warn), len(chunk) / len(rows))
            yield (type_.stored_names(name)[0], type_.is_feature_list), survey
