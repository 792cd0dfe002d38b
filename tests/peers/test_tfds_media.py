"""Our grey images are TensorFlow's, and TFDS loads the optional and oddly shaped features that `to-tfds` describes."""

import io
import json
import warnings
from functools import reduce
from operator import getitem

import image_files
import numpy as np
import pytest
from PIL import Image
from support import frame, needs_module

import tfrtool
from tfrtool.formats.tfds.survey import MAX_NESTING
from tfrtool.types.codecs import decode_item
from tfrtool.types.feature_type import FeatureType

pytestmark = [needs_module("tensorflow_datasets"), pytest.mark.xdist_group("tensorflow")]


def loaded(folder):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(folder)
    return builder.info.features, list(tfds.as_numpy(builder.as_dataset(split="train")))


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA"])
def test_a_png_as_one_channel_is_within_rounding_of_tensorflows(mode):
    import tensorflow as tf

    data = image_files.saved("PNG", mode)
    ours = decode_item(data, FeatureType("uint8", (None, None, 1), "image"))
    np.testing.assert_allclose(ours.astype(int), tf.io.decode_png(data, channels=1), atol=1)


def test_optional_images_and_labels_keep_their_types(work):
    rules = {
        "photo": {"dtype": "uint8", "encoding": "image", "shape": [None, None, 3], "required": False},
        "label": {"kind": "int64", "length": [1, 1], "classes": ["a", "b"], "required": False},
        "pair": {"kind": "int64", "shape": [2], "classes": ["c", "d"]},
    }
    schema = work.put("s.json", json.dumps({"version": 2, "features": rules}))
    path = work.write("in", [{"photo": image_files.saved("PNG"), "label": 1, "pair": [0, 1]}, {"pair": [1, 1]}])
    with pytest.warns(tfrtool.DataWarning, match="a list of one item or none"):
        tfrtool.to_tfds({"train": tfrtool.read(path, schema=schema)}, work / "out")
    features, (full, bare) = loaded(work / "out")
    assert (features["label"].names, features["pair"].names) == (["a", "b"], ["c", "d"])
    assert np.array_equal(full["photo"], [np.asarray(image_files.picture())]) and full["label"].tolist() == [1]
    assert len(bare["photo"]) == len(bare["label"]) == 0


@pytest.mark.parametrize("container", ["tfrecord", "array-record"])
def test_any_feature_may_be_missing(work, container):
    import tensorflow_datasets as tfds

    rules = {
        dtype: {"dtype": dtype, "shape": []} for dtype in ("bool", "uint8", "uint64", "float16", "bfloat16", "float64")
    }
    record = {dtype: 1.0 if "float" in dtype else 1 for dtype in rules}
    rules["rows"], record["rows"] = {"dtype": "int32", "shape": [2, None]}, [1, 1]
    rules["boxes"], record["boxes"] = {"dtype": "float32", "shape": [None, 4], "box_format": "REL_YXYX"}, [1.0] * 4
    rules["labels"], record["labels"] = {"dtype": "int64", "shape": [None], "classes": ["a", "b"]}, [1]
    rules["raw"], record["raw"] = {"dtype": "uint32", "shape": [1], "encoding": "raw"}, b"\1\0\0\0"
    features = {name: rule | {"required": False} for name, rule in rules.items()}
    schema = work.put("s.json", json.dumps({"version": 2, "features": features}))
    data = tfrtool.read(work.write("in", [record, {}]), schema=schema)
    with warnings.catch_warnings(action="ignore", category=tfrtool.DataWarning):
        tfrtool.to_tfds({"train": data}, work / "out", container=container)
    builder = tfds.builder_from_directory(work / "out")
    assert isinstance(builder.info.features["boxes"].feature, tfds.features.BBoxFeature)
    full, bare = builder.as_dataset(split="train") if container == "tfrecord" else builder.as_data_source("train")
    for name in rules:
        assert set(np.asarray(full[name]).ravel().tolist()) == {1}, name
        assert 1 not in np.asarray(bare[name]).ravel().tolist(), name


def test_an_unknown_size_after_the_first_is_kept(work):
    from tensorflow_datasets import features as f

    rows, value = f.Sequence(f.Tensor(shape=(None,), dtype=np.int64), length=2), [[1, 2, 3], [4, 5, 6]]
    features = f.FeaturesDict({"x": f.Tensor(shape=(2, None), dtype=np.int64), "y": rows})
    work.put("in/data.tfrecord", frame(features.serialize_example({"x": np.array(value), "y": np.array(value)})))
    features.save_config(work / "in")
    tfrtool.to_tfds({"train": tfrtool.read(work / "in/data.tfrecord")}, work / "out")
    assert {name: array.tolist() for name, array in loaded(work / "out")[1][0].items()} == {"x": value, "y": value}


@pytest.mark.parametrize("container", ["tfrecord", "array-record"])
def test_images_and_numbers_at_the_edges_load_as_they_are_typed(work, container):
    import tensorflow_datasets as tfds

    images = {
        "jpeg": ("JPEG", "RGB", 4),
        "bmp": ("BMP", "RGB", 1),
        "palette": ("PNG", "P", 3),
        "png": ("PNG", "RGB", 4),
    }
    record = {name: image_files.saved(format_, mode) for name, (format_, mode, _) in images.items()}
    rules = {
        name: {"dtype": "uint8", "encoding": "image", "shape": [None, None, n]} for name, (*_, n) in images.items()
    }
    rules["large"] = {"dtype": "uint64", "shape": [2]}
    rules["lacking"] = {"dtype": "uint8", "encoding": "image", "shape": [2, 2, 3], "repeated": True}
    deepest = "a/" * MAX_NESTING + "b"
    schema = work.put("s.json", json.dumps({"version": 2, "features": rules}))
    data = tfrtool.read(work.write("in", [record | {"large": [-1, 1], deepest: 7}]), schema=schema)
    tfrtool.to_tfds({"train": data}, work / "out", container=container)
    builder = tfds.builder_from_directory(work / "out")
    (found,) = builder.as_dataset(split="train") if container == "tfrecord" else builder.as_data_source("train")
    for name, (_, _, channels) in images.items():
        pixels = Image.open(io.BytesIO(record[name])).convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
        np.testing.assert_array_equal(found[name], np.atleast_3d(pixels), name)
    assert np.asarray(found["large"]).tolist() == [2**64 - 1, 1] and len(found["lacking"]) == 0
    assert reduce(getitem, deepest.split("/"), found) == 7


def test_a_blank_class_name_and_a_message_stored_as_text_are_read(work):
    from tensorflow_datasets import features as f

    (work / "in").mkdir()
    f.FeaturesDict({"label": f.ClassLabel(names=["cat", "", "dog"])}).save_config(work / "in")
    tree = json.loads((work / "in/features.json").read_text())
    tree = {
        "type": tree["pythonClassName"],
        "proto_cls": "tensorflow_datasets.FeaturesDict",
        "content": json.dumps(tree["featuresDict"]),
    }
    assert f.FeatureConnector.from_json(tree)["label"].num_classes == 3
    work.put("in/features.json", json.dumps(tree))
    data = tfrtool.read(work.write("in/data.tfrecord", [{"label": 2}]))
    assert data.types()["label"].classes == ("cat", None, "dog")
    tfrtool.to_tfds({"train": data}, work / "out")
    assert loaded(work / "out")[0]["label"].names == ["cat", "1", "dog"]
