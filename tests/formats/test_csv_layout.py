import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrtool.errors import Error
from tfrtool.formats.csv.layout import Layout, blocks, lay_out

LONG_ROW = "1;" + "x" * 5_000_000 + "\n"


@pytest.mark.slow
def test_two_long_rows_are_enough_to_tell_the_layout():
    file = io.StringIO("a;b\n" + LONG_ROW * 5)
    layout = lay_out(file, "in.csv", None, ",", 0, True)
    assert (layout.delimiter, layout.first_row, len(layout.body)) == (";", ["a", "b"], 2 * len(LONG_ROW))
    assert len(file.read()) == 3 * len(LONG_ROW)


def test_a_title_above_long_rows_is_noticed():
    with pytest.raises(Error, match="--skip-lines 1"):
        lay_out(io.StringIO("Sales\n" + LONG_ROW * 3), "in.csv", None, ",", 0, False)


def cut(text, size):
    """Return the rows of a text as `blocks` passes them on, or its error."""
    try:
        found = blocks(io.StringIO(text, newline=""), Layout(",", [], "", "", 1), size, "in.csv", None)
        return [line for block in found for line in block.data.split()]
    except Error as error:
        return str(error)


@given(st.text('a,"" \n', max_size=30), st.integers(1, 6))
def test_where_reads_end_does_not_change_the_rows_or_the_error(text, size):
    assert cut(text, size) == cut(text, 1000)


@pytest.mark.slow
def test_the_text_after_an_unclosed_quote_is_not_held_in_memory(tmp_path):
    (tmp_path / "in.csv").write_bytes(b'1,"open\n' + b"2,some more words\n" * 6_000_000)
    tracemalloc.start()
    try:
        with (tmp_path / "in.csv").open() as file, pytest.raises(Error, match="line 1: a quote is never closed"):
            list(blocks(file, Layout(",", [], "", "", 1), 1 << 20, "in.csv", str(tmp_path)))
        assert tracemalloc.get_traced_memory()[1] < 80_000_000
    finally:
        tracemalloc.stop()
