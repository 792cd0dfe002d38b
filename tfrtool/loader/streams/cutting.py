"""Cuts a plan into parts: selections for the steps that can be counted, and above them those that run in streams."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import TYPE_CHECKING

from tfrtool.engine.plan import Plan
from tfrtool.engine.repeating import Prefetch, Repeat
from tfrtool.engine.sources.combined import Combined, with_options
from tfrtool.engine.sources.mixed import Mixed
from tfrtool.engine.stage import Mode, Stage
from tfrtool.errors import UsageError
from tfrtool.loader.selection import Selector
from tfrtool.loader.streams.combining import Concat, Mix, Repeated, ShuffledConcat
from tfrtool.loader.streams.inputs import Selected
from tfrtool.loader.streams.packing import Packed
from tfrtool.loader.streams.reading import Part, Settings
from tfrtool.loader.streams.running import Mapped, Segmented
from tfrtool.stages.mapping import Map
from tfrtool.stages.order import Shuffle
from tfrtool.stages.pack import Pack
from tfrtool.stages.shuffle_buffer import ShuffleBuffer

if TYPE_CHECKING:
    from tfrtool.storage.cache import Cache

LEAST_RECORDS_IN_A_STREAM = 8  # For a pack that splits. The order depends on this number.


def _hides_count(stage: Stage) -> bool:
    return isinstance(stage, Pack) or (isinstance(stage, Map) and stage.mode is Mode.RECORD)


def _is_left_out(stage: Stage, shuffles: bool) -> bool:
    """Whether the loader does the stage's work itself."""
    return stage.is_noop or isinstance(stage, Prefetch) or (shuffles and isinstance(stage, Shuffle | ShuffleBuffer))


def _first_streamed(plan: Plan, shuffles: bool) -> tuple[int, str] | None:
    """The number of the first stage that runs in streams, and the label of the map or pack that is the reason.

    A map or pack that comes before a step such as `take` or `sort` doesn't count: the selection runs it.
    """
    found = None
    for at, stage in reversed(list(enumerate(plan.stages))):
        if _hides_count(stage):
            found = at, stage.label
        elif not (stage.is_by_record or isinstance(stage, Repeat) or _is_left_out(stage, shuffles)):
            return found
    inner = filter(None, (_first_streamed(p, shuffles) for p in plan.source.plans if isinstance(plan.source, Combined)))
    return next(((-1, label) for _, label in inner), found)


def why_whole(plan: Plan, shuffles: bool) -> str | None:
    """What makes the plan one stream that every rank runs, or None if nothing does."""
    if any(source.is_once for source in plan.sources()):
        return "an input that can be read only once"
    start, _ = _first_streamed(plan, shuffles) or (len(plan.stages), "")
    if start < 0:
        return next(filter(None, (why_whole(inner, shuffles) for inner in plan.source.plans)), None)
    return _why_not_selectable(plan._replace(stages=plan.stages[:start]))


def _why_not_selectable(plan: Plan) -> str | None:
    """An endless plan can't be copied to a file, so a selection takes it only if it can compute its positions."""
    if not plan.properties.endless:
        return None
    if plan.source.properties.endless:
        if not isinstance(plan.source, Combined):
            return f"`{plan.source.label}`"
        if why := next(filter(None, map(_why_not_selectable, plan.source.plans)), None):
            return why
    for stage, before in zip(plan.stages, plan.all_properties(), strict=False):
        is_by_position = stage.mode is Mode.COUNTING or isinstance(stage, Repeat | ShuffleBuffer)
        if before.endless and (_hides_count(stage) or not (stage.is_by_record or is_by_position)):
            return f"`{stage.label}`"
    return None


def _repeats_forever(plan: Plan) -> bool:
    is_own = any(isinstance(stage, Repeat) and stage.rounds is None for stage in plan.stages)
    return is_own or any(map(_repeats_forever, plan.source.plans))


def check_can_shuffle(plan: Plan) -> None:
    """Refuse repeated data that can only be run from its start. Every epoch would see the same first records."""
    is_once = any(source.is_once for source in plan.sources())
    if _repeats_forever(plan) and not is_once and (why := why_whole(plan, shuffles=True)):
        raise UsageError(f"the loader can't shuffle through {why} on endless data; put repeat() last")


