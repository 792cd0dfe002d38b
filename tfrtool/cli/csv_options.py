"""The options that say how to read a CSV file. `from-csv` and `join` share them, so an error's advice fits both."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from tfrtool.api import importing
from tfrtool.api.dataset import Dataset
from tfrtool.cli.options import COUNT, NAMES, TEXT_ENCODING, Parsed, name_and_rest, pairs, with_options


def _separator(text: str) -> tuple[str, str]:
    """Parse the value of --split, `COLUMN=SEP`. A separator of `\\t` means a tab."""
    column, separator = name_and_rest(text)
    return column, "\t" if separator == "\\t" else separator


def types_option(help_: str) -> Callable[..., Any]:
    """An importer's --types. It may be repeated, and the command gets one dict."""
    return click.option(
        "--types",
        type=Parsed("A=TYPE,B=TYPE", pairs),
        multiple=True,
        callback=lambda _context, _option, values: {name: type_ for given in values for name, type_ in given.items()},
        help=f"{help_} A type is int64, float, bytes, or a dtype such as uint8 or bool. float64 and uint64 store their "
        "values exactly, and float rounds to float32 even if that changes a value by 0.5 or more.",
    )


# The command passes these options' values on to `read_csv`.
csv_options = with_options(
    [
        types_option(
            "Set these columns' types instead of detecting them. timestamp[UNIT] stores a date or a time as an "
            "int64 in the UNIT s, ms, us or ns."
        ),
        click.option(
            "--split",
            type=Parsed("COLUMN=SEP", _separator),
            multiple=True,
            help="Split each cell of this column into a list at the separator SEP, as in 'tags=|'.",
        ),
        click.option(
            "--delimiter",
            metavar="CHAR",
            help="The character between cells. By default, comma, semicolon, tab or | is detected from the first rows.",
        ),
        click.option(
            "--decimal",
            metavar="CHAR",
            help="The decimal mark, where the file doesn't show it. With a comma, 0,5 is one half and 12.500 is 12500.",
        ),
        click.option(
            "--date-format",
            metavar="FORMAT",
            help="How the timestamp columns spell a date that could be read in two ways, as in '%d/%m/%Y'. For bare "
            "numbers, give excel (a spreadsheet's days) or unix (time since 1970).",
        ),
        TEXT_ENCODING,
        click.option(
            "--skip-lines",
            type=COUNT,
            default=0,
            help="Ignore the first N lines of each file, where a title above the header is not detected.",
        ),
        click.option(
            "--names",
            type=NAMES,
            help="Use these column names instead of those in the header row. Add --no-header if the file has no header "
            "row.",
        ),
        click.option(
            "--no-header",
            is_flag=True,
            help="Treat the first row as data. The columns are named by --names, or else column_0, column_1 and so on.",
        ),
        click.option(
            "--exact",
            is_flag=True,
            help="Keep the apostrophe in a cell such as '=A1. By default it is removed, because to-csv adds it to stop "
            "spreadsheets from running the text as a formula. Also keep a last row that holds totals.",
        ),
    ]
)


def read_csv(inputs: Sequence[str], split: Any, no_header: bool, **options: Any) -> Dataset:
    """Return a Dataset of the rows of CSV files, given the values of the options."""
    return importing.from_csv(inputs, split=dict(split), header=not no_header, **options)
