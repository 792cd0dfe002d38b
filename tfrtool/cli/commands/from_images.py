from tfrtool import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError


@command(Takes.IMPORTING)
def from_images(request: Request) -> None:
    """Make an Example of each image in a folder with a folder for each class.

    The features are image/encoded, format, height, width, filename, class/label and class/text. Labels count from 0
    in the sorted order of the classes. Images are stored as they are. It streams.

    \b
    Example:
      tfrtool from-images photos --shuffle-buffer 1000 -o photos.tfrecord
    """
    if len(request.values["inputs"]) != 1:
        raise UsageError("from-images takes one folder, which has a folder for each class")
    request.show(request.data(importing.from_images(request.inputs[0])))
