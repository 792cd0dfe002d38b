"""Identifies the vocabularies that a plan's `lookup` calls have read, so that a state is refused if one has changed."""

from __future__ import annotations

from tfrtool.engine.plan import Plan
from tfrtool.job import salt_of
from tfrtool.stages.computed import ExpressionStage


def digest_of(plan: Plan) -> str | None:
    """A hash of the vocabularies of the plan and of all the plans inside it, or None if they have none."""
    plans = [plan, *(inner for source in plan.sources() for inner in source.plans)]
    stages = [stage for each in plans for stage in each.stages if isinstance(stage, ExpressionStage)]
    digests = [vocabulary.digest() for stage in stages for vocabulary in stage.vocabularies.values()]
    return f"{salt_of(*digests):016x}" if digests else None
