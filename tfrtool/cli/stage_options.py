"""The stage options, such as --where and --sort-by. Each adds a stage by calling the matching Dataset method."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import click

from tfrtool.api.dataset import Dataset
from tfrtool.cli.options import (
    COUNT,
    FEATURE,
    KEY,
    PATTERNS,
    N,
    Parsed,
    fraction,
    name_and_rest,
    one_name,
    pairs,
    split_list,
    split_outside_quotes,
    unquoted,
    whole,
)
from tfrtool.errors import UsageError


class StageOption(click.Option):
    """A repeatable option that adds a stage to the pipeline each time it is given.

    `type_` parses the option's value, and is None for a flag. `add` is usually a method of Dataset. It is called with
    the dataset and the value, or with each part of a value that is a tuple, and returns the dataset with the stage
    added. `nargs` is the number of words that the option takes.
    """

    def __init__(
        self, flags: str, type_: Parsed | None, add: Callable[..., Dataset], help_: str, nargs: int = 1
    ) -> None:
        settings: dict[str, Any] = {"type": type_, "multiple": True, "nargs": nargs} if type_ else {"count": True}
        super().__init__(flags.split(), help=help_, **settings)
        self.add = add

    def without(self, flags: set[str]) -> "StageOption":
        """Return this option without the given spellings, which a command needs for itself, as `head` needs -n."""
        if flags.isdisjoint(self.opts):
            return self
        kept = " ".join(flag for flag in self.opts if flag not in flags)
        return StageOption(kept, self.type if isinstance(self.type, Parsed) else None, self.add, self.help or "")


class Reach(Enum):
    """Which uses of its stage options a Modifier applies to."""

    ALL = auto()
    PREVIOUS = auto()  # The nearest one that is typed before it.
    PREVIOUS_OR_NEXT = auto()  # The same or, if there is none, the first one after it.


class Modifier(click.Option):
    """An option such as --pack-cut, which gives a keyword argument of its own name to some stage options' `add`.

    `modifies` has the flags of those options. A modifier that reaches none of them is an error, unless it is one of the
    command's own options: the command's function then gets its value. Nor is it an error beside one of the options that
    `also_serves` names, which get the value from the dataset.
    """

    def __init__(
        self,
        *arguments: Any,
        modifies: Sequence[str],
        reach: Reach = Reach.ALL,
        also_serves: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        super().__init__(*arguments, **settings)
        self.modifies, self.reach, self.also_serves = modifies, reach, also_serves

    def targets(self, uses: Sequence["StageUse"], place: int) -> list["StageUse"]:
        """The uses that this modifies, if it is typed after the first `place` of them."""
        fitting = [use for use in uses if use.option.opts[-1] in self.modifies]
        previous = [use for use in uses[:place] if use.option.opts[-1] in self.modifies][-1:]
        if self.reach is Reach.ALL:
            return fitting
        return previous if self.reach is Reach.PREVIOUS else previous or fitting[:1]

    def without_target(self) -> UsageError:
        *others, last = self.modifies
        needed = f"{', '.join(others)} or {last}" if others else last
        return UsageError(f"{self.opts[0]} needs {needed}{' before it' if self.reach is Reach.PREVIOUS else ''}")


class StageUse(NamedTuple):
    """One use of a stage option on the command line, with the arguments for its `add`."""

    option: StageOption
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]  # From modifiers.


def _numbers(form: str, separator: str, least: int) -> Parsed:
    """Return a type for integers joined by `separator`: at least `least` of them, and at most as many as in `form`."""

    def parse(text: str) -> tuple[int, ...]:
        if not least <= len(numbers := text.split(separator)) <= form.count(separator) + 1:
            raise ValueError
        return tuple(map(whole, numbers))

    return Parsed(form, parse)


def _named(text: str) -> tuple[str, str]:
    name, rest = name_and_rest(text)
    return name, rest.strip()


def _padding(text: str) -> tuple[str, int, str | None]:
    name, rest = _named(text)
    length, colon, value = rest.partition(":")
    return name, whole(length), value if colon else None


def _assignment(text: str) -> tuple[str, str]:
    from tfrtool.expressions.syntax import split_assignment

    _, expression = split_assignment(text)
    return name_and_rest(text)[0], expression


def _sort_keys(text: str) -> list[tuple[str, bool]]:
    """Parse `a:desc,b` into each feature's name, and whether its order is descending."""
    keys = []
    for item in split_list(text):
        *before, last = split_outside_quotes(item, ":")
        name = ":".join(before)
        has_direction = name and last.lower() in ("asc", "desc")
        keys.append((unquoted(name), last.lower() == "desc") if has_direction else (unquoted(item), False))
    return keys


