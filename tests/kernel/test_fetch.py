"""The kernel functions with which the loader fetches records give the same results in C++ and in Python."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import frame

from tfrtool.kernel.values import KernelError, Rows, ints


@given(st.binary(max_size=80))
def test_on_fetching(native, data):
    from fuzz_targets import fetching

    fetching(data)


@pytest.mark.parametrize("count", [1, 2, 7, 1000, 10**15 + 37])
def test_on_permuting(native, count):
    from fuzz_targets import agree

    numbers, height = np.arange(max(0, count - 300), count), int(np.ceil(np.sqrt(count)))
    agree("feistel", numbers, ints([count]), ints([height]), ints([-5]))
    agree("feistel", numbers, np.full_like(numbers, count), np.full_like(numbers, height), numbers // 3)


def test_fields_are_widened_from_each_table_s_own_form(native):
    first = frame(np.array([1, 255], "u1").tobytes() + b"abc")
    second = frame(np.array([-100, 300], "<i2").tobytes() + b"xyz")
    tables, forms, sizes = [Rows(first, len(first)), Rows(second * 40, len(second))], ints([1, 0, 3, 0]), ints([16, 3])
    numbers, texts = native.gather_fields(tables, forms, sizes, ints([0, *range(1 << 32, (1 << 32) + 40), 0]))
    assert np.frombuffer(numbers, "<i8").tolist() == [1, 255, *[-100, 300] * 40, 1, 255]
    assert texts == b"abc" + b"xyz" * 40 + b"abc"
    with pytest.raises(KernelError):
        native.gather_fields([Rows(first.replace(b"abc", b"abd"), len(first))], forms, sizes, ints([0]))
    with pytest.raises(ValueError, match="don't fill"):
        native.gather_fields(tables, forms, ints([24, 3]), ints([0]))


@pytest.mark.parametrize("damaged", [None, 0, 9000])
def test_frames_are_found_in_a_large_buffer_whose_records_hold_frames(native, damaged):
    kinds = [frame(frame(b"x" * size) * 3) for size in (0, 100, 333, 2000)]
    frames = [kinds[kind] for kind in np.random.default_rng(0).choice(4, 10_000, p=[0.3, 0.3, 0.39, 0.01])]
    offsets, data = np.cumsum([0, *map(len, frames)]).tolist(), bytearray().join(frames)
    if damaged is not None:
        data[offsets[damaged] + 7] = 255
    assert list(native.scan(data, False)) == (offsets if damaged is None else offsets[: damaged + 1])
