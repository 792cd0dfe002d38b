"""Follows a loader's epoch and its position in that epoch."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from tfrtool.errors import UsageError
from tfrtool.loader.epochs import Epochs
from tfrtool.loader.ranks import Ranks
from tfrtool.loader.state import Position


class Progress:
    """The changing part of a loader.

    A finished shuffled pass advances `epoch`, while `position` stays at that pass's end. So after such a state has been
    loaded, a loop that sets the saved epoch again gets an empty pass, and any other goes on with the next epoch.

    A DataLoader's workers run passes in other processes. The `watchers` are called when there is news for them, and the
    functions in `before_use` may bring their news here, through `move`.
    """

    def __init__(self, epochs: Epochs) -> None:
        self.epochs = epochs
        self.watchers: list[Callable[[], None]] = []
        self.before_use: list[Callable[[], None]] = []
        self.why_no_state: str | None = None  # Set while others have read ahead of the training loop.
        self.move(Position(0))

    def move(self, position: Position, is_loaded: bool = False) -> None:
        """With `is_loaded`, the next pass starts at this position. A pass that is under way is no longer followed."""
        self.position, self.is_loaded = position, is_loaded
        self._epoch = self.epochs.epoch_after(position)

    def _catch_up(self) -> None:
        for function in self.before_use:
            function()

    def _restart(self) -> None:
        self.why_no_state = None
        self._tell_watchers()

    def _tell_watchers(self) -> None:
        for function in self.watchers:
            function()

    @property
    def epoch(self) -> int:
        self._catch_up()
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        self._catch_up()
        if self.is_loaded and epoch == self.position.epoch:
            self._epoch = epoch
        else:
            self.move(Position(epoch))
        self._restart()

    def load(self, state: Any) -> None:
        self.move(self.epochs.loaded(state), is_loaded=True)
        self._restart()

    def state(self) -> dict[str, Any]:
        self._catch_up()
        if self.why_no_state:
            raise UsageError(self.why_no_state)
        return self.epochs.to_json(self.position, self.epochs.ranks())

    def next_position(self) -> Position:
        """Where the next pass starts."""
        epoch = self.epoch
        return self.position if self.is_loaded and self.position.epoch == epoch else Position(epoch)

    def start(self, ranks: Ranks | None = None, position: Position | None = None) -> Generator[dict[str, Any]]:
        """Start a pass in this process, by default at `next_position`."""
        ranks, position = ranks or self.epochs.ranks(), position or self.next_position()
        self.move(position)
        self._restart()
        return self._following(position, ranks)

    def _following(self, position: Position, ranks: Ranks) -> Generator[dict[str, Any]]:
        def advance(after: Position) -> Position:
            if self.position is position:  # Otherwise `set_epoch`, `load` or a later pass has taken over.
                self.move(after)
                if after.is_finished:
                    self._tell_watchers()
            return after

        with closing(self.epochs.batches(position, ranks)) as batches:
            for batch, after in batches:
                position = advance(after)
                yield batch
        if not position.is_finished:
            advance(position.at_end())
