"""A survey as a table for people."""

from tfrtool.features.schema_stats import Survey
from tfrtool.formats.tables import share, span, table
from tfrtool.kernel.values import KIND_NAMES, NONE, Content, Tally
from tfrtool.wording import counted

_CONTENTS = {
    Content.TEXT: "text",
    Content.JPEG: "JPEG",
    Content.PNG: "PNG",
    Content.TENSOR: "tensor",
    Content.BINARY: "binary",
}


def contents_of(tally: Tally) -> str:
    return ", ".join(name for bit, name in _CONTENTS.items() if tally.contents & bit)


def length_of(tally: Tally) -> str:
    return f"{span(tally.least_steps, tally.most_steps)} steps of " * tally.is_list + span(tally.least, tally.most)


def headline(survey: Survey) -> str:
    noun = "record" if 0 < survey.sequences < survey.records else "SequenceExample" if survey.sequences else "Example"
    return f"{counted(survey.records, noun)}, {counted(len(survey.features), 'feature')}"


def schema_table(survey: Survey) -> str:
    rows = []
    for (name, _), kinds in sorted(survey.features.items(), key=lambda item: item[0][::-1]):
        found = [entry for kind, entry in kinds.items() if kind != NONE]
        for tally, place in found:
            notes = [contents_of(tally), f"kind changes: see record {place.record} of {place.path}" * (len(found) > 1)]
            cells = [KIND_NAMES[tally.kind], share(tally.records, survey.records), length_of(tally)]
            rows.append([name, *cells, "; ".join(filter(None, notes))])
        rows += [] if found else [[name, "none", "0%", "", "never has a kind"]]
    return headline(survey) + ("\n\n" + table(["feature", "kind", ">present", "length", "holds"], rows) if rows else "")
