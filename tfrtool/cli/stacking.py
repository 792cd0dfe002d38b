"""The --as and --context options, which say how `window`, `batch` and `group` store each group as one record."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import click

from tfrtool.cli.options import NAMES, choice
from tfrtool.dataset import Dataset


class Stacking(NamedTuple):
    """The values of --as (`message`) and --context. Each is None if that option was not given."""

    message: str | None
    context: list[str] | None

    @property
    def is_asked(self) -> bool:
        return bool(self.message or self.context)

    def apply(self, data: Dataset, always: bool = False) -> Dataset:
        """Add the stage that stacks each group into one record, if --as or --context was given.

        With `always`, groups of plain records are stacked even without those options. Otherwise stacking is left to
        the output, which can still print a group as a JSON array if it is nested too deeply to be one record.
        """
        if not (self.is_asked or (always and data.plan.properties.depth == 1)):
            return data
        return data.join(context=self.context or (), flat=self.message == "example")


def stacking_options(function: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command with --as and --context. Its function gets their values as the argument `stacking`."""

    @click.option(
        "--as",
        "message",
        type=choice("sequence", "example"),
        help="How to store a group as one record. With sequence (the default), it is a SequenceExample with one step "
        "for each record. With example, it is an Example in which each feature's values are concatenated.",
    )
    @click.option(
        "--context",
        type=NAMES,
        help="Store these features only once for each group, with the values from its first record. In a "
        "SequenceExample, they go in the context.",
    )
    @wraps(function)
    def with_stacking(*arguments: Any, message: str | None, context: list[str] | None, **own: Any) -> None:
        function(*arguments, stacking=Stacking(message, context), **own)

    return with_stacking
