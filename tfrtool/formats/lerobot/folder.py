"""Gives each episode its place in the data set, and writes the folder's files."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tfrtool.errors import DataError
from tfrtool.formats.lerobot import layout
from tfrtool.formats.lerobot.choosing import Choice
from tfrtool.formats.lerobot.episodes import Episode
from tfrtool.formats.lerobot.files import FILES_IN_FOLDER, Series, TableWriter, tasks_file
from tfrtool.formats.lerobot.statistics import Figures, NumberTotals, camera_figures
from tfrtool.formats.lerobot.video import VideoWriter, pixel_format
from tfrtool.storage import urls
from tfrtool.storage.staging import Staging, Target
from tfrtool.types.feature_type import shape_text

DATA_MEGABYTES, VIDEO_MEGABYTES = 100, 200  # LeRobot's own sizes for a file.
# LeRobot finds a frame by its time as a float32, and allows it to be 0.1 ms off. Past 1,024 s, a float32 is coarser.
VIDEO_SECONDS = 1000


def _listed_figures(figures: Figures, frames: int) -> dict[str, Any]:
    return {name: values.tolist() for name, values in figures.items()} | {"count": [frames]}


def _descriptions(episode: Episode) -> dict[str, str]:
    """The dtype and shape of each of the episode's features."""
    steps = {key: f"{found['dtype']} {shape_text(tuple(found['shape']))}" for key, found in episode.features.items()}
    return steps | {key: str(column.type) for key, column in episode.own_values.items()}


