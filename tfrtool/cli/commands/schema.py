import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import REPORT_PATH, choice
from tfrtool.cli.request import Request
from tfrtool.engine.actions.reducing import reduced
from tfrtool.errors import DataError, UsageError
from tfrtool.features.schema import Schema, infer
from tfrtool.features.schema_stats import SchemaStats
from tfrtool.records.names import extension
from tfrtool.stages.schema_stats import CollectSchemaStats

_BY_EXTENSION = {".json": "json", ".pbtxt": "pbtxt", ".py": "tf"}


def _text(schema: Schema, format_: str) -> str:
    if format_ == "pbtxt":
        from tfrtool.features.schema.metadata import to_pbtxt

        return to_pbtxt(schema)
    from tfrtool.features.schema import file, tf_spec

    return file.to_json(schema) if format_ == "json" else tf_spec.to_python(schema)


@command(Takes.STAGES | Takes.CLUSTER)
@click.option(
    "--format",
    "format_",
    type=choice("table", "json", "tf", "pbtxt"),
    help="A table, our schema file, a tf.io parse spec, or TensorFlow Metadata's schema.",
)
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option(
    "-o", "--output", type=REPORT_PATH, help="Write it to this file: JSON, unless the name ends in .pbtxt or .py."
)
def schema(request: Request, format_: str | None, as_json: bool, output: str | None) -> None:
    """Show each feature's kind, presence and length.

    It reads everything, or as much as --take says. The JSON is a file to edit and commit, for `verify --schema`
    and as a spec in Python.

    \b
    Examples:
      tfrtool schema 'train-*' -o schema.json
      tfrtool schema train.tfrecord --take 1000 --format tf
    """
    if as_json and format_ not in (None, "json"):
        raise UsageError("give either --json or --format")
    format_ = (
        "json" if as_json else format_ or ("table" if output is None else _BY_EXTENSION.get(extension(output), "json"))
    )
    plan = request.data().records("schema").plan
    with request.running(plan):
        schema_stats = reduced(plan, SchemaStats(), CollectSchemaStats())
    if format_ == "table":
        from tfrtool.formats.schema_view import schema_table

        return request.save(output, schema_table(schema_stats) + "\n")
    for key in schema_stats.features:
        try:
            schema_stats.column(key)
        except DataError as clash:
            request.reporter.warn(f"{str(clash).partition(', and one column')[0]}; the schema has the commoner kind")
    return request.save(output, _text(infer(schema_stats), format_))
