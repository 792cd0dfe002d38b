"""Rules that rewrite a plan to do less work. None changes the result of a plan that succeeds."""

from collections.abc import Callable, Sequence

from tfrtool.engine.plan import Plan
from tfrtool.engine.stage import Mode, Placement, Stage
from tfrtool.errors import UsageError
from tfrtool.wording import choices

Rule = Callable[[Plan], list[Stage]]


def _is_movable(stage: Stage, mode: Mode) -> bool:
    """Whether the stage has this mode and may change places. One that looks ahead would then see other records."""
    return stage.mode is mode and not stage.looks_ahead


def _hoisted(plan: Plan, may_swap: Callable[[Stage, Stage, bool], bool]) -> list[Stage]:
    """Move each stage towards the source, one swap at a time, while `may_swap(earlier, later, is_cut_short)` allows.

    `is_cut_short` says that a `take` comes later in the plan.
    """
    stages = list(plan.stages)
    for index in range(len(stages)):
        # A stage between a sort and a take sees few records. Moved before the sort, it sees all, and might fail.
        is_cut_short = any(stage.most_elements is not None for stage in stages[index + 1 :])
        while index and may_swap(stages[index - 1], stages[index], is_cut_short):
            stages[index - 1 : index + 1] = stages[index], stages[index - 1]
            index -= 1
    return stages


def _disturbs(writer: Stage, reader: Stage) -> bool:
    """Whether `writer` may change a feature that `reader` decodes, or the record's size if it reads `_bytes`."""
    return reader.reads is None or "_bytes" in reader.reads or any(map(writer.changes, reader.reads))


def used_features(stages: Sequence[Stage], names: set[str]) -> set[str]:
    """Those of a source's features whose values may matter: all but those that are removed before a stage uses them."""
    used: set[str] = set()
    for stage in stages:
        leaves_others_alone = stage.only_picks or stage.mode is Mode.ONE_FOR_ONE
        if not leaves_others_alone or stage.reads is None or "_bytes" in stage.reads:
            break
        if stage.is_projection:
            names = stage.names_after(names)
        else:
            used |= {name for name in names if name in stage.reads or stage.changes(name)}
    return used | names


def drop_noops(plan: Plan) -> list[Stage]:
    """Remove the stages that do nothing, such as `skip 0`."""
    return [stage for stage in plan.stages if not stage.is_noop]


def narrow(plan: Plan) -> list[Stage]:
    """Remove features before records are sorted or shuffled, so that only those needed are held."""

    def may_swap(earlier: Stage, later: Stage, is_cut_short: bool) -> bool:
        saves_memory = later.is_projection and earlier.buffers_records
        return saves_memory and not is_cut_short and not _disturbs(later, earlier)

    return _hoisted(plan, may_swap)


def push_filters(plan: Plan) -> list[Stage]:
    """Filter before sorting and before rewriting, so that dropped records are neither held nor encoded."""
    is_flat = not any(properties.depth for properties in plan.all_properties())

    def may_swap(earlier: Stage, later: Stage, is_cut_short: bool) -> bool:
        can_pass = _is_movable(earlier, Mode.ONE_FOR_ONE) and not _disturbs(earlier, later)
        only_reorders = earlier.mode is Mode.REORDER and not is_cut_short
        return _is_movable(later, Mode.FILTER) and is_flat and (can_pass or only_reorders)

    return _hoisted(plan, may_swap)


def push_limits(plan: Plan) -> list[Stage]:
    """Move `take` and `skip` in front of stages that give one element for each, so that those process fewer records."""
    return _hoisted(
        plan, lambda earlier, later, _: later.mode is Mode.COUNTING and _is_movable(earlier, Mode.ONE_FOR_ONE)
    )


def fuse(plan: Plan) -> list[Stage]:
    """Mark neighbouring record-by-record stages to run as one task, which saves handing chunks between threads."""
    stages = list(plan.stages)
    for index, stage in enumerate(stages[1:], 1):
        pair = stages[index - 1], stage
        # A fused task may go to a worker process, so stages that must stay in this process are not fused.
        if all(s.is_parallel and s.placement in (Placement.ANYWHERE, Placement.WORKERS) for s in pair):
            stages[index] = stage.replace(fused=True)
    return stages


RULES: dict[str, Rule] = {
    "drop-noops": drop_noops,
    "narrow": narrow,
    "push-filters": push_filters,
    "push-limits": push_limits,
    "fuse": fuse,
}
_REORDERING = (narrow, push_filters, push_limits)


def parse_rules(text: str) -> tuple[str, ...]:
    """The names of the rules that an `--optimize` value such as `narrow,fuse` selects."""
    names = [name.strip().lower().replace("_", "-") for name in text.split(",")]
    for name in names:
        if name not in (*RULES, "default", "none"):
            raise UsageError(f"there is no rule {name!r}{choices(name, ['default', 'none', *RULES])}")
    return tuple(name for name in RULES if name in names or "default" in names)


def learning_in_time(plan: Plan) -> Plan:
    """Tell each stage that learns types which stages wait for them."""
    stages = list(plan.stages)
    for index, stage in enumerate(stages):
        if stage.learns_types:
            stages[index] = stage.before(plan.stages[index + 1 :], plan.all_properties()[index].endless)
    return plan._replace(stages=tuple(stages))


def optimise(plan: Plan) -> Plan:
    for index in reversed(range(len(plan.stages))):
        plan = plan._replace(stages=(*plan.stages[:index], *plan.stages[index].providing(plan.stages[index + 1 :])))
    # Types come first, so that each stage gets those that it would have where it was typed.
    plan = learning_in_time(plan.with_types())
    for name, rule in RULES.items():
        is_wanted = plan.options.rules is None or name in plan.options.rules
        # Where errors are skipped, any stage may drop a record, so none may pass another.
        if is_wanted and not (plan.options.skip_errors and rule in _REORDERING):
            plan = plan._replace(stages=tuple(rule(plan)))
    return plan


def explain(plan: Plan) -> str:
    """The text that `--explain` prints: the plan as given, then as optimised."""
    before, after = ("".join(f"  {line}\n" for line in p.lines()) for p in (plan, optimise(plan)))
    return f"plan\n{before}optimised\n{after}"
