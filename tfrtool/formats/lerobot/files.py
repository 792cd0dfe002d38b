"""Writes episodes to a series of numbered files, and starts the next file when one is full."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, BinaryIO, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from tfrtool.storage.staging import Staging

FILES_IN_FOLDER = 1000  # LeRobot calls such a folder a chunk.
# Each table that is held makes the process about 1 MB larger, however small it is, so a row group has few episodes.
_ROW_GROUP_BYTES, _ROW_GROUP_EPISODES = 4 << 20, 16


class FileWriter(Protocol):
    def write(self, part: Any) -> None: ...

    def close(self) -> None: ...


class TableWriter:
    """Writes a table for each episode to a Parquet file, with several small ones in a row group."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._held_bytes = file, 0
        self._held: list[Any] = []
        self._writer: Any = None

    def write(self, table: Any) -> None:
        self._held.append(table)
        self._held_bytes += table.nbytes
        if self._held_bytes >= _ROW_GROUP_BYTES or len(self._held) >= _ROW_GROUP_EPISODES:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            table, self._held, self._held_bytes = pa.concat_tables(self._held), [], 0
            self._writer = self._writer or pq.ParquetWriter(self._file, table.schema)
            self._writer.write_table(table.combine_chunks())

    def close(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()


class Series:
    """The numbered files of one kind: the frames, the episodes' rows, or one camera's videos.

    `path_of` takes `chunk_index` and `file_index`. A file is full at `most_bytes` or at `most_frames`, unless one
    episode alone has more. It is made in the temporary folder, since an MP4 writer seeks and an object store can't.
    """

    def __init__(
        self,
        staging: Staging,
        path_of: Callable[..., str],
        start_writer: Callable[[BinaryIO], FileWriter],
        tmp_dir: str | None,
        most_bytes: int,
        most_frames: float = float("inf"),
    ) -> None:
        self._staging, self._path_of, self._start_writer, self._tmp_dir = staging, path_of, start_writer, tmp_dir
        self._most_bytes, self._most_frames = most_bytes, most_frames
        self._number, self._open = -1, ExitStack()
        self.frames = 0  # In the current file.

    @property
    def place(self) -> dict[str, int]:
        """The numbers of the current file."""
        return dict(zip(("chunk_index", "file_index"), divmod(self._number, FILES_IN_FOLDER), strict=True))

    def make_room(self, frames: int) -> None:
        """Start a new file if the current one can't take an episode of this length."""
        if self.frames and (self._file.tell() >= self._most_bytes or self.frames + frames > self._most_frames):
            self.finish()
        if not self.frames:
            self._number += 1
            self._file: BinaryIO = self._open.enter_context(tempfile.TemporaryFile(dir=self._tmp_dir))  # noqa: SIM115
            self._writer = self._start_writer(self._file)
            self._open.callback(self._writer.close)

    def write(self, part: Any, frames: int) -> None:
        self._writer.write(part)
        self.frames += frames

    def finish(self) -> None:
        """Complete the current file, and stage it."""
        self._writer.close()
        self._file.seek(0)
        target = self._staging.create(self._path_of(**self.place))
        while block := self._file.read(1 << 20):
            target.write(block)
        target.close()
        self.close()

    def close(self) -> None:
        """Discard the temporary file."""
        self.frames = 0
        self._open.close()


def tasks_file(tasks: list[str], text_column: str) -> bytes:
    """The Parquet file of the tasks. Its metadata has pandas read the texts as the index, where LeRobot seeks them."""
    columns: list[dict[str, Any]] = [
        {"name": "task_index", "field_name": "task_index", "pandas_type": "int64", "numpy_type": "int64"},
        {"name": None, "field_name": text_column, "pandas_type": "unicode", "numpy_type": "object"},
    ]
    pandas = {"index_columns": [text_column], "columns": [column | {"metadata": None} for column in columns]}
    table = pa.table({"task_index": range(len(tasks)), text_column: tasks}, metadata={"pandas": json.dumps(pandas)})
    pq.write_table(table, buffer := pa.BufferOutputStream())
    return bytes(buffer.getvalue())
