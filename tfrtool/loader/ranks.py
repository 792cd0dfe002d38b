"""Finds out which process of a distributed job this is, and how many there are.

A program that has a process group has imported its framework, so this module only looks at modules that are loaded. It
never starts a group, and never waits for another rank.
"""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from tfrtool.arguments import integer
from tfrtool.engine.stage import at_least
from tfrtool.errors import UsageError


class Ranks(NamedTuple):
    rank: int
    world_size: int


class _TorchGroup:
    """PyTorch's default process group, and the key-value store through which its ranks met."""

    def __init__(self, distributed: Any) -> None:
        self.ranks = Ranks(distributed.get_rank(), distributed.get_world_size())
        self._store = distributed.distributed_c10d._get_default_store()

    def reconnect(self) -> None:
        self._store = self._store.clone()

    def get(self, key: str) -> str:
        return str(self._store.get(key).decode()) if self._store.check([key]) else ""

    def set(self, key: str, value: str) -> None:
        self._store.set(key, value)


class _JaxGroup:
    """The processes that `jax.distributed.initialize` joined, and their coordinator's key-value store."""

    def __init__(self, jax: Any) -> None:
        state = jax._src.distributed.global_state  # `jax.process_index()` would start the devices.
        self.ranks = Ranks(state.process_id, state.num_processes)
        self._store, self._missing = state.client, jax.errors.JaxRuntimeError

    def get(self, key: str) -> str:
        try:
            return str(self._store.key_value_try_get(key))
        except self._missing:
            return ""

    def set(self, key: str, value: str) -> None:
        self._store.key_value_set(key, value, allow_overwrite=True)


def _group() -> _TorchGroup | _JaxGroup | None:
    distributed, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return _TorchGroup(distributed)
    if jax and jax.distributed.is_initialized():
        return _JaxGroup(jax)
    return None


def of_group() -> Ranks | None:
    """This process's place in PyTorch's or JAX's process group, if there is one."""
    group = _group()
    return group.ranks if group else None


def _from_environment(name: str) -> int | None:
    if not (text := os.environ.get(name)):
        return None
    if not text.isdecimal():
        raise UsageError(f"the environment variable {name} must be a whole number, not {text!r}")
    return int(text)


def on_this_machine() -> int:
    """How many ranks share this machine's cores, as far as the launcher tells."""
    return _from_environment("LOCAL_WORLD_SIZE") or 1


def check(rank: int | None, world_size: int | None) -> None:
    """Check a loader's own two arguments, either of which may be None."""
    if world_size is not None:
        at_least(1, "the world size", world_size)
    if rank is None:
        return
    if world_size is None:
        at_least(0, "the rank", rank)
    elif not 0 <= integer("the rank", rank) < world_size:
        raise UsageError(f"the world size is {world_size}, so the rank must be from 0 to {world_size - 1}, not {rank}")


def find(rank: int | None, world_size: int | None, group: Ranks | None = None) -> Ranks:
    """Fill in a number that is None from the process group, or else from torchrun's variables.

    Call this when the ranks are needed, since a loader may be made before its process group. A DataLoader's spawned
    worker has no group, and passes its parent's place as `group`.
    """
    if rank is None or world_size is None:
        group = group or of_group()
    if world_size is None:
        world_size = group.world_size if group else _from_environment("WORLD_SIZE")
    if world_size is None:
        world_size = 1
    if rank is None and world_size == 1:
        rank = 0
    elif rank is None:
        rank = group.rank if group else _from_environment("RANK")
    check(rank, world_size)
    if rank is None:
        raise UsageError(
            f"the world size is {world_size}, so give a rank too, or use the loader only once the process group exists"
        )
    return Ranks(int(rank), int(world_size))


def compare_seeds(name: str, seed: int, ranks: Ranks) -> None:
    """Fail if the rank before or after this one has used other seeds for the loader that `name` stands for.

    Each rank notes its seeds in the group's store, and reads its neighbours' notes if they are there. So of two
    neighbours that disagree the later one fails, and a rank that is alone in using a loader does not wait. A job may
    have several loaders with one name and different seeds, so a neighbour that has only used fewer of them agrees.
    """
    group = _group() if ranks.world_size > 1 else None
    if group is None or group.ranks.world_size != ranks.world_size:
        return
    if (data := sys.modules.get("torch.utils.data")) and data.get_worker_info():
        # A DataLoader's forked worker must not use its parent's connection, and only PyTorch can make another.
        if not isinstance(group, _TorchGroup):
            return
        group.reconnect()
    here = group.ranks.rank
    ours = {*group.get(f"tfrtool/{name}/{here}").split(), str(seed)}
    group.set(f"tfrtool/{name}/{here}", " ".join(ours))
    for neighbour in (here - 1, here + 1):
        theirs = set(group.get(f"tfrtool/{name}/{neighbour}").split())
        if ours - theirs and theirs - ours:
            raise UsageError(
                f"the loader has seed={min(ours - theirs)} on rank {here} and seed={min(theirs - ours)} on rank "
                f"{neighbour}, so some records would come twice and others never; give every rank the same seed"
            )
