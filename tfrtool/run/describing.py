"""Runs a plan to a description of its records to read or to save: statistics or a schema."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tfrtool.engine.plan import Plan
from tfrtool.engine.stage import Stage
from tfrtool.errors import DataError, Error, UsageError
from tfrtool.extras import install_command
from tfrtool.job import InputRule
from tfrtool.run.reducing import T, reduced, statistics_of, with_type_warnings
from tfrtool.stages.schema_stats import CollectRarities, CollectSchemaStats, CollectTypedSchemaStats, TypedSchemaStats
from tfrtool.types.feature_type import Types, stored_names_of
from tfrtool.types.schema import Schema, infer
from tfrtool.types.schema_stats import SchemaStats
from tfrtool.wording import listed

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from tfrtool.statistics.baseline import Profile


def statistics_document(
    plan: Plan, old: Plan | Profile | None, drift_features: Sequence[str], with_baseline: bool, slice_by: str | None
) -> dict[str, Any]:
    """Return the JSON of `stats`, with the drift from the data or baseline `old` if that is given."""
    from tfrtool.statistics.view import statistics_json

    profile = _older_profile(old, slice_by)
    statistics = statistics_of(plan, typed=True, slice_by=slice_by)
    return statistics_json(statistics, profile, drift_features, with_baseline, plan.options.jobs)


def statistics_tables(
    plan: Plan,
    old: Plan | Profile | None,
    old_inputs: Sequence[str],
    drift_features: Sequence[str],
    width: int | None,
    slice_by: str | None,
) -> str:
    """Return the text of `stats`. The table of drift from `old`, if that is given, calls it `old_inputs`."""
    from tfrtool.statistics.baseline import profile_of
    from tfrtool.statistics.drift import compare
    from tfrtool.statistics.slice_drift import slices_of
    from tfrtool.statistics.slice_view import figures_text, slice_drift_text
    from tfrtool.statistics.view import drift_text, statistics_text
    from tfrtool.views.schema_view import RAW_NOTE

    profile = _older_profile(old, slice_by)
    statistics = statistics_of(plan, typed=True, slice_by=slice_by)
    if statistics.schema_stats.raw.records:
        plan.options.reporter.note(RAW_NOTE)
    tables = [statistics_text(statistics, width, statistics.types)]
    if profile or statistics.slices:
        new = profile_of(statistics)
        drift = [drift_text(compare(profile, new, drift_features), listed(old_inputs, 2), width)] if profile else []
        if slice_by is not None and (slices := slices_of(new, profile, drift_features)):
            tables.append(figures_text(statistics, new, slices, width))
            drift += [slice_drift_text(statistics, slices, width)] if profile else []
        tables += drift
    return "\n\n".join(tables) + "\n"


def _older_profile(old: Plan | Profile | None, slice_by: str | None) -> Profile | None:
    """Return the profile to measure drift from. If `old` is data and not a baseline, this reads it."""
    from tfrtool.statistics.baseline import profile_of

    return profile_of(statistics_of(old, slice_by=slice_by)) if isinstance(old, Plan) else old


def check_schema_format(format_: str, bounds: bool) -> None:
    """Refuse bounds for a format that can't express them."""
    if bounds and format_ in ("table", "tf"):
        raise UsageError(f"--bounds applies to the formats json and pbtxt, not to {format_}")


def _reduced_with_types(plan: Plan, total: T, partials: Stage) -> T:
    """Like `reduced`, for a stage that wants the types. A value that contradicts its type gives a warning."""
    checked, _ = with_type_warnings(plan, partials)
    return reduced(checked._replace(stages=checked.stages[:-1]), total, checked.stages[-1])


def _inferred(plan: Plan, typed: bool) -> tuple[TypedSchemaStats, Schema]:
    if typed:
        found = _reduced_with_types(plan, TypedSchemaStats(), CollectTypedSchemaStats())
    else:
        found = TypedSchemaStats(reduced(plan, SchemaStats(), CollectSchemaStats(counts_raw=True)))
    return found, infer(found.schema_stats)


