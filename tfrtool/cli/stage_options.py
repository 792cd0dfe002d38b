"""The options that add a stage. Each is one call of the Python API."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

from tfrtool.cli.options import COUNT, FEATURE, NAMES, N, Parsed, fraction, pairs, split_names, whole
from tfrtool.dataset import Dataset
from tfrtool.errors import UsageError


class Step(NamedTuple):
    """A stage option as it was typed."""

    name: str
    value: Any
    drop_remainder: bool = False
    reshuffle: bool = True


class StageOption(click.Option):
    def __init__(
        self, names: str, type_: Parsed | None, add: Callable[[Dataset, Step], Dataset] | None, help_: str
    ) -> None:
        settings: dict[str, Any] = {"type": type_, "multiple": True} if type_ else {"count": True}
        super().__init__(names.split(), help=help_, **settings)
        self.add = add

    def without(self, flags: set[str]) -> StageOption:
        """For a command that has its own use for a spelling, as `head` has for -n."""
        names = " ".join(name for name in self.opts if name not in flags)
        return (
            StageOption(names, self.type if isinstance(self.type, Parsed) else None, self.add, self.help or "")
            if flags & {*self.opts}
            else self
        )


def _numbers(form: str, separator: str, least: int) -> Parsed:
    def parse(text: str) -> list[int]:
        if not least <= len(numbers := text.split(separator)) <= form.count(separator) + 1:
            raise ValueError
        return list(map(whole, numbers))

    return Parsed(form, parse)


def _named(text: str) -> tuple[str, str]:
    name, _, rest = text.partition("=")
    if not (name and rest):
        raise ValueError
    return name.strip(), rest.strip()


def _padding(text: str) -> tuple[str, int, str | None]:
    name, rest = _named(text)
    length, colon, value = rest.partition(":")
    return name, whole(length), value if colon else None


def _assignment(text: str) -> tuple[str, str]:
    from tfrtool.features.expression.syntax import split_assignment

    return split_assignment(text)


def _sort(data: Dataset, step: Step) -> Dataset:
    for key in reversed(step.value):  # Sorting is stable, so the last sort gives the first key.
        name, _, direction = key.rpartition(":")
        has_direction = name and direction.lower() in ("asc", "desc")
        data = data.sort_by(name, descending=direction.lower() == "desc") if has_direction else data.sort_by(key)
    return data


def _rounds(text: str) -> int:
    return -1 if text.lower() == "forever" else whole(text)


_FUNCTION = "FILE.py:FUNC"

STAGES: Sequence[StageOption] = (
    StageOption("--select", NAMES, lambda d, s: d.select(*s.value), "Keep only these features. Globs work."),
    StageOption("--drop", NAMES, lambda d, s: d.drop(*s.value), "Remove these features. Globs work."),
    StageOption(
        "--rename",
        Parsed("OLD=NEW", pairs),
        lambda d, s: d.rename(s.value),
        "Rename a feature, or several with commas.",
    ),
    StageOption(
        "--where",
        Parsed("EXPR", str),
        lambda d, s: d.where(s.value),
        "Keep the records for which this is true, as in 'label == 1 and len(tokens) > 8'.",
    ),
    StageOption(
        "--set", Parsed("'NAME = EXPR'", _assignment), lambda d, s: d.set(*s.value), "Add or replace a feature."
    ),
    StageOption(
        "--map",
        Parsed(_FUNCTION, str),
        lambda d, s: d.map(s.value, parallel=True),
        "Run a Python function on each record, a dict of lists. It returns a dict, a list of dicts or None. "
        "package.module:FUNC works too.",
    ),
    StageOption(
        "--map-feature",
        Parsed(f"NAME={_FUNCTION}", _named),
        lambda d, s: d.map_feature(*s.value, parallel=True),
        "Run a Python function on one feature's list.",
    ),
    StageOption(
        "--pad",
        Parsed("NAME=LENGTH[:VALUE]", _padding),
        lambda d, s: d.pad(*s.value),
        "Pad or clip a list or a feature list.",
    ),
    StageOption(
        "--decode",
        Parsed("NAME=TYPE", _named),
        lambda d, s: d.decode(*s.value),
        "Read bytes as a serialized tensor (tensor), or as a raw array (float32, uint8, ...).",
    ),
    StageOption("--skip", N, lambda d, s: d.skip(s.value), "Leave out the first N."),
    StageOption("-n --take", N, lambda d, s: d.take(s.value), "Stop after N."),
    StageOption(
        "--take-shard",
        _numbers("I/N", "/", 2),
        lambda d, s: d.take_shard(*s.value),
        "Keep every Nth, from number I on.",
    ),
    StageOption(
        "--sample", Parsed("FRACTION", fraction), lambda d, s: d.sample(s.value), "Keep each with this probability."
    ),
    StageOption("--sample-n", COUNT, lambda d, s: d.sample_n(s.value), "Keep N at random, in their order."),
    StageOption("--unique", None, lambda d, s: d.unique(), "Keep the first of each content."),
    StageOption("--unique-by", FEATURE, lambda d, s: d.unique(s.value), "Keep the first of each value of a feature."),
    StageOption(
        "--sort-by", Parsed("A[:desc],B", split_names), _sort, "Sort by A, then by B. Equals keep their order."
    ),
    StageOption(
        "--shuffle-buffer", N, lambda d, s: d.shuffle(s.value), "Shuffle through a buffer of N, as tf.data does."
    ),
    StageOption("--shuffle-files", None, lambda d, s: d.shuffle_files(), "Read the files in a random order."),
    StageOption(
        "--interleave",
        _numbers("CYCLE[:BLOCK]", ":", 1),
        lambda d, s: d.interleave(*s.value),
        "Read CYCLE files at once, BLOCK records from each in turn.",
    ),
    StageOption(
        "--repeat",
        Parsed("N|forever", _rounds),
        lambda d, s: d.repeat(s.value, reshuffle=s.reshuffle),
        "Run all that comes before again, shuffled anew.",
    ),
    StageOption("--no-reshuffle", None, None, "Make the same random choices in every round."),
    StageOption("--prefetch", COUNT, lambda d, s: d.prefetch(s.value), "Keep up to N chunks of about 1 MB ready."),
    StageOption("--batch", N, lambda d, s: d.batch(s.value, drop_remainder=s.drop_remainder), "Group each N."),
    StageOption(
        "--padded-batch",
        _numbers("N[:LENGTH]", ":", 1),
        lambda d, s: d.padded_batch(*s.value, drop_remainder=s.drop_remainder),
        "Group each N, with lists padded to the longest, or to LENGTH.",
    ),
    StageOption(
        "--window",
        _numbers("SIZE[:SHIFT[:STRIDE]]", ":", 1),
        lambda d, s: d.window(*s.value, drop_remainder=s.drop_remainder),
        "Group as tf.data's window does.",
    ),
    StageOption(
        "--drop-remainder",
        None,
        None,
        "Drop short groups of the batch or window option before it, or else of the command.",
    ),
    StageOption(
        "--unbatch", None, lambda d, s: d.unbatch(), "Take groups apart, or SequenceExamples into their steps."
    ),
)


def steps_of(order: Sequence[click.Parameter], values: dict[str, Any]) -> tuple[list[Step], bool]:
    """The stage options in the order typed, and whether a `--drop-remainder` is left for the command."""
    left = {option.name: iter(values[option.name or ""]) for option in STAGES if option.multiple}
    steps: list[Step] = []
    is_left = False
    for option in order:
        if option.name == "drop_remainder":
            groupings = [at for at, step in enumerate(steps) if step.name in ("batch", "padded_batch", "window")]
            is_left |= not groupings
            for at in groupings[-1:]:
                steps[at] = steps[at]._replace(drop_remainder=True)
        elif isinstance(option, StageOption) and option.add and option.name:
            value = next(left[option.name]) if option.multiple else None
            steps.append(Step(option.name, value, reshuffle=not values["no_reshuffle"]))
    if values["no_reshuffle"] and not values["repeat"]:
        raise UsageError("--no-reshuffle needs --repeat")
    return steps, is_left


def with_steps(data: Dataset, steps: Sequence[Step]) -> Dataset:
    adders = {option.name: option.add for option in STAGES if option.add}
    for step in steps:
        data = adders[step.name](data, step)
    return data
