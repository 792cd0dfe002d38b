"""Tells a DataLoader's worker processes where a pass starts, and tells the loader when they have finished one.

Each worker has its own copy of the loader, and a persistent worker's copy grows old. PyTorch calls nothing of a dataset
in the rank's own process. So the rank and its workers keep a note in a small file, under a lock.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from multiprocessing.util import get_temp_dir
from pathlib import Path
from typing import Any

from tfrtool.loader.progress import Progress
from tfrtool.loader.state import Position
from tfrtool.storage.locks import FileLock

NO_STATE = (
    "the loader can't tell how far a DataLoader's workers have come; save the state of torchdata's "
    "StatefulDataLoader instead, or use num_workers=0"
)


@dataclass
class _Note:
    """The workers' latest pass, and what the rank has chosen since it began."""

    chosen: Position | None = None  # Where the next pass starts, if the rank has moved the loader.
    number: int = 0  # How many passes the workers have begun.
    start: Position = field(default_factory=lambda: Position(0))
    is_finished: bool = False
    is_resumed: bool = False  # By StatefulDataLoader.
    loaded_end: Position | None = None  # The end of a finished pass, if a worker was resumed there.
    team: object = None  # Stands for the set of workers that runs the pass.
    passes: dict[int, int] = field(default_factory=dict)  # How many each of them has joined; it may be persistent.

    @property
    def reached(self) -> Position:
        return self.start.at_end() if self.is_finished else self.start


class Board:
    """Keeps a loader's Progress and its workers in step. It goes with the Progress into other processes."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._is_publishing = progress, False
        self._passes_here = 0  # How many passes this process has joined as a worker.
        self._choose_path()
        progress.watchers.append(self._publish)
        progress.before_use.append(self.catch_up)

    @classmethod
    def of(cls, progress: Progress) -> Board:
        """The Progress's board, which is made on first use."""
        owners = (getattr(watcher, "__self__", None) for watcher in progress.watchers)
        return next((owner for owner in owners if isinstance(owner, cls)), None) or cls(progress)

    def _choose_path(self) -> None:
        self._stem = os.path.join(get_temp_dir(), uuid.uuid4().hex)  # A private folder, which is removed at exit.

    def _path(self, rank_pid: int) -> Path:
        """The file of a rank's note. Ranks that one program spawned have copies of one board, but a note each."""
        return Path(f"{self._stem}-{rank_pid}")

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Only a child process shares the board. Any other copy, as from `deepcopy`, is another loader.
        if not getattr(multiprocessing.current_process(), "_inheriting", False):
            self._choose_path()

    @contextmanager
    def _note(self, rank_pid: int) -> Iterator[_Note]:
        """A rank's note, to read and change."""
        path = self._path(rank_pid)
        lock = FileLock(f"{path}.lock")
        lock.acquire()
        try:
            note = pickle.loads(path.read_bytes()) if path.exists() else _Note()
            yield note
            path.with_suffix(".new").write_bytes(pickle.dumps(note))  # A worker may be killed at any time.
            path.with_suffix(".new").replace(path)
        finally:
            lock.release()

    def _workers_note(self) -> AbstractContextManager[_Note]:
        parent = multiprocessing.parent_process()
        assert parent is not None and parent.pid is not None
        return self._note(parent.pid)

    def _publish(self) -> None:
        self._is_publishing = True  # The workers' news must not replace what the rank has just chosen.
        try:
            chosen = self._progress.next_position()
        finally:
            self._is_publishing = False
        with self._note(os.getpid()) as note:
            note.chosen = chosen

    def catch_up(self) -> None:
        """In the rank, take over what its workers have done."""
        if self._is_publishing or not self._path(os.getpid()).exists():
            return
        with self._note(os.getpid()) as note:
            if note.number and note.chosen is None:
                self._progress.move(note.reached)
                self._progress.why_no_state = NO_STATE

    def join(self, team: object, worker: int, loaded: Position | None) -> tuple[int, Position]:
        """In a worker, join the pass that the others have begun, or begin one. Return its number and its start.

        `loaded` is the worker's own position, if StatefulDataLoader is resuming it. If the rank has chosen a later
        epoch than that, the choice is kept for the following pass.
        """
        own = self._progress.next_position()
        self._passes_here += 1
        with self._workers_note() as note:
            if note.team != team or self._passes_here <= note.passes.get(worker, 0):  # These are new workers.
                note.team, note.passes = team, {}
            latest = max(note.passes.values(), default=0)
            note.passes[worker] = self._passes_here
            if self._passes_here < latest:  # This worker started so slowly that its first pass has been abandoned.
                return 0, note.start
            if self._passes_here > latest:
                self._begin(note, own, loaded)
            note.is_finished |= (loaded or note.start).is_finished
            if loaded and loaded.is_finished:
                note.loaded_end = loaded
            return note.number, note.start

    def _begin(self, note: _Note, own: Position, loaded: Position | None) -> None:
        """Note a new pass. `own` is where this worker's copy of the loader would start it."""
        if note.chosen is not None:
            start = note.chosen
        elif note.number:
            # StatefulDataLoader drops a resumed pass at once if it had ended, which workers can't always tell.
            reached = note.start.at_end() if note.is_resumed else note.reached
            start = Position(self._progress.epochs.epoch_after(reached))
        else:
            start = own
        note.number += 1
        note.start, note.is_finished = (Position(loaded.epoch) if loaded else start), False
        note.is_resumed, note.loaded_end = loaded is not None, None
        note.chosen = start if loaded and start.epoch > loaded.epoch else None

    def loaded_end(self) -> Position | None:
        """In a worker, once all have joined: the end of the pass, if they were resumed after its last batch."""
        with self._workers_note() as note:
            return note.loaded_end

    def finish(self, number: int) -> None:
        """In a worker, note that the pass with this number has given its last batch."""
        with self._workers_note() as note:
            if note.number == number:
                note.is_finished = True
