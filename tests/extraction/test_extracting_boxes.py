"""`extract --write-annotations` and `--draw-boxes`."""

import io
import json

import pytest
from PIL import Image
from support import CORPUS, TESTDATA, image, needs_corpus

import tfrtool

PICTURE = image("PNG", (640, 480))
ANNOTATE = "extract in --write-annotations coco.json -o out"


def record(*boxes, picture=PICTURE, **classes):
    """A record with boxes that are given as xmin, ymin, xmax and ymax, and with `label` or `text` for their classes."""
    corners = enumerate(("xmin", "ymin", "xmax", "ymax"))
    features = {f"image/object/bbox/{corner}": [box[at] for box in boxes] or float for at, corner in corners}
    return {"image/encoded": picture} | features | {f"image/object/class/{key}": v for key, v in classes.items()}


BOX = (0.25, 0.5, 0.75, 0.75)


def written(work):
    return json.loads((work / "out/coco.json").read_text())


def test_a_coco_file_and_its_images_come_back_as_they_were(work, jobs):
    garden = TESTDATA / "garden"
    work.run("from-images -o in", garden / "images", "--annotations", garden / "coco.json")
    work.run(f"{ANNOTATE} --name-by image/filename -j {jobs}")
    assert written(work) == json.loads((garden / "coco.json").read_text()) | {"info": {}, "licenses": []}
    for entry in written(work)["images"]:
        assert (work / "out" / entry["file_name"]).read_bytes() == (garden / "images" / entry["file_name"]).read_bytes()


def test_annotated_images_keep_their_subfolders_but_stay_in_the_output_folder(work):
    expected = {
        "north/1.png": "north/1.png",
        "south/day/1.png": "south/day/1.png",
        "north/.git/2.png": "north/%2Egit/2.png",
        "north/../../3.png": "north%2F..%2F..%2F3.png",
        "/tmp/4.png": "%2Ftmp%2F4.png",
    }
    work.write("in", [record(BOX, label=[1]) | {"image/filename": name} for name in expected])
    work.run(f"{ANNOTATE} --name-by image/filename")
    assert [entry["file_name"] for entry in written(work)["images"]] == list(expected.values())
    assert set(work.files()) == {"in", "out/coco.json", *(f"out/{name}" for name in expected.values())}


def test_pixels_come_back_without_the_noise_of_float32(work):
    data = tfrtool.read(work.write("in", [record((473.07 / 640, 395.93 / 480, 511.72 / 640, 424.6 / 480), label=[3])]))
    assert tfrtool.extract(data, work / "out", write_annotations="coco.json") == 1
    assert written(work)["annotations"][0]["bbox"] == [473.07, 395.93, 38.65, 28.67]


def test_classes_get_numbers_or_names_where_they_have_none(work):
    work.write("in", [record(BOX, BOX, text=["dog", "cat"]), record(), record(BOX, text=["dog"])])
    work.run(ANNOTATE)
    assert written(work)["categories"] == [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    assert [(box["image_id"], box["category_id"]) for box in written(work)["annotations"]] == [(1, 1), (1, 2), (3, 1)]
    work.write("in", [record(BOX, label=[4])])
    work.put("map.pbtxt", "item { id: 4 name: 'cat' } item { id: 6 name: 'dog' }")
    work.run(f"{ANNOTATE} --schema map.pbtxt")
    assert written(work)["categories"] == [{"id": 4, "name": "cat"}, {"id": 6, "name": "dog"}]


def test_images_get_distinct_ids_and_names_that_lead_to_their_files(work):
    work.write("in", [record(BOX, label=[1]) | {"image/source_id": id_, "name": "a"} for id_ in ("1", "1", "x")])
    assert "get a new id" in work.run(f"{ANNOTATE} --name-by name --folder-by name").err
    images = written(work)["images"]
    assert [entry["id"] for entry in images] == [1, 2, 3]
    assert sorted(f"out/{entry['file_name']}" for entry in images) == [name for name in work.files() if "/a/" in name]


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (record(BOX) | {"image/object/bbox/xmax": [0.5, 0.5]}, "have 1, 1, 2, 1 values"),
        (record((0.0, 0.0, float("nan"), 1.0)), "not a finite number"),
        (record((10.0, 10.0, 50.0, 50.0)), "must be fractions"),
        (record(BOX, BOX, label=[1]), "one class for each box"),
        (record(BOX, picture=b"text"), "is no image"),
        (record(BOX, picture=[PICTURE, PICTURE]), "has 2 values"),
    ],
    ids=["lengths", "nan", "pixels", "labels", "no-image", "two-images"],
)
def test_a_faulty_record_fails_the_job_or_is_skipped(work, faulty, message):
    work.write("in", [record(BOX, label=[1]), faulty, record(BOX, label=[2])])
    error = work.fails(ANNOTATE)
    assert "record 1" in error and message in error
    work.run(f"{ANNOTATE} --skip-errors")
    assert [box["category_id"] for box in written(work)["annotations"]] == [1, 2]


def test_no_boxes_are_left_out(work):
    predicted = {f"guess/{corner}": 0.5 for corner in ("xmin", "ymin", "xmax", "ymax")}
    work.write("in", [record(BOX, label=[1]) | predicted])
    assert "--drop one of the sets" in work.fails(ANNOTATE)
    work.run(f"{ANNOTATE} --drop guess/*")
    assert [box["bbox"] for box in written(work)["annotations"]] == [[160, 240, 320, 120]]
    work.write("in", [{"image/encoded": PICTURE, "bbox": [1, 2, 3, 4]}])
    assert "nothing states the order" in work.fails("extract in --draw-boxes -o drawn")


def test_one_label_may_not_have_two_names(work):
    work.write("in", [record(BOX, label=[1], text=["cat"]), record(BOX, label=[1], text=["dog"])])
    assert "label 1 is 'dog' here but 'cat'" in work.fails(ANNOTATE)


def test_boxes_are_drawn_at_their_corners_and_nowhere_else(work):
    Image.new("RGB", (200, 100)).save(black := io.BytesIO(), "PNG")
    jpeg = image("JPEG")
    work.write("in", [record(BOX, picture=black.getvalue()), record(picture=jpeg), record(BOX, picture=jpeg)])
    work.run("extract in --draw-boxes -o out")
    with Image.open(work / "out/000000.png") as drawn:
        assert drawn.getbbox() == (50, 50, 151, 76)
        assert drawn.getpixel((100, 60)) == (0, 0, 0)
    assert (work / "out/000001.jpg").read_bytes() == jpeg != (work / "out/000002.jpg").read_bytes()
    work.write("in", [record(BOX, picture=black.getvalue(), text=["cat"])])
    tfrtool.extract(tfrtool.read(work / "in"), work / "named", draw_boxes=True)
    with Image.open(work / "named/000000.png") as drawn:
        assert drawn.getbbox()[1] < 45  # The name is above the box.


def test_options_that_cannot_work_are_refused(work):
    work.write("in", [{"image/encoded": PICTURE}])
    assert "--feature" in work.fails("extract in -o out", code=2)
    assert "must end in .json" in work.fails("extract in --write-annotations boxes.xml -o out", code=2)
    assert "no record has a box" in work.fails(ANNOTATE)


@needs_corpus
def test_another_tools_records_keep_their_boxes_through_coco(work):
    original = CORPUS / "anki-cars/test.record"
    work.run("extract --write-annotations coco.json -o out", original)
    work.run("from-images out --annotations out/coco.json -o again")
    select = "cat --select image/object/bbox/*,image/object/class/*,image/encoded"
    assert work.lines(select, "again") == work.lines(select, original)
