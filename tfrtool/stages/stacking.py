"""A window or batch as one record."""

from collections.abc import Iterable

from tfrtool import kernel
from tfrtool.errors import UsageError
from tfrtool.features.refusals import refusals
from tfrtool.kernel.values import Buffer, Payload, Trait
from tfrtool.records.chunk import Chunk
from tfrtool.stages.base import Log, Shape, Stage


def require_flat(shape: Shape, what: str) -> Shape:
    """The shape once groups are joined, which groups of groups can't be."""
    if shape.depth > 1:
        raise UsageError(
            f"{what} needs records, and a batch of windows or batches is none; "
            "--unbatch it first, print it as JSON, or use Python's .numpy()"
        )
    return shape._replace(depth=0)


def _join(chunk: Chunk, context: tuple[str, ...], flat: bool, lossy: bool) -> tuple[Chunk, list[str]]:
    with refusals(chunk):
        frames, names = kernel.join(chunk.frames, chunk.payload, chunk.groups[0], context, flat, lossy)
    origins = None if chunk.origins is None else chunk.element_origins()
    payload = Payload.LIKELY_EXAMPLE if flat else Payload.LIKELY_SEQUENCE
    return chunk.but(frames=frames, origins=origins, groups=(), payload=payload), names


def joined(chunk: Chunk, lossy: bool = True) -> Chunk:
    """A record for each element: a group becomes a SequenceExample, with a step a member."""
    return _join(chunk, (), False, lossy)[0] if chunk.groups else chunk


def are_joinable(chunk: Chunk) -> Buffer:
    """For each group, whether all its members are records without feature lists."""
    import numpy as np

    if len(chunk.groups) > 1:
        return np.zeros(len(chunk), bool)
    types, traits = (np.frombuffer(b, np.uint8) for b in kernel.classify(chunk.frames, chunk.payload))
    return np.logical_and.reduceat((types != Payload.RAW) & (traits & Trait.LISTS == 0), chunk.groups[0][:-1])


class Join(Stage):
    one_for_one = True
    reads = None

    def __init__(self, context: Iterable[str] = (), flat: bool = False) -> None:
        self.needs, self.flat = tuple(context), flat
        self.label = f"join as {'example' if flat else 'sequence'}"
        self.label += f", context {','.join(self.needs)}" if self.needs else ""

    def shape(self, before: Shape) -> Shape:
        if not before.depth:
            raise UsageError("there is no window or batch to join")
        return require_flat(before, "writing")

    def changes(self, name: str) -> bool:
        return True

    def names_after(self, names: set[str]) -> set[str]:
        return names

    def apply(self, chunk: Chunk, log: Log) -> Chunk:
        result, names = _join(chunk, self.needs, self.flat, self.lossy)
        log.names.update(names)
        return result
