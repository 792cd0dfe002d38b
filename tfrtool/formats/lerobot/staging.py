"""The last stage of `to-lerobot`, which writes the encoded episodes under temporary names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from fractions import Fraction
from typing import NamedTuple

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StageContext
from tfrtool.errors import file_errors
from tfrtool.formats.lerobot.choosing import Choice
from tfrtool.formats.lerobot.episodes import episodes_in
from tfrtool.formats.lerobot.folder import Folder
from tfrtool.storage.staging import Handover, Staging


class Staged(NamedTuple):
    """A folder that is ready to be committed. The last of its `files` is the info file."""

    files: Handover
    episodes: int
    frames: int
    tasks: int
    choices: Mapping[str, Choice]
    without_steps: int  # How many episodes were left out.


class StagingFolder(Stage):
    """Stages the folder `path`, with temporary names that start with `prefix`. Its summary is a `Staged`."""

    mode, label, reads = Mode.SEQUENTIAL, "write episodes", None

    def __init__(self, path: str, fps: Fraction, prefix: str, sync: bool) -> None:
        self.path, self.fps, self.prefix, self.sync = path, fps, prefix, sync

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        tmp_dir, without_steps = context.job.options.tmp_dir, 0
        with Staging(self.sync) as staging, closing(Folder(self.path, self.fps, staging, tmp_dir)) as folder:
            staging.prefix = self.prefix
            for chunk in context.upstream:
                for episode in episodes_in(chunk):
                    if episode.length:
                        with file_errors("write", "a temporary file"):
                            folder.add(episode)
                    else:
                        without_steps += 1
            if folder.episodes:
                with file_errors("write", "a temporary file"):
                    folder.finish()
            totals = folder.episodes, folder.frames, len(folder.tasks)
            context.stats.add_summary(Staged(staging.hand_over(), *totals, folder.choices, without_steps))
        yield from ()
