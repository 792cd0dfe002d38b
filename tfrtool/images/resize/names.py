"""Tells from their names which features describe an image, and so must follow when it is resized."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache

# Each word is as `words` gives it, without a last s.
_MASK_WORDS = {"mask", "segmentation", "seg", "segmap", "label", "annotation", "panoptic", "instance", "trimap"}
_TOKEN_WORDS = {"attention", "los", "padding", "token"}  # Such a mask belongs to a text.
_DEPTH_WORDS = {"depth", "disparity"}
_IMAGE_WORDS = {"image", "img", "raw", "rgb"}
_SHAPE_WORDS = {"bbox", "box", "bboxe", "boxe", "bndbox", "keypoint", "landmark", "polygon", "segmentation"}
_NOT_PIXEL_WORDS = {"num", "n", "ha", "3d", "lidar", "laser", "world"}  # As in `num_boxes` and `box_3d/x`.
_CORNER = re.compile(r"(.*)([xy])_?(min|max)s?")
_COORDINATE = re.compile(r"(.*[/_.])(?:c|center_|centre_)?([xywh]|width|height)[012s]?")
_RAGGED_VALUES = "/ragged_flat_values"


def stem(name: str) -> str:
    """A feature's name without the part that only says how it is stored: `image` for `image/encoded`."""
    return name.removesuffix(_RAGGED_VALUES).removesuffix("/encoded").removesuffix("/bytes")


@lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words in a name, without the s of a plural."""
    return tuple(word.removesuffix("s") for word in re.findall("[a-z0-9]+", stem(name).lower())) or ("",)


def _is_main_image(name: str) -> bool:
    return stem(name).rpartition("/")[2] in ("image", "img", "image_raw")


def is_mask(name: str) -> bool:
    """Whether the pixels of an image with this name are labels."""
    return not _MASK_WORDS.isdisjoint(words(name)) and _TOKEN_WORDS.isdisjoint(words(name)) and not _is_main_image(name)


def is_depth(name: str) -> bool:
    return not _DEPTH_WORDS.isdisjoint(words(name))


def is_picture(name: str) -> bool:
    """Whether an image with this name is one that boxes and masks may describe."""
    return not is_mask(name) and not is_depth(name)


def is_hash(name: str) -> bool:
    return not {"sha256", "sha1", "md5", "hash", "checksum"}.isdisjoint(words(name))


def is_area(name: str) -> bool:
    return words(name)[-1] == "area"


def is_packed(name: str) -> bool:
    """Whether a feature with this name holds both x and y coordinates."""
    return words(name)[-1] in _SHAPE_WORDS and _NOT_PIXEL_WORDS.isdisjoint(words(name))


@lru_cache(4096)
def coordinate(name: str) -> tuple[str, int, str] | None:
    """For a list of coordinates such as `bbox/xmin`: its group's prefix, its axis (0 for x), and "min", "max" or ""."""
    if not _NOT_PIXEL_WORDS.isdisjoint(words(name)):
        return None
    if found := _CORNER.fullmatch(stem(name)):
        return found[1], "xy".index(found[2]), found[3]
    if (found := _COORDINATE.fullmatch(stem(name))) and not _SHAPE_WORDS.isdisjoint(words(found[1])):
        return found[1], int(found[2][0] in "yh"), ""
    return None


def size_prefixes(image: str) -> list[str]:
    """What may come before `width`, `height` or `shape`, in the name of a feature that states an image's size."""
    folder = image[: image.rfind("/") + 1]
    own = [f"{image}/", f"{stem(image)}/", f"{stem(image)}_"]
    return list(dict.fromkeys([*own, folder, "image/", "image_", "img_", ""]))


def owners(name: str, images: Collection[str]) -> list[str]:
    """Which of a record's images a feature may describe.

    They are those whose names its own repeats, as `wrist_mask` does `wrist_image`, and then those that share most words
    with it. Among equals, one that is named just `image` comes first.
    """
    own = set(words(name))

    def rank(image: str) -> tuple[bool, int, bool]:
        distinctive = set(words(image)) - _IMAGE_WORDS
        return distinctive <= own, len(distinctive & own), _is_main_image(image)

    best = max(map(rank, images))
    return [image for image in images if rank(image) == best]
