"""The loader's order, apart from any file."""

import numpy as np
import pytest

from tfrtool.loader.order import Schedule, Windows, permuted


def blocks_for(order, positions):
    return {block for window in set(order.windows_of(positions).tolist()) for block in order.blocks_in(window).tolist()}


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10, 17, 1000, 4097])
def test_a_permutation_gives_each_number_once_however_it_is_asked(count):
    whole = permuted(np.arange(count), count, 7)
    assert sorted(whole) == list(range(count))
    assert permuted(np.arange(count)[::3], count, 7).tolist() == whole[::3].tolist()


def test_all_orders_of_a_few_numbers_are_about_equally_likely():
    turns = np.arange(24_000).repeat(4)
    orders = permuted(np.tile(np.arange(4), 24_000), 4, 0, turns).reshape(-1, 4)
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24 and counts.min() > 850 and counts.max() < 1150


def test_a_huge_permutation_spreads_neighbours_evenly():
    numbers = permuted(np.arange(10_000), 10**15, 1)
    assert len(set(numbers.tolist())) == 10_000
    assert np.bincount(numbers // 10**14).min() > 880


@pytest.mark.parametrize("streams", [1, 3, 8])
@pytest.mark.parametrize("sizes", [[], [0], [5], [3, 0, 900, 1, 40], [10] * 200])
def test_windows_give_each_example_once_from_the_blocks_that_they_name(sizes, streams):
    order = Windows(sizes, streams, 3)
    positions = np.arange(sum(sizes))
    assert sorted(order(positions)) == positions.tolist()
    blocks, _ = order.locate(positions)
    windows = order.windows_of(positions)
    for window in set(windows.tolist()):
        assert set(blocks[windows == window]) == set(order.blocks_in(window))
    for stream in range(streams):
        assert list(dict.fromkeys(windows[stream::streams])) == list(order.windows_in(stream))


def test_few_shards_are_needed_at_a_time_and_each_for_one_stretch():
    order = Windows(np.random.default_rng(0).integers(50, 150, 300), 8, 5)
    starts = range(0, order.count, 64)
    needed = [blocks_for(order, np.arange(at, min(at + 64, order.count))) for at in starts]
    assert 24 <= np.median([len(blocks) for blocks in needed]) <= 32
    for block in range(300):
        times = [time for time, blocks in enumerate(needed) if block in blocks]
        assert times == list(range(times[0], times[-1] + 1))
    for windows in map(order.windows_in, range(8)):
        assert list(map(order.following, windows)) == [*windows[1:], None]


def test_windows_keep_to_a_limit_on_their_blocks():
    order = Windows([10] * 1000, 8, 0, limit=80)
    assert {len(order.blocks_in(window)) for window in order.windows_in(0)} <= set(range(5, 11))


def test_windows_of_records_keep_to_the_windows_of_their_shards():
    sizes = np.arange(10_000) % 7
    shards = Windows(sizes.reshape(200, 50).sum(axis=1), 8, 0)
    items = Windows(sizes, 8, 1, limit=80, within=shards)
    assert sorted(items(np.arange(items.count))) == list(range(items.count))
    needed = set(items.locate(np.arange(2000))[0] // 50)
    assert len(needed) >= 20 and needed <= blocks_for(shards, np.arange(6000))


def test_sorted_shards_give_nearly_all_labels_in_a_batch():
    labels = Windows([10_000] * 20, 8, 0)(np.arange(199_936)) // 2000
    assert np.mean([len(set(batch)) for batch in labels.reshape(-1, 256).tolist()]) > 91


@pytest.mark.parametrize("streams", [1, 8])
@pytest.mark.parametrize("weights", [[1], [1, 1], [9, 1], [0.2, 0.5, 0.3], [1, 2, 3, 4, 50]])
def test_a_mix_follows_its_weights_and_reads_whole_streams_in_order(weights, streams):
    inputs, inner = Schedule(weights, streams).locate(np.arange(8000))
    assert np.abs(np.bincount(inputs) - 8000 * np.array(weights) / sum(weights)).max() <= 8
    for number in range(len(weights)):
        assert len(set(inner[inputs == number].tolist())) == np.count_nonzero(inputs == number)
        for stream in range(streams):
            taken = inner[stream::streams][inputs[stream::streams] == number]
            assert taken[0] < streams and set(np.diff(taken)) == {streams}


@pytest.mark.parametrize("sizes", [[3, 100, 100], [100, None, 41], [0, 5, 5], [None, 1000, None]])
def test_a_mix_ends_at_the_first_example_that_is_missing(sizes):
    schedule = Schedule([1, 6, 3], 8)
    inputs, inner = schedule.locate(np.arange(5000))
    is_missing = inner >= np.array([np.inf if size is None else size for size in sizes])[inputs]
    assert schedule.count(sizes) == is_missing.argmax()
    assert schedule.count([None] * 3) is None
