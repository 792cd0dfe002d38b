"""Refuses a filter that looks meant for groups of records, but runs on single records before they are grouped."""

import ast
from collections.abc import Callable

from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error
from tfrtool.job import Job
from tfrtool.kernel.values import BYTES

_SUMMARIES = ("len", "max", "mean", "min", "sum")


def summaries_in(tree: ast.expr) -> dict[str, str]:
    """Find calls such as `max(t)` in an expression. Return the name of the function for each feature."""
    found = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(function), [ast.Name(feature)]) if function in _SUMMARIES:
                found[feature] = function
    return found


class RefuseEarlyFilter(Stage):
    """Changes nothing, but fails at the end if every feature that a filter sums up had one value in every record."""

    def __init__(self, summaries: dict[str, str]) -> None:
        self.summaries, self.reads = summaries, frozenset(summaries)
        self.label = f"look for lists in {', '.join(summaries)}"

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        singles = 0
        for name in self.summaries:
            for column in stats.columns(chunk, name):
                if column.steps is None and column.kind != BYTES:  # One text or encoded array has a length of its own.
                    singles += int((column.lengths == 1).sum())
        stats.count += singles
        return chunk

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        if stats.count and stats.count == stats.elements * len(self.summaries):
            name, function = next(iter(self.summaries.items()))
            raise Error(
                f"--where tests single records before they are grouped, so {function}({name}) saw one value at a time; "
                f"to test each group, use --having, or to test each record, leave out {function}()"
            )