def _inferred_with_bounds(plan: Plan, typed: bool) -> tuple[TypedSchemaStats, Schema]:
    from tfrtool.statistics.bounds import MIN_RECORDS, infer_with_bounds
    from tfrtool.types.recognising import Recognised, recognised_in

    statistics = statistics_of(plan, typed, [recognised_in] if typed else [], as_stored=True)
    if statistics.schema_stats.records < MIN_RECORDS:
        plan.options.reporter.note(f"the values get no bounds, because that takes at least {MIN_RECORDS} records")
    found = TypedSchemaStats(statistics.schema_stats, statistics.types)
    for feature in statistics.features():
        if recognised := feature.summary(Recognised):
            found.recognised[feature.feature_stats.name, feature.feature_stats.is_list] = recognised
    return found, infer_with_bounds(statistics)


def _types_to_state(found: TypedSchemaStats, schema: Schema, earlier: Schema, note: Callable[[str], None]) -> Types:
    """The known types, and for the other features those that their values show."""
    from tfrtool.types.recognising import recognised_types

    # A type that only follows from a length in the earlier schema would keep that length from being inferred afresh.
    implied = {name for (name, _), rule in earlier.rules.items() if not rule.stated_type and rule.shape is None}
    known = {name: type_ for name, type_ in found.types.items() if name not in implied}
    parts = stored_names_of(known)
    unknown = {key: recognised for key, recognised in found.recognised.items() if key[0] not in parts}
    if audio := [name for (name, _), recognised in unknown.items() if recognised.needs_soundfile]:
        note(f"the audio files in {listed(audio)} get no type without `{install_command('audio')}`")
    return {**recognised_types(unknown, schema, found.schema_stats), **known}


def _earlier_schema(path: str | None) -> Schema:
    """The schema that the `schema` option names. It is empty without one, or if that is another file of types."""
    from tfrtool.types.sidecars import schema_or_types_in

    found = schema_or_types_in(path, lambda _: None) if path else None
    return found if isinstance(found, Schema) else Schema(False, {})


def schema_overview(plan: Plan, width: int | None) -> str:
    """Return the table that `schema` prints: each feature's kind, presence and lengths, and the records that differ."""
    from tfrtool.views.rarities import Rarities
    from tfrtool.views.schema_view import RAW_NOTE, schema_table

    rarities = _reduced_with_types(plan.reading(InputRule.ANY), Rarities(), CollectRarities())
    if rarities.schema_stats.raw.records:
        plan.options.reporter.note(RAW_NOTE)
    return schema_table(rarities, rarities.types, width) + "\n"


def schema_text(plan: Plan, format_: str, stored: bool, bounds: bool) -> str:
    """Infer a schema from the plan's records, and return it as the text of a file in the format json, pbtxt or tf.

    Only json can state types, which it does unless `stored` is true.
    """
    from tfrtool.types.schema import file, tf_spec

    earlier = _earlier_schema(plan.options.schema)
    plan = plan.reading(InputRule.ANY)
    found, inferred = (_inferred_with_bounds if bounds else _inferred)(plan, format_ == "json" and not stored)
    schema_stats = found.schema_stats
    if schema_stats.raw.records:
        from tfrtool.views.schema_view import RAW_NOTE

        raise Error(f"there is no schema to save, because {RAW_NOTE}; `tfrtool stats --json` gives their sizes")
    for key in schema_stats.features:
        try:
            schema_stats.column(key)
        except DataError as clash:
            cause = str(clash).partition(", and one column")[0]
            advice = "`tfrtool schema` without options lists both, and --drop leaves the feature out"
            raise Error(f"{cause}, and a schema has one kind for each feature; {advice}") from None
    schema = inferred.with_csv_keys(earlier)
    if format_ == "pbtxt":
        from tfrtool.types.schema.metadata import to_pbtxt, with_kindless

        return to_pbtxt(with_kindless(schema, schema_stats))
    if format_ == "tf":
        return tf_spec.to_python(schema)
    return file.to_json(schema, _types_to_state(found, schema, earlier, plan.options.reporter.note))
