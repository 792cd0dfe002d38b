"""The options that `window`, `batch` and `group` share: how each group is stored as one record, and which are kept."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

import click

from tfrtool.api.dataset import Dataset
from tfrtool.cli.options import NAMES, Parsed, choice
from tfrtool.cli.request import Request
from tfrtool.engine.stage import Stage


class Stacking(NamedTuple):
    """The values of --as (`message`), --context and --having. The first two are None if they were not given."""

    message: str | None
    context: list[str] | None
    having: tuple[str, ...]

    @property
    def is_asked(self) -> bool:
        return bool(self.message or self.context)

    def apply(self, data: Dataset, always: bool = False) -> Dataset:
        """Add the stage that stacks each group into one record, if --as or --context was given, and --having.

        With `always`, groups of plain records are stacked even without those options. Otherwise stacking is left to
        the output, which can still print a group as a JSON array if it is nested too deeply to be one record.
        """
        if self.is_asked or (always and data.plan.properties.depth == 1):
            data = data.join(context=self.context or (), flat=self.message == "example")
        for expression in self.having:
            data = data.where(expression)
        return data


def records_to_group(request: Request) -> Dataset:
    """Return the command's input. It fails if a --where looks meant for the groups, which don't exist yet."""
    plan = request.data().plan
    if not request.values["where"]:
        return Dataset(plan)
    from tfrtool.stages.computed import Where
    from tfrtool.stages.early_filter import RefuseEarlyFilter, summaries_in

    stages: list[Stage] = []
    for stage, properties in zip(plan.stages, plan.all_properties(), strict=False):
        if isinstance(stage, Where) and not properties.depth and (summaries := summaries_in(stage.tree)):
            stages.append(RefuseEarlyFilter(summaries))
        stages.append(stage)
    return Dataset(plan._replace(stages=tuple(stages)))


def exact_for_text(summaries: Dataset, having: Sequence[str], shows_shapes: bool) -> Dataset:
    """Return the result of `aggregate` in a form that only text can hold, with no number rounded to float32."""
    from tfrtool.expressions.syntax import Expression
    from tfrtool.stages.aggregate import Aggregate

    *earlier, aggregate = summaries.plan.stages
    assert isinstance(aggregate, Aggregate)
    tested = {name for text in having for name in Expression(text).reads}
    return Dataset(summaries.plan._replace(stages=(*earlier, aggregate.for_text(tested, shows_shapes))))


def stacking_options(function: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command with --as, --context and --having. Its function gets their values as `stacking`."""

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
    @click.option(
        "--having",
        type=Parsed("EXPR", str),
        multiple=True,
        help="Keep only the results for which an expression is true, such as 'max(score) > 0.9'. In contrast, --where "
        "tests the records before they are grouped.",
    )
    @wraps(function)
    def with_stacking(*arguments: Any, **own: Any) -> None:
        stacking = Stacking(own.pop("message"), own.pop("context"), own.pop("having"))
        function(*arguments, stacking=stacking, **own)

    return with_stacking
