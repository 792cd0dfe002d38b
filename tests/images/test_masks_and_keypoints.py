"""COCO's masks and keypoints, into records and out again. pycocotools gives the expected pixels."""

import io
import json
import sys
import warnings

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import image, needs_module

import tfrtool

with_pycocotools = needs_module("pycocotools")
CONVERT = "from-images photos --annotations coco.json -o out"
POLYGONS = [[2, 2, 12.5, 3, 7, 15], [20, 1, 30, 1, 30, 9, 20, 9]]
RUNS = {"size": [20, 40], "counts": [45, 10, 10, 3, 500, 200, 32]}
CATEGORIES = [
    {"id": 1, "name": "person", "keypoints": ["nose", "hand", "foot"]},
    {"id": 2, "name": "ball"},
    {"id": 3, "name": "bat", "keypoints": ["tip"]},
]


def annotate(work, *objects):
    images = [{"id": 7, "file_name": "a.jpg", "width": 40, "height": 20}, {"id": 8, "file_name": "empty.png"}]
    usual = {"image_id": 7, "category_id": 2, "bbox": [1, 1, 30, 15]}
    annotations = [usual | {"id": number} | found for number, found in enumerate(objects, 1)]
    work.put("coco.json", json.dumps({"images": images, "annotations": annotations, "categories": CATEGORIES}))


def imported(work, **options):
    return tfrtool.from_images(work / "photos", annotations=work / "coco.json", **options)


def masks_in(path):
    from pycocotools.coco import COCO

    coco = COCO(path)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return [coco.annToMask(found).tolist() for found in coco.anns.values() if "segmentation" in found]


def compressed_noise():
    from pycocotools import mask

    noise = np.random.default_rng(1).random((20, 40)) < np.linspace(0, 0.5, 40) ** 2
    return {"size": [20, 40], "counts": mask.encode(np.asfortranarray(noise, np.uint8))["counts"].decode()}


@pytest.fixture
def work(work):
    work.put("photos/a.jpg", image("JPEG", (40, 20)))
    work.put("photos/empty.png", image("PNG"))
    return work


@pytest.fixture
def mixed(work):
    annotate(
        work,
        {"segmentation": POLYGONS, "category_id": 1, "keypoints": [10, 5, 2, 0, 0, 0, 30.25, 15, 1]},
        {"segmentation": RUNS, "iscrowd": 1},
        {"segmentation": compressed_noise(), "category_id": 3, "keypoints": [4, 2, 2]},
        {"category_id": 1},
    )
    return work


@with_pycocotools
def test_masks_and_keypoints_get_the_names_and_layout_of_the_object_detection_api(mixed):
    expected = [*masks_in(mixed / "coco.json"), [[0] * 40] * 20]
    stored = next(iter(imported(mixed)))
    assert [np.array(Image.open(io.BytesIO(file))).tolist() for file in stored["image/object/mask"]] == expected
    imported(mixed).write(mixed / "out.tfrecord")
    first, empty = tfrtool.read(mixed / "out.tfrecord").numpy()
    assert first["image/object/mask"][..., 0].tolist() == expected
    points = {name: first[f"image/object/keypoint/{name}"] for name in ("x", "y", "visibility", "num", "text")}
    assert points["x"] * 40 == pytest.approx(np.array([[10, 0, 30.25], [0, 0, 0], [4, 0, 0], [0, 0, 0]]))
    assert points["y"] * 20 == pytest.approx(np.array([[5, 0, 15], [0, 0, 0], [2, 0, 0], [0, 0, 0]]))
    assert points["visibility"].tolist() == [[2, 0, 1], [0, 0, 0], [2, 0, 0], [0, 0, 0]]
    assert points["num"].tolist() == [2, 0, 1, 0]
    assert points["text"][:3].tolist() == [[b"nose", b"hand", b"foot"], [b""] * 3, [b"tip", b"", b""]]
    assert len(empty["image/object/mask"]) == 0 and empty["image/object/keypoint/x"].shape == (0, 3)