def _sort(data: Dataset, keys: list[tuple[str, bool]]) -> Dataset:
    from tfrtool.stages.order import Sort

    return data.then(Sort(keys))


def _passes(text: str) -> int:
    return -1 if text.lower() == "forever" else whole(text)


_FUNCTION = "FILE.py:FUNC"
_NAMING_A_MESSAGE = (
    "Give a .proto file and the message's name, a descriptor set and its full name, or a generated Python module, as "
    "in module_pb2:Message."
)
_PROTO: dict[str, Any] = {"modifies": ["--flatten-proto"], "metavar": "FILE.proto:NAME"}
_NEIGHBOURS: dict[str, Any] = {"modifies": ["--explode"], "reach": Reach.PREVIOUS_OR_NEXT, "type": N, "multiple": True}
_REMAINDER: dict[str, Any] = {
    "modifies": ["--batch", "--padded-batch", "--window"],
    "reach": Reach.PREVIOUS,
    "is_flag": True,
}

# Two modifiers that some commands use themselves, if no stage does.
PROTO = click.option(
    "--proto",
    cls=Modifier,
    **_PROTO,
    help=f"Decode each record as this protobuf message, for files that don't hold Examples. {_NAMING_A_MESSAGE}",
)
DROP_REMAINDER = click.option(
    "--drop-remainder",
    cls=Modifier,
    **_REMAINDER,
    help="Drop the groups that have too few records. After a --batch, --padded-batch or --window, it "
    "applies to that stage instead.",
)

