import io

import pytest

from tfrtool.errors import Error
from tfrtool.formats.importers.csv_layout import lay_out

LONG_ROW = "1;" + "x" * 5_000_000 + "\n"


def test_two_long_rows_are_enough_to_tell_the_layout():
    file = io.StringIO("a;b\n" + LONG_ROW * 5)
    layout = lay_out(file, "in.csv", None, ",", 0, True)
    assert (layout.delimiter, layout.first_row, len(layout.body)) == (";", ["a", "b"], 2 * len(LONG_ROW))
    assert len(file.read()) == 3 * len(LONG_ROW)


def test_a_title_above_long_rows_is_noticed():
    with pytest.raises(Error, match="--skip-lines 1"):
        lay_out(io.StringIO("Sales\n" + LONG_ROW * 3), "in.csv", None, ",", 0, False)
