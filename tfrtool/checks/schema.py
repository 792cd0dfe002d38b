"""The check of `--schema`. `conformance` has the rules for single records, and this module those for all of them."""

from __future__ import annotations

from collections.abc import Iterator

from tfrtool.checks.check import Asked, Check, Failure, Findings
from tfrtool.checks.conformance import violations
from tfrtool.checks.kinds import FeatureKinds
from tfrtool.checks.parsed import Parsed
from tfrtool.checks.report import Report, Result, skipping_advice
from tfrtool.checks.typed_values import TypedValues
from tfrtool.errors import Error, UsageError
from tfrtool.types.schema import ANY_RECORD, Schema
from tfrtool.types.sidecars import schema_or_types_in
from tfrtool.wording import counted


class _Unchecked(Check):
    """Something in the schema that tfrtool can't check. It fails, unless it is skipped."""

    reads_records = False

    def __init__(self, asked: Asked, name: str, feature: str | None, why: str) -> None:
        super().__init__(asked)
        self.name, self._result = name, Result.not_made(name, feature, why + skipping_advice(name))
        if asked.is_repair and not self.skips(name):
            raise Error(self._result.cause())

    def results(self, report: Report) -> Iterator[Result]:
        yield self._result


def with_schema(asked: Asked) -> tuple[Asked, list[Check]]:
    """Read the file of `--schema` into `asked`. Also return a check for each thing in it that can't be checked."""
    unknown_types: list[str] = []
    found = schema_or_types_in(asked.options["schema"], unknown_types.append)
    environment = asked.options.get("environment")
    if not isinstance(found, Schema):
        if environment is not None:
            raise UsageError("--environment needs a schema.pbtxt that names environments")
        return asked._replace(types=found), [_Unchecked(asked, "unknown-types", None, why) for why in unknown_types]
    schema = found if environment is None else found.in_environment(environment)
    unchecked: list[Check] = [
        _Unchecked(asked, field, feature, f"tfrtool can't check the schema's {field}")
        for field, feature in schema.unchecked
    ]
    comparators = dict.fromkeys((threshold.comparator, threshold.feature) for threshold in schema.thresholds)
    if "against" not in asked.options and not asked.is_repair:  # No single record can break a threshold.
        why = "its thresholds need other data to compare with, which --against gives"
        unchecked += [_Unchecked(asked, comparator, feature, why) for comparator, feature in comparators]
    return asked._replace(schema=schema, types=schema.stated_types()), unchecked


class SchemaRules(Check):
    """Records must follow the schema's rules. A file that states only types has none."""

    name = "schema"

    def __init__(self, asked: Asked) -> None:
        super().__init__(asked)
        self._schema = asked.schema
        rules = asked.schema.rules if asked.schema else {}
        self._ruled = [name for (name, _), rule in rules.items() if rule.kind]
        self._described = set(self._ruled).union(*(type_.stored_names(name) for name, type_ in asked.types.items()))
        self._states_anything = bool(asked.schema or asked.types)

    @classmethod
    def all_for(cls, asked: Asked) -> list[Check]:
        checks: list[Check] = [cls(asked)]
        if asked.types or "parse" in asked.options:
            checks.append(TypedValues(asked))
        rules = asked.schema.rules if asked.schema else {}
        if counting := {key: rule for key, rule in rules.items() if rule.distinct or rule.min_domain_mass}:
            from tfrtool.checks.value_totals import ValueTotals  # It imports Arrow.

            checks.append(ValueTotals(asked, counting))
        return checks

    def examine(self, records: Parsed) -> Findings:
        if not self._schema:
            return Findings()
        broken = violations(records, self._schema, "allow_extra" in self.options)
        return Findings([Failure(rows, message, feature, topic) for feature, topic, message, rows in broken])

    def results(self, report: Report) -> Iterator[Result]:
        failed = sorted(feature for check, feature in report.failures if check == self.name and feature is not None)
        yield from (report.count(self.name, feature) for feature in dict.fromkeys([*self._ruled, *failed]))
        kinds = report.kinds
        if self._states_anything and kinds.names and kinds.names.isdisjoint(self._described):
            yield Result.not_made(self.name, None, "the schema has none of the data's features, so it checked no value")
        if self._schema and kinds.records:
            yield from _presence_results(kinds, self._schema)
            yield from _size_results(kinds.records, self._schema)


def _size_results(records: int, schema: Schema) -> Iterator[Result]:
    least, most = schema.records or (0, None)
    has = f"there are {counted(records, 'record')}, and the schema"
    if least:
        yield Result("min-records", None, records, least, records >= least, f"{has} asks for {least:,} or more")
    if most is not None:
        yield Result("max-records", None, records, most, records <= most, f"{has} allows {most:,} at most")


def _presence_results(kinds: FeatureKinds, schema: Schema) -> Iterator[Result]:
    """Yield a row for each feature that has a `min_fraction`, and for each that has a `min_count`."""
    records = kinds.records
    for key, rule in schema.rules.items():
        present = kinds.present[key] + (kinds.kindless[key] if rule.counts_kindless else 0)
        have = f"{present:,} of {counted(records, 'record')} have it"
        if rule.min_count:
            details = f"{have}, and its min_count is {rule.min_count:,}"
            yield Result("min-count", key[0], present, rule.min_count, present >= rule.min_count, details)
        if rule.kind and rule.min_fraction is not None:
            needed = "one must" if rule.min_fraction == ANY_RECORD else f"its min_fraction is {rule.min_fraction:g}"
            if rule.min_fraction == 1 and (rule.shape is not None or rule.list_shape):
                needed = "all must, as it has a shape"
            fraction = present / records
            passed = fraction >= rule.min_fraction or (rule.may_be_absent and not present)
            yield Result("min-fraction", key[0], fraction, rule.min_fraction, passed, f"{have}, and {needed}")
