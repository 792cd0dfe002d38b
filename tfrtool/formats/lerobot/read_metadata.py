"""Reads what a LeRobot folder says about itself: its features, its tasks, and where each episode lies."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfrtool.errors import Error, file_errors
from tfrtool.formats.lerobot import layout
from tfrtool.formats.lerobot.layout import EPISODE_PREFIX
from tfrtool.storage import urls
from tfrtool.storage.inputs import Input, read_small_file
from tfrtool.storage.stores import storage_for
from tfrtool.storage.text import text_of
from tfrtool.types.feature_type import NUMBER_DTYPES
from tfrtool.wording import counted

_EPISODES_FOLDER = "meta/episodes"
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?\d?)d)?\}")  # As in `{file_index:03d}`.
_HOW_TO_CONVERT = (
    "convert a copy of it with `python -m lerobot.datasets.v30.convert_dataset_v21_to_v30 --repo-id=NAME "
    "--root=PARENT --push-to-hub=false`, where the copy is the folder PARENT/NAME"
)


class Declared(NamedTuple):
    """A feature as the info file declares it. The shape is that of one frame, with a camera's channels last."""

    dtype: str  # A NumPy number type, "string", "image" or "video".
    shape: tuple[int, ...]


class Clip(NamedTuple):
    """The part of a video that shows one episode, in seconds."""

    video: Input
    start: float
    end: float


class Episode(NamedTuple):
    number: int
    length: int
    data: Input
    clips: dict[str, Clip]  # By camera.
    own_values: dict[str, Any]  # By column. None is a value that the episode lacks.


@contextmanager
def parquet_file(item: Input) -> Iterator[Any]:
    """Open a Parquet file for streaming. Damage that the block comes across raises an Error that names the file."""
    with item.open(is_ahead=False) as stored:
        try:
            yield pq.ParquetFile(stored, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, OSError, UnicodeError) as cause:
            raise Error(f"{item.path} is cut short, damaged or not a Parquet file: {str(cause).strip()}") from None


def require_columns(file: Any, names: Sequence[str], item: Input) -> None:
    present = file.schema_arrow.names
    if missing := [name for name in names if name not in present]:
        raise Error(f"{item.path} has no column {missing[0]!r}, which this LeRobot folder needs")


