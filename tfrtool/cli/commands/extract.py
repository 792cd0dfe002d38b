from typing import Any

import click

from tfrtool.api import exporting
from tfrtool.cli.command import Takes, command
from tfrtool.cli.options import FEATURE, PATTERN
from tfrtool.cli.request import Request
from tfrtool.wording import counted


@command(Takes.STAGES | Takes.STORED, shared_in_help="--where --take --force", topics="inputs expressions")
@click.option(
    "--feature",
    type=PATTERN,
    help="The feature whose values to save. With a pattern such as 'image/*', each feature that matches "
    "gets a subfolder of its name. Leave it out if each record is a bare file, such as a JPEG image. "
    "--write-annotations and --draw-boxes use image/encoded by default.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, readable=False),
    required=True,
    metavar="DIR",
    help="The folder to write the files in.",
)
@click.option(
    "--name-by",
    type=FEATURE,
    help="Name each file after this feature's value. By default, it is named after the record's number.",
)
@click.option(
    "--folder-by", type=FEATURE, help="Put each file in a subfolder named after this feature's value, such as a label."
)
@click.option(
    "--digits",
    type=click.IntRange(1, 20),
    default=1,
    metavar="N",
    help="Pad the numbers in file and folder names with zeros to at least N digits, so that clip-02 sorts before "
    "clip-10.",
)
@click.option("--typed", is_flag=True, help="Also save numbers that have no known type, as flat .npy files.")
@click.option(
    "--write-annotations",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    metavar="FILE",
    help="Also write the images' bounding boxes, masks and keypoints as a COCO JSON file. A plain name such as "
    "coco.json is put in DIR, beside the images. A path such as ./coco.json is used as it is.",
)
@click.option("--draw-boxes", is_flag=True, help="Draw each image's bounding boxes and their classes into it.")
def extract(request: Request, output: str, **options: Any) -> None:
    """Save each value of a feature, such as an image, as a file.

    Each file's extension, such as .png or .txt, is chosen from its content. Names that come from the data are escaped
    and made unique, so no file is written outside the output folder or over another record's file. The values are
    written as they are read, so they don't have to fit in memory.

    Where types are known, pixels are saved as PNG, audio samples as WAV and other numbers as .npy, and files and
    folders are named after class names. --stored turns that off. The Python reference has the details, and those of
    boxes, under tfrtool.extract.

    \b
    Examples:
      tfrtool extract train.tfrecord --feature text --name-by id \\
          --folder-by label -o texts
      tfrtool from-images garden/images --annotations garden/voc -o - |
          tfrtool extract - --write-annotations coco.json -o images
    """
    with request.running():
        count = exporting.extract(
            request.data(), output, stored=request.stored, force=request.force, sync=request.sync, **options
        )
    boxes = options["write_annotations"]
    annotations = f", and their boxes in {exporting.annotations_path(output, boxes)}" if boxes else ""
    request.reporter.note(f"wrote {counted(count, 'file')} in {output}{annotations}")
