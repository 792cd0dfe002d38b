"""A survey as a table for people."""

from tfrtool.features.schema_stats import SchemaStats
from tfrtool.formats.tables import share, span, table
from tfrtool.kernel.values import KIND_NAMES, NONE, Content, FeatureStats
from tfrtool.wording import counted

_CONTENTS = {
    Content.TEXT: "text",
    Content.JPEG: "JPEG",
    Content.PNG: "PNG",
    Content.TENSOR: "tensor",
    Content.BINARY: "binary",
}


def contents_of(feature_stats: FeatureStats) -> str:
    return ", ".join(name for bit, name in _CONTENTS.items() if feature_stats.contents & bit)


def length_of(feature_stats: FeatureStats) -> str:
    return f"{span(feature_stats.min_steps, feature_stats.max_steps)} steps of " * feature_stats.is_list + span(
        feature_stats.least, feature_stats.most
    )


def headline(schema_stats: SchemaStats) -> str:
    noun = (
        "record"
        if 0 < schema_stats.sequences < schema_stats.records
        else "SequenceExample"
        if schema_stats.sequences
        else "Example"
    )
    return f"{counted(schema_stats.records, noun)}, {counted(len(schema_stats.features), 'feature')}"


def schema_table(schema_stats: SchemaStats) -> str:
    rows = []
    for (name, _), kinds in sorted(schema_stats.features.items(), key=lambda item: item[0][::-1]):
        found = [entry for kind, entry in kinds.items() if kind != NONE]
        for feature_stats, place in found:
            notes = [
                contents_of(feature_stats),
                f"kind changes: see record {place.record} of {place.path}" * (len(found) > 1),
            ]
            cells = [
                KIND_NAMES[feature_stats.kind],
                share(feature_stats.records, schema_stats.records),
                length_of(feature_stats),
            ]
            rows.append([name, *cells, "; ".join(filter(None, notes))])
        rows += [] if found else [[name, "none", "0%", "", "never has a kind"]]
    return headline(schema_stats) + (
        "\n\n" + table(["feature", "kind", ">present", "length", "holds"], rows) if rows else ""
    )
