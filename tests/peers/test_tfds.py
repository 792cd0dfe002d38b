"""TensorFlow Datasets makes the folders that we read, and loads the shards that we write into them."""

import pickle
import shutil
import subprocess
import sys

import pytest
from support import ROOT, ids, needs_module

import tfrtool

MAKE = ROOT.parent / "shared" / "datasets" / "make_tfds.py"
pytestmark = [
    needs_module("tensorflow_datasets"),
    pytest.mark.skipif(not MAKE.exists(), reason="needs ../shared/datasets"),
    pytest.mark.xdist_group("tensorflow"),
]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    subprocess.run([sys.executable, MAKE, folder, "ragged"], check=True, capture_output=True)
    return folder


def true_ids(made, split):
    return [int(record["id"]) for record in pickle.loads((made / "truth" / f"ragged-{split}.pkl").read_bytes())]


@pytest.mark.parametrize("container", ["tfrecord", "array_record"])
def test_each_split_has_the_records_that_tfds_reads(work, made, container):
    for split in ("train", "test"):
        assert ids(tfrtool.read(f"{made / container}:{split}")) == true_ids(made, split)
    assert work.run(f"verify {made / container} --strict --parse").out == "ok: 30 records in 4 files\n"
    assert [(row.split, row.records) for row in tfrtool.ls(made / container)] == [("test", 6), ("train", 24)]


@pytest.mark.parametrize("container", ["tfrecord", "array_record"])
def test_tfds_loads_shards_that_we_wrote(work, made, container):
    import tensorflow_datasets as tfds

    folder = shutil.copytree(made / container / "ragged" / "1.0.0", work / "ragged" / "1.0.0")
    work.run(f"cat {made}/tfrecord:train --sort-by id --shards 2 -o {folder}/ragged-train.{container}-{{shard}}")
    builder = tfds.builder_from_directory(folder)
    if container == "tfrecord":
        records = builder.as_dataset(split="train", read_config=tfds.ReadConfig(interleave_cycle_length=1))
    else:
        records = builder.as_data_source("train")
    assert [int(record["id"]) for record in records] == [*range(0, 24, 2), *range(1, 24, 2)]


def test_exploding_gives_the_inner_lists_that_tfds_reads(made):
    truth = pickle.loads((made / "truth" / "ragged-train.pkl").read_bytes())
    data = tfrtool.read(f"{made}/tfrecord/ragged:train")
    assert [record["sentences"] for record in data.explode("sentences")] == [
        sentence for record in truth for sentence in record["sentences"]
    ]
    assert [record["paragraphs/words"] for record in data.explode("paragraphs")] == [
        words for record in truth for words in record["paragraphs"]["words"]
    ]
