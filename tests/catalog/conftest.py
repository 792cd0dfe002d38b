import json

import pytest
from support import numbered


@pytest.fixture
def work(work):
    """A TFDS folder, d/x/1.0.0, with ids 0 to 4 in two shards of train and ids 5 and 6 in test."""
    work.write("d/x/1.0.0/x-train.tfrecord-00000-of-00002", numbered(3))
    work.write("d/x/1.0.0/x-train.tfrecord-00001-of-00002", numbered(2, 3))
    work.write("d/x/1.0.0/x-test.tfrecord-00000-of-00001", numbered(2, 5))

    def state(train=(), splits=None, **changes):
        splits = splits or [{"name": "train", "shardLengths": ["3", "2"], **dict(train)}, TEST]
        work.put("d/x/1.0.0/dataset_info.json", json.dumps({"name": "x", "splits": splits} | changes))

    work.state = state
    state()
    return work


TEST = {"name": "test", "shardLengths": ["2"]}
