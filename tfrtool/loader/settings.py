"""The arguments of a `Loader` that decide its batches."""

from __future__ import annotations

from typing import NamedTuple

from tfrtool.errors import UsageError


class Settings(NamedTuple):
    """The arguments as they were given. Those that may be None are settled once the ranks are known."""

    batch_size: int
    shuffle: int  # It may be True.
    seed: int
    rank: int | None
    world_size: int | None
    drop_remainder: bool | None
    batches: int | None
    streams: int | None

    @property
    def drops_remainder(self) -> bool:
        """Whether the examples after the last full global batch are left out."""
        return bool(self.shuffle) if self.drop_remainder is None else self.drop_remainder

    def no_batch_error(self, what_gives: str) -> UsageError:
        return UsageError(
            f"{what_gives} no full batch of {self.batch_size:,}; use smaller batches, or drop_remainder=False"
        )
