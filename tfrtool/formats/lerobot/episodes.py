"""The stage that does all the work on one episode: decoding it, encoding its videos, and measuring it."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Placement, Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Location
from tfrtool.formats.lerobot.choosing import Choice, Form, choose
from tfrtool.formats.lerobot.statistics import Figures, as_rows, camera_figures, number_figures, pixel_counts
from tfrtool.formats.lerobot.untyped import has_empty_steps, with_guessed_types
from tfrtool.formats.lerobot.video import LONGEST_SIDE, Encoder, Packet
from tfrtool.kernel.values import Rows
from tfrtool.types.codecs import decode_item, decode_jpegs, image_libraries
from tfrtool.types.decoding import decode_features
from tfrtool.types.feature_type import FeatureType, Types, names_to_decode, shape_text
from tfrtool.types.schema_stats import names_in
from tfrtool.wording import counted, listed

_BLOCK_BYTES = 1 << 20  # A camera is decoded this much at a time, since a whole episode's pixels can take gigabytes.
_NOT_AN_EPISODE = (
    "each record must be an episode, but this has no feature with a value for each step; "
    "give the types with --schema, or first make episodes of single steps with `tfrtool group`"
)


class Episode(NamedTuple):
    """An episode that is ready to be written, apart from its place in the data set. The dicts are by LeRobot's keys."""

    location: Location
    length: int
    choices: Mapping[str, Choice]
    tasks: list[str]  # One for each frame.
    features: dict[str, dict[str, Any]]  # As the info file describes them.
    columns: dict[str, Any]  # For the data file, as Arrow arrays.
    videos: dict[str, list[Packet]]
    own_values: dict[str, Any]  # For the episode's row, as Arrow arrays of one value.
    figures: dict[str, Figures]
    numbers: dict[str, Any]  # These two are for the statistics of the whole data set.
    pixel_counts: dict[str, Any]

    def add_numbers(self, key: str, values: Any, names: list[str] | None = None) -> None:
        """Add a feature from an array whose first axis is the steps. LeRobot gives a single number the shape [1]."""
        shape = list(values.shape[1:]) or [1]
        column = pa.array(values.ravel())
        for size in reversed(shape if shape != [1] else []):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        self.features[key] = {"dtype": values.dtype.name, "shape": shape, "names": names}
        self.columns[key], self.numbers[key] = column, as_rows(values)
        self.figures[key] = number_figures(self.numbers[key])


class _Misfit(Exception):
    """A feature of an episode that can't be written. The arguments are its name and the problem."""


def _texts(name: str, items: Any) -> list[str]:
    try:
        return [text.decode() for text in items.ravel()]
    except UnicodeDecodeError:
        raise _Misfit(name, "is not UTF-8 text") from None


