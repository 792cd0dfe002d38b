"""`from-images` with COCO and Pascal VOC annotations, and with a flat folder."""

import hashlib
import json

import pytest
from support import example, image

import tfrtool

WIDE, TALL = image("JPEG", (40, 20)), image("PNG", (10, 50))
CONVERT = "from-images photos --annotations"


def coco(**changes):
    document = {
        "images": [
            {"id": 7, "file_name": "a.jpg", "width": 40, "height": 20},
            {"id": 3, "file_name": "b.png", "width": 10, "height": 50},
        ],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 18, "bbox": [10, 5, 20, 10], "area": 150.5, "iscrowd": 1},
            {"id": 2, "image_id": 7, "category_id": 2, "bbox": [0, 2.5, 40, 17.5]},
        ],
        "categories": [{"id": 18, "name": "dog"}, {"id": 2, "name": "vélo"}],
    }
    return json.dumps(document | changes)


def box(**changes):
    return {"annotations": [{"image_id": 7, "category_id": 2, "bbox": [1, 1, 2, 2]} | changes]}


def voc(name, size, *objects):
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{name}</filename>{stated}{''.join(objects)}</annotation>"


def thing(name, corners=(10, 5, 30, 15), more=""):
    bounds = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*corners)
    return f"<object>{more}<name>{name}</name>{bounds}</object>"


def record(name, data, format_, size, source_id, objects):
    """The payload that the Object Detection API's converters write, with its features in sorted order."""
    features = {"encoded": data, "filename": name, "format": format_, "width": size[0], "height": size[1]}
    features |= {"source_id": source_id, "key/sha256": hashlib.sha256(data).hexdigest()}
    features |= {f"object/{key}": values for key, values in objects.items()}
    return example({f"image/{key}": features[key] for key in sorted(features)})


NO_BOXES = {"class/label": int, "class/text": bytes} | {f"bbox/{c}": float for c in ("xmin", "ymin", "xmax", "ymax")}


@pytest.fixture
def work(work):
    work.put("photos/a.jpg", WIDE)
    work.put("photos/b.png", TALL)
    work.put("coco.json", coco())
    return work


def column(work, command, name):
    return [found[f"image/{name}"] for found in work.lines(command)]


def test_coco_gives_the_features_of_the_object_detection_api(work, jobs):
    work.run(f"{CONVERT} coco.json -o out -j {jobs}")
    boxes = {"bbox/xmin": [0.25, 0.0], "bbox/ymin": [0.25, 0.125], "bbox/xmax": [0.75, 1.0], "bbox/ymax": [0.75, 1.0]}
    boxes |= {"class/label": [18, 2], "class/text": ["dog", "vélo"], "area": [150.5, 700.0], "is_crowd": [1, 0]}
    assert work.payloads("out") == [
        record("a.jpg", WIDE, "jpeg", (40, 20), "7", boxes),
        record("b.png", TALL, "png", (10, 50), "3", NO_BOXES | {"area": float, "is_crowd": int}),
    ]


def test_voc_gives_the_features_of_the_object_detection_api(work):
    hand = thing("hand", (1, 1, 2, 2)).replace("object>", "part>")
    details = f"{hand}<pose>Left</pose><difficult>1</difficult><truncated>0</truncated>"
    work.put("photos/a.xml", voc("a.jpg", (40, 20), thing("person", more=details), thing("cat", (0, 2.5, 40, 20))))
    work.put("photos/b.xml", voc("b.png", (10, 50)))
    assert "1 cat, 2 person" in work.run(f"{CONVERT} photos -o out").err
    boxes = {"bbox/xmin": [0.25, 0.0], "bbox/ymin": [0.25, 0.125], "bbox/xmax": [0.75, 1.0], "bbox/ymax": [0.75, 1.0]}
    boxes |= {"class/label": [2, 1], "class/text": ["person", "cat"], "view": ["Left", "Unspecified"]}
    assert work.payloads("out") == [
        record("a.jpg", WIDE, "jpeg", (40, 20), "a.jpg", boxes | {"difficult": [1, 0], "truncated": [0, 0]}),
        record("b.png", TALL, "png", (10, 50), "b.png", NO_BOXES | {"difficult": int, "truncated": int, "view": bytes}),
    ]


def test_a_label_map_numbers_the_classes_by_name_or_display_name(work):
    work.put("map.pbtxt", "item { id: 5 name: '/m/1' display_name: 'dog' }\nitem { id: 9 name: 'vélo' }")
    assert column(work, f"{CONVERT} coco.json --label-map map.pbtxt", "object/class/label") == [[5, 9], []]
    data = tfrtool.from_images(work / "photos", annotations=work / "coco.json", label_map=work / "map.pbtxt")
    assert [list(found["image/object/class/label"]) for found in data] == [[5, 9], []]
    work.put("voc/a.xml", voc("a.jpg", (40, 20), thing("Dog")))
    assert "a.xml: the class 'Dog' is not in map.pbtxt" in work.fails(f"{CONVERT} voc --label-map map.pbtxt -o out")
    assert "needs classes" in work.fails("from-images photos --label-map map.pbtxt", code=2)
    work.put("map.pbtxt", "item { id: 1 name: 'dog' } item { id: 2 name: 'dog' }")
    assert "both the id 1 and the id 2" in work.fails(f"{CONVERT} coco.json --label-map map.pbtxt", code=2)


