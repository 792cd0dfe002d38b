from typing import Any

import click

from tfrtool.api import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import types_option
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError


@command(Takes.IMPORTING, shared_in_help="--output --shards --shuffle-buffer", topics="outputs stages")
@click.option(
    "--label-map",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The classes' numbers: a text file with a name on each line, or a .pbtxt label map. By default the subfolders "
    "are numbered from 0, in sorted order.",
)
@types_option("Convert these features.")
def from_audio(request: Request, **options: Any) -> None:
    """Convert audio files, with any labels, to records.

    INPUT is one folder of files such as WAV, FLAC, MP3 or Ogg. Each becomes an Example with the features audio/encoded
    (the file's bytes, unchanged), audio/format, audio/sample_rate, audio/channels, audio/samples and audio/filename.

    If the files are in subfolders, as in sounds/dog/1.wav, each subfolder is a class: audio/class/text is its name, and
    audio/class/label numbers the classes from 0, in sorted order. A folder such as data/test gets the numbers of
    data/train. Convert each split by itself.

    The records are printed, or written to -o. Memory holds the list of files, but only a few of them at a time.

    Opus, AIFF, AU, CAF and NIST SPHERE are read too. A file that is cut short, or in another audio format such as M4A,
    is an error unless you give --skip-errors. Files that are not named as audio are left out with a note.

    \b
    Examples:
      tfrtool from-audio sounds --shuffle-buffer 1000 -o sounds.tfrecord
    """
    if len(request.values["inputs"]) != 1:
        raise UsageError("from-audio takes one folder of audio files")
    request.show(request.data(importing.from_audio(request.inputs[0], **options)))
