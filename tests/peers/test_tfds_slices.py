"""A slice holds the records that TensorFlow Datasets gives for the same text."""

import random

import pytest
from support import ids, needs_module

import tfrtool

pytestmark = [needs_module("tensorflow_datasets"), pytest.mark.xdist_group("tensorflow")]


def random_slice(rng, total, shards):
    unit, ends = rng.choice(
        [
            ("", range(-total, total + 1)),
            ("%", [*range(-100, 101), 12.5, 37.5, 62.5, -12.5]),
            ("shard", range(-shards, shards + 2)),
        ]
    )
    first, last = (f"{rng.choice(ends)}{unit}" for _ in range(2))
    one_shard = [f"[{first}]"] if unit == "shard" else []
    return rng.choice([f"[{first}:]", f"[:{last}]", f"[{first}:{last}]", *one_shard])


@pytest.mark.parametrize("container", ["tfrecord", "array-record"])
def test_random_slices(work, container):
    import tensorflow_datasets as tfds

    folder, rng = work / "numbers" / "1.0.0", random.Random(0)
    splits = {"train": tfrtool.range(50, name="id"), "test": tfrtool.range(50, 70, name="id")}
    tfrtool.to_tfds(splits, folder, shards=3, container=container)
    builder = tfds.builder_from_directory(folder)
    for _ in range(60):
        split = f"train{random_slice(rng, 50, 3)}+test{random_slice(rng, 20, 3)}+test[:1]"
        ends = tfds.core.ReadInstruction.from_spec(split).to_absolute(builder.info.splits)
        if any(end.to is not None and (end.from_ or 0) > end.to for end in ends):
            continue  # TFDS miscounts a slice that ends before it starts.
        if container == "array-record":
            expected = builder.as_data_source(split)
        else:
            config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
            expected = builder.as_dataset(split, read_config=config)
        assert ids(tfrtool.read(f"{folder}:{split}")) == [int(record["id"]) for record in expected], split
