"""The statistics with which LeRobot normalises a feature, for one episode and for the whole data set.

Numbers have statistics for each position of their last axis, and NaN and infinity are left out of them. Cameras have
statistics for each channel, with pixels scaled to the range from 0 to 1.

The statistics are the minimum, maximum, mean, standard deviation and five quantiles. Those of a camera count every
pixel before it is encoded. The quantiles of a feature with over 524,288 numbers come from an even sample.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrtool.types.codecs import image_libraries

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
SAMPLE_VALUES = 1 << 19  # A feature's quantiles are exact up to this many values, and come from a sample beyond that.

Figures = dict[str, Any]  # An array for each of LeRobot's names, such as "mean".

_RANKED = ("min", "max", *QUANTILES)
_SHARES = np.array([0, 1, *QUANTILES.values()])
_LEAST_SAMPLE_ROWS = 1000
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly, so the sample follows no episode's rhythm.


def as_rows(values: Any) -> Any:
    """A feature's values in all steps, with a column for each position of a step's last axis."""
    return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)


def number_figures(rows: Any) -> Figures:
    """The statistics of each column. Here `count` is the number of each column's finite values."""
    is_finite = np.isfinite(rows)
    counts = is_finite.sum(axis=0)
    ascending = np.where(is_finite, rows.astype(np.float64), np.nan)
    ascending.sort(axis=0)  # NaN comes last.
    ascending[np.isnan(ascending)] = 0
    mean = ascending.sum(axis=0) / np.maximum(counts, 1)
    squares = np.square(rows - mean).sum(axis=0, where=is_finite)
    ranks, columns = _SHARES[:, None] * np.maximum(counts - 1, 0), np.arange(rows.shape[1])
    below, above = ascending[ranks.astype(int), columns], ascending[np.ceil(ranks).astype(int), columns]
    ranked = dict(zip(_RANKED, below + (above - below) * (ranks % 1), strict=True))
    return ranked | {"mean": mean, "std": np.sqrt(squares / np.maximum(counts, 1)), "count": counts}


def pixel_counts(images: Any) -> Any:
    """How often each of the 256 values occurs in each channel, for images with the axes (step, y, x, channel)."""
    _, pillow = image_libraries()
    strip = images.reshape(-1, *images.shape[2:])
    counts = pillow.fromarray(strip[:, :, 0] if strip.shape[2] == 1 else strip).histogram()
    return np.array(counts).reshape(-1, 256)


def camera_figures(counts: Any) -> Figures:
    """The statistics of the pixels that `pixel_counts` counted, each with the shape (channels, 1, 1)."""
    levels, ends = np.arange(256) / 255, counts.cumsum(axis=1)
    total = ends[0, -1]
    mean = (counts * levels).sum(axis=1) / total
    variance = (counts * np.square(levels - mean[:, None])).sum(axis=1) / total
    ranked = (ends <= np.rint(_SHARES * (total - 1))[:, None, None]).sum(axis=2) / 255
    figures = dict(zip(_RANKED, ranked, strict=True)) | {"mean": mean, "std": np.sqrt(variance)}
    return {name: values.reshape(-1, 1, 1) for name, values in figures.items()}


class NumberTotals:
    """Adds up one feature's statistics over all episodes, in memory that does not grow with their number."""

    def __init__(self) -> None:
        self._count: Any = 0
        self._mean: Any = 0.0
        self._squares: Any = 0.0  # The sum of the squared distances from the mean.
        self._least: Any = np.inf
        self._most: Any = -np.inf
        # A row is in the sample if its key is at most the limit, which is halved whenever the sample is too large.
        self._samples: list[tuple[Any, Any]] = []
        self._key_limit, self._rows_seen, self._rows_kept = ~np.uint64(0), 0, 0

    def add(self, rows: Any, figures: Figures) -> None:
        """Add an episode's rows, given their `number_figures`."""
        count, shift = figures["count"], figures["mean"] - self._mean
        share = count / np.maximum(self._count + count, 1)
        self._squares = self._squares + figures["std"] ** 2 * count + shift**2 * self._count * share
        self._count, self._mean = self._count + count, self._mean + shift * share
        self._least = np.minimum(self._least, np.where(count, figures["min"], np.inf))
        self._most = np.maximum(self._most, np.where(count, figures["max"], -np.inf))

        keys = np.arange(self._rows_seen, self._rows_seen + len(rows), dtype=np.uint64) * _GOLDEN_RATIO
        self._rows_seen += len(rows)
        self._sample(keys, rows)
        while self._rows_kept > max(SAMPLE_VALUES // rows.shape[1], _LEAST_SAMPLE_ROWS):
            self._key_limit //= np.uint64(2)
            self._resample()
        if len(self._samples) > 1000:  # Many small arrays take more memory than their values.
            self._resample()

    def _sample(self, keys: Any, rows: Any) -> None:
        is_kept = keys <= self._key_limit
        self._samples.append((keys[is_kept], rows[is_kept]))
        self._rows_kept += int(is_kept.sum())

    def _resample(self) -> None:
        keys, rows = map(np.concatenate, zip(*self._samples, strict=True))
        self._samples, self._rows_kept = [], 0
        self._sample(keys, rows)

    def figures(self) -> Figures:
        return number_figures(np.concatenate([rows for _, rows in self._samples])) | {
            "min": np.where(self._count, self._least, 0),
            "max": np.where(self._count, self._most, 0),
            "mean": self._mean,
            "std": np.sqrt(self._squares / np.maximum(self._count, 1)),
        }
