"""Decides which random steps follow a loader's seed and epoch.

A step is *fixed* if it has a seed of its own, or if a later `take`, `skip` or `take_shard` makes it decide what a split
holds. It does what it does in the plain dataset. Any other random step is *free*.
"""

from __future__ import annotations

from tfrtool.engine.plan import Plan
from tfrtool.engine.stage import Mode, Stage
from tfrtool.job import salt_of


def is_random(stage: Stage) -> bool:
    return bool(stage.random_name) and not (stage.repeats or stage.is_noop)


def varied(plan: Plan, seed: int, epoch: int, pass_number: int = 0) -> Plan:
    """The plan in which each free step has a seed that is made from these numbers. If all are 0, it is unchanged."""
    if not (seed or epoch or pass_number):
        return plan
    return _with_free_seed(plan, salt_of(plan.options.seed, seed, epoch, pass_number))


def _with_free_seed(plan: Plan, seed: int) -> Plan:
    cuts = [at + 1 for at, stage in enumerate(plan.stages) if stage.mode is Mode.COUNTING and not stage.is_noop]
    first_free, source = max(cuts, default=0), plan.source
    free = [s.replace(seed=seed) if is_random(s) and s.seed is None else s for s in plan.stages[first_free:]]
    if not cuts and source.plans:
        source = source.changed(plans=[_with_free_seed(inner, seed) for inner in source.plans])
    if not cuts and source.is_random and source.seed is None:
        source = source.changed(seed=seed)
    return plan._replace(source=source, stages=(*plan.stages[:first_free], *free))
