"""What a job that writes record files must do so that TensorBoard can read those that hold events."""

import os

from tfrtool.catalog.finding import Found
from tfrtool.engine.plan import Plan
from tfrtool.errors import UsageError


def readable_by_tensorboard(plan: Plan, path: str | None, is_per_input: bool) -> Plan:
    """The plan to use for writing record files to `path`.

    Filters keep the event that states an event file's version. Without it, TensorBoard takes the file for an old one,
    and discards the values of a tag whenever its step goes down. Flattened records are refused under a name that
    TensorBoard would load, since it would read them as empty events.
    """
    if not any(stage.flattens_messages for stage in plan.stages):
        return plan._replace(stages=tuple(stage.replace(keeps_file_version=True) for stage in plan.stages))
    paths = [item.path for item in Found(plan.source.patterns, plan.options).inputs] if is_per_input else [path or ""]
    for name in map(os.path.basename, paths):
        if "tfevents" in name:
            raise UsageError(
                f"{name} would hold Examples, which TensorBoard reads as empty events; leave out --flatten-proto to "
                "write the events as they are, or give the output a name without `tfevents`"
            )
    return plan
