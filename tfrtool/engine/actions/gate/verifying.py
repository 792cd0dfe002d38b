"""Runs all the checks of one `verify`, and reads each data set once."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tfrtool.checks import verify as loop
from tfrtool.checks.report import FileReport, Report
from tfrtool.engine import cluster
from tfrtool.engine.actions.gate.asked import RecordChecks, SetChecks
from tfrtool.engine.plan import Plan
from tfrtool.engine.sources.files import Files
from tfrtool.errors import UsageError
from tfrtool.job import Job
from tfrtool.kernel.values import Payload
from tfrtool.wording import redacted

if TYPE_CHECKING:
    from tfrtool.engine.actions.gate.assertions import Assertion


def assertions_of(checks: RecordChecks) -> list[Assertion]:
    if not checks.assertions:
        return []  # Then NumPy and Arrow are not imported.
    from tfrtool.engine.actions.gate.assertions import Assertion

    return [Assertion(text) for text in checks.assertions]


def verify(
    plan: Plan,
    files: loop.VerifyOptions,
    records: RecordChecks,
    sets: SetChecks,
    strict: bool,
    on_file: Callable[[FileReport], None] = lambda file: None,
) -> Report:
    """Check the files that the plan reads, with its options. `on_file` gets each file's report once it is complete."""
    assert isinstance(plan.source, Files)
    sets.require_consistent()
    check_files = loop.check_files
    if cluster.is_asked(plan.options):
        if sets.expect_unique or sets.disjoint_from:
            raise UsageError("--engine ray can't run --expect-unique or --disjoint-from, which compare all the files")
        from tfrtool.engine.cluster.driver import check_files
    report = Report(strict)
    report.is_plain = (files, records, sets) == (loop.VerifyOptions(partial=files.partial), RecordChecks(), SetChecks())
    payloads, unchecked = records.payload_checks(plan.options.reporter)
    if plan.source.payload in (Payload.EXAMPLE, Payload.SEQUENCE):
        payloads = payloads._replace(parse=True)
    files = files._replace(payloads=payloads, payload=plan.source.payload)
    assertions = assertions_of(records)
    with Job(plan.options._replace(engine="local")) as job:
        report.warn(job, *unchecked, *(warning for assertion in assertions for warning in assertion.warnings))
        comparisons = None
        if sets != SetChecks():
            from tfrtool.engine.actions.gate.comparisons import Comparisons

            comparisons = Comparisons(sets, job, report)
        collectors = [*assertions, *(comparisons.collectors if comparisons else ())]
        loop.verify(plan.source.patterns, job, files._replace(collectors=collectors), report, on_file, check_files)
        names = report.kinds.names
        if records.schema is not None and report.ok and names and names.isdisjoint(payloads.feature_names):
            report.warn(job, f"{redacted(records.schema)} has none of the data's features, so it checked no value")
        for assertion in assertions:
            report.add(assertion.check(names), "assert")
        if comparisons:
            comparisons.conclude(plan.source.payload, check_files)
    report.conclude()
    return report
