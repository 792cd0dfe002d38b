"""The ways to read arrays agree: `numpy` and `open`, and a schema file as `spec` and as `schema`."""

import json

import numpy as np
import pytest

import tfrtool
from tfrtool import Feature
from tfrtool.types import tensors


def plain(value):
    if isinstance(value, tfrtool.Ragged):
        return "Ragged", value.tolist()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [plain(item) for item in value.flat]
    return value.tolist() if hasattr(value, "tolist") else value


def plain_dicts(records):
    return [{name: plain(value) for name, value in record.items()} for record in records]


def test_a_schema_file_gives_one_result_as_spec_and_as_schema(work):
    features = {
        "id": {"kind": "int64", "required": True, "length": [1, 1]},
        "score": {"kind": "float", "length": [1, 1]},
        "label": {"kind": "int64", "length": [1, 1], "default": -1},
        "rows": {"kind": "int64", "required": True, "shape": [None, 2]},
        "padded": {"kind": "int64", "shape": [None], "default": 9},
    }
    work.put("s.json", json.dumps({"version": 1, "features": features}))
    first = {"id": 0, "score": 0.5, "label": 3, "rows": [1, 2], "padded": [7]}
    work.write("in", [first, {"id": 1, "rows": [3, 4, 5, 6], "padded": [7, 8]}])
    data, schema = work / "in", work / "s.json"
    batch = {"id": [0, 1], "score": [0.5, None], "label": [3, -1], "padded": [[7, 9], [7, 8]]}
    batch["rows"] = "Ragged", [[[1, 2]], [[3, 4], [5, 6]]]
    batches = [
        *tfrtool.read(data).batch(2).numpy(schema),
        *tfrtool.read(data, schema=schema).batch(2).numpy(),
        tfrtool.open(data, spec=schema).batch([0, 1]),
        tfrtool.open(data, schema=schema).batch([0, 1]),
    ]
    assert plain_dicts(batches) == [batch] * 4
    second = {"id": 1, "score": None, "label": -1, "rows": [[3, 4], [5, 6]], "padded": [7, 8]}
    for records in (
        tfrtool.read(data).numpy(schema),
        tfrtool.read(data, schema=schema).numpy(),
        tfrtool.open(data, spec=schema),
        tfrtool.open(data, schema=schema),
    ):
        assert plain_dicts(records) == [first | {"rows": [[1, 2]]}, second]


def test_data_with_no_types_gives_its_stored_values(work):
    work.write("in", [{"n": [1, 2], "text": "a"}])
    for records in (tfrtool.read(work / "in").numpy(), tfrtool.open(work / "in")):
        assert plain_dicts(records) == [{"n": [1, 2], "text": [b"a"]}]
    ((others, target),) = tfrtool.read(work / "in").numpy(target="n")
    assert (list(others), target.tolist()) == (["text"], [1, 2])
    with pytest.raises(tfrtool.UsageError, match="no feature 'txt'"):
        next(tfrtool.read(work / "in").numpy(target="txt"))


def test_untyped_tensors_are_decoded_and_lookalikes_are_not(work):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    lookalikes = [b"\x08\x01\x12\x00", b"\x08\x01\x12\x00\x2a\x04\0\0\0\0\xf8\x07\x01"]  # No value; an unknown field.
    work.write("in", [{"t": tensors.serialize(array), "other": value} for value in lookalikes])
    source = tfrtool.open(work / "in")
    for record in (source[0], next(tfrtool.read(work / "in").numpy())):
        assert (record["t"].dtype, record["t"].tolist()) == (np.float32, array.tolist())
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


def test_a_writer_may_leave_out_what_a_schema_file_makes_optional(work):
    schema = {"version": 2, "features": {"mask": {"dtype": "bool", "shape": [1, 2]}}}
    with tfrtool.Writer(work / "out", spec=schema) as writer:
        writer.write({"mask": [[True, False]]})
        writer.write({})
    assert plain_dicts(tfrtool.read(work / "out").numpy(schema)) == [{"mask": [[True, False]]}, {"mask": None}]
