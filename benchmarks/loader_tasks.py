"""The four jobs on which loaders are compared, and the work on a batch that is the same for every loader."""

import os
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

CORES = len(os.sched_getaffinity(0))
SIDE = 224  # Photos are cropped to a square of this many pixels.
TOKEN_LISTS = ("input_ids", "input_mask", "segment_ids")
NUMBERS, CATEGORIES = [f"num_{n}" for n in range(13)], [f"cat_{n}" for n in range(26)]

# How the other loaders store a record. This is their best case: packed, narrow, and with no missing values.
TOKEN_ROW = np.dtype([("id", "i8"), *((name, "u2", 128) for name in TOKEN_LISTS)])
TABULAR_ROW = np.dtype([("id", "i8"), ("label", "i8"), *((n, "f4") for n in NUMBERS), *((n, "S8") for n in CATEGORIES)])


class Task(NamedTuple):
    """Reading `records` of a workload in a random order. Without a `row`, the records are JPEG files."""

    workload: str
    records: int
    batch_size: int
    row: np.dtype | None
    picks: int = 0  # If not 0, the loader is asked for this many records by number, in place of a shuffled epoch.

    def order(self) -> np.ndarray:
        generator = np.random.default_rng(0)
        return generator.integers(self.records, size=self.picks) if self.picks else generator.permutation(self.records)

    def requests(self, batches: int = 1) -> Iterator[list[int]]:
        """The record numbers of so many batches at a time."""
        order, step = self.order().tolist(), batches * self.batch_size
        return (order[start : start + step] for start in range(0, len(order), step))

    def stacked(self, rows: Iterable[bytes]) -> np.ndarray:
        """One array of bytes for a batch of stored rows. Photos are decoded, cropped and flipped."""
        if self.row is None:
            import simplejpeg

            return np.stack([_cropped(simplejpeg.decode_jpeg(row)) for row in rows])
        return np.frombuffer(bytearray().join(rows), np.uint8)

    def for_model(self, stacked: Any) -> dict[str, np.ndarray]:
        """What a training loop needs: a contiguous array for each feature, with the tokens as int64."""
        if self.row is None:
            return {"image/encoded": np.asarray(stacked)}
        rows = np.asarray(stacked).reshape(-1).view(self.row)
        dtypes = dict.fromkeys(TOKEN_LISTS, np.int64)
        return {name: np.ascontiguousarray(rows[name], dtypes.get(name)) for name in self.row.names}

    def batch(self, rows: Sequence[bytes]) -> dict[str, np.ndarray]:
        return self.for_model(self.stacked(rows))

    def spec(self) -> dict[str, Any]:
        """The spec with which tfrtool gives the same batches."""
        from tfrtool import Feature

        if self.row is None:
            return {"image/encoded": Feature("uint8", [SIDE, SIDE, 3], encoding="image", crop="random", flip=True)}
        if self.row == TOKEN_ROW:
            return {"id": "int64"} | dict.fromkeys(TOKEN_LISTS, Feature("int64", [128]))
        numbers = dict.fromkeys(NUMBERS, Feature("float", default=0.0))
        return {"id": "int64", "label": "int64"} | numbers | dict.fromkeys(CATEGORIES, Feature("S8", default=b""))


TASKS = {
    "tokens": Task("tokens", 200_000, 256, TOKEN_ROW),
    "random": Task("tokens", 200_000, 256, TOKEN_ROW, picks=51_200),
    "tabular": Task("tabular", 400_000, 1024, TABULAR_ROW),
    "photos": Task("photos", 2160, 32, None),
}


def _cropped(image: np.ndarray) -> np.ndarray:
    """A region of 8% to 100% of the area and 3/4 to 4/3 of a square's proportions, resized and perhaps mirrored."""
    import cv2

    full_height, full_width = image.shape[:2]
    height = width = full_height + full_width
    while height > full_height or width > full_width:
        side, stretch = (
            (full_height * full_width * random.uniform(0.08, 1)) ** 0.5,
            (4 / 3) ** random.uniform(-0.5, 0.5),
        )
        height, width = round(side / stretch), round(side * stretch)
    top, left = random.randint(0, full_height - height), random.randint(0, full_width - width)
    square = cv2.resize(image[top : top + height, left : left + width], (SIDE, SIDE))
    return cv2.flip(square, 1) if random.getrandbits(1) else square
