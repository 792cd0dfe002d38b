"""Stages that call a user's Python function for each record."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Placement, Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import StoringError
from tfrtool.features.columns import require_rewritable
from tfrtool.features.kernel_errors import kernel_errors, reason_for
from tfrtool.features.narrowing import NumberError, Rounding
from tfrtool.job import Job
from tfrtool.kernel.values import KernelError, Payload, Rows, Trait, ints
from tfrtool.stages.learning import LearningStage, is_type_used
from tfrtool.storage.user_code import Function, user_traceback
from tfrtool.types.feature_type import Types

if TYPE_CHECKING:
    from tfrtool.stages.result_types import Evidence

_NO_HINTS = kernel.frame(Rows.of([b""]))


class Misfit(NamedTuple):
    """A result that doesn't fit the types that were taken from a sample."""

    record_id: int  # Of the stored record that it was made from.
    evidence: tuple[frozenset[Any], frozenset[str]]  # Its facts, and the names of its features.


class Map(LearningStage):
    """Calls a user's function on each record, and replaces the record with what the function returns.

    The function gets a dict, or bytes for a raw record. It returns a record, None to drop the record, or a list, tuple
    or iterator of records. With `parallel`, it runs in worker processes. The stage holds one chunk at a time, as Python
    objects, and the results for that chunk. With `typed`, the dicts hold decoded arrays.

    The output has the types that all the results fit.
    """

    reads = None
    resources = Resources(max_elements=4096)
    wants_types = True

    evidence: Evidence | None = None  # What the types were taken from, once they are known.
    notes_misfits = False  # True if each later result that changes those types adds a `Misfit` to the sightings.

    def __init__(self, function: Callable[..., Any] | str, parallel: bool, typed: bool = False) -> None:
        self.function = Function(function, parallel)
        self.placement = Placement.WORKERS if parallel else Placement.CALLER
        self.typed, self.label = typed, f"map{'-typed' if typed else ''} {self.function.name}"

    def changes(self, name: str) -> bool:
        return True

    @property
    def _own_types(self) -> Types:
        """The types of the features that the function may change."""
        return {name: t for name, t in self.settings.types.items() if any(map(self.changes, t.stored_names(name)))}

    @property
    def learns_types(self) -> bool:
        return self.evidence is None and (self.typed or self.asks_for_types or bool(self._own_types))

    def names_used(self, users: Sequence[Stage]) -> frozenset[str] | None:
        if users and (self.typed or self.asks_for_types):
            return None
        return frozenset(name for name in self._own_types if is_type_used(name, users))

    def types_after(self, types: Types) -> Types:
        unchanged = super().types_after(types)
        if self.evidence is None:
            return unchanged
        after = {**unchanged, **self.evidence.types(self._own_types)}
        return {name: after[name] for name in [*types, *after] if name in after}

    def after_running(self, stats: StageStats) -> Self:
        if not (self.typed or self._own_types):
            return self.replace(looks_ahead=False)
        from tfrtool.stages.result_types import Evidence

        return self.replace(evidence=Evidence.in_stats(stats), looks_ahead=False)

    def also_fitting(self, misfits: Iterable[tuple[frozenset[Any], frozenset[str]]]) -> Self:
        """A copy whose types also fit the results with this `Misfit.evidence`."""
        from tfrtool.stages.result_types import Evidence

        assert self.evidence is not None
        others = (Evidence(set(facts), Counter(names), 1) for facts, names in misfits)
        return self.replace(evidence=Evidence.total([self.evidence, *others]))

    def for_remote(self) -> Self:
        return self.replace(function=self.function.for_remote(), placement=Placement.CALLER)

    def prepare(self) -> None:
        self.function.load()

    def results(self, function: Callable[..., Any], record: Any, stats: StageStats) -> list[Any]:
        """Call the function on one record, and return the list of records that replace it."""
        result = function(record)
        if result is None:
            return []
        if isinstance(result, dict | bytes):
            return [result]
        if hasattr(result, "__next__") or isinstance(result, list | tuple):
            return [item for item in result if item is not None]
        return [result]

    def check(self, chunk: Chunk) -> None:
        """Fail if re-encoding a record would lose its unknown protobuf fields. This runs before the user's function."""
        if not self.settings.lossy:
            types, traits = kernel.classify(chunk.frames, chunk.payload)
            for row, (type_, bits) in enumerate(zip(types, traits, strict=True)):
                if bits & Trait.UNKNOWN and type_ != Payload.RAW:
                    raise chunk.error(row, reason_for(KernelError("unknown-fields", row), chunk.payload))

    def _records(self, chunk: Chunk) -> list[Any]:
        if self.typed:
            from tfrtool.stages.mapped_arrays import array_records

            return list(array_records(chunk, self.settings.types))
        with kernel_errors(chunk):
            return kernel.to_dicts(chunk.frames, chunk.payload)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        function = self.function.load()
        self.check(chunk)
        frames: list[bytes] = []
        parents: list[int] = []  # For each output record, the index of the input record that it came from.
        result_numbers: list[int] = []  # For each output record, its position among that input record's results.
        rounding = Rounding(self.settings.float32)
        from_dicts: list[int] = []  # The output records that were returned as dicts, and so have features.
        of_arrays: list[Evidence] = []  # With `typed` or `shaped`, for each output record.
        shaped = {} if self.typed else {n: t for n, t in self._own_types.items() if len(t.shape) > 1 and not t.encoding}
        if shaped:
            from tfrtool.stages.result_types import evidence_of_shapes
        for row, record in enumerate(self._records(chunk)):
            try:
                results = self.results(function, record.arrays if self.typed else record, stats)
                stored = [record.stored(result) for result in results] if self.typed else []
                results = [values for values, _ in stored] or results
                # Encode the results now, because the function may change and return the same dict or array next time.
                hints = _NO_HINTS if self.typed else chunk.frames.slice(row, row + 1)  # Arrays have their own kinds.
                encoded = [kernel.from_dicts([result], hints, chunk.payload) for result in results]
            except (Exception, SystemExit, GeneratorExit) as cause:
                self._report_failure(chunk, row, cause, stats)
                if not self.settings.skip_errors:
                    break
            else:
                try:
                    for _, losses in encoded:
                        rounding.check(losses)
                except NumberError as loss:
                    stats.error = chunk.error(row, f"{self.label}: {loss.message}")
                    break
                for result, (frame, _) in zip(results, encoded, strict=True):
                    if isinstance(result, dict):
                        from_dicts.append(len(frames))
                    frames.append(frame[0])
                parents += [row] * len(encoded)
                result_numbers += range(len(encoded))
                of_arrays += [evidence for _, evidence in stored]
                if shaped:
                    of_arrays += [evidence_of_shapes(result, shaped) for result in results]
        self._see_kinds(Rows.of(frames[at] for at in from_dicts), [parents[at] for at in from_dicts], chunk, stats)
        payload = Payload.LIKELY_RAW if chunk.payload in (Payload.RAW, Payload.LIKELY_RAW) else Payload.LIKELY_EXAMPLE
        origins = kernel.gather([chunk.element_origins()], ints(parents))
        output = chunk.replace(frames=Rows.of(frames), origins=origins, keys=None, payload=payload)
        if frames and (self.typed or self._own_types):
            output = self._see_types(output, chunk.take(ints(parents)), of_arrays, stats)
        if self.mode is Mode.ONE_FOR_ONE:
            return output
        return output.with_derived_ids(ints(result_numbers[: len(output)]))

    def _see_types(self, results: Chunk, parents: Chunk, of_arrays: list[Evidence], stats: StageStats) -> Chunk:
        """Add what the results show about their types to `stats`. Return those before the first that comes too late."""
        from tfrtool.stages.result_types import Evidence, evidence_of

        def evidence(start: int, stop: int) -> Evidence:
            if self.typed:
                return Evidence.total(of_arrays[start:stop])
            of_values = evidence_of(results.slice(start, stop), parents.slice(start, stop), self._own_types)
            return Evidence.total([of_values, *of_arrays[start:stop]])

        found = evidence(0, len(results))
        if self.evidence is not None and self._contradicted(found):
            given = self.evidence.types(self._own_types)
            for row in range(len(results)):
                names = self._contradicted(own := evidence(row, row + 1))
                for name in names:
                    if name in given and (self.used is None or name in self.used):
                        stats.error = results.error(row, self.describe_misfit(name, given[name], self.evidence.results))
                        return results.slice(0, row)
                if names and self.notes_misfits:
                    stats.sightings.add(Misfit(results.source(row)[0], (frozenset(own.facts), frozenset(+own.counts))))
                    problem = f"{names[0]!r} differs in type or shape from the first results, or is in only some"
                    stats.warn(f"{self.label}: {problem}, so its form in a batch varies; a spec fixes it", self.label)
        found.add_to(stats)
        return results

    def _contradicted(self, found: Evidence) -> list[str]:
        """The features whose types would be different if the sample had included some new results."""
        if self.evidence is None or (self.used == frozenset() and not self.notes_misfits):
            return []
        given, now = self.evidence.types(self._own_types), found.total([self.evidence, found]).types(self._own_types)
        changed = [
            name
            for name, type_ in given.items()
            if name not in now or now[name]._replace(file_format=type_.file_format) != type_
        ]
        added = sorted(now.keys() - given.keys()) if self.notes_misfits else []
        return [name for name in changed if self.notes_misfits or self.used is None or name in self.used] + added

    def conclude(self, stats: StageStats, other_names: Callable[[], set[str]], job: Job) -> None:
        super().conclude(stats, other_names, job)
        if self.typed and (evidence := self.after_running(stats).evidence):
            for name in evidence.flattened(evidence.types(self._own_types)):
                problem = f"{name!r} is stored flat, as its shapes differ in more than one size"
                job.warn(f"{self.label}: {problem}; pad or resize it, or return its sizes as features too")

    def _see_kinds(self, frames: Rows, parents: list[int], chunk: Chunk, stats: StageStats) -> None:
        """Fail if the function gives a feature values of one kind for some records, and of another for others."""
        found, _ = kernel.feature_stats(frames, Payload.LIKELY_EXAMPLE)
        for feature in sorted(found, key=lambda feature: feature.first):
            if feature.kind and self.changes(feature.name):
                name = f"feature_lists/{feature.name}" if feature.is_list else feature.name
                stats.see_kind(name, feature.kind, chunk, parents[feature.first])

    def _report_failure(self, chunk: Chunk, row: int, cause: BaseException, stats: StageStats) -> None:
        """Note in `stats` that the function failed on a record: as a skipped record, or as the job's error."""
        if isinstance(cause, KernelError):
            error = chunk.error(
                row, f"{self.label} returned a value that can't be a record: {reason_for(cause, chunk.payload)}"
            )
        elif isinstance(cause, StoringError):
            error = chunk.error(row, f"{self.label} returned a value that can't be a record: {cause}")
        else:
            error = chunk.error(row, f"{self.label} raised {user_traceback(cause)}")
            error.__cause__ = cause
        if self.settings.skip_errors:
            stats.skipped.append(str(error).partition("\n")[0])
        else:
            stats.error = error


class MapFeature(Map):
    """Calls a user's function on the values of the feature `name`, and replaces them with what the function returns.

    If the function returns None, the feature is removed. Records without the feature are passed on without a call. The
    stage holds one chunk at a time, as Python objects.
    """

    mode = Mode.ONE_FOR_ONE

    def __init__(self, name: str, function: Callable[..., Any] | str, parallel: bool) -> None:
        super().__init__(function, parallel)
        self.name, self.needs, self.label = name, (name,), f"map-feature {name}={self.function.name}"

    def changes(self, name: str) -> bool:
        return name == self.name

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def check(self, chunk: Chunk) -> None:
        """Fail unless every record is an Example or SequenceExample that can be re-encoded."""
        require_rewritable(chunk, self.settings.lossy)

    def results(self, function: Callable[..., Any], record: Any, stats: StageStats) -> list[Any]:
        is_sequence = isinstance(record.get("feature_lists"), dict)
        for section in record.values() if is_sequence else [record]:
            stats.names.update(section)
            if self.name in section:
                section[self.name] = function(section[self.name])
        return [record]
