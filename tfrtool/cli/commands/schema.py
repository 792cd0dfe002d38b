import click

from tfrtool.api import describing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import REPORT_PATH, format_options
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError
from tfrtool.storage.names import extension

_BY_EXTENSION = {".json": "json", ".pbtxt": "pbtxt", ".py": "tf"}
_FORMAT_NAMES = {"table": "text", "json": "JSON", "pbtxt": "protobuf text", "tf": "Python"}


@command(Takes.STAGES | Takes.CLUSTER | Takes.STORED, shared_in_help="--take --select", topics="inputs schema")
@format_options(
    "The same as --format json.",
    ("table", "tf", "pbtxt"),
    "What to produce: a table to read (table, the default without -o), a schema file (json), Python code for "
    "TensorFlow's tf.io parsing functions (tf), or a TensorFlow Metadata schema (pbtxt).",
)
@click.option("--typed", is_flag=True, help="State the known types in a schema file. This is the default.")
@click.option(
    "--bounds",
    is_flag=True,
    help="Also infer ranges, small sets of values and how many records must have each feature, with slack, as a "
    "starting point for editing. For json (the default then) and pbtxt.",
)
@click.option(
    "-o",
    "--output",
    type=REPORT_PATH,
    help="Write to this file. Without --format, a name that ends in .py means tf, .pbtxt means pbtxt, and any "
    "other means json.",
)
def schema(request: Request, typed: bool, bounds: bool, output: str | None) -> None:
    """List the features, with their types and lengths.

    For each feature, it shows the kind of its values (int64, float or bytes), how many records have it, and how many
    values they hold. If a few records lack it or have another length, it names the first. It reads the whole input,
    unless you limit that with --take. For raw records, which have no features, it shows the count and sizes.

    With -o, it saves a schema file that you can edit, and check other data against with `tfrtool verify --schema`.
    The file states the known types, and those of any images, audio files and serialized tensors, unless you give
    --stored.

    \b
    Examples:
      tfrtool schema 'train-*' -o schema.json
      tfrtool schema 'train-*' --bounds -o schema.json
      tfrtool schema train.tfrecord --take 1000 --format tf
    """
    if typed and request.stored:
        raise UsageError("give either --typed or --stored")
    if extension(output or "") == ".pb":  # That is a binary schema, which tfrtool only reads.
        raise UsageError(f"{output} would hold text, which is not what its name says; name it .pbtxt or .json")
    if (format_ := request.format) is None:
        format_ = "table" if output is None and not bounds else _BY_EXTENSION.get(extension(output or ""), "json")
    request.check_name(output, _FORMAT_NAMES[format_])
    with request.running():
        text = describing.schema(
            request.data(), format=format_, stored=request.stored, bounds=bounds, width=request.width
        )
    request.save(output, text)
