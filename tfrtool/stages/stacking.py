"""Stacking: merging the records of a group (a window or batch) into one record."""

from collections.abc import Iterable

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.stage import Mode, Stage, StreamProperties
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.kernel.values import Buffer, Payload, Trait, uint8s
from tfrtool.types.feature_type import FeatureType, Types, with_size_features


def require_flat(properties: StreamProperties, what: str) -> StreamProperties:
    """Return the properties that a stream has once each of its groups is stacked into one record.

    Groups of groups can't be stacked, so they raise a UsageError. `what` names the operation that needs records.
    """
    if properties.depth > 1:
        raise UsageError(
            f"{what} needs records, but a batch of windows or of batches can't be made into a record; "
            "--unbatch it first, print it as JSON, or use Python's .numpy()"
        )
    return properties._replace(depth=0)


def _stack(chunk: Chunk, context: tuple[str, ...], flat: bool, lossy: bool) -> tuple[Chunk, list[str]]:
    """Merge each group into one record, as `Stack` describes. Return the new chunk and the feature names found."""
    with kernel_errors(chunk):
        frames, names = kernel.stack(chunk.frames, chunk.payload, chunk.groups[0], context, flat, lossy)
    origins = None if chunk.origins is None else chunk.element_origins()
    payload = Payload.LIKELY_EXAMPLE if flat else Payload.LIKELY_SEQUENCE
    return chunk.replace(frames=frames, origins=origins, groups=(), payload=payload), names


def stacked(chunk: Chunk) -> Chunk:
    """Return a chunk with one record for each element. A chunk of plain records is returned as it is.

    Each window or batch becomes a SequenceExample that has a step for each of its records.
    """
    return _stack(chunk, (), flat=False, lossy=True)[0] if chunk.groups else chunk


def are_stackable(chunk: Chunk) -> Buffer:
    """Return, for each group, whether it can be merged into one record.

    That is so if all its members are Examples, or SequenceExamples without feature lists.
    """
    import numpy as np

    if len(chunk.groups) > 1:
        return np.zeros(len(chunk), bool)
    types, traits = map(uint8s, kernel.classify(chunk.frames, chunk.payload))
    return np.logical_and.reduceat((types != Payload.RAW) & (traits & Trait.LISTS == 0), chunk.groups[0][:-1])


def _joined_type(type_: FeatureType) -> FeatureType | None:
    """The type of several records' values, stored end to end. None if they can't be told apart any more."""
    shape = type_.named_shape
    if type_.is_feature_list:
        return None
    if type_.is_ragged or (type_.sequence_axes and (type_.encoding or shape[0] is None)):
        return type_.with_shape((None, *shape[1:]))
    if type_.encoding or None not in type_.shape:
        return type_.with_shape((None, *shape))._replace(sequence_axes=1, dataset=None)
    return type_ if shape[0] is None and None not in type_.shape[1:] else None


def _type_of_steps(type_: FeatureType) -> FeatureType | None:
    """The type of a feature list that has a record's values in each step. None if no type can state it."""
    is_one_item = type_.stored_names("") == [""] and not (type_.encoding and type_.sequence_axes)
    if type_.is_feature_list or not is_one_item:
        return None
    is_fixed = not type_.is_optional and (type_.encoding or None not in type_.shape)
    if is_fixed or (type_.named_shape == (None,) and not type_.encoding):
        steps = type_.with_shape((None, *type_.named_shape))
        return steps._replace(sequence_axes=1, is_feature_list=True, dataset=None)
    return None


class Stack(Stage):
    """Merges each window or batch into one record. This is `Dataset.join`. The stage holds one chunk at a time.

    A group becomes a SequenceExample with a step for each of its records or, if `flat`, an Example with each feature's
    values concatenated. The features named in `context` are not merged, but copied from the group's first record.
    """

    mode = Mode.ONE_FOR_ONE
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

    def types_after(self, types: Types) -> Types:
        """A feature gains an axis for the group's members, unless it is context, or a list that `flat` joins."""
        after: dict[str, FeatureType] = {}
        for name, type_ in types.items():
            in_context = {stored in self.needs for stored in type_.stored_names(name)}
            if len(in_context) > 1:
                continue
            is_context = in_context.pop()
            if new := type_ if is_context else _joined_type(type_) if self.flat else _type_of_steps(type_):
                # A size must stay with its item: both copied from the first record, or both with one for each record.
                sizes = {size: size for size in type_.size_features if size and (size in self.needs) == is_context}
                after |= with_size_features({name: new}, (sizes if is_context or not type_.sequence_axes else {}).get)
        return after

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        result, names = _stack(chunk, self.needs, self.flat, self.settings.lossy)
        stats.names.update(names)
        return result