# Every stage option, and every modifier, in the order of --help-all.
STAGES: Sequence[click.Option] = (
    StageOption("--select", PATTERNS, Dataset.select, "Keep only these features. Globs such as 'image/*' work."),
    StageOption("--drop", PATTERNS, Dataset.drop, "Remove these features. Globs such as 'image/*' work."),
    StageOption(
        "--rename", Parsed("OLD=NEW", pairs), Dataset.rename, "Rename a feature. Separate several pairs with commas."
    ),
    StageOption(
        "--where",
        Parsed("EXPR", str),
        Dataset.where,
        "Keep the records for which an expression is true, such as 'label == 1 and len(tokens) > 8'.",
    ),
    StageOption(
        "--grep",
        Parsed("PATTERN", str),
        Dataset.grep,
        "Keep the records in which any bytes value, text or binary, has a match for this RE2 regular expression.",
    ),
    StageOption(
        "--set",
        Parsed("'NAME = EXPR'", _assignment),
        Dataset.set,
        "Add or replace a feature with the result of an expression, as in 'n = len(tokens)'.",
    ),
    StageOption(
        "--keep-items",
        Parsed("PREFIX EXPR", str),
        lambda data, prefix, expression: data.keep_items(one_name(prefix), expression),
        "Filter the parallel lists under PREFIX together, keeping the items for which the expression is true, as in "
        "--keep-items box '`box/label` != 3'.",
        nargs=2,
    ),
    StageOption(
        "--map",
        Parsed(_FUNCTION, str),
        partial(Dataset.map, parallel=True),
        "Call a Python function on each record, given as a dict of lists. It returns a dict, a list of dicts to "
        "make several records, or None to drop the record. package.module:FUNC works too.",
    ),
    StageOption(
        "--map-typed",
        Parsed(_FUNCTION, str),
        partial(Dataset.map, parallel=True, typed=True),
        "Like --map, but the function gets and returns NumPy arrays in their dtypes and shapes, with images decoded.",
    ),
    StageOption(
        "--map-feature",
        Parsed(f"NAME={_FUNCTION}", _named),
        partial(Dataset.map_feature, parallel=True),
        "Call a Python function on one feature's list of values in each record, and replace the list with the result.",
    ),
    StageOption(
        "--pad",
        Parsed("NAME=LENGTH[:VALUE]", _padding),
        Dataset.pad,
        "Make a feature exactly LENGTH values long, by cutting off its end or appending VALUE (default: 0, or "
        "empty bytes). For a feature list, LENGTH counts steps.",
    ),
    StageOption(
        "--pack",
        Parsed("NAME=LENGTH", lambda text: {name: whole(length) for name, length in pairs(text).items()}),
        lambda data, lengths, cut=False, pack_split=False: data.pack(lengths, cut=cut, split=pack_split),
        "Pack whole sequences into records of LENGTH values, padded with 0, and add NAME_segment_ids and "
        "NAME_positions. Separate several features with commas, as in inputs=512,targets=128. Other features are "
        "left out.",
    ),
    Modifier(
        ["--pack-cut", "cut"],
        modifies=["--pack"],
        is_flag=True,
        help="With --pack, cut the end off a sequence that is too long instead of failing.",
    ),
    Modifier(
        ["--pack-split"],
        modifies=["--pack"],
        is_flag=True,
        help="With --pack, fill every record, and carry a sequence that doesn't fit on into the next.",
    ),
    StageOption(
        "--decode",
        Parsed("NAME=TYPE", _named),
        Dataset.decode,
        "Replace a bytes feature with the values that it encodes. TYPE is tensor for the output of "
        "tf.io.serialize_tensor, or a NumPy number type such as uint8 or float32 for a raw array. With "
        "FILE.proto:Message, the fields of that protobuf message become features named NAME/a/b.",
    ),
    StageOption(
        "--resize",
        Parsed("NAME=SIZE", _named),
        Dataset.resize,
        "Shrink a feature's images to a longest side, as in image=512, or give them an exact WIDTHxHEIGHT, as in "
        "image=224x224. The stated size, masks, and boxes and keypoints in pixels follow.",
    ),
    StageOption(
        "--flatten-proto",
        None,
        Dataset.flatten_proto,
        "Turn the fields of a TensorBoard event, a TF-Ranking list or the message that --proto names into features "
        "named a/b. Type it before the options that use those features.",
    ),
    Modifier(
        ["--proto"],
        **_PROTO,
        also_serves=["where", "sort_by", "unique_by", "per", "by", "stratify", "partition_by"],
        help="The protobuf message that each record holds, for --flatten-proto, or for options such as --where and "
        f"--sort-by, which then see its fields and leave the records as they are. {_NAMING_A_MESSAGE}",
    ),
    StageOption("--skip", N, Dataset.skip, "Leave out the first N records."),
    StageOption(
        "-n --take",
        N,
        Dataset.take,
        "Keep only the first N records that reach this option. Filters and sorts typed after it see only those N.",
    ),
    StageOption(
        "--take-shard",
        _numbers("I/N", "/", 2),
        Dataset.take_shard,
        "Keep every Nth record, starting at number I (counted from 0). For example, 1/4 keeps records 1, 5, 9 "
        "and so on.",
    ),
    Modifier(
        ["--same-seed"],
        modifies=["--take-shard"],
        is_flag=True,
        help="Allow --take-shard after a random stage, because every shard is read with the same --seed.",
    ),
    StageOption(
        "--sample",
        Parsed("FRACTION", fraction),
        Dataset.sample,
        "Keep each record at random, with a probability such as 0.1 or 10%.",
    ),
    StageOption("--sample-n", COUNT, Dataset.sample_n, "Keep N records chosen at random, in their original order."),
    Modifier(
        ["--per"],
        modifies=["--sample-n"],
        reach=Reach.PREVIOUS_OR_NEXT,
        type=KEY,
        multiple=True,
        help="With --sample-n, keep N records for each value of this feature.",
    ),
    StageOption("--unique", None, Dataset.unique, "Drop each record that has the same content as an earlier one."),
    StageOption(
        "--unique-by",
        KEY,
        Dataset.unique,
        "Keep only the first record for each value of this feature, or for each combination of several. Records "
        "that lack the feature are all kept.",
    ),
    StageOption(
        "--sort-by",
        Parsed("A[:desc],B", _sort_keys),
        _sort,
        "Sort by feature A, and break ties with B. Add :desc to a name for descending order. Records that still "
        "tie keep their order.",
    ),
    StageOption(
        "--shuffle-buffer",
        N,
        Dataset.shuffle,
        "Shuffle roughly: keep a buffer of N records, and repeatedly output one at random and replace it with "
        "the next. The shuffle command shuffles completely.",
    ),
    StageOption("--shuffle-files", None, Dataset.shuffle_files, "Read the input files in a random order."),
    StageOption(
        "--interleave",
        _numbers("CYCLE[:BLOCK]", ":", 1),
        Dataset.interleave,
        "Read CYCLE files at once, taking BLOCK records (default: 1) from each in turn.",
    ),
    StageOption(
        "--repeat",
        Parsed("N|forever", _passes),
        lambda data, count, no_reshuffle=False: data.repeat(count, reshuffle=not no_reshuffle),
        "Run the input and the earlier stages N times, or forever. Each pass shuffles and samples afresh.",
    ),
    Modifier(
        ["--no-reshuffle"],
        modifies=["--repeat"],
        is_flag=True,
        help="With --repeat, shuffle and sample the same way in every pass.",
    ),
    StageOption(
        "--prefetch",
        COUNT,
        Dataset.prefetch,
        "Run the earlier stages in the background, keeping up to N chunks of records (about 1 MB each) ready.",
    ),
    StageOption(
        "--batch",
        N,
        Dataset.batch,
        "Group every N consecutive records into a batch. Later stages treat each batch as one record.",
    ),
    StageOption(
        "--padded-batch",
        _numbers("N[:LENGTH]", ":", 1),
        Dataset.padded_batch,
        "Group every N records into a batch, and pad each feature's lists to the longest in the batch, or to LENGTH.",
    ),
    StageOption(
        "--window",
        _numbers("SIZE[:SHIFT[:STRIDE]]", ":", 1),
        Dataset.window,
        "Group records into windows of SIZE. A new window starts every SHIFT records (default: SIZE), and takes "
        "every STRIDE-th record (default: 1).",
    ),
    Modifier(
        ["--drop-remainder"],
        **_REMAINDER,
        help="Drop the groups that have too few records, such as a short last batch. This applies to the nearest "
        "--batch, --padded-batch or --window before it.",
    ),
    StageOption(
        "--unbatch",
        None,
        Dataset.unbatch,
        "Split each batch or window back into its records, or each SequenceExample into one Example for each step.",
    ),
    StageOption(
        "--explode",
        FEATURE,
        Dataset.explode,
        "Make a record for each item of a list, or of all the features under a prefix, as 'steps' does for "
        "steps/action and steps/reward. The other features are repeated. In later options, _item is the item's "
        "position in its record.",
    ),
    Modifier(
        ["--history"],
        **_NEIGHBOURS,
        help="With --explode NAME, give each item the N items before it, along a new first axis. At the start of a "
        "record its first item is repeated, and the feature NAME/mask is false there.",
    ),
    Modifier(["--future"], **_NEIGHBOURS, help="Like --history, for the N items after each one."),
)


