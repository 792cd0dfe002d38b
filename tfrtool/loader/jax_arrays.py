"""A loader's batches as JAX's global arrays. This is the only module that imports JAX."""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tfrtool.arguments import wrong_type
from tfrtool.errors import UsageError
from tfrtool.loader.progress import Progress
from tfrtool.loader.ranks import Ranks
from tfrtool.types.arrays import Ragged

Batch = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]


def _for_jax(name: str, value: Any) -> Any:
    """The array in the dtype that JAX would give it. Refuse what JAX can't hold, or would change silently."""
    if isinstance(value, Ragged) or value.dtype.kind in "OSU":
        raise UsageError(
            f"JAX can't hold {name!r}, which has bytes or values of differing shapes; leave it out with a spec or "
            "dataset.drop, or give it a fixed shape in the spec"
        )
    narrow = value.astype(jax.dtypes.canonicalize_dtype(value.dtype), copy=False)
    if value.dtype.kind in "iu" and narrow is not value and (changed := value[narrow != value]).size:
        raise UsageError(
            f"{name!r} has the value {changed[0]}, which JAX would change to fit {narrow.dtype}; leave the feature "
            'out, or call jax.config.update("jax_enable_x64", True)'
        )
    return narrow


def _fitted(sharding: Any, axes: int, splits_rows: bool = True) -> Any:
    """The sharding for an array with so many axes, since labels have fewer than the tokens that it may be meant for."""
    if not isinstance(sharding, NamedSharding):
        return sharding
    parts = tuple(sharding.spec)[:axes]
    return sharding.update(spec=PartitionSpec(*parts) if splits_rows else PartitionSpec(None, *parts[1:]))


def _divides(sharding: Any, rows: int) -> bool:
    try:
        _fitted(sharding, 1).shard_shape((rows,))
    except ValueError:
        return False
    return True


def _holds_own_rows(sharding: Any, rows: int) -> bool:
    """Whether each process's devices hold an equal part of the rows, which no other process's devices hold."""
    held = defaultdict(set)
    for device, (index,) in _fitted(sharding, 1).devices_indices_map((rows,)).items():
        held[device.process_index].update(range(rows)[index])
    return all(len(own) * len(held) == rows for own in held.values())


def _by_process(sharding: Any) -> Any:
    """A sharding on the same devices that gives each process its own rows."""
    devices = np.array(sorted(sharding.device_set, key=lambda device: (device.process_index, device.id)))
    mesh = Mesh(devices.reshape(jax.process_count(), -1), ("process", "device"))
    return NamedSharding(mesh, PartitionSpec("process"))


def _from_all(value: Any) -> list[Any]:
    """Each process's value. All processes must call this together."""
    pickled = np.frombuffer(pickle.dumps(value), np.uint8)
    padded = np.pad(pickled, (0, process_allgather(np.int32(len(pickled))).max() - len(pickled)))
    return [pickle.loads(row.tobytes()) for row in process_allgather(padded)]  # A pickle marks its own end.


def _rows(batch: Batch) -> int:
    value = next(iter(batch.values()))
    return len(value.offsets) - 1 if isinstance(value, Ragged) else len(value)


def _arrays(batch: Batch) -> Batch:
    return {name: _for_jax(name, value) for name, value in batch.items()}


def _row_shapes(batch: Batch) -> Shapes:
    return {name: value.shape[1:] for name, value in batch.items()}


def _check_shapes(one: Shapes, other: Shapes) -> None:
    for name in one | other:
        if one.get(name) != other.get(name):
            raise UsageError(
                f"the processes' parts of a global array need one shape, but examples of {name!r} have the shapes "
                f"{one.get(name)} and {other.get(name)}; give it a max_length in the spec"
            )


def _gathered(batch: Batch) -> Batch:
    """All processes' rows, in each process. A part with no rows is left out, since no transform has shaped it."""
    parts = [_arrays(part) for part in _from_all(batch) if _rows(part)]
    for part in parts:
        _check_shapes(_row_shapes(parts[0]), _row_shapes(part))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class GlobalBatches:
    """Gives a loader's batches as dicts of global arrays, which hold the rows of all processes. Each pass is an epoch.

    Every process reads only its own rows. If the sharding wants them in other processes too, as when a model axis
    spans processes, JAX moves them there. A short last batch is never padded: if the sharding can't divide its rows,
    every device gets all of them.
    """

    def __init__(self, progress: Progress, sharding: Any) -> None:
        if not isinstance(sharding, jax.sharding.Sharding):
            raise wrong_type("the sharding", 'one such as NamedSharding(mesh, PartitionSpec("data"))', sharding)
        self._progress, self._sharding = progress, sharding

    def _ranks(self) -> Ranks:
        ranks = self._progress.epochs.ranks()
        processes = len({device.process_index for device in self._sharding.device_set})
        if ranks.world_size != processes or processes not in (1, jax.process_count()):
            raise UsageError(
                f"the loader has world_size={ranks.world_size}, but the sharding has devices in {processes} of JAX's "
                f"{jax.process_count()} processes; call jax.distributed.initialize(), make the mesh from all of "
                "jax.devices(), and give the loader no rank or world_size"
            )
        return ranks

    def __len__(self) -> int:
        return self._progress.epochs.length(self._progress.epoch, self._ranks())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        ranks = self._ranks()
        rows = self._progress.epochs.settings.batch_size * ranks.world_size
        if not _divides(self._sharding, rows):
            raise UsageError(f"the sharding can't divide a global batch of {rows} rows evenly; change the batch size")
        batches = self._progress.start(ranks)
        if ranks.world_size == 1:
            return (self._from_whole(_arrays(batch)) for batch in batches)
        return self._from_parts(batches, rows)

    def _from_whole(self, batch: Batch) -> Batch:
        """Global arrays from a batch that every process has whole."""
        return {
            name: jax.make_array_from_callback(
                value.shape,
                _fitted(self._sharding, value.ndim, _divides(self._sharding, len(value))),
                value.__getitem__,
            )
            for name, value in batch.items()
        }

    def _from_parts(self, batches: Iterator[Batch], rows: int) -> Iterator[Batch]:
        """Global arrays from each process's part.

        Processes talk to each other only about the first batch, to compare shapes, and the last, which may be short.
        """
        detour = None if _holds_own_rows(self._sharding, rows) else _by_process(self._sharding)
        shapes = None
        for batch in batches:
            if self._progress.position.is_finished and sum(_from_all(_rows(batch))) < rows:
                yield self._from_whole(_gathered(batch))
                continue
            arrays = _arrays(batch)
            if shapes is None:
                shapes = _row_shapes(arrays)
                for others in _from_all(shapes):
                    _check_shapes(shapes, others)
            _check_shapes(shapes, _row_shapes(arrays))
            yield {name: self._from_part(value, rows, detour) for name, value in arrays.items()}

    def _from_part(self, value: Any, rows: int, detour: Any) -> Any:
        sharding, shape = _fitted(self._sharding, value.ndim), (rows, *value.shape[1:])
        if detour is None:
            return jax.make_array_from_process_local_data(sharding, value, shape)
        return jax.device_put(jax.make_array_from_process_local_data(detour, value, shape), sharding)
