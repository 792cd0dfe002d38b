"""A loader as a PyTorch IterableDataset. This is the only module that imports PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from tfrtool.engine.stage import at_least
from tfrtool.errors import UsageError
from tfrtool.loader import ranks, trainers
from tfrtool.loader.progress import Progress
from tfrtool.loader.state import Position
from tfrtool.loader.workers import NO_STATE, Board
from tfrtool.types.arrays import Ragged

Batch = dict[str, Any]


def _tensors(value: Any) -> Any:
    """Numbers become tensors, without a copy where possible. Bytes, and arrays of differing shapes, become lists."""
    if isinstance(value, dict):
        return {name: _tensors(item) for name, item in value.items()}
    if isinstance(value, Ragged):
        return Ragged(*map(_tensors, value))
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_tensors(item) for item in value]
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind == "S":  # Torch has no strings.
        return value
    array = np.require(np.asarray(value), requirements=("C", "W", "A"))
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class TorchBatches(IterableDataset):  # type: ignore[misc]
    """Gives a loader's batches as dicts of tensors. In a DataLoader, worker w of n gives batches w, w + n and so on.

    StatefulDataLoader calls `state_dict` and `load_state_dict` in each worker. Lightning and Trainer also take this
    object in place of a DataLoader, so it has the few attributes of one that they read.
    """

    batch_size = None
    drop_last = False
    prefetch_factor = None

    def __init__(self, progress: Progress) -> None:
        self._progress, self._epochs, self._board = progress, progress.epochs, Board.of(progress)
        self._group: ranks.Ranks | None = None  # The rank's place in its process group, for a spawned worker.
        self._loaded: Position | None = None  # Serves the next pass only.
        self._worker_position: Position | None = None
        self._is_in_lightning = False
        self._turn = 0  # A worker gives the batches whose numbers leave this remainder.
        self._before_latest: Position | None = None  # The position before the latest batch, while a pass runs.

    def __getstate__(self) -> dict[str, Any]:
        if group := ranks.of_group():
            self._has_length()  # This compares the ranks' seeds, which a spawned worker can't.
        return vars(self) | {"_group": group}

    def _ranks(self) -> ranks.Ranks:
        return self._epochs.ranks(ranks.of_group() or self._group)

    def _has_length(self) -> bool:
        with suppress(TypeError):
            self._epochs.length(self._progress.epoch, self._ranks())
            return True
        return False

    @property
    def dataset(self) -> TorchBatches:
        return self

    @property
    def sampler(self) -> Any:
        """Lightning announces each epoch to a data loader's sampler."""
        return SimpleNamespace(set_epoch=self._reach_epoch)

    def _reach_epoch(self, epoch: int) -> None:
        """Follow a framework's count of epochs, but never backwards, since it may not know of a loaded state."""
        if self._epochs.settings.shuffle and epoch > self._progress.epoch:
            self._progress.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """The same as the loader's `set_epoch`, for frameworks that look for it on the dataset."""
        trainers.check(self._ranks)
        if trainers.prepared_loader() is None:
            self._progress.set_epoch(at_least(0, "the epoch", epoch))
        else:  # accelerate calls this at the start of every pass, and counts from 0.
            self._reach_epoch(epoch)

    def __len__(self) -> int:
        trainers.check(self._ranks)
        self._reach_epoch(trainers.epoch())
        self._is_in_lightning = self._is_in_lightning or trainers.in_lightning()  # It asks before any pass.
        if self._is_in_lightning and (data_loader := trainers.data_loader()) is not None:
            data_loader.sampler.set_epoch = self._reach_epoch
        return self._epochs.length(self._progress.epoch, self._ranks())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        loaded, self._loaded = self._loaded, None
        if worker := get_worker_info():
            return map(_tensors, self._start_worker(worker, loaded))
        self._reach_epoch(trainers.epoch())
        if loaded and loaded.is_finished and loaded.epoch < self._progress.epoch:
            loaded = None  # The training loop has gone on to a later epoch.
        elif loaded and loaded.is_finished and self._is_in_lightning:
            loaded = Position(self._epochs.epoch_after(loaded))  # Lightning would take an empty pass for that epoch.
        batches = self._progress.start(self._ranks(), loaded)
        if trainers.prepared_loader() is not None:
            self._progress.why_no_state = (
                "accelerate reads ahead of the training loop, so the loader's state would skip a batch; "
                "leave the DataLoader out of accelerator.prepare(...)"
            )
        self._before_latest = None
        return map(_tensors, self._followed(batches))

    def _followed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        position = self._progress.position
        for batch in batches:
            self._before_latest, position = position, self._progress.position
            yield batch
        self._before_latest = None

    def _start_worker(self, worker: Any, loaded: Position | None) -> Iterator[Batch]:
        if self._epochs.has_pipe:
            raise UsageError("workers can't share a pipe; use num_workers=0, or copy it to a file")
        team = (worker.seed - worker.id, worker.num_workers)  # A DataLoader draws a base seed for each set of workers.
        number, start = self._board.join(team, worker.id, loaded)
        if loaded is None:
            self._turn = (start.batch + worker.id) % worker.num_workers  # The DataLoader asks worker 0 first.
        self._worker_position = loaded or start
        return self._worker_batches(self._worker_position, number, worker.num_workers)

    def _worker_batches(self, position: Position, number: int, workers: int) -> Iterator[Batch]:
        if self._is_in_lightning and (end := self._board.loaded_end()):  # As in `__iter__`, go on to the next epoch.
            self._worker_position = position = Position(self._epochs.epoch_after(end))
            if end.stream_count is None:  # The DataLoader next asks the worker whose turn it would have been.
                self._turn = (self._turn - end.batch) % workers
        for batch, after in self._epochs.batches(position, self._ranks(), self._turn, workers, threads=1):
            self._worker_position = after
            if after.is_finished:
                self._board.finish(number)
            yield batch
        # No batch is known to be the last in an epoch that 0.2.0 began, or without a length, when one worker gives all.
        if position.old is not None or (self._turn == 0 and not self._has_length()):
            self._board.finish(number)

    def state_dict(self) -> dict[str, Any]:
        position = self._loaded or self._worker_position
        if position is None:
            self._board.catch_up()
            if self._progress.why_no_state == NO_STATE:
                raise UsageError(NO_STATE)
            position = self._progress.position
        if self._before_latest and self._is_in_lightning and not self._has_length():
            position = self._before_latest  # Without a length, Lightning keeps one batch in hand.
        return self._epochs.to_json(position, self._ranks()) | {"turn": self._turn}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loaded = self._epochs.from_json(state, self._ranks())
        self._turn = state.get("turn", 0) if get_worker_info() else 0  # A state from 0.2.0 has none.
