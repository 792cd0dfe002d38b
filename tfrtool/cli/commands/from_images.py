from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError


@command(Takes.IMPORTING, shared_in_help="--output --shards --shuffle-buffer", topics="outputs stages")
def from_images(request: Request) -> None:
    """Convert a folder of labelled images to records.

    INPUT is one folder with a subfolder for each class, as in photos/cat/1.png. Each image becomes an Example with the
    features image/encoded (the file's bytes, unchanged), image/format, image/height, image/width, image/filename,
    image/class/text (the subfolder's name) and image/class/label. The labels number the classes from 0, in sorted
    order.

    The records are printed, or written to -o. Memory holds the list of files, but only a few images at a time.

    \b
    Example:
      tfrtool from-images photos --shuffle-buffer 1000 -o photos.tfrecord
    """
    if len(request.values["inputs"]) != 1:
        raise UsageError("from-images takes one folder, which has a folder for each class")
    request.show(request.data(importing.from_images(request.inputs[0])))
