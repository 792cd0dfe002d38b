"""Notices when accelerate, Lightning or Hugging Face's Trainer is driving `loader.torch()`.

These libraries wrap a dataset without telling it, and may divide or batch its items again, read ahead of the training
loop, or keep the epoch to themselves. The only trace that they leave is on the call stack, so this module looks there.
It imports none of them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.loader.ranks import Ranks

_ACCELERATE = "accelerate.data_loader"
_TRAINER = ("transformers.trainer", "Trainer")


def _caller(module: str, name: str) -> Any:
    """The innermost instance of the class `module.name` whose method is running, or None."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_qualname.startswith(f"{name}.") and frame.f_globals.get("__name__") == module:
            return frame.f_locals.get("self")
    return None


def _lightning_trainer() -> Any:
    return _caller("lightning.pytorch.trainer.trainer", "Trainer") or _caller(
        "pytorch_lightning.trainer.trainer", "Trainer"
    )


def in_lightning() -> bool:
    return _lightning_trainer() is not None


def data_loader() -> Any:
    """The PyTorch DataLoader that is calling, or None."""
    return _caller("torch.utils.data.dataloader", "DataLoader")


def prepared_loader() -> Any:
    """The data loader from `accelerator.prepare` that is calling, or None. It reads one batch ahead."""
    dispatcher = _caller(_ACCELERATE, "DataLoaderDispatcher")
    return _caller(_ACCELERATE, "DataLoaderShard") if dispatcher is None else dispatcher


def epoch() -> int:
    """The epoch that a calling trainer has reached, as after it loaded a checkpoint. Without a trainer, it is 0."""
    if trainer := _lightning_trainer():
        return int(trainer.fit_loop.epoch_progress.current.processed)
    if state := getattr(_caller(*_TRAINER), "state", None):  # A Trainer asks for the length before it has a state.
        return int(state.epoch or 0)
    return 0


def check(ranks: Callable[[], Ranks]) -> None:
    """Fail if accelerate or Trainer would batch the batches again, or divide what the loader has divided."""
    shard, dispatcher = _caller(_ACCELERATE, "IterableDatasetShard"), _caller(_ACCELERATE, "DataLoaderDispatcher")
    wrapper = prepared_loader() if shard is None else shard
    if wrapper is None:
        return
    if wrapper.batch_size is not None and _caller(*_TRAINER):
        raise UsageError(
            "Trainer would batch and divide the loader's batches again; before trainer.train(), add the line "
            "`trainer.get_train_dataloader = loader.torch`, and as an eval_dataset give tfrtool.open(...)"
        )
    if wrapper.batch_size is not None:
        raise UsageError("the loader makes the batches itself, so give the DataLoader batch_size=None")
    # A dispatcher reads on the first rank alone, which is right if that rank's loader gives all the data.
    is_dispatched = dispatcher is not None and dispatcher.state.num_processes > 1
    if shard is not None or (is_dispatched and (ranks().world_size > 1 or dispatcher.use_stateful_dataloader)):
        raise UsageError(
            "the loader divides the data among the ranks itself, and accelerate would divide it again; "
            "leave the DataLoader out of accelerator.prepare(...)"
        )
