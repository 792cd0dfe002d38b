"""Writes the folder `garden`: four drawn pictures, with their boxes both as COCO JSON and as Pascal VOC XML."""

import json
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image, ImageDraw

GARDEN = Path(__file__).parent / "garden"
WIDTH, HEIGHT = 320, 200
CLASSES = {"bird": (16, "#3b6fd4"), "cat": (17, "#d98a2b"), "dog": (18, "#6b4a32")}  # COCO's id, and a colour.
PICTURES = {  # Each object's class, left, top, right and bottom.
    "lawn.png": [("cat", 32, 100, 160, 180), ("bird", 240, 20, 280, 50)],
    "path.png": [("dog", 160, 80, 304, 190), ("cat", 16, 120, 96, 180)],
    "pond.png": [],
    "tree.png": [("bird", 80, 40, 128, 70)],
}


def draw(name, objects):
    image = Image.new("RGB", (WIDTH, HEIGHT), "#cfe8c0")
    for class_name, *corners in objects:
        ImageDraw.Draw(image).ellipse(corners, fill=CLASSES[class_name][1])
    image.save(GARDEN / "images" / name, optimize=True)


def add_elements(parent, **texts):
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)


def write_voc(name, objects):
    root = ElementTree.Element("annotation")
    add_elements(root, filename=name)
    add_elements(ElementTree.SubElement(root, "size"), width=WIDTH, height=HEIGHT, depth=3)
    for class_name, left, top, right, bottom in objects:
        element = ElementTree.SubElement(root, "object")
        add_elements(element, name=class_name, pose="Unspecified", truncated=0, difficult=0)
        add_elements(ElementTree.SubElement(element, "bndbox"), xmin=left, ymin=top, xmax=right, ymax=bottom)
    ElementTree.indent(root)
    (GARDEN / "voc" / name).with_suffix(".xml").write_text(ElementTree.tostring(root, "unicode") + "\n")


def add_shapes(annotation):
    """Give an object a diamond for a mask, with a visible keypoint at its left end and a hidden one at its right."""
    left, top, width, height = annotation["bbox"]
    x, y = left + width // 2, top + height // 2
    annotation["segmentation"] = [[left, y, x, top, left + width, y, x, top + height]]
    annotation["keypoints"] = [left, y, 2, left + width, y, 1]


def write_coco():
    images, annotations = [], []
    for image_id, (name, objects) in enumerate(PICTURES.items(), 1):
        images.append({"id": image_id, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for class_name, left, top, right, bottom in objects:
            width, height = right - left, bottom - top
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": CLASSES[class_name][0]}
            annotations.append(ids | {"bbox": [left, top, width, height], "area": width * height, "iscrowd": 0})
    categories = [{"id": id_, "name": name} for name, (id_, _) in CLASSES.items()]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (GARDEN / "coco.json").write_text(json.dumps(document, indent=1) + "\n")
    for annotation in annotations:
        add_shapes(annotation)
    for category in categories:
        category["keypoints"] = ["head", "tail"]
    (GARDEN / "shapes.json").write_text(json.dumps(document) + "\n")


for folder in ("images", "voc"):
    (GARDEN / folder).mkdir(parents=True, exist_ok=True)
for name, objects in PICTURES.items():
    draw(name, objects)
    write_voc(name, objects)
write_coco()