def why_streamed(plan: Plan, shuffles: bool) -> str | None:
    """What hides the number of the plan's records, so that it runs in streams. None if a selection takes all of it."""
    if found := _first_streamed(plan, shuffles):
        return f"`{found[1]}`"
    return why_whole(plan, shuffles)


class Cutter:
    """Makes the parts of a plan for which `why_whole` is None."""

    def __init__(self, cache: Cache, settings: Settings, wants_types: bool) -> None:
        self._cache, self._settings, self._wants_types = cache, settings, wants_types
        self._salts = count()

    def part_of(self, plan: Plan, after: Sequence[Stage] = ()) -> Part:
        """`after` has the stages that follow the mix or concat of which the plan is an input."""
        shuffles = bool(self._settings.shuffle)
        for at in reversed(range(len(plan.stages))):
            plan = plan._replace(stages=(*plan.stages[:at], *plan.stages[at].providing(plan.stages[at + 1 :])))
        start, _ = _first_streamed(plan, shuffles) or (len(plan.stages), "")
        below = plan._replace(stages=plan.stages[: max(0, start)])
        stages = [stage for stage in plan.stages[len(below.stages) :] if not _is_left_out(stage, shuffles)]
        # A sample can't show that `x = x + 1` always fits the dtype of x, so it gets the type that fits any result.
        stages = [stage if isinstance(stage, Map) else stage.replace(may_learn_types=False) for stage in stages]
        part = self._combined(below, [*stages, *after]) if start < 0 else self._selected(below)
        while stages:
            length = _length_of_first_part(stages)
            plan, stages = below._replace(stages=(*below.stages, *stages[:length])), stages[length:]
            part, below = self._running(part, plan, len(below.stages), [*stages, *after]), plan
        return part

    def _selected(self, plan: Plan) -> Part:
        (seed, shuffle, streams), salt = self._settings, next(self._salts)
        return Selected(
            plan, lambda p: Selector(p, self._cache, seed=seed, shuffle=shuffle, streams=streams, salt=salt)
        )

    def _combined(self, plan: Plan, after: Sequence[Stage]) -> Part:
        inputs = [self.part_of(with_options(inner, plan.options), after) for inner in plan.source.plans]
        if isinstance(plan.source, Mixed):
            return Mix(plan, inputs)
        return (ShuffledConcat if self._settings.shuffle and not plan.properties.endless else Concat)(plan, inputs)

    def _running(self, part: Part, plan: Plan, start: int, after: Sequence[Stage]) -> Part:
        stage = plan.stages[start]
        if isinstance(stage, Repeat):
            return Repeated(part, stage.rounds, stage.ordinal, stage.reshuffle or bool(self._settings.shuffle))
        # A pack makes its own types, and works without those of its input. Learning them would call a map again.
        later = [*plan.stages[start + 1 :], *after]
        wants_types = self._wants_types or any(s.asks_for_types and not isinstance(s, Pack) for s in later)
        if isinstance(stage, Pack):
            if stage.split and self._is_too_few_for_streams(part):
                return self._selected(plan)  # The rows are packed once, and dealt to the streams.
            return Packed(part, plan, start, wants_types or isinstance(part, Selected))
        if isinstance(stage, Map):
            users = later[: next((at for at, s in enumerate(later) if isinstance(s, Pack)), len(later))]
            users = users[: max((at + 1 for at, s in enumerate(users) if s.asks_for_types), default=0)]
            return Mapped(part, plan, start, self._settings, wants_types, users)
        return Segmented(part, plan, start)

    def _is_too_few_for_streams(self, part: Part) -> bool:
        """Whether the streams would have to read the same records, as they would if a whole text is one record."""
        streams = self._settings.streams
        if part.is_endless and 0 < part.size() < streams:
            raise UsageError(
                f"pack would split the same records in several of the loader's {streams} streams, because there are "
                "fewer records than that; put repeat() after pack"
            )
        return streams > 1 and not part.is_endless and part.size() < LEAST_RECORDS_IN_A_STREAM * streams


def _length_of_first_part(stages: Sequence[Stage]) -> int:
    """A repeat, a map or a pack is a part of its own. The stages between them share one."""
    if isinstance(stages[0], Repeat | Map | Pack):
        return 1
    return next((at for at, s in enumerate(stages) if isinstance(s, Repeat | Map | Pack)), len(stages))
