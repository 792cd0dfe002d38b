"""Finds the older data, or the saved baseline, from which `stats` and `report` measure drift."""

from collections.abc import Sequence

from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.files import Files
from tfrtool.engine.sources.named import source_for
from tfrtool.errors import UsageError
from tfrtool.stages.select import Select
from tfrtool.statistics.baseline import Profile, baseline_among


def older_data(
    plan: Plan, against: Plan | Sequence[str], drift_features: Sequence[str], same_steps: bool, slice_by: str | None
) -> Plan | Profile | None:
    """Return the data or baseline to compare `plan` with. `against` is a plan, or paths, of which there may be none.

    With `same_steps`, the data at those paths goes through the stages of `plan`.
    """
    if isinstance(against, Plan):
        return against
    if not against:
        if drift_features:
            raise UsageError(
                "--drift-features needs --against (in Python, `against`), to name the data or baseline to compare with"
            )
        return None
    if baseline := baseline_among(against, slice_by):
        return _narrowed(baseline, plan) if same_steps else baseline
    if not same_steps:
        return Plan(source_for(against, None, plan.options), options=plan.options)
    source = source_for(against, plan.source.payload if isinstance(plan.source, Files) else None, plan.options)
    if isinstance(source, Files) and isinstance(plan.source, Files):
        source = plan.source.replace(patterns=against)  # To keep `interleave` and `shuffle_files`.
    return plan._replace(source=source)


def _narrowed(baseline: Profile, plan: Plan) -> Profile:
    """The baseline without the features that `select` and `drop` remove. Its records can't be filtered or edited."""
    names = {feature.name for feature in baseline.features}
    kept, made = set(names), set[str]()
    for stage in plan.stages:
        if isinstance(stage, Select):
            kept = stage.names_after(kept)
        else:
            made |= set(filter(stage.changes, names))
    return baseline.only(kept | made)