@with_pycocotools
def test_extract_gives_them_back(mixed):
    tfrtool.extract(imported(mixed), mixed / "copy", write_annotations="coco.json")
    assert masks_in(mixed / "copy/coco.json") == [*masks_in(mixed / "coco.json"), [[0] * 40] * 20]
    copy = json.loads((mixed / "copy/coco.json").read_text())
    assert [
        (found.get("keypoints"), found.get("num_keypoints"), found["iscrowd"]) for found in copy["annotations"]
    ] == [([10, 5, 2, 0, 0, 0, 30.25, 15, 1], 2, 0), (None, None, 1), ([4, 2, 2], 1, 0), ([0] * 9, 0, 0)]
    assert [found.get("keypoints") for found in copy["categories"]] == [found.get("keypoints") for found in CATEGORIES]


@with_pycocotools
def test_they_leave_with_their_boxes(work):
    annotate(
        work,
        {"segmentation": POLYGONS, "bbox": [50, 1, 5, 5], "category_id": 3, "keypoints": [1, 1, 1]},
        {"segmentation": compressed_noise()},
        {"segmentation": RUNS, "bbox": [30, 1, 50, 5], "category_id": 3, "keypoints": [20, 10, 2]},
    )
    bats = imported(work, clip_boxes=True).keep_items("image/object", '`image/object/class/text` == "bat"')
    record = next(bats.numpy())
    assert record["image/object/mask"][..., 0].tolist() == masks_in(work / "coco.json")[2:]
    assert record["image/object/keypoint/x"].tolist() == [[0.5, 0, 0]]


@with_pycocotools
@pytest.mark.parametrize("orientation", range(2, 9))
def test_they_turn_with_an_exif_tag(work, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (20, 40) if orientation > 4 else (40, 20)).save(work / "photos/a.jpg", exif=exif)
    one_pixel = {"size": [20, 40], "counts": [20 * 5 + 3, 1, 696]}
    annotate(work, {"segmentation": one_pixel, "category_id": 1, "keypoints": [5.5, 3.5, 2, 0, 0, 0, 0, 0, 0]})
    record = next(imported(work, boxes_on="displayed").numpy())
    stored = Image.fromarray(record["image/object/mask"][0, :, :, 0])
    x, y = record["image/object/keypoint/x"][0], record["image/object/keypoint/y"][0]
    assert stored.getpixel((int(x[0] * stored.width), int(y[0] * stored.height))) == 1
    assert x[1] == y[1] == 0
    stored.getexif()[0x0112] = orientation
    assert np.argwhere(ImageOps.exif_transpose(stored)).tolist() == [[3, 5]]


@with_pycocotools
@pytest.mark.parametrize(
    ("segmentation", "problem"),
    [
        (RUNS | {"size": [40, 20]}, r"has the size \[40, 20\]"),
        (RUNS | {"size": [10**9, 10**9]}, "has the size"),
        (RUNS | {"counts": [5, 5]}, "add up to 10 pixels"),
        (RUNS | {"counts": [900, -100]}, "damaged"),
        (RUNS | {"counts": [2**32, 800]}, "damaged"),
        (RUNS | {"counts": [10**400]}, "finite numbers"),
        (RUNS | {"counts": "55"}, "add up to 10 pixels"),
        (RUNS | {"counts": "5o"}, "damaged"),
        (RUNS | {"counts": "o" * 50 + "0"}, "damaged"),
        ({"size": [20, 40]}, "finite numbers"),
        ([[0, 0, 1e12, 0, 5, 5]], "far outside"),
        ([[0, 0, float("nan"), 0, 5, 5]], "finite numbers"),
        ([[0, 0, 9e5, 9e5] * 1000], "outline"),
        ([[0, 0, 5, 0, 5]], "odd count"),
        ("mask.png", "polygons or an RLE"),
    ],
)
def test_a_damaged_mask_is_an_error_that_names_its_annotation(work, segmentation, problem):
    annotate(work, {}, {"segmentation": segmentation})
    with pytest.raises(tfrtool.Error, match=rf"coco.json: annotations\[1\]: the segmentation .*{problem}"):
        list(imported(work))


@with_pycocotools
def test_a_polygon_of_two_points_is_not_taken_for_a_box(work):
    annotate(work, {"segmentation": [[1, 1, 20, 10]]})
    assert not next(imported(work).numpy())["image/object/mask"].any()


