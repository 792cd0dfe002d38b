import click

from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError
from tfrtool.storage.names import split_compression


@command(
    Takes.WRITING | Takes.CLUSTER,
    shared_in_help="--output --compression --level --skip-existing",
    topics="inputs outputs",
)
@click.option("-d", "--decompress", is_flag=True, help="Write uncompressed files, like --compression none.")
def compress(request: Request, decompress: bool) -> None:
    """Compress files with GZIP or ZLIB, or decompress them.

    Without -o, each result is written next to its input, as NAME.gz for GZIP, the default. The inputs are kept.

    It uses all cores, but writes each file as a single compressed stream, so TensorFlow can read all of it. Memory use
    grows with the largest record, not with the size of the input.

    \b
    Examples:
      tfrtool compress train.tfrecord
      tfrtool compress 'train-*' --compression zlib --level 1 -o small/
    """
    asked, named = request.values["compression"], split_compression(request.output or "")[1]
    if decompress and (asked or named) != "none":
        asker = "--compression" if asked else request.output
        raise UsageError(f"-d writes uncompressed files, but {asker} asks for {asked or named}")
    compression = asked or named
    if compression == "none" and not (asked or decompress):
        compression = "gzip"
    path = "-" if request.output is None and request.inputs == ["-"] else request.output
    options = request.output_options
    options["compression"] = compression
    data = request.data(request.read_record_files("compress"))
    with request.running(path):
        data.write(path, **options)
