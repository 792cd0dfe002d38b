"""Checks the causes of high memory use. The peaks themselves are measured by benchmarks/memory.py."""

import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrtool
from tfrtool.formats.parquet import read
from tfrtool.job.threads import PrefetchIterator, Threads


class Item:
    pass


def items_that_count_the_living(count, living):
    """Yield new items. Before each is made, add to `living` how many of the earlier ones are still in memory."""
    made = weakref.WeakSet()

    def new():
        living.append(len(made))
        made.add(item := Item())
        return item

    return (new() for _ in range(count))


@pytest.mark.parametrize("jobs", [1, 2])
def test_mapping_lets_go_of_the_first_item(jobs):
    threads, first = Threads(jobs), [Item()]
    reference = weakref.ref(first[0])
    results = threads.map(id, (first.pop() if first else Item() for _ in range(3)))
    next(results), next(results)
    assert reference() is None
    threads.close()


def test_a_huge_item_is_freed_before_the_next_is_prefetched():
    living = []
    items = PrefetchIterator(items_that_count_the_living(20, living), 2, is_huge=lambda item: True)
    assert len(list(map(id, items))) == 20
    items.close()
    assert living == [0] * 20


def test_row_groups_are_limited_by_their_size_in_memory(work):
    """Small integers take one byte in a record and eight in a table, so these 12 MB become 96 MB."""
    tfrtool.from_arrays({"tokens": np.ones((12_000, 1000), np.int8)}).write(work / "in", stored=True)
    work.run("to-parquet in -o out.parquet")
    metadata = pq.read_metadata(work / "out.parquet")
    assert metadata.num_rows == 12_000
    # A row takes 8 kB. A group ends once it has 40 MB, and grows by pieces of 2 MB of records, which become 16 MB.
    assert max(metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)) <= 7000


def test_sparse_parquet_is_read_in_batches_of_few_cells(work, monkeypatch):
    pq.write_table(pa.table({f"f{n}": pa.nulls(8000, pa.int64()) for n in range(500)}), work / "in.parquet")
    cells, convert = [], read.to_frames

    def counting(path, types, rounding, numbered):
        cells.append(numbered[1].num_rows * numbered[1].num_columns)
        return convert(path, types, rounding, numbered)

    monkeypatch.setattr(read, "to_frames", counting)
    assert tfrtool.from_parquet(work / "in.parquet").count() == 8000
    assert max(cells) < 2_500_000
