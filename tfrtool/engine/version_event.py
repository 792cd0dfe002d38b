"""Lets every filter keep the event with which a TensorBoard file starts.

That event states the file's version. Without it, TensorBoard discards a tag's later steps whenever its step goes down.
So `where`, `grep` and `sample` keep it when records are written, though not when they are counted, printed or exported.
To every other stage it is a record like any other, with step 0 and no tag.
"""

from typing import Any

import numpy as np

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Stage
from tfrtool.kernel.values import HEADER, uint8s

# Such an event is the tag of its time, the time's 8 bytes, the tag of `file_version`, a length, and then the version.
TIME_TAG, VERSION_TAG, VERSION = 0x09, 0x1A, b"brain.Event:"
EXPECTED = {0: TIME_TAG, 9: VERSION_TAG} | dict(enumerate(VERSION, 11))


def filtered(chunk: Chunk, passes: Any, stage: Stage) -> Chunk:
    """The elements for which `passes` is true, and any event that states a file's version if the stage must keep it."""
    if stage.keeps_file_version and not chunk.groups:
        data, offsets = uint8s(chunk.frames.data), np.asarray(chunk.frames.offsets)
        rows = np.flatnonzero(np.diff(offsets) > HEADER + max(EXPECTED))
        for position, byte in EXPECTED.items():
            rows = rows[data[offsets[rows] + HEADER + position] == byte]
        passes[rows] = True
    return chunk.take(np.flatnonzero(passes))
