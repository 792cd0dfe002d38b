"""The last stage of a plan whose result goes to Python, not to a file."""

from collections.abc import Callable
from typing import Any

from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Placement, Stage
from tfrtool.stages.stats import StageStats


class Convert(Stage):
    """Puts what a function makes of each chunk in `made`."""

    placement = Placement.THREADS

    def __init__(self, make: Callable[[Chunk], Any], label: str = "", reads: frozenset[str] | None = None) -> None:
        self.make, self.label, self.reads = make, label, reads

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        return chunk.replace(result=self.make(chunk))