def _rows_of(item: Input, columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Some columns of a file of metadata, each as the given Arrow type."""
    with parquet_file(item) as file:
        require_columns(file, list(columns), item)
        table = file.read(list(columns), use_threads=False).cast(pa.schema(columns))
        if empty := [name for name in columns if table[name].null_count and not name.startswith(EPISODE_PREFIX)]:
            raise Error(f"{item.path} has a row with no {empty[0]!r}")
        return list(table.to_pylist())


class Folder:
    """One LeRobot v3 folder. Making it reads only the info file. Metadata that is wrong raises an Error."""

    def __init__(self, info: Input) -> None:
        self.info, self.root = info, urls.folder_of(urls.folder_of(info.name))
        self._files: dict[str, Input] = {}
        try:
            self._stated = json.loads(text_of(read_small_file(info.name)))
        except (ValueError, RecursionError) as cause:
            raise Error(f"{info.path} is not valid JSON: {cause}") from None
        self._require_version_3()
        self.fps: float = self._value("fps", int | float)
        if not 0 < self.fps < np.inf:
            raise Error(f"{info.path} has the 'fps' {self.fps}, which is not a number of frames per second")
        self.features = {key: self._declared(key, entry) for key, entry in self._value("features", dict).items()}
        self.videos = [key for key, declared in self.features.items() if declared.dtype == "video"]

    def _value(self, key: str, kind: Any) -> Any:
        value = self._stated.get(key) if isinstance(self._stated, dict) else None
        if not isinstance(value, kind):
            raise Error(f"{self.info.path} has no valid {key!r}, which the info file of a LeRobot folder needs")
        return value

    def _require_version_3(self) -> None:
        version = self._value("codebase_version", str)
        if not re.match(r"v?3\b", version):
            problem = f"{self.info.path} says that this is a LeRobot {version!r} folder, and tfrtool reads only v3"
            if version == "v2.1":
                raise Error(f"{problem}; {_HOW_TO_CONVERT}")
            if re.match(r"v?[12]\b", version):
                raise Error(f"{problem}; bring it to v2.1 with an older release of lerobot, and then {_HOW_TO_CONVERT}")
            raise Error(problem)

    def _declared(self, key: str, entry: Any) -> Declared:
        dtype, shape = (entry.get("dtype"), entry.get("shape")) if isinstance(entry, dict) else (None, None)
        if dtype not in (*NUMBER_DTYPES, "string", "image", "video"):
            raise Error(f"{self.info.path}: {key!r} has the dtype {dtype!r}, which tfrtool can't read")
        is_camera = dtype in ("image", "video")
        has_sizes = isinstance(shape, list) and all(type(size) is int and size > 0 for size in shape)
        if shape is None or not has_sizes or (is_camera and len(shape) != 3):
            raise Error(f"{self.info.path}: {key!r} can't have the shape {shape!r}")
        if is_camera and shape[0] <= 4 < shape[2]:  # LeRobot allows the channels first, and often misnames the axes.
            shape = [*shape[1:], shape[0]]
        return Declared(dtype, () if shape == [1] else tuple(shape))

    def _file(self, relative: str) -> Input:
        if relative not in self._files:
            self._files[relative] = Input(urls.join(self.root, relative))
        return self._files[relative]

    def _stated_file(self, template_key: str, row: dict[str, Any], prefix: str, camera: str = "") -> Input:
        """The file that a path in the info file gives for a row of the episodes' table.

        The path is checked as text, and links are followed, since Hugging Face's cache keeps every file as a link.
        """
        values = {"video_key": camera} | {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}

        def filled(found: re.Match[str]) -> str:
            return str(values.get(found[1], found[0])).zfill(int(found[2] or 0))

        path = _PLACEHOLDER.sub(filled, self._value(template_key, str))
        if re.search(r"^[/\\]|^\w+:|::|\0", path) or ".." in re.split(r"[/\\]", path):
            raise Error(f"{self.info.path}: its {template_key!r} gives {path!r}, which is not inside the folder")
        return self._file(path)

    @cached_property
    def tasks(self) -> dict[int, bytes]:
        """The text of each task, by its `task_index`."""
        item = self._file(layout.TASKS_PATH)
        with parquet_file(item) as file:
            column = layout.TASK_COLUMN if layout.TASK_COLUMN in file.schema_arrow.names else layout.TASK
        rows = _rows_of(item, {"task_index": pa.int64(), column: pa.large_string()})
        tasks = {row["task_index"]: row[column].encode() for row in rows}
        if len(tasks) < len(rows):
            raise Error(f"{item.path} gives the same 'task_index' to several tasks")
        self._require_total("total_tasks", len(tasks), "task", item.path)
        return tasks

    @cached_property
    def _episode_files(self) -> list[Input]:
        folder = self._file(_EPISODES_FOLDER)
        with file_errors("read", folder.path):
            found = storage_for(folder.name).walk(folder.name) if folder.exists else ()
            paths = sorted(urls.relative(path, self.root) for path, _ in found if path.endswith(".parquet"))
        return list(map(self._file, paths))

    @cached_property
    def own_columns(self) -> dict[str, Any]:
        """The Arrow type of each column that has a number or text for a whole episode."""
        if not self._episode_files:
            return {}
        with parquet_file(self._episode_files[0]) as file:
            return {field.name: field.type for field in file.schema_arrow if field.name.startswith(EPISODE_PREFIX)}

    @cached_property
    def episodes(self) -> list[Episode]:
        columns = dict.fromkeys(["episode_index", "length", "data/chunk_index", "data/file_index"], pa.int64())
        for camera in self.videos:
            columns |= {f"videos/{camera}/{name}_index": pa.int64() for name in ("chunk", "file")}
            columns |= {f"videos/{camera}/{name}_timestamp": pa.float64() for name in ("from", "to")}
        columns |= self.own_columns
        tables = self._episode_files
        episodes = [self._episode(row, table) for table in tables for row in _rows_of(table, columns)]
        where = (tables[0] if len(tables) == 1 else self._file(_EPISODES_FOLDER)).path
        self._require_total("total_episodes", len(episodes), "episode", where)
        self._require_total("total_frames", sum(episode.length for episode in episodes), "frame", where)
        return sorted(episodes, key=lambda episode: episode.number)

    def _episode(self, row: dict[str, Any], table: Input) -> Episode:
        if row["length"] < 1:
            raise Error(f"{table.path}: episode {row['episode_index']} has the length {row['length']}")
        clips = {}
        for camera in self.videos:
            prefix = f"videos/{camera}"
            video = self._stated_file("video_path", row, prefix, camera)
            clips[camera] = Clip(video, row[f"{prefix}/from_timestamp"], row[f"{prefix}/to_timestamp"])
        data, own_values = self._stated_file("data_path", row, "data"), {name: row[name] for name in self.own_columns}
        return Episode(row["episode_index"], row["length"], data, clips, own_values)

    def _require_total(self, key: str, found: int, noun: str, where: str) -> None:
        if found != (stated := self._value(key, int)):
            raise Error(f"{where} lists {counted(found, noun)}, but {self.info.path} states {stated:,}")

    def files(self) -> list[Input]:
        """The files that exist and that reading may open, apart from the info file."""
        _ = self.tasks, self.episodes
        return [item for relative, item in self._files.items() if item.exists and relative != _EPISODES_FOLDER]
