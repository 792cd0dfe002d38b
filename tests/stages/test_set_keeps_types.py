"""`set` keeps a dtype or classes that its results fit, and picks lists of positions as NumPy does."""

import numpy as np
import pytest

import tfrtool
from tfrtool import Feature


def written(path, arrays, feature):
    with tfrtool.Writer(path, spec={"x": feature}) as writer:
        for array in arrays:
            writer.write({"x": array})
    return tfrtool.read(path)


def both_ways(dataset, path):
    """The arrays of `x`, straight from the dataset and through a written file."""
    dataset.write(path)
    return [[record["x"] for record in source.numpy()] for source in (dataset, tfrtool.read(path))]


@pytest.mark.parametrize(
    ("dtype", "last", "after"), [("uint8", 250, "uint8"), ("uint8", 255, "int64"), ("int32", 255, "int32")]
)
@pytest.mark.parametrize("stages", [1, 2])
def test_a_dtype_stays_if_all_results_fit(tmp_path, dtype, last, after, stages):
    arrays = np.array([[[1, 2]], [[3, 4]], [[5, last]]])
    dataset = written(tmp_path / "in.tfrecord", arrays, Feature(dtype, [1, 2]))
    for _ in range(stages):
        dataset = dataset.set("x", "x + 1")
    for found in both_ways(dataset, tmp_path / "out.tfrecord"):
        np.testing.assert_array_equal(found, (arrays + stages).astype(after), strict=True)


def test_a_dtype_stays_after_a_map(tmp_path):
    dataset = written(tmp_path / "in.tfrecord", [[1, 2]], Feature("uint8", [2]))
    dataset = dataset.map(lambda record: record, typed=True).set("x", "x * 2 if x[0] else x").set("y", "x")
    for found in both_ways(dataset, tmp_path / "out.tfrecord"):
        np.testing.assert_array_equal(found, np.array([[2, 4]], np.uint8), strict=True)


def test_swapped_labels_keep_their_names(tmp_path):
    labels = [int(record["outcome"]) for record in tfrtool.read("testdata/robot:train").numpy()]
    swapped = tfrtool.read("testdata/robot:train").set("outcome", "1 - outcome")
    swapped.write(tmp_path / "out.tfrecord")
    for dataset in swapped, tfrtool.read(tmp_path / "out.tfrecord"):
        assert dataset.where('outcome == "success"').count() == labels.count(0)


@pytest.mark.parametrize("first", ["-1", "0"])
def test_labels_that_are_shifted_or_no_class_lose_their_names(first):
    dataset = tfrtool.read("testdata/robot:train").set("outcome", first)
    dataset = dataset.set("outcome", "1 - outcome" if first == "-1" else "outcome + 1")
    with pytest.raises(tfrtool.Error):
        dataset.where('outcome == "success"').count()


@pytest.mark.parametrize("encoding", [None, "raw"])
@pytest.mark.parametrize(
    "text", ["x[:, [0, 2]]", "x[..., [-1, 0, 0]]", "x[[1, 0]]", "x[0, [2, 1]]", "x[1:, [1], 0]", "x[:, [2, 0], ::-1]"]
)
def test_a_list_of_positions(tmp_path, text, encoding):
    arrays = [np.arange(rows * 6, dtype=np.int16).reshape(rows, 3, 2) * rows for rows in (2, 4, 3)]
    dataset = written(tmp_path / "in.tfrecord", arrays, Feature("int16", [None, 3, 2], encoding=encoding))
    for found in both_ways(dataset.set("x", text), tmp_path / "out.tfrecord"):
        for result, array in zip(found, arrays, strict=True):
            np.testing.assert_array_equal(result, eval(text, {"x": array}), strict=True)


@pytest.mark.parametrize("text", ["x[[0, 1], [0, 1]]", "x[0, :, [0, 1]]"])
def test_lists_that_numpy_pairs_up_or_moves_are_refused(text):
    with pytest.raises(tfrtool.UsageError, match="an index of its own"):
        tfrtool.read("testdata/robot:train").set("x", text)


def test_a_late_result_widens_a_type_that_later_stages_do_not_use(tmp_path):
    spec = {"x": "uint8", "y": "uint8"}
    with tfrtool.Writer(tmp_path / "in.tfrecord", spec=spec) as writer:
        for x in (1, 2, 255):
            writer.write({"x": x, "y": 1})
    tfrtool.read(tmp_path / "in.tfrecord").set("x", "x + 1").set("y", "y + 1").write(tmp_path / "out.tfrecord")
    batch = next(tfrtool.read(tmp_path / "out.tfrecord").batch(3).numpy())
    np.testing.assert_array_equal(batch["x"], np.array([2, 3, 256]), strict=True)
    np.testing.assert_array_equal(batch["y"], np.array([2, 2, 2], np.uint8), strict=True)


def test_splits_share_the_wider_dtype(tmp_path):
    splits = {
        split: written(tmp_path / f"{split}.tfrecord", [value], Feature("uint8", [])).set("x", "x + 1")
        for split, value in (("train", 3), ("test", 255))
    }
    tfrtool.to_tfds(splits, tmp_path / "data/1.0.0")
    for split, value in ("train", 4), ("test", 256):
        found = next(tfrtool.read(f"{tmp_path}/data:{split}").numpy())["x"]
        assert (found, found.dtype) == (value, np.int64)


@pytest.mark.parametrize("files", [["first", "second"], ["both"]])
def test_an_empty_array_and_a_missing_list_have_no_sum(tmp_path, files):
    written(tmp_path / "typed.tfrecord", [[1.0]], Feature("float32", [None]))
    records = [{"x": np.zeros(0, np.float32)}, {"x": [1.0, 2.0], "u": [3.0, 4.0]}]
    for name, part in ("first", records[:1]), ("second", records[1:]), ("both", records):
        with tfrtool.Writer(tmp_path / name) as writer:
            for record in part:
                writer.write(record)
    dataset = tfrtool.read([tmp_path / name for name in files], schema=tmp_path / "_types-typed.json")
    assert [record.get("y") for record in dataset.set("y", "sum(u + x)")] == [None, [10.0]]


def test_steps_are_not_guessed_from_lists_of_numbers(tmp_path):
    with tfrtool.Writer(tmp_path / "in.tfrecord") as writer:
        writer.write({"steps/action": np.zeros(21, np.float32), "steps/state": np.zeros(42, np.float32)})
    with pytest.raises(tfrtool.Error, match="number of steps in 'steps' is unknown"):
        tfrtool.to_tfds({"train": tfrtool.read(tmp_path / "in.tfrecord")}, tmp_path / "out", episodes="steps")
    schema = tmp_path / "schema.json"
    schema.write_text('{"version": 2, "features": {"steps/action": {"kind": "float", "shape": [null, 7]}}}')
    tfrtool.to_tfds(
        {"train": tfrtool.read(tmp_path / "in.tfrecord", schema=schema)}, tmp_path / "out", episodes="steps"
    )
    assert next(tfrtool.read(f"{tmp_path}/out:train").numpy())["steps/state"].shape == (3, 14)
