"""A window or batch as one record."""

from collections.abc import Iterable

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.kernel.values import Buffer, Payload, Trait
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Behaviour, Stage, StreamProperties
from tfrtool.stages.stats import StageStats


def require_flat(properties: StreamProperties, what: str) -> StreamProperties:
    """The shape once groups are joined, which groups of groups can't be."""
    if properties.depth > 1:
        raise UsageError(
            f"{what} needs records, and a batch of windows or batches is none; "
            "--unbatch it first, print it as JSON, or use Python's .numpy()"
        )
    return properties._replace(depth=0)


def _stack(chunk: Chunk, context: tuple[str, ...], flat: bool, lossy: bool) -> tuple[Chunk, list[str]]:
    with kernel_errors(chunk):
        frames, names = kernel.stack(chunk.frames, chunk.payload, chunk.groups[0], context, flat, lossy)
    origins = None if chunk.origins is None else chunk.element_origins()
    payload = Payload.LIKELY_EXAMPLE if flat else Payload.LIKELY_SEQUENCE
    return chunk.replace(frames=frames, origins=origins, groups=(), payload=payload), names


def stacked(chunk: Chunk, lossy: bool = True) -> Chunk:
    """A record for each element: a group becomes a SequenceExample, with a step a member."""
    return _stack(chunk, (), False, lossy)[0] if chunk.groups else chunk


def are_stackable(chunk: Chunk) -> Buffer:
    """For each group, whether all its members are records without feature lists."""
    import numpy as np

    if len(chunk.groups) > 1:
        return np.zeros(len(chunk), bool)
    types, traits = (np.frombuffer(b, np.uint8) for b in kernel.classify(chunk.frames, chunk.payload))
    return np.logical_and.reduceat((types != Payload.RAW) & (traits & Trait.LISTS == 0), chunk.groups[0][:-1])


class Stack(Stage):
    behaviour = Behaviour.ONE_FOR_ONE
    reads = None

    def __init__(self, context: Iterable[str] = (), flat: bool = False) -> None:
        self.needs, self.flat = tuple(context), flat
        self.label = f"join as {'example' if flat else 'sequence'}"
        self.label += f", context {','.join(self.needs)}" if self.needs else ""

    def properties_after(self, before: StreamProperties) -> StreamProperties:
        if not before.depth:
            raise UsageError("there is no window or batch to join")
        return require_flat(before, "writing")

    def changes(self, name: str) -> bool:
        return True

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        result, names = _stack(chunk, self.needs, self.flat, self.settings.lossy)
        stats.names.update(names)
        return result
