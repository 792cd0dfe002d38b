from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import TEXT_ENCODING
from tfrtool.cli.request import Request


@command(Takes.IMPORTING)
@TEXT_ENCODING
def from_json(request: Request, encoding: str | None) -> None:
    """Make a record of each object of JSON Lines, or of one array.

    It takes what `cat` prints, the same with scalars, and proto-json. Booleans are 0 and 1, null is missing, and
    nested objects become a/b. It reads files twice, and keeps a pipe in --tmp-dir meanwhile.

    \b
    Example:
      echo '{"id": 1, "tags": ["a", "b"]}' | tfrtool from-json -o one.tfrecord
    """
    request.show(request.data(importing.from_json(request.inputs, encoding=encoding)))
