"""The options of the commands that make one record of a group."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import click

from tfrtool.cli.options import NAMES, choice
from tfrtool.dataset import Dataset


class Stacking(NamedTuple):
    message: str | None
    context: list[str] | None

    @property
    def is_asked(self) -> bool:
        return bool(self.message or self.context)

    def of(self, data: Dataset, always: bool = False) -> Dataset:
        """Left to the sink, a group that can't be a record can still be printed, as an array."""
        if not (self.is_asked or (always and data.plan.properties.depth == 1)):
            return data
        return data.join(context=self.context or (), flat=self.message == "example")


def stacking_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds --as and --context, and hands them over as `stacking`."""

    @click.option(
        "--as",
        "message",
        type=choice("sequence", "example"),
        help="A SequenceExample with a step a record (the default), or an Example with the values joined.",
    )
    @click.option("--context", type=NAMES, help="Take these features from the first record alone, into the context.")
    @wraps(function)
    def with_stacking(*arguments: Any, message: str | None, context: list[str] | None, **own: Any) -> None:
        function(*arguments, stacking=Stacking(message, context), **own)

    return with_stacking
