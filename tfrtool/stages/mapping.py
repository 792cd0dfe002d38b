"""Stages that call a user's function for each record."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from tfrtool import kernel
from tfrtool.features.coding import require_rewritable
from tfrtool.features.kernel_errors import kernel_errors, reason_for
from tfrtool.kernel.values import KernelError, Payload, Rows, Trait, ints
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Behaviour, Placement, Resources, Stage
from tfrtool.stages.functions import Function, own_frames
from tfrtool.stages.stats import StageStats


class Map(Stage):
    """The function gives a record, None, or a list of records."""

    reads = None
    resources = Resources(max_elements=4096)

    def __init__(self, function: Callable[..., Any] | str, parallel: bool) -> None:
        self.function = Function(function, parallel)
        self.placement = Placement.WORKERS if parallel else Placement.CALLER
        self.label = f"map {self.function.name}"

    def changes(self, name: str) -> bool:
        return True

    def for_remote(self) -> Self:
        return self.replace(function=self.function.for_remote(), placement=Placement.CALLER)

    def prepare(self) -> None:
        self.function.load()

    def results(self, function: Callable[..., Any], record: Any, stats: StageStats) -> list[Any]:
        result = function(record)
        if result is None or isinstance(result, dict | bytes):
            return [] if result is None else [result]
        return (
            [item for item in result if item is not None]
            if hasattr(result, "__next__") or isinstance(result, list | tuple)
            else [result]
        )

    def check(self, chunk: Chunk) -> None:
        """Refuse what can't be taken, before the function has seen anything."""
        if not self.settings.lossy:
            types, traits = kernel.classify(chunk.frames, chunk.payload)
            for row, (type_, bits) in enumerate(zip(types, traits, strict=True)):
                if bits & Trait.UNKNOWN and type_ != Payload.RAW:
                    raise chunk.error(row, reason_for(KernelError("unknown-fields", row), chunk.payload))

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        function = self.function.load()
        self.check(chunk)
        with kernel_errors(chunk):
            records = kernel.to_dicts(chunk.frames, chunk.payload)
        frames: list[bytes] = []
        parents: list[int] = []
        ranks: list[int] = []
        for row, record in enumerate(records):
            try:
                results = self.results(function, record, stats)
                # Encoded at once: a function may hand back the same dict or array each time, changed.
                hints = chunk.frames.slice(row, row + 1)
                made = [kernel.from_dicts([result], hints, chunk.payload)[0] for result in results]
            except (Exception, SystemExit, GeneratorExit) as cause:
                if self._fail(chunk, row, cause, stats):
                    break
            else:
                frames += made
                parents += [row] * len(made)
                ranks += range(len(made))
        payload = Payload.LIKELY_RAW if chunk.payload in (Payload.RAW, Payload.LIKELY_RAW) else Payload.LIKELY_EXAMPLE
        origins = kernel.gather([chunk.element_origins()], ints(parents))
        result = chunk.replace(frames=Rows.of(frames), origins=origins, keys=None, payload=payload)
        return result if Behaviour.ONE_FOR_ONE in self.behaviour else result.with_derived_ids(ints(ranks))

    def _fail(self, chunk: Chunk, row: int, cause: BaseException, stats: StageStats) -> bool:
        """Whether to stop."""
        if isinstance(cause, KernelError):
            error = chunk.error(
                row, f"{self.label} returned what can't be a record: {reason_for(cause, chunk.payload)}"
            )
        else:
            error = chunk.error(row, f"{self.label} raised {own_frames(cause)}")
            error.__cause__ = cause
        if self.settings.skip_errors:
            stats.skipped.append(str(error).partition("\n")[0])
        else:
            stats.error = error
        return not self.settings.skip_errors


class MapFeature(Map):
    """The function gets one feature's values, in records that have it. None removes the feature."""

    behaviour = Behaviour.ONE_FOR_ONE

    def __init__(self, name: str, function: Callable[..., Any] | str, parallel: bool) -> None:
        super().__init__(function, parallel)
        self.name, self.needs, self.label = name, (name,), f"map-feature {name}={self.function.name}"

    def changes(self, name: str) -> bool:
        return name == self.name

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def check(self, chunk: Chunk) -> None:
        require_rewritable(chunk, self.settings.lossy)

    def results(self, function: Callable[..., Any], record: Any, stats: StageStats) -> list[Any]:
        is_sequence = isinstance(record.get("feature_lists"), dict)
        for section in record.values() if is_sequence else [record]:
            stats.names.update(section)
            if self.name in section:
                section[self.name] = function(section[self.name])
        return [record]
