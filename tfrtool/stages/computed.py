"""Stages that evaluate a user's expression for each record, to filter the records or to set a feature."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from tfrtool.features.arrow import TYPES, kind_of, validity
from tfrtool.features.expression.evaluation import Evaluation
from tfrtool.features.expression.functions import check_pattern
from tfrtool.features.expression.syntax import Expression
from tfrtool.features.expression.values import RowError
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Behaviour, Resources, Stage, StreamProperties
from tfrtool.stages.columns import arrays_of, with_arrays
from tfrtool.stages.stacking import require_flat, stacked
from tfrtool.stages.stats import StageStats
from tfrtool.wording import nearest


class _ExpressionStage(Stage):
    """The base of `Where` and `Set`. It parses the expression once, and evaluates it on whole chunks with Arrow."""

    # Each call into Arrow has a fixed cost, paid while holding the GIL, so larger chunks are faster.
    resources = Resources(preferred_chunk_bytes=1 << 22)

    def __init__(self, text: str, label: str) -> None:
        expression = Expression(text)
        self.tree, self.reads, self.needs = (expression.tree, frozenset(expression.reads), tuple(expression.needs))
        self.label = label if len(label) < 100 else label[:97] + "..."
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(ast.Name("matches"), [_, ast.Constant(bytes() as pattern)]):
                    check_pattern(pattern)

    @contextmanager
    def evaluation(self, records: Chunk, stats: StageStats) -> Iterator[Evaluation]:
        """Decode the features that the expression reads, and give an `Evaluation` of these records.

        An error that evaluation raises inside the `with` block becomes a DataError that gives the record's location.
        """
        reads = self.reads or ()
        arrays = arrays_of(records, reads, stats)
        # A feature that all these records lack keeps the kind that it had in earlier chunks.
        for name in stats.kinds.keys() & reads:
            if name not in arrays or arrays[name].null_count == len(records):
                arrays[name] = pa.nulls(len(records), pa.large_list(TYPES[stats.kinds[name][0]]))
        try:
            yield Evaluation(arrays, len(records), stats.notes)
        except RowError as error:
            raise records.error(error.row, f"{self.label}: {error.message}") from None

    def advice(self, missing: str, names: set[str]) -> str:
        """Suggest a fix for an unknown name in the expression: backticks, quotes, or a feature with a similar name."""
        for name in sorted(names):
            if not name.isidentifier() and name in self.label and f"`{name}`" not in self.label:
                return f"; put the name in backticks, as in `{name}`"
        compared = (side for node in ast.walk(self.tree) if isinstance(node, ast.Compare) for side in node.comparators)
        if any(isinstance(side, ast.Name) and side.id == missing for side in compared):
            return f'; text goes in quotes, as in "{missing}"{nearest(missing, names)}'
        return nearest(missing, names)


class Where(_ExpressionStage):
    """Keeps the elements for which an expression is true. The stage holds one chunk at a time.

    For a window or batch, the expression sees one SequenceExample that has a step for each of the group's records.
    """

    behaviour = Behaviour.FILTER

    def __init__(self, text: str) -> None:
        super().__init__(text, f"where {text}")

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        require_flat(before, self.label)
        return before

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        with self.evaluation(stacked(chunk), stats) as evaluation:
            mask = evaluation.mask(self.tree)
        return chunk if mask.all() else chunk.take(np.flatnonzero(mask))


class Set(_ExpressionStage):
    """Sets the feature `name` of each record to the value of an expression. The stage holds one chunk at a time.

    If the expression's value is missing for a record, the feature is removed from that record.
    """

    def __init__(self, name: str, text: str) -> None:
        super().__init__(text, f"set {name} = {text}")
        self.name = name
        # `a if c else b` gives a float if either branch is a float. But a float feature that no record has had yet has
        # no known kind, and the result is then an int64. So a record's result can depend on the other records.
        self.has_conditional = any(isinstance(node, ast.IfExp) for node in ast.walk(self.tree))
        self.behaviour = Behaviour.UNKNOWN if self.has_conditional else Behaviour.ONE_FOR_ONE

    def changes(self, name: str) -> bool:
        return name == self.name

    def names_after(self, names: set[str]) -> set[str]:
        return names | {self.name}

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        with self.evaluation(chunk, stats) as evaluation:
            array = evaluation.feature(self.tree)
        kind = self.has_conditional and validity(array).any() and kind_of(array)
        if kind and stats.kinds.setdefault("\0result", (kind, chunk.location(0)))[0] != kind:
            message = "the result is an int64 for some records and a float for others; write 0.0 for 0, or use float()"
            raise chunk.error(int(validity(array).argmax()), f"{self.label}: {message}")
        return with_arrays(chunk, {self.name: array}, self.settings.lossy)