def _image_blocks(name: str, type_: FeatureType, items: Any) -> Iterator[Any]:
    """The pixels of a feature's image files or arrays, for a few steps at a time."""

    def pixels(step: int) -> Any:
        try:
            return np.atleast_3d(decode_item(items[step], type_) if type_.encoding == "image" else items[step])
        except ValueError as problem:
            raise _Misfit(name, f"{problem}, in step {step}") from None

    first = pixels(0)
    if not first.size or max(first.shape) > LONGEST_SIDE:
        raise _Misfit(
            name, f"has the shape {shape_text(first.shape)}; a side must be from 1 to {LONGEST_SIDE:,} pixels"
        )
    block_steps = max(1, _BLOCK_BYTES // first.nbytes)
    for start in range(0, len(items), block_steps):
        part = items[start : start + block_steps]
        block = np.empty((len(part), *first.shape), first.dtype)
        for at in decode_jpegs(part, type_, block):
            image = pixels(start + at) if start + at else first
            if image.shape != first.shape:
                shapes = f"{shape_text(image.shape)} in step {start + at}, but {shape_text(first.shape)} in step 0"
                raise _Misfit(name, f"has the shape {shapes}; LeRobot needs one size")
            block[at] = image
        yield block


def _image_file(item: Any, pixels: Any) -> bytes:
    """The stored file, if Pillow gives LeRobot these pixels from it. Otherwise, as for a palette, a new PNG file."""
    imagecodecs, pillow = image_libraries()
    if isinstance(item, bytes):
        with pillow.open(io.BytesIO(item)) as image:
            if image.mode == ("L", "LA", "RGB", "RGBA")[pixels.shape[2] - 1] and "exif" not in image.info:
                return item
    return bytes(imagecodecs.png_encode(pixels))


def _part_names(parts: Mapping[str, Any]) -> list[str]:
    """A name for each position of a vector that joins several features."""
    widths = {name: as_rows(values).shape[1] for name, values in parts.items()}
    return [
        name.rpartition("/")[2] + (f"_{at}" if width > 1 else "")
        for name, width in widths.items()
        for at in range(width)
    ]


def episodes_in(chunk: Chunk) -> Iterable[Episode]:
    """The episodes in a chunk that `EncodingEpisodes` gave."""
    return chunk.result or map(pickle.loads, chunk.frames)


class EncodingEpisodes(Stage):
    """Makes an `Episode` of each of a chunk's records, for `episodes_in`. What a record becomes depends on no other."""

    label = "encode episodes"
    mode = Mode.ONE_FOR_ONE
    placement = Placement.THREADS
    resources = Resources(max_elements=1)
    reads = None
    needs_types = True
    is_remote = False

    def __init__(self, fps: Fraction, video: bool) -> None:
        self.fps, self.video = fps, video

    def for_remote(self) -> Self:
        return self.replace(is_remote=True)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        episodes = []
        for row in range(len(chunk)):
            with chunk.attributing_errors_to(row):
                try:
                    episodes.append(self._episode(chunk.slice(row, row + 1), stats))
                except _Misfit as misfit:
                    name, problem = misfit.args
                    raise chunk.error(row, f"{name!r} {problem}", skippable=True) from None
        if self.is_remote:  # Only a chunk's frames travel from task to task.
            return chunk.with_frames(Rows.of(map(pickle.dumps, episodes)))
        return chunk.replace(result=episodes)

    def _episode(self, record: Chunk, stats: StageStats) -> Episode:
        types = with_guessed_types(record, self.settings.types)
        choices = choose(types, self.video)
        if not (choices or has_empty_steps(record)):
            raise record.error(0, _NOT_AN_EPISODE)
        types = {name: types[name] for choice in choices.values() for name in choice.sources}
        items = _items_of(record, types)
        length = _length(choices, types, items) if choices else 0
        episode = Episode(record.location(0), length, choices, [""] * length, {}, {}, {}, {}, {}, {}, {})
        if not length:
            return episode
        if left_out := sorted(names_in(record) - names_to_decode(types)):
            reason = "as LeRobot holds only texts, images and numbers of one shape (--schema gives a feature a type)"
            stats.warn(f"left out {listed(map(repr, left_out), 20)}, {reason}", f"left out {left_out}")
        for key, (form, sources) in choices.items():
            name = sources[0]
            type_, values = types[name], items[name]
            if form is Form.EPISODE:
                is_text = type_.dtype == "text"
                found = _texts(name, values) if is_text else values.ravel()
                column = pa.array(found, pa.string() if is_text else None)
                episode.own_values[key] = column if len(column) else pa.nulls(1, column.type)
            elif form is Form.TASK:
                texts = _texts(name, values) or [""]
                episode.tasks[:] = texts if len(texts) == length else texts * length
            elif form is Form.TEXT:
                episode.features[key] = {"dtype": "string", "shape": [1], "names": None}
                episode.columns[key] = pa.array(_texts(name, values), pa.string())
            elif form is not Form.NUMBERS:
                self._add_camera(episode, key, form, values, _image_blocks(name, type_, values))
            elif type_.encoding == "image":
                episode.add_numbers(key, np.concatenate(list(_image_blocks(name, type_, values))))
            elif len(sources) > 1:
                parts = {source: items[source] for source in sources}
                episode.add_numbers(key, np.hstack(list(map(as_rows, parts.values()))), _part_names(parts))
            else:
                episode.add_numbers(key, values)
        return episode

    def _add_camera(self, episode: Episode, key: str, form: Form, items: Any, blocks: Iterator[Any]) -> None:
        encoder, counts, files = None, 0, list[bytes]()
        for block in blocks:
            counts += pixel_counts(block)
            if form is Form.VIDEO:
                encoder = encoder or Encoder(block.shape[1], block.shape[2], self.fps)
                encoder.add(block)
            else:
                files += map(_image_file, items[len(files) :], block)
        if encoder:
            episode.videos[key] = encoder.finish()
        else:  # This is how Hugging Face stores an image.
            fields = [pa.array(files, pa.binary()), pa.nulls(len(files), pa.string())]
            episode.columns[key] = pa.StructArray.from_arrays(fields, ["bytes", "path"])
        dtype, axes = "video" if encoder else "image", ["height", "width", "channels"]
        episode.features[key] = {"dtype": dtype, "shape": list(block.shape[1:]), "names": axes}
        episode.pixel_counts[key], episode.figures[key] = counts, camera_figures(counts)


def _items_of(record: Chunk, types: Types) -> dict[str, Any]:
    """Each feature's items in a record: one for each step, or else one for the episode, or none."""
    items = {}
    for name, found in decode_features(record, types, decodes_media=False).items():
        is_one_array = types[name].shape and not found.has_axis and len(found.items)
        items[name] = found.items[0] if is_one_array else found.items
    return items


def _length(choices: Mapping[str, Choice], types: Types, items: Mapping[str, Any]) -> int:
    """The number of steps, on which all features with steps must agree."""
    names = [name for form, sources in choices.values() if form is not Form.EPISODE for name in sources]
    first, *others = [name for name in names if types[name].shape]
    for name in others:
        if len(items[name]) != len(items[first]):
            problem = f"has {counted(len(items[name]), 'step')}, but {first!r} has {len(items[first]):,}"
            raise _Misfit(name, f"{problem}; --drop a feature that doesn't have a value for each step")
    return len(items[first])
