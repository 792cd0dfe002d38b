"""Types are found beside a TFDS data set, follow features through the stages, and refuse data that contradicts them."""

import json
import shutil
import struct
import zlib

import numpy as np
import pytest
from support import TESTDATA

import tfrtool

ROBOT = TESTDATA / "robot"


def shown(dataset):
    return {name: str(type_) for name, type_ in dataset.types().items()}


def tensor(dtype, shape, encoding="none"):
    described = {"dtype": dtype, "encoding": encoding, "shape": {"dimensions": shape}}
    return {"pythonClassName": "tensorflow_datasets.core.features.tensor_feature.Tensor", "tensor": described}


def typed(work, feature, records):
    """A data set of these records, whose feature `x` is described as TFDS would describe it."""
    described = {
        "pythonClassName": "tensorflow_datasets.core.features.features_dict.FeaturesDict",
        "featuresDict": {"features": {"x": feature}},
    }
    return tfrtool.read(work.write("data.tfrecord", records), schema=work.put("features.json", json.dumps(described)))


def test_types_are_found_beside_the_data():
    train = tfrtool.read(f"{ROBOT}:train")
    assert shown(train) == {
        "outcome": "int64",
        "steps/action": "float64 (?, 3) raw",
        "steps/image": "uint8 (?, 16, 16, 3) png",
        "steps/is_last": "bool (?,)",
        "steps/reward": "float32 (?,)",
        "task": "text",
    }
    assert train.types()["outcome"].classes == ("failure", "success")
    assert shown(tfrtool.read(ROBOT / "1.0.0" / "robot-train.tfrecord-00000-of-00002")) == shown(train)


def test_numpy_gives_the_arrays_that_were_stored():
    for episode in tfrtool.read(f"{ROBOT}:train").numpy():
        number = int(episode["steps/action"][0, 2])
        length = 3 + number % 3
        assert episode["steps/action"].dtype == np.float64
        assert episode["steps/action"].tolist() == [[0.25 * step, -0.5, number] for step in range(length)]
        assert episode["steps/is_last"].tolist() == [False] * (length - 1) + [True]
        assert episode["steps/image"].shape == (length, 16, 16, 3)
        assert episode["steps/image"][2, number, 1:3].tolist() == [[230, 230, 230], [200, 30, 30]]


def test_types_follow_their_features_and_are_dropped_where_they_become_untrue():
    train = tfrtool.read(f"{ROBOT}:train")
    assert shown(train.where("outcome == 1").shuffle(4, seed=1).take(2)) == shown(train)
    assert shown(train.select("steps/action").rename({"steps/action": "move"})) == {"move": "float64 (?, 3) raw"}
    assert not train.set("outcome", "outcome + 5").types()["outcome"].classes
    assert shown(train.map(lambda record: record)) == shown(train)


def test_a_feature_without_a_type_keeps_its_stored_form():
    data = tfrtool.read(f"{ROBOT}:test").select("outcome")
    data = data.set("twice", "outcome * 2 if not has(other) else other")  # `other` has no type, so neither has this.
    assert all(record["twice"].tolist() == [2 * record["outcome"]] for record in data.numpy())
    (batch,) = data.batch(3).numpy()
    assert batch["twice"].values.tolist() == (2 * batch["outcome"]).tolist()


@pytest.mark.parametrize(
    ("feature", "good", "bad", "problem"),
    [
        (tensor("int32", [2]), [1, 2], [1, 2, 3], "has 3 values"),
        (tensor("int32", [-1, 2]), [1, 2], [1, 2, 3], "has 3 values"),
        (tensor("uint8", [2]), [1, 2], [1, 256], "has the value 256"),
        (tensor("bool", [1]), [1], [2], "has the value 2"),
        (tensor("float32", [1], "bytes"), struct.pack("<f", 1), b"abc", "3 bytes"),
        (tensor("uint8", [2], "zlib"), zlib.compress(b"ab"), b"not zlib", "zlib"),
    ],
)
def test_a_contradiction_names_the_record_and_the_feature(work, feature, good, bad, problem):
    with pytest.raises(tfrtool.DataError) as raised:
        list(typed(work, feature, [{"x": good}, {"x": bad}]).numpy())
    assert "record 1" in str(raised.value)
    assert "'x'" in str(raised.value)
    assert problem in str(raised.value)