class Folder:
    """A LeRobot folder that is being staged. Add the episodes in their order, then `finish`, and always `close`."""

    def __init__(self, path: str, fps: Fraction, staging: Staging, tmp_dir: str | None) -> None:
        self._path, self._fps, self._staging, self._tmp_dir = path, fps, staging, tmp_dir
        self.episodes = self.frames = 0
        self.tasks: dict[str, int] = {}
        self.choices: Mapping[str, Choice] = {}
        self._descriptions: dict[str, str] = {}
        self._features: dict[str, dict[str, Any]] = {}
        self._totals: dict[str, NumberTotals] = defaultdict(NumberTotals)
        self._pixel_counts: dict[str, Any] = defaultdict(int)
        self._open = ExitStack()
        self._data = self._series(layout.DATA_PATH, TableWriter, DATA_MEGABYTES)
        self._episode_rows = self._series(layout.EPISODES_PATH, TableWriter, DATA_MEGABYTES)
        self._videos: dict[str, Series] = {}

    def _series(self, template: str, writer: Any, megabytes: int, frames: float = np.inf, **fields: str) -> Series:
        def path_of(**place: int) -> str:
            return urls.join(self._path, template.format(**fields, **place))

        series = Series(self._staging, path_of, writer, self._tmp_dir, megabytes << 20, frames)
        self._open.callback(series.close)
        return series

    def _start(self, first: Episode) -> None:
        self.choices, self._features, self._descriptions = first.choices, first.features, _descriptions(first)
        for key in first.videos:
            height, width, _ = first.features[key]["shape"]
            writer = partial(VideoWriter, height=height, width=width, fps=self._fps)
            most_frames = float(VIDEO_SECONDS * self._fps)
            self._videos[key] = self._series(layout.VIDEO_PATH, writer, VIDEO_MEGABYTES, most_frames, video_key=key)

    def _add_place_columns(self, episode: Episode) -> None:
        steps = np.arange(episode.length)
        columns = {
            "timestamp": steps / float(self._fps),
            "frame_index": steps,
            "episode_index": np.full(episode.length, self.episodes),
            "index": self.frames + steps,
            "task_index": [self.tasks.setdefault(task, len(self.tasks)) for task in episode.tasks],
        }
        for key, dtype in layout.PLACE_COLUMNS.items():
            episode.add_numbers(key, np.asarray(columns[key], dtype))

    def _require_same_features(self, episode: Episode) -> None:
        found = _descriptions(episode)
        for key in sorted(found.keys() | self._descriptions.keys()):
            here, first = found.get(key, "absent"), self._descriptions.get(key, "absent")
            if here != first:
                name = {**self.choices, **episode.choices}[key].sources[0]
                problem = f"{name!r} is {here}, but {first} in the first episode; LeRobot needs all episodes alike"
                raise DataError(episode.location, problem)

    def add(self, episode: Episode) -> None:
        self._add_place_columns(episode)
        if not self.episodes:
            self._start(episode)
        self._require_same_features(episode)
        for key, rows in episode.numbers.items():
            self._totals[key].add(rows, episode.figures[key])
        for key, counts in episode.pixel_counts.items():
            self._pixel_counts[key] += counts

        row = {"episode_index": self.episodes, "tasks": list(dict.fromkeys(episode.tasks)), "length": episode.length}
        row |= self._write_frames(episode)
        for key, figures in episode.figures.items():
            row |= {f"stats/{key}/{name}": value for name, value in _listed_figures(figures, episode.length).items()}
        self._episode_rows.make_room(1)
        row |= {f"meta/episodes/{name}": number for name, number in self._episode_rows.place.items()}
        columns = {name: [value] for name, value in row.items()}
        self._episode_rows.write(pa.table(columns | episode.own_values), 1)
        self.episodes, self.frames = self.episodes + 1, self.frames + episode.length

    def _write_frames(self, episode: Episode) -> dict[str, Any]:
        """Write the episode's rows and videos, and return the columns that say where they are."""
        self._data.make_room(episode.length)
        self._data.write(pa.table(episode.columns), episode.length)
        where: dict[str, Any] = {f"data/{name}": number for name, number in self._data.place.items()}
        where |= {"dataset_from_index": self.frames, "dataset_to_index": self.frames + episode.length}
        for key, videos in self._videos.items():
            videos.make_room(episode.length)
            where |= {f"videos/{key}/{name}": number for name, number in videos.place.items()}
            where[f"videos/{key}/from_timestamp"] = float(videos.frames / self._fps)
            videos.write(episode.videos[key], episode.length)
            where[f"videos/{key}/to_timestamp"] = float(videos.frames / self._fps)
        return where

    def finish(self) -> Target:
        """Stage the remaining files. Returns the info file, which must get its name last."""
        for series in (self._data, self._episode_rows, *self._videos.values()):
            series.finish()
        self._stage(layout.TASKS_PATH, tasks_file(list(self.tasks), layout.TASK_COLUMN))
        figures = {key: totals.figures() for key, totals in self._totals.items()}
        figures |= {key: camera_figures(counts) for key, counts in self._pixel_counts.items()}
        self._stage_json(layout.STATS_PATH, {key: _listed_figures(figures[key], self.frames) for key in figures})
        return self._stage_json(layout.INFO_PATH, self._info())

    def _info(self) -> dict[str, Any]:
        fps = int(self._fps) if self._fps.denominator == 1 else float(self._fps)
        features = dict(self._features)
        for key in self._videos:
            height, width, channels = features[key]["shape"]
            video = {"height": height, "width": width, "codec": "h264", "pix_fmt": pixel_format(height, width)}
            video |= {"is_depth_map": False, "fps": fps, "channels": channels}
            info = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False}
            features[key] = features[key] | {"info": info}
        return {
            "codebase_version": layout.VERSION,
            "robot_type": None,
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": len(self.tasks),
            "chunks_size": FILES_IN_FOLDER,
            "data_files_size_in_mb": DATA_MEGABYTES,
            "video_files_size_in_mb": VIDEO_MEGABYTES,
            "fps": fps,
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": layout.DATA_PATH,
            "video_path": layout.VIDEO_PATH if self._videos else None,
            "features": features,
        }

    def _stage_json(self, name: str, document: Mapping[str, Any]) -> Target:
        return self._stage(name, json.dumps(document, indent=2).encode() + b"\n")

    def _stage(self, name: str, data: bytes) -> Target:
        target = self._staging.create(urls.join(self._path, name))
        target.write(data)
        target.close()
        return target

    def close(self) -> None:
        with suppress(OSError):  # After a failure, such as a full disk, closing a writer can fail again.
            self._open.close()
