"""Checks that the images in records decode, and match the width, height and format features stored with them.

The same pass checks the bounding boxes, with `box_checks`.

Every value that starts like an image file is decoded. Any other value fails if its feature is typed as an image. So
does one that is empty or looks like HTML, under a name that ends in a word such as `image`, `photo` or `jpg`.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple, Self

from tfrtool import kernel
from tfrtool.checks.box_checks import BoxChecker
from tfrtool.checks.check import Asked, Check, Failure, Findings
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import Report, Result, skipping_advice
from tfrtool.chunks.chunk import Chunk
from tfrtool.containers.tfrecord.foreign import image_format
from tfrtool.images.boxes import Features, Size
from tfrtool.images.decodable import NOT_CHECKED, Verdict, format_of, verdict_on
from tfrtool.types.feature_type import NO_TYPES, Types, stored_names_of

_FORMAT_ALIASES = {"jpg": "jpeg", "tif": "tiff", "mpo": "jpeg", "jxl": "jpeg xl"}
_MAX_FILENAME_BYTES = 1000  # A message shows no more of a file name.
_MAIN_IMAGES = ("image/encoded", "image")  # Boxes belong to one of these, and not to a mask beside it.
_IMAGE_NAME = re.compile(r"(^|[/._])(image|img|photo|picture|jpe?g|png|webp|gif)s?(_raw|_bytes|_data|/encoded)?$", re.I)


class ImageFindings(NamedTuple):
    """What `image_problems` found in a chunk. Each problem is a row, a feature and a message."""

    problems: list[tuple[int, str, str]]
    box_problems: list[tuple[int, str, str]]
    images: int  # How many were checked.
    boxes: int


def _parts_of(record: dict[str, Any]) -> list[Features]:
    """Return an Example's features, or a SequenceExample's feature lists (their steps concatenated) and its context."""
    if not isinstance(record.get("feature_lists"), dict):
        return [record]
    lists = {name: [value for step in steps for value in step] for name, steps in record["feature_lists"].items()}
    return [lists, record["context"]]


def features_of(record: dict[str, Any]) -> Features:
    """Return a record's features as one dict of flat lists. A feature list has its steps concatenated."""
    return {name: values for part in _parts_of(record) for name, values in part.items()}


def _image_property(features: dict[str, list[Any]], image: str, property_name: str) -> tuple[str, Any] | None:
    """Find the feature that states an image's width, height or format, and return its name and value, or None.

    For example, `image/width` gives the width of both `image` and `image/encoded`. A sibling feature is used only if
    the image has a conventional name, such as `encoded` or `image_raw`.
    """
    folder = image.rpartition("/")[0]
    names = [f"{image}/{property_name}"]
    if re.search(r"(^|/)(encoded|data|bytes)$|^(image|img)(_raw|_bytes|_data)?$", image):
        names.append(f"{folder}/{property_name}" if folder else property_name)
    return next(((name, features[name][0]) for name in names if len(features.get(name, ())) == 1), None)


def _could_be_pixels(data: bytes) -> bool:
    """Whether bytes in no known image format might be a raw pixel array, which is not an error.

    An empty value, or one that starts like HTML or XML, is taken to be a failed download instead.
    """
    return bool(data) and not re.match(rb"\s*<[!?A-Za-z]", data)


def _stated_format(features: Features, name: str) -> str:
    stated = _image_property(features, name, "format")
    wanted = stated[1].decode(errors="replace").lower().lstrip(".") if stated and isinstance(stated[1], bytes) else ""
    return _FORMAT_ALIASES.get(wanted, wanted)


def _is_meant_as_image(features: Features, name: str, data: bytes) -> bool:
    if image_format(data):
        return True
    if wanted := _stated_format(features, name):
        return wanted in ("jpeg", "png", "gif", "bmp", "webp", "tiff", "jpeg xl")
    return name == "image/encoded" or bool(_IMAGE_NAME.search(name) and not _could_be_pixels(data))


def _image_problems(features: Features, name: str, verdict: Verdict, skipped: Container[str]) -> Iterator[str]:
    """Yield a message if an image can't be decoded, or for each way in which it differs from what its record states."""
    if verdict.error:
        yield f"the image can't be decoded: {verdict.error}"
    if verdict.unchecked:
        yield f"the image {verdict.unchecked}"
    if verdict.refused_by_tensorflow and "tensorflow" not in skipped:
        yield f"the image {verdict.refused_by_tensorflow}{skipping_advice('tensorflow')}"
    if not (size := verdict.size):
        return
    stated, wanted = _image_property(features, name, "format"), _stated_format(features, name)
    if stated and wanted and wanted != verdict.format.lower():
        yield f"it is a {verdict.format.upper()} image, but {stated[0]} says {wanted!r}"
    for property_name, actual in zip(("width", "height"), size, strict=True):
        if (
            (said := _image_property(features, name, property_name))
            and not isinstance(said[1], bytes)
            and said[1] != actual
        ):
            yield f"its {property_name} is {actual}, but {said[0]} says {said[1]}"


