"""Runs a plan to give Python objects: dicts, NumPy arrays, or the result of a reduction."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from tfrtool import kernel
from tfrtool.chunks.chunk import Chunk
from tfrtool.engine.convert import Convert
from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.runner import running
from tfrtool.engine.stage import Mode, Placement, Resources, Stage
from tfrtool.engine.stage_stats import StageStats
from tfrtool.errors import UsageError
from tfrtool.features.kernel_errors import kernel_errors
from tfrtool.job import salt_of
from tfrtool.job.forking import only_in_this_process
from tfrtool.stages.keys import KeyByFeature, key_values
from tfrtool.stages.stacking import are_stackable, stacked
from tfrtool.wording import nearest

if TYPE_CHECKING:
    from tfrtool.types.arrays import Parser
    from tfrtool.types.spec import Defaults, Spec

_DICT_RESOURCES = Resources(max_elements=1024)  # Python objects are far larger than the records.


def _each(plan: Plan, stage: Convert) -> Iterator[Any]:
    """Run the plan, and yield the Python objects that `stage` makes of its elements."""

    def objects() -> Generator[Any]:
        with running(plan.then(stage.replace(stops_early=True))) as execution:
            for chunk in execution.chunks():
                yield from chunk.result

    return only_in_this_process(objects())


def _dicts(chunk: Chunk) -> list[Any]:
    """A dict for each element. A group that can't be one record, such as a batch of windows, becomes a list."""
    if not chunk.groups:
        with kernel_errors(chunk):
            return kernel.to_dicts(chunk.frames, chunk.payload)
    stackable = are_stackable(chunk)
    if stackable.all():
        return _dicts(stacked(chunk))
    found = []
    for at in range(len(chunk)):
        with chunk.attributing_errors_to(at):
            group = chunk.slice(at, at + 1)
            found.append(_dicts(group)[0] if stackable[at] else _dicts(group.members()))
    return found


def dicts(plan: Plan) -> Iterator[Any]:
    return _each(plan, Convert(_dicts, "to dicts").replace(resources=_DICT_RESOURCES))


class _ToLearntArrays(Convert):
    """Converts records to arrays by types that are known only once a map has run."""

    needs_types = True

    def __init__(self, defaults: Defaults, depth: int) -> None:
        self.defaults, self.label, self.reads = defaults, "to NumPy", None
        self.resources = Resources(max_elements=4 if depth else 256)

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        from tfrtool.types.arrays import Parser
        from tfrtool.types.spec import with_defaults

        return chunk.replace(result=Parser(None, with_defaults(self.settings.types, self.defaults))(chunk))


def _with_target(elements: Iterator[Any], target: str | None) -> Iterator[Any]:
    def pair(element: dict[str, Any], name: str) -> tuple[dict[str, Any], Any]:
        if name not in element:
            raise UsageError(f"the records have no feature {name!r} to be the target{nearest(name, element)}")
        return element, element.pop(name)

    return elements if target is None else (pair(element, target) for element in elements)


def window_levels(plan: Plan) -> int:
    """How many of the innermost levels of the plan's groups make up an example. The others are batches of examples."""
    from tfrtool.stages.window import Window

    levels = min(plan.source.properties.depth, max(map(window_levels, plan.source.plans), default=0))
    for stage, (before, after) in zip(plan.stages, pairwise(plan.all_properties()), strict=True):
        is_batch = isinstance(stage, Window) and stage.label.startswith("batch")
        levels = after.depth if after.depth > before.depth and not is_batch else min(levels, after.depth)
    return levels


def checked(plan: Plan, parser: Parser) -> Plan:
    """The plan with a stage that fails on the records that the parser can't decode, so that `skip_errors` drops them.

    A record is dropped before it is batched, or its whole batch would be. That is only right if no later stage changes
    the features that are decoded.
    """
    check = _CheckDecoding(parser)
    at = max((index for index, properties in enumerate(plan.all_properties()) if not properties.depth), default=None)
    if at is None or any(stage.changes(name) for stage in plan.stages[at:] for name in parser.stored_names):
        at = len(plan.stages)
    return plan._replace(stages=(*plan.stages[:at], check, *plan.stages[at:])) if parser.types else plan


class _CheckDecoding(Stage):
    """Passes records on unchanged, and fails on one that the parser can't decode."""

    mode, placement, label = Mode.FILTER, Placement.THREADS, "check"
    resources = Resources(max_elements=256)  # A small record can give large arrays.

    def __init__(self, parser: Parser) -> None:
        self.parser, self.reads = parser, parser.stored_names

    def describe(self) -> list[object]:
        """A loader remembers which records pass, so this has to tell one spec from another."""
        return [self.label, self.parser.features, self.parser.types]

    def apply(self, chunk: Chunk, stats: StageStats) -> Chunk:
        self.parser.decode(chunk)
        return chunk


def arrays(plan: Plan, spec: Spec | None, target: str | None) -> Iterator[Any]:
    from tfrtool.stages.spec_names import CheckSpecNames
    from tfrtool.types.arrays import Parser
    from tfrtool.types.spec import defaults_in, readings_of, with_defaults

    plan = plan.searching_once()
    if spec is not None:
        parser = Parser(readings_of(spec), window_levels=window_levels(plan))
        if target is not None and target not in parser.types:
            raise UsageError(f"the target {target!r} is not in the spec")
    elif plan.learns_types:
        learnt = _ToLearntArrays(defaults_in(plan.options.schema), plan.properties.depth)
        return _with_target(_each(plan, learnt), target)
    else:
        parser = Parser(None, with_defaults(plan.types(), defaults_in(plan.options.schema)))
    if plan.options.skip_errors and plan.properties.depth:
        plan = checked(plan, parser)
    if spec is not None:
        plan = plan.then(CheckSpecNames(parser.features, parser.types))
    resources = Resources(preferred_chunk_bytes=1 << 22)
    is_padded = any(feature.is_padded for feature in parser.features.values())
    is_compressed = any(type_.encoding not in (None, "raw") for type_ in parser.types.values())
    if is_padded or is_compressed:  # A small record can then give large arrays.
        resources = resources._replace(max_elements=4 if plan.properties.depth else 256)
    reads = None if spec is None else parser.stored_names  # Without a spec, features with no type are given too.
    convert = partial(parser, salt=salt_of(plan.options.seed, plan.options.epoch))
    elements = _each(plan, Convert(convert, "to NumPy", reads).replace(resources=resources))
    return _with_target(elements, target)


def reduced(
    plan: Plan, by: str, init: Callable[[Any], Any], step: Callable[[Any, Any], Any], finish: Callable[[Any], Any]
) -> dict[Any, Any]:
    """Fold each key's records into a state with `step`, and return `finish(state)` by key, in sorted order.

    A key is the one value of the feature `by`, a tuple if it has several, or None if it has none.
    """

    def plain(key: bytes) -> Any:
        values = key_values(key)
        return tuple(values) if len(values) > 1 else values[0] if values else None

    require_finite(plan.properties, "reduce()")
    states: dict[bytes, Any] = {}
    pairs = Convert(lambda chunk: list(zip(chunk.keys or (), _dicts(chunk), strict=True))).replace(
        resources=_DICT_RESOURCES
    )
    for key, record in _each(plan.then(KeyByFeature(by).replace(wants_types=True)), pairs):
        states[key] = step(states[key] if key in states else init(plain(key)), record)
    return {plain(key): finish(states[key]) for key in sorted(states)}
