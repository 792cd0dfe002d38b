"""Decides which format a job writes, and adds the stages to its plan that produce that format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfrtool.engine.plan import Plan, require_finite
from tfrtool.engine.sources.files import require_separable
from tfrtool.engine.stage import Mode, Stage
from tfrtool.errors import UsageError
from tfrtool.job import InputRule
from tfrtool.run.output.format import TFRECORD, Content, OutputFormat, check_name
from tfrtool.run.output.options import Output
from tfrtool.run.output.write_plan import WritePlan
from tfrtool.stages.event_files import readable_by_tensorboard
from tfrtool.stages.stacking import Stack
from tfrtool.storage.names import extension, format_named, without_shard_place
from tfrtool.storage.staging import identity_of, is_direct

if TYPE_CHECKING:
    from tfrtool.stages.parts import Parts


def _format_for(path: str | None, stages: Sequence[Stage], asked: OutputFormat | None = None) -> OutputFormat:
    """The format to write: the one that the command asked for, or else the one that the output's name stands for."""
    path = without_shard_place(path or "")
    named = None if asked else format_named(path)
    by_name = named and named.offered("output_format")
    format_: OutputFormat = by_name(path, stages) if by_name else asked or TFRECORD
    check_name(path, format_.name)
    return format_


def choose_format(path: str | None) -> OutputFormat:
    """The format that a Writer's name stands for. A Writer encodes records as they come, which some formats can't."""
    format_ = _format_for(path, ())
    if format_.encoder and not format_.encoder.is_parallel:
        raise UsageError(
            f"a Writer can't write {format_.name}, which needs all records at once; use from_iterable(...).write(...)"
        )
    return format_


def prepare(plan: Plan, output: Output, asked: OutputFormat | None = None, parts: Parts | None = None) -> WritePlan:
    """Check that the plan can be written to the output, and add the stages that divide and encode its records."""
    plan = plan.searching_once()
    if not asked and extension(output.path or "") == ".txt":
        from tfrtool.formats.text.vocabulary import vocabulary_format

        asked = vocabulary_format(plan)
    format_ = _format_for(output.path, plan.stages, asked)
    encoder = format_.encoder
    if output.stored and encoder:
        from tfrtool.formats.columns import TableEncoder

        encoder = encoder.replace(is_stored=True) if isinstance(encoder, TableEncoder) else encoder
    if not encoder:
        plan = readable_by_tensorboard(plan, output.path, output.is_per_input)
    side_files = {identity_of(path) for stage in plan.stages for path in stage.side_files} - {None}
    if side_files and output.path and identity_of(output.path) in side_files:
        raise UsageError(f"{output.path} is read by one of the stages, so it can't be an output too")
    if not (output.path and is_direct(output.path)):
        require_finite(plan.properties, "writing a file")
    is_divided = bool(output.is_per_input or output.is_sharded or parts)
    _require_fitting(format_, output, is_divided)
    if output.is_per_input:
        _require_by_file(plan)
        if plan.options.input_rule is InputRule.ONE_SPLIT:
            plan = plan.reading(InputRule.WHOLE)
    if plan.source.patterns and not (output.path and is_direct(output.path)):
        from tfrtool.run.output.own_output import OwnOutput

        own_output = OwnOutput(output, parts, plan.source.patterns, plan.options)
        plan = plan._replace(source=plan.source.leaving_out(own_output))
    if output.skip_existing:
        require_separable(plan, plan.stages, "--skip-existing")
    is_shuffled = not parts and any(stage.mode is Mode.REORDER and stage.random_name for stage in plan.stages[-1:])
    if is_shuffled and not (encoder or plan.properties.depth):
        plan = plan._replace(stages=(*plan.stages[:-1], plan.stages[-1].replace(keeps_origins=False)))
    if encoder and format_.makes_shards and is_divided:
        is_one_set = bool(output.shards) and not (parts or output.is_per_input)
        encoder = encoder.replace(sharding=output.sharding(is_shuffled) if is_one_set else None)
        format_ = format_._replace(makes_shards=is_one_set)
    encoder_takes_groups = encoder and encoder.is_parallel and not parts
    if plan.properties.depth and not encoder_takes_groups:
        plan = plan.then(Stack())
    if parts:
        plan = plan.then(parts.stage)
    if encoder:
        plan = plan.then(encoder)
    patterns, is_random = plan.source.patterns, any(stage.random_name for stage in plan.stages)
    content = Content(format_, plan.source.is_foreign, is_shuffled, patterns, _recipe(plan, output), is_random)
    if encoder and encoder.is_exchange and _can_start_again(plan, output):
        from tfrtool.formats.columns import TableEncoder

        if isinstance(encoder, TableEncoder):
            content = content._replace(hasty_encoder=plan.stages[-1].replace(may_start_again=True))
    return WritePlan(plan, output, content, parts)


def _can_start_again(plan: Plan, output: Output) -> bool:
    """Whether a job that is given up halfway leaves no trace: in its output, or by what its stages have done."""
    from tfrtool.stages.schema_stats import WatchSchema

    stages = _all_stages(plan)
    paths = [output.path, plan.options.schema, *(path for s in stages for path in (s.rejects, *s.side_files))]
    if output.skip_existing or any(path and is_direct(path) for path in paths):
        return False
    return not any(stage.runs_python or isinstance(stage, WatchSchema) for stage in stages)


def _all_stages(plan: Plan) -> list[Stage]:
    return [*plan.stages, *(stage for inner in plan.source.plans for stage in _all_stages(inner))]


def _require_fitting(format_: OutputFormat, output: Output, is_divided: bool) -> None:
    """Refuse a compression, or a division into several files, that the format can't have."""
    if format_.compresses_itself and output.compression_for(output.path or "") != "none":
        raise UsageError(
            f"{format_.name} is compressed inside, and no program could read it with gzip or zlib around it; "
            f"name the output NAME{format_.suffix}, and give no --compression"
        )
    if is_divided and not format_.can_shard:
        raise UsageError(f"{format_.name} is written as one file, since all rows share their columns; use -o FILE")


def _recipe(plan: Plan, output: Output) -> str:
    """What tells one job from another. Keeping an output unseen takes more certainty than replacing it does."""
    if not output.skip_existing:
        return plan.label
    from tfrtool.run.output.resuming import recipe_of

    return recipe_of(plan, output)


def _require_by_file(plan: Plan) -> None:
    labels = [plan.source.label, *(stage.label for stage in plan.stages)]
    for label, properties in zip(labels, plan.all_properties(), strict=True):
        if not properties.by_file:
            raise UsageError(
                f"-o DIR/ writes one file for each input, but `{label}` mixes or reorders the records of different "
                "inputs; use -o FILE, with --shards N if you want several files"
            )