@with_pycocotools
def test_numbers_may_be_text_and_one_polygon_needs_no_list_around_it(work):
    annotate(work, {"segmentation": POLYGONS[:1], "category_id": 3, "keypoints": [4, 2, 2]})
    expected = list(imported(work))
    annotate(work, {"segmentation": list(map(str, POLYGONS[0])), "category_id": 3, "keypoints": ["4", "2", "2"]})
    assert list(imported(work)) == expected


@with_pycocotools
def test_an_image_with_a_damaged_mask_can_be_skipped(work):
    annotate(work, {"segmentation": RUNS | {"counts": [1]}})
    work.fails(CONVERT)
    work.run(CONVERT, "--skip-errors")
    assert [record["image/filename"] for record in tfrtool.read(work / "out")] == [[b"empty.png"]]


@pytest.mark.parametrize("keypoints", [[1, 2], [1, 2, 2], [1, 2, 0.5] * 3, [1, None, 2] * 3, [10**400, 1, 2] * 3])
def test_keypoints_that_do_not_fit_their_category_are_an_error(work, keypoints):
    annotate(work, {"category_id": 1, "keypoints": keypoints})
    with pytest.raises(tfrtool.Error, match=r"annotations\[0\]: .*keypoint"):
        list(imported(work))


def test_only_masks_need_pycocotools(work, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    annotate(work, {"segmentation": [], "category_id": 3, "keypoints": [1, 1, 2]}, {"segmentation": [[]]})
    assert tfrtool.extract(imported(work), work / "copy", write_annotations="coco.json") == 2
    annotate(work, {"segmentation": POLYGONS, "keypoints": "damaged"})
    assert not [name for name in next(iter(imported(work, boxes_only=True))) if "mask" in name or "keypoint" in name]
    annotate(work, {"segmentation": POLYGONS})
    with pytest.raises(tfrtool.UsageError, match=r"pip install .*pycocotools.*--boxes-only"):
        list(imported(work))


def record_with(**features):
    box = {"bbox/xmin": [0.0], "bbox/ymin": [0.0], "bbox/xmax": [1.0], "bbox/ymax": [1.0], "class/label": [1]}
    return {"image/encoded": image("PNG", (3, 2))} | {f"image/object/{k}": v for k, v in (box | features).items()}


def test_extract_skips_no_record_for_lack_of_pycocotools(work, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    data = tfrtool.read(work.write("in", [record_with(mask=[image("PNG", (3, 2))])]), skip_errors=True)
    with pytest.raises(tfrtool.UsageError, match=r"^masks need pycocotools.*--drop"):
        tfrtool.extract(data, work / "copy", write_annotations="coco.json")


@with_pycocotools
def test_extract_takes_masks_of_numbers_and_keypoints_without_visibility(work):
    points = {"keypoint/x": [1.0, float("nan")], "keypoint/y": [0.5, float("nan")]}
    data = tfrtool.read(work.write("in", [record_with(mask=[0.0, 1.0, 1.0, 0.0, 0.0, 1.0], **points)]))
    tfrtool.extract(data, work / "copy", write_annotations="coco.json")
    assert masks_in(work / "copy/coco.json") == [[[0, 1, 1], [0, 0, 1]]]
    assert json.loads((work / "copy/coco.json").read_text())["annotations"][0]["keypoints"] == [3, 1, 2, 0, 0, 0]


@pytest.mark.parametrize(
    ("features", "problem"),
    [
        ({"mask": [image("PNG", (2, 3))]}, r"has the shape \(3, 2\), not \(2, 3\)"),
        ({"mask": [b"junk"]}, "not an image"),
        ({"mask": [b"a", b"b"]}, "one mask for each"),
        ({"keypoint/x": [0.5, 0.5], "keypoint/y": [0.5]}, "keypoint/y"),
    ],
)
def test_extract_refuses_those_that_do_not_fit_the_boxes(work, features, problem):
    data = tfrtool.read(work.write("in", [record_with(**features)]))
    with pytest.raises(tfrtool.DataError, match=problem):
        tfrtool.extract(data, work / "copy", write_annotations="coco.json")
