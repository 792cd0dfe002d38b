"""The boxes that `from-images` writes lie on their objects in the stored pixels, or the import is refused."""

import io
import json

import pytest
from PIL import Image, ImageOps
from support import image

import tfrtool

CONVERT = "from-images photos --annotations coco.json"


def annotate(work, *boxes, picture=None, category=1, **size):
    work.put("photos/a.png", picture or image("PNG", (40, 20)))
    document = {
        "images": [{"id": 1, "file_name": "a.png"} | size],
        "annotations": [{"image_id": 1, "category_id": category, "bbox": box} for box in boxes],
        "categories": [{"id": category, "name": "cat"}],
    }
    work.put("coco.json", json.dumps(document))


def converted(work, **options):
    (record,) = tfrtool.from_images(work / "photos", annotations=work / "coco.json", **options)
    corners = [record[f"image/object/bbox/{corner}"] for corner in ("xmin", "ymin", "xmax", "ymax")]
    assert len(record["image/object/class/label"]) == len(record["image/object/area"]) == len(corners[0])
    return list(zip(*corners, strict=True))


def test_a_box_that_passes_the_edge_by_rounding_is_cut_to_fit(work):
    annotate(work, [-0.5, 5, 41.5, 15.01])
    assert converted(work) == [(0, 0.25, 1, 1)]


@pytest.mark.parametrize(
    ("box", "message", "clipped"),
    [
        ([30, 0, 20, 5], "reaches outside", [(0.75, 0, 1, 0.25)]),
        ([50, 0, 20, 5], "reaches outside", []),
        ([10, 0, 0, 5], "has no area", []),
    ],
)
def test_a_faulty_box_is_refused_unless_boxes_are_clipped(work, box, message, clipped):
    annotate(work, box, [0, 0, 10, 10])
    with pytest.raises(tfrtool.Error, match=f"{message}.*--clip-boxes"):
        converted(work)
    with pytest.warns(tfrtool.DataWarning, match="--clip-boxes cut"):
        assert converted(work, clip_boxes=True) == [*clipped, (0, 0, 0.25, 0.5)]


def test_clipped_boxes_pass_verify_and_inverted_ones_are_never_taken(work):
    annotate(work, [30, 0, 20, 5])
    work.run(f"{CONVERT} --clip-boxes -o out")
    work.run("verify out --images")
    annotate(work, [30, 0, -20, 5])
    assert "is inverted" in work.fails(f"{CONVERT} --clip-boxes -o new")


def test_clipping_says_what_it_changed_beyond_rounding(work):
    annotate(work, [30, 0, 900, 5], [0, 10, 5, 20], [50, 0, 20, 5], [-0.5, 0, 10, 10])
    note = "cut 2 of the boxes to fit and left out 1, in 1 image: photos/a.png"
    assert note in work.run(f"{CONVERT} --clip-boxes -o out").err
    annotate(work, [-0.5, 0, 10, 10])
    assert "--clip-boxes" not in work.run(f"{CONVERT} --clip-boxes -o out").err


def turned(orientation, format_="PNG", size=(16, 8)):
    """A black image with a white object from (2, 1) to (6, 3), and that object's box as a viewer shows it."""
    picture, exif = Image.new("L", size), Image.Exif()
    picture.paste(255, (2, 1, 6, 3))
    exif[0x0112] = orientation
    picture.save(file := io.BytesIO(), format_, exif=exif, quality=100)
    shown = ImageOps.exif_transpose(Image.open(file)).convert("L")
    left, top, right, bottom = shown.point(lambda value: value > 128).getbbox()
    return file.getvalue(), [left, top, right - left, bottom - top], shown.size


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_on_a_turned_image_are_moved_to_the_stored_pixels(work, orientation, format_):
    picture, box, (width, height) = turned(orientation, format_)
    annotate(work, box, picture=picture, width=width, height=height)
    with pytest.raises(tfrtool.Error, match="--boxes-on"):
        converted(work)
    assert converted(work, boxes_on="displayed") == [(2 / 16, 1 / 8, 6 / 16, 3 / 8)]


def test_only_a_size_that_fits_the_stored_image_alone_tells_how_it_was_labelled(work):
    annotate(work, [2, 1, 4, 2], picture=turned(6)[0], width=16, height=8)
    assert converted(work) == [(2 / 16, 1 / 8, 6 / 16, 3 / 8)]
    annotate(work, [2, 1, 4, 2], picture=turned(6, size=(8, 8))[0], width=8, height=8)
    assert "--boxes-on" in work.fails(f"{CONVERT} -o out")
    assert work.lines(f"{CONVERT} --boxes-on stored")[0]["image/object/bbox/xmin"] == [0.25]


def test_no_class_may_have_the_backgrounds_id(work):
    annotate(work, [0, 0, 10, 10], category=0)
    assert "--label-map" in work.fails(f"{CONVERT} -o out")
    work.put("map.pbtxt", "item { id: 0 name: 'cat' }")
    assert "number the classes from 1" in work.fails(f"{CONVERT} --label-map map.pbtxt -o out", code=2)
    work.put("map.pbtxt", "item { id: 0 name: 'background' } item { id: 1 name: 'cat' }")
    assert work.lines(f"{CONVERT} --label-map map.pbtxt")[0]["image/object/class/label"] == [1]


@pytest.mark.parametrize(
    ("second", "message", "kept"), [("b", "b.xml is named like", 1), ("copy", "annotated 2 times", 0)]
)
def test_a_voc_file_may_not_name_another_files_image(work, second, message, kept):
    box = "<object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax></bndbox></object>"
    for name in ("a", "b"):
        work.put(f"photos/{name}.png", image("PNG"))
    for name in ("a", second):
        work.put(f"voc/{name}.xml", f"<annotation><filename>a.png</filename>{box}</annotation>")
    assert "--skip-errors" in (error := work.fails("from-images photos --annotations voc -o out"))
    assert message in error
    assert len(work.lines("from-images photos --annotations voc --skip-errors")) == kept