def test_a_zlib_stream_is_not_inflated_past_its_declared_shape(work):
    data = typed(work, tensor("uint8", [4], "zlib"), [{"x": zlib.compress(bytes(10_000_000))}])
    with pytest.raises(tfrtool.DataError, match="'x' inflates to more than the 4 bytes"):
        list(data.numpy())


@pytest.mark.parametrize(("encoding", "stored"), [("none", 1), ("bytes", b"a"), ("zlib", zlib.compress(b"a"))])
def test_a_huge_declared_shape_is_refused(work, encoding, stored):
    with pytest.raises(tfrtool.Error, match="'x'"):
        list(typed(work, tensor("uint8", [2**20, 2**20], encoding), [{"x": stored}]).numpy())


def test_a_batch_may_have_members_that_lack_an_optional_feature(work):
    feature = tensor("int64", [])
    feature["tensor"]["optional"] = True
    typed(work, feature, [{"x": 1}, {}])
    (batch,) = work.lines("cat data.tfrecord --schema features.json --batch 2 --typed")
    assert batch["feature_lists"]["x"][0] == [1]


def test_a_broken_sidecar_stops_only_what_needs_types(work):
    shutil.copytree(ROBOT, work / "robot")
    work.put("robot/1.0.0/features.json", "{")
    assert work.run("count robot:train").out == "9\n"
    assert len(work.lines("cat robot:train --select outcome")) == 9
    with pytest.raises(tfrtool.Error, match=r"features\.json"):
        next(tfrtool.read(f"{work / 'robot'}:train").numpy())


def described(class_name, **settings):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", "settings": settings}


def test_a_label_file_may_have_a_bom_and_windows_line_ends(work):
    work.put("x.labels.txt", "\ufeffcat\r\ndog\r\n\r\n".encode())
    assert typed(work, described("ClassLabel", numClasses="2"), [{"x": 0}]).types()["x"].classes == ("cat", "dog")


@pytest.mark.parametrize(("labels", "problem"), [(b"cat\ncar\n", "2 class names, but .* 3"), (b"\xe9", "not UTF-8")])
def test_a_label_file_that_would_misname_classes_is_refused(work, labels, problem):
    work.put("x.labels.txt", labels)
    with pytest.raises(tfrtool.Error, match=rf"x\.labels\.txt: .*{problem}"):
        typed(work, described("ClassLabel", numClasses="3"), [{"x": 1}]).types()


@pytest.mark.parametrize(
    "feature",
    [
        tensor("uint8", [float("inf")]),
        tensor("uint8", [10**30, 0], "bytes"),
        tensor("uint8", [1] * 70, "bytes"),
        described("Video"),
        described("Image", encodingFormat=5),
        described("FeaturesDict", features={"\ud800": tensor("uint8", [])}),
    ],
)
def test_an_impossible_description_is_an_error(work, feature):
    with pytest.raises(tfrtool.Error):
        list(typed(work, feature, [{"x": b""}]).numpy())


def test_a_list_of_lists_keeps_its_type_only_while_its_name_is_its_own(work):
    feature = described("Sequence", feature=described("Sequence", feature=tensor("int32", [])))
    record = {"x/ragged_flat_values": [1, 2, 3], "x/ragged_row_lengths_0": [2, 1]}
    data = typed(work, feature, [record])
    assert list(data.rename({name: "y" + name[1:] for name in record}).numpy()) == [{"y": [[1, 2], [3]]}]
    assert shown(data.rename({"x/ragged_flat_values": "y/ragged_flat_values"})) == {}
    assert shown(data.set("x", "1")) == {"x": "int64"}


def test_padding_drops_a_dtype_that_cannot_hold_the_value(work):
    data = typed(work, tensor("uint8", [-1]), [{"x": [7]}])
    assert shown(data.pad("x", 2, 255)) == {"x": "uint8 (2,)"}
    assert shown(data.pad("x", 2, -1)) == {}


def test_stats_read_a_uint64_as_unsigned(work):
    typed(work, tensor("uint64", []), [{"x": -1}, {"x": -3}])
    out = work.run("stats data.tfrecord --schema features.json").out
    assert [str(2**64 - 3), str(2**64 - 3), str(2**64 - 1), str(2**64 - 2)] == out.splitlines()[-1].split()[1:5]