def _size_for_boxes(features: Features, sizes: dict[str, set[Size]]) -> Size | None:
    """The size of the image that a record's boxes refer to, or None if it is not known.

    That is the main image's size, or else the size that the record states, or else the one that all its images have.
    """
    for name in _MAIN_IMAGES:
        if len(sizes.get(name, ())) == 1:
            return min(sizes[name])
    width, height = (_image_property(features, "image", side) for side in ("width", "height"))
    if width and height and all(isinstance(side[1], int) and side[1] > 0 for side in (width, height)):
        return width[1], height[1]
    distinct = {size for found in sizes.values() for size in found}
    return min(distinct) if len(distinct) == 1 else None


def _with_filename(message: str, features: Features) -> str:
    """Add the record's `image/filename` to a message, if it has one."""
    names = features.get("image/filename", [])
    if len(names) != 1 or not isinstance(names[0], bytes) or not names[0]:
        return message
    return f"{message} (image/filename is {names[0][:_MAX_FILENAME_BYTES].decode(errors='replace')!r})"


def image_problems(
    chunk: Chunk, pixel_boxes: bool = False, types: Types = NO_TYPES, skipped: Container[str] = ()
) -> ImageFindings:
    """Check a chunk's images and boxes.

    `pixel_boxes` allows float corners in pixels, and `types` may name images and state the format of packed boxes.
    `skipped` may hold "boxes" and "tensorflow". The decoders release the GIL, so threads can call this in parallel.
    """
    kernel.decode(chunk.frames, chunk.payload, ())  # Raises an error for a record that doesn't parse.
    problems, box_problems, images = [], [], 0
    boxes = BoxChecker(pixel_boxes, types)
    typed_images = stored_names_of({name: type_ for name, type_ in types.items() if type_.encoding == "image"})
    for row, record in enumerate(kernel.to_dicts(chunk.frames, chunk.payload)):
        features = features_of(record)
        sizes: dict[str, set[Size]] = {}
        for name, values in features.items():
            if not values or not isinstance(values[0], bytes):
                continue
            for value in values:
                if name not in typed_images and not _is_meant_as_image(features, name, value):
                    continue
                if not (format_ := format_of(value)):
                    why = "it is not an image of a known format" if value else "it is empty, where an image is expected"
                    problems.append((row, name, _with_filename(why, features)))
                    continue
                verdict = verdict_on(format_, value)
                images += 1
                if verdict.size:
                    sizes.setdefault(name, set()).add(verdict.size)
                for message in _image_problems(features, name, verdict, skipped):
                    problems.append((row, name, _with_filename(message, features)))
        if "boxes" in skipped:
            continue
        size = _size_for_boxes(features, sizes)
        for part in _parts_of(record):  # A label in the context need not match the boxes of all the steps.
            for name, message in boxes.problems(part, size):
                box_problems.append((row, name, _with_filename(message, features)))
    return ImageFindings(problems, box_problems, images, boxes.count)


def _require_checked(chunk: Chunk, problems: list[tuple[int, str, str]]) -> None:
    """Raise an error for the first record that may be sound, because all that it fails are checks that weren't made."""
    faulty = {row for row, _, message in problems if NOT_CHECKED not in message}
    for row, feature, message in sorted(problems):
        if row not in faulty:
            raise chunk.error(row, f"{feature!r}: {message}")


class Images(Check):
    name, wants_types = "images", True

    def __init__(self, asked: Asked) -> None:
        super().__init__(asked)
        self._is_repair = asked.is_repair

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        from tfrtool.checks.class_names import ClassNames
        from tfrtool.images.pixels import pillow

        pillow()  # It fails here if Pillow is missing.
        images = cls(asked)
        return [images] if images.skips(ClassNames.name) else [images, ClassNames(asked)]

    def start(self) -> None:
        self.images = self.boxes = 0

    def examine(self, records: Parsed) -> Findings:
        skipped = self.options.get("skip_check", ())
        found = image_problems(records.chunk, "pixel_boxes" in self.options, self.types, skipped)
        if self._is_repair:
            _require_checked(records.chunk, found.problems + found.box_problems)
        failures = [Failure([row], message, feature) for row, feature, message in found.problems]
        failures += [Failure([row], message, feature, check="boxes") for row, feature, message in found.box_problems]
        return Findings(failures, (found.images, found.boxes))

    def add(self, summary: tuple[int, int]) -> None:
        self.images += summary[0]
        self.boxes += summary[1]

    def absorb(self, later: Self) -> None:
        self.add((later.images, later.boxes))

    def results(self, report: Report) -> Iterator[Result]:
        report.images, report.boxes = self.images, self.boxes
        if self.images or not report.kinds.records or report.failures[self.name, None]:
            yield report.count(self.name)
        else:
            yield Result.not_made(self.name, None, "--images found no image to check")
        if self.boxes or report.failures["boxes", None]:
            yield report.count("boxes")
