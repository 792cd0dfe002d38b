"""Stages that evaluate a user's expression for each record, to filter the records or to set a feature.

NumPy and Arrow are imported where they are first needed, because a filter of plain comparisons needs neither.
"""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, tee
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.lookahead import LOOKAHEAD_BYTES, lists_at_start, parseable_start
from tfrtool.engine.stage import Mode, Placement, Resources, Stage, StageContext, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import Error, Location
from tfrtool.expressions.inspection import bytes_per_record, plain_comparisons, text_comparisons
from tfrtool.expressions.result_types import integer_range, is_encoded_numbers, narrower_type, result_type
from tfrtool.expressions.single_texts import mistake_in, texts_or_lists
from tfrtool.expressions.syntax import Expression, lookup_paths, names_read
from tfrtool.features.columns import columns_of, with_columns
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.kernel.values import BYTES, KIND_NAMES
from tfrtool.stages.learning import LearningStage, is_type_used
from tfrtool.stages.stacking import require_flat, stacked
from tfrtool.types.feature_type import FeatureType, Types, names_to_decode
from tfrtool.types.unsigned import is_uint64
from tfrtool.wording import nearest

if TYPE_CHECKING:
    from tfrtool.expressions.evaluation import Evaluation
    from tfrtool.expressions.vocabulary import Vocabulary

CONSTANT_BYTES = 1 << 23  # Chunks are cut so that repeating the constants for each record takes at most this much.
_RESULT = "\0result"  # The entry in `StageStats.kinds` for the kind of the result, which is no feature's name.
_MISFITS = "misfits"  # The entry in `StageStats.tallies` for the results that don't fit the feature's old type.


class _Result(NamedTuple):
    """An expression's value for some of a chunk's records."""

    evaluation: Evaluation
    value: Any


def _branch_names(tree: ast.expr) -> frozenset[str]:
    """Return the features on whose kinds the kind of some `a if c else b`, `coalesce` or `concat` depends.

    If one branch is a float or text constant, the result has that kind whatever the other branch reads.
    """
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.IfExp(_, body, orelse):
                branches = [body, orelse]
            case ast.Call(ast.Name("coalesce" | "concat"), arguments):
                branches = arguments
            case _:
                continue
        if not any(isinstance(side, ast.Constant) and isinstance(side.value, float | bytes) for side in branches):
            names.update(*map(names_read, branches))
    return frozenset(names)


def _first_kinds(chunk: Chunk, names: frozenset[str], size: int) -> dict[str, int]:
    """Return the first kind that each feature has in the records that start in a chunk's first `size` bytes."""
    columns = columns_of(parseable_start(chunk, size), names)
    return {column.name: column.kind for column in reversed(columns) if column.kind}


def _read_vocabulary(path: str) -> Vocabulary:
    from tfrtool.expressions.vocabulary import Vocabulary

    return Vocabulary(path)


