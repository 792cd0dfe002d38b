"""An output's types are saved beside it, are found again, and are never applied to other data."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
from support import TESTDATA, needs_module, numbered

import tfrtool
from tfrtool import Feature
from tfrtool.storage.names import types_path
from tfrtool.types.feature_type import FeatureType

ROBOT = f"{TESTDATA / 'robot'}:train"
SQUARE, COLUMN = {"x": FeatureType("uint8", (2, 2))}, {"x": FeatureType("int16", (4, 1))}


@pytest.fixture(autouse=True)
def in_the_work_folder(work, monkeypatch):
    monkeypatch.chdir(work.path)


def types_of(*inputs):
    return tfrtool.read(*inputs).types()


def write(path, types=SQUARE, records=4, **options):
    """Write records of four small numbers, so that the files have the same size whatever their types."""
    spec = {name: Feature(type_.dtype, type_.shape) for name, type_ in types.items()} or None
    with tfrtool.Writer(path, spec=spec, **options) as writer:
        for number in range(records):
            writer.write({"x": [number, 1, 2, 3]})


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("out/a.tfrecord", {}),
        ("out/a.tfrecord.gz", {"shards": 2}),
        ("out/a.tfrecord-{shard}", {"shard_records": 1}),
        ("out/", {}),
        ("out/", {"skip_existing": True}),
        pytest.param("out/a.array_record", {"shards": 2}, marks=needs_module("array_record")),
    ],
)
def test_an_output_has_the_types_of_its_input(path, options):
    written, expected = tfrtool.read(ROBOT).write(path, manifest="list.json", **options), types_of(ROBOT)
    assert expected["outcome"].classes and expected["steps/image"].encoding == "image"
    assert len(os.listdir("out")) - len(written) == 1 + (len(written) if "skip_existing" in options else 0)
    expanded = [f"out/{name}" for name in sorted(os.listdir("out")) if not name.startswith(".")]
    for inputs in (["out"], ["out/*"], ["list.json"], expanded):
        assert types_of(*inputs) == expected
        assert tfrtool.read(*inputs).count() == sum(file.records for file in written)
    assert types_of(written[-1].path) == expected
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    assert types_of("copy") == expected


def test_the_stored_form():
    write("out/train.tfrecord", shards=2)
    document = json.loads(Path("out/_types-train.json").read_text())
    names = ["train-00000-of-00002.tfrecord", "train-00001-of-00002.tfrecord"]
    assert document["tfrtool_types"] == 1
    assert [group["files"] for group in document["groups"]] == [{n: os.path.getsize(f"out/{n}") for n in names}]


def test_version_1_is_read(work):
    size = os.path.getsize(work.write("a.b.tfrecord.gz", [{"x": [1, 2, 3, 4]}], "gzip"))
    schema = {"version": 2, "type": "example", "features": {"x": {"kind": "int64", "dtype": "uint8", "shape": [2, 2]}}}
    group = {"files": {"a.b.tfrecord.gz": size}, "schema": schema}
    work.put("_types-a_b.json", json.dumps({"tfrtool_types": 1, "groups": [group]}))
    assert next(tfrtool.read("a.b.tfrecord.gz").numpy())["x"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    "name", ["train", "train.tfrecord.gz", "train.tfrecord-00000-of-00002", "train.tfrecord.old", "train" + "é" * 125]
)
def test_the_name_is_matched_by_no_glob_for_the_records(name):
    saved = types_path(name)
    assert not any(fnmatch(saved, glob) for glob in ("train*", "*.tfrecord*", "*-of-*"))
    assert len(saved.encode()) < 255


def test_the_file_of_types_changes_no_seeded_order(work):
    write("typed/a", records=20, shards=2)
    write("plain/a", records=20, shards=2, stored=True)
    assert len(os.listdir("plain")) == 2
    expanded = [f"typed/{name}" for name in sorted(os.listdir("typed"))]
    work.run("ls", *expanded)
    work.run("shuffle --seed 3 -o first", *expanded)
    tfrtool.read("plain/*").options(seed=3).shuffle().write("second")
    assert work.payloads("first") == work.payloads("second")
    with pytest.raises(tfrtool.Error, match="holds types, not records"):
        tfrtool.read("typed/_types-a.json").count()


def test_each_part_of_a_split_has_types():
    tfrtool.read(ROBOT).split("d.tfrecord", {"train": 0.5, "test": 0.5}, manifest="list.json")
    assert types_of("d-test.tfrecord") == types_of("list.json:train") == types_of(ROBOT)
    tfrtool.read(ROBOT).split("d.tfrecord", {"train": 1.0}, manifest="list.json", force=True)
    assert sorted(os.listdir()) == ["_types-d-train.json", "d-train.tfrecord", "list.json"]


def test_a_pipe_carries_no_types(work):
    write("a")
    work.run("cat -o b", stdin=work.run("cat a -o -").stdout)
    assert work.files() == ["_types-a.json", "a", "b"]


@pytest.mark.parametrize("options", [{"types": {}}, {"stored": True}, {"types": {}, "shards": 1, "force": True}])
def test_an_untyped_output_removes_the_earlier_types(work, options):
    write("a", shards=2)
    write("a", **{"shards": 2} | options)
    assert types_of("a*") == {}
    assert "_types-a.json" not in work.files()


def test_fewer_shards_leave_no_entries_behind():
    write("a", shards=3)
    write("a", COLUMN, shards=1, force=True)
    assert types_of("a*") == COLUMN
    assert "of-00003" not in Path("_types-a.json").read_text()


def test_a_link_shares_the_types_of_its_file():
    write("real/a")
    os.symlink("real/a", "link")
    assert types_of("link") == SQUARE
    write("link", COLUMN)
    assert types_of("link") == types_of("real/a") == COLUMN
    write("real/a")
    assert types_of("link") == SQUARE


def test_files_of_different_lengths_are_read_with_a_size_that_varies(work):
    for name, rows in (("a", 1), ("b", 3)):
        with tfrtool.Writer(name, spec={"x": Feature("uint8", [rows, 2])}) as writer:
            writer.write({"x": np.ones((rows, 2), np.uint8)})
    work.put("empty", b"")
    tfrtool.read("a", "empty", "b").write("all")
    assert types_of("all") == {"x": FeatureType("uint8", (None, 2))}
    assert [record["x"].shape for record in tfrtool.read("all").numpy()] == [(1, 2), (3, 2)]


def test_rewriting_in_place():
    write("a", shards=2)
    tfrtool.read("a-*").rename({"x": "y"}).write("a", shards=2)
    assert types_of("a-*") == {"y": SQUARE["x"]}


def test_a_failed_job_leaves_the_earlier_types(work):
    write("a")
    with pytest.raises(tfrtool.Error), tfrtool.Writer("a", spec={"y": "int64"}) as writer:
        writer.write({"y": "text"})
    assert (types_of("a"), work.files()) == (SQUARE, ["_types-a.json", "a"])


def test_types_are_not_applied_to_a_file_of_another_size(work):
    write("a")
    work.write("a", numbered(3))
    with pytest.warns(UserWarning, match="a has changed since _types-a.json was written"):
        assert types_of("a") == {}
    assert tfrtool.read("a", schema="_types-a.json").types() == SQUARE


def test_outputs_in_one_folder_keep_their_own_types(work):
    write("in/a.tfrecord")
    write("in/a", COLUMN)
    write("in/c", {})
    work.run("compress in")
    tfrtool.read("in/*.gz").write("out/")
    for folder in ("in", "out"):
        assert [types_of(f"{folder}/{name}.gz") for name in ("a.tfrecord", "a", "c")] == [SQUARE, COLUMN, {}]
    assert (types_of("in/a.tfrecord"), types_of("in/a")) == (SQUARE, COLUMN)
    with pytest.warns(UserWarning, match="don't all state the same types"):
        tfrtool.read("in/a", "in/a.tfrecord").write("both")
    assert types_of("both") == {}


def test_outputs_with_other_classes_are_not_pooled(work):
    for name, classes in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        schema = {"version": 2, "features": {"id": {"kind": "int64", "shape": [], "classes": classes}}}
        tfrtool.read(work.write("in", numbered(2)), schema=work.put("s.json", json.dumps(schema))).write(f"out/{name}")
    with pytest.raises(tfrtool.Error, match=r"'id' has other classes in out.b than in out.a"):
        tfrtool.read("out").write("both")


def test_writers_of_one_set_of_shards_share_its_file_of_types():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [f"a-{number:05}-of-00008" for number in range(8)]))
    assert types_of("a@8") == SQUARE


def test_skip_existing_writes_again_when_only_the_types_differ():
    write("in/a", shards=2)
    assert len(tfrtool.read("in").write("out/", skip_existing=True, stored=True)) == 2
    assert len(tfrtool.read("in").write("out/", skip_existing=True)) == 2
    os.remove("out/a-00001-of-00002")
    with pytest.warns(UserWarning, match="kept 1 output"):
        assert len(tfrtool.read("in").write("out/", skip_existing=True)) == 1
    assert types_of("out") == SQUARE


@pytest.mark.parametrize("options", [{"types": {}}, {"stored": True}])
def test_another_tools_types_do_not_apply_to_an_untyped_output(options):
    shutil.copytree(TESTDATA / "robot/1.0.0", "robot")
    shard, other = (f"robot/robot-train.tfrecord-0000{number}-of-00002" for number in (0, 1))
    write(shard, force=True, **options)
    assert (types_of(shard), types_of(other)) == ({}, types_of(ROBOT))
    write(shard, force=True)
    assert types_of(shard) == SQUARE


@pytest.mark.parametrize("output", ["good", "out/"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-5], lambda data: data + b"junk", lambda data: data.replace(b"\n", b"\r\n")]
)
@pytest.mark.filterwarnings("ignore:.*copied as text")
def test_repair_keeps_the_types_of_a_shard_whose_size_the_damage_changed(work, output, damage):
    write("a", shards=2)
    shard = Path("a-00001-of-00002")
    shard.write_bytes(damage(shard.read_bytes()))
    tfrtool.repair("a@2", output)
    assert types_of(output) == SQUARE


@pytest.mark.parametrize("command", ["repair a -o good --rejects bad --assert", "cat a -o good --skip-errors --where"])
def test_a_job_that_skips_damage_computes_with_the_types_of_a_cut_file(work, command):
    write("a")
    os.truncate("a", os.path.getsize("a") - 5)
    work.run(command, "x[0, 0] > 0")
    assert [record["x"].tolist() for record in tfrtool.read("good").numpy()] == [[[n, 1], [2, 3]] for n in (1, 2)]


def test_repair_gives_no_types_to_other_records_under_the_same_name(work):
    write("a")
    work.write("a", numbered(3))
    work.run("repair a -o good")
    assert types_of("good") == {}


def test_repair_keeps_types(work):
    write("a")
    work.run("repair a -o good --rejects bad --assert", "sum(x) > 7")
    assert types_of("good") == types_of("bad") == SQUARE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid JSON"),
        ('{"tfrtool_types": 1, "gro', "not valid JSON"),
        ('{"tfrtool_types": 2}', "reads only version 1"),
        ('{"tfrtool_types": 1, "groups": [{"files": [], "schema": {}}]}', "groups must be"),
        ('{"tfrtool_types": 1, "groups": [{"files": {"a": SIZE}, "schema": {"version": 9}}]}', "'version' is 9"),
    ],
)
def test_a_broken_file_of_types_stops_only_what_needs_types(work, content, cause):
    write("a")
    work.put("_types-a.json", content.replace("SIZE", str(os.path.getsize("a"))))
    with pytest.raises(tfrtool.Error, match=f"can't use _types-a.json: .*{cause}"):
        types_of("a")
    with pytest.warns(UserWarning, match="writing the records without types"):
        tfrtool.read("a").write("b")
    assert work.payloads("b") == work.payloads("a")
    write("a", COLUMN)
    assert types_of("a") == COLUMN


def test_another_tools_file_of_that_name_is_left_alone(work):
    work.put("_types-a.json", '{"mine": 1}')
    write("a", {})
    assert types_of("a") == {}
    with pytest.raises(tfrtool.Error, match="holds other data"):
        write("a")
    assert (work / "_types-a.json").read_text() == '{"mine": 1}'


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_the_types_of_private_records_are_private():
    write("a")
    os.chmod("a", 0o600)
    tfrtool.read("a").write("b")
    assert os.stat("_types-b.json").st_mode & 0o777 == 0o600


def test_a_writers_arrays_come_back_with_no_spec():
    spec = {"pose": Feature("float64", [None, 7], encoding="tensor"), "done": "bool"}
    with tfrtool.Writer("a", spec=spec) as writer:
        writer.write({"pose": np.full((2, 7), 0.1), "done": True})
    record = next(tfrtool.read("a").numpy())
    assert record["pose"].tolist() == [[0.1] * 7] * 2 and record["done"].dtype == bool


def test_a_writer_saves_the_class_names_of_a_schema():
    schema = {"version": 2, "features": {"label": {"kind": "int64", "shape": [], "classes": ["cat", "dog"]}}}
    with tfrtool.Writer("a", spec=schema) as writer:
        writer.write({"label": 1})
    assert tfrtool.read("a").where('label == "dog"').count() == 1


@pytest.mark.xdist_group("servers")
@pytest.mark.parametrize("store", ["s3", "gcs"])
@pytest.mark.filterwarnings("ignore:reading 6 sets")
def test_in_an_object_store(request, store):
    url = request.getfixturevalue(store).url
    for name in "abcdef":  # Enough for the folder to be listed.
        write(f"{url}/in/{name}")
    tfrtool.read(f"{url}/in/*").write(f"{url}/out/x", shards=2)
    assert types_of(f"{url}/out") == types_of(f"{url}/out/x-00001-of-00002") == SQUARE
    tfrtool.read(f"{url}/in").write(f"{url}/out/x", shards=2, stored=True)
    assert types_of(f"{url}/out") == {}


@pytest.mark.xdist_group("servers")
def test_on_a_web_server(web, work):
    write("a")
    web.put("_types-a.json", (work / "_types-a.json").read_bytes())
    assert types_of(web.put("a", (work / "a").read_bytes())) == SQUARE
