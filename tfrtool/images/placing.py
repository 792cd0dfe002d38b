"""Places an annotation's boxes on the stored pixels of its image."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tfrtool.errors import Error, UsageError
from tfrtool.images.annotations import AnnotatedImage

BOXES_ON = ("stored", "displayed")
_SLACK = 1.0  # In pixels. Tools round, and disagree on whether the first pixel is 0 or 1.


class Turn(NamedTuple):
    """The way from the displayed image back to the stored one: first the flips, and then the swap of x and y."""

    flips_x: bool
    flips_y: bool
    swaps_axes: bool

    def labelled_size(self, stored: tuple[int, int]) -> tuple[int, int]:
        return stored[::-1] if self.swaps_axes else stored

    def points(self, fractions: Any) -> Any:
        """Move points, whose last axis has x and y as fractions of the image's size."""
        flipped = np.where([self.flips_x, self.flips_y], 1 - fractions, fractions)
        return flipped[..., ::-1] if self.swaps_axes else flipped

    def pixels(self, rows: Any) -> Any:
        flipped = rows[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]
        return flipped.T if self.swaps_axes else flipped


_NO_TURN = Turn(False, False, False)
_TURNS = {  # By EXIF orientation.
    2: Turn(True, False, False),
    3: Turn(True, True, False),
    4: Turn(False, True, False),
    5: Turn(False, False, True),
    6: Turn(True, False, True),
    7: Turn(True, True, True),
    8: Turn(False, True, True),
}


class Placed(NamedTuple):
    """An image's boxes on its stored pixels."""

    kept: Any  # The indexes of the objects that are kept.
    corners: Any  # A row of xmin, ymin, xmax and ymax for each of them.
    turn: Turn
    cut: int  # How many of them passed the edge by more than rounding explains.


def _has_size(image: AnnotatedImage, size: tuple[int, int]) -> bool:
    return image.width in (None, size[0]) and image.height in (None, size[1])


class BoxPlacer:
    """Turns boxes in pixels into fractions of the stored image, which is what TensorFlow decodes.

    With `clips`, a box is cut to its image, and left out if nothing remains. `boxes_on` says whether an image that has
    an EXIF orientation was labelled as it is stored or as it is displayed.
    """

    def __init__(self, clips: bool, boxes_on: str | None) -> None:
        if boxes_on not in (None, *BOXES_ON):
            raise UsageError(f"boxes_on must be 'stored' or 'displayed', not {boxes_on!r}")
        self._clips, self._boxes_on = clips, boxes_on

    def _turn(self, image: AnnotatedImage, path: str, stored: tuple[int, int], orientation: int) -> Turn:
        """How the image as it was labelled becomes the stored one. Raises an Error if nothing tells."""
        turn = _TURNS.get(orientation, _NO_TURN)
        if turn == _NO_TURN or self._boxes_on == "stored":
            return _NO_TURN
        if self._boxes_on == "displayed":
            return turn
        if not _has_size(image, turn.labelled_size(stored)):
            return _NO_TURN
        if not image.objects:
            return turn
        raise Error(
            f"{path} has an EXIF tag that turns or mirrors it, which viewers follow and TensorFlow does not; "
            "say how it was labelled, with --boxes-on displayed or --boxes-on stored"
        )

    def place(self, image: AnnotatedImage, path: str, stored: tuple[int, int], orientation: int) -> Placed:
        """Place the boxes on the image file at `path`, whose width and height are `stored`.

        Raises an Error if the annotation does not fit the file.
        """
        turn = self._turn(image, path, stored, orientation)
        width, height = turn.labelled_size(stored)
        if not _has_size(image, (width, height)):
            stated = (
                f"{width if image.width is None else image.width}x{height if image.height is None else image.height}"
            )
            raise Error(f"{path} is {width}x{height}, but {image.stated_in} says {stated}; --skip-errors leaves it out")

        def refuse(is_faulty: Any, fault: str, advice: str) -> None:
            if is_faulty.any():
                found = image.objects[is_faulty.argmax()]
                box = "from ({:g}, {:g}) to ({:g}, {:g})".format(*found.corners)
                raise Error(f"{image.stated_in}: the box of {found.name!r} in {path}, {box}, {fault}; {advice}")

        pixels = np.array([found.corners for found in image.objects], np.float64).reshape(-1, 4)
        refuse((pixels[:, :2] > pixels[:, 2:]).any(axis=1), "is inverted", "--skip-errors leaves the image out")
        limits = np.array([width, height, width, height])
        clipped = pixels.clip(0, limits)
        corners = np.sort(turn.points((clipped / limits).reshape(-1, 2, 2)), axis=1).reshape(-1, 4)
        has_area = (corners[:, :2].astype(np.float32) < corners[:, 2:].astype(np.float32)).all(axis=1)
        is_outside = (abs(pixels - clipped) > _SLACK).any(axis=1)
        if not self._clips:
            refuse(is_outside, f"reaches outside the image of {width}x{height}", "--clip-boxes cuts such boxes to fit")
            refuse(~has_area, "has no area", "--clip-boxes leaves such boxes out")
        return Placed(np.flatnonzero(has_area), corners[has_area], turn, int(is_outside[has_area].sum()))
