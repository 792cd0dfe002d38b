"""Types from schema files, TF-Agents specs, meta.json and label maps, and what `verify` makes of them."""

import json
import struct
import zlib

import numpy as np
import pytest
from support import CORPUS, TESTDATA, field, frame, needs_corpus, sequence, varint

import tfrtool
from tfrtool.types.schema import file

PETS = {
    "label": {"kind": "int64", "required": True, "length": [1, 1], "classes": ["cat", "dog"]},
    "depth": {"dtype": "uint16", "encoding": "raw", "shape": [None, 2], "required": True},
    "frames": {"dtype": "int8", "encoding": "zlib", "shape": [2], "repeated": True},
    "seen": {"dtype": "bool", "shape": [2], "required": True},
}
PET = {"label": 1, "depth": struct.pack("<4H", 1, 2, 3, 999), "frames": [zlib.compress(b"\1\xff")], "seen": [0, 1]}


def schema(features, version=2):
    return {"version": version, "features": features}


def plain(record):
    return {name: (value.dtype.name, value.tolist()) for name, value in record.items()}


def tensor_spec(dtype, *sizes, number=33):
    shape = b"".join(field(2, b"\x08" + varint(size)) for size in sizes)
    return field(number, field(2, shape) + b"\x18" + varint(dtype))


def agents_spec():
    """{"obs": (uint8 [2], bounded float32 []), "none": ()}, with the field numbers of TensorFlow's struct.proto."""
    pair = field(52, field(1, tensor_spec(4, 2)) + field(1, tensor_spec(1, number=35)))
    entries = [field(1, field(1, key) + field(2, value)) for key, value in [(b"obs", pair), (b"none", field(52, b""))]]
    return frame(field(53, b"".join(entries)))


def test_version_2_is_read_and_written_again(work):
    work.put("s.json", json.dumps(schema(PETS)))
    work.write("in", [PET])
    work.run("schema in --schema s.json -o again.json")
    for name in ("s.json", "again.json"):
        data = tfrtool.read(work / "in", schema=work / name)
        assert data.types()["label"].classes == ("cat", "dog")
        assert plain(next(iter(data.numpy()))) == {
            "label": ("int64", 1),
            "depth": ("uint16", [[1, 2], [3, 999]]),
            "frames": ("int8", [[1, -1]]),
            "seen": ("bool", [False, True]),
        }
    as_spec = next(iter(tfrtool.read(work / "in").numpy(work / "again.json")))
    assert (as_spec["depth"].tolist(), as_spec["seen"].dtype) == ([[1, 2], [3, 999]], bool)


def test_version_1_gives_shapes(work):
    work.put("s.json", json.dumps(schema({"x": {"kind": "float", "shape": [2, 1]}}, version=1)))
    work.write("in", [{"x": [1.0, 2.0]}])
    assert plain(next(iter(tfrtool.read(work / "in", schema=work / "s.json").numpy()))) == {
        "x": ("float32", [[1], [2]])
    }
    work.run("schema in --schema s.json -o again.json")
    written = json.loads((work / "again.json").read_text())
    assert written["version"] == 2
    stored = {"kind": "float", "required": True, "length": [2, 2]}
    assert written["features"]["x"] == stored | {"dtype": "float32", "shape": [2, 1]}


def test_a_feature_list_has_an_encoded_value_in_each_step(work):
    lists = {"x": {"dtype": "uint8", "encoding": "raw", "shape": [2]}}
    work.put("s.json", json.dumps({"version": 2, "type": "sequence", "feature_lists": lists}))
    work.write("in", [sequence({}, {"x": [b"\1\2", b"\3\4"]})])
    (record,) = tfrtool.read(work / "in", schema=work / "s.json").numpy()
    assert plain(record) == {"x": ("uint8", [[1, 2], [3, 4]])}


@pytest.mark.parametrize(
    ("entry", "version", "cause"),
    [
        ({"kind": "int64", "dtype": "uint8"}, 1, 'needs "version": 2'),
        ({"dtype": "uint9"}, 2, "'dtype' of 'x' must be one of"),
        ({"kind": "float", "dtype": "uint8"}, 2, "is stored as int64"),
        ({"dtype": "uint8", "encoding": "raw"}, 2, "needs the 'dtype' and 'shape'"),
        ({"dtype": "uint8", "shape": [None, None]}, 2, "only one null"),
        ({"kind": "int64", "shape": [2, None]}, 2, "the first may be null"),
        ({"dtype": "uint8", "shape": ["x"]}, 2, "can't name that feature itself"),
        ({"dtype": "uint8", "repeated": True}, 2, "needs the 'shape' of one item"),
        ({"dtype": "uint8", "shape": [], "dataset": "steps"}, 2, "must be 'repeated'"),
        ({"kind": "bytes", "classes": ["a"]}, 2, "only to integers"),
    ],
)
def test_keys_that_do_not_go_together(entry, version, cause):
    with pytest.raises(tfrtool.UsageError, match=cause):
        file.from_json(schema({"x": entry}, version))


def test_verify_lists_each_contradiction(work, jobs):
    work.put("s.json", json.dumps(schema(PETS)))
    work.write("in", [PET, PET | {"label": 2, "depth": b"abc"}, PET, PET | {"frames": b"x", "label": 7}])
    (report,) = work.lines(f"verify in --schema s.json --json -j {jobs}", code=1)
    found = [(problem["kind"], problem["record"], problem["feature"]) for problem in report["files"][0]["problems"]]
    assert found == [("types", 1, "depth"), ("types", 1, "label"), ("types", 3, "frames"), ("types", 3, "label")]


