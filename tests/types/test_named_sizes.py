"""A shape may name the features that hold its sizes."""

import json
import zlib

import numpy as np
import pytest

import tfrtool
from tfrtool import Feature

IMAGES = [np.arange(height * width * 3, dtype=np.uint8).reshape(height, width, 3) for height, width in [(2, 3), (3, 2)]]
RECORDS = [{"pixels": image.tobytes(), "height": image.shape[0], "width": image.shape[1]} for image in IMAGES]
PIXELS = Feature("uint8", ["height", "width", 3], encoding="raw")
ENTRY = {"required": True, "dtype": "uint8", "shape": ["height", "width", 3], "encoding": "raw"}
SIZE = {"kind": "int64", "required": True, "length": [1, 1]}


def lists(arrays):
    return [array.tolist() for array in arrays]


@pytest.fixture
def photos(work):
    work.write("in", RECORDS)
    work.put("s.json", json.dumps({"version": 2, "features": {"pixels": ENTRY, "height": SIZE, "width": SIZE}}))
    return tfrtool.read(work / "in", schema=work / "s.json")


def test_a_spec_and_a_schema_file_read_the_sizes(work, photos):
    spec = {"pixels": PIXELS}
    for records in (photos.numpy(), tfrtool.read(work / "in").numpy(spec), tfrtool.open(work / "in", spec=spec)):
        assert lists(record["pixels"] for record in records) == lists(IMAGES)
    assert lists(next(photos.batch(2).numpy(spec))["pixels"]) == lists(IMAGES)
    assert [line["pixels"] for line in work.lines("cat in --schema s.json --typed")] == lists(IMAGES)
    assert str(photos.types()["pixels"]) == "uint8 (height, width, 3) raw"


@pytest.mark.parametrize("encoding", [None, "raw", "zlib", "tensor"])
@pytest.mark.parametrize("shape", [["height", "width", 3], [None, "width", 3]])
def test_a_writer_fills_in_the_sizes(work, encoding, shape):
    with tfrtool.Writer(work / "out", spec={"pixels": Feature("uint8", shape, encoding=encoding)}) as writer:
        for image in IMAGES:
            writer.write({"pixels": image})
    assert [record["width"] for record in tfrtool.read(work / "out")] == [[3], [2]]
    assert str(tfrtool.read(work / "out").types()["width"]) == "int64"
    assert lists(record["pixels"] for record in tfrtool.read(work / "out").numpy()) == lists(IMAGES)


def test_a_writer_refuses_sizes_that_disagree(work):
    with tfrtool.Writer(work / "out", spec={"pixels": PIXELS, "height": "int64"}) as writer:
        writer.write(RECORDS[0])
        with pytest.raises(tfrtool.DataError, match=r"has the shape \(2, 3, 3\), not \(3, \?, 3\)"):
            writer.write({"pixels": IMAGES[0], "height": 3})
        with pytest.raises(tfrtool.DataError, match="must give the sizes"):
            writer.write({"pixels": IMAGES[0].tobytes()})


def test_each_step_may_have_its_own_size(work):
    spec = {"x": Feature("uint8", ["height", "width", 3], sequence=True, encoding="raw")}
    spec |= {name: Feature("int64", sequence=True) for name in ("height", "width")}
    with tfrtool.Writer(work / "out", spec=spec) as writer:
        writer.write({"x": IMAGES})
    (record,) = tfrtool.read(work / "out").numpy(spec)
    assert (lists(record["x"]), record["height"].tolist()) == (lists(IMAGES), [2, 3])


def test_one_size_may_serve_all_items(work):
    entry = ENTRY | {"encoding": "zlib", "repeated": True}
    work.put("s.json", json.dumps({"version": 2, "features": {"pixels": entry}}))
    work.write("in", [record | {"pixels": [zlib.compress(record["pixels"])] * 3} for record in RECORDS])
    found = tfrtool.read(work / "in", schema=work / "s.json").numpy()
    assert lists(record["pixels"] for record in found) == [[image.tolist()] * 3 for image in IMAGES]


def test_a_named_number_of_rows_is_checked_and_padded(work):
    work.write("in", [{"x": [1, 2], "n": 1}, {"x": [3, 4, 5, 6], "n": 2}, {"x": [1, 2], "n": 2}])
    batches = tfrtool.read(work / "in").take(2).batch(2).numpy({"x": Feature("int64", ["n", 2])})
    assert next(batches)["x"].tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    with pytest.raises(tfrtool.DataError, match="has 1 row, but 'n' is 2"):
        list(tfrtool.read(work / "in").numpy({"x": Feature("int64", ["n", 2])}))


def test_verify_lists_each_record_whose_sizes_are_wrong(work):
    work.put("s.json", json.dumps({"version": 2, "features": {"pixels": ENTRY}}))
    good = RECORDS[0]
    wrong = [good | {"height": 5}, good | {"height": -2, "width": -3}, good | {"width": [3, 3]}, good | {"width": 3.0}]
    work.write("in", [good, *wrong, {"pixels": good["pixels"]}, good | {"height": 2**62, "width": 2**62}, good])
    (report,) = work.lines("verify in --schema s.json --allow-extra --json", code=1)
    found = [problem["record"] for problem in report["files"][0]["problems"] if problem["kind"] == "types"]
    assert found == [1, 2, 3, 4, 5, 6]
