"""Forms, which say what the text of a CSV cell looks like: an integer, a date with the day first, and so on.

The first pass over the input collects the forms of each column. How to read the column is chosen from those alone.
"""

from typing import Any

import pyarrow.compute as pc

from tfrtool.expressions.values import mask_of

Forms = dict[str, str]  # Each form found in a column, such as `int64` or `text`, with a cell as an example.


class CellError(Exception):
    """A cell keeps its column from being read in one way. The importer finds the cell's line for the message."""

    def __init__(self, cell: str, problem: str) -> None:
        self.cell, self.problem = cell, problem


def matches(cells: Any, pattern: str) -> Any:
    return mask_of(pc.match_substring_regex(cells, pattern))


def example(form: str, cells: Any, found: Any) -> Forms:
    """The form with the first of the cells that the mask `found` picks, or nothing if it picks none."""
    return {form: cells[int(found.argmax())].as_py()} if found.any() else {}
