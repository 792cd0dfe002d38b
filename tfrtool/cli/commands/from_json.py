from tfrtool.api import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import types_option
from tfrtool.cli.options import TEXT_ENCODING
from tfrtool.cli.request import Request


@command(Takes.IMPORTING, shared_in_help="--output --shards --select --take", topics="outputs stages")
@types_option("Set these features' types instead of detecting them.")
@TEXT_ENCODING
def from_json(request: Request, types: dict[str, str], encoding: str | None) -> None:
    """Convert each JSON object to a record.

    The input is JSON Lines (one object on each line) or a single array of objects, and may be what `tfrtool cat` prints
    as jsonl or proto-json. Each key becomes a feature. true and false become 1 and 0, null leaves the feature out, and
    a key b inside an object a becomes the feature a/b. The records are printed, or written to -o.

    A file that is one object with rows in it, such as {"data": [...]} or what pandas' to_json() writes, gives a record
    for each row.

    The input is read twice: first to choose each feature's kind (int64, float or bytes), then to convert it. Input from
    a pipe is saved in a temporary file for the second pass.

    \b
    Example:
      echo '{"id": 1, "tags": ["a", "b"]}' | tfrtool from-json -o one.tfrecord
    """
    request.show(request.data(importing.from_json(request.inputs, types=types, encoding=encoding)))
