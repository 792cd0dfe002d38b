"""What `to-tfds` refuses, replaces and keeps. In `peers/test_tfds.py`, TFDS itself loads the results."""

import json

import pytest
from support import example, sequence

import tfrtool

FEATURES = {
    "pythonClassName": "FeaturesDict",
    "featuresDict": {"features": {"label": {"pythonClassName": "ClassLabel", "classLabel": {"numClasses": "2"}}}},
}


def records(*items):
    return tfrtool.from_iterable(list(items))


def test_a_contradiction_in_a_later_split_leaves_nothing_unless_skipped(work):
    schema = work.put("features.json", json.dumps(FEATURES).encode())
    splits = {"train": records({"label": 1}), "test": records({"label": 0}, {"label": 2})}
    with pytest.raises(tfrtool.DataError, match=r"record 1.*'label' has the class 2"):
        tfrtool.to_tfds({split: data.options(schema=schema) for split, data in splits.items()}, work / "out/1.0.0")
    assert not (work / "out").exists()
    skipping = {split: data.options(schema=schema, skip_errors=True) for split, data in splits.items()}
    with pytest.warns(tfrtool.DataWarning, match="skipped"):
        tfrtool.to_tfds(skipping, work / "out/1.0.0")
    assert [(row.split, row.records) for row in tfrtool.ls(work / "out")] == [("test", 1), ("train", 1)]


def test_records_that_no_tfds_features_describe_are_refused(work):
    with pytest.raises(tfrtool.DataError, match=r"'a'.*float"):
        tfrtool.to_tfds({"train": records({"a": 1}), "test": records({"a": 1.5})}, work / "out")
    with pytest.raises(tfrtool.DataError, match="TFDS reads only Examples"):
        tfrtool.to_tfds({"train": tfrtool.read(work.write("s", [sequence({}, {"a": [[1]]})]))}, work / "out")
    assert not (work / "out").exists()


def test_force_replaces_an_older_data_set_but_never_the_input(work):
    data = records({"a": 1}, {"a": 2})
    tfrtool.to_tfds({"train": data, "test": data}, work / "out", shards=2)
    with pytest.raises(tfrtool.UsageError, match="--force"):
        tfrtool.to_tfds({"train": data}, work / "out")
    with pytest.raises(tfrtool.UsageError, match="input's own"):
        tfrtool.to_tfds({"train": tfrtool.read(f"{work / 'out'}:train")}, work / "out", force=True)
    tfrtool.to_tfds({"train": data}, work / "out", force=True)
    left = sorted(path.name for path in (work / "out").iterdir())
    assert left == ["dataset_info.json", "features.json", "out-train.tfrecord-00000-of-00001"]


def test_the_same_data_set_can_be_written_again_but_not_with_an_empty_split(work):
    for _ in range(2):
        tfrtool.to_tfds({"train": records({"a": 1}), "test": records({"a": 2})}, work / "out")
    with pytest.raises(tfrtool.Error, match="'test' has no records"):
        tfrtool.to_tfds({"train": records({"a": 3}), "test": records()}, work / "out")
    assert list(tfrtool.read(f"{work / 'out'}:train")) == [{"a": [1]}]


def test_partial_allows_a_whole_split_to_be_missing(work):
    tfrtool.to_tfds({"train": records({"a": 1}), "test": records({"a": 2})}, work / "in")
    (work / "in/in-test.tfrecord-00000-of-00001").unlink()
    assert "--partial" in work.fails("to-tfds in -o out")
    work.run("to-tfds in -o out --partial")
    assert [row.split for row in tfrtool.ls(work / "out")] == ["train"]


def test_supervised_keys_may_name_the_languages_of_a_translation(work):
    tfrtool.to_tfds({"train": records({"de": "Haus", "en": "house"})}, work / "in")
    tree = {"pythonClassName": "x.Translation", "translation": {"languages": ["de", "en"]}}
    work.put("in/features.json", json.dumps(tree))
    keys = {"supervisedKeys": {"input": "de", "output": "en"}}
    work.put("in/dataset_info.json", json.dumps(json.loads((work / "in/dataset_info.json").read_text()) | keys))
    tfrtool.to_tfds({"train": tfrtool.read(f"{work / 'in'}:train")}, work / "out")
    assert json.loads((work / "out/dataset_info.json").read_text()).items() >= keys.items()


def test_only_what_stays_true_of_the_description_is_kept(work):
    tfrtool.to_tfds({"train": records({"a": 1, "b": 2})}, work / "in")
    more = {"description": "Pairs.", "supervisedKeys": {"input": "a", "output": "b"}, "downloadSize": "5"}
    info = work / "in/dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | more))
    data = tfrtool.read(f"{work / 'in'}:train")
    for name, result, kept in [
        ("both", data, {"description", "supervisedKeys"}),
        ("a", data.drop("b"), {"description"}),
    ]:
        tfrtool.to_tfds({"train": result}, work / name)
        assert json.loads((work / name / "dataset_info.json").read_text()).keys() & more.keys() == kept


def test_a_plain_input_must_name_its_split(work):
    work.write("a.tfrecord", [example(a=[1])])
    assert "train=a.tfrecord" in work.fails("to-tfds a.tfrecord -o out", code=2)
    work.run("to-tfds train=a.tfrecord train=a.tfrecord val=a.tfrecord -o out --name pairs")
    assert [(row.split, row.records) for row in tfrtool.ls(work / "out")] == [("train", 2), ("val", 1)]


def test_two_features_cannot_share_a_label_file(work):
    rules = {"a/b": ["cat", "dog"], "a-b": ["no", "yes"]}
    features = {name: {"kind": "int64", "length": [1, 1], "classes": classes} for name, classes in rules.items()}
    schema = work.put("s.json", json.dumps({"version": 2, "features": features}))
    data = tfrtool.read(work.write("in", [{"a/b": 0, "a-b": 1}]), schema=schema)
    with pytest.raises(tfrtool.Error, match=r"a-b\.labels\.txt"):
        tfrtool.to_tfds({"train": data}, work / "out")


@pytest.mark.parametrize(
    ("folder", "name", "message"),
    [("a/2024.01.05", None, "name the folder 2024.1.5"), ("MyData/1.0.0", None, "small"), ("a", "MyData", "small")],
)
def test_a_version_or_name_that_tfds_would_not_find_is_refused(work, folder, name, message):
    with pytest.raises(tfrtool.UsageError, match=message):
        tfrtool.to_tfds({"train": records({"a": 1})}, work / folder, name=name)
    assert not work.files()


def test_the_folder_between_the_name_and_the_version_is_the_config(work):
    tfrtool.to_tfds({"train": records({"a": 1})}, work / "pets/small/1.0.0", name="pets")
    tfrtool.to_tfds({"train": tfrtool.read(f"{work / 'pets'}:train")}, work / "pets/large/1.0.0")
    for config in ("small", "large"):
        info = json.loads((work / f"pets/{config}/1.0.0/dataset_info.json").read_text())
        assert (info["name"], info["configName"]) == ("pets", config)


def test_the_tfrecord_copy_of_a_parquet_data_set_is_read(work):
    tfrtool.to_tfds({"train": records({"a": 1})}, work / "in")
    formats = {"fileFormat": "parquet", "alternativeFileFormats": ["riegeli", "tfrecord"]}
    work.put("in/dataset_info.json", json.dumps(json.loads((work / "in/dataset_info.json").read_text()) | formats))
    work.put("in/in-train.parquet-00000-of-00001", b"PAR1")
    assert list(tfrtool.read(f"{work / 'in'}:train")) == [{"a": [1]}]
