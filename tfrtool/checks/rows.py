"""Turns what `verify` found in the files into a row for each check, whether it passed or failed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfrtool.checks.payloads import PayloadChecks
from tfrtool.checks.report import Check, CheckKey, Report
from tfrtool.wording import counted

if TYPE_CHECKING:
    from tfrtool.features.schema import Schema


def file_checks(report: Report, asked: list[str], payloads: PayloadChecks) -> Iterator[Check]:
    """Yield a row for each of the `asked` checks, for those of `payloads`, and for any other that failed."""
    failures: Counter[CheckKey] = Counter({("shards", None): report.missing_shards})
    failures["metadata", None] = sum(problem.kind == "metadata" for problem in report.problems)
    for file in report.files:
        failures.update(file.failures)
    made: list[CheckKey] = [(name, None) for name in ["intact", *asked]]
    if payloads.parse or payloads.schema or payloads.images or payloads.types:
        made.append(("parse", None))
    if payloads.types:
        made.append(("types", None))
    if payloads.schema:
        made += [("schema", name) for (name, _), rule in payloads.schema.rules.items() if rule.kind]
    if payloads.images:
        made.append(("images", None))
    if report.boxes:
        made.append(("boxes", None))
    for key in dict.fromkeys([*made, *+failures]):
        yield Check.of_count(*key, failures[key])


def presence_checks(report: Report, schema: Schema) -> Iterator[Check]:
    """Yield a row for each feature that has a `min_fraction`. A data set without records gets a warning instead."""
    from tfrtool.features.schema import ANY_RECORD

    records = report.kinds.records
    for key, rule in schema.rules.items():
        if rule.kind and rule.min_fraction is not None and records:
            present = report.kinds.present[key] + (report.kinds.kindless[key] if rule.counts_kindless else 0)
            needed = "one must" if rule.min_fraction == ANY_RECORD else f"its min_fraction is {rule.min_fraction:g}"
            if rule.min_fraction == 1 and (rule.shape is not None or rule.list_shape):
                needed = "all must, as it has a shape"
            details = f"{present:,} of {counted(records, 'record')} have it, and {needed}"
            fraction = present / records
            passed = fraction >= rule.min_fraction or (rule.may_be_absent and not present)
            yield Check("min-fraction", key[0], fraction, rule.min_fraction, passed, details)
