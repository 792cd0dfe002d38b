"""What `.numpy()` decodes by a folder's types equals what TensorFlow Datasets decodes, in dtype, shape and content."""

import json
import pickle

import numpy as np
import pytest
from support import needs_module

import tfrtool

pytestmark = [needs_module("tensorflow_datasets"), pytest.mark.xdist_group("tensorflow")]


@pytest.fixture(scope="session")
def made(make_tfds):
    return make_tfds()


def flat(value, prefix=""):
    """TFDS's nested dicts with our flat names. The steps of an episode are stacked."""
    if isinstance(value, dict):
        return {name: leaf for key, child in value.items() for name, leaf in flat(child, f"{prefix}{key}/").items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        steps = [flat(step, prefix) for step in value]
        return {
            name: np.array([step[name] for step in steps], object if isinstance(first, bytes) else None)
            for name, first in steps[0].items()
        }
    return {prefix.removesuffix("/"): value}


@pytest.mark.parametrize("container", ["tfrecord", "array_record"])
@pytest.mark.parametrize("name", ["detection", "tensors", "audio", "ragged", "optional", "rlds"])
def test_values_equal_those_of_tfds(made, name, container):
    truth = [flat(record) for record in pickle.loads((made / "truth" / f"{name}-train.pkl").read_bytes())]
    found = list(tfrtool.read(f"{made / container / name}:train").numpy())
    for ours, theirs in zip(*(sorted(records, key=lambda r: r["id"]) for records in (found, truth)), strict=True):
        assert ours.keys() == theirs.keys()
        for key, expected in theirs.items():
            if not isinstance(expected, np.ndarray | np.generic):  # TFDS gives optional values as plain Python.
                assert ours[key] == expected, key
            else:
                np.testing.assert_array_equal(ours[key], expected, err_msg=key, strict=True)


def test_extracted_annotations_have_the_boxes_that_tfds_reads(work, made):
    data = tfrtool.read(f"{made / 'tfrecord/detection'}:train")
    tfrtool.extract(data, work / "out", feature="image", write_annotations="coco.json")
    coco = json.loads((work / "out/coco.json").read_text())
    assert coco["categories"] == [{"id": 0, "name": "wheel"}, {"id": 1, "name": "door"}]
    expected = []
    for record in pickle.loads((made / "truth/detection-train.pkl").read_bytes()):
        (height, width, _), objects = record["image"].shape, record["objects"]
        for (top, left, bottom, right), label in zip(objects["bbox"], objects["label"], strict=True):
            expected.append([label, left * width, top * height, (right - left) * width, (bottom - top) * height])
    found = [[box["category_id"], *box["bbox"]] for box in coco["annotations"]]
    np.testing.assert_allclose(found, expected, atol=1e-4)
