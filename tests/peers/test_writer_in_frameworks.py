"""`Writer` stands in for TensorFlow's writer, and takes the arrays of other libraries."""

import numpy as np
import pytest
from support import needs_module

import tfrtool

SCRIPT = """
writer = tf.io.TFRecordWriter(path, options)
for number in range(3):
    feature = {"n": tf.train.Feature(int64_list=tf.train.Int64List(value=[number]))}
    writer.write(tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString())
    writer.flush()
writer.write(tf.io.serialize_tensor(tf.zeros(2)).numpy())
writer.write(bytearray(b"last"))
writer.write("café")
writer.close()
writer.close()
"""


@needs_module("tensorflow")
@pytest.mark.xdist_group("tensorflow")
def test_a_script_with_one_changed_line_writes_what_tensorflow_does(tmp_path):
    import tensorflow as tf

    cases = [(None, ""), ("", ""), ("GZIP", "GZIP"), ("ZLIB", "ZLIB"), (tf.io.TFRecordOptions(), "")]
    cases += [(tf.io.TFRecordOptions("GZIP", compression_level=9, mem_level=9), "GZIP")]
    cases += [(tf.io.TFRecordOptions(tf.compat.v1.io.TFRecordCompressionType.ZLIB), "ZLIB")]
    for number, (options, compression) in enumerate(cases):
        found = []
        for writer in ("tf.io.TFRecordWriter", "tfrtool.Writer"):
            path = str(tmp_path / f"{writer[:3]}{number}.record")
            names = {"tf": tf, "tfrtool": tfrtool, "path": path, "options": options}
            exec(SCRIPT.replace("tf.io.TFRecordWriter", writer), names)
            found.append(list(tf.data.TFRecordDataset(path, compression).as_numpy_iterator()))
        assert len(found[0]) == 6 and found[1] == found[0]


@needs_module("tensorflow")
@pytest.mark.xdist_group("tensorflow")
def test_messages_and_tensorflow_tensors(tmp_path):
    import tensorflow as tf

    example, sequence, path = tf.train.Example(), tf.train.SequenceExample(), str(tmp_path / "x")
    example.features.feature["n"].int64_list.value.append(7)
    sequence.feature_lists.feature_list["s"].feature.add().float_list.value.append(0.5)
    with tfrtool.Writer(path, compression="GZIP") as writer:
        writer.write(example)
        writer.write(sequence)
        writer.write(tf.constant(b"raw\0"))
        writer.write({"b": tf.constant(b"a\0"), "m": tf.eye(2), "v": tf.Variable([1, 2]), "l": [tf.constant(3)]})
    first, second, third, fourth = tf.data.TFRecordDataset(path, "GZIP").as_numpy_iterator()
    assert (example.FromString(first), sequence.FromString(second), third) == (example, sequence, b"raw\0")
    features = example.FromString(fourth).features.feature
    assert features["b"].bytes_list.value == [b"a\0"] and features["m"].float_list.value == [1, 0, 0, 1]
    assert features["v"].int64_list.value == [1, 2] and features["l"].int64_list.value == [3]


def check_written(path, value):
    """Write a value that holds the matrix [[1, 2], [3, 4]], with and without a spec."""
    for spec in (None, {"x": tfrtool.Feature("float32", [2, 2])}):
        with tfrtool.Writer(path, spec=spec) as writer:
            writer.write({"x": value})
        assert list(tfrtool.read(path)) == [{"x": [1.0, 2.0, 3.0, 4.0]}]


@needs_module("torch")
@pytest.mark.xdist_group("torch")
def test_torch_tensors(tmp_path):
    import torch

    for options in ({}, {"requires_grad": True}, {"dtype": torch.bfloat16}):
        check_written(tmp_path / "x", torch.tensor([[1.0, 2], [3, 4]], **options))


@needs_module("jax")
@pytest.mark.xdist_group("jax")
def test_jax_arrays(tmp_path):
    import jax.numpy as jnp

    for dtype in (jnp.float32, jnp.bfloat16):
        check_written(tmp_path / "x", jnp.array([[1, 2], [3, 4]], dtype))


@needs_module("pandas")
def test_pandas(tmp_path):
    import pandas as pd

    check_written(tmp_path / "x", pd.Series([1.0, 2, 3, 4], index=[9, 8, 7, 6]))
    check_written(tmp_path / "x", pd.DataFrame([[1.0, 2], [3, 4]]))


@pytest.mark.parametrize(("mode", "pixel"), [("RGB", [255, 0, 0]), ("P", [255, 0, 0]), ("L", [76])])
def test_pil_images_with_an_image_spec(tmp_path, mode, pixel):
    from PIL import Image

    image = Image.new("RGB", (3, 2), "red").convert(mode)
    spec = {"x": tfrtool.Feature("uint8", [None, None, len(pixel)], encoding="image")}
    with tfrtool.Writer(tmp_path / "x", spec=spec) as writer:
        writer.write({"x": image})
    assert np.array_equal(next(tfrtool.read(tmp_path / "x").numpy())["x"], [[pixel] * 3] * 2)
