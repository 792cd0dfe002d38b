"""Reads LeRobot v3 folders, with a record for each episode in the layout of RLDS.

The calling thread reads the data files. The job's threads decode the videos, a short run of frames in each task, so
that one long episode keeps all of them busy and only a few episodes are in memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrtool.containers.streams import Stream
from tfrtool.engine.optimiser import used_features
from tfrtool.engine.sources.importer import Importer
from tfrtool.errors import Error, Location
from tfrtool.features.columns import frame_of
from tfrtool.formats.lerobot import layout
from tfrtool.formats.lerobot.read_frames import episode_tables, image_files, stored_values
from tfrtool.formats.lerobot.read_metadata import Declared, Episode, Folder, parquet_file, require_columns
from tfrtool.formats.lerobot.read_names import EPISODE_INDEX, STEPS, episode_name, rlds_names
from tfrtool.formats.lerobot.read_video import VideoError, png_frames
from tfrtool.images.decodable import format_of
from tfrtool.images.record_types import deep_image_type
from tfrtool.job import Job
from tfrtool.kernel.values import MAX_RECORD, Rows
from tfrtool.storage import inputs
from tfrtool.storage.inputs import Input
from tfrtool.types.feature_type import NUMBER_DTYPES, FeatureType, Types

_RUN_VALUES = 1 << 26  # A task decodes frames with about this many values in all. Each task opens its video anew.
_BATCH_ROWS, _BATCH_IMAGES = 4096, 32  # How many rows of a data file are read at once, without and with images.
_PLACES = ("episode_index", "frame_index", "task_index", "timestamp")
_RAW_DTYPES = ("float64", "complex64", "complex128")  # No list in a record can hold these exactly.
_ARROW_NAMES = {
    "halffloat": "float16",
    "float": "float32",
    "double": "float64",
    "string": "text",
    "large_string": "text",
}
_MADE = {layout.TASK: Declared("string", ()), "is_first": Declared("bool", ()), "is_last": Declared("bool", ())}


def _first_image(folder: Folder, key: str) -> bytes:
    if not folder.episodes:
        return b""
    item = folder.episodes[0].data
    with parquet_file(item) as file:
        require_columns(file, [key], item)
        batch = next(file.iter_batches(1, columns=[key], use_threads=False), None)
    try:
        return b"" if batch is None else image_files(batch[key])[0]
    except ValueError as problem:
        raise Error(f"{item.path}: {key!r} {problem}") from None


def _type_of(folder: Folder, key: str, declared: Declared) -> FeatureType:
    type_ = FeatureType(declared.dtype, (None, *declared.shape), sequence_axes=1, dataset=STEPS)
    if declared.dtype == "video":
        return type_._replace(dtype="uint8", encoding="image", file_format="png")
    if declared.dtype == "image":  # The metadata states neither the files' format nor their depth.
        first = _first_image(folder, key)
        dtype, file_format = (deep_image_type([first]) or FeatureType("uint8")).dtype, format_of(first)
        return type_._replace(dtype=dtype, encoding="image", file_format=file_format.lower() if file_format else None)
    if declared.dtype == "string":
        return type_._replace(dtype="text")
    return type_._replace(encoding="raw") if declared.dtype in _RAW_DTYPES else type_


def _own_type(folder: Folder, column: str) -> FeatureType:
    """The type of a column with one value for each episode."""
    stated = str(folder.own_columns[column])
    dtype = _ARROW_NAMES.get(stated, stated)
    if dtype not in (*NUMBER_DTYPES, "text"):
        raise Error(f"{folder.info.path}: the episodes' column {column!r} is {stated}, and not a number or text")
    is_optional = any(episode.own_values[column] is None for episode in folder.episodes)
    return FeatureType(dtype, encoding="raw" if dtype in _RAW_DTYPES else None, is_optional=is_optional)


class _Piece(NamedTuple):
    """Values that belong in an episode's record. A camera's come in several pieces, which are joined in order."""

    values: dict[str, Any]
    ends: Episode | None = None  # Set on an episode's last piece.


class _FolderReader:
    """Turns one folder into records. `types` has their features' types."""

    def __init__(self, info: Input) -> None:
        self.folder = folder = Folder(info)
        # The columns that number frames and tasks are left out, since a step has its position and its text.
        stored = {key: declared for key, declared in folder.features.items() if key not in layout.PLACE_COLUMNS}
        stored["timestamp"] = folder.features.get("timestamp", Declared("float32", ()))
        self._columns = [key for key in stored if key not in folder.videos]
        self._names = rlds_names(_MADE | stored)
        self.types = {self._names[key]: _type_of(folder, key, declared) for key, declared in (_MADE | stored).items()}
        if len(self.types) < len(self._names):
            raise Error(f"{info.path} has two features whose names differ only in a dot and a slash")
        self.types |= {episode_name(column): _own_type(folder, column) for column in folder.own_columns}
        self.types[EPISODE_INDEX] = FeatureType("int64")

    def _from_table(self, episode: Episode, table: Any, columns: Sequence[str]) -> tuple[dict[str, Any], Any]:
        """The values that an episode's rows give, by feature name, and the time of each frame."""
        where = f"{episode.data.path}: episode {episode.number}"

        def column(key: str, type_: FeatureType) -> Any:
            try:
                return stored_values(table[key], type_)
            except (ValueError, pa.ArrowException) as problem:
                raise Error(f"{where}: {key!r} {problem}") from None

        numbers, steps, tasks, times = (column(key, FeatureType(layout.PLACE_COLUMNS[key])) for key in _PLACES)
        if (numbers != episode.number).any():
            raise Error(f"{where} does not have the {episode.length:,} frames that the metadata states")
        if (np.diff(steps) <= 0).any():
            raise Error(f"{where} has frames that are repeated or out of order")
        try:
            texts = list(map(self.folder.tasks.__getitem__, tasks.tolist()))
        except KeyError as task:
            raise Error(f"{where} has the task {task}, which {layout.TASKS_PATH} does not list") from None
        made = {layout.TASK: texts, "is_first": steps == steps[0], "is_last": steps == steps[-1]}
        values = made | {key: column(key, self.types[self._names[key]]) for key in columns}
        return {self._names[key]: value for key, value in values.items()}, times.astype(np.float64)

    def _own_values(self, episode: Episode) -> dict[str, Any]:
        values = {EPISODE_INDEX: episode.number}
        for column, value in episode.own_values.items():
            if value is not None:
                name, array = episode_name(column), pa.array([value], self.folder.own_columns[column])
                values[name] = stored_values(pa.chunked_array([array]), self.types[name])
        return values

    def _decoded(self, episode: Episode, camera: str, times: Any) -> _Piece | VideoError:
        clip, fps = episode.clips[camera], self.folder.fps
        if not clip.start + times.max() + 0.5 / fps < clip.end:  # The frames after that are another episode's.
            return VideoError(
                f"{clip.video.path} has episode {episode.number} from {clip.start:.3f} s to {clip.end:.3f} s, by the "
                f"metadata, which is too short for its {episode.length:,} frames"
            )
        try:
            files = png_frames(clip.video, (clip.start + times).tolist(), fps, self.folder.features[camera].shape)
        except VideoError as error:
            return error
        return _Piece({self._names[camera]: files})

    def _tasks(self, unused: Sequence[str]) -> Iterator[Callable[[], _Piece | VideoError]]:
        """The work that gives the pieces of all episodes, in order. The `unused` cameras get no frames."""
        columns = [key for key in self._columns if key not in unused]
        has_images = any(self.folder.features[key].dtype == "image" for key in columns if key != "timestamp")
        wanted, batch_rows = list(dict.fromkeys([*_PLACES, *columns])), _BATCH_IMAGES if has_images else _BATCH_ROWS
        for _, group in groupby(self.folder.episodes, lambda episode: episode.data):
            episodes = list(group)
            for episode, table in zip(episodes, episode_tables(episodes, wanted, batch_rows), strict=True):
                values, times = self._from_table(episode, table, columns)
                for camera in episode.clips:
                    if camera not in unused:
                        run = max(1, _RUN_VALUES // math.prod(self.folder.features[camera].shape))
                        for start in range(0, episode.length, run):
                            yield partial(self._decoded, episode, camera, times[start : start + run])
                values |= {self._names[key]: [] for key in unused} | self._own_values(episode)
                yield partial(_Piece, values, episode)

    def frames(self, used: set[str], job: Job) -> Iterator[Rows]:
        """A frame for each episode. A camera whose name is not in `used` is not read, and has no values."""
        folder = self.folder
        cameras = [key for key, declared in folder.features.items() if declared.dtype in ("image", "video")]
        unused = [key for key in cameras if self._names[key] not in used]
        files = [episode.data for episode in folder.episodes]
        files += [clip.video for episode in folder.episodes for key, clip in episode.clips.items() if key not in unused]
        files = list(dict.fromkeys(files))
        inputs.require_all(files)
        size = inputs.total_size(files) or 0
        job.options.reporter.expect(size)
        with closing(job.threads.map(lambda task: task(), self._tasks(unused))) as pieces:
            for position, episode in enumerate(folder.episodes):
                record = self._joined(pieces, episode, job)
                job.options.reporter.advance(size // len(folder.episodes))
                if record is not None:
                    frame = frame_of(record, Location(folder.info.path, position))
                    del record  # It may be huge, so it must not stay alive beside its frame.
                    yield Rows.of([frame])

    def _joined(self, pieces: Iterator[_Piece | VideoError], episode: Episode, job: Job) -> dict[str, Any] | None:
        """Take the pieces of the next episode, and return its features, or None if it is skipped."""
        record: dict[str, Any] = {}
        size, damage = 0, None
        for piece in pieces:
            if isinstance(piece, VideoError):
                if not job.options.skip_errors:
                    raise piece
                damage = damage or piece
            elif piece.ends:
                record |= piece.values
                break
            else:
                for name, files in piece.values.items():
                    record.setdefault(name, []).extend(files)
                    size += sum(map(len, files))
            if size > MAX_RECORD:
                raise Error(
                    f"{self.folder.info.path}: the images of episode {episode.number} are over the limit of 2 GiB for "
                    "a record; leave out a camera with --drop"
                )
        if damage:
            job.skip(str(damage))
            return None
        return dict(sorted(record.items()))


class LeRobotImporter(Importer):
    """Its inputs are the info files of folders, which must all have the same features."""

    studies_types = True

    def __init__(self) -> None:
        self._readers: dict[str, _FolderReader] = {}
        self._types: Types = {}

    def study(self, streams: Sequence[Stream], job: Job) -> None:
        for stream in streams:
            reader = self._readers[stream.input.name] = _FolderReader(stream.input)
            self._types = self._types or reader.types
            for name in sorted(self._types.keys() | reader.types.keys()):
                first, own = self._types.get(name, "missing"), reader.types.get(name, "missing")
                if first != own:
                    raise Error(
                        f"{name!r} is {first} in {streams[0].path} but {own} in {stream.path}; LeRobot folders that "
                        "are read together must have the same features"
                    )

    def feature_types(self) -> Types:
        return dict(sorted(self._types.items()))

    def other_files(self, item: Input) -> Sequence[Input]:
        return Folder(item).files()

    def frames(self, stream: Stream, job: Job) -> Iterator[Rows]:
        return self._readers[stream.input.name].frames(used_features(self.later_stages, set(self._types)), job)
