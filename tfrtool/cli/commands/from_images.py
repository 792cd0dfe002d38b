from typing import Any

import click

from tfrtool.api import importing
from tfrtool.cli.command import Takes, command
from tfrtool.cli.csv_options import types_option
from tfrtool.cli.request import Request
from tfrtool.errors import UsageError


@command(Takes.IMPORTING, shared_in_help="--output --shards --shuffle-buffer", topics="outputs stages")
@click.option(
    "--annotations",
    type=click.Path(readable=False),
    metavar="PATH",
    help="A COCO JSON file, or a folder of Pascal VOC XML files, with the boxes of the objects in the images.",
)
@click.option(
    "--label-map",
    type=click.Path(readable=False),
    metavar="FILE",
    help="The classes' numbers: a .pbtxt label map, or a text file with a name on each line. By default COCO classes "
    "keep their ids, and others are numbered in sorted order: subfolders from 0, and VOC classes from 1.",
)
@click.option(
    "--clip-boxes", is_flag=True, help="Cut each box to fit its image, and leave out those that then have no area."
)
@click.option(
    "--boxes-on",
    type=click.Choice(["displayed", "stored"]),
    help="How images with an EXIF orientation were labelled: turned as a viewer displays them, or as they are stored.",
)
@click.option("--boxes-only", is_flag=True, help="Leave out the masks and keypoints of a COCO file.")
@types_option("Convert these features.")
def from_images(request: Request, **options: Any) -> None:
    """Convert images, with any labels or boxes, to records.

    INPUT is one folder. Each image becomes an Example with the features image/encoded (the file's bytes, unchanged),
    image/format, image/height, image/width and image/filename.

    If the images are in subfolders, as in photos/cat/1.png, each subfolder is a class: image/class/text is its name,
    and image/class/label numbers the classes from 0, in sorted order. A folder such as data/test gets the numbers of
    data/train. Convert each split by itself.

    With --annotations, each image that they name gets the features of TensorFlow's Object Detection API instead, such
    as image/object/bbox/xmin and image/object/class/label. Corners are fractions of the image's size. A missing image,
    one of another size than stated, or a box that does not fit its image, is an error. COCO's masks become
    PNG files in image/object/mask, and its keypoints go in image/object/keypoint/x, y, visibility, text and num.

    The records are printed, or written to -o. Memory holds the list of files and the annotations, but only a few images
    at a time.

    \b
    Examples:
      tfrtool from-images photos --shuffle-buffer 1000 -o photos.tfrecord
      tfrtool from-images garden/images --annotations garden/coco.json \\
          -o garden.tfrecord
    """
    if len(request.values["inputs"]) != 1:
        raise UsageError("from-images takes one folder of images")
    request.show(request.data(importing.from_images(request.inputs[0], **options)))
