"""The ways to read arrays agree: `numpy` and `open`, and a schema file as `spec` and as `schema`."""


import numpy as np
import pytest

import tfrtool
from tfrtool import Feature
from tfrtool.types import tensors


def test_open_gives_untyped_tensors_decoded_and_leaves_lookalikes(work):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    lookalikes = [b"\x08\x01\x12\x00", b"\x08\x01\x12\x00\x2a\x04\0\0\0\0\xf8\x07\x01"]  # No value; an unknown field.
    work.write("in", [{"t": tensors.serialize(array), "other": value} for value in lookalikes])
    source = tfrtool.open(work / "in")
    assert (source[0]["t"].dtype, source[0]["t"].tolist()) == (np.float32, array.tolist())
    assert [record["other"].tolist() for record in source] == [[value] for value in lookalikes]
    assert source.batch([0, 1])["t"].shape == (2, 2, 3)


@pytest.mark.parametrize("encoding", [None, "raw", "zlib", "tensor", "image"])
@pytest.mark.parametrize("shape", [[2, 2], [None, 2], [None, None]])
def test_the_arrays_of_a_source_can_be_written_to(work, encoding, shape):
    if shape == [None, None] and encoding not in ("tensor", "image"):
        shape = [None]
    spec = {"x": Feature("uint8", shape, encoding=encoding), "n": Feature("int64", [2]), "f": Feature("float", None)}
    with tfrtool.Writer(work / "out", spec=spec) as writer:
        writer.write({"x": np.ones([size or 2 for size in shape]), "n": [1, 2], "f": [0.5]})
    for wanted in (None, spec, {"n": spec["n"], "f": spec["f"]}):
        source = tfrtool.open(work / "out", spec=wanted)
        for record in (source[0], *source._getitems([0, 0])):  # Grain calls this.
            assert [name for name, array in record.items() if not array.flags.writeable] == []


def test_complex_numbers_may_be_listed_in_a_tensor():
    # The output of `tf.make_tensor_proto([1 + 2j, 3 - 4j], tf.complex64)`.
    data = bytes.fromhex("0808120412020802 4a10 0000803f 00000040 00004040 000080c0")
    dtype, array = tensors.parse_array(data)
    assert (dtype, array.tolist()) == ("complex64", [1 + 2j, 3 - 4j])


@pytest.mark.parametrize(
    ("stored", "dtype", "wanted"),
    [(np.uint16([[0, 511, 65535]]), "uint8", [0, 1, 255]), (np.uint8([[0, 1, 255]]), "uint16", [0, 257, 65535])],
)
def test_a_png_is_converted_to_the_depth_of_its_type(work, stored, dtype, wanted):
    work.write("in", [{"x": pytest.importorskip("imagecodecs").png_encode(stored)}])
    (record,) = tfrtool.read(work / "in").numpy({"x": Feature(dtype, [1, 3], encoding="image")})
    assert (record["x"].dtype, record["x"].tolist()) == (dtype, [wanted])