def stage_uses(order: Sequence[click.Parameter], values: dict[str, Any]) -> tuple[list[StageUse], set[Modifier]]:
    """Return the uses of stage options in the order typed, and the modifiers that reached none of them.

    `order` has an entry for each use of an option, and `values` has the parsed values by option name.
    """
    uses: list[StageUse] = []
    modifiers: list[tuple[Modifier, Any, int]] = []
    for at, option in enumerate(order):
        if not isinstance(option, StageOption | Modifier):
            continue
        value = values[option.name or ""]
        if option.multiple:
            value = value[order[:at].count(option)]
        if isinstance(option, Modifier):
            modifiers.append((option, value, len(uses)))
        elif option.count:
            uses.append(StageUse(option, (), {}))
        else:
            uses.append(StageUse(option, value if type(value) is tuple else (value,), {}))
    unused = set()
    for modifier, value, place in modifiers:
        targets = modifier.targets(uses, place)
        if not targets and not any(map(values.get, modifier.also_serves)):
            unused.add(modifier)
        for use in targets:
            if modifier.multiple and modifier.name in use.keywords:
                advice = "" if modifier.type is N else "; separate the names with commas"
                raise UsageError(f"{modifier.opts[0]} is given twice{advice}")
            use.keywords[modifier.name or ""] = value
    return uses, unused


def lookup_files(values: dict[str, Any]) -> list[str]:
    """Return the paths that `lookup` reads in a command line's expressions. `values` has the parsed options by name."""
    texts = [*values.get("where", ()), *values.get("having", ()), *values.get("assertions", ())]
    texts += [text for _, text in (*values.get("set", ()), *values.get("keep_items", ()))]
    if not texts:
        return []
    from tfrtool.expressions.syntax import Expression, lookup_paths

    return [path for text in texts for path in lookup_paths(Expression(text).tree)]