class ExpressionStage(Stage):
    """The base of the stages that take an expression. It parses that once, and evaluates it on whole chunks with Arrow.

    The stage holds one chunk at a time, except while `stream` looks ahead. It reads the files that `lookup` names
    when it is made, and carries them to Ray.
    """

    missing_fails = False  # If true, `!=` and `not in` are false for a missing value, as all other comparisons are.

    def __init__(self, text: str | Expression, label: str) -> None:
        expression = text if isinstance(text, Expression) else Expression(text)
        self.tree, self.reads, self.needs = (expression.tree, frozenset(expression.reads), tuple(expression.needs))
        self.names, self.record_names = frozenset(expression.reads), expression.record_names
        self.label = label if len(label) < 100 else label[:97] + "..."
        self.may_lack = expression.may_lack
        self.stored_names = self.names - self.record_names
        self.wants_types = bool(self.stored_names)
        self.compares_text = any(text_comparisons(self.tree))  # The text may be the name of a class.
        self.branch_names = _branch_names(self.tree) - self.record_names
        self.looks_ahead = bool(self.branch_names)
        self.known_kinds: dict[str, int] = {}  # The kinds of the `branch_names` that were found by looking ahead.
        self.texts_or_lists = texts_or_lists(self.tree) - self.record_names
        self.known_lists = frozenset()
        self.comparisons = [] if self.record_names else plain_comparisons(self.tree)
        # Each call into Arrow has a fixed cost, paid while holding the GIL, so larger chunks are faster.
        self.resources = Resources(
            preferred_chunk_bytes=1 << 22, max_elements=max(1, CONSTANT_BYTES // max(1, bytes_per_record(self.tree)))
        )
        for node in ast.walk(self.tree):
            match node:
                case ast.Call(ast.Name("matches"), [_, ast.Constant(bytes() as pattern)]):
                    from tfrtool.expressions.functions import check_pattern

                    check_pattern(pattern)
                case ast.Call(ast.Name("time"), [ast.Constant(bytes() as date)]):
                    from tfrtool.expressions.text import seconds_at

                    seconds_at(date)
        self.vocabularies = {path: _read_vocabulary(path) for path in lookup_paths(self.tree)}
        self.side_files = tuple(self.vocabularies)
        if self.vocabularies:
            self.placement = Placement.THREADS  # A worker process would be sent the vocabularies with every chunk.

    def replace(self, **changes: Any) -> Self:
        """Once the stage has its types, it also reads the features that their shapes name."""
        stage = super().replace(**changes)
        if stage.reads is not None and (types := stage.settings.types):
            stage.reads |= names_to_decode({name: types[name] for name in self.stored_names if name in types})
        return stage

    def describe(self) -> list[object]:
        return [*super().describe(), ast.unparse(self.tree)]

    def after_looking_at(self, chunks: Iterable[Chunk]) -> Self:
        """Return a record-by-record copy that knows the kinds of the features in the branches of `if`.

        `score if has(score) else 0` must give 0.0 if `score` is a float, even before the first record that has it. The
        copy also knows which features are lists, and so are no single texts. The search covers a fixed number of bytes,
        so its result doesn't depend on where files and chunks end.
        """
        kinds: dict[str, int] = {}
        room = LOOKAHEAD_BYTES
        chunks, again = tee(chunks)
        known_lists = self.known_lists | lists_at_start(again, self.texts_or_lists - self.settings.types.keys())
        for chunk in chunks:
            kinds = _first_kinds(chunk, self.branch_names, room) | kinds
            room -= chunk.frames.size
            if room <= 0 or len(kinds) == len(self.branch_names):
                break
        return self.replace(known_kinds=kinds, known_lists=known_lists, looks_ahead=False)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        """Look ahead at the first chunks, and then process those and the rest in parallel."""
        held: deque[Chunk] = deque()
        error: Error | None = None

        def first_chunks() -> Iterator[Chunk]:
            nonlocal error
            try:
                for chunk in context.upstream:
                    held.append(chunk)
                    yield chunk
            except Error as found:
                error = found  # The records before the error are passed on first.

        stage = self.after_looking_at(first_chunks())
        yield from context.through(stage, chain((held.popleft() for _ in range(len(held))), context.upstream))
        if error:
            raise error

    def evaluate(
        self, records: Chunk, stats: StageStats, compute: Callable[[Evaluation, ast.expr], Any], wanted: Any = None
    ) -> list[_Result]:
        """Decode the features that the expression reads, and evaluate it. An error gives the record's location.

        `a if c else b` is a float if either branch is one, and an absent feature has no kind. So that no record's value
        depends on the others in its chunk, records that lack a feature of unknown kind are evaluated apart from those
        that have it. There is a result for each such set of records. If the mask `wanted` is given, only those records
        count.
        """
        import numpy as np
        import pyarrow as pa

        from tfrtool.expressions.classes import check_class_names
        from tfrtool.expressions.evaluation import Evaluation
        from tfrtool.expressions.provenance import described
        from tfrtool.expressions.values import RowError
        from tfrtool.features.arrow import TYPES, validity
        from tfrtool.stages.arrow_columns import arrays_of

        types = {name: self.settings.types[name] for name in self.stored_names if name in self.settings.types}
        if types:
            check_class_names(self.tree, types, self.label)
        arrays = {name: described(name, records) for name in self.record_names}
        if self.stored_names or not arrays:  # Raw records pass if the expression reads only names such as `_bytes`.
            arrays |= arrays_of(records, self.stored_names, stats)
        for name, kind in self.known_kinds.items():
            if name not in arrays or arrays[name].null_count == len(records):
                arrays[name] = pa.nulls(len(records), pa.large_list(TYPES[kind]))
        parts = [(np.ones(len(records), bool) if wanted is None else wanted, arrays)]
        for name in sorted((self.branch_names - self.known_kinds.keys()) & arrays.keys()):
            present, earlier, parts = validity(arrays[name]), parts, []
            for rows, visible in earlier:
                others = {key: array for key, array in visible.items() if key != name}
                parts += [part for part in ((rows & present, visible), (rows & ~present, others)) if part[0].any()]
        evaluations = [
            Evaluation(records, visible, rows, types, self.vocabularies, self.known_lists, self.missing_fails)
            for rows, visible in parts
        ]
        try:
            results = [_Result(evaluation, compute(evaluation, self.tree)) for evaluation in evaluations]
        except RowError as error:
            raise records.error(error.row, f"{self.label}: {error.message}") from None
        stats.sightings.update(*(evaluation.sightings for evaluation in evaluations))
        return results

    def compared_in_kernel(self, chunk: Chunk, stats: StageStats) -> memoryview | None:
        """The rows that pass plain comparisons, such as `label == 1`, or None if the chunk is at all unusual."""
        types = self.settings.types
        if not self.comparisons or chunk.groups or (self.compares_text and types):
            return None
        if any(is_uint64(types, name) or is_encoded_numbers(types[name]) for name in self.names if name in types):
            return None
        found = kernel.compare(chunk.frames, chunk.payload, self.comparisons)
        if found is None:
            return None
        rows, first_kinds = found
        for comparison, (kind, row) in zip(self.comparisons, first_kinds, strict=True):
            stats.see_kind(comparison.name, kind, chunk, row)
        stats.names |= self.names
        return rows

    def check_names(self, stats: StageStats, other_names: Callable[[], set[str]]) -> None:
        """Fail at a misspelt name, and also if the expression took a list for a text or cut through a character."""
        super().check_names(stats, other_names)
        if stats.sightings and (mistake := mistake_in(self.tree, stats.sightings)):
            raise Error(f"{self.label}: {mistake}")

    def advice(self, missing: str, names: set[str]) -> str:
        """Suggest a fix for an unknown name in the expression: backticks, quotes, or a feature with a similar name."""
        for name in sorted(names):
            if not name.isidentifier() and name in self.label and f"`{name}`" not in self.label:
                return f"; put the name in backticks, as in `{name}`"
        compared = (side for node in ast.walk(self.tree) if isinstance(node, ast.Compare) for side in node.comparators)
        if any(isinstance(side, ast.Name) and side.id == missing for side in compared):
            return f'; text goes in quotes, as in "{missing}"{nearest(missing, names)}'
        return nearest(missing, names)


class Where(ExpressionStage):
    """Keeps the elements for which an expression is true.

    For a window or batch, the expression sees one SequenceExample that has a step for each of the group's records.
    """

    mode = Mode.FILTER

    def __init__(self, text: str) -> None:
        super().__init__(text, f"where {text}")

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        require_flat(before, self.label)
        return before

    def for_fields(self) -> Self | None:
        if not self.stored_names:
            return None
        size = self.names & {"_bytes"}  # A message's size comes with its fields, as one more feature.
        return self.replace(record_names=self.record_names - size, stored_names=self.stored_names | size)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        if (rows := self.compared_in_kernel(chunk, stats)) is None:
            return self._evaluated(chunk, stats)
        return chunk if len(rows) == len(chunk) else chunk.take(rows)

    def _evaluated(self, chunk: Chunk, stats: StageStats) -> Chunk:
        import numpy as np

        from tfrtool.expressions.evaluation import Evaluation

        results = self.evaluate(stacked(chunk), stats, Evaluation.mask)
        mask = np.logical_or.reduce([value & evaluation.rows for evaluation, value in results])
        return chunk if mask.all() else chunk.take(np.flatnonzero(mask))


class Set(ExpressionStage, LearningStage):
    """Sets the feature `name` of each record to the value of an expression.

    If the expression's value is missing for a record, the feature is removed from that record. Where only the values
    can tell whether the feature keeps its dtype or classes, as in `x = x + 1`, the stage learns that from its results.
    """

    mode = Mode.ONE_FOR_ONE

    still_fits: bool | None = None  # Whether the results fit the `_narrower` type, once that is known.
    results_seen = 0  # The number of results that tell this.

    def __init__(self, name: str, text: str) -> None:
        super().__init__(text, f"set {name} = {text}")
        self.name, self.wants_types = name, True
        has_arithmetic = any(isinstance(node, ast.BinOp | ast.UnaryOp) for node in ast.walk(self.tree))
        self.may_learn_types = has_arithmetic and name in self.stored_names

    @property
    def _narrower(self) -> FeatureType | None:
        types = self.settings.types
        if not self.may_learn_types or not self.stored_names <= types.keys():
            return None
        return narrower_type(self.name, self.tree, types, self.record_names)

    @property
    def learns_types(self) -> bool:
        return self.may_learn_types and self.still_fits is None and (self.asks_for_types or bool(self._narrower))

    def names_used(self, users: Sequence[Stage]) -> frozenset[str]:
        return frozenset([self.name] if is_type_used(self.name, users) else [])

    def before(self, later: Sequence[Stage], is_endless: bool) -> Self:
        stage = super().before(later, is_endless)
        if stage.sample is None and not stage.used:  # The later stages need not wait for a type that they don't use.
            stage = stage.replace(sample=1)
        may_need_kinds = self.looks_ahead and self.asks_for_types
        return stage.replace(looks_ahead=stage.looks_ahead or may_need_kinds)

    def after_running(self, stats: StageStats) -> Self:
        if not self._narrower:
            return self
        return self.replace(still_fits=not stats.tallies[_MISFITS], results_seen=stats.count, looks_ahead=False)

    def after_looking_at(self, chunks: Iterable[Chunk]) -> Self:
        return (LearningStage if self.learns_types else ExpressionStage).after_looking_at(self, chunks)

    def stream(self, context: StageContext) -> Iterator[Chunk]:
        return (LearningStage if self.learns_types else ExpressionStage).stream(self, context)

    def changes(self, name: str) -> bool:
        return name == self.name

    def names_after(self, names: set[str]) -> set[str]:
        return names | {self.name}

    def types_after(self, types: Types) -> Types:
        """The feature gets the type of the result, or has none if the types don't tell that."""
        result, others = result_type(self.name, self.tree, types, self.record_names), super().types_after(types)
        if result is None:
            return others
        if self.still_fits:
            result = self._narrower or result
        return {name: others.get(name, result) for name in [*types, self.name] if name in others or name == self.name}

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        from tfrtool.expressions.typed_features import typed_array, untyped_arrays
        from tfrtool.expressions.values import RowError
        from tfrtool.features.arrow import to_column, to_float32

        types, rounding = self.settings.types, Rounding(self.settings.float32)
        type_ = result_type(self.name, self.tree, types, self.record_names)

        def compute(evaluation: Evaluation, tree: ast.expr) -> list[Any]:
            if type_ and isinstance(tree, ast.Name) and tree.id in evaluation.types:  # A copy needs no decoding.
                return [evaluation.arrays[tree.id]] if tree.id in evaluation.arrays else []
            value = evaluation.feature(tree)
            try:
                if type_:
                    return [typed_array(value, evaluation.rows, self.name, type_, rounding)]
                return [to_float32(self.name, array, rounding) for array in untyped_arrays(value, evaluation.rows)]
            except NumberError as loss:
                raise RowError(loss.row, loss.message) from None

        results = self.evaluate(chunk, stats, compute)
        arrays = self._combined(results, chunk, stats) if self.branch_names else results[0].value
        columns = [to_column(self.name, array) for array in arrays]
        output = with_columns(chunk, columns, [self.name], self.settings.lossy)
        return self._see_fit(output, arrays, narrower, stats) if (narrower := self._narrower) else output

    def _see_fit(self, output: Chunk, arrays: list[Any], narrower: FeatureType, stats: StageStats) -> Chunk:
        """Note in `stats` whether the results fit the narrower type. Return those before one that comes too late."""
        import numpy as np

        from tfrtool.expressions.values import Value, flat
        from tfrtool.features.arrow import lengths_of
        from tfrtool.features.ragged import count_true

        (low, high), misfits = integer_range(narrower), np.zeros(len(output), bool)
        for array in (flat(Value(array, "")).array for array in arrays):
            numbers = array.flatten().to_numpy(zero_copy_only=False)
            if len(numbers) and not low <= numbers.min() <= numbers.max() <= high:
                misfits |= count_true((numbers < low) | (numbers > high), lengths_of(array)) > 0
        if misfits.any() and self.still_fits and self.used:
            row = int(misfits.argmax())
            problem = self.describe_misfit(self.name, narrower, self.results_seen)
            stats.error = output.error(row, f"{problem}, or put the expression in int() for a plain int64")
            return output.slice(0, row)
        stats.tallies[_MISFITS] += int(misfits.sum())
        stats.count += len(output)
        return output

    def describe_clash(self, name: str, kind: int, earlier_kind: int, earlier: Location) -> str:
        if name != _RESULT:
            return super().describe_clash(name, kind, earlier_kind, earlier)
        message = f"the result is {KIND_NAMES[kind]} here, but was {KIND_NAMES[earlier_kind]} for earlier records"
        advice = "convert one branch with str()" if BYTES in (kind, earlier_kind) else "write 0.0 for 0, or use float()"
        return f"{self.label}: {message}; {advice}"

    def _combined(self, results: list[_Result], chunk: Chunk, stats: StageStats) -> list[Any]:
        """Merge the results into an array of features and one of feature lists, as far as there are any.

        Fail at the first record whose result differs in kind from earlier ones.
        """
        import pyarrow.compute as pc

        from tfrtool.features.arrow import is_feature_list, kind_of, validity

        parts = [(rows, array) for result in results for array in result.value if (rows := validity(array)).any()]
        merged: dict[bool, Any] = {}
        parts.sort(key=lambda part: part[0].argmax())
        for rows, array in parts:
            kind, first = kind_of(array), int(rows.argmax())
            if kind and (earlier := stats.kinds.setdefault(_RESULT, (kind, chunk.location(first)))[0]) != kind:
                raise chunk.error(first, self.describe_clash(_RESULT, kind, earlier, chunk.location(first)))
            before = merged.get(is_feature_list(array))
            merged[is_feature_list(array)] = (
                array if before is None else pc.if_else(rows, array, before.cast(array.type))
            )
        return list(merged.values())
