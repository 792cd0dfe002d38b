import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError
from tfrtool.records.names import split_compression


@command(Takes.WRITING | Takes.CLUSTER)
@click.option("-d", "--decompress", is_flag=True, help="The same as --compression none.")
@click.option("-f", "--force", is_flag=True, help="Replace a file beside an input, and remove older shards.")
def compress(request: Request, decompress: bool, force: bool) -> None:
    """Compress to GZIP or ZLIB on all cores, or decompress.

    The result is one stream, which TensorFlow and gzip read whole. With no -o, each input gets its result beside
    it, as NAME.gz. Inputs are kept. It streams.

    \b
    Examples:
      tfrtool compress train.tfrecord --force
      tfrtool compress 'train-*' --compression zlib --level 1 -o small/
    """
    asked, named = request.values["compression"], split_compression(request.output or "")[1]
    if decompress and (asked or named) != "none":
        asker = "--compression" if asked else request.output
        raise UsageError(f"-d writes no compression, and {asker} asks for {asked or named}")
    compression = "none" if decompress else asked or (named if named != "none" else "gzip")
    path = "-" if request.output is None and request.inputs == ["-"] else request.output
    request.write(request.data(), path, compression=compression, force=force)
