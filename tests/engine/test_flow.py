"""An exchange gives the same elements wherever its partitions are cut."""

import pytest
from partitions import in_partitions

import tfrtool


@pytest.mark.parametrize("count", [2, 7])
def test_a_shuffle_does_not_depend_on_the_partitions(count):
    dataset = tfrtool.read("testdata/train.tfrecord").shuffle(seed=1)
    expected = list(dataset.records())
    with in_partitions(count):
        assert list(dataset.records()) == expected
