"""Saves the schema of records from a CSV file while they are written, as `from-csv --save-schema` does.

The schema has the unit of each timestamp column and the separator of each list column. If such a column is empty
throughout, or a stage drops or renames it, it becomes an optional feature. `tfrtool schema --schema FILE` copies these
keys, so bounds can be added later.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tfrtool.api.dataset import Dataset
from tfrtool.engine.sources.imported import Imported
from tfrtool.errors import Error
from tfrtool.run.output.format import check_name
from tfrtool.run.saving import saving
from tfrtool.stages.schema_stats import WatchSchema
from tfrtool.types.schema import Rule, Schema, file, infer
from tfrtool.types.schema_stats import SchemaStats


def _with_columns(schema: Schema, special_columns: Mapping[str, Rule]) -> Schema:
    """Add how the columns of times and lists were read. One that no record has becomes an optional feature."""
    columns = Schema(False, {(name, False): rule for name, rule in special_columns.items()})
    for key, rule in columns.rules.items():
        if key in schema.rules and schema.rules[key].kind != rule.kind:
            raise Error(
                f"--save-schema can't say how to read the column {key[0]!r}, because a stage changes its kind; "
                "give the stage's result another name"
            )
    return schema._replace(rules=dict(sorted({**columns.rules, **schema.rules}.items()))).with_csv_keys(columns)


@contextmanager
def saving_schema(rows: Dataset, path: str, force: bool, sync: bool) -> Iterator[Dataset]:
    """Give a dataset to run in place of `rows`, which starts with `from_csv`, and then save its schema to `path`.

    The schema also says how the columns of times and lists were read.
    """
    check_name(path, "JSON", can_compress=False)
    source = rows.plan.source
    assert isinstance(source, Imported)
    importer: Any = source.make()  # Kept here, so that it can be asked afterwards how it read the columns.
    plan, schema_stats = rows.plan._replace(source=Imported("csv", source.patterns, lambda: importer)), SchemaStats()

    def schema() -> Schema:
        return _with_columns(infer(schema_stats), importer.special_columns())

    with saving(path, source.patterns, sync, force, "a schema") as save:
        yield Dataset(plan.then(WatchSchema(schema_stats, check=schema)))
        save(file.to_json(schema()))
