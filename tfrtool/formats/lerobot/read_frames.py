"""Reads the rows of a LeRobot data file, an episode at a time, and converts their columns to stored values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrtool.errors import Error
from tfrtool.formats.lerobot.read_metadata import Episode, parquet_file, require_columns
from tfrtool.types.codecs import numpy_dtype
from tfrtool.types.feature_type import PLAIN_DTYPES, FeatureType, shape_text
from tfrtool.types.storing import converted
from tfrtool.wording import counted

_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def episode_tables(episodes: Sequence[Episode], columns: Sequence[str], batch_rows: int) -> Iterator[Any]:
    """An Arrow table for each of the episodes, which must be all those of one data file."""
    item = episodes[0].data
    with parquet_file(item) as file:
        require_columns(file, columns, item)
        stated = sum(episode.length for episode in episodes)
        if file.metadata.num_rows != stated:
            raise Error(
                f"{item.path} has {counted(file.metadata.num_rows, 'frame')}, but the metadata states {stated:,}"
            )
        batches = file.iter_batches(batch_rows, columns=columns, use_threads=False)
        held: list[Any] = []
        for episode in episodes:
            while sum(map(len, held)) < episode.length:
                if (batch := next(batches, None)) is None:
                    raise Error(f"{item.path} is damaged: its rows end within episode {episode.number}")
                held.append(batch)
            table = pa.Table.from_batches(held)
            held = table.slice(episode.length).to_batches()
            yield table.slice(0, episode.length)


def _without_nulls(array: Any) -> Any:
    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if array.null_count:
        raise ValueError("has a frame with a missing value")
    return array


def _flat(array: Any, shape: tuple[int, ...]) -> Any:
    """The values in an array of nested lists, each of which must have this shape. Axes of size 1 may differ."""
    sizes, array = [], _without_nulls(array)
    while isinstance(array, _LISTS):
        lengths = pc.unique(array.value_lengths()).to_pylist()
        if len(lengths) != 1:
            raise ValueError(f"has lists of different lengths, but the metadata states the shape {shape_text(shape)}")
        sizes.append(lengths[0])
        array = _without_nulls(array.flatten())
    if [size for size in sizes if size != 1] != [size for size in shape if size != 1]:
        raise ValueError(f"has the shape {shape_text(tuple(sizes))}, but the metadata states {shape_text(shape)}")
    return array


def image_files(column: Any) -> list[bytes]:
    """The files in a column of Hugging Face's images. A ValueError has a text that can follow the column's name."""
    if not pa.types.is_struct(column.type) or column.type.get_field_index("bytes") < 0:
        raise ValueError("does not hold images")
    files = pc.struct_field(column, "bytes").cast(pa.large_binary())
    if files.null_count:
        raise ValueError("has a frame whose image is not stored in the file")
    return list(files.to_pylist())


def stored_values(column: Any, type_: FeatureType) -> Any:
    """What a record stores for a column of an episode. A ValueError has a text that can follow the column's name."""
    if type_.encoding == "image":
        return image_files(column)
    values = _flat(column.combine_chunks(), tuple(size or 0 for size in type_.item_shape))
    if type_.dtype == "text":
        return values.cast(pa.large_string()).cast(pa.large_binary()).to_pylist()
    numbers = converted(values.to_numpy(zero_copy_only=False), type_.dtype)
    if type_.encoding == "raw":
        steps = np.ascontiguousarray(numbers).reshape(len(column), -1)
        return steps.view(f"V{steps[0].nbytes}").ravel().tolist()
    return numbers.astype(numpy_dtype(PLAIN_DTYPES[type_.kind]), copy=False)