def test_verify_checks_each_file_against_its_own_spec(work):
    for name in "abc":
        work.write(name, [{"obs/0": b"abc", "obs/1": 0.5}] * 102)
    work.put("b.spec", agents_spec())
    work.put("c.spec", agents_spec()[:-1])
    work.run("verify a b c")
    (report,) = work.lines("verify a b c --parse --json", code=1)
    assert [found["problem_count"] for found in report["files"]] == [0, 100, 0]
    assert "aren't counted" in work.run("verify b --parse", code=1).out
    failed = [(check["name"], "c.spec" in check["details"]) for check in report["checks"] if not check["ok"]]
    assert failed == [("metadata", True), ("types", False)]
    assert tfrtool.read(work / "c").count() == 102


@pytest.mark.parametrize("foreign", ['{"type": "FeatureCollection", "features": []}', '["a"]', "{}\n{}\n"])
def test_the_files_of_other_tools_are_ignored(work, foreign):
    work.put("features.json", foreign)
    work.write("in", [{"obs/0": b"\1\2", "obs/1": 0.5}])
    work.put("in.spec", "Name: a package")
    assert tfrtool.read(work / "in").types() == {}
    work.put("in.spec", agents_spec())
    assert plain(next(iter(tfrtool.read(work / "in").numpy()))) == {
        "obs/0": ("uint8", [1, 2]),
        "obs/1": ("float32", 0.5),
    }


def test_meta_json(work):
    features = {
        "pos": {"type": "static", "shape": [1, -1, 2], "dtype": "float32"},
        "cells": {"type": "dynamic_varlen", "shape": [-1, 3], "dtype": "int32"},
    }
    work.put("meta.json", json.dumps({"trajectory_length": 2, "features": features}))
    arrays = {
        "pos": np.arange(4, dtype="<f4").reshape(1, 2, 2),
        "cells": np.arange(9, dtype="<i4").reshape(3, 3),
        "length_cells": np.array([1, 2], "<i4"),
    }
    work.write("in", [{name: array.tobytes() for name, array in arrays.items()}])
    assert plain(next(iter(tfrtool.read(work / "in", schema=work / "meta.json").numpy()))) == plain(arrays)


def test_a_label_map_has_gaps_and_display_names(work):
    work.write("in", [{"image/object/class/label": [3, 1]}])
    data = tfrtool.read(work / "in", schema=work / "map")
    work.put("map", "# Pets\nitem { id: 3 name: '/m/0b' display_name: 'dog' } item { name: 'cat', id: 1 }")
    assert data.types()["image/object/class/label"].classes == (None, "cat", None, "dog")
    work.put("map", "item { id: 99999999999 name: 'cat' }")
    with pytest.raises(tfrtool.UsageError, match="must be from 0 to"):
        data.types()


@needs_corpus
def test_real_label_maps_agree_with_the_names_in_their_records():
    for path in (CORPUS / "anki-cars" / "test.record", CORPUS / "datumaro" / "train.tfrecord"):
        data = tfrtool.read(path, schema=path.parent / "label_map.pbtxt")
        classes = data.types()["image/object/class/label"].classes
        for record in data:
            names = [classes[label].encode() for label in record["image/object/class/label"]]
            assert names == record["image/object/class/text"]


@needs_corpus
def test_a_real_agents_spec():
    record = next(iter(tfrtool.read(CORPUS / "agents" / "antmaze-medium-play-v0_0.tfrecord").numpy()))
    assert (len(record), record["time_step/observation"].shape, record["action_step/action"].shape) == (9, (29,), (8,))
    assert plain(record)["time_step/step_type"] == ("int32", 2)


def test_a_value_that_breaks_both_a_rule_and_its_type_is_one_problem(work):
    work.put("s.json", json.dumps(schema(PETS)))
    work.write("in", [PET | {"seen": b"no"}, PET | {"seen": [0, 2]}])
    (file_report,) = json.loads(work.run("verify in --schema s.json --json", code=1).out)["files"]
    assert [(problem["record"], problem["kind"]) for problem in file_report["problems"]] == [
        (0, "schema"),
        (1, "types"),
    ]


def test_a_schema_file_states_types_unless_it_is_stored(work):
    for name, flag in [("plain.json", "--stored"), ("typed.json", "")]:
        work.run(f"schema {TESTDATA / 'robot'}:test {flag} -o {name}")
    plain_file, typed_file = (json.loads((work / name).read_text()) for name in ("plain.json", "typed.json"))
    assert (plain_file["version"], typed_file["version"]) == (2, 2)
    assert plain_file["features"]["outcome"] == {"kind": "int64", "required": True, "length": [1, 1]}
    assert typed_file["features"]["outcome"]["classes"] == ["failure", "success"]


@pytest.mark.parametrize("features", [{"\ud800": {"dtype": "int8"}}, {"x": {"kind": "int64", "classes": ["\ud800"]}}])
def test_a_name_must_be_valid_text(work, features):
    with pytest.raises(tfrtool.UsageError, match="half of a surrogate pair"):
        tfrtool.read(work.write("in", [{"x": 0}]), schema=work.put("s.json", json.dumps(schema(features)))).types()
