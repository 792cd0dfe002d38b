"""Slices such as `DIR:train[:90%]`. In the folder, train has the ids 0 to 2 and 3 to 4, and test has 5 and 6."""

import gzip
import json

import pytest
from support import ids, numbered

import tfrtool

FIRST_SHARD = "d/x/1.0.0/x-train.tfrecord-00000-of-00002"
CASES = {
    "train[1:4]": [1, 2, 3],
    "train[:50%]": [0, 1],  # 2.5 is rounded to the even number.
    "train[70%:]": [4],
    "train[-1:]": [4],
    "train[:-20%]": [0, 1, 2, 3],
    "train[1shard]": [3, 4],
    "train[:-1shard]": [0, 1, 2],
    "train[2:] + test[:1]": [2, 3, 4, 5],
    "train[2:3]+train[:1]+train[:0]": [2, 0],
    "test+train[:4]+train[:4]": [5, 6, 0, 1, 2, 3, 0, 1, 2, 3],
}


@pytest.mark.parametrize(("split", "expected"), CASES.items())
def test_a_slice_is_read_counted_listed_and_picked_from(work, split, expected):
    data = tfrtool.read(path := f"{work / 'd'}:{split}")
    assert (ids(data), data.count()) == (expected, len(expected))
    assert ids(data.pick([-1, (0, len(expected) - 1)])) == expected[-1:] + expected
    assert sum(row.records for row in tfrtool.ls(path)) == len(expected)
    assert sum(row.records for row in tfrtool.ls(path, count=True)) == len(expected)


@pytest.mark.parametrize(("split", "expected"), CASES.items())
def test_a_slice_is_opened_and_loaded(work, split, expected):
    path, spec = f"{work / 'd'}:{split}", {"id": "int64"}
    source = tfrtool.open(path, spec=spec)
    assert [record["id"] for record in source] == source.batch(range(len(source)))["id"].tolist() == expected
    assert [int(batch["id"][0]) for batch in tfrtool.Loader(tfrtool.read(path), 1)] == expected
    shuffled = tfrtool.Loader(tfrtool.read(path), 1, spec, shuffle=True)
    assert (len(shuffled), sorted(int(batch["id"][0]) for batch in shuffled)) == (len(expected), sorted(expected))


def test_a_loader_refuses_the_state_of_another_slice(work):
    first, second = (tfrtool.Loader(tfrtool.read(f"{work / 'd'}:train[{part}]"), 1) for part in ("0:2", "1:3"))
    with pytest.raises(tfrtool.Error):
        second.load_state_dict(first.state_dict())


def test_slices_of_one_file_may_be_separate_inputs(work):
    assert ids(tfrtool.read(f"{work / 'd'}:train[:1]", f"{work / 'd'}:train[2:]")) == [0, 2, 3, 4]


def test_a_compressed_shard_is_sliced_across_chunks(work, jobs):
    work.write(FIRST_SHARD, numbered(3000))
    (work / FIRST_SHARD).write_bytes(gzip.compress((work / FIRST_SHARD).read_bytes()))
    work.state({"shardLengths": ["3000", "2"]})
    data = tfrtool.read(f"{work / 'd'}:train[1000:2500]")
    assert (ids(data), ids(data.pick([7]))) == (list(range(1000, 2500)), [1007])


def test_a_shard_with_fewer_records_than_stated_is_an_error(work):
    work.state({"shardLengths": ["9", "2"]})
    assert "it has 3 records" in work.fails("count d:train[1:5]")


def test_slices_become_splits_and_keep_their_types(work):
    features = {"id": {"pythonClassName": "tensorflow_datasets.core.features.class_label_feature.ClassLabel",
                       "classLabel": {"numClasses": "7"}}}  # fmt: skip
    tree = {"pythonClassName": "tensorflow_datasets.core.features.features_dict.FeaturesDict"}
    work.put("d/x/1.0.0/features.json", json.dumps(tree | {"featuresDict": {"features": features}}))
    work.run("to-tfds d:train[:80%] held=d:train[80%:] -o out/y/1.0.0")
    held = tfrtool.read(f"{work / 'out'}:held")
    assert (ids(tfrtool.read(f"{work / 'out'}:train")), ids(held)) == ([0, 1, 2, 3], [4])
    assert held.types()["id"].class_count == 7


def test_an_output_of_another_slice_is_not_kept(work):
    work.run("cat d:train[:1] -o out/ --skip-existing")
    work.run("cat d:train[:2] -o out/ --skip-existing")
    assert work.run("count out --partial").out == "2\n"


@pytest.mark.parametrize("command", ["verify", "index", "repair -o out.tfrecord", "report -o out.html", "compress"])
def test_commands_for_whole_files_refuse_part_of_one(work, command):
    assert "takes only part of" in work.fails(f"{command} d:train[:1]", code=2)


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("train[:6]", "has only 5 records"),
        ("train[:101%]", "from -100 to 100"),
        ("train[2]", "write one such as"),
        ("train[::2]", "write one such as"),
        ("train[:1.5]", "fraction"),
        ("train[1shard:50%]", "same unit"),
        ("train[3:2]", "holds no records"),
        ("all[:1]", "only a split can be sliced"),
        ("trian[:1]", "has no split 'trian'"),
        ("train+", "has no split ''"),
    ],
)
def test_a_bad_slice_is_refused(work, split, message):
    with pytest.raises(tfrtool.UsageError, match=message):
        tfrtool.read(f"{work / 'd'}:{split}").count()


def test_a_slice_needs_each_shards_count(work):
    work.state(splits=[{"name": "train", "numShards": "2"}])
    assert "does not state each shard's number of records" in work.fails("count d:train[:1]", code=2)