def test_a_missing_image_is_an_error_unless_errors_are_skipped(work):
    (work / "photos/a.jpg").unlink()
    assert "coco.json names the image a.jpg, which is not in photos" in work.fails(f"{CONVERT} coco.json -o out")
    assert "a.jpg" in work.run(f"{CONVERT} coco.json --skip-errors -o out").err
    assert column(work, "cat out", "source_id") == [["3"]]
    work.put("photos/train/a.jpg", WIDE)
    assert "there is photos/train/a.jpg" in work.fails(f"{CONVERT} coco.json -o out")
    work.put("voc/b.xml", voc("IMG_1.png", (10, 50)))
    assert "renamed to photos/b.png" in work.fails(f"{CONVERT} voc -o out")


def test_a_folder_with_none_of_the_images_is_an_error_even_if_errors_are_skipped(work):
    work.put("other/c.jpg", WIDE)
    message = work.fails("from-images other --annotations coco.json --skip-errors -o out")
    assert "name the folder that holds the images" in message
    assert "out" not in work.files()


def test_an_image_outside_the_folder_is_not_read(work):
    work.put("private.jpg", WIDE)
    work.put("coco.json", coco(images=[{"id": 7, "file_name": "../private.jpg"}]))
    assert "which is not in photos" in work.fails(f"{CONVERT} coco.json -o out")


def test_a_wrong_stated_size_is_an_error(work):
    work.put("voc/b.xml", voc("b.png", (10, 51)))
    assert "photos/b.png is 10x50, but voc/b.xml says 10x51" in work.fails(f"{CONVERT} voc -o out")
    work.put("photos/a.jpg", image("JPEG", (20, 40)))
    assert "a.jpg is 20x40, but coco.json says 40x20" in work.fails(f"{CONVERT} coco.json -o out")
    assert column(work, f"{CONVERT} coco.json --skip-errors", "filename") == [["b.png"]]


@pytest.mark.parametrize("name", ["a", "a.png", r"C:\photos\a.jpg", ""])
def test_voc_finds_an_image_as_labelling_tools_name_it(work, name):
    work.put("voc/a.xml", voc(name, (40, 20), thing("cat")))
    assert column(work, f"{CONVERT} voc", "filename") == [["a.jpg"]]


def test_coco_as_people_save_it_gives_the_same_records(work):
    work.put("saved.json", coco().replace('"dog"', '" dog "').replace(": 7", ': "7"').encode("utf-16"))
    assert work.lines(f"{CONVERT} saved.json") == work.lines(f"{CONVERT} coco.json")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("x.json", coco()[:-5], "x.json is not valid JSON"),
        ("x.json", "[]", "x.json lists no images"),
        ("x.json", coco(**box(image_id=8)), "annotations[0]: no image has the id 8"),
        ("x.json", coco(**box(category_id=1)), "annotations[0]: no category has the id 1"),
        ("x.json", coco(**box(bbox=[1, 2, 3])), "bbox must be [x, y, width, height]"),
        ("x.json", coco(**box(bbox=[1, 2, 3, float("nan")])), "a value of bbox can't be nan"),
        ("x.json", coco(images=[{"id": 7, "file_name": n} for n in "ab"]), "both 'a' and 'b' have the id 7"),
        ("x.xml", "<annotation>", "x.xml can't be read as XML"),
        ("x.xml", "<annotations/>", "x.xml is not Pascal VOC"),
        ("x.xml", voc("a.jpg", (40, 20), thing("cat", (1, "", 2, 2))), "<ymin> in the <bndbox> of 'cat' is missing"),
    ],
    ids=lambda value: value[:12],
)
def test_a_faulty_annotation_is_named(work, name, text, message):
    with pytest.raises(tfrtool.Error) as raised:
        tfrtool.from_images(work / "photos", annotations=work.put(name, text)).count()
    assert message in str(raised.value)


def test_annotations_without_any_box_give_a_warning(work):
    work.put("coco.json", coco(annotations=[]))
    assert "no image has a box" in work.run(f"{CONVERT} coco.json -o out").err


def test_the_output_may_not_replace_an_annotation_file(work):
    assert "coco.json is an input" in work.fails(f"{CONVERT} coco.json -o coco.json", code=2)
    assert (work / "coco.json").read_text() == coco()


def test_a_flat_folder_gives_images_without_classes(work):
    assert work.lines("from-images photos --drop image/encoded --unwrap") == [
        {"image/filename": "a.jpg", "image/format": "jpeg", "image/height": 20, "image/width": 40},
        {"image/filename": "b.png", "image/format": "png", "image/height": 50, "image/width": 10},
    ]
