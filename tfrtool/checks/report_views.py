"""Formats the results of `verify` as a table, as Markdown and as JUnit XML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain, islice

from tfrtool.checks.report import Report, Result
from tfrtool.types.schema import ANY_RECORD
from tfrtool.wording import one_line

MAX_MARKDOWN_LINES = 30  # Of problems and warnings. GitHub refuses a comment of over 65,536 characters.
MAX_MARKDOWN_ROWS = 200

_SHARES = ("count-change", "min-fraction", "domain-mass")
_LOWER_LIMITS = ("min-records", "min-fraction", "min-count", "min-distinct", "domain-mass", "slice")


def _number(check: Result, number: float | None) -> str:
    if number is None:
        return "-"
    if check.values:
        return "; ".join(f"{value:,}" if isinstance(value, int) else f"{value:,.7g}" for _, value in check.values)
    if check.name in _SHARES:
        return f"{100 * number:,.2f}".rstrip("0").rstrip(".") + "%"
    return f"{number:,}" if isinstance(number, int) else f"{number:.3f}"


def _cells(check: Result) -> list[str]:
    """A check's name, subject, value, limit and result, as text."""
    is_lower = check.name in _LOWER_LIMITS or check.name.endswith(".min_fraction_threshold")
    relation = ">= " if is_lower else "= " if check.name == "expect-records" else "<= "
    limit = (relation if check.limit or relation != "<= " else "") + _number(check, check.limit)
    if check.limit is None:
        limit = ""
    elif check.limit == ANY_RECORD:
        limit = "1 record"
    result = "ok" if check.ok else "FAILED"
    if check.ok and check.name == "drift" and (check.value or 0) > (check.limit or 0):
        result = "ok, within noise"
    if check.ok and check.name == "slice" and not check.value:
        result = "ok, within noise"
    subject = " in ".join(filter(None, [check.expression or check.feature, check.slice]))
    return [check.name, subject, _number(check, check.value), limit, result]


def _for_people(checks: Sequence[Result]) -> list[Result]:
    """Leave out the features that pass within a slice, of which there may be thousands."""
    return [check for check in checks if not (check.ok and check.slice and check.feature)]


def check_table(checks: Sequence[Result], width: int | None) -> str:
    """A row for each check. To fit a terminal of this `width`, long features and expressions are shortened."""
    from tfrtool.views.tables import clipped, table

    rows = [_cells(check) for check in _for_people(checks)]
    if width:
        room = width - 8 - sum(max(5, *(len(row[column]) for row in rows)) for column in (0, 2, 3, 4)) - 1
        rows = [[name, clipped(subject, max(room, 16)), *rest] for name, subject, *rest in rows]
    return table(["check", "feature", ">value", ">limit", "result"], rows)


def _fence(text: str, least: int) -> str:
    """A run of backticks that is longer than any in the text, so that the text can't end the code that it opens."""
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code(text: str) -> str:
    """Users' text as a table cell. In code, Markdown makes no links, mentions or HTML of it."""
    fence, cell = _fence(text, 1), one_line(text).replace("|", "\\|")
    return f"{fence} {cell} {fence}" if re.search("`|^ | $", text) else f"{fence}{cell}{fence}"


def markdown(report: Report) -> str:
    """The summary, a table with the failed checks first, and then the problems, warnings and notes."""
    lines = [f"**tfrtool verify** {report.summary()}", "", "| Check | Feature | Value | Limit | Result |"]
    lines.append("|---|---|--:|--:|---|")
    checks = _for_people(report.checks)
    for check in sorted(checks, key=lambda check: check.ok)[:MAX_MARKDOWN_ROWS]:
        name, subject, value, limit, result = _cells(check)
        cells = [name, subject and _code(subject), value, limit.replace("<=", "≤").replace(">=", "≥")]
        lines.append(f"| {' | '.join(cells)} | {result if check.ok else f'**{result}**'} |")
    if (more := len(checks) - MAX_MARKDOWN_ROWS) > 0:
        lines += ["", f"And {more:,} more checks, which `--json` gives."]
    messages = chain(
        report.failure_lines(),
        report.note_lines(),
        (f"warning: {one_line(warning)}" for warning in report.warnings),
        (line for file in report.files for line in file.lines()),
    )
    if text := "\n".join(islice(messages, MAX_MARKDOWN_LINES)):
        lines += ["", f"{_fence(text, 3)}text", text, _fence(text, 3)]
    if more := sum(1 for _ in messages):
        lines += ["", f"And {more:,} more lines, which `--json` gives."]
    return "\n".join(lines)


def _xml_safe(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "?", one_line(text))


def _check_case(check: Result) -> tuple[str, str, list[str]]:
    name, subject, value, limit, result = _cells(check)
    outcome = f"value {value}, limit {limit}: {result}" if limit else f"value {value}: {result}"
    return f"{name} {subject}".rstrip(), outcome, [] if check.ok else list(filter(None, [check.details, outcome]))


def junit(report: Report) -> str:
    """A suite with a test case for each file, and another with a case for each check."""
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    # Each case is a name, its output, and the lines of its failure.
    suites = {
        "tfrtool verify": [(file.path, "", list(file.lines())) for file in report.files],
        "tfrtool verify checks": [_check_case(check) for check in report.checks],
    }

    def counts(cases: Sequence[tuple[str, str, list[str]]]) -> dict[str, str]:
        return {"tests": str(len(cases)), "failures": str(sum(bool(case[2]) for case in cases)), "errors": "0"}

    root = Element("testsuites", counts(list(chain.from_iterable(suites.values()))))
    for title, cases in suites.items():
        suite = SubElement(root, "testsuite", counts(cases), name=title)
        for name, output, lines in cases:
            case = SubElement(suite, "testcase", classname=title.replace(" ", "."), name=_xml_safe(name))
            if lines:
                SubElement(case, "failure", message=_xml_safe(lines[0])).text = "\n".join(map(_xml_safe, lines))
            elif output:
                SubElement(case, "system-out").text = output
    if report.notes:
        SubElement(suite, "system-out").text = "\n".join(map(_xml_safe, report.notes))
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, "unicode") + "\n"
